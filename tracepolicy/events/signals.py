"""These passes apply a policy's `signals`, which say what spans or events of some shape mean."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import polars as pl

from tracepolicy.events.build import Build
from tracepolicy.events.contents import args_columns
from tracepolicy.events.edits import context_of
from tracepolicy.events.records import Records
from tracepolicy.events.table import arrange, conform
from tracepolicy.events.transcripts.turns import as_arguments
from tracepolicy.model.content import Content
from tracepolicy.model.masks import MASK, NOT_NAMES
from tracepolicy.policy import Policy
from tracepolicy.policy.signals import APPROVAL_FIELDS, CALL_FIELDS, Signal
from tracepolicy.sql.database import Workspace
from tracepolicy.sql.frames import no_values
from tracepolicy.sql.lookbacks import select
from tracepolicy.sql.query import Query
from tracepolicy.sql.trust import TRUSTED, TRUSTED_OR_DENIAL, with_trust


def apply_signals(build: Build) -> None:
    """Add the approvals, stops and resumes that the policy's signals describe, and set the outcomes that they give."""
    signals = _Signals(build.policy, build.facts, build.records, build.is_wanted)
    build.events = signals.apply(build.events)
    build.undecided_signals |= signals.undecided


def apply_call_signals(build: Build) -> None:
    """Read as calls the records that a signal `as: call` describes. What it does not give, their dialect may."""
    for number, signal in enumerate(build.policy.signals):
        if signal.meaning != "call":
            continue
        facts, found = build.facts, matching_records(build, signal, CALL_FIELDS)
        if undecided := found["selected"].null_count():
            build.undecided_signals[number] = undecided
        is_free = facts["kind"].is_in(["call", "ignored", "unnamed_call"]).fill_null(True)
        found = found.filter(found["selected"] & is_free.gather(found["seq"]))
        rows = found["seq"]
        own = facts[rows].with_columns(
            _given(found, signal, field).fill_null(facts[column].gather(rows)).alias(column)
            for field, column in zip(CALL_FIELDS, ("tool", "raw_args", "raw_result", "call_id"), strict=True)
        )
        own = own.select(
            "raw_args",
            "raw_result",
            kind=pl.lit("call"),
            tool=pl.coalesce(pl.col("tool").replace(NOT_NAMES, None), "name"),
            call_id=pl.col("call_id").replace(NOT_NAMES, None),
            outcome=pl.when(pl.col("blocked_by").is_null()).then("outcome").otherwise(pl.lit("blocked")),
        )
        build.facts = facts.with_columns(facts[column.name].clone().scatter(rows, column) for column in own)


def _given(found: pl.DataFrame, signal: Signal, field: str) -> pl.Series:
    """Return the values of one of a signal's expressions: a mask where it is unknown, and null where it is absent."""
    if getattr(signal, field) is None:
        return no_values(len(found), pl.String())
    return found[field].cast(pl.String).set(found[field].is_null() & ~found[f"{field}_absent"], MASK)


def matching_records(build: Build, signal: Signal, fields: Sequence[str] = ()) -> pl.DataFrame:
    """Return the row (`seq`) of each record that a signal's `span` selects or may, with the values of these fields."""
    assert signal.span is not None
    query, facts = Query(), build.facts.with_columns(build.records.rows["attributes"])
    columns = ", ".join(
        [f"seq, {signal.span.to_sql(query.bind, 'e').sql} AS selected", *_values(query, signal, fields)]
    )
    space = Workspace(as_spans(facts, build.records))
    return space.run(query, f"SELECT {columns} FROM events e WHERE selected IS NOT false ORDER BY seq")


def _values(query: Query, signal: Signal, fields: Sequence[str]) -> Iterator[str]:
    """Yield SQL for the value of each of these fields that the signal gives, and for whether it is absent."""
    for name in fields:
        if expression := getattr(signal, name):
            value = expression.to_sql(query.bind, "e")
            yield from (f"{value.sql} AS {name}", f"{value.absent} AS {name}_absent")


def as_spans(facts: pl.DataFrame, records: Records) -> pl.DataFrame:
    """Return every record as a signal's `span` expression sees it."""
    spans = context_of(facts)
    return spans.with_columns(facts["row"].alias("seq"), record_names(records), records.rows["body"])


def record_names(records: Records) -> pl.Series:
    """Return each record's name. A log record's is its attribute `event.name`, if it has one."""
    names, given = records.rows["name"], records.attribute("event.name")
    if given is None:
        return names
    return given.fill_null(names).zip_with(records.rows["record"] == "log", names).alias("name")


@dataclass
class _Signals:
    """A policy's signals, as they are applied to one table.

    Those that set outcomes apply first, since the others may select by outcome.
    """

    policy: Policy
    facts: pl.DataFrame
    records: Records
    is_wanted: pl.Series  # for each record
    undecided: dict[int, int] = field(default_factory=dict)  # by the signal's position in the policy

    def apply(self, events: pl.DataFrame) -> pl.DataFrame:
        numbered = list(enumerate(self.policy.signals))
        outcomes = [(number, signal) for number, signal in numbered if signal.meaning in ("failed", "blocked")]
        found = [(signal, self._sources(number, signal, events)) for number, signal in outcomes]
        for signal, sources in sorted(found, key=lambda each: each[0].meaning == "blocked"):
            events = self._with_outcome(events, signal, sources)
        added = [
            self._added(signal, self._sources(number, signal, events))
            for number, signal in numbered
            if signal.meaning in ("approval", "stop", "resume")
        ]
        if not added:
            return events
        said = ("row", "kind", "tool", "call_id", "args", "decision", "approver")
        return arrange([events, pl.concat(map(conform, added)).unique(said, maintain_order=True)], self.policy)

    def _sources(self, number: int, signal: Signal, events: pl.DataFrame) -> pl.DataFrame:
        """Return the events or spans that the signal is known to select, with the values of its expressions."""
        query, table = Query(), events
        if signal.when:
            ok_only = signal.meaning not in ("failed", "blocked")
            table, trust = with_trust(events, self.policy.trust), self.policy.trust
            excuses = signal.meaning in ("approval", "resume", "blocked")
            # A decision that is made from another keeps its service, so `trust` judges it in its turn.
            counts = {"resume": TRUSTED, "blocked": TRUSTED_OR_DENIAL}.get(signal.meaning) if trust else None
            chosen = select(query, signal.when, signal.when.kinds, ok_only=ok_only, trust=trust, excuses=excuses)
            if counts:
                trusted = f"SELECT * REPLACE (selected AND {counts} AS selected) FROM {chosen} e"
                chosen = query.step("trusted", f"{trusted} WHERE {counts} IS NOT false")
            chosen = query.step("sure", f"SELECT * REPLACE (selected AND (certain OR NULL) AS selected) FROM {chosen}")
        else:
            assert signal.span is not None
            table = as_spans(self.facts, self.records)
            matches = signal.span.to_sql(query.bind, "e").sql
            chosen = query.step(
                "chosen", f"SELECT e.*, {matches} AS selected FROM events e WHERE selected IS NOT false"
            )
        columns = ["e.seq", "e.selected", *_values(query, signal, APPROVAL_FIELDS)]
        space = Workspace(table)
        found = space.run(query, f"SELECT {', '.join(columns)} FROM {chosen} e ORDER BY seq")
        found = found.filter(self.is_wanted.gather(table["row"].gather(found["seq"])))
        sure = found.filter("selected")
        self._count_undecided(number, signal, table[found.filter(pl.col("selected").is_null())["seq"]], events)
        return context_of(table)[sure["seq"]].hstack(sure.drop("selected"))

    def _count_undecided(self, number: int, signal: Signal, sources: pl.DataFrame, events: pl.DataFrame) -> None:
        count = len(sources)
        if signal.when and "message" in signal.when.kinds:
            # An episode with no captured message counts once, whatever it shows of them.
            count = len(sources.filter(pl.col("has_messages") | (pl.col("kind") != "message")))
            count += events.filter(~pl.col("has_messages"))["episode_no"].n_unique()
        if count:
            self.undecided[number] = count

    def _with_outcome(self, events: pl.DataFrame, signal: Signal, sources: pl.DataFrame) -> pl.DataFrame:
        # A call is its own nearest call, and may share its record with others.
        is_call = events["kind"].gather(sources["seq"]) == "call" if signal.when else pl.lit(False)
        above = self.facts["call"].gather(sources.filter(~is_call)["row"])
        hit = pl.col("seq").is_in(sources.filter(is_call)["seq"].implode()) | pl.col("row").is_in(above.implode())
        hit &= (pl.col("kind") == "call") & (pl.col("outcome") != "blocked")
        return events.with_columns(
            outcome=pl.when(hit).then(pl.lit(signal.meaning)).otherwise("outcome"),
            blocked_by=pl.when(hit & (signal.meaning == "blocked")).then(pl.lit(signal.by)).otherwise("blocked_by"),
        )

    def _added(self, signal: Signal, sources: pl.DataFrame) -> pl.DataFrame:
        added = sources.with_columns(kind=pl.lit(signal.meaning))
        if signal.meaning != "approval":
            return added
        approved = pl.col("approved") if signal.approved else pl.lit(True)
        given = added.select("args", "args_absent").rows() if signal.args else [(None, True)] * len(added)
        contents = [as_arguments(text) if absent or text is not None else Content("masked") for text, absent in given]
        args = pl.DataFrame(
            list(map(args_columns, contents)), schema=dict.fromkeys(("args", "args_state", "args_text"), pl.String)
        )
        decision = pl.when(approved).then(pl.lit("approved")).when(~approved).then(pl.lit("denied"))
        return added.with_columns(*args, decision=decision)
