"""The local decider rules on a call in this process, from the spans that the process has made."""

import os
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from typing import Any

import polars as pl
from opentelemetry import trace

from tracepolicy.guard import CallEvaluator, span_rows
from tracepolicy.guard.rules import Reach
from tracepolicy.model import attributes as names
from tracepolicy.model.rulings import Ruling
from tracepolicy.model.span_records import STILL_OPEN, SpanKey, SpanRecord, waiting_spans
from tracepolicy.policy import load_enforceable
from tracepolicy.sdk.episodes import episode_attributes
from tracepolicy.sdk.history import HISTORY, TraceGroup
from tracepolicy.sdk.provider import logger

_PEOPLE = {"user": names.USER, "tenant": names.TENANT}


class LocalDecider:
    """The side of a `Guard` that holds a policy and runs the engine itself."""

    def __init__(self, policy: str | os.PathLike[str]) -> None:
        self._evaluator = CallEvaluator(load_enforceable(policy))
        self._has_warned = False

    def judges(self, tool: str) -> bool:
        """Tell whether any rule could stop a call of this tool."""
        return bool(self._evaluator.plan(tool).rules)

    @contextmanager
    def turn(self, tool: str, deadline: float) -> Iterator[None]:
        """Hold the locks under which calls that could spend the same approval or budget are decided one at a time."""
        plan, around = self._evaluator.plan(tool), trace.get_current_span().get_span_context()
        related = HISTORY.related(f"{around.trace_id:032x}" if around.is_valid else None, episode_attributes())
        if plan.reads_history and not related.names and not self._has_warned:
            self._has_warned = True
            logger.warning("%s was called outside tracepolicy.episode(), so the guard sees nothing before it", tool)
        with ExitStack() as held:
            for lock in (related.deciding, *([HISTORY.deciding_across_episodes] if plan.reach else [])):
                if not lock.acquire(timeout=max(deadline - time.monotonic(), 0)):
                    raise TimeoutError
                held.callback(lock.release)
            yield

    def decide(self, call: SpanRecord, deadline: float, *, fail_open: bool, reserve: bool) -> Ruling:
        """Rule on a call, or raise `TimeoutError` at the deadline.

        A decision changes nothing, so a late one is dropped.
        """
        outcome: Future[Ruling] = Future()

        def work() -> None:
            try:
                outcome.set_result(self._decide(call, fail_open))
            except BaseException as error:  # a panic in Polars is not an Exception
                outcome.set_exception(RuntimeError(str(error) or type(error).__name__))

        threading.Thread(target=work, name="tracepolicy-guard", daemon=True).start()
        return outcome.result(max(deadline - time.monotonic(), 0))

    def _decide(self, call: SpanRecord, fail_open: bool) -> Ruling:
        tool = call.attributes[names.TOOL]
        plan, own = self._evaluator.plan(tool), HISTORY.related(call.trace_id, call.attributes)
        groups = {own, *(_within(plan.reach, own, call) if plan.reach else ())}
        if plan.reads_history and any(each.is_partial for each in groups):
            raise RuntimeError("earlier spans were dropped to bound memory")
        ended, still_open = [], []
        for related in groups:
            records = HISTORY.records([related])
            ended.append(_ended_rows(related, records))
            still_open += [record for record in records if record.end == STILL_OPEN]
        rows = pl.concat([*ended, span_rows([*still_open, call])], rechunk=True)
        return self._evaluator.rule_on(rows, tool, call.key, waiting=waiting_spans(still_open), fail_open=fail_open)


def _within(reach: Reach, own: TraceGroup, call: SpanRecord) -> list[TraceGroup]:
    """Return the other groups whose calls may count toward a limit across episodes."""
    start = call.start - reach.window if reach.window else 1
    if HISTORY.lost_until >= start:
        raise RuntimeError("a rule counts across episodes, and some were dropped to bound memory")
    active = HISTORY.active_since(start)
    key = _PEOPLE.get(reach.per or "")
    if key is None or key not in call.attributes:
        return active
    ours = {(key, call.attributes[key]), *(each for each in tuple(own.people) if each[0] == key)}
    return [each for each in active if each.people & ours or key not in dict(tuple(each.people))]


def _ended_rows(related: TraceGroup, records: list[SpanRecord]) -> pl.DataFrame:
    """Return the group's ended spans as rows. Each is converted once, and kept for later decisions."""
    kept: Any = related.kept.get("rows")
    done: frozenset[SpanKey] = kept[0] if kept else frozenset()
    new = [record for record in records if record.end != STILL_OPEN and record.key not in done]
    if kept and not new:
        return kept[1]  # type: ignore[no-any-return]
    rows = pl.concat([kept[1], span_rows(new)], rechunk=True) if kept else span_rows(new)
    related.kept["rows"] = done | {record.key for record in new}, rows
    return rows
