"""A group of a limit across episodes costs a round little however large it is, and its findings are an audit's.

TRACEPOLICY_SEEDS=200 runs a longer form.
"""

import os
import random

import pytest

from tests.sidecars import Stepped, audited, comparable
from tests.support import EPOCH, SECOND, call, model, span, span_rows
from tracepolicy.engine.verbs.limit.carried import Total, added
from tracepolicy.sidecar.evaluate import group_periods
from tracepolicy.store import limit_groups, limit_totals, windows
from tracepolicy.store.limit_groups import GroupPart, PartKey

MANY = """
prices: {m: {input: 0.3, output: 1.7}}
rules:
  - {id: calls, limit: {of: calls, max: 28, per: tenant, window: 10m}}
  - {id: ever, limit: {of: calls, max: 60, per: tenant, warn_at: 0.3}}
  - {id: sum, when: {where: args.kind = 'a'}, limit: {of: sum(args.amount), max: 25.5, per: tenant, window: 15m}}
  - {id: first, limit: {of: calls, max: 25, per: tenant, window: 10m, report: first, warn_at: off}}
  - {id: cost, limit: {of: cost, max: 0.009, per: tenant, window: 20m}}
  - {id: contacts, limit: {of: count(distinct args.amount), max: 5, per: tenant, window: 3m}}
"""


def pay(at, tenant="big", amount=1, **place):
    place = {"trace": int(at * 1000) + 1, "conversation": f"c{at}"} | place
    return call("pay", {"amount": amount}, at=at, attributes={"tenant.id": tenant}, **place)


def limit(settings):
    return f"rules: [{{id: budget, limit: {{per: tenant, {settings}}}}}]"


@pytest.fixture
def rows_read(monkeypatch):
    """The parts that are read from any group."""
    read, latest_first = [], limit_groups.latest_first

    def noting(*arguments):
        for each in latest_first(*arguments):
            read.append(each)
            yield each

    monkeypatch.setattr(limit_groups, "latest_first", noting)
    return read


@pytest.mark.parametrize("seed", range(int(os.environ.get("TRACEPOLICY_SEEDS", 1))))
def test_totals_give_the_findings_of_an_audit(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(group_periods, "_FEW_EVENTS", 2 + seed % 2 * 8)
    draw, spans = random.Random(seed), []
    for trace in range(1, 40):
        start, tenant = draw.randrange(0, 1800, 20), draw.choice(["big"] * 6 + ["small", None])
        root = span("root", {"tenant.id": tenant}, at=start, lasts=200, trace=trace, conversation=f"c{trace % 25}")
        spans.append((start + 200, root))
        for at in (start + draw.randrange(0, 200, 10) for _ in range(3)):  # many start at the same time
            arguments = {
                "amount": draw.choice([0.1, 1, 2, 3, 4, 5.25, None]),
                "kind": draw.choice(["a", "a", "b", None]),
            }
            blocked, place = draw.choice([None] * 7 + ["policy"]), {"at": at, "parent": root, "conversation": None}
            spans.append((at, call("pay", arguments, blocked=blocked, **place)))
        spans.append((start, model(tokens=draw.choice([(901, 77)] * 5 + [(None, None)]), **place)))
    # Most spans come in order, and some very late.
    spans = [each for _, each in sorted(spans, key=lambda each: each[0] + draw.choice([0] * 20 + [400, 2000]))]
    with Stepped(tmp_path, MANY, retention="1000d") as live:
        for first in range(0, len(spans), 40):
            live.send(*spans[first : first + 40])
        live.wait(400)
        expected = audited(MANY, span_rows(*spans))
        assert comparable(live.findings()) == expected
    assert len({each["rule"] for each in expected.values() if each["verdict"] == "violation"}) >= 4


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("of: calls, max: 1000000, window: 1d", None),
        ("of: calls, max: 65", None),  # past its near miss
        ("of: count(distinct args.amount), max: 1000", None),
        ("of: calls, max: 55, window: 55s", None),  # each call takes the place of one that has left the window
        ("of: calls, max: 54, window: 55s", "as call 55, over"),
        ("of: sum(args.amount), max: 10", "to 61, over"),
        ("of: calls, max: 10, report: first", "as call 61, over"),
    ],
)
def test_a_new_call_reads_few_of_its_group(tmp_path, monkeypatch, rows_read, settings, words):
    monkeypatch.setattr(group_periods, "_FEW_EVENTS", 10)
    with Stepped(tmp_path, limit(settings)) as live:
        live.send(*map(pay, range(60)))
        rows_read.clear()
        live.send(last := pay(60))
        messages = live.findings().filter(span_id=last["spanId"])["message"].to_list()
    assert len(rows_read) <= 1
    assert [words in each for each in messages] == [True] * bool(words)


def test_a_late_call_moves_the_crossing_of_a_group_that_is_too_large_to_read(tmp_path, monkeypatch, rows_read):
    monkeypatch.setattr(group_periods, "_FEW_EVENTS", 10)
    monkeypatch.setattr(group_periods, "MOST_EVENTS", 60)
    policy, spans = limit("of: calls, max: 150"), [*map(pay, range(1, 301)), pay(0)]
    with Stepped(tmp_path, policy) as live:
        live.send(*spans[:-1])
        live.send(spans[-1])
        found = live.findings()
    assert 0 < len(rows_read) <= 60
    expected = audited(policy, span_rows(*spans))
    assert dict(found["id", "verdict"].rows()) == {each["id"]: each["verdict"] for each in expected.values()}


@pytest.mark.parametrize("most", [{"MOST_EVENTS": 30}, {"MOST_BYTES": 25_000}], ids=["events", "bytes"])
def test_a_group_past_the_limit_is_judged_on_what_fits_and_is_otherwise_unverifiable(tmp_path, monkeypatch, most):
    for name, value in (most | {"_FEW_EVENTS": 5}).items():
        monkeypatch.setattr(group_periods, name, value)
    with Stepped(tmp_path, limit("of: repeats, max: 2, warn_at: off")) as live:
        assert live.send(*(pay(at, amount=at) for at in range(60))) == []
        live.send(pay(60, amount=59), pay(61, amount=59), pay(62, "small"))
        assert live.findings().sort("time")["verdict", "reason"].rows() == [
            ("unverifiable", "group_too_large"),
            ("violation", "exceeded"),
        ]
        assert live.metric("groups_past_limit_total", rule="budget") == 1


def test_the_earlier_calls_of_a_trace_past_its_limit_still_count(tmp_path, monkeypatch):
    monkeypatch.setattr(windows, "EPISODE_MEMORY", 30_000)
    root = span("root", {"tenant.id": "big"}, at=0, lasts=500)
    with Stepped(tmp_path, limit("of: calls, max: 39, warn_at: off")) as live:
        for first in range(0, 40, 8):
            live.send(*(pay(at, parent=root, conversation="endless") for at in range(first, first + 8)))
        assert ["as call 40, over" in each for each in live.findings()["message"]] == [True]


def test_totals_are_exact_in_any_period_and_go_with_their_events(tmp_path):
    draw = random.Random(0)
    starts = [EPOCH + draw.randrange(10 ** draw.randint(9, 15)) for _ in range(300)]
    totals = {
        PartKey("=g", f"t{n % 7}", start, ""): Total(1, 0, n, 10**29 + n, 10**30) for n, start in enumerate(starts)
    }
    with Stepped(tmp_path, limit("of: calls, max: 1")) as live, live.store.transaction() as database:
        limit_groups.write(
            database, "d", {key: GroupPart(" ".join(map(str, each)), "") for key, each in totals.items()}
        )
        limit_groups.drop_traces(database, ["t0"])
        for _ in range(200):
            since, until = sorted(start + draw.choice([-SECOND, 0, 1]) for start in draw.sample(starts, 2))
            inside = (each for key, each in totals.items() if since <= key.start_ns <= until and key.trace_key != "t0")
            assert limit_totals.between(database, "d", "=g", since, until) == added(inside)
        limit_groups.drop_traces(database, [f"t{n}" for n in range(7)])
        assert database.execute("SELECT * FROM limit_totals").fetchall() == []
