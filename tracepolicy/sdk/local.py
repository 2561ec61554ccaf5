"""The local decider rules on a call in this process, from the spans that the process has made."""

import os
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl

from tracepolicy.engine.missing_history import MASKED_ROWS, MISSING_UNTIL, last_hidden
from tracepolicy.events import Events
from tracepolicy.guard import CallEvaluator, span_rows
from tracepolicy.guard.rules import Reach
from tracepolicy.model import attributes as names
from tracepolicy.model.rulings import Ruling
from tracepolicy.model.span_records import STILL_OPEN, SpanKey, SpanRecord, waiting_spans
from tracepolicy.policy import load_enforceable
from tracepolicy.sdk.deciders import current_group
from tracepolicy.sdk.history import HISTORY, Contents
from tracepolicy.sdk.provider import logger
from tracepolicy.sdk.trace_groups import TraceGroup

_PEOPLE = {"user": names.USER, "tenant": names.TENANT}
# Polars' own estimate leaves these out.
_BYTES_A_ROW, _BYTES_A_TABLE = 800, 16_000
# A decision that has timed out goes on in its thread, with its table, so their number is bounded.
_AT_ONCE = threading.Semaphore(16)


class LocalDecider:
    """The side of a `Guard` that holds a policy and runs the engine itself."""

    def __init__(self, policy: str | os.PathLike[str]) -> None:
        self._evaluator = CallEvaluator(load_enforceable(policy))
        self._has_warned = False

    def judges(self, tool: str) -> bool:
        """Tell whether any rule could stop a call of this tool."""
        return bool(self._evaluator.plan(tool).rules)

    may_stop = judges

    @contextmanager
    def turn(self, tool: str, deadline: float) -> Iterator[None]:
        """Hold the locks under which calls that could spend the same approval or budget are decided one at a time."""
        plan, related = self._evaluator.plan(tool), current_group()
        if plan.reads_history and not related.names and not self._has_warned:
            self._has_warned = True
            logger.warning("%s was called outside tracepolicy.episode(), so the guard sees nothing before it", tool)
        with ExitStack() as held:
            for lock in (related.deciding, *([HISTORY.deciding_across_episodes] if plan.reach else [])):
                if not lock.acquire(timeout=max(deadline - time.monotonic(), 0)):
                    raise TimeoutError
                held.callback(lock.release)
            yield

    def decide(self, call: SpanRecord, deadline: float, *, fail_open: bool, reserve: bool, ask: bool) -> Ruling:
        """Rule on a call, or raise `TimeoutError` at the deadline.

        A decision changes nothing, so a late one is dropped.
        """
        outcome: Future[Ruling] = Future()

        def work() -> None:
            try:
                outcome.set_result(self._decide(call, fail_open))
            except BaseException as error:  # a panic in Polars is not an Exception
                outcome.set_exception(RuntimeError(str(error) or type(error).__name__))
            finally:
                _AT_ONCE.release()

        if not _AT_ONCE.acquire(timeout=max(deadline - time.monotonic(), 0)):
            raise TimeoutError
        threading.Thread(target=work, name="tracepolicy-guard", daemon=True).start()
        return outcome.result(max(deadline - time.monotonic(), 0))

    def _decide(self, call: SpanRecord, fail_open: bool) -> Ruling:
        tool = call.attributes[names.TOOL]
        plan, own = self._evaluator.plan(tool), HISTORY.related(call.trace_id, call.attributes)
        start = call.start - plan.reach.window if plan.reach and plan.reach.window else 1
        groups = {own, *(_within(plan.reach, start, own, call) if plan.reach else ())}
        held = {related: HISTORY.contents(related) for related in groups}
        still_open = [record for each in held.values() for record in each.records if record.end == STILL_OPEN]
        ended = [_ended_rows(*each) for each in held.items()]
        rows = pl.concat([*ended, span_rows([*still_open, call])], rechunk=True)
        missing = [each.missing_until for each in held.values() if each.missing_until]
        missing += [HISTORY.lost_until] if plan.reach and HISTORY.lost_until >= start else []
        masked = [key for each in held.values() for key in each.masked]
        doubt = partial(self._with_gaps, rows, missing, masked) if missing or masked else None
        ruling = self._evaluator.rule_on(
            rows, tool, call.key, waiting=waiting_spans(still_open), fail_open=fail_open, doubt=doubt
        )
        if doubt and not ruling.verified:
            return replace(ruling, reason=f"{ruling.reason}; earlier spans or values were dropped to bound memory")
        return ruling

    def _with_gaps(self, rows: pl.DataFrame, missing: list[int], masked: list[str], events: Events) -> Events:
        """Tell the engine up to when events may be missing, since spans were dropped or had their values masked."""
        lacking = rows.select(MASKED_ROWS).filter((pl.col("trace_id") + pl.col("span_id")).is_in(masked))
        until = max([*missing, last_hidden(self._evaluator.policy, lacking, events.table) or 0])
        marked = events.table.with_columns(pl.lit(until or None, pl.Int64).alias(MISSING_UNTIL))
        return replace(events, table=marked)


def _within(reach: Reach, start: int, own: TraceGroup, call: SpanRecord) -> list[TraceGroup]:
    """Return the groups, active since `start`, whose calls may count toward a limit across episodes."""
    active = HISTORY.active_since(start)
    key = _PEOPLE.get(reach.per or "")
    if key is None or key not in call.attributes or (people := own.people) is None:
        return active
    ours = {hash(str(call.attributes[key])), *people.get(key, ())}
    return [each for each in active if each.may_name(key, ours)]


def _ended_rows(related: TraceGroup, contents: Contents) -> pl.DataFrame:
    """Return the group's ended spans as rows. Each is converted once, and kept for later decisions."""
    kept: Any = contents.kept.get("rows")
    done: frozenset[SpanKey] = kept[0] if kept else frozenset()
    new = [record for record in contents.records if record.end != STILL_OPEN and record.key not in done]
    if kept and not new:
        return kept[1]  # type: ignore[no-any-return]
    rows = pl.concat([kept[1], span_rows(new)], rechunk=True) if kept else span_rows(new)
    contents.kept["rows"] = done | {record.key for record in new}, rows
    HISTORY.note_kept(related, int(rows.estimated_size()) + _BYTES_A_ROW * len(rows) + _BYTES_A_TABLE)
    return rows
