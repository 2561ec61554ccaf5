"""This module says what a report was made from: the version of tracepolicy, the policies and the inputs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, Self

from tracepolicy.auditing.audit import Audit
from tracepolicy.auditing.traces import ReportScope
from tracepolicy.evidence.percentages import percent
from tracepolicy.model.decisions import rfc3339
from tracepolicy.model.errors import PolicyError
from tracepolicy.model.text import counted
from tracepolicy.policy import Policy, load_policy
from tracepolicy.reports.document import Document, Item, Section
from tracepolicy.spans.descriptions import DescribedInput, describe_file

if TYPE_CHECKING:
    from tracepolicy.authoring.suites import Suite

_MOST_INPUTS_SHOWN = 10  # a shell makes an argument of every file that a glob matches
_DIGITS_SHOWN = 12
_UNNAMED = Policy.model_fields["name"].default


@dataclass(frozen=True)
class Provenance:
    """What someone would need in order to make the same report again."""

    policies: Sequence[Policy]
    inputs: Sequence[DescribedInput] = ()
    scope: ReportScope = field(default_factory=ReportScope)
    against: Sequence[Policy] = ()  # in a replay, the old policies

    @classmethod
    def of(cls, audit: Audit, against: Audit | None = None) -> Self:
        old = [each.policy for each in against.members] if against else []
        return cls([each.policy for each in audit.members], audit.inputs, audit.scope, old)

    @classmethod
    def of_cases(cls, runs: Mapping[str, Sequence["Suite"]]) -> Self:
        """Describe the run of each policy's cases. A policy is named as its file has it, without what cases give it."""
        policies = []
        for reference, suites in runs.items():
            plain = next((each.policy for each in suites if not each.given), None)
            try:
                policies.append(plain or load_policy(reference))
            except PolicyError:  # it is whole only with what its cases give
                policies += [each.policy for each in suites[:1]]
        return cls(policies, [describe_file("cases", each.path) for suites in runs.values() for each in suites])

    def as_data(self) -> dict[str, Any]:
        """Return the value of a JSON report's `provenance`."""
        return {
            "version": version("tracepolicy"),
            "policies": _described(self.policies),
            **({"against": _described(self.against)} if self.against else {}),
            "inputs": list(map(asdict, self.inputs)),
            "since": None if self.scope.since is None else rfc3339(self.scope.since),
            "until": None if self.scope.until is None else rfc3339(self.scope.until),
            "sample": self.scope.sample,
        }

    def facts(self, *, everything: bool = False) -> Iterator[tuple[str, str]]:
        """Yield the same as names and texts, for people and for JUnit's properties."""
        data = self.as_data()
        yield "tracepolicy", data["version"]
        for name, key in (("policy", "policies"), ("old policy", "against")):
            yield from (
                (name, f"{_named(each['name'], each['file'])}, digest {each['digest']}") for each in data.get(key, ())
            )
        traces = [each for each in self.inputs if each.kind == "traces"]
        left_out = [] if everything else traces[_MOST_INPUTS_SHOWN:]
        yield from (("traces", _in_words(each)) for each in traces[: len(traces) - len(left_out)])
        if left_out:
            yield "traces", f"{len(left_out):,} more, which the JSON report lists"
        yield from ((each.kind, _in_words(each)) for each in self.inputs if each.kind != "traces")
        yield from ((name, data[name]) for name in ("since", "until") if data[name])
        if self.scope.sample is not None:
            yield "sample", percent(self.scope.sample)

    def section(self, *, everything: bool = False) -> Section:
        return Section("Made from", [[Item(f"{name}: {text}") for name, text in self.facts(everything=everything)]])

    def added_to(self, document: Document) -> Document:
        return replace(document, sections=[*document.sections, self.section()])


def title_of(policy: Policy) -> str:
    """Return what a report's title calls a policy: its name, or its file if it was given none."""
    return policy.source.name if policy.name == _UNNAMED and policy.source.name else policy.name


def _named(name: str, file: str) -> str:
    return file if name in (_UNNAMED, file) else f"{name} ({file})"


def _described(policies: Sequence[Policy]) -> list[dict[str, Any]]:
    """Describe the policies that were loaded. `drift` may be given none, and then stands in an empty one."""
    loaded = (each for each in policies if each.source.digest)
    return [{"name": each.name, "file": each.source.name, "digest": each.source.digest} for each in loaded]


def _in_words(described: DescribedInput) -> str:
    said = [described.name]
    said += [counted(described.files, "file")] if described.files and described.files > 1 else []
    said += [counted(described.bytes, "byte")] if described.bytes is not None else []
    said += [f"sha256 {described.sha256[:_DIGITS_SHOWN]}"] if described.sha256 else []
    said += [f"read at {described.read_at}"] if described.read_at else []
    return ", ".join(said)
