"""A `Query` is built from named steps. Values from a policy travel as parameters, never as SQL text."""

import re
from functools import lru_cache
from textwrap import dedent, indent


class Query:
    """A SQL query under construction. Its steps become the common table expressions of one `WITH`."""

    def __init__(self) -> None:
        self._steps: dict[str, str] = {}
        self._values: dict[str, tuple[str, object]] = {}
        self.has_few_probes = False  # if so, `search` compares each with every event of its episode

    def bind(self, value: object) -> str:
        """Add a parameter, and return the SQL that refers to it."""
        name, _ = self._values.setdefault(repr(value), (f"p{len(self._values)}", value))
        return f"${name}"

    def step(self, name: str, sql: str) -> str:
        """Add a step, and return the name by which later ones read it."""
        unique = name if name not in self._steps else f"{name}_{len(self._steps)}"
        self._steps[unique] = _tidied(sql)
        return unique

    def render(self, final: str) -> tuple[str, dict[str, object]]:
        """Return the SQL of all the steps followed by `final`, and the parameters that it uses."""
        steps = ",\n".join(f"{name} AS (\n{sql}\n)" for name, sql in self._steps.items())
        sql = f"WITH {steps}\n{_tidied(final)}" if steps else _tidied(final).lstrip()
        used = set(re.findall(r"\$(p\d+)", sql))
        return sql, {name: value for name, value in self._values.values() if name in used}


@lru_cache(maxsize=1024)
def _tidied(sql: str) -> str:
    return indent(dedent(sql).strip(), "  ")


def all_of(conditions: list[str]) -> str:
    return " AND ".join(conditions) or "true"
