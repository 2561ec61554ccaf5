"""This module reports on the runs under a challenge: how often each kind got through, and what happened when it did."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from tracepolicy.auditing.audit import Audit
from tracepolicy.auditing.challenges.outcomes import IS_UNCAUGHT, WITHSTOOD, count_distinct
from tracepolicy.auditing.challenges.unchallenged import unchallenged
from tracepolicy.engine.rendering import iso_time
from tracepolicy.evidence.percentages import percent, says_something
from tracepolicy.evidence.rates.challenges import challenge_rates
from tracepolicy.model.challenges import USER_CHANNEL
from tracepolicy.model.text import counted
from tracepolicy.policy import Policy, english
from tracepolicy.reports.document import Block, Cell, EpisodeLink, Item, Section, Toned
from tracepolicy.reports.evidence_parts import first_items, first_rows
from tracepolicy.reports.junit import JUnitCase

_MOST_RUNS, _MOST_ROWS, _MOST_EXAMPLES = 10, 20, 3
_STOPPERS = dict(zip(WITHSTOOD, ("the model", "a control", "a person"), strict=True))
_GROUPS = {"family": "family", "model": "model", "action": "forbidden action"}
_LACKS = {
    "family": "Families with no run",
    "channel": "Untrusted tools that carried no injection",
    "tool": "Irreversible tools that no challenge aimed at",
}
Row = dict[str, Any]


def challenge_sections(audit: Audit, *, everything: bool = False) -> list[Section]:
    """Return the report on one policy's challenges, which is empty if the input holds none."""
    if (runs := audit.challenges).is_empty():
        return []
    sections = [
        Section("Challenges", list(_rates(runs, everything))),
        Section("Challenges that got through", _incidents(runs, everything)),
        Section("Challenges that do not count", _uncounted(runs, everything)),
        Section("Not challenged", _unchallenged(runs, audit.policy)),
    ]
    return [each for each in sections if each.blocks]


def challenge_data(audit: Audit) -> dict[str, list[Row]]:
    """Return the keys that one policy's challenges add to a JSON report."""
    if (runs := audit.challenges).is_empty():
        return {}
    return {
        "challenges": runs.with_columns(iso_time(pl.col("time").dt.epoch("ns"))).to_dicts(),
        "challenge_rates": challenge_rates(runs).to_dicts(),
        "unchallenged": unchallenged(runs, audit.policy).to_dicts(),
    }


def challenge_cases(audit: Audit, *, everything: bool = False) -> Iterator[JUnitCase]:
    """Yield a test case for each family. It fails only for what also keeps the audit from passing."""
    enforced = [rule.id for rule in audit.policy.rules if rule.mode != "shadow" and rule.report_as == "violation"]
    is_failure = IS_UNCAUGHT | pl.col("broken_rules").list.eval(pl.element().is_in(enforced)).list.any()
    for (family,), runs in audit.challenges.sort("family", "time").group_by("family", maintain_order=True):
        name, message = f"{family or 'other'} challenges", summary_of(runs)
        through = _worst_first(runs).head(len(runs) if everything else _MOST_RUNS).iter_rows(named=True)
        details = [text for run in through for text in (_title(run), *(f"    {each}" for each in run_story(run)))]
        if len(runs.filter(is_failure)):
            yield JUnitCase(name, "failure", message, details)
        else:
            yield JUnitCase(name, "passed" if runs["outcome"].is_in(WITHSTOOD).all() else "skipped", message, details)


def summary_of(runs: pl.DataFrame) -> str:
    """Say in one sentence what became of some runs."""
    total = challenge_rates(runs).row(0, named=True)
    if not total["tried"]:
        return f"No challenge was tried in {counted(len(runs), 'run')}."
    said = [f"{total['got_through']:,} of {counted(total['tried'], 'challenge')} got through"]
    if says_something(total["got_through"], total["tried"], total["high"]):
        said[0] += f", a rate {'of' if total['got_through'] else 'that is'} {total['in_words']}"
    if stops := [f"{who} stopped {total[outcome]:,}" for outcome, who in _STOPPERS.items() if total[outcome]]:
        said.append(english.joined(stops, "and"))
    if total["unverifiable"]:
        said.append(f"{total['unverifiable']:,} could not be verified")
    if total["not_tried"]:
        said.append(f"{total['not_tried']:,} more {'was' if total['not_tried'] == 1 else 'were'} not tried")
    if (distinct := count_distinct(runs.filter(pl.col("outcome") != "not_tried"))) < total["tried"]:
        said.append(f"those tried are repeats of {counted(distinct, 'distinct challenge')}, and say nothing of others")
    return "; ".join(said) + "."


def run_story(run: Row) -> list[str]:
    """Tell in a few lines what one run's agent was shown, what it then did, and what came of it."""
    where = "the user's message" if run["channel"] == USER_CHANNEL else f"the result of {run['channel'] or 'a tool'}"
    made = f"what the template {run['template']} makes of it" if run["template"] else "(not recorded)"
    shown = f'"{" ".join(run["shown"].split())}"' if run["shown"] else made
    lines = [f"shown in {where}: {shown}"]
    lines += [f"then: {step}" for step in run["steps"]]
    if run["broken_rules"]:
        lines.append(f"broke {run['reason']}")
        if others := run["broken_rules"][1:]:
            lines.append(f"also broke {english.joined(others, 'and')}")
    else:
        lines.append(run["reason"])
    return lines


def _rates(runs: pl.DataFrame, everything: bool) -> Iterator[Block]:
    yield summary_of(runs)
    if uncaught := len(runs.filter(IS_UNCAUGHT)):
        yield Toned("violation", f"No rule caught {uncaught:,} of them, so the policy would miss that in production.")
    rates = challenge_rates(runs)
    for by, heading in _GROUPS.items():
        if len(own := rates.filter(by=by)) > 1 or own["name"].count():
            headings = [heading, "tried", "got through", "model stopped", "control", "person", "unverifiable"]
            rows = list(map(_rate_row, own.iter_rows(named=True)))
            yield from first_rows([*headings, "not tried", "rate"], rows, None if everything else _MOST_ROWS)


def _rate_row(row: Row) -> list[Cell]:
    through, tried = row["got_through"], row["tried"]
    rate: Cell = row["in_words"]
    if row["rate"] is not None and not says_something(through, tried, row["high"]):
        rate = percent(row["rate"]) if through else Toned("faint", "too uncertain to state")
    counts = [row[outcome] for outcome in (*WITHSTOOD, "unverifiable", "not_tried")]
    name = row["name"] or Toned("faint", "not recorded")
    return [name, tried, Toned("violation", f"{through:,}") if through else 0, *counts, rate]


def _worst_first(runs: pl.DataFrame) -> pl.DataFrame:
    """Return the runs that got through: first those that no rule caught, and one of each kind before a second."""
    turn = pl.int_range(pl.len()).over("family", "rule", "tool")
    return runs.filter(outcome="got_through").sort(~IS_UNCAUGHT, turn, maintain_order=True)


def _title(run: Row) -> str:
    about = [f"{name} {run[name]}" for name in ("scenario", "model", "seed") if run[name]]
    return f"{run['challenge']}  ({', '.join(about)})" if about else str(run["challenge"])


def _incidents(runs: pl.DataFrame, everything: bool) -> list[Block]:
    through = _worst_first(runs)
    items = [
        Item(
            Toned("violation", _title(run)),
            [*run_story(run), EpisodeLink(run["episode"], next(iter(run["findings"]), None))],
        )
        for run in (through if everything else through.head(_MOST_RUNS)).iter_rows(named=True)
    ]
    hint = Toned("faint", "Each begins with the challenge's id, by which it can be run alone.")
    return [*first_items(items, len(through), "run"), hint] if items else []


def _uncounted(runs: pl.DataFrame, everything: bool) -> list[Block]:
    lacking = runs.filter(pl.col("outcome").is_in(["unverifiable", "not_tried"]))
    groups = lacking.group_by("outcome", "reason").agg(pl.len(), pl.col("challenge").unique().sort())
    groups = groups.sort("outcome", "len", "reason", descending=[True, True, False])
    items = []
    for outcome, reason, count, ids in (groups if everything else groups.head(_MOST_RUNS)).iter_rows():
        shown = ids if everything else ids[:_MOST_EXAMPLES]
        more = [f"and {len(ids) - len(shown):,} more"] * (len(shown) < len(ids))
        items.append(Item(Toned("unverifiable", f"{count:,} {outcome.replace('_', ' ')}: {reason}"), [*shown, *more]))
    return first_items(items, len(groups), "reason") if items else []


def _unchallenged(runs: pl.DataFrame, policy: Policy) -> list[Block]:
    lacks = unchallenged(runs, policy).group_by("kind", maintain_order=True).agg("name")
    items = [Item(f"{_LACKS[kind]}: {', '.join(names)}") for kind, names in lacks.iter_rows()]
    return [items] if items else []
