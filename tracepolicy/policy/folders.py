"""This module finds which files of a folder are policies, and which files each of them includes."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from tracepolicy.model.errors import Diagnostic, Place, PolicyError
from tracepolicy.policy.documents import Mapping, parse_yaml, read_text
from tracepolicy.policy.includes import locate
from tracepolicy.policy.texts import BUILTIN

CASES_SUFFIX = ".cases.yaml"
_SUFFIXES = (".yaml", ".yml")
_KUSTOMIZE = ("kustomization.yaml", "kustomization.yml")  # which makes a ConfigMap of the files beside it


def is_folder(reference: str) -> bool:
    return os.path.isdir(reference)  # noqa: PTH112 (Path.is_dir raises for a name that is too long)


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
