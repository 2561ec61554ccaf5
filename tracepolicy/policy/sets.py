"""This module finds and loads several policies, as `--policy` does when it is repeated or names a folder."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from tracepolicy.model.errors import Diagnostic, Place, PolicyError
from tracepolicy.policy.documents import Mapping, parse_yaml, read_text
from tracepolicy.policy.includes import locate
from tracepolicy.policy.loader import load_enforceable
from tracepolicy.policy.models import Policy
from tracepolicy.policy.texts import BUILTIN

References = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
CASES_SUFFIX = ".cases.yaml"
_SUFFIXES = (".yaml", ".yml")
_KUSTOMIZE = ("kustomization.yaml", "kustomization.yml")  # which makes a ConfigMap of the files beside it


def load_policies(references: References, load: Callable[[str], Policy] = load_enforceable) -> list[Policy]:
    """Load the policies that these files, packs and folders stand for. Raises `PolicyError` with all their mistakes."""
    policies, diagnostics = load_each(references, load)
    if diagnostics:
        raise PolicyError(diagnostics)
    return policies


def load_each(references: References, load: Callable[[str], Policy]) -> tuple[list[Policy], list[Diagnostic]]:
    """Return the policies that load, `in_order`, and the mistakes of all the others."""
    given, readable = listed(references), []
    policies: list[Policy] = []
    diagnostics: list[Diagnostic] = []
    if not given:
        diagnostics.append(Diagnostic(Place("policy", 0), "no-policies", "the list is empty", "name a file or a pack"))
    for reference in given:
        try:
            readable += policy_files([reference])
        except PolicyError as error:
            diagnostics += error.diagnostics
    for reference in policy_files(readable):
        try:
            policy = load(reference)
            policies.append(require_own_name(named(policy) if is_a_set(given) else policy, policies))
        except PolicyError as error:
            diagnostics += error.diagnostics
    return in_order(policies), diagnostics


def listed(references: References) -> list[str]:
    if isinstance(references, str | os.PathLike):
        return [os.fspath(references)]
    return [os.fspath(each) for each in references]


def is_a_set(references: Sequence[str]) -> bool:
    """Tell whether the references can stand for more than one policy."""
    return len(set(references)) > 1 or any(map(is_folder, references))


def is_folder(reference: str) -> bool:
    return os.path.isdir(reference)  # noqa: PTH112 (Path.is_dir raises for a name that is too long)


def in_order(policies: Iterable[Policy]) -> list[Policy]:
    """Return the policies in an order that does not depend on how they were given: those for every service first."""
    return sorted(policies, key=lambda policy: (policy.applies_to is not None, policy.name))


def closest(
    policies: Sequence[Policy], service: str | None, environment: str | None, name: str | None = None
) -> Policy:
    """Return the policy of this name; else a team's own for this service; else one for every service.

    If none covers it, that is the only policy, or of several a policy with no rules.
    """
    covering = (each for each in policies if each.covers(service, environment))
    candidates = [
        *(each for each in policies if each.name == name),
        *sorted(covering, key=lambda each: each.applies_to is None),
    ]
    return candidates[0] if candidates else policies[0] if len(policies) == 1 else Policy()


def lacks_environment(policies: Iterable[Policy], service: str | None, environment: str | None) -> bool:
    """Tell whether some policy for this service cannot judge its calls, because they name no environment."""
    return any(each.applies_to and each.applies_to.lacks_environment(service, environment) for each in policies)


def named(policy: Policy) -> Policy:
    """Name a policy that has no `name` after its file, or after its folder if the file is `policy.yaml`."""
    if path := policy.source.path:
        policy.name_by_default(path.absolute().parent.name if path.stem == "policy" else path.stem)
    return policy


def require_own_name(policy: Policy, others: Iterable[Policy]) -> Policy:
    """Return the policy, or raise `PolicyError` if another has its name, since findings name their policy."""
    if other := next((each for each in others if each.name == policy.name), None):
        place = policy.source.document.places.get("name") or Place(policy.source.name)
        hint = f"the first is {other.source.name}; give this one another `name`"
        raise PolicyError([Diagnostic(place, "duplicate-name", f"a second policy is called `{policy.name}`", hint)])
    return policy


def policy_files(references: Iterable[str]) -> list[str]:
    """Return the files and packs that the references stand for, each once. Raises `PolicyError` for an empty folder."""
    found: dict[object, str] = {}
    for reference in references:
        for each in _in_folder(Path(reference)) if is_folder(reference) else [reference]:
            found.setdefault(each if each.startswith(BUILTIN) else os.path.realpath(each), each)
    return list(found.values())


def _in_folder(folder: Path) -> list[str]:
    """Return a folder's policies: its YAML files at any depth, less cases and the parts that other files include."""
    files = yaml_files(folder)
    parts = {path: _parts_of(path, files) for path in files}
    included = {part for each in parts.values() for part in each}
    heads = [path for path in files if path.resolve() not in included or is_declared(path)]
    # Files that only include each other are listed too, so that they are refused for it.
    reached = {part for path in heads for part in parts[path]}
    return [str(path) for path in files if path in heads or path.resolve() not in reached]


def is_declared(path: Path) -> bool:
    """Tell whether a file says that it is a policy, which it then is whether or not another includes it."""
    return bool(own_keys(path, str(path)).keys() & {"name", "applies_to"})


def _parts_of(path: Path, files: Sequence[Path]) -> set[Path]:
    """Return the files that one includes. If its YAML is broken, those are the files that its text names."""
    names = [str(path)]
    if not own_keys(path, str(path)):
        with suppress(PolicyError):
            words = {Path(word).name for word in re.findall(r"[^\s\[\]{},:'\"]+", read_text(path, str(path)))}
            names += [str(each) for each in files if each.name in words]
    return {part.resolve() for name in names for part in files_of(name)} - {path.resolve()}


def yaml_files(folder: Path) -> list[Path]:
    """Return the files in a folder that may be policies. Raises `PolicyError` if it has none, or cannot be read."""
    if files := sorted(_walk(folder)):
        return files
    hint = "put a .yaml file in it for each policy"
    raise PolicyError([Diagnostic(Place(str(folder)), "no-policies", "this folder holds no policy", hint)])


def _walk(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        cause = f"this folder cannot be read: {error.strerror}"
        raise PolicyError(
            [Diagnostic(Place(str(error.filename)), "unreadable", cause, "check its path and permissions")]
        )

    seen: set[str] = set()
    for place, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        seen.add(os.path.realpath(place))
        # A mounted ConfigMap has a second copy of each file under a hidden folder.
        folders[:] = [
            name for name in folders if name[0] not in "._" and os.path.realpath(Path(place, name)) not in seen
        ]
        for name in names:
            is_other = name[0] in "._" or name.endswith(CASES_SUFFIX) or name in _KUSTOMIZE
            if name.lower().endswith(_SUFFIXES) and not is_other:
                yield Path(place, name)


def files_of(reference: str) -> set[Path]:
    """Return a policy's file and those that it includes, even if some are broken or missing."""
    paths: set[Path] = set()

    def gather(reference: str, folder: Path) -> None:
        with suppress(PolicyError):
            path, name = locate(reference, folder, Place(reference))
            is_new = path.resolve() not in {each.resolve() for each in paths}
            paths.add(path)
            entries = own_keys(path, name).get("include") if is_new else []
            for entry in entries if isinstance(entries, list) else [entries]:
                if isinstance(included := entry.get("pack") if isinstance(entry, dict) else entry, str):
                    gather(included, path.parent)

    gather(reference, Path())
    return paths


def own_keys(path: Path, name: str) -> Mapping:
    """Return a file's own keys, or none if it cannot be read. Loading it says why."""
    if not name.startswith(BUILTIN):  # a pack includes no file, and takes long to parse
        with suppress(PolicyError):
            return parse_yaml(read_text(path, name), name, [])
    return Mapping(Place(name))
