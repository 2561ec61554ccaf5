"""This module collects the values that are worth trying on a rule: those at and around the constants that it names."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from sqlglot import exp

from tracepolicy.authoring.case_spans import CASE_START
from tracepolicy.authoring.cases import CONTEXT_NAMES
from tracepolicy.mutation.rewrites import spelled
from tracepolicy.policy import Policy, Rule
from tracepolicy.policy.expressions import Expression
from tracepolicy.policy.selectors import Selector
from tracepolicy.policy.validation import Model
from tracepolicy.policy.walk import parts
from tracepolicy.scan.destinations import Kind
from tracepolicy.support.globs import is_glob

Step = dict[str, Any]  # as it is written in a case file

MILLISECOND = 10**6
UNLISTED: dict[Kind, str] = {
    "emails": "stranger@elsewhere.test",
    "hosts": "elsewhere.test",
    "paths": "/elsewhere/file",
    "ids": "STRANGER-0001",
}
# The token is made up, and the card is Visa's test number.
DETECTED = {"secrets": "Bearer a1B2c3D4e5F6g7H8i9J0k1L2", "pii": "4111 1111 1111 1111"}
_TEXT_NAMES = (*CONTEXT_NAMES, "text", "error", "approver", "role", "method", "model", "name")
_FIELD = re.compile(r"""\b(?:args|result|attributes|resource|evaluations)\b(?:\."?\w+"?|\[(?:\*|-?\d+|'[^']*')\])*""")
_PIECE_OF_A_PATH = re.compile(r"'([^']*)'|(\w+|\*)")
_MOST_VALUES = 24
# Applied over and over, these turn most regular expressions into a text that they match.
_SIMPLIFICATIONS = (
    (r"\(\?[a-z]+\)|\\b|(?<![\\\[])[\^$]", ""),
    (r"\\d", "1"),
    (r"\\[wS]|\[\^[^\]]*\]|(?<!\\)\.", "x"),
    (r"\\s", " "),
    (r"\[\\?(.)[^\]]*\]", r"\1"),
    (r"\([^()]*\)[*?]|\\?[^()][*?]|(?<!\\)\+", ""),
    (r"\((?:\?\w*:)?([^()|]*)[^()]*\)", r"\1"),
)


def path_of(field: str) -> tuple[str, ...]:
    """Split a field into a path: `args.items[*].id` is ("args", "items", "*", "id"). An index becomes `*` too."""
    return tuple(quoted or ("*" if bare.isdigit() else bare) for quoted, bare in _PIECE_OF_A_PATH.findall(field))


def instances(pattern: str) -> list[str]:
    """Return the text itself, and texts that it matches as a glob, a `like` pattern or a regular expression."""
    found = [pattern, re.sub(r"[*%]+", "x", pattern)]
    for choice in re.split(r"\|(?![^()]*\))", pattern):
        choice = re.sub(r"(\\?.|\[[^\]]*\])\{(\d\d?)[^}]*\}", lambda repeat: repeat[1] * int(repeat[2]), choice)
        for _ in range(3):
            for regex, replacement in _SIMPLIFICATIONS:
                choice = re.sub(regex, replacement, choice)
        found.append(choice.replace("\\", ""))
    return list(dict.fromkeys(found if re.search(r"[*%|\\^$(\[]", pattern) else [pattern]))


def around(number: Decimal) -> list[int | float]:
    """Return a number and its two neighbours, which differ by one in its last decimal place or by 1."""
    step = Decimal(1).scaleb(min(int(number.normalize().as_tuple().exponent), 0))
    return [int(each) if each == int(each) else float(each) for each in (number, number + step, number - step)]


class CandidateValues:
    """The field values, tool names, times and durations to use in episodes that test one rule."""

    def __init__(self, policy: Policy, rule: Rule, known: Iterable[Step]) -> None:
        self.policy, self.rule = policy, rule
        self.values: defaultdict[tuple[str, ...], list[Any]] = defaultdict(list)
        self.named_tools = ["another_tool", *(name.replace("*", "x") for name in policy.tools)]
        self.times = [
            datetime.combine(each.expires + timedelta(days), time(12), UTC)
            for each in rule.exceptions
            if each.expires
            for days in (0, 1)
        ]
        for expression in parts((rule, policy.signals), Expression):
            for test in _tests_in(expression.tree):
                self._learn_from(test, expression)
        for selector in parts((rule, policy.signals), Selector):
            self.named_tools += [glob.replace("*", "x") if is_glob(glob) else glob for glob in selector.tool or ()]
        for step in known:
            self._learn_from_step(step)
        self.durations = [
            duration + offset for duration in _durations(rule) for offset in (0, MILLISECOND, -MILLISECOND, duration)
        ]

    def _learn_from(self, test: exp.Expr, expression: Expression) -> None:
        text = spelled(test)
        constants = list(_constants(test, [v for n, v in expression.lists.items() if f"lists.{n}" in text]))
        words = set(re.findall(r"\w+", re.sub(r"'[^']*'", "", _FIELD.sub("", text))))
        if self.rule.limit and expression is self.rule.limit.of.term:
            constants += around(self.rule.limit.max) + around(self.rule.limit.max // 2)
        values: list[Any] = [*constants[:_MOST_VALUES], "other"] if constants else [1, 1, 1, 2, "a"]
        if isinstance(test, exp.Column | exp.Dot) and expression.use.type == "bool":
            values = [True, False]
        if "time" in words:
            self.times += [CASE_START + timedelta(days, hours=hours) for days in (0, 4, 5) for hours in range(24)]
            values += [(CASE_START - timedelta(hours=hours)).isoformat() for hours in (1, 24, 25, 1000)]
        if any(word.startswith(("list_", "length")) for word in words):
            sizes = [each for each in constants if isinstance(each, int) and 0 <= each <= _MOST_VALUES]
            values += [[value] * size for value in values[:4] for size in {1, *sizes}]
        for field in _FIELD.findall(text):
            self.values[path_of(field)] += values
        for name in words.intersection(_TEXT_NAMES):
            self.values[name,] += [str(each) for each in constants[:_MOST_VALUES]] or ["a", "kim"]
            self.values[name,].append("other")
        if "tool" in words:
            self.named_tools += map(str, constants[:_MOST_VALUES])

    def _learn_from_step(self, step: Step) -> None:
        """Add the values of a step of the author's cases, which are known to match the rule's patterns."""
        if step.get("user"):
            self.values["text",].append(step["user"])
        if step.get("call"):
            self.named_tools.append(step["call"])
        for path, values in self.values.items():
            holder = step.get(path[0])
            if len(path) == 2 and isinstance(holder, dict) and path[1] in holder:
                values.append(holder[path[1]])

    def tools(self, selector: Selector) -> list[str]:
        """Return the tool names that the selector matches, as far as the inventory tells."""
        names = dict.fromkeys(self.named_tools)
        return [name for name in names if selector.may_take(name, self.policy.tool(name))] or self.named_tools

    def destinations(self, kind: Kind) -> list[str]:
        """Return destinations to try: an unlisted one, each listed one, and one that resembles each."""
        verb = self.rule.allow_destinations or getattr(self.rule.declared.settings, "unless_listed", None)
        entries = [re.sub(r"\*+", "x", entry.lstrip("!")) for entry in getattr(verb, kind, None) or ()]
        entries = [entry.partition("/")[0] if kind == "hosts" else entry for entry in entries[:_MOST_VALUES]]
        return [UNLISTED[kind]] * (1 + len(entries)) + entries + [f"other.{entry}" for entry in entries]


def _tests_in(node: exp.Expr) -> Iterator[exp.Expr]:
    if isinstance(node, exp.And | exp.Or | exp.Not | exp.Paren):
        for child in node.iter_expressions():
            yield from _tests_in(child)
    else:
        yield node


def _constants(test: exp.Expr, lists: Sequence[Sequence[Any]]) -> Iterator[Any]:
    literals = [each for each in test.find_all(exp.Literal) if not isinstance(each.parent, exp.Bracket)]
    written = [each.name if each.is_string else Decimal(each.name) for each in literals]
    for constant in (*written, *(each.this for each in test.find_all(exp.Boolean)), *(i for li in lists for i in li)):
        if isinstance(constant, bool):
            yield from (True, False)
        elif isinstance(constant, str):
            yield from instances(constant)
        elif isinstance(constant, int | float | Decimal) and Decimal(constant).is_finite():
            yield from around(Decimal(str(constant)))


def _durations(rule: Rule) -> Iterator[int]:
    for part in parts(rule, Model):
        yield from filter(None, (getattr(part, name, None) for name in ("within", "delay", "window")))
    if rule.limit and rule.limit.of.name == "duration":
        yield from (int(rule.limit.max), int(rule.limit.max * (rule.limit.warn_at or 1)))
