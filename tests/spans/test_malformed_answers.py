"""Whatever a query API answers, the result is the spans or a named problem."""

import json
from copy import deepcopy

import pytest

from tests.encodings import jaeger
from tests.spans.test_tempo import serving
from tests.support import EPOCH, SECOND, call, request
from tracepolicy.model.errors import InputError
from tracepolicy.spans import find_sources, read_batches
from tracepolicy.spans.reader import gather

CALL = call("ping", trace=1, at=10)
TRACE = f"/api/v2/traces/{CALL['traceId']}"
SERVERS = {
    "jaeger": {
        "/api/services": {"data": ["agent"]},
        "/api/traces": {"data": [{"spans": [jaeger(CALL)], "processes": {}}]},
    },
    "jaeger v3": {
        "/api/v3/services": {"services": ["agent"]},
        "/api/v3/traces": {"result": request(CALL, resource={"service.name": "half \ud83d"})},
    },
    "tempo": {
        "/api/echo": {},
        "/api/search": {"traces": [{"traceID": CALL["traceId"], "startTimeUnixNano": CALL["startTimeUnixNano"]}]},
        TRACE: {"trace": request(CALL)},
    },
}
ROUTES = [(kind, route) for kind, answers in SERVERS.items() for route in answers if route != "/api/echo"]
LOGS = {"resourceLogs": [{"scopeLogs": [{"logRecords": [{"timeUnixNano": "1"}]}]}]}
WRONG_VALUES = [7, "é\ud800/../?", [7], {"x": [None]}, LOGS]
WRONG_BODIES = [b"<html>", b"\xff\xfe{", b'{"data": [{"traceID', b"[" * 5000, b"null", b"[1]", b'{"error": "busy"}']


def spoiled(document, depth=0):
    """Copies of a document, each with one value replaced. Deeper than a span's fields is the formats' own matter."""
    yield from WRONG_VALUES
    if isinstance(document, dict | list) and depth < 4:
        for key in document if isinstance(document, dict) else range(len(document)):
            for value in spoiled(document[key], depth + 1):
                copy = deepcopy(document)
                copy[key] = value
                yield copy


def outcome(url):
    try:
        spans = gather(read_batches(find_sources([url], since=EPOCH, until=EPOCH + 60 * SECOND)))
    except InputError as error:
        return 0, [str(error)]
    return len(spans.rows), list(map(str, spans.problems))


@pytest.mark.parametrize(("kind", "route"), ROUTES)
def test_a_malformed_answer_is_never_taken_for_an_empty_one(kind, route):
    answers = dict(SERVERS[kind])
    with serving(lambda path, *_: (200, answers[path]) if path in answers else (404, b"")) as address:
        url = f"{kind.split()[0]}://{address}?margin=1s"
        assert outcome(url) == (1, [])
        for body in [*WRONG_BODIES, *(json.dumps(each).encode() for each in spoiled(answers[route]))]:
            answers[route] = body
            spans, problems = outcome(url)
            assert spans or problems, body[:300]
            assert all(address in problem for problem in problems)
