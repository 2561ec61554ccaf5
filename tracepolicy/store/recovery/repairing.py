"""This module repairs a store, in steps after any of which it can be interrupted and run again.

A sound database is mended in one transaction. A damaged one is never written: its rows are copied to a new file, which
takes its place only once it is whole.
"""

import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tracepolicy.model.errors import Problem
from tracepolicy.store import disk_reserve, inspection, layout, migrations, unlisted
from tracepolicy.store.connections import connect, drafting
from tracepolicy.store.damage import explained
from tracepolicy.store.layout import DAMAGED, DATABASE, READERS_LOCK, REPAIRED_DATABASE, SPANS, StoreBusy
from tracepolicy.store.recovery import salvage
from tracepolicy.store.recovery.aside import DamagedFiles
from tracepolicy.store.recovery.checking import Checked, examine
from tracepolicy.store.recovery.reconciling import Reconciled, reconcile
from tracepolicy.store.write_lock import WriteLock
from tracepolicy.support.files import sync

_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Repaired:
    """What a repair found and did, and the check of the store that it left."""

    damage: list[Problem]  # what was wrong
    changes: Reconciled | None  # None if nothing was, or if only an interrupted repair had to be finished
    result: Checked


def repair(folder: Path, on_wait: Callable[[str], None]) -> Repaired:
    """Rebuild a store from what is sound in it. A store with no damage is left as it is."""
    if not unlisted.names_in(folder):
        layout.require_store(folder)
    inspection.refuse_incomplete_backup(folder)
    with explained(folder), _exclusive_use(folder, on_wait):
        aside, damage = DamagedFiles(folder), []
        if (folder / REPAIRED_DATABASE).exists():
            damage.append(inspection.INTERRUPTED)
            _replace_database(folder, aside)
        if not (checked := examine(folder)).damage:
            return Repaired(damage, None, checked)
        disk_reserve.free_if_needed(folder)
        (folder / SPANS).mkdir(exist_ok=True)
        changes = _mend_in_place(folder, aside) if checked.has_sound_database else _rebuild(folder, aside)
        for name in changes.relisted.rejected:  # only now that their loss is on record
            aside.keep(folder / SPANS / name)
        if (folder / REPAIRED_DATABASE).exists():
            _replace_database(folder, aside)
        return Repaired([*damage, *checked.damage], changes, examine(folder))


@contextmanager
def _exclusive_use(folder: Path, on_wait: Callable[[str], None]) -> Iterator[None]:
    """Keep every writer and reader out of the store."""
    with ExitStack() as stack:
        try:
            stack.enter_context(layout.lock_as_writer(folder))
        except StoreBusy as error:
            raise StoreBusy(f"{error}; stop it first") from None
        if not (held := layout.lock(folder / READERS_LOCK)):
            on_wait("waiting for the commands that are reading the store")
            while not (held := layout.lock(folder / READERS_LOCK)):
                time.sleep(_POLL_SECONDS)
        stack.enter_context(held)
        stack.callback(_restore_owner, folder)
        stack.enter_context(stack.enter_context(closing(WriteLock(folder))).held())
        yield


def _restore_owner(folder: Path) -> None:
    """Give the folder's owner what root has made in it, or the sidecar could not write the repaired store."""
    owner = folder.stat()
    for path in [*folder.iterdir(), *(folder / DAMAGED).glob("*")] if os.geteuid() == 0 != owner.st_uid else ():
        if path.lstat().st_uid == 0 and path.name != "lost+found":
            with suppress(OSError):
                os.chown(path, owner.st_uid, owner.st_gid, follow_symlinks=False)


def _mend_in_place(folder: Path, aside: DamagedFiles) -> Reconciled:
    with closing(connect(folder)) as database:
        unlisted.supersede(database, unlisted.classify(database, folder, unlisted.names_in(folder))[0])
        migrations.upgrade(database, folder)
        return _reconcile(database, folder, salvage.WHOLE, aside)


def _rebuild(folder: Path, aside: DamagedFiles) -> Reconciled:
    try:
        with drafting(folder, REPAIRED_DATABASE) as database:
            return _reconcile(database, folder, salvage.salvage(folder, database), aside)
    except salvage.SchemaUnreadable:
        with drafting(folder, REPAIRED_DATABASE) as database:
            migrations.create(database)
            return _reconcile(database, folder, salvage.NOTHING, aside)


def _reconcile(
    database: sqlite3.Connection, folder: Path, salvaged: salvage.Salvaged, aside: DamagedFiles
) -> Reconciled:
    database.execute("PRAGMA temp_store = FILE")  # it keeps a row for every trace
    with database:
        database.execute("BEGIN IMMEDIATE")
        return reconcile(database, folder, salvaged, aside)


def _replace_database(folder: Path, aside: DamagedFiles) -> None:
    """Put the repaired database in place. Until the last step, its name makes every other command refuse the store."""
    for path in layout.database_files(folder / DATABASE):
        if path.name.endswith("-shm") or layout.size_of(path) == 0:  # these hold no data
            path.unlink(missing_ok=True)
        aside.keep(path)
    (folder / REPAIRED_DATABASE).replace(folder / DATABASE)
    sync(folder)
