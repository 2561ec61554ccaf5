"""The page on limits gives the values that the code has."""

from pathlib import Path

import pytest

from tracepolicy.events import enclosing_calls
from tracepolicy.model import content
from tracepolicy.scan import escapes, statements
from tracepolicy.sdk import history, values
from tracepolicy.sidecar import service_metrics
from tracepolicy.sidecar.decide import call_history, decision_queue
from tracepolicy.sidecar.evaluate import group_periods, schedule
from tracepolicy.sidecar.ingest import listener, storing
from tracepolicy.spans.remote import paging
from tracepolicy.store import attempts, log_lines, retention, silences, triage, windows, write_lock

PAGE = (Path(__file__).parents[1] / "docs/limits.md").read_text()


def mib(size):
    return f"{size >> 20} MiB"


@pytest.mark.parametrize(
    "cells",
    [
        f"A SQL text in a call | {statements.LONGEST_SQL:,} characters",
        f"Python's notation | {content.LONGEST_PYTHON_LITERAL:,} characters",
        f"(inputs.md#trace-stores) | {paging.MOST_RECORDS:,} records, or {mib(paging._PAGE_BYTES)}",
        f"for one query | {paging._MOST_PAGES:,}, or {paging._MOST_EMPTY_PAGES:,} empty",
        f"around a record | {enclosing_calls.DEEPEST_CALL} |",
        f"in a string in JSON | {escapes.DEEPEST} |",
        f"one listening address | {listener.MOST_CONNECTIONS:,},",
        f"once it is decoded | {mib(storing.MOST_ROW_BYTES)}",
        f"One span or log record | {mib(storing.LARGEST_RECORD)}",
        f"One episode | {mib(schedule.FAST_EPISODE_MEMORY)} | It is judged in",
        f"One episode | {mib(windows.EPISODE_MEMORY)} | It is judged on",
        f"on one episode | {attempts.MOST_STRIKES} |",
        f"do not decide | {group_periods.MOST_EVENTS:,} events, or {mib(group_periods.MOST_BYTES)}",
        f"(sidecar.md#plain-log-lines) | {mib(log_lines.GROUP_MEMORY)}",
        f"comes again | {log_lines.MOST_GROUPS_SEARCHED} |",
        f"process's write | {write_lock.LONGEST_WAIT_SECONDS} s",
        f"Requests that wait | {decision_queue.MOST_REQUESTS}, of {mib(decision_queue.MOST_REQUEST_BYTES)}",
        f"Decisions at once | {decision_queue.AT_ONCE},",
        f"{call_history.MOST_RESERVATIONS:,} reservations, or {mib(call_history.MOST_RESERVED_BYTES)}",
        f"a silence's reason | {triage.LONGEST_NOTE:,} characters",
        f"Silences | {silences.MOST_ACTIVE:,} active, of {silences.LONGEST // (86_400 * 10**9)} days",
        f"one environment | {service_metrics.MOST_SERVICES}, and {service_metrics.MOST_SERIES:,} series",
        f"no less than {retention.SMALLEST_SIZE >> 10} KiB",
        f"Arguments, or a result | {values.LONGEST_TEXT:,} characters",
        f"in-process guard keeps | {mib(history.MOST_BYTES)}",
        f"keeps of one episode | {mib(history.MOST_EPISODE_BYTES)}",
    ],
)
def test_a_limit_is_as_stated(cells):
    assert cells in PAGE
