"""This module offers the `except` that would settle a false alarm, and a test case for it.

Nothing is offered until it has been tried: the exception takes the finding out of its real episode, and the case fails
without the exception and holds with it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import polars as pl
from pydantic import ValidationError

from tracepolicy.auditing.listing import readable_needs
from tracepolicy.auditing.stored import TIMELINE_MEMORY
from tracepolicy.authoring.case_runs import END_OF_TIME, CaseResult, run_cases
from tracepolicy.authoring.case_text import case_text
from tracepolicy.authoring.cases import Case
from tracepolicy.authoring.episode_cases import Row, episode_case
from tracepolicy.authoring.exception_conditions import Term, conditions
from tracepolicy.authoring.exception_text import exception_text
from tracepolicy.authoring.explaining import Explanation
from tracepolicy.engine import judge
from tracepolicy.engine.findings import second_id
from tracepolicy.events import Events, build_events
from tracepolicy.events.coverage import seen_by_rules
from tracepolicy.model.errors import Error, PolicyError
from tracepolicy.policy import Policy, Rule
from tracepolicy.policy.documents import parse_yaml
from tracepolicy.policy.models import Except
from tracepolicy.policy.validation import LoadContext, validate
from tracepolicy.policy.writing import one_line
from tracepolicy.spans.table import SCHEMA
from tracepolicy.store import limit_groups, related, triage, windows
from tracepolicy.store.findings import read_findings
from tracepolicy.store.snapshot import Snapshot

MOST_STEPS = 500
_TOO_LONG = f"the finding turns on more than {MOST_STEPS} events, which is too many for a test case"


@dataclass(frozen=True)
class Offer:
    """The YAML of an exception and of its test case, or else why there is none."""

    exception: str | None = None  # its first line is a comment that says where it goes
    case: str | None = None  # a whole case file
    why_none: str | None = None

    def as_data(self) -> dict[str, str | None]:
        return {"except": self.exception, "case": self.case, "why_none": self.why_none}


class _NoOffer(Error):
    """No exception can be shown to settle the finding."""


def offer_exception(
    snapshot: Snapshot, policy: Policy, finding: str, may_see: Callable[[str | None], bool] = lambda _: True
) -> Offer:
    """Return what would settle a finding of this policy as a false alarm, whatever its triage is now.

    The case has only events of the services that pass `may_see`. This judges the episode several times, so it may take
    a second or two.
    """
    try:
        return _Trial(snapshot, policy, finding, may_see).offer()
    except _NoOffer as error:
        return Offer(why_none=str(error))


class _Trial:
    """A finding with its events, on which exceptions are tried."""

    def __init__(self, snapshot: Snapshot, policy: Policy, finding: str, may_see: Callable[[str | None], bool]) -> None:
        stored = read_findings(snapshot.database, id=[finding]).rows(named=True)
        if not stored or not may_see(stored[0]["service"]):
            raise _NoOffer("there is no such finding, or it was withdrawn")
        if stored[0]["verdict"] == "unverifiable":
            raise _NoOffer(
                "its evidence is missing, so an exception would also let real violations through; see its remedy"
            )
        self._stored, self._policy, self._may_see = stored[0], policy, may_see
        rule = next((each for each in policy.rules if each.id == self._stored["rule"]), None)
        if not rule or self._stored["policy"] not in (None, policy.name):
            raise _NoOffer("its rule is no longer in force")
        self._rule, self._events = rule, _events_around(snapshot, policy, rule, self._stored)
        self._found = self._findings_by(rule)
        if self._found.is_empty():
            raise _NoOffer("the policy as it is now no longer finds it, so it may be settled already")

    def offer(self) -> Offer:
        finding = self._found.row(0, named=True)
        event = self._events.table.row(finding["seq"], named=True)
        reason = self._stored["triage_note"] or f"The finding {self._stored['id']} was a false alarm"
        why_none = "its event has no value that an exception could name: each is secret, too long or not captured"
        for terms in conditions(self._policy, self._rule, event, finding):
            written = {"where": " and ".join(each.sql for each in terms), "reason": reason}
            if not (excepted := _with_exception(self._rule, written)) or len(self._findings_by(excepted)):
                why_none = "no narrow exception takes the finding away; change the rule's own settings instead"
            else:
                case = self._case(excepted, terms, event)
                return Offer(exception_text(self._policy, self._rule, written), case)
        raise _NoOffer(why_none)

    def _findings_by(self, rule: Rule) -> pl.DataFrame:
        """Return the finding as this form of its rule finds it, or no row."""
        judgement = judge(self._policy, self._events, rules=[rule])
        if judgement.failures:
            raise _NoOffer("its rule could not be run on the episode")
        found, wanted = judgement.findings, self._stored["id"]
        is_wanted = [wanted in (each, second_id(each, self._policy.name)) for each in found["id"]]
        return found.filter(pl.Series(is_wanted, dtype=pl.Boolean))

    def _case(self, excepted: Rule, terms: list[Term], event: Row) -> str:
        # A case keeps the values that a policy lists, and must keep those that the exception compares with.
        lists = self._policy.lists | {"": tuple(each for term in terms for each in _scalars(term.value))}
        before = self._policy.model_copy(update={"rules": (self._rule,)})
        after = self._policy.model_copy(update={"rules": (excepted,), "lists": lists})
        explained = Explanation(
            after, event["episode"], self._steps(event), self._found, self._found.row(0, named=True), []
        )
        try:
            text, _ = episode_case(explained)
            (case,) = parse_yaml(text, "the case", [])["cases"]
            target = next((n for n, step in enumerate(case["steps"], 1) if step.pop("expect", None)), None)
            whose = {name: event[name] for name in ("service", "environment") if event[name] and before.applies_to}
            case |= {"name": f"{case['name']} was a false alarm"} | ({"context": whose} if whose else {})
            _restore_ids(case["steps"], target, terms)
            for other in (each for each in _run(after, case).found if each.step != target):
                case["steps"][other.step - 1]["expect"] = {other.rule: other.verdict}
            is_proof = _run(after, case).holds and any(each.step == target for each in _run(before, case).found)
        except (ValidationError, PolicyError):
            is_proof = False
        if not is_proof:
            raise _NoOffer(
                "no test case shows it, since it turns on something that is redacted or that a case cannot hold"
            )
        return text[: text.index("\ncases:\n")] + "\ncases:\n" + case_text([case])

    def _steps(self, event: Row) -> pl.DataFrame:
        """Return the events that the finding may turn on."""
        verb, when, events = self._rule.declared, self._rule.when, seen_by_rules(self._events.table)
        if not verb.grouping:
            events = events.filter(episode_no=event["episode_no"])
        if not (verb.other_kinds or verb.needs or when.after or when.unless_after or self._rule.sql):
            events = events.filter(seq=event["seq"])
        elif verb.looks_ahead is None and not self._rule.sql:
            events = events.filter((pl.col("seq") <= event["seq"]) | (pl.col("start_ns") < event["end_ns"]))
        events = events.filter(pl.Series(map(self._may_see, events["service"]), dtype=pl.Boolean))
        if len(events) > MOST_STEPS:
            raise _NoOffer(_TOO_LONG)
        return events


def _events_around(snapshot: Snapshot, policy: Policy, rule: Rule, finding: Row) -> Events:
    """Return the events of the finding's episode, and of those that a limit across episodes counted with it."""
    traces: list[str] = []
    if rule.declared.grouping:
        traces = triage.traces_counted_with(snapshot.database, finding["id"], limit_groups.reach(rule), MOST_STEPS + 1)
    if len(traces) > MOST_STEPS:
        raise _NoOffer(_TOO_LONG)
    found = related.within(snapshot.database, TIMELINE_MEMORY, traces, [finding["episode"]])
    if not found.is_complete:
        raise _NoOffer("its episode is too large to try an exception on")
    window = windows.whole(snapshot.database, snapshot.folder, list(found.traces.values()))
    if not window.is_whole or window.rows.is_empty():
        raise _NoOffer("the store no longer has all the spans of its episode")
    return replace(
        build_events(window.rows.select(SCHEMA.names()), policy, readable_needs(policy)), horizon=END_OF_TIME
    )


def _with_exception(rule: Rule, written: dict[str, str]) -> Rule | None:
    """Return the rule with an exception, which is read from YAML as it will be once it is pasted."""
    exception = validate(Except, parse_yaml(one_line(written), "the exception", []), LoadContext(), [])
    return rule.model_copy(update={"exceptions": (*rule.exceptions, exception)}) if exception else None


def _restore_ids(steps: list[Row], target: int | None, terms: list[Term]) -> None:
    """Put back a user or a tenant that the exception names. One of a single character gets a pseudonym even so."""
    contexts = [step.get("context", {}) for step in steps]
    own = dict(contexts[target - 1]) if target else {}
    for term in terms:
        if (name := term.sql.partition(" = ")[0]) in ("user", "tenant") and name in own:
            for context in (each for each in contexts if each.get(name) == own[name]):
                context[name] = term.value


def _run(policy: Policy, case: Row) -> CaseResult:
    return run_cases(policy, [Case.model_validate(case)])[0]


def _scalars(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        for each in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _scalars(each)
    elif value is not None:
        yield value
