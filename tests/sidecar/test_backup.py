"""`store backup` and `store check` beside a sidecar that is writing."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.sidecar.damaged import POLICY, contents, files_of, merge, refund
from tests.sidecars import Stepped, stored_rows
from tests.support import cli, span_rows, write_traces
from tracepolicy.store import history
from tracepolicy.store.layout import KEY, StoreError
from tracepolicy.store.recovery import backup
from tracepolicy.store.writer import Store


def traces_in(folder):
    return sorted(int(each, 16) for each in stored_rows(folder)["trace_id"])


@pytest.fixture
def data(tmp_path):
    with Store(tmp_path / "data") as store:
        for number in (1, 2):
            store.append(span_rows(refund("a", number)))
            history.flush(store)
    return tmp_path / "data"


def test_a_backup_is_of_one_moment_though_its_files_are_merged_and_expire_meanwhile(tmp_path, monkeypatch):
    def copy_after_upkeep(source, copy, real=backup._copy):
        live.accept(refund("late", 99))
        for _ in range(3):
            live.wait(86_400)
        real(source, copy)

    with Stepped(tmp_path / "data", POLICY, retention="1d") as live:
        for number in (1, 2, 3):
            live.wait(301)
            live.send(refund("a", number))
        monkeypatch.setattr(backup, "_copy", copy_after_upkeep)
        assert "Copied 3 records (2 Parquet files" in cli("store", "backup", live.data, tmp_path / "copy").stdout
        assert 1 not in traces_in(live.data)
    assert (cli("store", "check", tmp_path / "copy").exit_code, traces_in(tmp_path / "copy")) == (0, [1, 2, 3])
    assert (tmp_path / "copy" / KEY).read_bytes() == (live.data / KEY).read_bytes()
    assert (tmp_path / "copy" / KEY).stat().st_mode & 0o077 == 0
    with Stepped(tmp_path / "copy", POLICY, now=live.now) as restored:
        assert len(restored.findings()) == 3


def test_check_and_backup_see_no_damage_in_a_store_that_is_being_written(tmp_path):
    def write():
        while not done.is_set() and len(written) < 100:
            store.append(span_rows(refund("a", len(written) + 1)))
            written.append(len(written) + 1)
            history.flush(store)
            merge(store)
            history.sweep(store)

    done, written = threading.Event(), []
    with Store(tmp_path / "data") as store, ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write)
        try:
            for attempt in range(4):
                copy, acknowledged = tmp_path / str(attempt), len(written)
                assert "is sound" in cli("store", "check", store.folder).stdout
                assert cli("store", "backup", "--data", store.folder, copy).exit_code == 0
                assert (held := traces_in(copy)) == list(range(1, max(acknowledged, len(held)) + 1))
        finally:
            done.set()
    assert writing.result() is None


def test_a_backup_that_was_killed_is_refused_until_it_is_made_again(data, tmp_path, monkeypatch):
    def copy_and_be_killed(*arguments, real=backup._copy):
        real(*arguments)
        shutil.copytree(tmp_path / "copy", tmp_path / "killed", dirs_exist_ok=True)

    with monkeypatch.context() as patched:
        patched.setattr(backup, "_copy", copy_and_be_killed)
        cli("store", "backup", data, tmp_path / "copy")
    for command in (["store", "check"], ["store", "repair"], ["audit"], ["findings"]):
        result = cli(*command, tmp_path / "killed")
        assert (result.exit_code, "this backup is incomplete" in result.stderr) == (2, True)
    with pytest.raises(StoreError, match="incomplete"):
        Store(tmp_path / "killed")
    assert cli("store", "backup", data, tmp_path / "killed").exit_code == 0
    assert traces_in(tmp_path / "killed") == [1, 2]


def test_an_empty_path_is_not_taken_for_the_current_folder_or_the_default(data, tmp_path, monkeypatch):
    write_traces(tmp_path / "traces.json", refund("a", 3))
    (here := tmp_path / "here").mkdir()
    monkeypatch.chdir(here)
    for command in (
        ["store", "backup", data, ""],
        ["store", "repair", ""],
        ["import", "--data", "", tmp_path / "traces.json"],
        ["forget", "--data", "", "--episode", "a"],
        ["targets", "pause", "--data", ""],
    ):
        result = cli(*command)
        assert (result.exit_code, "it is empty; name a folder" in result.stderr) == (2, True), command
    assert not any(here.iterdir())


def test_a_backup_overwrites_nothing_and_copies_no_damage(data, tmp_path):
    cli("store", "backup", data, tmp_path / "copy")
    before = contents(tmp_path)
    for destination, words in ((tmp_path / "copy", "exists already"), (data / "copy", "inside its store")):
        result = cli("store", "backup", data, destination)
        assert (result.exit_code, words in result.stderr, contents(tmp_path)) == (2, True, before)
    path = files_of(data)[1]
    path.write_bytes(path.read_bytes()[::-1])
    result = cli("store", "backup", data, tmp_path / "other")
    assert (result.exit_code, f"{path}: it cannot be read" in result.stderr, files_of(tmp_path / "other")) == (
        2,
        True,
        [],
    )
