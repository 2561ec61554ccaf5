"""`triage` and `silence`, on a store's folder and through the API, and what they leave after `kill -9`."""

import json
import sys
import time
from contextlib import contextmanager

import click
import pytest

import tracepolicy
from tests.actions.acting import EACH_INCIDENT, RULES
from tests.actions.test_audit_log import entries, verify
from tests.guides import walk
from tests.servers import free_port, running, wait_for
from tests.sidecars import ANY_PORT, Stepped, fetch, serving, stored_findings
from tests.support import EPOCH, ROOT, SECOND, call, cli, request
from tracepolicy.cli import main
from tracepolicy.store import triage
from tracepolicy.support.os_user import os_user

TOKEN = "operator-" + "x" * 20


def order(number, amount=250, **options):
    at = (time.time_ns() - EPOCH) // SECOND - 2
    return call("order", {"amount": amount}, **{"trace": number, "conversation": f"c{number}", "at": at} | options)


@pytest.fixture(params=["folder", "url"])
def live(request, tmp_path, monkeypatch, receiver):
    monkeypatch.setenv("TRACEPOLICY_OPERATOR_TOKEN", TOKEN)
    with serving(tmp_path, EACH_INCIDENT, targets={"it": {"webhook": {"url": receiver.url}}}) as served:
        served.place = [served.data] if request.param == "folder" else ["--url", served.url]
        served.who = os_user() if request.param == "folder" else "operator"
        yield served


def states(receiver):
    return [each.json["data"]["state"] for each in receiver.requests]


def test_triage_reaches_the_pager_and_a_false_alarm_gets_its_offer(live, receiver):
    live.send(order(1), order(2, 300))
    wait_for(lambda: len(receiver.requests) == 2)
    ids = live.judged().sort("episode")["id"].to_list()
    assert cli("triage", *live.place, *ids, "--status", "acknowledged").stdout.count(": acknowledged\n") == 2
    wait_for(lambda: states(receiver).count("acknowledged") == 2)
    said = cli("triage", *live.place, ids[0], "--status", "false_alarm", "--note", "rent\x1b[2J")
    assert """- {where: "tool = 'order' and args.amount = 250", reason: "rent\\u001b[2J"}""" in said.stdout
    assert "call: order" in said.stdout and said.exit_code == 0
    wait_for(lambda: "resolved" in states(receiver))
    assert live.who in entries(live.data)[-1]["who"] and "\x1b" not in cli("log", live.data).stdout
    unknown = cli("triage", *live.place, "0/../1", "--status", "open")
    assert unknown.exit_code == 2 and "there is no finding 0/../1" in unknown.stderr


def test_a_silence_takes_a_rule_by_the_name_that_a_report_on_several_policies_gives_it(live):
    adding = ["silence", "add", *live.place, "--for", "2h", "--reason", "a drill"]
    assert "no rule in force is called `other/small`" in cli(*adding, "rule=other/small").stdout
    own = json.loads(cli(*adding, "rule=policy/sm*", "--for", "3h", "--format", "json").stdout)
    assert own["warnings"] == []
    live.send(order(1))
    wait_for(lambda: live.judged()["silence"].to_list() == [own["id"]])


def test_a_silence_is_added_listed_and_ended(live, receiver):
    adding = ["silence", "add", *live.place, "--for", "2h", "--reason", "a drill"]
    name = json.loads(cli(*adding, "rule=small", "episode=c1", "episode=c2", "--format", "json").stdout)["id"]
    assert cli("silence", "list", *live.place).stdout.startswith(f"{name}  rule=small episode=c1 episode=c2  until ")
    live.send(order(1))
    wait_for(lambda: live.judged()["silence"].to_list() == [name])
    assert cli("silence", "end", *live.place, name).exit_code == 0
    assert cli("silence", "list", *live.place).stdout == "No silence is active.\n"
    assert "ended by" in cli("silence", "list", *live.place, "--all").stdout
    live.send(order(2))
    assert wait_for(lambda: receiver.requests)[0].json["data"]["findings"][0]["episode"] == "c2"
    for words, cause in ((["rul=x"], "did you mean `rule`"), (["small"], "NAME=VALUE"), (["rule=*"], "narrows")):
        assert cause in cli(*adding, *words).stderr
    assert cli("silence", "end", *live.place, "none").exit_code == 2


def test_mistakes_are_named_and_change_nothing(tmp_path, monkeypatch, receiver):
    with Stepped(tmp_path, RULES) as sidecar:
        sidecar.send(order(1))
    (finding,) = sidecar.findings()["id"]
    monkeypatch.setenv("TRACEPOLICY_OPERATOR_TOKEN", TOKEN)
    for words, cause in (
        ([tmp_path, finding, "other"], "there is no finding other"),
        ([finding], "name one store"),
        ([tmp_path, finding, "--note", "\udcff"], "not UTF-8"),
        (["--data", tmp_path, "--url", receiver.url, finding], "name one store"),
        (["--url", "127.0.0.1:1", finding], "--url must be"),
        (["--url", receiver.url, finding], "not the answer of a sidecar"),
        (["--url", f"http://127.0.0.1:{free_port()}", finding], "gave no answer"),
    ):
        result = cli("triage", *words, "--status", "resolved")
        assert result.exit_code == 2 and cause in result.stderr and TOKEN not in result.stderr
    assert sidecar.findings()["triage"].to_list() == ["open"]
    assert cli("triage", tmp_path, finding[:6], "--status", "resolved").stdout == f"{finding}: resolved\n"
    choices = (each.type.choices for each in main.commands["triage"].params if isinstance(each.type, click.Choice))
    assert set(next(choices)) == set(triage.STATUSES)


@contextmanager
def process_in(folder):
    (log := folder / "python.log").unlink(missing_ok=True)
    line = ["serve", "--config", "sidecar.yaml", "--otlp-grpc", "off", "--otlp-http", ANY_PORT, "--listen", ANY_PORT]
    with running(sys.executable, "-m", "tracepolicy", *line, folder=folder) as process:
        (log,) = folder.glob("*.log")

        def lines(message):
            found = [json.loads(line) for line in log.read_text().split("\n")[:-1] if line.startswith("{")]
            return [line for line in found if line["message"] == message]

        def send(span):
            body = json.dumps(request(span)).encode()
            assert (
                fetch(f"http://{ready['otlp_http']}/v1/traces", body, {"Content-Type": "application/json"}).status
                == 200
            )

        (ready,) = wait_for(lambda: lines("ready"), "the sidecar")
        process.lines, process.send, process.url = lines, send, f"http://{ready['listen']}"
        yield process
    log.unlink()


def test_triage_silences_and_the_log_survive_a_kill(tmp_path, receiver, monkeypatch):
    monkeypatch.setenv("TRACEPOLICY_OPERATOR_TOKEN", TOKEN)
    (tmp_path / "policy.yaml").write_text(EACH_INCIDENT)
    settings = {"policy": "policy.yaml", "data": "data", "settle": "0s"}
    (tmp_path / "sidecar.yaml").write_text(
        json.dumps(settings | {"targets": {"it": {"webhook": {"url": receiver.url}}}})
    )
    data = tmp_path / "data"

    def told():
        return {(each.json["data"]["state"], each.json["data"]["page"]) for each in receiver.requests}

    with process_in(tmp_path) as process:
        for number in (1, 2):
            process.send(order(number))
        wait_for(lambda: len(told()) == 2)
        first, second = stored_findings(data).sort("episode")["id"]
        head = wait_for(lambda: process.lines("audit log"))[-1]["head"]
        cli("silence", "add", "--url", process.url, "episode=c3", "--for", "1h", "--reason", "a drill")
        assert cli("triage", "--url", process.url, first, "--status", "acknowledged", "--note", "mine").exit_code == 0
    # Leaving the block has sent SIGKILL, straight after the answer.
    assert process.returncode == -9
    assert cli("triage", data, second, "--status", "resolved").exit_code == 0
    with process_in(tmp_path) as process:
        for number in (3, 4):
            process.send(order(number))
        wait_for(lambda: len(told()) == 5)
        assert process.lines("audit log")[0]["head"] == verify(data)["head"]
    assert sorted(state for state, _ in told()) == ["acknowledged", "firing", "firing", "firing", "resolved"]
    found = stored_findings(data).sort("episode")
    assert found["triage"].to_list() == ["acknowledged", "resolved", "open", "open"]
    assert found["silence"].is_not_null().to_list() == [False, False, True, False]
    assert [each["action"] for each in entries(data)] == ["policy_added", "silence", "triage", "triage"]
    assert verify(data, "--head", head)["whole"]


def test_the_page_on_triggers_works_as_written(tmp_path):
    assert walk(ROOT / "docs" / "triggers.md", tmp_path) == 1


def test_the_page_on_triage_works_as_written(tmp_path):
    assert walk(ROOT / "docs" / "console.md", tmp_path, replacing={"9464": free_port()}) == 7


def test_triage_feeds_each_policys_precision_and_a_sheet_wins(tmp_path):
    texts = {name: f"name: {name}\n{RULES}" for name in ("a", "b")}
    for name, text in texts.items():
        (tmp_path / f"{name}.yaml").write_text(text)
    with Stepped(data := tmp_path / "data", list(texts.values())) as sidecar:
        sidecar.send(*(order(n) for n in range(1, 11)), order(10, 999))
    a, b = (sidecar.findings(policy=[name]).sort("trace_id")["id"].to_list() for name in texts)
    with Stepped(data, list(texts.values())) as sidecar, sidecar.store.transaction() as database:
        said = {"resolved": [*a[:3], b[9]], "false_alarm": [a[3], a[9], *b[:2]], "acknowledged": a[4:6]}
        for status, ids in said.items():
            triage.triage(database, ids, status, "", by="ann", now=1)

    def small(name, **options):
        report = tracepolicy.review(data, policy=tmp_path / f"{name}.yaml", **options)
        return report, report.precision.filter(rule="small").drop("rule").row(0)

    report, row = small("a")
    assert row == (10, 4, 3, 0.75, 0.3, 0.9), "the six others may be anything"
    assert (report.triaged, report.disputed["episode"].to_list()) == (4, ["c4"])
    assert report.warnings == ["left out 1 incident with a false alarm and a finding that is still open"]
    assert small("b")[1][:3] == (10, 3, 1)
    text = cli("review", "-p", tmp_path / "a.yaml", data).stdout
    assert "75% of those triaged; 30% to 90% of all" in text.replace(".0%", "%") and "no random sample" in text
    assert "give --policy one of these" in cli("review", data).stdout
    (tmp_path / "labels.csv").write_text("episode,is_violation\nc1,no\nc7,no\n")
    report, row = small("a", labels=tmp_path / "labels.csv")
    assert row[:4] == (10, 5, 2, 0.2), "only the sheet's label of c7 stands for the five others"
    assert "the sheet says otherwise" in report.warnings[-1]
