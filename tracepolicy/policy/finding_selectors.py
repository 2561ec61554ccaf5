"""A finding selector says which findings a trigger or a gate is about."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Literal, Protocol

from pydantic import Field

from tracepolicy.model.errors import suggest
from tracepolicy.policy.fields import Severity, Some, Text
from tracepolicy.policy.mistakes import Mistake
from tracepolicy.policy.validation import Model
from tracepolicy.support.globs import is_glob, matches

if TYPE_CHECKING:
    import polars as pl

Verdict = Literal["violation", "near_miss", "unverifiable"]


class SelectableRule(Protocol):
    """The keys of a rule by which its findings are selected."""

    @property
    def id(self) -> str: ...
    @property
    def mode(self) -> str: ...
    @property
    def severity(self) -> Severity: ...
    @property
    def tags(self) -> tuple[str, ...]: ...


class FindingSelector(Model):
    """A test of a finding. Each key takes a value or a list, of which one must hold. All the keys given must hold."""

    rule: Some[Text] | None = Field(None, description="Rule ids or globs.")
    tags: Some[Text] | None = Field(None, description="The rule has one of these tags.")
    severity: Some[Severity] | None = Field(None, description="The rule has exactly one of these severities.")
    scope: Some[Text] | None = Field(None, description="The tool's permission scope in the inventory.")
    verdict: Some[Verdict] = ("violation",)

    def rule_ids(self, rules: Sequence[SelectableRule]) -> list[str]:
        """Return the enforced rules that it selects. A shadow rule is never acted on, so it is never selected."""
        return [rule.id for rule in rules if rule.mode != "shadow" and self._names(rule)]

    def _names(self, rule: SelectableRule) -> bool:
        return (
            (self.rule is None or any(matches(glob, rule.id) for glob in self.rule))
            and (self.tags is None or not set(self.tags).isdisjoint(rule.tags))
            and (self.severity is None or rule.severity in self.severity)
        )

    def select(self, findings: "pl.DataFrame", rules: Sequence[SelectableRule]) -> "pl.DataFrame":
        """Return the rows of a table of findings that it selects."""
        selected = findings["rule"].is_in(self.rule_ids(rules)) & findings["verdict"].is_in(self.verdict)
        return findings.filter(selected & findings["scope"].is_in(self.scope) if self.scope else selected)

    def unknown_names(self, rules: Sequence[SelectableRule], scopes: Iterable[str]) -> Iterator[Mistake]:
        """Yield a mistake for each name that the policy lacks, since it would select nothing and look like a pass."""
        known = {
            "rule": {rule.id for rule in rules},
            "tags": {tag for rule in rules for tag in rule.tags},
            "scope": set(scopes),
        }
        for key, problem in (
            ("rule", "no rule is called"),
            ("tags", "no rule has the tag"),
            ("scope", "no tool has the scope"),
        ):
            for name in getattr(self, key) or ():
                is_pattern = key == "rule" and is_glob(name)
                if not any(matches(name, each) if is_pattern else name == each for each in known[key]):
                    code = f"unknown-{key.removesuffix('s')}"
                    yield Mistake(code, f"{problem} `{name}`", suggest(name, known[key]), near=name, key=key)
