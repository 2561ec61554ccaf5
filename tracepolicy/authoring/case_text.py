"""This module writes cases as YAML, for a case file."""

from collections.abc import Sequence
from typing import Any

from tracepolicy.policy.writing import one_line


def case_text(cases: Sequence[dict[str, Any]]) -> str:
    """Write cases, given as plain data, as the lines of YAML that go under `cases:`."""
    lines = []
    for case in cases:
        lines.append(f"  - name: {one_line(case['name'])}")
        lines += [f"    {key}: {one_line(value)}" for key, value in case.items() if key not in ("name", "steps")]
        lines += ["    steps:", *(f"      - {one_line(step)}" for step in case["steps"])]
    return "".join(f"{line}\n" for line in lines)
