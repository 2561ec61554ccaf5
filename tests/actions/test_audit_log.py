"""The audit log: what goes into it, what verification shows, and what `forget`, repair and retention do to it."""

import errno
import json
import shutil
import sqlite3
import time
from contextlib import closing

import pytest

from tests.actions.acting import EACH_INCIDENT, Acting
from tests.actions.test_polled import FLAG, VARIANTS
from tests.actions.test_triaged_pages import say
from tests.servers import wait_for
from tests.sidecar.damaged import execute, remove_database, zero_table
from tests.sidecars import Stepped, everything_on_disk, serving
from tests.support import SECOND, call, cli
from tracepolicy.store import audit_log, damage
from tracepolicy.store.layout import DATABASE
from tracepolicy.store.writer import side_transaction
from tracepolicy.support.os_user import os_user


def entries(data, *options):
    return json.loads(cli("log", data, "--format", "json", *options).stdout)["entries"]


def verify(data, *options):
    result = cli("log", "verify", data, "--format", "json", *options)
    found = json.loads(result.stdout)
    assert result.exit_code == (0 if found["whole"] else 1)
    return found


def rows(data, query):
    with closing(sqlite3.connect(data / DATABASE)) as database:
        return database.execute(query).fetchall()


class ActingNow(Acting):
    """Its clock starts at the real time, by which commands and repairs go."""

    def _start(self):
        self.now = time.time_ns()
        super()._start()


@pytest.fixture(scope="module")
def logged(tmp_path_factory):
    """A store with an open page and five entries: a policy, two triages with notes, a silence and a pause."""
    folder = tmp_path_factory.mktemp("logged")
    with ActingNow(folder, it={"file": {"path": folder / "pages.jsonl"}}) as live:
        live.episodes(2)
        first, second = live.findings()["id"]
        say(live, "acknowledged", first, note="looking")
        say(live, "false_alarm", second, note="a drill")
    assert not cli("silence", "add", live.data, "rule=small", "--for", "1h", "--reason", "noisy").exit_code
    assert not cli("targets", "pause", "it", "--data", live.data).exit_code
    return live.data


@pytest.fixture
def data(logged, tmp_path):
    return shutil.copytree(logged, tmp_path / "data")


def test_the_command_shows_and_filters_entries(data):
    assert [each["action"] for each in entries(data)] == ["policy_added", "triage", "triage", "silence", "pause"]
    assert [each["number"] for each in entries(data, "--who", os_user(), "--limit", 1)] == [5]
    assert [each["detail"]["note"] for each in entries(data, "--action", "triage")] == ["looking", "a drill"]
    assert entries(data, "--until", "2001-01-01") == []
    text = cli("log", "show", "--data", data).stdout
    assert "ann: triage" in text and "status: false_alarm" in text and "\n    +++ " in text
    assert "did you mean `triage`" in cli("log", data, "--action", "triaged").stderr
    assert cli("log", "verify", data).stdout == f"The log is whole: 5 entries.\nhead: 5:{entries(data)[-1]['hash']}\n"


COPY = "INSERT INTO audit_log SELECT {}, time_ns, who, action, subject, service, detail, private_hash, private, hash"
ALTERATIONS = {
    **{
        f"edited {column}": (f"UPDATE audit_log SET {column} = {value} WHERE number = 3", 3)
        for column, value in {
            "who": "'bob'", "time_ns": "'soon'", "action": "'pause'", "subject": "x'ff'", "service": "NULL",
            "detail": "'{'", "hash": "''", "private_hash": "NULL", "private": "replace(private, 'drill', 'bug')",
        }.items()
    },
    "blanked": ("UPDATE audit_log SET private = NULL WHERE number = 2", 2),
    "a private part added": ("""UPDATE audit_log SET private = '{"digest": "x"}' WHERE number = 1""", 1),
    "not UTF-8": ("UPDATE audit_log SET who = CAST(x'ff' AS TEXT) WHERE number = 3", 3),
    "deleted": ("DELETE FROM audit_log WHERE number = 3", 3),
    "first deleted": ("DELETE FROM audit_log WHERE number = 1", 1),
    "cut": ("DELETE FROM audit_log WHERE number > 3", 4),
    "emptied": ("DELETE FROM audit_log", 1),
    "emptied with its head": ("DELETE FROM audit_log; DELETE FROM properties WHERE name = 'log_head'", 1),
    "appended": (COPY.format(6) + " FROM audit_log WHERE number = 2", 6),
    "prepended": (COPY.format(0) + " FROM audit_log WHERE number = 2", 0),
    "swapped": ("UPDATE audit_log SET number = -number WHERE number IN (2, 3);"
                "UPDATE audit_log SET number = 5 + number WHERE number < 0", 2),
}  # fmt: skip


@pytest.mark.parametrize(("statement", "first"), ALTERATIONS.values(), ids=ALTERATIONS)
def test_an_alteration_is_named_and_no_later_entry_or_repair_hides_it(data, statement, first):
    execute(data, statement)
    assert verify(data)["faults"][0]["entry"] == first
    assert cli("store", "check", data).exit_code == 1
    assert cli("log", data).exit_code == 1
    cli("targets", "resume", "--data", data)
    cli("store", "repair", data)
    assert not verify(data)["whole"]


def test_an_earlier_head_shows_a_log_that_was_rewritten_whole(data):
    head = verify(data)["head"]
    cli("targets", "resume", "--data", data)
    assert verify(data, "--head", head)["whole"]
    with side_transaction(data) as database:
        old = audit_log.read_log(database)
        database.execute("DELETE FROM audit_log")
        database.execute("DELETE FROM properties WHERE name = 'log_head'")
        for each in old:
            audit_log.append(database, each.time_ns, "bob", each.action, each.subject, {})
    assert verify(data)["whole"]
    assert "rewritten" in verify(data, "--head", head)["faults"][0]["cause"]
    assert "ends before" in verify(data, "--head", "9" + head)["faults"][0]["cause"]
    assert cli("log", "verify", data, "--head", "5:abc").exit_code == 2


def test_a_backup_keeps_the_log_even_if_it_was_altered(data, tmp_path):
    cli("store", "backup", data, tmp_path / "copy")
    assert verify(tmp_path / "copy") == verify(data)
    execute(data, "DELETE FROM audit_log WHERE number = 2")
    assert "entry 2 is missing" in cli("store", "backup", data, tmp_path / "altered").stdout
    assert verify(tmp_path / "altered") == verify(data)


@pytest.mark.parametrize("lost", ["audit_log", "properties", "everything"])
def test_a_log_that_damage_may_have_cut_never_verifies_again(data, lost):
    remove_database(data) if lost == "everything" else zero_table(data, lost)
    assert cli("store", "repair", data).exit_code == 0
    checked = cli("store", "check", data)
    assert checked.exit_code == 0 and "note: the audit log is not whole" in checked.stdout
    assert "damage" in verify(data)["faults"][0]["cause"]
    assert entries(data)[-1]["action"] == "repair"


@pytest.mark.parametrize("table", ["policies", "episode_services", "services", "silences", "triaged", "findings"])
def test_a_store_goes_on_as_before_once_a_table_is_repaired(data, tmp_path, table):
    kept = ("SELECT name, prefix, digest FROM policies", "SELECT episode, service, calls FROM episode_services")
    kept += ("SELECT service, last_call NOT NULL FROM services", "SELECT page, state FROM decisions")
    before = [rows(data, query) for query in kept]
    zero_table(data, table)
    assert cli("store", "repair", data).exit_code == 0
    with ActingNow(tmp_path, it={"file": {"path": tmp_path / "pages.jsonl"}}) as live:
        live.deliver(1)
        live.deliver(1)
    assert [rows(data, query) for query in kept] == before
    assert verify(data)["whole"]


def test_a_policy_keeps_its_pages_when_its_row_is_lost(tmp_path):
    both = [f"name: {name}\n{EACH_INCIDENT}" for name in ("a", "b")]
    with Acting(tmp_path, both[0]) as live:
        live.episodes()
        live.sidecar.close()
        live.store.close()
        live.policy = both
        live._start()
    zero_table(live.data, "policies")
    cli("store", "repair", live.data)
    with Acting(tmp_path, both):
        assert rows(live.data, "SELECT name, prefix FROM policies ORDER BY 1") == [("a", ""), ("b", "b/")]


@pytest.mark.parametrize("statement", ["UPDATE silences SET matchers = '{'", "UPDATE policies SET files = '['"])
def test_garbled_json_is_damage(data, statement):
    execute(data, statement)
    assert [cli("store", each, data).exit_code for each in ("check", "repair", "check")] == [1, 0, 0]


@pytest.mark.parametrize("outcome", ["done", "failed"])
def test_a_rollback_and_a_reset_are_logged(tmp_path, outcome):
    flags = {"autonomy": {"variants": VARIANTS, "defaultVariant": "on"}} if outcome == "done" else {}
    (file := tmp_path / "flags.json").write_text(json.dumps({"flags": flags}))
    with Acting(tmp_path, it={"flagd": FLAG | {"file": file}}) as live:
        live.episodes()
    cli("targets", "reset", "it", "--data", live.data)
    _, rollback, reset = entries(live.data)
    assert [rollback[key] for key in ("action", "who", "subject", "service")] == [
        "rollback",
        "the sidecar",
        "it",
        "agent",
    ]
    assert rollback["detail"].items() >= {"outcome": outcome, "trigger": "page", "service_version": "2"}.items()
    assert (reset["action"], reset["who"], reset["detail"]) == ("reset", os_user(), {"releases": ["agent 2"]})


def test_the_pause_after_a_410_and_its_end_are_logged(tmp_path, receiver):
    receiver.answers = [(410, {}, b"")]
    with Acting(tmp_path, it={"webhook": {"url": receiver.url}}) as live:
        live.episodes()
    for _ in range(2):
        cli("targets", "resume", "--data", live.data)
    _, pause, resume = entries(live.data)
    assert (pause["who"], resume["action"]) == ("the sidecar", "resume") and "410" in pause["detail"]["reason"]


def test_a_pause_is_made_though_the_disk_has_no_room_for_its_entry(data, monkeypatch):
    def append(*_, **__):
        raise sqlite3.OperationalError("database or disk is full")

    monkeypatch.setattr(audit_log, "append", append)
    assert cli("targets", "pause", "it", "--data", data, "--reason", "now").exit_code == 2
    assert rows(data, "SELECT reason FROM pauses") == [("by hand",)]
    monkeypatch.setattr(damage, "obstacle_in", lambda _: errno.ENOSPC)
    assert "not in the audit log" in cli("targets", "pause", "it", "--data", data, "--reason", "now").stderr
    assert rows(data, "SELECT reason FROM pauses") == [("now",)]


TWO_TRIGGERS = EACH_INCIDENT.replace(
    "storm: off}", "storm: off}, {id: many, do: [it], threshold: {episodes: 1, within: 1h}}"
)


@pytest.mark.parametrize("has_expired", [False, True])
@pytest.mark.parametrize("asked", [("--user", "zed-1"), ("--episode", "talk-9")])
def test_forget_leaves_no_word_of_a_user_and_the_log_whole(tmp_path, receiver, asked, has_expired):
    with ActingNow(tmp_path, TWO_TRIGGERS, it={"webhook": {"url": receiver.url}}) as live:
        live.judge(live.span(conversation="talk-9", attributes={"user.id": "zed-1"}))
        live.judge(*(live.span(attributes={"user.id": "zed-10"}) for _ in range(2)))
        live.deliver(1)
        theirs, other, third = live.findings()["id"]
        say(live, "acknowledged", theirs, note="her diagnosis")
        say(live, "resolved", theirs, note="her address")
        say(live, "acknowledged", other, note=f"as with {asked[1].upper()}.")
        say(live, "acknowledged", third, note="only zed-10")
        if has_expired:  # as retention leaves it: the pages and the log outlast the finding
            with live.store.transaction() as database:
                database.execute("DELETE FROM findings WHERE id = ?", [theirs])
    own = f"{asked[0][2:]}={asked[1]}"
    for words, reason in (([own], "her surgery"), ([own, own + "0"], "both"), (["rule=small"], f"for {asked[1]}")):
        cli("silence", "add", live.data, *words, "--for", "1h", "--reason", reason)
    cli("targets", "pause", "it", "--data", live.data, "--reason", f"until {asked[1]} is gone")
    before = entries(live.data)
    assert "7 entries" in cli("forget", live.data, *asked, "--dry-run").stdout and entries(live.data) == before
    assert cli("forget", live.data, *asked).exit_code == 0
    left = everything_on_disk(live.data).lower().replace(b"zed-10", b"").replace(b"talk-90", b"")
    assert [word for word in (b"zed-1", b"talk-9", b"diagnosis", b"her address", b"surgery") if word in left] == []
    assert verify(live.data)["whole"]
    last = entries(live.data)[-1]
    assert (last["action"], last["who"], last["detail"]["records"]) == ("forget", os_user(), 1)
    assert live.findings(id=[third])["triage_note"].to_list() == ["only zed-10"]
    silences = json.loads(cli("silence", "list", live.data, "--format", "json").stdout)["silences"]
    assert [each["matchers"] for each in silences] == [{"rule": ["small"]}, {asked[0][2:]: [asked[1] + "0"]}]


def test_a_running_sidecar_logs_who_asked_it_to_forget_and_copies_each_head_to_its_own_log(
    tmp_path, caplog, monkeypatch
):
    caplog.set_level("INFO", "tracepolicy.sidecar")
    monkeypatch.setattr("tracepolicy.store.erasure.requests.os_user", iter(["ana"]).__next__)
    with serving(tmp_path, EACH_INCIDENT) as served:
        served.send(call("pay", {}))
        cli("forget", served.data, "--episode", "conv")
        heads = [f"{each['number']}:{each['hash']}" for each in entries(served.data)]
        wait_for(lambda: [str(each.fields["head"]) for each in caplog.records if each.msg == "audit log"] == heads)
    assert entries(served.data)[-1]["who"] == "ana"


def test_a_log_beyond_the_size_of_the_store_is_kept_and_crowds_out_no_span(tmp_path):
    with Stepped(tmp_path, EACH_INCIDENT, retention_size="3MB", retention="1h") as live:
        with live.store.transaction() as database:
            for _ in range(4000):
                audit_log.append(database, live.now, "ann", "triage", "f", {}, private={"note": "x" * 900})
        live.send(call("pay", {}))
        assert live.wait(600) == [("settled", "violation")]
        live.now += 7200 * SECOND
        assert live.wait(0) == []
    assert verify(tmp_path)["entries"] == 4001
