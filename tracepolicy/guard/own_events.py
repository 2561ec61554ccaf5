"""This module finds the event that stands for the call which is being ruled on."""

import polars as pl

from tracepolicy.model.span_records import SpanKey


def own_event(rows: pl.DataFrame, calls: pl.DataFrame, call: SpanKey, folded: pl.DataFrame | None = None) -> int | None:
    """Return the `seq` of the call's event among the events `calls`, or None if its span is not read as a call.

    A span that folds into another for the same call, such as a framework's or its caller's, is judged as that one.
    """
    trace_id, span_id = call
    in_trace = calls["trace_id"] == trace_id
    if (is_own := in_trace & (calls["span_id"] == span_id)).any():
        return int(calls["seq"].filter(is_own)[-1])
    seqs: dict[str, int] = dict(calls.filter(in_trace)["span_id", "seq"].rows())
    if folded is not None:
        seqs = (
            dict(folded.filter(trace_id=trace_id).join(calls["row", "seq"], on="row")["span_id", "seq"].rows()) | seqs
        )
    if span_id not in seqs:
        parents = dict(rows.filter(record="span", trace_id=trace_id)["span_id", "parent_id"].rows())
        while span_id not in seqs and span_id in parents:
            span_id = parents.pop(span_id)
    return seqs.get(span_id)
