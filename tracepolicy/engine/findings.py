"""This module builds the table of findings from the verdicts, with their ids, messages and evidence."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from hashlib import sha256
from typing import Any

import numpy as np
import polars as pl

from tracepolicy.engine.arrays import Flags, Ints, codes, combined, distinct_rows, flags, for_each_row
from tracepolicy.engine.evidence import lines_of, lists_of_structs
from tracepolicy.engine.ids import finding_ids
from tracepolicy.engine.rendering import Tense, cut_to, describe
from tracepolicy.engine.unverifiable import UNKNOWN_REASONS
from tracepolicy.model.severities import SEVERITIES
from tracepolicy.policy import Policy
from tracepolicy.redaction.display import DisplayRedactor, masked
from tracepolicy.sql.frames import is_known, no_values, one, or_false, repeated, side_by_side
from tracepolicy.sql.rows import Rows, as_index
from tracepolicy.support import cutoffs

VERDICTS = ("violation", "unverifiable", "near_miss")  # worst first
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
        "evaluated": pl.Boolean(),  # its rule read an evaluation. Null in a finding stored by an older release.
        # For each item of `evidence`, the data of its `EvidenceLine`. Null in a finding stored by an older release.
        "evidence_data": pl.List(_EVIDENCE_DATA),
        **dict.fromkeys(("seq", "related_seq", "end_ns"), pl.Int64()),
    }
)
INTERNAL = ("on_absence", "dialect", "evaluated", "evidence_data", "seq", "related_seq", "end_ns")  # in no report
_WHOSE = ("user", "tenant", "agent")
_COPIED = (
    *("episode", "trace_id", "span_id", "kind", "tool", "call_id", "outcome", "scope", "model"),
    *("service", "service_version", "environment", "inferred", "dialect", "end_ns"),
)
_GIVEN = ("rule", "verdict", "severity", "reason", "shadow", "evaluated", "seq", "related_seq")
_RANKS = {name: at for names in (VERDICTS, SEVERITIES) for at, name in enumerate(names)}
_WORST_FIRST = (pl.col("verdict").replace_strict(_RANKS), "shadow", pl.col("severity").replace_strict(_RANKS))
_NAMES = ("tool", "model", "approver")
_LONGEST_TEXT = 600
_NONE = pl.DataFrame(schema=FINDINGS)
_NO_EVIDENCE = [pl.Series(name, [[]], dtype=FINDINGS[name]) for name in ("evidence", "evidence_data")]


def to_findings(judged: Sequence[pl.DataFrame], events: pl.DataFrame, policy: Policy, tense: Tense) -> pl.DataFrame:
    """Return the table of findings, worst first, with secrets masked.

    `judged` has each rule's outcomes, with their `rule`, `verdict`, `severity`, `shadow` and `show_content`.
    A guard words one finding at a time, so this keeps to the operations that `sql/frames.py` calls direct.
    """
    if not any(map(len, judged)):
        return _NONE.clone()
    found, redactor = _worst_first(pl.concat(judged) if len(judged) > 1 else judged[0]), DisplayRedactor(policy)
    own, related = Rows(events, found.numbers("seq")), flags(is_known(found["related_seq"])).nonzero()[0]
    others = own.at[:0] if not len(related) else found.only(related)["related_seq"].to_numpy()
    is_shown = np.concatenate((shown := found.numbers("show_content"), shown[related]))
    described = _described(events, np.concatenate((own.at, others)), is_shown, redactor)
    on_absence = or_false(found["on_absence"])
    columns = {
        **{name: found[name] for name in _GIVEN},
        **{name: own[name] for name in _COPIED},
        **{name: _each_once(masked, own[name]) for name in _WHOSE},
        **_evidence(found, related, Rows(events, others), described[len(found) :], redactor),
        "id": finding_ids(found, events),
        "message": described[: len(found)] + _what_happened(found, own, redactor, tense),
        "time": own["start_ns"].cast(FINDINGS["time"]),
        "incomplete": own["incomplete"] & on_absence,
        "on_absence": on_absence,
        "policy": _each(policy.name, len(found)),
        "policy_digest": _each(policy.source.digest, len(found)),
    }
    return side_by_side(columns[name].alias(name) for name in FINDINGS)


def _each(text: str | None, length: int) -> pl.Series:
    return no_values(length, pl.String()) if text is None else repeated(text, length)


def _each_once(change: Callable[[pl.Series], pl.Series], texts: pl.Series) -> pl.Series:
    """Return `change(texts)`, for texts that mostly repeat."""
    if len(texts) <= cutoffs.VALUES_TO_NUMBER_SINGLY:
        return change(texts)
    examples, places = distinct_rows(codes(texts))
    return change(texts[as_index(examples)])[as_index(places)]


def _shown(texts: pl.Series, redactor: DisplayRedactor) -> pl.Series:
    return _each_once(lambda each: cut_to(redactor.texts(each), _LONGEST_TEXT), texts)


def _worst_first(found: pl.DataFrame) -> Rows:
    if len(found) == 1:
        return Rows(found)

    def rank(name: str, names: Sequence[str]) -> Ints:
        ranks = np.zeros(len(found), np.int64)
        for at, each in enumerate(names[1:], 1):
            ranks[flags(found[name] == one(each))] = at
        return ranks

    examples, rule = distinct_rows(codes(found["rule"]))
    by_name = np.array(found["rule"][as_index(examples)].to_list(), object).argsort().argsort()[rule]
    worst = (rank("verdict", VERDICTS), found["shadow"].to_numpy(), rank("severity", SEVERITIES))
    return Rows(found, combined(*worst, found["seq"].to_numpy(), by_name).argsort(kind="stable"))


def _described(events: pl.DataFrame, seqs: Ints, is_shown: Flags, redactor: DisplayRedactor) -> pl.Series:
    """Describe events with their content masked, each only once however many findings name it.

    Names are masked only here, since triggers select findings by them.
    """
    examples, places = distinct_rows(combined(seqs, is_shown))
    rows = Rows(events, seqs[examples])
    content = [redactor.json(rows["args"]), redactor.texts(rows["text"])]
    shown = side_by_side(
        [rows["kind"], rows["decision"], *content, *(_each_once(masked, rows[name]) for name in _NAMES)]
    )
    return describe(shown, show_content=pl.Series(is_shown[examples]))[as_index(places)]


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


def _what_happened(found: Rows, own: Rows, redactor: DisplayRedactor, tense: Tense) -> pl.Series:
    """Return the end of each message, which follows the description of its event."""
    kind, verdict, reason = own["kind"], found["verdict"], found["reason"]
    is_denial = or_false((kind == one("approval")) & (reason == one("denied")))
    is_unverifiable = verdict == one("unverifiable")
    happened = for_each_row(partial(_happened, tense), kind, own["outcome"], own["blocked_by"])
    detail = _shown(found["detail"], redactor)
    words = happened + one(": ").zip_with(or_false(found["is_clause"]), one(" ")) + detail
    if is_denial.any():
        words = one(": the agent asked, and was refused").zip_with(is_denial, words)
    if is_unverifiable.any():
        why = for_each_row(lambda each: UNKNOWN_REASONS.get(each, each), reason)
        words = (happened + one(", but cannot be judged: ") + why).zip_with(is_unverifiable, words)
    return words


def _happened(tense: Tense, kind: str, outcome: str | None, blocked_by: str | None) -> str:
    if outcome == "blocked":
        return f" was blocked by {'a person' if blocked_by == 'human' else blocked_by}, or it would have run"
    if kind in ("call", "model", "retrieval"):
        return tense.choose(" ran", " would run")
    return tense.choose(" came", " would come")


def second_id(finding: str, policy: str) -> str:
    """Return the id that a policy's finding takes if another policy, with a rule of the same id, has found it too."""
    return sha256(f"{finding}\n{policy}".encode()).hexdigest()[:20]


def _evidence(
    found: Rows, related: Ints, others: Rows, described: pl.Series, redactor: DisplayRedactor
) -> dict[str, pl.Series]:
    """Return the columns `evidence` and `evidence_data`: the related event first, and then the verb's own lines.

    `related` has the places of the findings with a related event. Those events are `others`, and are `described`.
    """
    items: list[tuple[Ints, list[pl.Series]]] = []  # whose they are, and the fields of both columns
    if len(related):
        role = found.only(related)["related_role"]
        text = role + one(": ") + described
        items.append(
            (related, [text, others["trace_id"], others["span_id"], _each("event", len(role)), role, described])
        )
    if found.table["evidence"].count():
        owners, lines = lines_of(found["evidence"])
        text, field, value = (_shown(lines[name], redactor) for name in ("text", "field", "value"))
        items.append((owners, [text, _each(None, len(text)), _each(None, len(text)), lines["kind"], field, value]))
    if not items:
        return {empty.name: empty.new_from_index(0, len(found)) for empty in _NO_EVIDENCE}
    owners, fields = items[0]
    if len(items) > 1:
        owners = np.concatenate((owners, items[1][0]))
        order = as_index(owners.argsort(kind="stable"))
        fields = [first.clone().append(second)[order] for first, second in zip(fields, items[1][1], strict=True)]
    names = [each.name for kind in (_EVIDENCE, _EVIDENCE_DATA) for each in kind.fields]
    fields, sizes = list(map(pl.Series.alias, fields, names)), np.bincount(owners, minlength=len(found))
    return {
        "evidence": lists_of_structs("evidence", fields[:3], sizes),
        "evidence_data": lists_of_structs("evidence_data", fields[3:], sizes),
    }


def evidence_items(finding: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return each item of a finding's evidence together with its data. Where none was stored, `kind` is None."""
    data = finding["evidence_data"] or [dict.fromkeys(("kind", "field", "value"))] * len(finding["evidence"])
    return [item | about for item, about in zip(finding["evidence"], data, strict=True)]
