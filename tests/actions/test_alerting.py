"""Pages out of a real Alertmanager, and the shipped rules and dashboard on a real Prometheus."""

import json
import re
import subprocess
import time
from dataclasses import replace

import pytest
import yaml
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from tracepolicy_exporters.alertmanager import Alertmanager

from tests.actions.acting import RULES, Acting
from tests.actions.programs import alertmanager, prometheus, query
from tests.actions.receiver import HANG_UP, receiving
from tests.servers import program, wait_for
from tests.sidecars import serving
from tests.support import ROOT, SECOND
from tracepolicy.model.decisions import Decision
from tracepolicy.policy import load_policy
from tracepolicy.sidecar.config import load_config
from tracepolicy.sidecar.notify.triggers import missing_targets

DEPLOY = ROOT / "deploy"
ALERTS = DEPLOY / "prometheus" / "alerts.yaml"


@pytest.fixture
def manager(tmp_path, receiver):
    """With the Compose stack's route, and the receiver as its pager."""
    config = yaml.safe_load((DEPLOY / "compose" / "alertmanager.yaml").read_text())
    config["route"]["group_interval"] = "1s"
    config["receivers"][0]["webhook_configs"] = [{"url": receiver.url}]
    with alertmanager(tmp_path / "alertmanager", config) as url:
        yield url


def paged(receiver, status="firing", **labels):
    alerts = [alert for each in receiver.requests for alert in each.json["alerts"]]
    return [alert for alert in alerts if alert["status"] == status and labels.items() <= alert["labels"].items()]


def test_sdk_spans_page_directly_and_through_prometheus_and_every_query_runs(tmp_path, manager, receiver):
    policy = RULES + "  - {id: budget, when: {tool: order}, limit: {of: calls, max: 9, per: user, window: 1d}}\n"
    policy += "triggers: [{id: page, when: {severity: critical}, do: oncall}, "
    policy += "{id: many, threshold: {episodes: 9, within: 1h}, do: oncall}]"
    with serving(tmp_path / "sidecar", policy, targets={"oncall": {"alertmanager": {"url": manager}}}) as sidecar:
        provider = TracerProvider(resource=Resource({"service.name": "agent", "service.version": "2"}))
        provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(f"{sidecar.otlp}/v1/traces")))
        attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.call.arguments": '{"to": "<!channel>"}'}

        def call(tool):
            provider.get_tracer("test").start_span(tool, attributes=attributes | {"gen_ai.tool.name": tool}).end()

        # Before Prometheus is there, so that it never sees the counter at zero.
        call("pay")
        (direct,) = wait_for(lambda: paged(receiver, alertname="TracepolicyTrigger"), "the trigger's page")
        assert direct["labels"].items() >= {"rule": "no-pay", "severity": "critical", "service_version": "2"}.items()
        assert direct["annotations"]["runbook_url"] == "https://wiki.example.com/pay"
        assert "!channel>" in direct["annotations"]["summary"]
        assert "<!" not in json.dumps(direct)
        assert direct["generatorURL"].startswith(f"{sidecar.url}/ui/episode?id=")

        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(ALERTS)],
            "alerting": {"alertmanagers": [{"static_configs": [{"targets": [manager.removeprefix("http://")]}]}]},
            "scrape_configs": [{"job_name": "tp", "static_configs": [{"targets": [sidecar.url[len("http://") :]]}]}],
        }
        with prometheus(tmp_path / "prometheus", config) as metrics:
            by_rule = wait_for(lambda: paged(receiver, alertname="TracepolicyViolation"), "Prometheus's page", 240)
            assert by_rule[0]["annotations"]["summary"] == "An agent broke the rule no-pay."
            assert query(metrics, "increase(tracepolicy_findings_total[5m]) > 0") == []

            panels = json.loads((DEPLOY / "grafana" / "dashboard.json").read_text())["panels"]
            queries = [each["expr"] for panel in panels for each in panel.get("targets", ())]
            assert len(queries) > 20
            call("read")
            for text in queries:
                expression = re.sub(r"\$__\w+", "5m", text).replace("$job", "tp")
                expression = re.sub(r"\$(service|environment)", ".*", expression)
                wait_for(lambda: query(metrics, expression) or call("read"), expression)  # noqa: B023
            for name in set(re.findall(r"tracepolicy_\w+", ALERTS.read_text())):
                assert query(metrics, name), f"the alerts use {name}, which the sidecar does not have"
        subprocess.run([program("promtool"), "check", "metrics"], input=sidecar.get("/metrics").body, check=True)
        provider.shutdown()


def test_each_page_notifies_and_resolves_even_if_it_was_decided_long_ago(manager, receiver):
    target, now = Alertmanager(url=manager, labels={"team": "payments"}), time.time_ns()
    first = Decision("a-1", "a", "page", "firing", now - 7200 * SECOND, "ran", "high", where={"rule": "no-pay"})
    for decision in (first, first, replace(first, id="b-1", page="b", time_ns=now)):
        target.send(decision, now)
    wait_for(lambda: paged(receiver, page="a", team="payments") and paged(receiver, page="b"), "both pages")
    target.send(replace(first, id="a-2", state="resolved", time_ns=time.time_ns()), time.time_ns())
    wait_for(lambda: paged(receiver, "resolved", page="a"), "the resolution")
    assert (len(paged(receiver, page="a")), paged(receiver, "resolved", page="b")) == (1, [])


def test_an_alert_goes_to_every_replica_again_and_again_until_it_is_over(tmp_path, receiver):
    """Alertmanager forgets its alerts when it restarts."""
    with receiving() as second:
        second.answers = [HANG_UP]
        with Acting(tmp_path, it={"alertmanager": {"url": [receiver.url, second.url], "lasts": "10m"}}) as sidecar:
            sidecar.episodes()
            assert sidecar.statuses() == ["delivered"]
            sidecar.restart()
            for _ in range(12):
                sidecar.deliver(60)
    assert len(receiver.requests) == len(second.requests) == 5
    assert {(each.path, each.body) for each in receiver.requests} == {("/api/v2/alerts", second.requests[-1].body)}


def test_a_new_page_goes_before_alerts_that_are_only_sent_again(tmp_path, receiver):
    """With one replica that hangs, each of those takes a whole timeout."""
    with Acting(tmp_path, it={"alertmanager": {"url": receiver.url}}) as sidecar:
        sidecar.episodes(2)
        sidecar.wait(90)
        sidecar.episodes(1)
    pages = [each.json[0]["labels"]["page"] for each in receiver.requests]
    assert [pages.index(page) for page in pages] == [0, 1, 2, 0, 1]


def test_a_resolution_ends_the_resending_of_its_alert(tmp_path, receiver):
    with Acting(tmp_path, it={"alertmanager": {"url": receiver.url}}) as sidecar:
        for each in sidecar.unapproved():
            sidecar.judge(each)
            sidecar.deliver()
        for _ in range(10):
            sidecar.deliver(60)
    firing, *resolutions = (each.json[0] for each in receiver.requests)
    assert firing["endsAt"] > firing["startsAt"]
    assert [(each["endsAt"] == each["startsAt"], each["labels"]) for each in resolutions] == [
        (True, firing["labels"])
    ] * 5


@pytest.mark.parametrize(
    "line",
    [
        "promtool test rules prometheus/alerts.test.yaml",
        "promtool check config compose/prometheus.yaml",
        "amtool check-config compose/alertmanager.yaml",
    ],
)
def test_the_shipped_files_pass_their_own_programs_checks(line):
    name, *arguments = line.split()
    done = subprocess.run([program(name), *arguments], cwd=DEPLOY, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_alert_has_a_case_in_which_it_fires():
    cases = yaml.safe_load(ALERTS.with_suffix(".test.yaml").read_text())["tests"]
    fired = {check["alertname"] for case in cases for check in case["alert_rule_test"] if check["exp_alerts"]}
    assert fired == set(re.findall(r"- alert: (\w+)", ALERTS.read_text()))


def test_the_compose_stack_has_its_files_and_stays_on_loopback():
    config = load_config(DEPLOY / "compose" / "sidecar.yaml")
    assert missing_targets([load_policy(*config.policy)], config.targets) == []
    for service in yaml.safe_load((DEPLOY / "compose" / "compose.yaml").read_text())["services"].values():
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", ()))
        mounted = [volume.partition(":")[0] for volume in service["volumes"] if volume.startswith(".")]
        assert all((DEPLOY / "compose" / path).exists() for path in mounted)
