"""This module finds the case files that stand beside a policy, and the policies that have them or lack them."""

import glob
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tracepolicy.model.errors import Place, PolicyError
from tracepolicy.policy.documents import read_text
from tracepolicy.policy.folders import CASES_SUFFIX as SUFFIX
from tracepolicy.policy.folders import policy_files
from tracepolicy.policy.includes import locate
from tracepolicy.policy.models import VERBS

_OF_A_POLICY = re.compile(r"(?m)^applies_to:|^[^#\n]*\bbuiltin:\w|^rules:[\s\S]*\b(" + "|".join(VERBS) + "):")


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
