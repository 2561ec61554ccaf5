"""This module warns of names in a policy that no trace has. A misspelt name would otherwise pass for good behaviour."""

from collections.abc import Collection, Iterator

import polars as pl

from tracepolicy.accounting.reads import LABELS, policy_reads, spelled
from tracepolicy.model.errors import nearest
from tracepolicy.policy import Policy, Rule
from tracepolicy.policy.phrases import joined
from tracepolicy.policy.selectors import Selector
from tracepolicy.policy.walk import parts
from tracepolicy.scan.detectors import mask
from tracepolicy.support.globs import matches


def unseen_names(policy: Policy, counts: pl.DataFrame, labels: Collection[str], *, of_tools: bool) -> list[str]:
    """Return the warnings. A pack's rules are written for many agents, so they get none.

    Without `of_tools`, a tool that was never called gets a warning only if a tool of a similar name was.
    """
    if not (tools := set(counts.filter(measure="tools")["tool"])):
        return []
    names = {measure: set(counts.filter(measure=measure)["rule", "name"].rows()) for measure in ("examined", "present")}
    lacking = names["examined"] - names["present"]
    warnings = [
        f"rule {rule.id}: {warning}"
        for rule in policy.rules
        if not policy.source.is_from_pack(rule.id)
        for warning in (
            *_of_tools(rule, tools, of_tools),
            *_of_rule(rule, policy, tools, counts, lacking, labels),
        )
    ]
    for number, signal in enumerate(policy.signals, 1):
        if signal.meaning != "ignore":
            warnings += [f"signal {number}: {warning}" for warning in _of_tools(signal, tools, of_tools)]
    if any("destinations" in rule.declared.reads for rule in policy.rules):
        warnings += _of_inventory(policy, tools, counts)
    return list(dict.fromkeys(map(mask, warnings)))


def _perhaps(close: str | None) -> str:
    return f"; did you mean `{close}`?" if close else ""


def _is_lacking(counts: pl.DataFrame) -> bool:
    """Tell from one name's counts whether it was looked for and never found."""
    measures = set(counts["measure"])
    return "examined" in measures and "present" not in measures


def _closest(counts: pl.DataFrame) -> str | None:
    near = counts.filter(pl.col("measure").is_in(["near", "renamed"])).group_by("detail").agg(pl.col("count").sum())
    return next(iter(near.sort("count", "detail", descending=[True, False])["detail"]), None)


def _of_tools(whole: object, tools: Collection[str], of_all: bool) -> Iterator[str]:
    for selector, glob in ((each, glob) for each in parts(whole, Selector) for glob in each.tool or ()):
        if not any(selector.is_match(glob, tool) for tool in tools) and ((close := nearest(glob, tools)) or of_all):
            yield f"no trace has the tool `{glob}`{_perhaps(close)}"


def _of_rule(
    rule: Rule,
    policy: Policy,
    tools: Collection[str],
    counts: pl.DataFrame,
    lacking_names: Collection[tuple[str, str]],
    labels: Collection[str],
) -> Iterator[str]:
    reads = policy_reads(policy)[rule.id]
    for name in sorted({spelled(read.path) for read in reads}):
        # A label whose absence excuses a call is a gap instead.
        is_gap = name in LABELS and name not in labels and any(read.excuses for read in reads if read.path == (name,))
        if (rule.id, name) in lacking_names and not is_gap and name not in labels:
            yield f"no trace has `{name}`{_perhaps(_closest(counts.filter(rule=rule.id, name=name)))}"
    selectors = list(parts(rule, Selector))
    for scope in (scope for selector in selectors for scope in selector.scope or ()):
        if scope not in (scopes := policy.scopes):
            yield f"no tool in the inventory has the scope `{scope}`{_perhaps(nearest(scope, scopes))}"
    if "schema" in rule.declared.reads:
        named = (tool for tool in sorted(tools) if rule.when.takes_name(tool))
        if lacking := [tool for tool in named if policy.tool(tool).args_schema is None]:
            yield f"the inventory has no schema for {joined(lacking, 'or')}, so the arguments were not checked"


def _of_inventory(policy: Policy, tools: Collection[str], counts: pl.DataFrame) -> Iterator[str]:
    """Yield warnings on the inventory. An optional destination such as `cc` is often never used."""
    for tool in sorted(tools):
        declared = policy.tool(tool).destination_arguments
        own = {path: counts.filter(tool=tool, name=f"args.{path}") for path in declared}
        lacking = {path: _closest(each) for path, each in own.items() if _is_lacking(each)}
        for path, close in lacking.items():
            if close or len(lacking) == len(declared):
                perhaps = _perhaps(close and close.removeprefix("args."))
                yield f"tool {tool}: no call has the destination `{path}`{perhaps}"
    unlisted = [name for name in tools if policy.tool_key(name) is None]
    for key in sorted(policy.tools.keys() - set(map(policy.tool_key, tools))):
        if policy.source.is_tool_from_pack(key):
            continue
        if (close := nearest(key, unlisted)) and not any(matches(key, tool) for tool in tools):
            yield f"no trace has the tool `{key}` of the inventory{_perhaps(close)}"
