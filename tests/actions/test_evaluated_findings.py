"""A finding that rests on an evaluation waits for its answer, pages, and changes no release."""

import pytest

from tests.actions.acting import Acting
from tests.support import evaluation

ASKED = "  - {id: asked, when: {tool: pay}, require: \"evaluations.asked.label = 'yes'\"}\n"
RULES = "rules:\n  - {id: no-wipe, when: {tool: wipe}, forbid: true}\n" + ASKED
CANARY = {"argo_analysis": {"service": "agent", "min_episodes": 2, "enabled": True}}
FLAG = {
    "flagd": {
        "flag": "f",
        "variant": "off",
        "variants": {"on": True, "off": False},
        "service": "agent",
        "enabled": True,
    }
}


def fired(sidecar):
    return [entry.decision for entry in sidecar.record() if entry.decision.state == "firing"]


def answered(sidecar, label="no"):
    paid = sidecar.span()
    sidecar.judge(paid)
    sidecar.deliver(5)
    sidecar.send(evaluation(paid, "asked", label, later=1))
    sidecar.deliver(1)


@pytest.mark.parametrize(
    "rule", [ASKED, ASKED.replace("label = 'yes'", "status = 'answered' and evaluations.asked.label = 'yes'")]
)
def test_nothing_is_said_until_the_answer_comes_or_is_overdue(tmp_path, rule):
    policy = "rules:\n" + rule + "triggers: [{id: page, when: {verdict: [violation, unverifiable]}, do: [it]}]"
    with Acting(tmp_path, policy, it={"file": {"path": str(tmp_path / "pages")}}) as sidecar:
        good, bad, forgotten = sidecar.span(), sidecar.span(), sidecar.span()
        sidecar.judge(good, bad, forgotten)
        sidecar.deliver(600)
        assert sidecar.told == []
        sidecar.send(evaluation(good, "asked", "yes"), evaluation(bad, "asked", "no"))
        assert [each.findings[0].span_id for each in fired(sidecar)] == [bad["spanId"]]
        sidecar.deliver(301)
        assert [each.findings[0].span_id for each in fired(sidecar)] == [bad["spanId"], forgotten["spanId"]]


def test_an_overdue_answer_revises_the_finding_and_pages(tmp_path):
    with Acting(tmp_path, RULES + "triggers: [{id: page, do: [it]}]", it=CANARY) as sidecar:
        paid = sidecar.span()
        sidecar.judge(paid)
        assert (sidecar.wait(1000), fired(sidecar)) == ([("settled", "unverifiable")], [])
        assert sidecar.send(evaluation(paid, "asked", "no")) == [("settled", "violation")]
        assert len(fired(sidecar)) == 1


@pytest.mark.parametrize("target", [CANARY, FLAG])
@pytest.mark.parametrize(
    "threshold", ["null", "{episodes: 2, within: 1h}", "{share: 10%, min_episodes: 2, within: 1h}"]
)
def test_it_pages_and_blames_no_release(tmp_path, target, threshold):
    with Acting(tmp_path, RULES + f"triggers: [{{id: bad, do: [it], threshold: {threshold}}}]", it=target) as sidecar:
        answered(sidecar)
        answered(sidecar)
        assert fired(sidecar)
        assert (sidecar.bad_versions(), sidecar.metric("rule_reads_evaluation", rule="asked")) == (set(), 1)
        assert "rest on an evaluation" in sidecar.last()
        sidecar.episodes(2, "wipe")
        assert sidecar.bad_versions() == {"2"}


def test_it_neither_fails_a_canary_nor_holds_it_back(tmp_path):
    with Acting(tmp_path, RULES + "triggers: [{id: bad, do: [it]}]", it=CANARY) as sidecar:
        answered(sidecar)
        sidecar.episodes(1)
        assert sidecar.ask().body["verdict"] == "pass"
