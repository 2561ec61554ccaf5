"""What OTLP leaves open about a log record."""

import json

import pytest

from tests.sidecars import protobuf
from tests.support import key_values, span_rows
from tracepolicy.events.copies import each_once
from tracepolicy.spans import read_spans


@pytest.mark.parametrize("encode", [lambda document: json.dumps(document).encode(), protobuf], ids=["json", "protobuf"])
def test_a_record_with_no_time_of_its_own_takes_the_time_that_it_was_observed(encode, tmp_path):
    records = [{"timeUnixNano": time, "observedTimeUnixNano": "7", "body": {"stringValue": "hi"}} for time in "05"]
    (tmp_path / "logs").write_bytes(encode({"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]}))
    logs = read_spans([tmp_path / "logs"])
    assert (logs.problems, sorted(logs.rows["start"])) == ([], [5, 7])


@pytest.mark.parametrize(
    ("first", "second", "count"),
    [
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}, 1),
        ({"a": 1.0, "b": ""}, {"a": "1"}, 1),
        ({"a": '{"y": 1, "x": [2]}'}, {"a.x": "[2]", "a.y": 1}, 1),
        ({"at": "2026-09-21T14:13:20.5Z"}, {"at": "2026-09-21 14:13:20.500000000"}, 1),
        ({"a": 1, "b": 2}, {"a": 2, "b": 1}, 2),
        ({"a": "[1, 2]"}, {"a": "[2, 1]"}, 2),
        ({"a": "1.10"}, {"a": "1.1"}, 2),
        ({"a": 0}, {}, 2),
        ({"at": "2026-09-21T14:13:20.5Z"}, {"at": "2026-09-21T14:13:20.6Z"}, 2),
    ],
)
def test_records_of_one_time_are_copies_only_if_they_differ_in_spelling_alone(first, second, count):
    def kept(*attributes):
        records = [{"timeUnixNano": "5", "attributes": key_values(each)} for each in attributes]
        return each_once(span_rows({"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]})).rows()

    assert len(kept(first, second)) == count
    assert kept(first, second) == kept(second, first)
