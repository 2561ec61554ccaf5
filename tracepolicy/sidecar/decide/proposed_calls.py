"""This module reads the body of `POST /api/v1/decide` into rows of the span table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import msgspec
import polars as pl

from tracepolicy.events.facts import resource_columns
from tracepolicy.guard import span_rows
from tracepolicy.model import attributes as names
from tracepolicy.model.outcomes import OUTCOME
from tracepolicy.model.span_records import STILL_OPEN, SpanKey, SpanRecord
from tracepolicy.spans.formats import otlp_json
from tracepolicy.spans.json_values import count_values
from tracepolicy.spans.table import Batch

IDS = ["trace_id", "span_id"]
MOST_VALUES = 1_000_000  # in a request, since parsed JSON can take a hundred times its size
_Name = Annotated[str, msgspec.Meta(min_length=1)]
_TraceId = Annotated[str, msgspec.Meta(pattern=r"\A(?!0{32})[0-9a-fA-F]{32}\Z")]
_SpanId = Annotated[str, msgspec.Meta(pattern=r"\A(?!0{16})[0-9a-fA-F]{16}\Z")]
_Time = Annotated[int, msgspec.Meta(gt=0, lt=STILL_OPEN)]
_ANY_CALL = "f" * 32, "f" * 16


class _RequestModel(msgspec.Struct, forbid_unknown_fields=True):
    tool: _Name
    arguments: msgspec.Raw = msgspec.Raw(b"null")  # as it came, so that no digit is lost
    episode: _Name | None = None
    call_id: str | None = None
    user: str | None = None
    trace_id: _TraceId | None = None
    span_id: _SpanId | None = None
    parent_span_id: _SpanId | None = None
    start_time_unix_nano: _Time | None = None
    attributes: dict[str, Any] = {}
    resource: dict[str, Any] = {}
    traces: dict[str, Any] = {}
    fail_open: bool = False
    reserve: bool = True
    record: bool = False
    ask: bool = True
    wait: Annotated[float, msgspec.Meta(ge=0)] = 0


@dataclass(frozen=True)
class ProposedCall:
    """A call that an agent is about to make, with the spans that came with it, parted by whether they have ended."""

    tool: str
    key: SpanKey
    start: int
    still_open: pl.DataFrame  # the call's own span first
    ended: pl.DataFrame
    fail_open: bool
    reserve: bool
    record: bool  # whether the sidecar stores the span of a call that it allows
    ask: bool  # whether a call that needs approval opens a request for it
    wait: float  # the most seconds to wait for the answer to that request
    origin: tuple[str | None, str | None]  # the service that is about to make the call, and its environment
    open_spans: list[SpanKey]  # for each row of `still_open`
    chain: list[int]  # the places there of the call's span and of the spans above it

    @property
    def resources(self) -> pl.Series:
        """The resource of each of its rows, whether open or ended."""
        return pl.concat([self.still_open["resource"], self.ended["resource"]])


class _Row(NamedTuple):
    """What is needed to place a row that came with a call."""

    at: int  # among the rows of all the requests
    trace_id: str
    span_id: str
    parent_id: str | None
    record: str
    end: int


def has_too_many_values(text: bytes) -> bool:
    """Tell whether a body has over `MOST_VALUES`. Each takes at least two bytes, so a short one needs no counting."""
    return len(text) > 2 * MOST_VALUES and count_values(text)[0] > MOST_VALUES


def read_proposed_call(text: bytes, now: int) -> ProposedCall:
    """Read a request's body. Raises `ValueError`, with a message for the sender."""
    return read_proposed_calls([text], now)[0]


def read_proposed_calls(texts: Sequence[bytes], now: int) -> list[ProposedCall]:
    """Read several requests' bodies at once. Raises `ValueError` if any cannot be read."""
    try:
        bodies = [msgspec.json.decode(text, type=_RequestModel, strict=False) for text in texts]
        calls, carried = [_own_span(each, now) for each in bodies], _carried([each.traces for each in bodies])
        own = span_rows(calls)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise ValueError(str(error)) from error
    rows, by_request = pl.concat([own, *(each.rows for each in carried)]), [list[_Row]() for _ in calls]
    requests = [*range(len(calls)), *(origin for each in carried for origin in each.origins)]
    for at, row in enumerate(rows[_Row._fields[1:]].iter_rows()):
        by_request[requests[at]].append(_Row(at, *row))
    parts = [_parted(each[0], each[1:]) for each in by_request]
    rows, start, read = rows[[row.at for both in parts for part in both for row in part]], 0, []
    origins = resource_columns(own["resource"])["service", "environment"].rows()
    for body, call, (still_open, ended), origin in zip(bodies, calls, parts, origins, strict=True):
        proposed = ProposedCall(
            body.tool,
            call.key,
            call.start,
            still_open=rows.slice(start, len(still_open)),
            ended=rows.slice(start + len(still_open), len(ended)),
            fail_open=body.fail_open,
            reserve=body.reserve,
            record=body.record,
            ask=body.ask,
            wait=body.wait,
            origin=origin,
            open_spans=[(row.trace_id, row.span_id) for row in still_open],
            chain=_chain(still_open),
        )
        read.append(proposed)
        start += len(still_open) + len(ended)
    return read


def _parted(own: _Row, carried: Sequence[_Row]) -> tuple[list[_Row], list[_Row]]:
    """Return the rows of the spans that are still open, the call's own first, and the rows of those that ended."""
    others = [row for row in carried if (row.trace_id, row.span_id) != (own.trace_id, own.span_id)]
    are_open = {(row.trace_id, row.span_id) for row in others if row.record == "span" and row.end == STILL_OPEN}
    still_open, ended = [own], list[_Row]()
    for row in others:
        (still_open if (row.trace_id, row.span_id) in are_open else ended).append(row)
    return still_open, ended


def _chain(rows: Sequence[_Row]) -> list[int]:
    """Return the places of the first row, and of the rows of the spans above it."""
    trace_id = rows[0].trace_id
    parents = {row.span_id: row.parent_id for row in rows if row.record == "span" and row.trace_id == trace_id}
    above = _up_from(rows[0].span_id, parents)
    return [at for at, row in enumerate(rows) if row.trace_id == trace_id and row.span_id in above]


def _up_from(span_id: str | None, parents: dict[str, str | None]) -> set[str]:
    chain: set[str] = set()
    while span_id is not None and span_id in parents and span_id not in chain:
        chain.add(span_id)
        span_id = parents[span_id]
    return chain


def with_ancestors(rows: pl.DataFrame, call: SpanKey) -> pl.DataFrame:
    """Return the rows of the call's span and of the spans above it."""
    rows = rows.filter(trace_id=call[0])
    chain = _up_from(call[1], dict(rows.filter(record="span")["span_id", "parent_id"].rows()))
    return rows.filter(pl.col("span_id").is_in(list(chain)))


def _own_span(body: _RequestModel, now: int) -> SpanRecord:
    """Return the span that the call would have if it ran."""
    if body.record and not body.reserve:
        raise ValueError("`record` stores a call that is to run, so it cannot go with `reserve: false`")
    if body.reserve and not (body.trace_id and body.span_id):
        raise ValueError(
            "give the `trace_id` and `span_id` of the call's span, which ends its reservation; or `reserve: false`"
        )
    if not (body.episode or body.trace_id or body.attributes.get(names.CONVERSATION)):
        raise ValueError("give the call's `episode`")
    arguments: str | None = bytes(body.arguments).decode()
    if arguments and not arguments.startswith("{"):
        arguments = msgspec.json.decode(b'{"arguments":%b}' % bytes(body.arguments), type=_AsText).arguments
    said = {
        names.ARGUMENTS: arguments,
        names.CONVERSATION: body.episode,
        names.CALL_ID: body.call_id,
        names.USER: body.user,
    }
    attributes = body.attributes | {key: value for key, value in said.items() if value is not None}
    # The call is judged as one that runs and succeeds, whatever its span says so far.
    for key in (names.BLOCKED_BY, names.ERROR_TYPE, names.EVENT, names.DUPLICATE, OUTCOME):
        attributes.pop(key, None)
    return SpanRecord(
        trace_id=(body.trace_id or _ANY_CALL[0]).lower(),
        span_id=(body.span_id or _ANY_CALL[1]).lower(),
        parent_id=body.parent_span_id and body.parent_span_id.lower(),
        name=f"execute_tool {body.tool}",
        start=body.start_time_unix_nano or now,
        attributes=attributes | {names.OPERATION: "execute_tool", names.TOOL: body.tool},
        resource=body.resource,
        scope=names.SCOPE,
    )


class _AsText(msgspec.Struct):
    arguments: str | None


def _carried(traces: Sequence[dict[str, Any]]) -> list[Batch]:
    """Return the rows of the spans that came with some calls."""
    requests = list(map(_as_request, traces))
    has_spans = any(each.resource_spans for each in requests)
    batches = otlp_json.to_batches(requests, ["`traces`"] * len(requests)) if has_spans else []
    # The whole request is refused, since the span that cannot be read may be the one that tells the agent to stop.
    if problems := [str(problem) for batch in batches for problem in batch.problems]:
        raise ValueError("; ".join(problems))
    return batches


def _as_request(traces: dict[str, Any]) -> otlp_json.ExportRequest:
    """Read the spans that came with a call. A span with no end time is still open."""
    if not traces.get("resourceSpans"):
        if traces.keys() - {"resourceSpans"}:
            raise ValueError("`traces` is an OTLP/JSON request, whose one key is `resourceSpans`")
        return otlp_json.ExportRequest()
    try:
        for span in (
            span for each in traces["resourceSpans"] for scope in each["scopeSpans"] for span in scope["spans"]
        ):
            if span.get("endTimeUnixNano") in (None, 0, "0"):
                span["endTimeUnixNano"] = str(STILL_OPEN)
    except (AttributeError, KeyError, TypeError) as error:
        raise ValueError("`traces` does not have the form resourceSpans[].scopeSpans[].spans[]") from error
    return otlp_json.decode_request(msgspec.json.encode({"resourceSpans": traces["resourceSpans"]}))
