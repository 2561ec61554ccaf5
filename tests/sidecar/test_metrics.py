import re
import subprocess
from urllib.parse import urlencode

from prometheus_client import generate_latest

from tests.servers import free_port, program, running, wait_for
from tests.sidecars import Stepped, fetch, serving
from tests.support import ROOT, call, decision, span
from tracepolicy.sidecar.config import Config

POLICY = """
name: support
rules:
  - {id: never, severity: critical, when: {tool: wipe}, forbid: true}
  - {id: trial, mode: shadow, when: {tool: wipe}, forbid: true}
"""


def calls(live):
    (family,) = (each for each in live.sidecar.metrics.registry.collect() if each.name == "tracepolicy_calls")
    return {(each.labels["tool"], each.labels["outcome"]): each.value for each in family.samples}


def test_a_real_prometheus_sees_the_very_first_violation_and_its_trace(tmp_path):
    address = f"127.0.0.1:{free_port()}"

    def ask(path, query):
        reply = fetch(f"http://{address}/api/v1/{path}?{urlencode({'query': query})}")
        return reply.json["data"] if reply.status == 200 else {}

    def value(query):
        return [float(each["value"][1]) for each in ask("query", query).get("result", ())]

    with serving(tmp_path, POLICY) as live:
        target = live.url.removeprefix("http://")
        (tmp_path / "prometheus.yml").write_text(
            "scrape_configs: [{job_name: t, scrape_interval: 1s, static_configs: [{targets: ['" + target + "']}]}]"
        )
        line = [program("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=tsdb"]
        with running(*line, f"--web.listen-address={address}", "--enable-feature=exemplar-storage", folder=tmp_path):
            series = 'tracepolicy_findings_total{rule="never", verdict="violation", severity="critical"}'
            wait_for(lambda: value(series) == [0], "the counter at 0")
            live.send(call("wipe", {}, trace=7), call("read", blocked="human"), decision("wipe", approved=False))
            wait_for(lambda: value(f"increase({series}[5m]) > 0"), "the increase")
            (found,) = wait_for(lambda: ask("query_exemplars", series), "the exemplar")
            assert found["exemplars"][0]["labels"]["trace_id"] == f"{7:032x}"
        linted = subprocess.run(
            [program("promtool"), "check", "metrics"], input=live.get("/metrics").body, capture_output=True
        )
        assert (linted.returncode, linted.stdout + linted.stderr) == (0, b"")


def test_what_agents_do_is_counted(tmp_path):
    with Stepped(tmp_path, POLICY) as live:
        live.send(
            *(call("wipe", {}), call("read", error="timeout"), call("read", {}, blocked="permission")),
            *(decision("wipe"), decision("wipe", approved=False), call("read", {}, trace=2, conversation="other")),
        )
        assert calls(live) == {("wipe", "ok"): 1, ("read", "failed"): 1, ("read", "blocked"): 1, ("read", "ok"): 1}
        assert (
            live.metric("calls_without_content_total")
            == live.metric("interventions_total", blocked_by="permission")
            == 1
        )
        assert [live.metric("approvals_total", decision=each) for each in ("approved", "denied")] == [1, 1]
        assert (live.metric("episodes_total"), live.metric("records_received_total", signal="traces")) == (2, 6)
        trial = {"rule": "trial", "verdict": "violation", "severity": "high"}
        assert (live.metric("findings_total", **trial), live.metric("shadow_findings_total", **trial)) == (None, 1)
        assert live.metric("episode_approvals_asked_count") == 0
        live.wait(300)
        live.wait(300)
        assert [live.metric(f"episode_approvals_{each}") for each in ("asked_count", "asked_sum", "refused_sum")] == [
            2,
            2,
            1,
        ]


def test_a_call_that_a_late_span_changes_is_still_one_call(tmp_path):
    outer = call("read", error="timeout", id="c1", parent=span("root"), conversation=None)
    with Stepped(tmp_path, POLICY) as live:
        live.send(call("read", {}, id="c1", parent=outer, conversation=None))
        live.send(outer)
        assert sum(calls(live).values()) == 1
        live.send(call("read", {}, parent=outer | {"spanId": outer["parentSpanId"]}, conversation=None))
        assert (sum(calls(live).values()), live.metric("episodes_total")) == (2, 0)
        live.wait(300)
        assert live.metric("episodes_total") == 1, "an episode whose root never comes is counted in the end"


def test_labels_from_traces_are_capped_and_the_total_stays_right(tmp_path):
    names = [*(f"tool-{n}" for n in range(1000)), "x" * 5000, 'a"\n\x1f\\']
    with Stepped(tmp_path, POLICY) as live:
        live.send(call(names.pop(), {}))
        live.send(*(call(name, {}, trace=n, conversation=f"c{n}") for n, name in enumerate(names, 2)))
        counted = calls(live)
        assert (len(counted), sum(counted.values()), counted["__overflow__", "ok"]) == (201, 1002, 802)
        assert len(generate_latest(live.sidecar.metrics.registry)) < 40_000


def test_the_docs_name_every_metric_and_setting(tmp_path):
    with serving(tmp_path, POLICY) as live:
        served = re.findall(r"# TYPE tracepolicy_(\w+)", live.get("/metrics").body.decode())
    for page, names in (("metrics.md", served), ("sidecar.md", Config.model_fields)):
        assert [name for name in names if f"`{name}`" not in (ROOT / "docs" / page).read_text()] == []
