"""A threshold that the traffic can never reach is warned of, and one that it can is not."""

import pytest

from tests.actions.acting import RULES, Acting
from tests.support import call, report_of
from tests.teams import new_trace, of
from tracepolicy.policy.loader import parse_policy
from tracepolicy.sidecar.evaluate.threshold_watch import ThresholdWatch
from tracepolicy.triggers.reach import unreachable


def policy_with(threshold, when="{}"):
    return RULES + f"triggers: [{{id: bad, do: [it], when: {when}, threshold: {{{threshold}}}}}]"


def every(seconds, count, service="agent", version="1", start=0):
    """So many episodes, that far apart."""
    times = range(start, start + seconds * count, seconds)
    return of(
        service, *(call("read", {}, at=at, trace=new_trace(), conversation=None) for at in times), version=version
    )


def warnings(policy, *requests):
    return [each.text for each in unreachable(parse_policy(policy), report_of(policy, *requests).episodes)]


@pytest.mark.parametrize(
    ("threshold", "key"),
    [("episodes: {}, within: 10m", "episodes"), ("share: 5%, min_episodes: {}, within: 10m", "min_episodes")],
)
def test_the_busiest_window_decides(threshold, key):
    traffic = every(100, 30)  # seven of them are active in one window of 600 s
    assert warnings(policy_with(threshold.format(7)), traffic) == []
    assert warnings(policy_with(threshold.format(8)), traffic) == [
        "the trigger `bad` has a threshold that is out of reach: it needs 8 episodes within 10m, "
        f"and the traffic had at most 7; lower `{key}` or lengthen `within`"
    ]
    assert warnings(policy_with(threshold.format(8)), traffic, every(1, 3, start=50)) == []


def test_traffic_that_is_shorter_than_the_window_shows_nothing():
    assert warnings(policy_with("episodes: 100, within: 1h"), every(100, 30)) == []


def test_each_service_that_is_counted_apart_must_reach_it_in_some_version():
    traffic = every(10, 100, "busy"), every(300, 5, "busy", "2"), every(300, 5, "quiet")
    assert warnings(policy_with("episodes: 5, within: 10m"), *traffic) == []
    (text,) = warnings(policy_with("episodes: 5, within: 10m, per: service_version"), *traffic)
    assert "and quiet in production had at most 3;" in text
    assert len(warnings(policy_with("episodes: 5, within: 10m", "{service: quiet}"), *traffic)) == 1


def test_a_sidecar_shows_it_until_the_traffic_has_grown(tmp_path):
    with Acting(tmp_path, policy_with("episodes: 3, within: 10m")) as live:
        watch = ThresholdWatch(live.store, live.sidecar.metrics.registry, lambda: live.sidecar.policies)
        shown = []
        for episodes, seconds in ((2, 60), (0, 600), (3, 0)):
            live.episodes(episodes, "read")
            live.wait(seconds)
            watch.refresh()
            shown.append((live.metric("threshold_unreachable", policy="policy", trigger="bad"), len(watch.warnings)))
        assert shown == [(0, 0), (1, 1), (0, 0)]
