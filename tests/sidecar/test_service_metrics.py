"""The metrics by service."""

from prometheus_client import generate_latest

from tests.actions.acting import Acting
from tests.sidecars import Stepped
from tests.support import SECOND, call
from tests.teams import BILLING, SUPPORT, new_trace, of
from tracepolicy.sidecar import service_metrics
from tracepolicy.store import silences

OURS = {"service": "support", "environment": "production"}
FRIENDS = {"policy": "support", "rule": "friends-only"}


def mail(to="eve"):
    return call("mail", {"to": to}, trace=new_trace(), conversation=None)


def test_findings_and_calls_are_counted_by_service_from_zero(tmp_path):
    with Stepped(tmp_path, [SUPPORT, BILLING]) as live:
        live.send(of("support", mail("ann")), of("billing", mail(), mail()))
        assert live.metric("service_findings_total", **OURS, **FRIENDS, verdict="violation") == 0
        live.send(of("support", mail()))
        assert live.metric("service_findings_total", **OURS, **FRIENDS, verdict="violation") == 1
        assert live.metric("service_calls_total", **OURS, outcome="ok") == 2
        assert live.metric("findings_total", rule="friends-only", verdict="violation", severity="high") == 3


def test_who_is_covered_and_when_each_last_sent_outlast_a_restart(tmp_path):
    with Stepped(tmp_path, [SUPPORT, BILLING]) as live:
        sent = live.now / SECOND
        live.send(of("support", mail("ann")), of("support", mail(), environment="staging"))
        live.wait(600)
        live.restart()
        assert live.metric("service_last_received_timestamp_seconds", **OURS) == sent
        assert [
            live.metric("service_policies", **OURS | {"environment": each}) for each in ("production", "staging")
        ] == [1, 0]
        assert [live.metric("policy_services", policy=each) for each in ("support", "billing")] == [1, 0]
        assert live.metric("service_calls_total", **OURS, outcome="ok") == 0


def test_a_silenced_violation_is_counted_and_sets_off_no_alert(tmp_path):
    with Acting(tmp_path, [SUPPORT]) as live:
        with live.store.transaction() as database:
            silences.add(database, {"service": ("support",)}, 60 * SECOND, "known", by="ann", now=live.now)
        for has_expired in (False, True):
            live.send(of("support", mail()))
            assert (
                bool(live.metric("last_violation_timestamp_seconds", rule="friends-only", severity="high"))
                == has_expired
            )
            own = live.metric("service_last_violation_timestamp_seconds", **OURS, **FRIENDS, severity="high")
            assert bool(own) == has_expired
            live.wait(61)
        assert live.metric("service_findings_total", **OURS, **FRIENDS, verdict="violation") == 2
        assert live.metric("findings_silenced_total") == 1


def test_services_are_capped_and_the_totals_stay_right(tmp_path):
    names = [*(f"agent-{n}" for n in range(service_metrics.MOST_SERVICES + 50)), "x" * 5000]
    with Stepped(tmp_path, "rules: [{id: none, forbid: true}]") as live:
        live.send(*(of(name, mail()) for name in names))
        families = {each.name: each.samples for each in live.sidecar.metrics.registry.collect()}
        for name in ("tracepolicy_service_calls", "tracepolicy_service_findings"):
            assert sum(each.value for each in families[name]) == len(names)
            assert len({each.labels["service"] for each in families[name]}) == service_metrics.MOST_SERVICES + 1
        assert b"xxxxx" not in generate_latest(live.sidecar.metrics.registry)
