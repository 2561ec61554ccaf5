"""One episode's flood of findings costs bounded work, and delays no other episode.

Work is counted in SQLite's instructions, which do not depend on the machine.
"""

import json
import sqlite3
from contextlib import closing, contextmanager

import pytest

from tests.actions.acting import RULES, Acting
from tests.sidecars import Stepped
from tests.support import SECOND, call, decision, request
from tracepolicy.model.decisions import Finding
from tracepolicy.policy.loader import parse_policy
from tracepolicy.store import schema, trigger_state, waiting
from tracepolicy.store.trigger_state import TriggerState
from tracepolicy.triggers.evaluator import TriggerEvaluator

APPROVAL = "rules: [{id: approved, when: {tool: refund}, require_approval: {}}]"


@contextmanager
def counting(database):
    steps = []
    database.set_progress_handler(lambda: steps.append(1), 10)
    yield steps
    database.set_progress_handler(None, 0)


def test_settling_takes_no_more_work_in_a_large_episode(tmp_path):
    def work(traces):
        with Stepped(tmp_path / str(traces), APPROVAL) as live:
            live.send(*(call("refund", {}) for _ in range(20)))
            live.now += 60 * SECOND
            with live.store.transaction() as database:
                database.executemany("INSERT INTO links VALUES ('conv', ?)", [[f"t{n}"] for n in range(traces)])
            with counting(database) as steps:
                live.sidecar.settle()
            assert len(live.told) == 20
        return len(steps)

    assert work(5000) < 1.5 * work(1)


def test_an_unjudged_span_holds_only_its_own_episode(tmp_path):
    with Stepped(tmp_path, APPROVAL) as live:
        live.send(call("refund", {}), call("refund", {}, trace=2, conversation="other"))
        live.accept(decision("refund", {}, trace=3, at=0))
        live.now += 60 * SECOND
        live.sidecar.settle()
        assert live.findings(states=["settled"])["episode"].to_list() == ["other"]


def test_a_refused_service_holds_only_its_own_findings(tmp_path):
    def refund(number, service):
        return request(call("refund", {}, trace=number, conversation=service), resource={"service.name": service})

    with Stepped(tmp_path, APPROVAL) as live:
        live.send(refund(1, "busy"), refund(2, "calm"))
        live.wait(8)
        live.sidecar.hold_findings(["busy"])
        live.wait(9)
        assert live.findings(states=["settled"])["episode"].to_list() == ["calm"]
        assert live.sidecar.next_settling() == live.now + SECOND
        assert live.wait(1) == [("settled", "violation")] * 2


def test_a_flood_settles_in_turns_with_other_episodes(tmp_path, monkeypatch):
    monkeypatch.setattr(waiting, "_OF_ONE_EPISODE", 4)
    monkeypatch.setattr(waiting, "_SETTLED_AT_ONCE", 6)
    with Stepped(tmp_path, APPROVAL) as live:
        live.send(*(call("refund", {}) for _ in range(10)))
        live.wait(1)
        live.send(call("refund", {}, trace=2, conversation="other"))
        live.now += 60 * SECOND
        live.sidecar.settle()
        assert live.findings(states=["settled"])["episode"].to_list() == ["conv"] * 4 + ["other"]
        while live.sidecar.next_settling():
            live.sidecar.settle()
        assert len(live.told) == 11


def test_the_updates_of_one_page_take_turns_with_another_page(tmp_path):
    log = tmp_path / "pages.jsonl"
    with Acting(tmp_path, it={"file": {"path": str(log)}}) as live:
        live.judge(*(live.span(conversation="flood") for _ in range(200)))
        live.wait(1)
        live.judge(live.span(conversation="other"))
        live.deliver(1)
    sent = [json.loads(line)["data"] for line in log.read_text().splitlines()]
    assert [each["findings"][0]["episode"] for each in sent] == ["flood", "other"] + ["flood"] * 9
    assert [each["id"].rpartition("-")[2] for each in sent[2:]] == [str(n) for n in range(2, 11)]


def finding(number, episode, second):
    return Finding(f"f{number}", "no-pay", "violation", "high", "", episode, None, None, second * SECOND)


@pytest.mark.parametrize(("second", "fires"), [(-601, False), (-600, True), (900, True), (1599, True), (1600, False)])
def test_a_threshold_reads_few_hits_of_a_flood_and_decides_as_if_it_read_all(monkeypatch, second, fires):
    monkeypatch.setattr(trigger_state, "_MOST_HITS_AN_EPISODE", 10)
    policy = parse_policy(RULES + "triggers: [{id: bad, do: [it], threshold: {episodes: 2, within: 10m}}]")
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(schema.TRIGGER_STATE)
        evaluator = TriggerEvaluator(policy.triggers[0], policy, TriggerState(database), lambda *_: 0)
        assert evaluator.settle([finding(n, "flood", 1000 + n) for n in range(1000)], 3000 * SECOND) == []
        decisions = evaluator.settle([finding(-1, "other", 1000 + second)], 3000 * SECOND)
    assert [(each.state, each.episodes) for each in decisions] == [("firing", 2)] * fires
