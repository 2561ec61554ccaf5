"""This module writes events as a timeline for a terminal, episode by episode."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from tracepolicy.engine.rendering import describe, iso_time, shortened
from tracepolicy.model.text import cut_short
from tracepolicy.redaction.display import RedactedEvents
from tracepolicy.reports.terminal import Lines, Part, line

_LONGEST_NOTE = 100


def timeline(events: RedactedEvents, marks: Mapping[int, Part] | None = None) -> Lines:
    """Yield a line for each event. `marks` gives margin marks by `seq`."""
    rows = events.with_columns(
        what=describe(events),
        time=iso_time(pl.col("start_ns") // 10**6 * 10**6),
        error=shortened(pl.col("error").str.extract(r"^([^\n]*)"), _LONGEST_NOTE),
        result=shortened(pl.col("result"), _LONGEST_NOTE),
    )
    for (episode,), own in rows.group_by("episode", maintain_order=True):
        timed = own.filter("has_time")
        since = f"  from {timed['time'][0]}" if len(timed) else "  in order; no times were recorded"
        yield line(("strong", f"episode {episode}"), ("faint", since))
        for event in own.iter_rows(named=True):
            margin = [(marks or {}).get(event["seq"], " "), " "]
            offset = f"+{(event['start_ns'] - timed['start_ns'][0]) / 1e9:.3f}s" if event["has_time"] else "-"
            yield line(*margin, ("faint", f"{offset:>11}  "), event["what"], *_outcome(event))
            yield from (line(("faint", each), indent=16) for each in _evaluations(event.get("evaluations")))
        yield ""


def _evaluations(held: str | None) -> Iterator[str]:
    """Yield a line for each of an event's evaluations."""
    for name, said in json.loads(held or "{}").items():
        status = None if said["status"] == "answered" else said["status"]
        answer = " ".join(str(each) for each in (status, said["label"], said["score"]) if each is not None)
        why = " ".join((said["explanation"] or "").split())
        yield f"{name}: {answer}" + (f" ({cut_short(why, _LONGEST_NOTE)})" if why else "")


def _outcome(event: dict[str, Any]) -> list[Part]:
    if event["outcome"] == "blocked":
        return [("near_miss", f"  blocked by {event['blocked_by']}")]
    if event["outcome"] == "failed":
        return [("violation", "  failed"), ("faint", f": {event['error']}" if event["error"] else "")]
    if event["input_tokens"] is not None:
        return [("faint", f"  {event['input_tokens']:,} tokens in, {event['output_tokens'] or 0:,} out")]
    return [("faint", f"  -> {event['result']}")] if event["result"] else []
