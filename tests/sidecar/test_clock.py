"""A step of the machine's clock holds nothing and expires nothing, whether or not the sidecar is running."""

import time
from datetime import datetime

import pytest

from tests import sidecars
from tests.actions.acting import EACH_INCIDENT, RULES, Acting
from tests.actions.receiver import receiving
from tests.sidecars import Stepped, serving, stored_rows
from tests.support import EPOCH, SECOND, call
from tracepolicy.store.clock import StoreClock
from tracepolicy.store.writer import Store

HOUR, DAY, YEAR = 3600, 86_400, 365 * 86_400
FOLLOW_UP = "rules: [{id: told, when: {tool: refund}, require_after: {tool: notify, within: 10m}}]"
both_ways = pytest.mark.parametrize("step", [-YEAR, YEAR])


class Machine(Acting):
    """A sidecar whose wall clock is `lead` seconds ahead of the true time, as that of its agent is."""

    lead, boot = 0, None

    def __init__(self, folder, policy=EACH_INCIDENT, it=None, **settings):
        targets = {"it": it or {"file": {"path": str(folder / "pages.jsonl")}}}
        Stepped.__init__(self, folder / "data", policy, targets=targets, **{"settle": "0s"} | settings)

    def wall(self):
        return self.now + self.lead * SECOND

    def _start(self):
        clock = StoreClock(self.wall, lambda: self.now - EPOCH, self.boot)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sidecars, "Store", lambda folder, _: Store(folder, clock))
            super()._start()

    def span(self, *arguments, ago=2, **options):
        return super().span(*arguments, ago=ago - self.lead, **options)

    def states(self):
        return [each.decision.state for each in self.record()]


@pytest.mark.parametrize(("step", "boot"), [(-YEAR, "running"), (YEAR, "running"), (YEAR, "the same"), (-YEAR, None)])
def test_a_finding_waits_for_the_settle_time_and_settles_by_the_wall_clock(tmp_path, step, boot):
    with Machine(tmp_path, settle="10s") as live:
        live.boot = boot
        live.restart()
        live.wait(60)
        live.send(live.span("refund"))
        live.lead = step
        if boot != "running":
            live.restart()
        assert live.wait(9) == [("waiting", "violation")]
        assert live.wait(1) == [("settled", "violation")]
        assert live.findings()["settled_at"].dt.epoch("ns").item() == live.wall()


@both_ways
def test_the_lag_is_the_time_that_has_passed(tmp_path, step):
    with Machine(tmp_path) as live:
        live.accept(live.span("lookup"))
        live.lead, live.now = step, live.now + 2 * SECOND
        assert (live.sidecar.lag, live.sidecar.is_behind) == (2 * SECOND, False)


@pytest.mark.parametrize(
    ("step", "restarts"), [(YEAR, "never"), (YEAR, "before"), (YEAR, "both"), (-YEAR, "never"), (-YEAR, "after")]
)
def test_a_clock_that_is_wrong_for_a_minute_changes_nothing_of_retention(tmp_path, step, restarts):
    def violate():
        live.send(live.span("pay"))
        live.deliver(1)
        live.send(live.span("lookup"))  # a page is kept as long as the spans that came after it

    def kept():
        live.wait(60)
        return len(stored_rows(live.data)), len(live.record())

    with Machine(tmp_path, retention="10d") as live:
        violate()
        live.wait(5 * DAY)
        live.lead = step
        if restarts in ("before", "both"):
            live.restart()
        violate()
        assert kept() == (4, 2)
        live.lead = 0
        if restarts in ("after", "both"):
            live.restart()
        live.wait(4 * DAY)
        assert kept() == (4, 2)
        live.wait(2 * DAY)
        assert kept() == (2, 1)
        live.wait(5 * DAY)
        assert kept() == (0, 0)


@pytest.mark.parametrize(("boot", "at_first"), [("the same", 0), (None, 1)])
def test_downtime_counts_toward_retention_once_it_is_sure(tmp_path, boot, at_first):
    with Machine(tmp_path, retention="10d") as live:
        live.boot = boot
        live.restart()
        live.episodes()
        live.now += 11 * DAY * SECOND
        live.restart()
        live.wait(60)
        live.wait(60)
        assert len(stored_rows(live.data)) == at_first
        live.wait(HOUR)
        assert stored_rows(live.data).is_empty()


def test_a_step_back_passes_no_new_deadline_and_takes_back_no_old_one(tmp_path):
    with Machine(tmp_path, FOLLOW_UP) as live:
        live.send(live.span("refund", conversation="old"))
        live.wait(700)
        live.send(live.span("lookup"))
        assert live.wait(1) == [("settled", "violation")]
        live.lead = -HOUR
        live.send(live.span("refund"), live.span("lookup", conversation="old"))
        assert live.wait(60) == [("waiting", "unverifiable"), ("settled", "violation")]


def test_a_step_ahead_leaves_a_follow_up_its_time(tmp_path):
    with Machine(tmp_path, FOLLOW_UP) as live:
        live.send(live.span("refund", conversation="slow"), live.span("refund", conversation="never"))
        live.wait(1)
        live.lead = YEAR
        live.send(live.span("lookup"))
        live.wait(60)
        live.lead = 0
        live.send(live.span("notify", conversation="slow"))
        assert live.told == []
        live.wait(600)
        live.send(live.span("lookup"))
        live.wait(1)
        assert live.findings()["episode", "state", "verdict"].rows() == [("never", "settled", "violation")]


def test_a_step_ahead_makes_no_finding_too_old_to_page(tmp_path):
    with Machine(tmp_path) as live:
        made = live.span("pay")
        live.lead = YEAR
        live.send(made)
        assert live.states() == ["firing"]


@both_ways
def test_a_storm_lasts_as_long_as_it_would_have(tmp_path, step):
    with Machine(tmp_path, RULES + "triggers: [{id: page, do: [it], storm: {pages: 1, within: 10m}}]") as live:
        live.episodes(2)
        live.lead = step
        live.episodes()
        live.wait(700)
        live.episodes()
        assert live.states() == ["firing", "firing", "updated", "firing"]
        assert ["incident within" in each.decision.summary for each in live.record()] == [False, True, True, False]


def test_a_share_is_of_the_episodes_that_came_after_a_step(tmp_path):
    threshold = "{share: 50%, min_episodes: 2, within: 10m}"
    with Machine(tmp_path, RULES + f"triggers: [{{id: bad, do: [it], threshold: {threshold}}}]") as live:
        live.lead = YEAR
        live.episodes(3, "lookup")
        live.episodes(2)
        assert live.states() == []
        live.episodes()
        assert live.states() == ["firing"]


@pytest.mark.parametrize(("step", "restart"), [(-YEAR, True), (YEAR, False), (YEAR, True)])
def test_a_delivery_is_tried_again_in_time_and_dated_by_the_wall_clock(tmp_path, step, restart):
    with receiving() as receiver, Machine(tmp_path, it={"webhook": {"url": receiver.url}}) as live:
        receiver.answers = [(503, {}, b"")] * 2
        live.episodes()
        live.lead = step
        if restart:
            live.restart()
        for _ in range(2):
            live.deliver(30)
        assert live.statuses() == ["delivered"]
        assert live.deliveries()[0].time_ns == live.wall()
    if not (restart and step > 0):  # that may have been a year of downtime
        dated = datetime.fromisoformat(receiver.requests[-1].json["time"]).timestamp()
        assert dated == live.wall() / SECOND - 61


def test_the_api_gives_and_takes_arrivals_by_the_wall_clock(tmp_path):
    lead = [YEAR * SECOND]
    clock = StoreClock(lambda: time.time_ns() + lead[0], time.monotonic_ns)
    with serving(tmp_path, RULES, clock) as live:
        live.send(call("lookup", {}))
        live.judged()
        lead[0] = -HOUR * SECOND
        (episode,) = live.get("/api/v1/episodes?received_since=2h").json["episodes"]
        assert live.get("/api/v1/episodes?received_since=30m").json["episodes"] == []
    assert abs(datetime.fromisoformat(episode["last_received"]).timestamp() - (time.time() - HOUR)) < 600
