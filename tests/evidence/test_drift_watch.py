import json
import time

import pytest

from tests.servers import wait_for
from tests.sidecars import serving
from tests.support import EPOCH, SECOND, call, model, write_traces
from tracepolicy import InputError, save_baseline
from tracepolicy.sidecar.evaluate import drift

POLICY = """
rules: [{id: none, when: {tool: never}, forbid: true}]
triggers: [{id: drifted, when: {drift: [model, tool, prompt, tool_definitions]}, do: log}]
"""
# The store replaces the card number and the password, and that must not make these another prompt or other tools.
PROMPT = [{"type": "text", "content": "Test card: 4111 1111 1111 1111.\nBe kind."}]
TOOLS = [{"name": "login", "parameters": {"password": {"type": "string"}}, "example": {"password": "hunter2hunter2"}}]


def traffic(name, on="m1", ago=0, count=25):
    spans, at = [], time.time() - EPOCH / SECOND - 10 - ago
    said = {"gen_ai.system_instructions": PROMPT, "gen_ai.tool.definitions": TOOLS}
    for n in range(count):
        own = {"conversation": f"{name}-{n}", "trace": int.from_bytes(name.encode()) * 1000 + n}
        spans += [model(name=on, attributes=said, at=at, **own), call("lookup", {"id": n}, at=at + 2, **own)]
    return spans


def release(version, service="agent"):
    return {"service.name": service, "service.version": version}


def test_a_trigger_acts_on_the_release_that_drifts_until_the_baseline_follows(tmp_path):
    baseline, log = tmp_path / "baseline.json", tmp_path / "log.jsonl"
    tested, changed = traffic("tested"), traffic("v2", on="m2")
    save_baseline(write_traces(tmp_path / "tested.json", *tested), baseline)
    settings = {"baseline": baseline, "drift_every": "50ms", "drift_services": "agent"}

    def decisions():
        return (
            [json.loads(line)["data"] for line in log.read_text().splitlines(keepends=True) if line.endswith("\n")]
            if log.exists()
            else []
        )

    with serving(tmp_path, POLICY, targets={"log": {"file": {"path": str(log)}}}, **settings) as sidecar:
        sidecar.send(*traffic("late", on="m0", ago=7200), resource=release("0"))
        sidecar.send(*traffic("other", on="m9"), resource=release("9", "another-agent"))
        sidecar.send(*traffic("v1"), resource=release("1"))
        wait_for(lambda: sidecar.metric("tracepolicy_drift_episodes") == 25, "the first release to be compared")
        assert [sidecar.metric("tracepolicy_drift", kind=kind) for kind in ("model", "prompt", "tool_definitions")] == [
            0
        ] * 3

        sidecar.send(*changed, resource=release("2"))
        wait_for(lambda: decisions() and sidecar.metric("tracepolicy_drift", kind="model") == 1, "the page")
        (page,) = decisions()
        assert "another model, m2" in page["summary"]
        assert [each["service_version"] for each in page["blames"]] == ["2"]

        save_baseline(write_traces(tmp_path / "tested.json", *tested, *changed), tmp_path / "next.json")
        (tmp_path / "next.json").replace(baseline)
        wait_for(lambda: len(decisions()) > 1, "the page to resolve")
        assert [each["state"] for each in decisions()] == ["firing", "resolved"]


def test_a_baseline_that_cannot_be_read_stops_the_start(tmp_path):
    with pytest.raises(InputError, match="drift --save"), serving(tmp_path, POLICY, baseline=tmp_path / "none.json"):
        pass


def test_an_episode_that_is_too_large_is_left_out_and_the_others_are_compared(tmp_path, monkeypatch):
    monkeypatch.setattr(drift, "_MOST_BYTES", 20_000)
    save_baseline(write_traces(tmp_path / "tested.json", *traffic("tested")), tmp_path / "baseline.json")
    with serving(tmp_path, POLICY, baseline=tmp_path / "baseline.json", drift_every="50ms") as sidecar:
        now = time.time() - EPOCH / SECOND - 10
        sidecar.send(*traffic("v1"), call("lookup", {}, result="x" * 30_000, at=now, conversation="endless"))
        wait_for(lambda: sidecar.metric("tracepolicy_drift_episodes_left_out") == 1, "the large one to be left out")
        assert sidecar.metric("tracepolicy_drift_episodes") == 25
