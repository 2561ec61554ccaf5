"""The guard runs `sql` rules before a call has a result."""

import pytest

import tracepolicy

RULE = "rules: [{{id: r, sql: \"SELECT span_id FROM events WHERE kind = 'call' AND {}\"}}]"


def test_a_query_that_reads_results_stops_only_what_it_returns(recording):
    guard = recording.guard(RULE.format("((result->>'leak') = 'yes' OR tool = 'wipe')"))
    with tracepolicy.episode("c"):
        with guard.call("look", {}):
            pass
        with pytest.raises(tracepolicy.Blocked, match="query returned it"), guard.call("wipe", {}):
            pass


def test_a_query_that_reads_no_result_still_stops_what_it_cannot_see(recording):
    guard = recording.guard(RULE.format("(args->>'n') = '1'"))
    masked = {"n": "[REDACTED]"}
    with tracepolicy.episode("c"), pytest.raises(tracepolicy.Blocked, match="masked"), guard.call("look", masked):
        pass
