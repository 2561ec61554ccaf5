"""This module writes probes into a case file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tracepolicy.authoring.case_text import case_text
from tracepolicy.model.errors import InputError, PolicyError
from tracepolicy.mutation.probes import Probe
from tracepolicy.policy.documents import parse_yaml, read_text
from tracepolicy.policy.writing import one_line

_NOTE = (
    "  # Found by `tracepolicy mutate`. Each expects what the policy does today:\n"
    "  # keep it if that is what you mean, and mend the policy if it is not.\n"
)


def with_probes(path: Path, given: dict[str, Any] | None, probes: Sequence[Probe]) -> str:
    """Return the text of a case file with the probes added after any cases that it holds already."""
    added = _NOTE + case_text([probe.case for probe in probes])
    old = read_text(path, str(path)) if path.exists() else ""
    if not old.strip():
        tables = "".join(f"  {name}: {one_line(table)}\n" for name, table in (given or {}).items())
        return (f"given:\n{tables}\n" if tables else "") + f"cases:\n{added}"
    new = "\n".join([*old.rstrip().splitlines(), "", added])
    if _cases_in(new) != _cases_in(old) + len(probes):
        raise InputError(f"{path}: probes can be added only where `cases:` comes last, indented by 2; name a new file")
    return new


def _cases_in(text: str) -> int:
    try:
        return len(parse_yaml(text, "", []).get("cases") or ())
    except PolicyError:
        return -1
