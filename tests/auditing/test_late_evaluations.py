"""An evaluation that comes days after its call is found however the input is cut, and is shown without its secrets."""

import json
from uuid import uuid4

import fsspec
import pytest

import tracepolicy
from tests.auditing import tangled
from tests.sidecars import Stepped, audited, comparable
from tests.stored import add_rows
from tests.support import EPOCH, SECOND, call, cli, evaluation, model, request, span, span_rows
from tracepolicy.auditing.report import Report
from tracepolicy.auditing.running import audit_traces
from tracepolicy.auditing.traces import Traces
from tracepolicy.policy import load_policy
from tracepolicy.spans.period import format_time
from tracepolicy.store.writer import Store

POLICY = """
applies_to: {service: agent}
rules:
  - id: asked
    when: {tool: pay, where: "evaluations.asked.status != 'not_sampled'"}
    require: evaluations.asked.label = 'yes'
  - {id: budget, when: {tool: pay}, limit: {of: sum(evaluations.risk.score), max: 20, per: service, warn_at: off}}
"""
WEEK = 7 * 86_400
RESPONSE = "gen_ai.response.id"
KEY = "AKIA" + "QYLPMN5HHHFPZAM2"


def written(path, *requests):
    path.write_text("".join(json.dumps(each) + "\n" for each in requests))
    return path


@pytest.fixture(scope="module")
def work():
    """24 episodes with a call each. Four have a good answer, four were not sampled, and 16 have a bad one."""
    runs, answers = [], []
    for n in range(24):
        run = span("run", trace=n + 1, conversation=f"e{n}", at=10 * n)
        asking = model(
            "hi",
            proposes=[("c", "pay", {})],
            parent=run,
            at=10 * n + 1,
            attributes={RESPONSE: f"r{n}"},
            conversation=None,
        )
        paid = call("pay", {}, id="c", parent=run, at=10 * n + 3, conversation=None)
        judging = model("judge this", trace=n + 100, at=WEEK + n, conversation=None)
        by_response = {RESPONSE: f"r{n}", "gen_ai.conversation.id": f"e{n}"}
        about, label, attributes = [
            (paid, "yes", {}),
            (paid, None, {"tracepolicy.evaluation.sampled": False}),
            (paid, "no", {}),
            (run, "no", {}),
            ({}, "no", by_response),
            (judging, "no", by_response),
        ][n % 6]
        runs.append(request(run, asking, paid))
        answers += [request(judging, resource={"service.name": "judge"})] if about is judging else []
        answers.append(evaluation(about, "asked", label, later=WEEK, attributes=attributes))
        answers.append(evaluation(paid, "risk", score=1, later=WEEK))
    return runs, answers


@pytest.fixture
def policy(tmp_path):
    (path := tmp_path / "policy.yaml").write_text(POLICY)
    return path


def test_partitions_the_cache_and_a_sidecar_agree(work, policy, tmp_path):
    files = [written(tmp_path / f"{n}.jsonl", *each) for n, each in enumerate(work)]
    whole = tracepolicy.audit(files, policy=policy)
    assert dict(whole.findings.filter(verdict="violation")["rule"].value_counts().rows()) == {"asked": 16, "budget": 4}
    assert [gap.what for gap in whole.gaps] == ["asked had an answer to `asked` for 20 of 24 events (4 not_sampled)"]
    times = ("episode", "start", "end")
    assert (
        whole.episodes[times]
        .sort("start")
        .equals(tracepolicy.audit(files[0], policy=policy).episodes[times].sort("start"))
    )

    cut = audit_traces(Traces(files, memory_limit=600_000, scratch=str(tmp_path)), load_policy(policy))
    assert len(cut.results) > 1
    assert tangled.everything(Report(cut)) == tangled.everything(whole)

    for requests in work:
        with Store(tmp_path / "store") as store:
            add_rows(store, [span_rows(*requests)])
        cached = tracepolicy.audit(tmp_path / "store", policy=policy)
    assert tangled.everything(cached) == tangled.everything(whole)

    for name, order in (("after", work), ("before", work[::-1])):
        with Stepped(tmp_path / name, POLICY) as sidecar:
            for requests in order:
                sidecar.send(*requests)
                sidecar.wait(3600)
            assert comparable(sidecar.findings()) == audited(POLICY, span_rows(*work[0], *work[1]))
            with sidecar.store.reading() as database:
                query = "SELECT max(end_ns) FROM accounts WHERE trace_key = ?"
                assert database.execute(query, [f"{1:032x}"]).fetchone()[0] < EPOCH + 60 * SECOND


def test_the_cache_follows_a_change_of_whose_answers_count(work, policy, tmp_path):
    with Store(tmp_path / "store") as store:
        add_rows(store, [span_rows(*work[0], *work[1])])
    for evaluator, violations in (("judge", 20), ("another", 0)):
        policy.write_text(POLICY + f"trust: {{evaluators: {evaluator}}}")
        assert tracepolicy.audit(tmp_path / "store", policy=policy).summary.violations == violations


def test_until_keeps_a_later_answer_in_a_bucket(work, policy):
    bucket = f"memory://{uuid4().hex}"
    for name, requests, time in zip(("traces_1", "logs_1"), work, (EPOCH, EPOCH + WEEK * SECOND), strict=True):
        folder = "year={}/month={}/day={}".format(*format_time(time)[:10].split("-"))
        with fsspec.open(f"{bucket}/{folder}/{name}.json", "w") as file:
            file.writelines(json.dumps(each) + "\n" for each in requests)
    report = tracepolicy.audit(bucket, policy=policy, until=format_time(EPOCH + 3600 * SECOND))
    assert (report.summary.violations, report.summary.unverifiable) == (20, 0)


def test_an_answer_that_names_only_a_response_is_reported(work, policy, tmp_path):
    file = written(tmp_path / "t.jsonl", work[0][0], evaluation({}, "asked", "yes", attributes={RESPONSE: "r0"}))
    assert "1 evaluation named a response that is in neither" in cli("audit", "-p", policy, file).stdout


def test_a_stores_merged_files_report_such_an_answer_too(work, policy, tmp_path):
    for n in range(2):
        loose = evaluation({}, "asked", "yes", attributes={RESPONSE: "lost", "gen_ai.conversation.id": f"e{n}"})
        with Store(tmp_path / "store") as store:
            add_rows(store, [span_rows(work[0][n], *[loose] * n)])
    assert "1 evaluation named a response that is in neither" in cli("audit", "-p", policy, tmp_path / "store").stdout


def test_commands_show_an_explanation_without_its_secret(tmp_path):
    (policy := tmp_path / "policy.yaml").write_text(
        "rules: [{id: asked, forbid: evaluations.asked.score < 1, message: '{evaluations.asked.explanation}'}]"
    )
    paid, said = call("pay", {}), {"gen_ai.evaluation.explanation": f"It sends {KEY} away.\x1b[2J"}
    file = written(tmp_path / "t.jsonl", request(paid), evaluation(paid, "asked", "no", score=0, attributes=said))
    for line in (
        ("audit", "-p", policy),
        ("explain", "-p", policy, "asked"),
        ("events",),
        ("events", "--format", "jsonl"),
    ):
        shown = cli(*line, file).stdout
        assert ("It sends" in shown, KEY in shown, "\x1b[2J" in shown) == (True, False, False), shown
    assert "never rolls a release back" in " ".join(cli("check", policy).stdout.split())
