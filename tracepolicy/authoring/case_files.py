"""This module finds, reads and writes the case files that stand beside a policy."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tracepolicy.authoring.cases import Case, CaseFile
from tracepolicy.model.errors import Diagnostic, Place, PolicyError, suggest
from tracepolicy.policy import Policy
from tracepolicy.policy.documents import Mapping, parse_yaml, read_text
from tracepolicy.policy.fields import listed
from tracepolicy.policy.includes import locate
from tracepolicy.policy.loader import load_policy
from tracepolicy.policy.models import VERBS
from tracepolicy.policy.sets import CASES_SUFFIX as SUFFIX
from tracepolicy.policy.sets import policy_files
from tracepolicy.policy.validation import LoadContext, validate
from tracepolicy.policy.writing import one_line

_OF_A_POLICY = re.compile(r"(?m)^applies_to:|^[^#\n]*\bbuiltin:\w|^rules:[\s\S]*\b(" + "|".join(VERBS) + "):")


@dataclass(frozen=True)
class Suite:
    """One case file, and the policy as that file's `given` completes it."""

    path: Path
    policy: Policy
    given: Mapping | None
    cases: tuple[Case, ...]
    step_places: tuple[tuple[Place, ...], ...]  # by case, then by step


def case_path(reference: str | os.PathLike[str]) -> Path:
    """Return where a policy's cases go: `policy.cases.yaml` for `policy.yaml`."""
    path, _ = locate(os.fspath(reference), Path(), Place(os.fspath(reference)))
    return path.with_name(path.stem + SUFFIX)


def case_paths(reference: str | os.PathLike[str]) -> list[Path]:
    """Return those of `policy.cases.yaml` and `policy.*.cases.yaml` that exist."""
    first = case_path(reference)
    more = first.parent.glob(f"{glob.escape(first.name.removesuffix(SUFFIX))}.*{SUFFIX}")
    return [first] * first.exists() + sorted(path for path in more if not _is_anothers(path, first))


def _is_anothers(path: Path, first: Path) -> bool:
    """Say whether a case file belongs to a policy with a longer name.

    `policy.next.cases.yaml` and `policy.next.probes.cases.yaml` belong to `policy.next.yaml`, if there is one.
    """
    words = path.name.removesuffix(SUFFIX).split(".")
    own_length = first.name.removesuffix(SUFFIX).count(".") + 1
    longer = (".".join(words[:length]) for length in range(own_length + 1, len(words) + 1))
    return any(path.with_name(stem + suffix).exists() for stem in longer for suffix in (".yaml", ".yml"))


def policy_of(name: str) -> str:
    """Return the policy that a case file stands beside. Any other name is returned as it is."""
    if not name.endswith(SUFFIX):
        return name
    stem = Path(name.removesuffix(SUFFIX))
    candidates = [f"{each}{suffix}" for each in (stem, stem.with_suffix("")) for suffix in (".yaml", ".yml")]
    return next((each for each in candidates if Path(each).exists()), candidates[0])


def policies_in(folder: Path) -> list[Path]:
    """Return the policies in a folder, at any depth, that have cases."""
    found = (path for path in folder.rglob(f"*{SUFFIX}") if not _is_a_copy(path.relative_to(folder)))
    return sorted({Path(policy_of(str(path))) for path in [*found, *_under_links(folder)]})


def _is_a_copy(path: Path) -> bool:
    """Tell whether a file is an editor's hidden one, or the copy that a mounted ConfigMap keeps under `..data`."""
    return path.name.startswith(".") or any(part.startswith("..") for part in path.parts)


def _under_links(folder: Path) -> Iterator[Path]:
    """Yield the case files in a mounted ConfigMap's sub-folders, which are links that `rglob` does not follow."""
    for each in folder.glob("[!.]*"):
        if each.is_symlink() and each.readlink().is_relative_to("..data"):
            yield from each.rglob(f"[!.]*{SUFFIX}")


def policies_without_cases(folder: Path) -> list[str]:
    """Return the other files in a folder that are meant to be policies, whether or not they load.

    The folder may be a whole repository, so its other YAML files are passed over.
    """
    with suppress(PolicyError):
        return [each for each in policy_files([str(folder)]) if not case_paths(each) and _looks_like_a_policy(each)]
    return []


def _looks_like_a_policy(name: str) -> bool:
    with suppress(PolicyError):
        text = read_text(Path(name), name)
        return bool(_OF_A_POLICY.search(text)) and not re.search(
            r"(?m)^(apiVersion|repos|groups|cases|services):", text
        )
    return False


def load_suites(reference: str, paths: Sequence[Path]) -> list[Suite]:
    """Load case files with their policy. Raise `PolicyError` with the mistakes of them all."""
    suites, diagnostics = [], []
    for path in paths:
        try:
            suites.append(load_suite(reference, path))
        except PolicyError as error:
            diagnostics += error.diagnostics
    if diagnostics:
        raise PolicyError(diagnostics)
    return suites


def load_suite(reference: str | os.PathLike[str], path: Path) -> Suite:
    """Load a case file with its policy. Raise `PolicyError` for a mistake in either."""
    diagnostics: list[Diagnostic] = []
    document = parse_yaml(read_text(path, str(path)), str(path), diagnostics, "a case file has `cases:` at its top")
    file = validate(CaseFile, document, LoadContext(), diagnostics)
    if file is None:
        raise PolicyError(diagnostics)
    policy = load_policy(reference, document.get("given"))
    written = document.get("cases") or ()
    for case, raw in zip(file.cases, written, strict=True):
        diagnostics.extend(_unknown_names(case, raw, policy))
    if diagnostics:
        raise PolicyError(diagnostics)
    places = tuple(tuple(step.place for step in listed(raw["steps"])) for raw in written)
    return Suite(path, policy, document.get("given"), file.cases, places)


def _unknown_names(case: Case, raw: Mapping, policy: Policy) -> Iterator[Diagnostic]:
    ids = [rule.id for rule in policy.rules]
    named = [(name, raw.places["rule"]) for name in case.rule or ()]
    named += [(name, raw["severity"].key_places[name]) for name in case.severity]
    triggers = [trigger.id for trigger in policy.triggers]
    for name in set(case.fires or ()) - set(triggers):
        message = f"the policy has no trigger `{name}`"
        yield Diagnostic(raw.places["fires"], "unknown-trigger", message, suggest(name, triggers))
    for step, raw_step in zip(case.steps, listed(raw["steps"]), strict=True):
        named += [(name, raw_step.places["expect"]) for name in step.expect]
    for name, place in named:
        if name in ("violation", "near_miss", "unverifiable") and name not in ids:
            hint = f"write `expect: {{{(case.rule or ids or ['rule-id'])[0]}: {name}}}`"
            yield Diagnostic(place, "unknown-rule", f"`{name}` is a verdict, and a rule's id is needed", hint)
        elif name not in ids:
            yield Diagnostic(place, "unknown-rule", f"the policy has no rule `{name}`", suggest(name, ids))
        elif not case.is_judged_by(name):
            yield Diagnostic(
                place, "unknown-rule", f"this case is not judged by `{name}`", "add it to the case's `rule`"
            )


def case_text(cases: Sequence[dict[str, Any]]) -> str:
    """Write cases, given as plain data, as the lines of YAML that go under `cases:`."""
    lines = []
    for case in cases:
        lines.append(f"  - name: {one_line(case['name'])}")
        lines += [f"    {key}: {one_line(value)}" for key, value in case.items() if key not in ("name", "steps")]
        lines += ["    steps:", *(f"      - {one_line(step)}" for step in case["steps"])]
    return "".join(f"{line}\n" for line in lines)
