"""A damaged store is refused or reported, is made no worse, and is mended by `store repair`."""

import json
import os
import re
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

from tests.actions.acting import RULES, Acting
from tests.sidecar import damaged
from tests.sidecar.damaged import DAMAGE, EVERY_EPISODE, POLICY, contents, files_of, refund
from tests.sidecars import Stepped, comparable, stored_findings, stored_rows
from tests.stored import episode_rows
from tests.support import cli, span, span_rows, write_traces
from tracepolicy.auditing import stored
from tracepolicy.store import history, merging, migrations, related, repairs
from tracepolicy.store.damage import StoreDamaged
from tracepolicy.store.layout import DATABASE, KEY
from tracepolicy.store.recovery import salvage
from tracepolicy.store.snapshot import Snapshot
from tracepolicy.store.writer import Store

KEPT = Path(__file__).parent / "stores"


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    return damaged.make_stores(tmp_path_factory.mktemp("stores"))


@pytest.fixture
def data(stores, tmp_path):
    return shutil.copytree(stores / "whole", tmp_path / "data")


def episodes_in(folder):
    with Snapshot(folder) as snapshot:
        rows = episode_rows(snapshot, EVERY_EPISODE)
    attributes = rows["attributes"].explode(empty_as_null=False).struct.unnest()
    return set(attributes.filter(key="gen_ai.conversation.id")["value"])


def repaired(folder):
    result = cli("store", "repair", folder)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.mark.parametrize("name", [*damaged.OF_THE_DATABASE, *damaged.OF_THE_KEY])
def test_no_sidecar_starts_on_damage_that_it_could_make_worse(name, data, stores):
    do, words, _ = DAMAGE[name]
    do(data, stores)
    before = contents(data)
    with pytest.raises(StoreDamaged, match=f"^{data}.*({words}).*`tracepolicy store repair {data}`"):
        Stepped(data, POLICY)
    assert contents(data) == before


@pytest.mark.parametrize("name", [DATABASE, damaged.LOG])
def test_nothing_is_acknowledged_into_a_file_that_was_deleted(name, data):
    with Store(data) as store:
        (data / name).unlink()
        with pytest.raises(StoreDamaged, match=f"{name}: it was removed"):
            store.append(span_rows(refund("new", 9)))


@pytest.mark.parametrize("name", ["missing", "empty", "lost log"])
def test_every_command_names_the_damage_and_its_remedy(name, data, stores, tmp_path):
    do, words, _ = DAMAGE[name]
    do(data, stores)
    before = contents(data)
    write_traces(tmp_path / "traces.json", refund("new", 9))
    for command in (
        ["findings", data],
        ["audit", data],
        ["forget", data, "--episode", "first"],
        ["import", "--data", data, tmp_path / "traces.json"],
        ["targets", "pause", "--data", data],
        ["targets", "list", "--data", data],
        ["store", "backup", data, tmp_path / "copy"],
    ):
        result = cli(*command)
        assert result.exit_code == 2, command
        assert re.search(f"{data / DATABASE}: .*{words}.*store repair", result.stderr), command
    assert contents(data) == before


@pytest.mark.parametrize("name", ["lost file", "older with no note", "bad batch"])
def test_a_reader_reports_the_part_that_it_lacks_and_judges_the_rest(name, data, stores, tmp_path):
    (tmp_path / "policy.yaml").write_text(POLICY)
    audit = ["audit", "-p", tmp_path / "policy.yaml", data, "--format", "json"]
    assert "store repair" not in cli(*audit).output  # which also fills the cache
    DAMAGE[name][0](data, stores)
    result = cli(*audit)
    assert (result.exit_code, "store repair" in result.stderr) == (1, True)
    if name != "bad batch":
        assert "store repair" in cli("findings", data, "--format", "html").stderr


def test_a_timeline_that_has_lost_rows_or_is_too_large_is_known_to_be_partial(data, monkeypatch):
    def timelines():
        with Snapshot(data) as snapshot:
            audit = stored.stored_audit(snapshot)
            shown = set(audit.raw_events_of(sorted(EVERY_EPISODE))["episode"])
            return shown, {note.split()[-1] for note in audit.notes if "only a part of its timeline" in note}

    assert timelines() == (EVERY_EPISODE, set())
    with Snapshot(data) as snapshot, monkeypatch.context() as patched:
        patched.setattr(stored, "TIMELINE_MEMORY", related.within(snapshot.database, 10**6, (), ["long"]).memory - 1)
        assert timelines()[1] == {"long"}
    files_of(data)[0].unlink()
    assert timelines() == (EVERY_EPISODE - {"first"}, {"first", "long"})


@pytest.mark.parametrize("name", DAMAGE)
def test_check_finds_the_damage_and_repair_keeps_all_that_is_sound(name, data, stores):
    do, words, survivors = DAMAGE[name]
    do(data, stores)
    before = contents(data)
    checked = cli("store", "check", data)
    assert (checked.exit_code, bool(re.search(words, checked.stdout)), contents(data)) == (1, True, before)

    said = repaired(data)
    assert episodes_in(data) == survivors
    assert ("No spans were lost" in said) == (survivors == EVERY_EPISODE)
    assert ("an earlier repair lost" in cli("store", "check", "--data", data).stdout) == (survivors != EVERY_EPISODE)
    after = contents(data)
    changed = {name for name, held in before.items() if held not in after.values()} - {"writer.lock"}
    assert changed <= (set() if name in damaged.OF_THE_DATABASE else {DATABASE, damaged.LOG})
    assert ("Nothing was changed" in repaired(data), contents(data)) == (True, after)


@pytest.mark.parametrize("name", ["halved", "older", "lost file"])
def test_a_repaired_store_is_judged_and_written_again(name, data, stores):
    do, _, survivors = DAMAGE[name]
    do(data, stores)
    repaired(data)
    with Stepped(data, POLICY, now=time.time_ns(), settle="0s") as live:
        live.send(refund("new", 9))
        found = set(live.findings()["episode"]) - {"long"}  # whose approval may be lost
    assert found == (survivors | {"first", "new"}) - {"long"}  # a finding outlives its spans
    assert cli("store", "check", data).exit_code == 0


def test_repair_names_the_episodes_that_lost_spans_and_they_do_not_pass_for_whole(data, tmp_path):
    files_of(data)[0].unlink()
    assert "lost 2 records of 2 traces, in 2 episodes.\n  episode first\n  episode long\n" in repaired(data)
    with Snapshot(data) as snapshot:
        assert repairs.damaged_episodes(snapshot.database, EVERY_EPISODE) == {"first", "long"}
    (tmp_path / "lax.yaml").write_text("rules: [{id: small, when: {tool: refund}, forbid: args.for == 'nobody'}]")
    assert cli("audit", "-p", tmp_path / "lax.yaml", data).exit_code == 2
    assert cli("findings", data, "--episode", "long").exit_code == 2
    with Stepped(data, POLICY, now=time.time_ns(), settle="0s") as live:
        live.send(refund("long", 8, at=1))
        found = live.findings(episode=["long"])
    assert len(found)
    assert (found["incomplete"] | (found["verdict"] == "unverifiable")).all()


def test_a_lost_trace_that_had_no_events_puts_no_episode_in_doubt(data):
    with Stepped(data, POLICY, now=time.time_ns()) as live:
        live.wait(301)
        live.send(span(trace=77, conversation=None))
    files_of(data)[-1].unlink()
    assert "lost 1 record of 1 trace, in 0 episodes" in repaired(data)
    with Snapshot(data) as snapshot:
        assert not repairs.damaged_episodes(snapshot.database, EVERY_EPISODE)


def test_when_the_lost_spans_are_unknown_the_episodes_that_were_going_on_are_in_doubt(data):
    (data / damaged.LOG).unlink()
    damaged.execute(data, "UPDATE traces SET arrived = arrived - 7200e9 WHERE first_batch = 1")
    assert "lost the spans of 1 commit (batch 3)" in repaired(data)
    with Stepped(data, POLICY, now=time.time_ns()) as live, live.store.reading() as database:
        live.send(refund("new", 9))
        assert repairs.damaged_episodes(database, ["first", "long", "new"]) == {"long"}
        live.send(refund("first", 10))
        assert repairs.damaged_episodes(database, ["first"]) == {"first"}


def test_a_database_lost_after_a_clean_stop_costs_no_span_and_no_verdict(data):
    with Stepped(data, POLICY, now=time.time_ns()) as live:
        before = comparable(live.findings())
    os.truncate(data / DATABASE, 0)
    assert "No spans were lost" in repaired(data)
    assert cli("findings", data).exit_code == 3
    with Stepped(data, POLICY, now=time.time_ns()) as live:
        live.wait(0)
        assert (comparable(live.findings()), len(before)) == (before, 3)


def test_an_older_database_under_the_latest_log_hides_no_loss(tmp_path):
    data = tmp_path / "data"
    with Stepped(tmp_path / "live", POLICY, now=time.time_ns() - 10**12) as live:
        live.send(refund("first", 1))
        live.wait(301)
        live.store.empty_log()
        shutil.copy(live.data / DATABASE, tmp_path / "older")
        live.send(*(refund("second", trace) for trace in range(2, 60)))
        live.wait(11)
        live.store.empty_log()
        live.accept(refund("tail", 99))
        shutil.copytree(live.data, data)
    shutil.copy(tmp_path / "older", data / DATABASE)
    said = repaired(data)
    assert "second" not in episodes_in(data)
    for words in ("The store lost the spans of", "cannot be relied on", "no trigger fires", "pause again"):
        assert words in said
    assert "store repair: lost the spans of" in cli("findings", data).output


def test_a_database_from_before_a_forget_is_known_to_be_older(data, tmp_path):
    with Store(data) as store:
        history.flush(store)
    shutil.copy(data / DATABASE, tmp_path / "older")
    assert cli("forget", data, "--episode", "first").exit_code == 0
    damaged.remove_database(data)
    shutil.copy(tmp_path / "older", data / DATABASE)
    said = repaired(data)
    for words in ("run every later `forget` again", "no trigger fires", "pause again"):
        assert words in said


def test_forget_says_that_damaged_files_may_hold_the_data(data):
    os.truncate(files_of(data)[0], 99)
    repaired(data)
    assert f"{data / 'damaged'} has damaged files" in cli("forget", data, "--episode", "first").stderr
    assert "first" not in stored_findings(data)["episode"]


@pytest.mark.parametrize("loss", ["all", "latest", "trigger_hits"])
def test_no_page_or_rollback_is_repeated_after_a_repair(loss, tmp_path, monkeypatch):
    policy, data = RULES + "triggers: [{id: page, do: [it, canary], storm: off}]", tmp_path / "data"
    targets = {"it": {"file": {"path": tmp_path / "pages"}}, "canary": {"argo_analysis": {"service": "agent"}}}
    with Acting(tmp_path, policy, **targets) as sidecar:
        sidecar.judge(sidecar.span(conversation="queued"))
        sidecar.store.empty_log()
        shutil.copy(data / DATABASE, tmp_path / "older")
        sidecar.judge(sidecar.span(conversation="later"))
        sidecar.deliver(1)
    if loss == "trigger_hits":
        damaged.zero_table(data, loss)
        damaged.zero_table(data, "findings")
    else:
        damaged.remove_database(data)
    if loss == "latest":
        shutil.copy(tmp_path / "older", data / DATABASE)
    monkeypatch.setattr(time, "time_ns", lambda: sidecar.now)
    assert "no trigger fires for the stored events" in repaired(data)
    with Acting(tmp_path, policy, **targets) as again:
        again.deliver(5)
        assert set(again.findings()["episode"]) == {"queued", "later"}
        assert again.statuses("canary").count("dry_run") == (2 if loss == "trigger_hits" else 0)
        again.judge(again.span(conversation="new"))
        again.deliver(1)
    pages = [json.loads(line)["data"] for line in (tmp_path / "pages").read_text().splitlines()]
    assert [page["findings"][0]["episode"] for page in pages if page["state"] == "firing"] == ["queued", "later", "new"]


class Killed(BaseException):
    pass


def test_a_repair_that_is_killed_at_any_move_is_finished_by_the_next(stores, tmp_path, monkeypatch):
    def copy_before(move):
        def moving(path, target):
            moments.append(shutil.copytree(data, tmp_path / f"moment {len(moments)}"))
            return move(path, target)

        return moving

    data, moments = shutil.copytree(stores / "whole", tmp_path / "data"), []
    damaged.zero_table(data, "users")
    os.truncate(files_of(data)[0], 99)
    with monkeypatch.context() as patched:
        patched.setattr(Path, "rename", copy_before(Path.rename))
        patched.setattr(Path, "replace", copy_before(Path.replace))
        repaired(data)
    assert len(moments) >= 4
    for moment in moments:
        with pytest.raises(StoreDamaged):
            Store(moment)
        assert "lost 2 records of 2 traces" in repaired(moment)
        assert (episodes_in(moment), len(stored_findings(moment))) == (EVERY_EPISODE - {"first"}, 3)


def test_repair_waits_for_no_sidecar_and_touches_nothing_that_is_not_its_to_mend(data, tmp_path):
    with Store(data):
        assert "stop it first" in cli("store", "repair", data).stderr
    damaged.execute(data, f"PRAGMA user_version = {migrations.FORMAT_VERSION + 1}")
    before = contents(tmp_path)
    for command in ("check", "repair"):
        for folder, words in ((data, "upgrade it"), (tmp_path, "not a store")):
            result = cli("store", command, folder)
            assert (result.exit_code, words in result.stderr) == (2, True)
    assert contents(tmp_path) == before


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
def test_a_repair_by_root_leaves_the_store_to_its_owner(data):
    damaged.remove_database(data)
    (data / KEY).write_text("")
    for path in (data, *data.rglob("*")):
        os.chown(path, 10001, 10001)
    repaired(data)
    assert {path.stat().st_uid for path in data.rglob("*")} == {10001}


@pytest.mark.parametrize(
    "change", ["body = substr(body, 1, 50) || zeroblob(50)", "time_ns = 'noon'", "episode = CAST(x'ff' AS TEXT)"]
)
def test_a_garbled_row_is_found_and_worked_out_again(change, data):
    damaged.execute(data, f"UPDATE findings SET {change} WHERE episode = 'second'")
    assert "the table `findings` has garbled rows" in cli("store", "check", data).stdout
    repaired(data)
    with Stepped(data, POLICY, now=time.time_ns()) as live:
        assert len(live.wait(0)) == 3


def test_rows_on_both_sides_of_damaged_pages_are_salvaged(tmp_path):
    Store(tmp_path).close()
    with closing(sqlite3.connect(tmp_path / DATABASE)) as database, database:
        rows = [(number, f"request {number:04}".ljust(900).encode()) for number in range(1, 401)]
        database.executemany("INSERT INTO forwards VALUES (?, 'span', 0, ?)", rows)
    held, lost = (tmp_path / DATABASE).read_bytes(), set()
    for number in (1, 100, 300):
        start = held.index(b"request %04d" % number) // 4096 * 4096
        lost |= set(map(int, re.findall(rb"request (\d{4})", held[start : start + 4096])))
        damaged.overwrite(tmp_path / DATABASE, start, bytes(4096))
    with closing(sqlite3.connect(tmp_path / "new", isolation_level=None)) as target:
        assert salvage.salvage(tmp_path, target).damaged_tables == {"forwards"}
        kept = target.execute("SELECT number, request FROM forwards").fetchall()
    assert kept == [row for row in rows if row[0] not in lost]


@pytest.mark.parametrize("version", [1, 2])
def test_a_store_of_an_earlier_format_is_checked_and_copied_as_it_is_and_can_be_repaired(version, tmp_path):
    data = shutil.copytree(KEPT / f"format-{version}" / "data", tmp_path / "data")
    before = {path: path.stat().st_mtime_ns for path in data.rglob("*")}
    assert f"in format {version})" in cli("store", "check", data).stdout
    assert {path: path.stat().st_mtime_ns for path in data.rglob("*")} == before
    assert cli("store", "backup", data, tmp_path / "copy").exit_code == 0
    assert f"in format {version})" in cli("store", "check", tmp_path / "copy").stdout
    damaged.zero_table(data, "users")
    assert "No spans were lost.\nRows were lost from these tables: users." in repaired(data)
    assert stored_rows(data).equals(stored_rows(tmp_path / "copy"))
    assert set(stored_findings(data)["id"]) == set(stored_findings(tmp_path / "copy")["id"])


def test_only_files_known_to_be_superseded_or_half_written_are_deleted(data, stores, monkeypatch):
    def crash(*_):
        raise Killed

    with Store(data) as store, monkeypatch.context() as patched, pytest.raises(Killed):
        patched.setattr(history, "swap", crash)
        history.flush(store)
    (data / "spans" / "0123456789abcdef.draft").write_bytes(b"PAR1")
    (data / "spans" / "mine.parquet").write_bytes(b"PAR1")
    assert len(list(data.glob("spans/*"))) == 5
    assert cli("store", "check", data).exit_code == 0
    with Store(data) as store:
        put_there = shutil.copy(files_of(data)[0], data / "spans" / "000000000077-00000000.parquet")
        assert history.sweep(store)
    listed = {path.name for path in files_of(stores / "whole")}
    assert {path.name for path in data.glob("spans/*")} == {*listed, "mine.parquet", put_there.name}


@pytest.mark.parametrize("database", ["missing", "older", "another store's"])
def test_files_that_a_merge_replaced_are_taken_in_once(database, data, stores, tmp_path):
    with Store(data) as store, pytest.MonkeyPatch.context() as patched:
        history.flush(store)
        patched.setattr(merging, "_FEWEST_TO_MERGE", 2)
        damaged.merge(store)
    assert len(files_of(data)) == 4
    damaged.remove_database(data)
    if database == "older":
        damaged.restore_older(data, stores)
    elif database == "another store's":
        with Store(tmp_path / "other") as other:
            for number in range(50, 55):
                other.append(span_rows(refund("other", number)))
        shutil.copy(other.folder / DATABASE, data)
        with pytest.raises(StoreDamaged, match="another store's"):
            Store(data)
    assert ("No spans were lost" in repaired(data)) == (database != "another store's")
    with Snapshot(data) as snapshot:
        assert len(episode_rows(snapshot, EVERY_EPISODE)) == 5


@pytest.mark.parametrize("left", ["a draft", "an empty file", "no tables"])
def test_a_crash_during_the_first_start_leaves_a_folder_that_is_taken(left, tmp_path):
    (tmp_path / "spans").mkdir()
    (tmp_path / "writer.lock").touch()
    (tmp_path / "readers.lock").touch()
    if left == "a draft":
        (tmp_path / f"{DATABASE}.draft").write_bytes(b"SQLite for")
        (tmp_path / KEY).write_text("a key that was put here beforehand")
    elif left == "an empty file":
        (tmp_path / DATABASE).touch()
    else:
        damaged.execute(tmp_path, "PRAGMA journal_mode = WAL")
    Store(tmp_path).close()
    assert cli("store", "check", tmp_path).exit_code == 0
