"""Stores of every format are read as they are, and a sidecar carries on with them.

`stores/make.py` says what the kept stores hold.
"""

import json
import re
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest
import yaml

from tests.servers import wait_for
from tests.sidecars import Stepped, everything_on_disk, fetch, serving, stored_findings, stored_rows
from tests.support import EPOCH, SECOND, call, cli
from tracepolicy.sidecar.evaluate.schedule import RoundPlan
from tracepolicy.store import judging_queue, layout, migrations, policies, properties
from tracepolicy.store.layout import DATABASE
from tracepolicy.store.migrations import FORMAT_VERSION
from tracepolicy.store.snapshot import Snapshot
from tracepolicy.store.writer import Store

STORES = Path(__file__).parent / "stores"
BARE_FORMAT_1 = Path(__file__).parent / "format-1"  # it has none of the tables that format 1 made on demand
POLICY = (STORES / "policy.yaml").read_text()
FORMATS = range(1, FORMAT_VERSION + 1)
every_format = pytest.mark.parametrize("kept", FORMATS, indirect=True)
format_1 = pytest.mark.parametrize("kept", [1], indirect=True)


class KeptStore:
    """A copy of a kept store, with a clock that runs on from when it was written."""

    def __init__(self, folder, version):
        self.folder, self.version = folder, version
        self.data = shutil.copytree(STORES / f"format-{version}" / "data", folder / "data")
        self.expected = json.loads((STORES / f"format-{version}" / "expected.json").read_text())
        self.offset = self.expected["written_ns"] - time.time_ns()

    def clock(self):
        return time.time_ns() + self.offset

    def serving(self, policy=POLICY):
        targets = yaml.safe_load((STORES / "sidecar.yaml").read_text())["targets"]
        for name in ("log", "oncall"):
            targets[name]["file"]["path"] = str(self.folder / f"{name}.jsonl")
        return serving(self.folder, policy, self.clock, targets=targets, settle="10m")

    def stepped(self, policy=POLICY):
        return Stepped(self.data, policy, now=self.clock(), settle="10m")

    def call(self, tool, amount, user, episode):
        at, number = (self.clock() - EPOCH) / SECOND, time.time_ns()
        made = call(tool, {"amount": amount}, attributes={"user.id": user}, at=at, conversation=episode, trace=number)
        return made | {"endTimeUnixNano": made["startTimeUnixNano"]}

    def paged(self, target):
        """The episodes of the pages that a target has got since the copy was made."""
        path = self.folder / f"{target}.jsonl"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [json.loads(line)["data"]["findings"][0]["episode"] for line in lines]

    def says(self, *command):
        result = cli(*command, "--data", self.data)
        assert result.exit_code == 0, result.output
        return result.stdout

    def record(self):
        return json.loads(self.says("targets", "record", "--all", "--format", "json"))


@pytest.fixture
def kept(request, tmp_path, monkeypatch):
    store = KeptStore(tmp_path, request.param)
    # A new version refreshes the limits' groups, which has a test of its own. The others are about the format alone.
    with Snapshot(shutil.copytree(store.data, tmp_path / "peek")) as snapshot:
        monkeypatch.setattr(policies, "_VERSION", properties.read(snapshot.database, "judged_by"))
    return store


def live_traces_in(database):
    return database.execute("SELECT count(*) FROM traces WHERE dirty < ?", [judging_queue.BACKLOG]).fetchone()[0]


def connected(folder):
    return closing(sqlite3.connect(folder / DATABASE, isolation_level=None))


def format_of(folder):
    with connected(folder) as database:
        return database.execute("PRAGMA user_version").fetchone()[0]


def dump_of(folder):
    with connected(folder) as database:
        return list(database.iterdump())


def schema_of(folder):
    """Each table's and index's definition, without comments, quotes and spaces."""
    with connected(folder) as database:
        rows = database.execute("SELECT type, name, tbl_name, sql FROM sqlite_schema").fetchall()
    return {(kind, name, table): re.sub(r'--.*|["\s]', "", sql or "") for kind, name, table, sql in rows}


def row_counts(folder):
    renamed = {"facts": "properties", "strands": "traces", "shares": "limit_groups", "accusations": "change_requests"}
    with connected(folder) as database:
        names = [name for (name,) in database.execute("SELECT name FROM sqlite_schema WHERE type = 'table'").fetchall()]
        counts = {name: database.execute(f"SELECT count(*) FROM {name}").fetchone()[0] for name in names}
    return {renamed.get(name, name): count for name, count in counts.items()}


def holds(new, old):
    """Whether JSON says all that it used to. A later release may add keys."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def decide(live, tool, amount, user, episode):
    body = {"tool": tool, "arguments": {"amount": amount}, "user": user, "episode": episode, "reserve": False}
    reply = fetch(live.url + "/api/v1/decide", json.dumps(body).encode(), {"Content-Type": "application/json"})
    return reply.json["decision"]


@pytest.mark.parametrize(
    "source", [BARE_FORMAT_1, *(STORES / f"format-{n}" / "data" for n in FORMATS)], ids=["bare", *map(str, FORMATS)]
)
def test_an_upgraded_store_has_the_schema_of_a_new_one(tmp_path, source):
    old = shutil.copytree(source, tmp_path / "old")
    Store(old).close()
    Store(tmp_path / "new").close()
    assert schema_of(old) == schema_of(tmp_path / "new")
    assert format_of(old) == format_of(tmp_path / "new") == FORMAT_VERSION


@every_format
def test_readers_say_what_the_release_that_wrote_it_said_and_change_nothing(kept, tmp_path):
    before = (kept.data / DATABASE).read_bytes()
    for key, command in (("findings", ["findings"]), ("audit", ["audit", "-p", STORES / "policy.yaml"])):
        result = cli(*command, kept.data, "--format", "json")
        assert result.exit_code == 1
        # In format 3, a finding's `policy` was the digest.
        renamed = {} if "policy_digest" in kept.expected[key][0] else {"policy": "policy_digest"}
        expected = [{renamed.get(name, name): value for name, value in each.items()} for each in kept.expected[key]]
        assert holds(json.loads(result.stdout)["findings"], expected)
    assert holds(kept.record(), kept.expected["record"])
    assert kept.says("targets", "list") == kept.expected["targets"]
    assert "credit(amount=60)" in cli("findings", kept.data, "--format", "html").stdout
    (lenient := tmp_path / "lenient.yaml").write_text(POLICY.replace("max: 100", "max: 500"))
    replayed = cli("replay", "-p", STORES / "policy.yaml", "--against", lenient, "--max-added", "0", kept.data)
    assert (replayed.exit_code, "budget" in replayed.stdout) == (1, True)
    assert (kept.data / DATABASE).read_bytes() == before


@format_1
def test_a_read_only_store_is_read_without_a_file_being_made(kept, monkeypatch):
    before = sorted(kept.data.rglob("*"))
    monkeypatch.setattr("os.access", lambda *_: False)  # permissions would not stop a test that runs as root
    assert (len(stored_findings(kept.data)), len(stored_rows(kept.data))) == (4, 8)
    assert sorted(kept.data.rglob("*")) == before


@every_format
def test_a_sidecar_keeps_every_row_and_judges_nothing_again(kept):
    rows, found = row_counts(kept.data), stored_findings(kept.data)
    with kept.stepped() as live:
        with live.store.reading() as database:
            assert judging_queue.length(database) == 0
        after = row_counts(kept.data)
        del after["properties"], rows["properties"]  # those of the policy have moved to `policies`
        assert (after["policies"], after["services"], after["episode_services"]) == (1, 1, after["episodes"])
        for table in ("limit_totals", "policies", "services", "episode_services"):  # worked out from the others
            rows.setdefault(table, after[table])
        assert after == dict.fromkeys(after, 0) | rows  # a later format's tables start empty
        live.wait(1)
        assert live.told == []
    assert stored_findings(kept.data).equals(found)


@every_format
def test_a_sidecar_carries_on_with_pages_pauses_reservations_and_limits(kept):
    with kept.serving() as live:
        # Ann has used 70 in two episodes, cyd has reserved 90, and one refund of 250 is approved.
        asked = [(30, "ann"), (31, "ann"), (10, "cyd"), (11, "cyd")]
        assert [decide(live, "credit", *each, "new") for each in asked] == ["allow", "deny"] * 2
        assert decide(live, "refund", 250, "ann", "careful") == "allow"
        live.judged()
        assert kept.says("targets", "list") == kept.expected["targets"]
        assert holds(kept.record(), kept.expected["record"])
        assert live.get("/targets/flag/flags").json["flags"]["autonomy"]["defaultVariant"] == "low"

        live.send(kept.call("credit", 31, "ann", "ann-3"))
        live.judged()
        kept.offset += 601 * SECOND  # this finding settles, and so does the one that was waiting
        wait_for(lambda: len(kept.paged("log")) > 1, "the new pages")
        assert kept.paged("oncall") == []
        kept.says("targets", "resume")
        wait_for(lambda: len(kept.paged("oncall")) > 2, "the pages that were held")
    assert sorted(kept.paged("log")) == ["ann-3", "careless"]
    assert sorted(kept.paged("oncall")) == ["ann-3", "careless", "wiped-again"]


@every_format
def test_a_new_version_refreshes_a_limits_groups_and_they_count_meanwhile(kept, monkeypatch):
    def stored_events():
        with Snapshot(kept.data) as snapshot:
            return [json.loads(*row) for row in snapshot.database.execute("SELECT rows FROM limit_groups ORDER BY 1")]

    monkeypatch.setattr(policies, "_VERSION", "99.0")
    before = stored_events()
    with kept.stepped() as live:
        with live.store.reading() as database:
            assert (judging_queue.length(database), live_traces_in(database)) == (8, 0)
        assert stored_events() == before
        live.wait(1)
        assert [change for change, *_ in live.told if change != "changed"] == []
    assert holds(stored_events(), before), "a stored column of events has changed, which needs a migration"


@format_1
def test_the_guard_counts_a_limit_before_a_new_version_has_judged_anything(kept, monkeypatch):
    monkeypatch.setattr(policies, "_VERSION", "99.0")
    monkeypatch.setattr("tracepolicy.sidecar.evaluate.schedule.Schedule.next_round", lambda *_: RoundPlan())
    with kept.serving() as live:
        try:
            assert [decide(live, "credit", amount, "ann", "new") for amount in (30, 31)] == ["allow", "deny"]
        finally:
            monkeypatch.undo()  # a sidecar judges what waits before it stops


@format_1
@pytest.mark.parametrize(
    ("policy", "live_traces", "all_traces"),
    [(POLICY.replace("critical", "high"), 1, 1), (POLICY.replace("max: 100", "max: 65"), 1, 8)],
    ids=["another rule", "the limit"],
)
def test_a_policy_that_changes_with_the_upgrade_has_only_its_own_effect(kept, policy, live_traces, all_traces):
    with kept.stepped(policy) as live, live.store.reading() as database:
        assert (live_traces_in(database), judging_queue.length(database)) == (live_traces, all_traces)


@format_1
@pytest.mark.parametrize("copy", [None, "rules: 5"])
def test_without_a_usable_copy_of_the_policy_history_is_judged_again_and_nothing_settles_twice(kept, copy):
    with connected(kept.data) as database:
        database.execute("UPDATE facts SET value = ? WHERE name = 'policy_text'", [copy])
    with kept.stepped() as live:
        live.wait(1)
        assert [change for change, *_ in live.told if change != "changed"] == []
        live.send(kept.call("credit", 31, "ann", "ann-3"))
        assert "ann-3" in live.findings(rule=["budget"])["episode"]


@format_1
def test_a_crash_at_the_end_of_a_migration_leaves_the_store_as_it_was(kept):
    dying = """
import os, sys
from tracepolicy.store import migrations, writer

def run_and_die(database, script, run=migrations.run_script):
    database.execute("PRAGMA cache_size = 1")  # so that the changes reach the disk before the commit
    run(database, script)
    os._exit(9)

migrations.run_script = run_and_die
writer.Store(sys.argv[1])
"""
    before = dump_of(kept.data)
    assert subprocess.run([sys.executable, "-c", dying, kept.data], check=False).returncode == 9
    assert (kept.data / f"{DATABASE}-wal").stat().st_size > 0
    assert (format_of(kept.data), dump_of(kept.data)) == (1, before)
    Store(kept.data).close()
    assert (format_of(kept.data), len(stored_findings(kept.data))) == (FORMAT_VERSION, 4)


@format_1
def test_a_step_that_fails_undoes_the_steps_before_it(kept, monkeypatch):
    monkeypatch.setattr(migrations, "STEPS", [*migrations.STEPS, "DROP TABLE missing;"])
    before = dump_of(kept.data)
    with pytest.raises(layout.StoreError, match="no such table: missing"):
        Store(kept.data)
    assert (format_of(kept.data), dump_of(kept.data)) == (1, before)


@format_1
def test_commands_do_not_upgrade_a_store_under_its_sidecar(kept):
    with layout.lock(kept.data / layout.WRITER_LOCK), connected(kept.data) as sidecar:
        sidecar.execute("DELETE FROM findings WHERE state = 'waiting'")  # committed, but only to SQLite's log
        assert len(stored_findings(kept.data)) == 3
        assert kept.says("targets", "pause") == "flag: paused\n"
        assert kept.says("targets", "resume", "oncall") == "oncall: resumed\n"
        assert sidecar.execute("SELECT target FROM pauses").fetchall() == [("flag",)]
        refused = cli("targets", "reset", "flag", "--data", kept.data)
        assert (refused.exit_code, "upgrade that sidecar first" in refused.stderr) == (2, True)
    kept.says("targets", "resume")
    assert format_of(kept.data) == 1
    assert kept.says("targets", "reset", "flag") == "flag: forgot agent 2.0\n"
    assert format_of(kept.data) == FORMAT_VERSION


@format_1
def test_forget_asks_the_sidecar_of_an_earlier_release(kept):
    answer = {"episodes": ["wiped"], "traces": 1, "records": 1, "findings": 1, "unmatched": []}
    line = [sys.executable, "-m", "tracepolicy", "forget", kept.data, "--episode", "wiped"]
    with (
        layout.lock(kept.data / layout.WRITER_LOCK),
        connected(kept.data) as sidecar,
        subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as command,
    ):
        asked = wait_for(lambda: sidecar.execute("SELECT request FROM erasures").fetchall(), "the request")
        sidecar.execute("UPDATE erasures SET request = NULL, answer = ?", [json.dumps(answer)])
        assert command.stdout.read().startswith("Deleted 1 record in 1 trace")
    assert json.loads(asked[0][0]) == {"episodes": ["wiped"], "users": [], "dry_run": False}
    assert format_of(kept.data) == 1


@every_format
def test_forget_erases_from_old_files_and_an_old_tail(kept):
    assert cli("forget", kept.data, "--episode", "bob-2", "--episode", "careless").exit_code == 0
    left = everything_on_disk(kept.data)
    assert [name for name in (b"bob-1", b"bob-2", b"careless") if name in left] == [b"bob-1"]


def test_a_store_with_no_tables_for_targets_has_none_to_pause(tmp_path):
    folder = shutil.copytree(BARE_FORMAT_1, tmp_path / "data")
    assert "no target changes anything" in cli("targets", "pause", "--data", folder).stderr
    assert cli("targets", "list", "--data", folder).stdout == "The sidecar last ran with no targets.\n"


@pytest.mark.parametrize("command", [["findings"], ["forget", "--user", "ann"], ["targets", "pause"]])
def test_every_kind_of_command_refuses_a_later_format(tmp_path, command):
    Store(tmp_path).close()
    with connected(tmp_path) as database:
        database.execute(f"PRAGMA user_version = {FORMAT_VERSION + 1}")
    result = cli(*command, "--data", tmp_path)
    assert (result.exit_code, f"reads up to {FORMAT_VERSION}; upgrade it" in result.stderr) == (2, True)
