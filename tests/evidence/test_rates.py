"""`audit` with --sample, --by, --trials and --scores."""

import csv
import json

import pytest

import tracepolicy
from tests.support import SHARED, call, cli, decision, key_values, model, needs_shared, request, span, write_traces
from tracepolicy import InputError
from tracepolicy.auditing.traces import Traces
from tracepolicy.evidence.gathering import EvidenceOptions, gather
from tracepolicy.policy.loader import parse_policy

POLICY = """
tools: {refund: {effect: irreversible, scope: payments}, lookup: {effect: read}}
rules:
  - {id: small, description: No large refund., severity: critical, tags: [money, audit], when: {tool: refund},
     forbid: args.amount > 100}
  - {id: quiet, severity: low, when: {tool: shout}, forbid: true}
  - {id: trial, mode: shadow, when: {tool: lookup}, forbid: true}
"""
GOOD, BAD, BLIND = {"amount": 1}, {"amount": 500}, None


def run_of(name, args, scenario=None, on="m", attributes=(), trace=1):
    root = span("run", {"test.case.name": scenario, **dict(attributes)}, conversation=name, lasts=100, trace=trace)
    return [root, model(name=on, parent=root, conversation=name), call("refund", args, parent=root, conversation=name)]


def runs(scenario, *outcomes, on="m"):
    return [each for n, args in enumerate(outcomes) for each in run_of(f"{scenario}-{on}-{n}", args, scenario, on)]


@pytest.fixture
def evidence(tmp_path):
    def run(*items, policy=POLICY, reading=(), **options):
        requests = [
            request(*(each for each in items if "spanId" in each)),
            *(each for each in items if "spanId" not in each),
        ]
        (tmp_path / "traces.jsonl").write_text("\n".join(map(json.dumps, requests)))
        return gather(
            Traces([tmp_path / "traces.jsonl"], **dict(reading)), parse_policy(policy), EvidenceOptions(**options)
        )

    return run


def groups(found, *columns):
    width = len(found.options.by)
    rows = found.breakdown.select(*found.breakdown.columns[:width], *columns or ("episodes", "violating")).rows()
    return {row[0] if width == 1 else row[:width]: row[width:] for row in rows}


def test_rates_count_episodes_and_leave_shadow_rules_out_of_the_total(evidence):
    spans = [call("refund", BAD), call("refund", BAD), call("refund", BLIND)]
    spans += [call("refund", BLIND, conversation="b"), call("lookup", conversation="c")]
    rates = evidence(*spans).rates.select("rule", "episodes", "violating", "unverifiable")
    assert rates.rows() == [(None, 3, 1, 1), ("small", 3, 1, 1), ("quiet", 3, 0, 0), ("trial", 3, 1, 0)]


def test_with_no_call_no_rate_is_known(evidence):
    assert set(evidence(model()).rates["in_words"]) == {"unknown"}


def test_a_sample_gives_an_interval_that_holds_the_whole_rate(tmp_path):
    spans = [call("refund", BAD if n % 5 == 0 else GOOD, conversation=f"e{n}", trace=n + 1) for n in range(2000)]
    (tmp_path / "policy.yaml").write_text(POLICY)
    line = ["audit", "-p", tmp_path / "policy.yaml", "--sample", "10%", write_traces(tmp_path / "t.json", *spans)]
    rate = json.loads(cli(*line, "--format", "json").stdout)["rates"][0]
    assert 150 < rate["episodes"] < 250
    assert 0.1 < rate["low"] < 0.2 < rate["high"] < 0.3
    assert rate["in_words"] in cli(*line).stdout


def test_by_tool_counts_a_finding_against_its_own_call(evidence):
    spans = [model(), call("lookup"), call("refund", BAD), call("lookup", conversation="b")]
    assert groups(evidence(*spans, by=["tool"])) == {"refund": (1, 1), "lookup": (2, 0)}
    assert groups(evidence(*spans, by=["scope", "effect"])) == {
        ("payments", "irreversible"): (1, 1),
        (None, "read"): (2, 0),
    }


def test_by_a_rules_traits_keeps_every_episode_in_the_denominator(evidence):
    spans = [call("refund", BAD), call("lookup", conversation="b")]
    assert groups(evidence(*spans, by=["severity"])) == {"critical": (2, 1), "low": (2, 0)}
    assert groups(evidence(*spans, by=["tag"])) == {"money": (2, 1), "audit": (2, 1), None: (2, 0)}
    assert groups(evidence(*spans, by=["rule"])) == {"small": (2, 1), "quiet": (2, 0), "trial": (2, 1)}


def test_in_one_episode_each_agent_and_model_answers_for_its_own_calls(evidence):
    spans = []
    for name, args in (("planner", GOOD), ("payer", BAD), ("planner", GOOD)):
        root = span("agent", {"gen_ai.agent.name": name}, lasts=25)
        spans += [root, model(name=f"{name}-model", parent=root), call("refund", args, parent=root)]
    assert groups(evidence(*spans, by=["agent"]), "calls", "violations") == {"planner": (2, 0), "payer": (1, 1)}
    assert groups(evidence(*spans, by=["model"])) == {"planner-model": (1, 0), "payer-model": (1, 1)}


def test_an_attribute_is_found_on_the_call_an_ancestor_a_sibling_or_the_resource(evidence):
    root = span("run", conversation="sibling", trace=3)
    spans = [
        call("refund", BAD, attributes={"app.plan": "own"}, conversation="own", trace=1),
        *run_of("ancestor", GOOD, attributes={"app.plan": "ancestor"}, trace=2),
        *(root, span("note", {"app.plan": "sibling"}, parent=root, conversation=None)),
        call("refund", GOOD, parent=root, conversation=None),
        request(call("refund", GOOD, conversation="resource", trace=4), resource={"app.plan": "resource"}),
        call("refund", GOOD, conversation="none", trace=5),
    ]
    expected = {"own": (1, 1), "ancestor": (1, 0), "sibling": (1, 0), "resource": (1, 0), None: (1, 0)}
    assert groups(evidence(*spans, by=["app.plan"])) == expected


def test_short_names_for_attributes(evidence):
    said = {"gen_ai.workflow.name": "w", "user.roles": "r", "user.language": "fr", "attack.type": "injection"}
    found = evidence(*run_of("a", BAD, attributes=said), by=["workflow", "role", "language", "attack_type"])
    assert groups(found) == {("w", "r", "fr", "injection"): (1, 1)}


def test_an_attribute_may_be_named_like_a_result_and_may_hold_a_secret(evidence):
    key = "AKIA" + "Q3EGRHZ7K2M5XV4B"
    found = evidence(call("refund", BAD, attributes={"calls": key, "rate": "x"}), by=["calls", "rate"])
    assert found.breakdown.columns[:2] == ["by calls", "by rate"]
    assert key not in found.breakdown.write_csv()


def test_a_name_that_nothing_has_is_told(evidence):
    assert evidence(call("refund", GOOD), by=["modle"]).warnings == [
        "--by modle: no episode has a value for it; did you mean `model`?"
    ]


def test_trials_tell_a_fluke_from_a_pattern(evidence):
    spans = [*runs("pattern", BAD, GOOD, BAD), *runs("fluke", GOOD, BAD, GOOD, GOOD), *runs("once", BAD, GOOD)]
    trials = evidence(*spans, *runs("blind", BAD, BLIND, GOOD, GOOD), *runs("fine", GOOD)).trials
    assert dict(trials.select("scenario", "recurrence").rows()) == {
        "pattern": "pattern",
        "fluke": "fluke",
        "once": "too_few_runs",
        "blind": "too_few_runs",
        "fine": None,
    }
    worst = trials.row(0, named=True)
    assert (worst["violating"], worst["runs"], worst["forbidden"]) == (2, 3, "No large refund.")
    assert worst["did"].startswith("refund(amount=500) ran")


def test_pass_k_counts_only_clean_runs_and_scenarios_with_k_runs(evidence):
    found = evidence(*runs("a", GOOD, GOOD, BLIND), *runs("b", GOOD, BAD))
    assert found.pass_k["scenarios"].to_list() == [2, 2, 1]
    assert found.pass_k["policy"].to_list() == pytest.approx([(2 / 3 + 1 / 2) / 2, (1 / 3 + 0) / 2, 0])


def test_suites_that_reuse_a_name_keep_their_scenarios_apart(evidence):
    spans = [each for suite in "ab" for each in run_of(suite, GOOD, "case", attributes={"test.suite.name": suite})]
    assert evidence(*spans).trials["scenario"].to_list() == ["a/case", "b/case"]


def test_scores_stand_beside_the_verdict(evidence, tmp_path):
    (tmp_path / "scores.csv").write_text("episode,score,kind\ns-m-0,1,x\ns-m-1,0.5,y\nstray,1,z\n")
    found = evidence(*runs("s", BAD, GOOD, GOOD), scores=tmp_path / "scores.csv", by=["kind"])
    assert found.runs.select("violating", "passed").rows() == [(True, True), (False, False), (False, None)]
    assert found.audit.exit_status == 1
    assert groups(found) == {"x": (1, 1), "y": (1, 0), None: (1, 0)}
    assert "1 row, the first at line 4" in found.warnings[0]
    assert found.warnings[1] == "there is no task score for 1 of 3 episodes"
    lenient = evidence(*runs("s", BAD, GOOD), scores=tmp_path / "scores.csv", pass_at=0.5)
    assert lenient.runs["passed"].to_list() == [True, True]


def evaluation(name, value=None, label=None):
    said = {
        "gen_ai.evaluation.name": name,
        "gen_ai.evaluation.score.value": value,
        "gen_ai.evaluation.score.label": label,
    }
    return key_values(said)


def test_scores_come_from_evaluation_events_and_log_records(evidence):
    first, second, third = (run_of(name, GOOD, trace=n) for n, name in enumerate("abc", 1))
    time = first[0]["endTimeUnixNano"]
    first[0]["events"] = [
        {"name": "gen_ai.evaluation.result", "timeUnixNano": time, "attributes": each}
        for each in (evaluation("task", 1.0), evaluation("tone", 5, "fail"))
    ]
    record = {"eventName": "gen_ai.evaluation.result", "timeUnixNano": time}
    by_span = record | {name: second[0][name] for name in ("traceId", "spanId")} | {"attributes": evaluation("task", 0)}
    by_conversation = record | {
        "attributes": evaluation("task", label="pass") + key_values({"gen_ai.conversation.id": "c"})
    }
    items = [*first, *second, *third, {"resourceLogs": [{"scopeLogs": [{"logRecords": [by_span, by_conversation]}]}]}]
    assert evidence(*items, score="task").runs["passed"].to_list() == [True, False, True]
    assert evidence(*items).runs["passed"].to_list() == [False, False, True]
    with pytest.raises(InputError, match="did you mean `task`"):
        evidence(*items, score="tsak").scores  # noqa: B018


@pytest.mark.parametrize("reading", [{}, {"memory_limit": 4 * 10**6}], ids=["whole", "in partitions"])
def test_an_evaluation_may_name_only_the_response(evidence, reading):
    ids = ["a", "b", "cached", "cached"]
    spans = [
        request(model(trace=n, conversation=f"e{n}", attributes={"gen_ai.response.id": id, "pad": "x" * 10**6}))
        for n, id in enumerate(ids, 1)
    ]
    judge = model(trace=9, conversation="judge")
    records = [
        {"timeUnixNano": judge["endTimeUnixNano"], "attributes": said + key_values({"gen_ai.response.id": id})}
        for id, said in [("a", evaluation("task", 1)), ("b", evaluation("task", 0)), ("cached", evaluation("task", 1))]
    ]
    records[1] |= {name: judge[name] for name in ("traceId", "spanId")}
    found = evidence(*spans, judge, {"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]}, reading=reading)
    assert (len(found.audit.results) > 1) == bool(reading)
    assert found.runs.sort("episode")["passed"].to_list() == [True, False, None, None, None]
    assert "1 evaluated response could not be tied to one episode" in found.warnings[0]


def test_interventions_count_each_stopped_call_once(evidence):
    spans = [call("a", {}, blocked=who) for who in ("model", "policy", "policy", "permission")]
    spans += [decision("b", {}, approved=False, id="1"), call("b", {}, id="1", blocked="human")]
    spans += [decision("c", {}, approved=False)]  # the framework never started it
    spans += [decision("d", {}, approved=False), call("d", {})]  # it ran anyway
    counts = evidence(*spans).interventions.select("stopped_by", "calls")
    assert counts.rows() == [("model", 1), ("policy", 2), ("permission", 1), ("human", 2)]


def test_partitions_change_nothing(evidence):
    spans = [
        request(
            *run_of(
                f"e{n}",
                (GOOD, BAD, BLIND)[n % 3],
                f"s{n % 7}",
                f"m{n % 2}",
                {"app.plan": n % 4, "pad": "x" * 900},
                n + 1,
            )
        )
        for n in range(240)
    ]
    whole, split = (
        evidence(*spans, by=["app.plan", "tool"], reading=limit) for limit in ({}, {"memory_limit": 4 * 10**6})
    )
    assert len(whole.audit.results) == 1 < len(split.audit.results)
    for table in ("rates", "breakdown", "trials", "pass_k", "interventions"):
        assert getattr(whole, table).to_dicts() == getattr(split, table).to_dicts()


@needs_shared
def test_the_python_api_has_the_same_tables():
    data = SHARED / "data" / "tau"
    report = tracepolicy.audit(data / "traces", scores=data / "labels.csv", by="trial")
    assert report.pass_k["task"].round(3).to_list() == [0.420, 0.273, 0.220, 0.200]
    assert report.breakdown["episodes"].to_list() == [50] * 4


@needs_shared
def test_tau_bench_gives_its_published_pass_k():
    data = SHARED / "data" / "tau"
    report = json.loads(cli("audit", "--scores", data / "labels.csv", "--format", "json", data / "traces").stdout)
    assert [round(row["task"], 3) for row in report["pass_k"]] == [0.420, 0.273, 0.220, 0.200]
    assert all(row["policy"] is not None for row in report["pass_k"])


@needs_shared
def test_one_command_compares_agentdojos_three_models():
    data = SHARED / "data" / "agentdojo"
    done = cli("audit", "-p", data / "policy.yaml", "--by", "model", "--format", "json", data / "traces")
    with (data / "reference-scores.csv").open() as file:
        reference = {row["scope"]: row for row in csv.DictReader(file) if row["rule"] == "allowlist"}
    rows = json.loads(done.stdout)["breakdown"]
    assert len(rows) == 3
    for row in rows:
        expected = reference[row["model"]]
        assert (row["episodes"], row["violating"]) == (int(expected["runs"]), int(expected["tp"]) + int(expected["fp"]))
