"""This module writes the output of `tracepolicy explain --rule --episode`: what a rule did in an episode."""

from collections import Counter
from typing import Any

import polars as pl

from tracepolicy.authoring.read_values import ReadValue
from tracepolicy.authoring.rule_walk import Examined, RuleWalk, WhenStep
from tracepolicy.engine.rendering import describe
from tracepolicy.model.errors import nearest
from tracepolicy.model.text import counted, cut_short
from tracepolicy.policy.phrases import NOUNS, joined
from tracepolicy.reports.explanation import rule_lines
from tracepolicy.reports.terminal import Lines, Part, line, verdict_label

_LONGEST_TEXT = 300


def rule_walk_lines(walk: RuleWalk) -> Lines:
    yield line(("strong", walk.rule.id), f" in episode {walk.episode}: ", *_answer(walk))
    yield ""
    yield from rule_lines(walk.rule, walk.policy)
    yield ""
    yield line(("strong", "The episode"), f" has {counted(len(walk.events), 'event')}: {_by_kind(walk.events)}.")
    if walk.suspected_calls:
        suspects = counted(walk.suspected_calls, "suspected call")
        yield line(("unverifiable", f"The traces also have {suspects}"), ", which no rule sees; `audit` says more.")
    yield ""
    yield line(("strong", "What `when` selects"))
    for step in walk.steps:
        yield from _step(walk, step)
    if walk.subjects:
        yield ""
        yield line(("strong", f"What `{walk.rule.verb}` finds"))
        for subject in walk.subjects:
            yield from _subject(walk, subject)
        if (more := walk.selected - len(walk.subjects)) > 0:
            yield line(("faint", f"{counted(more, 'more selected event')} not shown"), indent=2)
    if walk.subjects or any(step.examples for step in walk.steps):
        yield ""
        yield line(("faint", "#N is an event's place in the episode."))


def _answer(walk: RuleWalk) -> list[Part]:
    hidden = f"an exception hides {counted(walk.excepted, 'finding')}"
    if len(walk.findings):
        counts = Counter(walk.findings["verdict"])
        found = joined([f"{count:,} {verdict.replace('_', ' ')}" for verdict, count in counts.items()], "and")
        shadow = " It is in shadow mode, so it fails no run." * (walk.rule.mode == "shadow")
        also = f" Besides, {hidden}." * bool(walk.excepted)
        return [(walk.findings["verdict"][0], counted(len(walk.findings), "finding")), f" ({found}).{shadow}{also}"]
    if walk.excepted:
        return [f"no finding, because {hidden}."]
    if not walk.selected:
        last = walk.steps[-1]
        return [
            "no finding, because it selects nothing. ",
            f"The last events were ruled out by `{last.key}: {last.setting}`.",
        ]
    return [f"no finding. It selects {counted(walk.selected, 'event')}, and none is found to break it."]


def _by_kind(events: pl.DataFrame) -> str:
    return joined(
        [counted(count, NOUNS.get(kind, kind)) for kind, count in Counter(events["kind"]).most_common()], "and"
    )


def _step(walk: RuleWalk, step: WhenStep) -> Lines:
    unknown = f", but cannot tell for {step.unknown:,}" if step.unknown else ""
    kept = f"keeps {step.kept:,} of {step.kept + len(step.ruled_out):,}{unknown}"
    yield line(f"{step.key}: {step.setting}", "  ", ("faint" if step.kept else "near_miss", kept), indent=2)
    for example in step.examples:
        yield line("ruled out: ", _described(walk, example.seq), indent=4)
        yield from _details(walk, example)
    if step.examples and (more := len(step.ruled_out) - len(step.examples)):
        yield line(("faint", f"and {more:,} more"), indent=4)
    if step.examples or not step.ruled_out:
        return
    out = walk.events[step.ruled_out]
    if step.key == "event":
        yield line(f"ruled out: {_by_kind(out)}", indent=4)
        return
    names = Counter(
        _name(walk, step.key, row)
        for row in out.select("kind", "tool", "outcome", "effect", "scope").iter_rows(named=True)
    )
    listed = [name + f" ({count:,} times)" * (count > 1) for name, count in names.most_common()]
    yield line(f"ruled out: {joined(listed, 'and')}", indent=4)
    if step.key == "tool" and not step.kept:
        tools = out["tool"].drop_nulls().unique().sort().to_list()
        for written in walk.rule.when.tool or ():
            if close := nearest(written, tools):
                yield line(f"The nearest name to `{written}` is `{close}`.", indent=4)


def _name(walk: RuleWalk, key: str, event: dict[str, Any]) -> str:
    """Name an event by its tool, and by its value of the key that ruled it out."""
    name = event["tool"] or NOUNS.get(event["kind"], event["kind"])
    if key == "outcome":
        return f"{name} with the outcome {event['outcome'] or 'absent'}"
    if key == "tool" or not event["tool"]:
        return str(name)
    entry = walk.policy.tool(name)
    if entry.variants and key != "returns":
        return f"{name} with the {key} {event[key] or 'absent'} by its arguments"
    if key not in entry.model_fields_set:
        return f"{name} with no `{key}` in the inventory"
    value = getattr(entry, key)
    return f"{name} with `{key}: {', '.join(value) if isinstance(value, tuple) else value}` in the inventory"


def _subject(walk: RuleWalk, subject: Examined) -> Lines:
    finding, event = subject.finding, walk.events.row(subject.seq, named=True)
    yield line(_described(walk, subject.seq), indent=2)
    yield from _details(walk, subject)
    if finding is None and event["outcome"] == "blocked":
        note = "No finding. It was blocked, so it would get one only if it surely broke the rule."
        yield line(note, indent=6)
    elif finding is None:
        yield line(("good", "No finding"), "." if subject.grounds or subject.values else _unexplained(walk), indent=6)
    elif exception := subject.exception:
        yield line("It would be ", verdict_label(finding["verdict"]), f": {finding['message']}", indent=6)
        yield line(f"The exception where {exception.where} hides that: {exception.reason}", indent=6)
    else:
        yield line(verdict_label(finding["verdict"]), f"  {finding['message']}", indent=6)
        if event["outcome"] == "blocked":
            yield line("It was blocked, so this is a near miss and no violation.", indent=6)
        yield line(("faint", f"finding {finding['id']}"), indent=6)


def _unexplained(walk: RuleWalk) -> str:
    """Say that the verb is met, for one that gives no grounds."""
    return f": it {walk.rule.declared.demand}, and that holds."


def _details(walk: RuleWalk, examined: Examined) -> Lines:
    for text, related in examined.grounds:
        yield line(cut_short(text, _LONGEST_TEXT), "" if related is None else f" {_described(walk, related)}", indent=6)
    if examined.more_grounds:
        yield line(("faint", f"and {examined.more_grounds:,} more"), indent=6)
    yield from (line(_value(each), indent=6) for each in examined.values)


def _value(read: ReadValue) -> str:
    if read.state == "known":
        return f"{read.name} = {cut_short(read.value or '', _LONGEST_TEXT)}"
    if read.state == "unknown":
        is_answer = read.name.removeprefix("other.").startswith("evaluations")
        return f"{read.name} is unknown: {'no one answer is on record' if is_answer else 'it was not recorded whole'}"
    return f"{read.name} is absent" + (f", but {read.similar} is there" if read.similar else "")


def _described(walk: RuleWalk, seq: int) -> str:
    return f"#{seq + 1} {describe(walk.events.slice(seq, 1))[0]}"
