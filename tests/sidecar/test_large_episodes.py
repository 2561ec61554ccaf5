"""An episode of any size is judged in bounded memory, and what could not be checked is said."""

import random

import polars as pl
import pytest

from tests.sidecars import Stepped, audited, comparable
from tests.support import EPOCH, SECOND, call, cli, decision, model, span, span_rows
from tracepolicy.sidecar import maintenance
from tracepolicy.sidecar.evaluate import schedule, views
from tracepolicy.store import segments, windows
from tracepolicy.store.episodes import read_episodes
from tracepolicy.store.masking import read_masked
from tracepolicy.store.row_sizes import row_sizes

LIMIT = 400_000
LARGE = 12_000
POLICY = """
rules:
- {id: never, when: {tool: wipe}, forbid: true}
- {id: approved, when: {tool: refund}, require_approval: {}}
- {id: fresh, when: {tool: pay}, require_approval: {within: 1m}}
- {id: budget, when: {tool: read}, limit: {of: calls, max: 70, report: first, warn_at: off}}
- {id: leak, when: {tool: read}, forbid: "result like '%classified%'"}
"""


@pytest.fixture(autouse=True)
def sizes(monkeypatch):
    """Shrink the limits, and collect the size of each round's rows."""
    monkeypatch.setattr(windows, "EPISODE_MEMORY", LIMIT)
    monkeypatch.setattr(schedule, "FAST_EPISODE_MEMORY", LIMIT // 16)
    seen, build = [], views.build_events

    def measured(rows, *arguments, **options):
        seen.append(row_sizes(rows).sum())
        return build(rows, *arguments, **options)

    monkeypatch.setattr(views, "build_events", measured)
    return seen


def read(n, says="", **options):
    return call("read", {"n": n}, result=f"{says} {random.Random(n).randbytes(LARGE // 2).hex()}", **options)


def deliver(live, spans, at_once=3):
    """Accept the spans in several batches and files, and judge them only afterwards, as after an outage."""
    for at in range(0, len(spans), at_once):
        live.accept(*spans[at : at + at_once])


def standing(live):
    return sorted(live.findings().select("rule", "verdict", "reason").rows())


@pytest.mark.parametrize("traces", ["one", "many"])
def test_large_results_cost_no_verdict_that_does_not_turn_on_them(tmp_path, sizes, traces):
    own = (lambda n: {}) if traces == "one" else (lambda n: {"trace": n + 10})
    spans = [decision("refund", {"id": 1})]
    spans += [read(n, "classified" * (n in (3, 40, 79)), **own(n)) for n in range(40)] + [call("wipe", {})]
    later = [read(n, "classified" * (n in (3, 40, 79)), **own(n)) for n in range(40, 80)]
    later += [call("refund", {"id": 1}), call("refund", {"id": 2})]
    with Stepped(tmp_path, POLICY) as live:
        deliver(live, spans)
        live.restart(cleanly=True)
        deliver(live, later)
        live.wait(60)
        live.wait(60)
        assert comparable(live.findings()) == audited(POLICY, span_rows(*spans, *later))
        assert len(live.findings()) == 6
        assert [change for change, _, _ in live.told] == 6 * ["settled"]
        assert live.metric("partial_rounds_total", reason="too_large") > 1
        with live.store.reading() as database:
            assert read_episodes(database)["calls"].to_list() == [83]
    assert max(sizes) <= LIMIT < row_sizes(span_rows(*spans, *later)).sum() / 2


def endless(first, count, **options):
    return [call("look", {"n": n, "text": "x" * 1500}, at=n, **options) for n in range(first, first + count)]


def test_past_the_limit_a_rule_on_history_is_unverifiable_once_and_the_rest_are_judged(tmp_path, sizes):
    with Stepped(tmp_path, POLICY) as live:
        live.send(decision("refund", {"id": 1}, at=0), call("wipe", {}, at=1))
        deliver(live, endless(2, 300), at_once=20)
        live.wait(60)
        for at in (400, 410):
            live.send(call("read", {}, result="ok", at=at), call("wipe", {}, at=at + 1))
        live.send(call("refund", {"id": 1}, at=420), call("pay", {}, at=421))
        live.wait(60)
        assert standing(live) == [
            ("approved", "unverifiable", "maybe_earlier"),
            ("budget", "unverifiable", "missing_history"),
            ("fresh", "violation", "missing"),  # its approval would have been among the latest spans
            *3 * [("never", "violation", "forbidden")],
        ]
        assert {change for change, _, _ in live.told} == {"settled"}
        assert "a conversation id of its own" in cli("findings", tmp_path).stdout
        assert live.metric("calls_total", tool="look", outcome="ok", service_version="") == 300
    assert max(sizes) <= LIMIT


def test_an_approval_that_comes_late_in_a_large_episode_still_counts(tmp_path):
    with Stepped(tmp_path, POLICY) as live:
        approval, refund = decision("refund", {}), call("refund", {})
        deliver(live, [read(n) for n in range(40)])
        assert live.send(refund) == [("waiting", "violation")]
        deliver(live, [read(n) for n in range(40, 60)])
        assert live.wait(0) == [("waiting", "violation")]
        assert live.send(approval) == []


def test_a_masked_transcript_may_hide_a_message(tmp_path):
    policy = "rules: [{id: stop, when: {tool: send}, forbid_after: {event: message, where: \"text like 'stop%'\"}}]"
    with Stepped(tmp_path, policy) as live:
        deliver(live, [model("stop " + "x" * LARGE), *(read(n) for n in range(40))])
        live.send(call("send", {}))
        assert [verdict for _, verdict, _ in standing(live)] == ["unverifiable"]


def test_a_new_conversation_in_an_endless_trace_has_lost_nothing(tmp_path):
    with Stepped(tmp_path, POLICY) as live:
        deliver(live, endless(0, 300, conversation="old"), at_once=20)
        live.wait(0)
        live.send(call("refund", {}, at=400, conversation="new"), call("refund", {}, at=401, conversation="old"))
        assert dict(live.findings()["episode", "verdict"].rows()) == {"new": "violation", "old": "unverifiable"}


def test_a_deadline_passes_in_a_large_episode(tmp_path):
    policy = "rules: [{id: told, when: {tool: refund}, require_after: {tool: notify, within: 1m}}]"
    with Stepped(tmp_path, policy) as live:
        deliver(live, [*endless(0, 300), call("refund", {}, at=300)], at_once=20)
        assert live.wait(0) == [("waiting", "unverifiable")]
        live.send(span(at=400, trace=2, conversation="other"))
        assert live.wait(60) == [("settled", "violation")]


@pytest.mark.parametrize("damage", ["lost", "cut"])
def test_a_file_that_cannot_be_read_stops_no_judging_and_withdraws_nothing(tmp_path, damage):
    with Stepped(tmp_path, POLICY, now=EPOCH + 100 * SECOND) as live:
        live.send(decision("refund", {"id": 1}, at=0), call("wipe", {}, at=1))
        live.restart(cleanly=True)
        (file,) = (tmp_path / "spans").iterdir()
        file.unlink() if damage == "lost" else file.write_bytes(file.read_bytes()[:100])
        live.wait(1000)
        other = call("refund", {}, at=1000, trace=2, conversation="other")
        live.send(call("wipe", {}, at=1000), call("refund", {"id": 1}, at=1001), call("pay", {}, at=1002), other)
        live.wait(60)
        assert standing(live) == [
            ("approved", "unverifiable", "maybe_earlier"),
            ("approved", "violation", "missing"),
            ("fresh", "violation", "missing"),
            *2 * [("never", "violation", "forbidden")],
        ]
        assert live.metric("partial_rounds_total", reason="unreadable") == 1


def test_a_finding_is_not_withdrawn_when_retention_takes_its_span_and_leaves_its_trace(tmp_path):
    with Stepped(tmp_path, POLICY, retention="1d") as live:
        live.send(call("wipe", {}))
        for _ in range(3):
            live.wait(50_000)
            live.wait(maintenance._TIDY_EVERY / SECOND)
            live.send(call("look", {}))
        assert [change for change, _, _ in live.told] == ["settled"]
        with live.store.reading() as database:
            assert read_episodes(database)["calls"].item() < 4


def test_a_settled_finding_stands_when_its_grounds_leave_the_window(tmp_path):
    policy = """rules:
    - {id: approved, when: {tool: refund}, require_approval: {}}
    - {id: after, when: {tool: refund}, forbid_after: {tool: freeze}}"""
    with Stepped(tmp_path, policy) as live:
        live.accept(call("freeze", {}, at=0))
        deliver(live, endless(1, 150), at_once=5)
        live.send(call("refund", {}, at=200))
        assert live.wait(60) == 2 * [("settled", "violation")]
        for first in range(201, 241, 5):
            live.send(*endless(first, 5))
        assert live.metric("partial_rounds_total", reason="too_large")
        assert live.findings(verdict=["violation"])["rule"].sort().to_list() == ["after", "approved"]
        assert {change for change, _, _ in live.told} == {"settled"}


def test_masked_rows_do_not_keep_the_rest_of_their_file_in_memory(tmp_path):
    others = [call("look", {"n": n}, result=f"{n:01000}", trace=2 + n % 5) for n in range(1000)]
    rows = segments.with_trace_keys(span_rows(read(0, trace=1), *others)).with_columns(batch=pl.lit(1, pl.Int64))
    (tmp_path / "spans").mkdir()
    file = segments.write_file(tmp_path / "spans", rows, (1, 1), (0, 0))
    for source in ("the file", "its masked copy"):
        own = read_masked(tmp_path, file.name, [f"{1:032x}"])
        assert own["is_masked"].to_list() == [True], source
        assert own.to_arrow(compat_level=pl.CompatLevel.newest()).get_total_buffer_size() < LARGE, source
