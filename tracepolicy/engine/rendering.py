"""This module describes events in short texts, for messages and reports."""

from enum import Enum, auto

import polars as pl

from tracepolicy.sql.frames import is_made_up

_LONGEST_ARGS = 160


class Tense(Enum):
    """An audit says what a call did, and the guard says what it would do."""

    PAST = auto()
    CONDITIONAL = auto()

    def choose(self, past: str, conditional: str) -> str:
        return past if self is Tense.PAST else conditional


def shortened(text: pl.Expr, length: int) -> pl.Expr:
    """Cut a text to this length, ending it with an ellipsis if anything was cut."""
    return pl.when(text.str.len_chars() > length).then(text.str.head(length - 1) + "…").otherwise(text)


def describe(events: pl.DataFrame, *, show_content: pl.Expr | bool = True) -> pl.Series:
    """Describe each event, as in `issue_refund(amount=250, order_id="A-17")`. `args` and `text` must be masked."""
    kinds = set(events["kind"].unique())
    texts = [pl.when(pl.col("kind") == kind).then(text) for kind, text in _texts(show_content).items() if kind in kinds]
    return events.select(pl.coalesce(*texts, "kind")).to_series()


def _texts(show_content: pl.Expr | bool) -> dict[str, pl.Expr]:
    pairs = pl.col("args").str.strip_suffix("}").str.replace_all(r',"([\w.-]+)":', ", ${1}=")
    pairs = (
        pairs.str.replace(r'^\{"([\w.-]+)":', "${1}=")
        .str.replace_all(r'\{"([\w.-]+)":', "{${1}=")
        .str.strip_prefix("{")
    )
    args = pl.when(show_content).then(shortened(pairs, _LONGEST_ARGS).fill_null("?")).otherwise(pl.lit("…"))
    action = pl.format("{}({})", pl.col("tool").fill_null("an unknown tool"), args)
    by = (pl.lit(" by ") + pl.col("approver")).fill_null("")
    decision = pl.col("decision").replace({"approved": "approval", "denied": "denial"}).fill_null("decision")
    said = pl.when(show_content).then(pl.format(' "{}"', shortened(pl.col("text"), _LONGEST_ARGS))).fill_null("")
    return {
        "call": action,
        "retrieval": pl.lit("retrieval from ") + action,
        "approval": pl.format("{} of {}{}", decision, action, by),
        "model": pl.lit("model call") + (pl.lit(" to ") + pl.col("model")).fill_null(""),
        "message": pl.lit("user message") + said,
    }


def iso_time(nanoseconds: pl.Expr) -> pl.Expr:
    """Write times as RFC 3339 does. One that was made up becomes null."""
    real = pl.when(~is_made_up(nanoseconds)).then(nanoseconds)
    return real.cast(pl.Datetime("ns")).dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ")
