"""A disk that cannot be written is named as the cause, and no two processes write or checkpoint at once."""

import errno
import fcntl
import os
import resource
import shutil
import sqlite3
import tempfile
from contextlib import contextmanager

import pytest
from click.testing import CliRunner

from tests.sidecar import damaged
from tests.sidecar.damaged import POLICY, contents, refund
from tests.sidecars import Stepped, serving
from tests.support import call, cli, span_rows, write_traces
from tracepolicy.cli import main
from tracepolicy.store import history, write_lock
from tracepolicy.store.damage import StoreFailure, explain
from tracepolicy.store.layout import DATABASE, RESERVE
from tracepolicy.store.recovery import checking
from tracepolicy.store.writer import Store, empty_log, side_transaction


@pytest.fixture
def data(tmp_path):
    with Store(tmp_path / "data") as store:
        store.append(span_rows(refund("a", 1), refund("b", 2)))
        history.flush(store)
    return tmp_path / "data"


@contextmanager
def files_limited_to(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("size", [1000, 40_000])
def test_a_command_that_cannot_write_blames_the_disk_and_loses_nothing(size, data, tmp_path):
    write_traces(tmp_path / "traces.json", call("read", {"text": os.urandom(50_000).hex()}))
    broken = shutil.copytree(data, tmp_path / "broken")
    damaged.zero_table(broken, "users")
    before = contents(broken)
    for command in (
        ["import", "--data", data, tmp_path / "traces.json"],
        ["import", "--data", tmp_path / "new", tmp_path / "traces.json"],
        ["forget", data, "--episode", "a"],
        ["store", "backup", data, tmp_path / "copy"],
        ["store", "repair", broken],
    ):
        with files_limited_to(size):
            result = cli(*command)
        assert (result.exit_code, f"error: {tmp_path}" in result.stderr) == (2, True), command
        assert "the limit on file sizes" in result.stderr, command
    assert "is sound: 2 records" in cli("store", "check", data).stdout
    assert contents(broken) == {name: held for name, held in before.items() if name != RESERVE}
    Store(tmp_path / "new").close()


def test_a_full_disk_that_polars_meets_is_no_fault_of_ours(data, monkeypatch):
    def write_too_much(*_):
        with files_limited_to(10):
            span_rows(refund("a", 1)).write_parquet(data / "too much")

    monkeypatch.setattr(checking, "check", write_too_much)
    result = CliRunner().invoke(main, ["store", "check", str(data)], env={"TRACEPOLICY_DEBUG": None})
    assert (result.exit_code, "File too large" in result.stderr, "fault" in result.stderr) == (2, True, False)


def test_a_store_is_read_where_sqlite_cannot_make_its_files(data):
    with files_limited_to(1000):
        result = cli("events", data)
    assert (result.exit_code, "refund" in result.stdout) == (0, True)


def test_a_transaction_that_finds_no_room_names_the_folder_and_the_cause(data):
    with Store(data) as store, store.reading() as database:
        database.execute("PRAGMA max_page_count = 1")
        with pytest.raises(StoreFailure, match=f"{data}: the disk is full"):
            store.append(span_rows(call("read", {"text": os.urandom(500_000).hex()})))


@pytest.mark.parametrize(
    ("number", "words"), [(errno.EDQUOT, "quota"), (errno.EROFS, "read-only"), (errno.EACCES, "permission is denied")]
)
def test_what_sqlite_does_not_tell_is_found_by_a_write(number, words, tmp_path, monkeypatch):
    def refuse(**_):
        raise OSError(number, os.strerror(number))

    with pytest.raises(sqlite3.OperationalError) as vague:
        sqlite3.connect(tmp_path / "no folder" / DATABASE)
    monkeypatch.setattr(tempfile, "TemporaryFile", refuse)  # permissions would not stop a test that runs as root
    assert words in str(explain(vague.value, tmp_path))


def test_on_a_full_disk_a_sidecar_starts_in_its_reserve_and_answers_503(data, tmp_path, monkeypatch):
    assert (data / RESERVE).stat().st_size
    with monkeypatch.context() as patched:
        full = shutil.disk_usage(data)._replace(free=0)
        patched.setattr(shutil, "disk_usage", lambda _: full)
        with serving(tmp_path, POLICY) as live:
            assert (live.post(b"{}").status, (data / RESERVE).exists()) == (503, False)
    Store(data).close()
    assert (data / RESERVE).exists()


def is_locked(folder):
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False


def test_every_write_and_checkpoint_holds_the_lock_that_keeps_clear_of_the_wal_reset_bug(data, monkeypatch):
    def connect(*arguments, real=sqlite3.connect, **options):
        database = real(*arguments, **options)
        database.set_trace_callback(watch)
        return database

    def watch(statement):
        if statement.lstrip().startswith(
            ("BEGIN IMMEDIATE", "COMMIT", "INSERT", "UPDATE", "DELETE", "PRAGMA wal_check")
        ):
            (locked if is_locked(data) else unlocked).append(statement)

    locked, unlocked = [], []
    monkeypatch.setattr(sqlite3, "connect", connect)
    with Stepped(data, POLICY) as live:
        live.send(refund("c", 3))
        assert cli("targets", "resume", "--data", data).exit_code == 0
    assert cli("forget", data, "--episode", "a").exit_code == 0
    assert (unlocked, "PRAGMA wal_checkpoint(TRUNCATE)" in locked) == ([], True)


def test_a_checkpoint_and_a_write_exclude_each_other(data, monkeypatch):
    monkeypatch.setattr(write_lock, "LONGEST_WAIT_SECONDS", 0)
    with Store(data) as store:
        with store.transaction(), pytest.raises(StoreFailure, match="another process has been writing"):
            empty_log(data)
        with side_transaction(data), pytest.raises(StoreFailure, match="another process has been writing"):
            store.empty_log()
        assert empty_log(data)
