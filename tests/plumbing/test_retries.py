"""Every client waits in the same way before it tries again."""

import pytest

from tracepolicy.support.retries import backoff, retry_after


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("120", 120),
        ("0.5", 0.5),
        ("-5", 0),
        ("Thu, 01 Jan 1970 00:20:00 GMT", 200),
        ("Thu Jan  1 00:20:00 1970", 200),
        ("Thu, 01 Jan 1970 00:00:01 GMT", 0),
        *((nonsense, None) for nonsense in (None, "", "soon", "nan", "inf", "Thu, 01 Jan 99999999999 00:00:00 GMT")),
    ],
)
def test_retry_after_is_seconds_or_a_date(monkeypatch, header, seconds):
    monkeypatch.setattr("time.time", lambda: 1000)
    assert retry_after(header) == seconds


@pytest.mark.parametrize(("failures", "most"), [(1, 1), (2, 2), (5, 16), (6, 30), (10**6, 30)])
def test_the_backoff_doubles_up_to_its_limit_and_varies(failures, most):
    waits = {backoff(failures, 1, 30) for _ in range(50)}
    assert most / 2 <= min(waits) < max(waits) <= most
