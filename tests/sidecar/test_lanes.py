"""No episode and no service holds up another's verdicts, and a round that killed the process is not run again."""

import threading
from contextlib import suppress
from zlib import crc32

import pytest

from tests.servers import wait_for
from tests.sidecars import Stepped
from tests.support import call, request
from tracepolicy.policy.loader import parse_policy
from tracepolicy.sidecar.evaluate import schedule, views
from tracepolicy.store import attempts, problems, windows
from tracepolicy.store.row_sizes import row_sizes

POLICY = (
    "rules: [{id: never, when: {tool: wipe}, forbid: true}, {id: approved, when: {tool: pay}, require_approval: {}}]"
)


def wipe(name, size=0, **options):
    return call("wipe", {}, result="x" * size, trace=crc32(name.encode()), conversation=name, **options)


def judged(live):
    return sorted(live.findings(rule=["never"])["episode"])


@pytest.fixture
def held_slow_round(monkeypatch):
    """An event that a round on the episode `large` waits for."""
    monkeypatch.setattr(schedule, "FAST_EPISODE_MEMORY", 10_000)
    go, build = threading.Event(), views.build_events

    def held(rows, *arguments, **options):
        assert row_sizes(rows).sum() < 10_000 or go.wait(60)
        return build(rows, *arguments, **options)

    monkeypatch.setattr(views, "build_events", held)
    yield go
    go.set()


def test_others_are_judged_while_a_large_episode_is(tmp_path, held_slow_round):
    with Stepped(tmp_path, POLICY) as live:
        for each in (wipe("large", 20_000), wipe("small"), wipe("smaller")):
            live.accept(each)
            live.sidecar.step(waits_for_slow=False)
        assert judged(live) == ["small", "smaller"]
        live.sidecar.has_work.clear()
        held_slow_round.set()
        wait_for(live.sidecar.has_work.is_set)
        live.sidecar.step(waits_for_slow=False)
        assert judged(live) == ["large", "small", "smaller"]


def test_a_slow_round_does_not_outlive_its_policy(tmp_path, held_slow_round):
    with Stepped(tmp_path, POLICY) as live:
        live.accept(wipe("large", 20_000))
        live.sidecar.step(waits_for_slow=False)
        live.sidecar.adopt(parse_policy(POLICY.replace("never", "renamed")))
        held_slow_round.set()
        live.wait(0)
        assert live.findings()["rule"].to_list() == ["renamed"]


def test_a_flood_from_one_service_takes_only_its_share_of_a_round(tmp_path, monkeypatch):
    monkeypatch.setattr(schedule, "_SERVICE_MEMORY", 5000)
    with Stepped(tmp_path, POLICY) as live:
        live.accept(request(*(wipe(f"flood{n}") for n in range(100)), resource={"service.name": "flood"}))
        live.now += 1
        live.accept(wipe("quiet"))
        live.sidecar.step()
        assert "quiet" in judged(live)
        assert len(judged(live)) < 10
        live.now += 61 * 10**9
        live.accept(wipe("calm"))
        live.sidecar.step()
        assert (live.sidecar.services_behind, live.sidecar.is_behind) == ({"flood"}, False)
        live.wait(0)
        assert (len(judged(live)), live.sidecar.services_behind) == (102, set())


class Death(BaseException):
    pass


def survive(live, monkeypatch, is_fatal):
    """Judge all that waits, with a restart after each round that `is_fatal` picks. Returns how many those were."""
    deaths, build, end = [], views.build_events, attempts.end

    def mortal(rows, *arguments, **options):
        if is_fatal(rows):
            deaths.append(rows)
            patch.setattr(attempts, "end", lambda *_: None)  # a dead process tidies nothing
            raise Death
        return build(rows, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(views, "build_events", mortal)
        while len(deaths) < 10:
            with suppress(Death):
                live.wait(0)
                live.wait(60)
                break
            live.restart()
            patch.setattr(attempts, "end", end)
    return len(deaths)


def test_a_kill_by_chance_costs_no_verdict(tmp_path, monkeypatch):
    with Stepped(tmp_path, POLICY) as live:
        live.accept(wipe("a"), wipe("b"))
        kills = iter([True, True, True])
        assert survive(live, monkeypatch, lambda _: next(kills, False)) == 3
        assert judged(live) == ["a", "b"]
        assert (live.metric("interrupted_rounds_total"), live.metric("unjudged_traces_total")) == (1, 0)


def test_spans_that_always_kill_the_process_are_set_aside_and_their_episode_goes_on(tmp_path, monkeypatch):
    with Stepped(tmp_path, POLICY) as live:
        live.accept(wipe("a"), poison := wipe("b"), wipe("c"))

        def is_fatal(rows):
            return poison["spanId"] in rows["span_id"]

        assert survive(live, monkeypatch, is_fatal) == attempts.MOST_STRIKES + 1
        assert (judged(live), live.metric("unjudged_traces_total")) == (["a", "c"], 1)
        with live.store.reading() as database:
            assert [each.place for each in problems.read_problems(database, 0)] == [f"trace {poison['traceId']}"]
        live.accept(wipe("b"), call("pay", {}, trace=7, conversation="b"))
        assert survive(live, monkeypatch, is_fatal) == 0
        assert sorted(live.findings(episode=["b"])["verdict"]) == ["unverifiable", "violation"]


def test_an_episode_that_is_too_much_for_the_memory_at_hand_gets_a_smaller_limit_for_good(tmp_path, monkeypatch):
    monkeypatch.setattr(windows, "EPISODE_MEMORY", 800_000)
    monkeypatch.setattr(schedule, "FAST_EPISODE_MEMORY", 50_000)

    def is_fatal(rows):
        return row_sizes(rows).sum() > 120_000

    with Stepped(tmp_path, POLICY) as live:
        for _ in range(20):
            live.accept(wipe("large", 10_000))
        live.accept(wipe("small"))
        assert survive(live, monkeypatch, is_fatal) == 2
        live.accept(wipe("large", 10_000))
        assert survive(live, monkeypatch, is_fatal) == 0
        assert judged(live) == [*21 * ["large"], "small"]
