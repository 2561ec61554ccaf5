"""A small store as a killed sidecar leaves it, and the ways in which the tests damage a copy of it."""

import os
import shutil
import sqlite3
import time
from contextlib import closing

from tests.sidecars import Stepped
from tests.support import call, decision
from tracepolicy.store import merging
from tracepolicy.store.layout import DATABASE, KEY, WRITER_LOCK

POLICY = "rules: [{id: approved, when: {tool: refund}, require_approval: {}}]"
LOG = f"{DATABASE}-wal"
EVERY_EPISODE = {"first", "long", "second", "tail"}


def refund(episode, trace, **options):
    return call("refund", {"for": episode}, conversation=episode, trace=trace, **options)


def make_stores(root):
    """Write `whole`, which has two Parquet files and a batch in the log, and `older`, an earlier state of it."""
    with Stepped(root / "live", POLICY, now=time.time_ns() - 10**12) as live:
        live.send(refund("first", 1), decision("refund", {"for": "long"}, conversation="long", trace=2, at=-5))
        live.wait(301)
        shutil.copytree(live.data, root / "killed early")
        live.store.empty_log()
        shutil.copytree(live.data, root / "older")
        live.send(refund("second", 3), refund("long", 4))
        live.wait(301)
        live.store.empty_log()
        live.send(refund("tail", 5))
        live.wait(11)
        shutil.copytree(live.data, root / "whole")
    return root


def merge(store):
    due = merging.next_merge(store, 10**18, 10**9)
    while due and due.step():
        pass


def files_of(folder):
    return sorted((folder / "spans").glob("*.parquet"))


def contents(folder):
    """The bytes of each file that holds data. SQLite's shared memory and an empty log do not."""
    found = {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    return {name: data for name, data in found.items() if data and not name.endswith("-shm")}


def fold_log(folder):
    with closing(sqlite3.connect(folder / DATABASE)) as database:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def overwrite(path, at, data):
    with path.open("r+b") as file:
        file.seek(at)
        file.write(data)


def zero_table(folder, table):
    fold_log(folder)
    with closing(sqlite3.connect(folder / DATABASE)) as database:
        (page,) = database.execute("SELECT rootpage FROM sqlite_schema WHERE name = ?", [table]).fetchone()
    overwrite(folder / DATABASE, (page - 1) * 4096, bytes(4096))


def execute(folder, statement):
    with closing(sqlite3.connect(folder / DATABASE)) as database:
        database.executescript(statement)


def remove_database(folder):
    for path in folder.glob(f"{DATABASE}*"):
        path.unlink()


def _halve(folder, _):
    fold_log(folder)
    os.truncate(folder / DATABASE, (folder / DATABASE).stat().st_size // 2)


def _zero(folder, _):
    fold_log(folder)
    overwrite(folder / DATABASE, 0, bytes((folder / DATABASE).stat().st_size))


def _foreign(folder, _):
    remove_database(folder)
    execute(folder, "CREATE TABLE recipes (name); PRAGMA user_version = 2")


def restore_older(folder, stores):
    remove_database(folder)
    shutil.copy(stores / "older" / DATABASE, folder)


def _older_with_no_note(folder, stores):
    restore_older(folder, stores)
    (folder / WRITER_LOCK).unlink()


def _stale_log(folder, stores):
    fold_log(folder)
    shutil.copy(stores / "killed early" / LOG, folder)


def _alter_name(folder, _):
    """Change the name of the program that wrote the file, which Parquet itself cannot notice."""
    path = files_of(folder)[0]
    overwrite(path, path.read_bytes().rindex(b"parquet-cpp"), b"banquet-cpp")


# Each has what does it, words of the error, and the episodes whose spans outlive it.
OF_THE_DATABASE = {
    "missing": (lambda folder, _: remove_database(folder), "it is missing", EVERY_EPISODE - {"tail"}),
    "empty": (lambda folder, _: os.truncate(folder / DATABASE, 0), "it is empty", EVERY_EPISODE - {"tail"}),
    "halved": (_halve, "malformed", EVERY_EPISODE - {"tail"}),
    "zeroed": (_zero, "not a database", EVERY_EPISODE - {"tail"}),
    "foreign": (_foreign, "not a tracepolicy database", EVERY_EPISODE - {"tail"}),
    "older": (restore_older, "it is an older copy", EVERY_EPISODE - {"tail"}),
    "older with no note": (_older_with_no_note, "an older copy", EVERY_EPISODE - {"tail"}),
    "lost log": (lambda folder, _: (folder / LOG).unlink(), "-wal file is lost", EVERY_EPISODE - {"tail"}),
    "stale log": (_stale_log, "-wal file is lost or stale", EVERY_EPISODE),
    "bad page": (lambda folder, _: zero_table(folder, "findings"), "corrupt|malformed", EVERY_EPISODE),
    "bad batch": (
        lambda folder, _: execute(folder, "UPDATE tail SET rows = substr(rows, 1, 900)"),
        "batch 3 cannot be read",
        EVERY_EPISODE - {"tail"},
    ),
}
OF_A_FILE = {
    "lost file": (lambda folder, _: files_of(folder)[0].unlink(), "it is missing", EVERY_EPISODE - {"first"}),
    "cut file": (lambda folder, _: os.truncate(files_of(folder)[0], 99), "has 99 bytes", EVERY_EPISODE - {"first"}),
    "altered file": (_alter_name, "checksum", EVERY_EPISODE - {"first"}),
}
OF_THE_KEY = {
    "lost key": (lambda folder, _: (folder / KEY).unlink(), "redaction.key: it is missing", EVERY_EPISODE),
    "empty key": (lambda folder, _: os.truncate(folder / KEY, 0), "redaction.key: it is empty", EVERY_EPISODE),
}
DAMAGE = OF_THE_DATABASE | OF_A_FILE | OF_THE_KEY
