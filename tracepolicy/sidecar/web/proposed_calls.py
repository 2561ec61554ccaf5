"""This module reads the body of `POST /api/v1/decide` into rows of the span table."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import msgspec
import polars as pl

from tracepolicy.events.facts import resource_columns
from tracepolicy.guard import span_rows
from tracepolicy.model import attributes as names
from tracepolicy.model.outcomes import OUTCOME
from tracepolicy.model.span_records import STILL_OPEN, SpanKey, SpanRecord
from tracepolicy.spans.formats import otlp_json
from tracepolicy.spans.table import Batch

IDS = ["trace_id", "span_id"]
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
    still_open: pl.DataFrame  # the call's own span among them
    ended: pl.DataFrame
    fail_open: bool
    reserve: bool
    record: bool  # whether the sidecar stores the span of a call that it allows
    ask: bool  # whether a call that needs approval opens a request for it
    wait: float  # the most seconds to wait for the answer to that request

    @cached_property
    def origin(self) -> tuple[str | None, str | None]:
        """The service that is about to make the call, and its environment."""
        own = self.still_open.filter(record="span", trace_id=self.key[0], span_id=self.key[1])
        service, environment = resource_columns(own["resource"])["service", "environment"].row(0)
        return service, environment


def read_proposed_call(text: bytes, now: int) -> ProposedCall:
    """Read a request's body. Raises `ValueError`, with a message for the sender."""
    try:
        body = msgspec.json.decode(text, type=_RequestModel, strict=False)
        call, rows = _own_span(body, now), _carried(body.traces)
        own = span_rows([call])
    except (msgspec.MsgspecError, RecursionError) as error:
        raise ValueError(str(error)) from error
    rows = rows.filter((pl.col("trace_id") != call.trace_id) | (pl.col("span_id") != call.span_id))
    open_spans = rows.filter(record="span", end=STILL_OPEN).select(IDS)
    still_open, ended = (rows.join(open_spans, on=IDS, how=how) for how in ("semi", "anti"))
    return ProposedCall(
        body.tool,
        call.key,
        call.start,
        pl.concat([own, still_open]),
        ended,
        body.fail_open,
        body.reserve,
        body.record,
        body.ask,
        body.wait,
    )


def with_ancestors(rows: pl.DataFrame, call: SpanKey) -> pl.DataFrame:
    """Return the rows of the call's span and of the spans above it."""
    rows, span_id = rows.filter(trace_id=call[0]), call[1]
    parents, chain = dict(rows.filter(record="span")["span_id", "parent_id"].rows()), []
    while span_id in parents:
        chain.append(span_id)
        span_id = parents.pop(span_id)
    return rows.filter(pl.col("span_id").is_in(chain))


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


def _carried(traces: dict[str, Any]) -> pl.DataFrame:
    """Return the rows of the spans that came with the call. A span with no end time is still open."""
    if not traces.get("resourceSpans"):
        if traces.keys() - {"resourceSpans"}:
            raise ValueError("`traces` is an OTLP/JSON request, whose one key is `resourceSpans`")
        return Batch().rows
    try:
        for span in (
            span for each in traces["resourceSpans"] for scope in each["scopeSpans"] for span in scope["spans"]
        ):
            if span.get("endTimeUnixNano") in (None, 0, "0"):
                span["endTimeUnixNano"] = str(STILL_OPEN)
    except (AttributeError, KeyError, TypeError) as error:
        raise ValueError("`traces` does not have the form resourceSpans[].scopeSpans[].spans[]") from error
    request = otlp_json.decode_request(msgspec.json.encode({"resourceSpans": traces["resourceSpans"]}))
    batches = otlp_json.to_batches([request], ["`traces`"])
    # The whole request is refused, since the span that cannot be read may be the one that tells the agent to stop.
    if problems := [str(problem) for batch in batches for problem in batch.problems]:
        raise ValueError("; ".join(problems))
    return pl.concat([Batch().rows, *(batch.rows for batch in batches)])
