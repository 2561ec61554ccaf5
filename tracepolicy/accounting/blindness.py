"""This module finds the blind rules: those that let calls through because a name that they read is not there.

An optional argument that never shows is only a warning. A name makes a rule blind where something shows that it should
have been there: it is a label that no event has, the calls have it under another name, or the tool does not define it.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence

import polars as pl

from tracepolicy.accounting.reads import DESTINATIONS, LABELS, Read, spelled
from tracepolicy.accounting.similarity import is_qualified
from tracepolicy.model.errors import Gap
from tracepolicy.model.text import counted
from tracepolicy.policy import Policy, Rule
from tracepolicy.policy.phrases import joined
from tracepolicy.policy.selectors import Selector
from tracepolicy.policy.walk import parts
from tracepolicy.scan.detectors import mask
from tracepolicy.support.identity_cache import identity_cache

_RECORDED_AS = {
    "agent": "gen_ai.agent.name on the agent's span",
    "user": "user.id on the root span",
    "tenant": "tenant.id on the root span",
    "scenario": "test.case.name on the root span",
    "model": "gen_ai.request.model on the model's spans",
    "service": "service.name in the resource",
    "service_version": "service.version in the resource",
    "environment": "deployment.environment.name in the resource",
}
_RELEASE = ["service", "version"]


def may_be_blind(reads: Mapping[str, Sequence[Read]], counts: pl.DataFrame) -> pl.DataFrame:
    """Return the counts by name of the rules in which `blind_gaps` may find something."""
    with_labels = [rule for rule, own in reads.items() if any(read.is_label and read.excuses for read in own)]
    has_sign = pl.col("measure").is_in(["renamed", "renamed_failed", "undefined"]).any().over("rule")
    return counts.drop_nulls(["rule", "name"]).filter(has_sign | pl.col("rule").is_in(with_labels))


def blind_gaps(rule: str, reads: Sequence[Read], counts: pl.DataFrame, labels: set[str]) -> Iterator[Gap]:
    """Yield a gap for each name that makes a rule blind. `counts` are the rule's, and `labels` those of any event."""
    by_name = {spelled(read.path): read for read in reads if read.excuses and read.path != DESTINATIONS}
    listed = {spelled(read.path) for read in reads}
    destinations = next((read for read in reads if read.path == DESTINATIONS), None)
    for (name,), own in counts.drop_nulls("name").sort("name").group_by("name", maintain_order=True):
        if (read := by_name.get(name) or (None if name in listed else destinations)) is None:
            continue
        examined = int(own.filter(measure="examined")["count"].sum())
        is_missing = own.filter(measure="present").is_empty()
        unchecked = f"no span has `{name}`, so {counted(examined, 'event')} went unchecked"
        place = "the tool's `destinations`" if read.path == DESTINATIONS else "the rule"
        if name in LABELS:
            if name not in labels:
                yield _gap(rule, unchecked, f"record {_RECORDED_AS[name]}, or take `{name}` out of the rule")
        elif len(renamed := _renamed(read, own)):
            others = joined([f"`{each}`" for each in renamed["detail"].unique().sort()], "and")
            calls = renamed.group_by("detail").agg(pl.col("count").sum())["count"].max()
            what = f"it reads `{name}`, and {counted(int(str(calls)), 'call')}{_of(renamed)} had {others} in its place"
            remedy = f"if that is its new name, write it in {place}, or name both there"
            other = "; if it is another argument, list both in the tool's `schema`" if name.startswith("args") else ""
            yield _gap(rule, what, remedy + other)
        elif len(undefined := own.filter(measure="undefined")):
            what = f"it reads `{name}`, which is not in the definition{_of(undefined)}"
            yield _gap(rule, what, f"name an argument that the tool has in {place}; `tracepolicy init` lists them")
        elif read.is_label and is_missing:
            yield _gap(rule, unchecked, f"set it in OTEL_RESOURCE_ATTRIBUTES, or take `{name}` out of the rule")


def tool_gaps(rule: Rule, policy: Policy, tools: Collection[str]) -> Iterator[Gap]:
    """Yield a gap for each tool that a rule names and that the traces have only under another spelling.

    A misspelt name is only a warning, since it may as well be a tool that was rightly never called.
    """
    named = rule.when.tool or ()
    if policy.source.is_from_pack(rule.id) or not (lacking := [name for name in named if name not in tools]):
        return
    known = _spelled_out(policy)
    others = sorted(tool for tool in tools if tool not in known and not rule.when.takes_name(tool))
    for name in lacking:
        if found := [f"`{tool}`" for tool in others if is_qualified(name, tool)]:
            what = f"it selects the tool `{name}`, which the traces call {joined(found, 'and')}"
            yield _gap(
                rule.id,
                what,
                "write that name in the rule, or add `spelling: any`; if it is another tool, list it under `tools`",
            )


@identity_cache
def _spelled_out(policy: Policy) -> set[str]:
    """Return the tools that the policy names anywhere, which are known not to be another tool's spelling."""
    return {*policy.tools, *(name for each in parts(policy.rules, Selector) for name in each.tool or ())}


def _renamed(read: Read, counts: pl.DataFrame) -> pl.DataFrame:
    """Return the counts of events that have a name under a new spelling, and not some other thing by a similar name."""
    present, together = counts.filter(measure="present"), counts.filter(measure="together")
    renamed = counts.filter(pl.col("measure").is_in(["renamed", "renamed_failed"]))
    renamed = renamed.join(together, ["tool", "detail"], "anti", nulls_equal=True)
    # Each release is taken alone, since an older one that had the name does not make the rule see a newer one.
    never_there = renamed.join(present, _RELEASE, "anti", nulls_equal=True)
    if read.path != DESTINATIONS and read.path[0] != "args":
        return never_there
    # Where some calls have it, a similar name counts on a call that worked, of a tool that the rule is meant for.
    sometimes = renamed.filter(measure="renamed").join(present, _RELEASE, "semi", nulls_equal=True)
    if read.selector.tool is None and read.path != DESTINATIONS:
        sometimes = sometimes.join(present, "tool", "semi", nulls_equal=True)
    return pl.concat([never_there, sometimes])


def _of(counts: pl.DataFrame) -> str:
    tools = counts["tool"].drop_nulls().unique().sort().to_list()
    versions = counts["version"].drop_nulls().unique().sort().to_list()
    of_tools = f" of {joined(tools, 'and')}" if tools else ""
    return of_tools + (f" in version {joined(versions, 'and')}" if versions else "")


def _gap(rule: str, what: str, remedy: str) -> Gap:
    return Gap(mask(f"rule {rule} is blind: {what}"), remedy)
