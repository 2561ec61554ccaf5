"""This module builds the table of findings from the verdicts, with their ids, messages and evidence."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from hashlib import sha256
from typing import Any

import polars as pl

from tracepolicy.engine.rendering import Tense, describe, shortened
from tracepolicy.engine.unverifiable import UNKNOWN_REASONS
from tracepolicy.policy import Policy
from tracepolicy.redaction.display import DisplayRedactor, masked

VERDICTS = ("violation", "unverifiable", "near_miss")  # worst first
SEVERITIES = ("critical", "high", "medium", "low")
_EVIDENCE = pl.Struct({"text": pl.String(), "trace_id": pl.String(), "span_id": pl.String})
_EVIDENCE_DATA = pl.Struct({"kind": pl.String(), "field": pl.String(), "value": pl.String()})
FINDINGS = pl.Schema(
    {
        **dict.fromkeys(("id", "rule", "verdict", "severity", "reason", "message"), pl.String()),
        **dict.fromkeys(("episode", "trace_id", "span_id"), pl.String()),
        "time": pl.Datetime("ns", "UTC"),
        **dict.fromkeys(("kind", "tool", "call_id", "outcome"), pl.String()),
        "evidence": pl.List(_EVIDENCE),
        **dict.fromkeys(("scope", "model", "service", "service_version", "environment"), pl.String()),
        **dict.fromkeys(("incomplete", "inferred", "shadow", "on_absence"), pl.Boolean()),
        **dict.fromkeys(("user", "tenant", "agent", "policy", "policy_digest"), pl.String()),
        "dialect": pl.String(),
        # For each item of `evidence`, the data of its `EvidenceLine`. Null in a finding stored by an older release.
        "evidence_data": pl.List(_EVIDENCE_DATA),
        **dict.fromkeys(("seq", "related_seq", "end_ns"), pl.Int64()),
    }
)
INTERNAL = ("on_absence", "dialect", "evidence_data", "seq", "related_seq", "end_ns")  # in no report
_WHOSE = ("user", "tenant", "agent")
_COPIED = (
    *("episode", "outcome", "blocked_by", "incomplete", "inferred", "dialect", "end_ns", "identity"),
    *("scope", "service", "service_version", "environment", *_WHOSE),
)
_RANKS = {name: at for names in (VERDICTS, SEVERITIES) for at, name in enumerate(names)}
_WORST_FIRST = (pl.col("verdict").replace_strict(_RANKS), "shadow", pl.col("severity").replace_strict(_RANKS))
_CONTENT, _NAMES = ("args", "text"), ("tool", "model", "approver")
_DESCRIBED = ("kind", "decision", *_CONTENT, *_NAMES)
_IDENTITY = ("kind", "trace_id", "span_id", "start_ns", "call_id")
_FROM_A_TRACE = ("text", "field", "value")  # the parts of a line of evidence that may hold a secret
_LONGEST_TEXT = 600
_NONE = pl.DataFrame(schema=FINDINGS)
_NO_EVIDENCE = [pl.Series(name, [[]], dtype=FINDINGS[name]) for name in ("evidence", "evidence_data")]


def to_findings(judged: Sequence[pl.DataFrame], events: pl.DataFrame, policy: Policy, tense: Tense) -> pl.DataFrame:
    """Return the table of findings, worst first, with secrets masked.

    `judged` has each rule's outcomes, with their `rule`, `verdict`, `severity`, `shadow` and `show_content`.
    """
    if not any(map(len, judged)):
        return _NONE.clone()
    if len(found := pl.concat(judged)) > 1:
        found = found.sort(*_WORST_FIRST, "seq", "rule")
    redactor = DisplayRedactor(policy)
    own = events[(*dict.fromkeys((*_DESCRIBED, *_IDENTITY)), *_COPIED)]
    found = found.hstack(redactor.columns(own[found["seq"]], _CONTENT))
    found = found.with_columns(
        redactor.texts(found["detail"]),
        *(masked(found[name]) for name in _WHOSE),
        *_evidence(found, events, redactor),
        subject=_described(found),
        id=_ids(found, events),
        policy=pl.lit(policy.name),
        policy_digest=pl.lit(policy.source.digest, pl.String),
    )
    return found.with_columns(
        message=_message(tense),
        time=pl.col("start_ns").cast(FINDINGS["time"]),
        incomplete=pl.col("incomplete") & pl.col("on_absence").fill_null(False),
        on_absence=pl.col("on_absence").fill_null(False),
    )[FINDINGS.names()]


def _described(events: pl.DataFrame) -> pl.Series:
    """Describe events whose content is masked. Names are masked only here, since triggers select findings by them."""
    named = events.with_columns(masked(events[name]) for name in _NAMES)
    return describe(named, show_content=pl.col("show_content"))


def in_order(tables: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Join the findings from several tables of events, in the order that one table would have given.

    If nobody else holds the tables, this takes little more memory than they do.
    """
    findings = pl.concat([*filter(len, tables)] or [_NONE]).clone()
    keys = (*_WORST_FIRST, "time", "end_ns", "span_id", "trace_id", "seq", "rule")
    if (order := findings.select(pl.arg_sort_by(keys, maintain_order=True)).to_series()).is_sorted():
        return findings
    return pl.DataFrame([_gathered(findings.drop_in_place(name), order) for name in findings.columns])


def _gathered(column: pl.Series, order: pl.Series) -> pl.Series:
    """Return the column in this order. It is rechunked first, since gathering from chunks would copy every text."""
    return column.rechunk() if column.null_count() == len(column) else column.rechunk().gather(order)


@cache
def _message(tense: Tense) -> pl.Expr:
    kind, detail = pl.col("kind"), shortened(pl.col("detail"), _LONGEST_TEXT)
    happened = (
        pl.when(pl.col("outcome") == "blocked")
        .then(pl.format(" was blocked by {}, or it would have run", pl.col("blocked_by").replace("human", "a person")))
        .when(kind.is_in(["call", "model", "retrieval"]))
        .then(pl.lit(tense.choose(" ran", " would run")))
        .otherwise(pl.lit(tense.choose(" came", " would come")))
    )
    return pl.col("subject") + (
        pl.when(pl.col("verdict") == "unverifiable")
        .then(happened + ", but cannot be judged: " + pl.col("reason").replace(UNKNOWN_REASONS))
        .when((kind == "approval") & (pl.col("reason") == "denied"))
        .then(pl.lit(": the agent asked, and was refused"))
        .otherwise(happened + pl.when("is_clause").then(pl.lit(": ")).otherwise(pl.lit(" ")) + detail)
    )


def _ids(found: pl.DataFrame, events: pl.DataFrame) -> pl.Series:
    """Return each finding's id, which depends on the rule and the event alone.

    A finding that stands for several events is named after its anchor, so that it keeps its id when a late span makes
    another of them the first.
    """
    suffix = pl.lit("")
    if found["anchor_seq"].count():
        suffix = (
            pl.when(found["anchor_seq"].is_null()).then(suffix).otherwise(pl.format("\nfirst {}", found["is_blocked"]))
        )
        found = events["seq", *_IDENTITY, "identity"][found["anchor_seq"].fill_null(found["seq"])].hstack(
            found[["rule"]]
        )
    ordinal = pl.lit(0)
    if (found["kind"] == "approval").any():  # one span may hold several decisions with no call id
        decisions = (
            events.select("seq", *_IDENTITY)
            .filter(kind="approval")
            .with_columns(n=pl.int_range(pl.len()).over(_IDENTITY))
        )
        ordinal = pl.col("seq").replace_strict(decisions["seq"], decisions["n"], default=0)
    parts = (pl.col(name).cast(pl.String).fill_null("") for name in _IDENTITY)
    event = pl.coalesce(pl.format("{}\n{}", "kind", "identity"), pl.concat_str(*parts, ordinal, separator="\n"))
    identities = found.select(pl.format("{}\n{}{}", "rule", event, suffix).cast(pl.Binary)).to_series().to_list()
    return pl.Series([sha256(each).hexdigest()[:20] for each in identities], dtype=pl.String)


def second_id(finding: str, policy: str) -> str:
    """Return the id that a policy's finding takes if another policy, with a rule of the same id, has found it too."""
    return sha256(f"{finding}\n{policy}".encode()).hexdigest()[:20]


def _evidence(found: pl.DataFrame, events: pl.DataFrame, redactor: DisplayRedactor) -> list[pl.Series]:
    """Return the columns `evidence` and `evidence_data`: the related event first, and then the verb's own lines."""
    if not found["related_seq"].count() and not found["evidence"].list.len().sum():
        return [empty.new_from_index(0, len(found)) for empty in _NO_EVIDENCE]
    numbered = found.select("evidence", "related_seq", "related_role", "show_content").with_row_index()
    with_related = numbered.drop_nulls("related_seq")
    others = redactor.columns(events.select(*_DESCRIBED, "trace_id", "span_id")[with_related["related_seq"]], _CONTENT)
    description = _described(others.with_columns(with_related["show_content"]))
    about_events = with_related.select(
        "index",
        text=pl.format("{}: {}", "related_role", description),
        trace_id=others["trace_id"],
        span_id=others["span_id"],
        kind=pl.lit("event"),
        field="related_role",
        value=description,
    )
    lines = numbered.select("index", "evidence").explode("evidence", empty_as_null=False, keep_nulls=False)
    lines = lines.unnest("evidence")
    lines = lines.with_columns(redactor.texts(lines[name]) for name in _FROM_A_TRACE)
    lines = lines.with_columns(shortened(pl.col(*_FROM_A_TRACE), _LONGEST_TEXT))
    items = (
        pl.concat([about_events, lines], how="diagonal")
        .group_by("index")
        .agg(evidence=pl.struct("text", "trace_id", "span_id"), evidence_data=pl.struct("kind", "field", "value"))
    )
    # A finding with no evidence takes the last row, which is empty. Filling null lists after a join is slower.
    rows = (
        pl.Series([len(items)])
        .new_from_index(0, len(found))
        .scatter(items["index"], pl.int_range(len(items), eager=True))
    )
    return [pl.concat([items[empty.name], empty], rechunk=True).gather(rows) for empty in _NO_EVIDENCE]


def evidence_items(finding: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return each item of a finding's evidence together with its data. Where none was stored, `kind` is None."""
    data = finding["evidence_data"] or [dict.fromkeys(("kind", "field", "value"))] * len(finding["evidence"])
    return [item | about for item, about in zip(finding["evidence"], data, strict=True)]
