"""This is the reference for signals, by which a policy reads events and outcomes out of other events and spans."""

from dataclasses import replace

from tests.reference.events import MISSING, Event, event_of
from tests.reference.expressions import truth_of, value_of
from tests.reference.history import matches
from tests.reference.values import ABSENT, UNKNOWN, Content, as_text, read_content


def with_signals(events, spans, policy):
    signals = policy.get("signals", [])
    outcomes = {}
    for outcome in ("failed", "blocked"):
        for signal in (signal for signal in signals if signal["as"] == outcome):
            for source in sources(signal, events, spans, policy):
                calls = (e for s in [source.span, *source.span.ancestors] for e in events if is_call_of(e, s))
                if (call := next(calls, None)) and call.ran:
                    outcomes[call] = outcome
    events = [replace(event, outcome=outcomes[event]) if event in outcomes else event for event in events]
    return events + [
        derived(signal, source)
        for signal in signals
        if signal["as"] in ("approval", "stop", "resume")
        for source in sources(signal, events, spans, policy)
        if source.kind != "call" or source.outcome == "ok" or "outcome" in signal.get("when", {"outcome": None})
    ]


def is_call_of(event, span):
    return event.kind == "call" and event.span is span


def sources(signal, events, spans, policy):
    if "when" in signal:
        return [event for event in events if matches(signal["when"], event)]
    described = [event_of(span, policy) for span in spans]
    return [each for each in described if truth_of(signal["span"], each.names | {"name": each.span.name})]


def derived(signal, source):
    def text(key):
        value = as_text(value_of(signal[key], source.names)) if key in signal else ABSENT
        return None if value is ABSENT else value

    event = Event(signal["as"], source.span, source.policy, source.start, source.end)
    if event.kind == "approval":
        event.tool, event.call_id = text("tool") or UNKNOWN, text("call_id")
        event.args = {None: MISSING, UNKNOWN: Content("masked")}.get(text("args")) or read_content(text("args"))
        event.approved = truth_of(signal.get("approved", True), source.names)
        event.who = {name: text(name) for name in ("approver", "role", "method")}
    return event
