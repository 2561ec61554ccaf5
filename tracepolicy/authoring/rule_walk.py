"""This module follows one rule through one episode, to say why it did or did not fire.

Each step runs the SQL that the engine makes for that part of the rule, and the verdicts are those of a real audit.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import polars as pl

from tracepolicy.auditing.audit import Audit
from tracepolicy.auditing.listing import readable_needs
from tracepolicy.auditing.parts import Part
from tracepolicy.auditing.running import audit_traces
from tracepolicy.auditing.traces import Traces
from tracepolicy.authoring.explaining import outside_scope
from tracepolicy.authoring.read_values import ReadValue, read_values
from tracepolicy.engine.context import GROUNDS, RuleContext
from tracepolicy.engine.exceptions import covered_by
from tracepolicy.engine.verbs import GROUNDS_OF
from tracepolicy.engine.verbs.sequences import look_back_in_words
from tracepolicy.events import Events, build_events
from tracepolicy.events.coverage import IS_JUDGED
from tracepolicy.model.errors import InputError, nearest, suggest
from tracepolicy.policy import Policy, Rule, phrases
from tracepolicy.policy.expressions import Expression
from tracepolicy.policy.expressions.pieces import terms
from tracepolicy.policy.models import Except
from tracepolicy.policy.selectors import LookBack, Selector
from tracepolicy.policy.walk import parts
from tracepolicy.redaction.display import DisplayRedactor, RedactedEvents
from tracepolicy.sql.database import Workspace
from tracepolicy.sql.frames import with_schema
from tracepolicy.sql.lookbacks import look_back
from tracepolicy.sql.query import Query
from tracepolicy.sql.selectors import condition
from tracepolicy.sql.trust import with_trust

_MOST_EXAMPLES = 3  # of the events that one step rules out
_MOST_SUBJECTS = 8
_MOST_GROUNDS = 6
_MOST_EPISODES_COMPARED = 1000
_PLAIN_KEYS = ("tool", "effect", "scope", "returns", "outcome")


@dataclass
class Examined:
    """One event, with what a part of the rule found there. Nothing in it is redacted but `values`."""

    seq: int
    values: list[ReadValue] = field(default_factory=list)
    grounds: list[tuple[str, int | None]] = field(default_factory=list)  # as in `GROUNDS`, and redacted
    more_grounds: int = 0
    finding: dict[str, Any] | None = None  # the one that it has, or would have but for `exception`
    exception: Except | None = None


@dataclass(frozen=True)
class WhenStep:
    """One part of `when`, and what it did to the events that the parts before it kept."""

    key: str
    setting: str
    ruled_out: list[int]
    kept: int
    unknown: int  # of those kept, how many it could not decide
    examples: list[Examined]  # of those ruled out, if there is more to say than their tool or their outcome


@dataclass(frozen=True)
class RuleWalk:
    """What one rule did in one episode."""

    policy: Policy
    rule: Rule
    episode: str
    events: RedactedEvents  # `seq` counts from 0 within the episode
    steps: list[WhenStep]
    selected: int
    subjects: list[Examined]  # some of the selected events: first those with a finding
    findings: pl.DataFrame
    excepted: int
    suspected_calls: int  # in all the traces


def audit_for_walk(traces: Traces, policy: Policy, rule_id: str, episode: str) -> Audit:
    """Audit the traces as `walk_rule` needs: by the whole policy, and by a copy of the rule that has no exceptions."""
    rules = {rule.id: rule for rule in policy.rules}
    if rule_id not in rules:
        raise InputError(f"the policy has no rule `{rule_id}`; {suggest(rule_id, rules)}")
    bare = rules[rule_id].model_copy(update={"id": _bare_id(rule_id), "exceptions": ()})
    both = policy.model_copy(update={"rules": (*policy.rules, bare)}) if rules[rule_id].exceptions else policy
    return audit_traces(traces, both, needs=readable_needs(policy), extract=partial(_spans_of, episode))


def _bare_id(rule_id: str) -> str:
    return f"{rule_id} without exceptions"


def _spans_of(episode: str, part: Part) -> dict[str, pl.DataFrame]:
    traces = part.events.filter(episode=episode)["trace_id"]
    return {"spans": part.rows.filter(pl.col("trace_id").is_in(traces.unique().implode()))}


def walk_rule(audit: Audit, rule_id: str, episode: str) -> RuleWalk:
    """Follow the rule through the episode. `audit` comes from `audit_for_walk`."""
    rule = next(rule for rule in audit.policy.rules if rule.id == rule_id)
    if rule_id in audit.failures:
        raise InputError(str(audit.failures[rule_id]))
    if episode not in (episodes := audit.episodes["episode"]):
        close = nearest(episode, episodes.head(_MOST_EPISODES_COMPARED).to_list())
        hint = f"did you mean `{close}`?" if close else f"they have {phrases.joined(episodes.to_list(), 'and')}"
        raise InputError(f"these traces have no episode `{episode}`; {hint}{outside_scope(audit.policy)}")
    table = audit.raw_events_of([episode]).sort("seq")
    place = pl.col("seq").replace_strict(table["seq"], range(len(table)), return_dtype=pl.Int64)
    found = audit.findings.filter(episode=episode).with_columns(place)
    findings = found.filter(rule=rule_id)
    excepted = found.filter(rule=_bare_id(rule_id)).join(findings, on="seq", how="anti")
    table = with_trust(table.with_columns(place), audit.policy.trust)
    space = Workspace(table)
    context = RuleContext(rule, audit.policy, _with_ancestors(table, audit), space)
    steps, selected = _when_steps(context)
    with_finding = [*findings["seq"], *excepted["seq"]]
    subjects = _subjects(context, _most_telling(with_finding, selected), pl.concat([findings, excepted]))
    suspects, shown = audit.account.suspected_calls, DisplayRedactor(audit.policy).events(table)
    return RuleWalk(
        audit.policy, rule, episode, shown, steps, len(selected), subjects, findings, len(excepted), suspects
    )


def _with_ancestors(table: pl.DataFrame, audit: Audit) -> Events:
    """Return the events with the calls that each decision was made under, which an audit does not keep."""
    if not (table["kind"] == "approval").any() or (spans := audit.extracted["spans"]).is_empty():
        return Events(table)
    built, identity = build_events(spans, audit.policy), ["trace_id", "span_id", "kind", "call_id", "start_ns"]
    pairs = built.table.join(table.select(*identity, own="seq"), on=identity, nulls_equal=True).unique("seq")
    renumbered = pl.col("seq", "call").replace_strict(pairs["seq"], pairs["own"], default=None, return_dtype=pl.Int64)
    return Events(table, built.ancestors.with_columns(renumbered).drop_nulls())


def _most_telling(with_finding: list[int], selected: list[int]) -> list[int]:
    """Return a few of the events: those with a finding, and then the first and the last of the others."""
    half = _MOST_SUBJECTS // 2
    return list(dict.fromkeys([*with_finding, *selected[:half], *selected[-half:]]))[:_MOST_SUBJECTS]


def _when_steps(context: RuleContext) -> tuple[list[WhenStep], list[int]]:
    """Apply the parts of `when` one by one. Returns the steps, and the events that are or may be selected."""
    table, steps = context.events.table, []
    left = table["seq"].to_list()
    if applies_to := context.policy.applies_to:
        left, others = (table["seq"].filter(mark).to_list() for mark in (table[IS_JUDGED], ~table[IS_JUDGED]))
        steps.append(
            WhenStep("applies_to", str(applies_to), others, len(left), 0, list(map(Examined, others[:_MOST_EXAMPLES])))
        )
    for key, setting, test in _parts_of_when(context.rule):
        if not left:
            break
        context.space.load("left_over", pl.DataFrame({"seq": left}))
        tested = _test(replace(context, query=Query()), key, test).sort("seq")
        out, kept = tested.filter(~pl.col("holds")), tested.filter(pl.col("holds").ne_missing(False))
        examples: list[Examined] = []
        if isinstance(test, LookBack):
            first = out.head(_MOST_EXAMPLES).select("seq", "text", "related_seq")
            rows = DisplayRedactor(context.policy).columns(first, ["text"]).rows()
            examples = [Examined(seq, grounds=[(text, related)]) for seq, text, related in rows]
        elif test.where:
            examples = [Examined(seq) for seq in out["seq"].head(_MOST_EXAMPLES)]
        _add_values(context, examples, [test.where] if key == "where" and test.where else _of_look_back(test))
        steps.append(WhenStep(key, setting, out["seq"].to_list(), len(kept), kept["holds"].null_count(), examples))
        left = kept["seq"].to_list()
    return steps, left


def _of_look_back(test: Selector) -> list[Expression]:
    """Return the expressions of a look back that read the event which it starts from."""
    if not isinstance(test, LookBack):
        return []
    return [*(own for own, _ in test.same), *filter(None, [test.such_that])]


def _parts_of_when(rule: Rule) -> Iterator[tuple[str, str, Selector]]:
    """Yield each key of `when`, its setting in words, and a selector that tests nothing else."""
    when = rule.when
    yield "event", phrases.joined(rule.kinds), Selector.model_construct()
    for key in _PLAIN_KEYS:
        if (values := getattr(when, key)) is not None:
            yield key, phrases.joined(values), Selector.model_construct(**{key: values, "spelling": when.spelling})
    for term in terms(when.where) if when.where else ():
        yield "where", str(term), Selector.model_construct(where=term)
    for key in ("after", "unless_after"):
        if spec := getattr(when, key):
            yield key, phrases.look_back(spec), spec


def _test(context: RuleContext, key: str, test: Selector) -> pl.DataFrame:
    """Return whether the test `holds` for each event in the table `left_over`."""
    query, kinds = context.query, context.rule.kinds
    left = query.step("candidates", "SELECT * FROM events SEMI JOIN left_over USING (seq)")
    if not isinstance(test, LookBack):
        return context.run(f"SELECT seq, {condition(query, test, kinds, 'e')} AS holds FROM {left} e")
    excuses = key == "unless_after"
    found = context.run(f"FROM {look_back(query, left, kinds, test, trust=context.policy.trust, excuses=excuses)}")
    return found.with_columns(holds=pl.col("found") != excuses, text=look_back_in_words(test))


def _subjects(context: RuleContext, seqs: list[int], findings: pl.DataFrame) -> list[Examined]:
    """Return what the verb and the exceptions found for each of these events."""
    if not seqs:
        return []
    rule, table = context.rule, context.events.table
    by_seq = {each["seq"]: each for each in findings.filter(pl.col("seq").is_in(seqs)).iter_rows(named=True)}
    grounds = _grounds(context, table["seq"].is_in(seqs))
    subjects = []
    for seq in sorted(seqs):
        own = grounds.filter(seq=seq).select("text", "related_seq").rows()
        subject = Examined(seq, [], own[:_MOST_GROUNDS], max(len(own) - _MOST_GROUNDS, 0), by_seq.get(seq))
        if subject.finding and subject.finding["rule"] != rule.id:
            subject.exception = next((each for each in rule.exceptions if _covers(context.space, each, seq)), None)
        subjects.append(subject)
    settings = rule.declared.settings
    # Where a verb searches other events, most of its expressions are about those.
    read = _of_look_back(settings) if isinstance(settings, LookBack) else []
    if not read and set(rule.declared.other_kinds) <= set(rule.kinds) and not isinstance(settings, Selector):
        read = list(parts(settings, Expression))
    _add_values(context, subjects, read)
    return subjects


def _grounds(context: RuleContext, is_wanted: pl.Series) -> pl.DataFrame:
    if not (grounds_of := GROUNDS_OF.get(context.rule.verb)):
        return pl.DataFrame(schema=GROUNDS)
    space = Workspace(context.events.table.with_columns(is_reported=is_wanted))
    found = grounds_of(replace(context, space=space, query=Query(), reported=is_wanted))
    grounds = with_schema(found, GROUNDS).sort("seq", "related_seq", maintain_order=True)
    return DisplayRedactor(context.policy).columns(grounds, ["text"])


def _covers(space: Workspace, exception: Except, seq: int) -> bool:
    query = Query()
    return bool(space.run(query, f"SELECT {covered_by(exception, query)} FROM events e WHERE seq = {seq}").item())


def _add_values(context: RuleContext, examined: Sequence[Examined], expressions: Sequence[Expression]) -> None:
    for each in examined:
        other = next((related for _, related in each.grounds if related is not None), None)
        each.values = read_values(context, expressions, each.seq, other)
