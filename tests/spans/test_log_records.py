"""What OTLP leaves open about a log record."""

import json

import pytest

from tests.sidecars import protobuf
from tracepolicy.spans import read_spans


@pytest.mark.parametrize("encode", [lambda document: json.dumps(document).encode(), protobuf], ids=["json", "protobuf"])
def test_a_record_with_no_time_of_its_own_takes_the_time_that_it_was_observed(encode, tmp_path):
    records = [{"timeUnixNano": time, "observedTimeUnixNano": "7", "body": {"stringValue": "hi"}} for time in "05"]
    (tmp_path / "logs").write_bytes(encode({"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]}))
    logs = read_spans([tmp_path / "logs"])
    assert (logs.problems, sorted(logs.rows["start"])) == ([], [5, 7])
