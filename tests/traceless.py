"""Log records that name no trace, for tests of the store."""

from unittest.mock import patch

from tests.support import EPOCH, SECOND, key_values, span_rows
from tracepolicy.store import index, log_lines
from tracepolicy.store.segments import PLAIN_LINES, with_trace_keys


def line(body, attributes=(), *, at=0):
    time = str(EPOCH + round(at * SECOND))
    return {"timeUnixNano": time, "body": {"stringValue": body}, "attributes": key_values(dict(attributes))}


def log_request(*lines):
    return {"resourceLogs": [{"scopeLogs": [{"logRecords": list(lines)}]}]}


def line_rows(*lines):
    return span_rows(log_request(*lines))


def store_as_in_format_2(live, rows):
    """Have a `Stepped` store and judge these lines as formats 1 and 2 did: in one trace, in one episode."""

    class Ungrouped:
        def __init__(self, database, rows):
            self.rows, self.write = rows, lambda database: None

    with patch.object(log_lines, "GroupedLines", Ungrouped):
        live.store.append(with_trace_keys(rows))
    live.restart()
    live.wait(60)
    with live.store.transaction() as database:
        index.relink(database, [PLAIN_LINES], {("(no trace)", PLAIN_LINES)})
