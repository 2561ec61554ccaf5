"""This module reads all of a store to find its damage, and changes nothing."""

import sqlite3
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from tracepolicy.model.errors import Problem
from tracepolicy.store import audit_log, index, inspection, layout, migrations, privacy, repairs, unlisted
from tracepolicy.store.contents import Unreadable, file_rows
from tracepolicy.store.damage import StoreDamaged, explained
from tracepolicy.store.layout import DATABASE, SPANS
from tracepolicy.store.log_verification import Verified, verify
from tracepolicy.store.recovery.garbled import first_garbled_table
from tracepolicy.store.segments import Segment


@dataclass
class Checked:
    """What a check found. The place of a problem is relative to the store's folder."""

    format: int | None = None
    records: int = 0
    files: list[Segment] = field(default_factory=list)
    strays: list[str] = field(default_factory=list)
    damage: list[Problem] = field(default_factory=list)
    earlier_losses: list[str] = field(default_factory=list)  # what repairs have reported, until it expires
    log: Verified = field(default_factory=Verified)  # its faults are not `damage`, since no repair can undo them

    @property
    def has_sound_database(self) -> bool:
        return not any(each.place == DATABASE or each.cause == inspection.STRAY for each in self.damage)


def check(folder: Path) -> Checked:
    """Check a store of any format, whether or not a sidecar is writing it."""
    layout.require_store(folder)
    with explained(folder), layout.lock_as_reader(folder):
        return examine(folder)


def examine(folder: Path) -> Checked:
    """Check a store without locking it. The caller keeps files from being deleted meanwhile."""
    # Reading with the log would leave SQLite's files in an idle store. If a writer turns up, it is read again.
    idle = _idle_state(folder)
    checked = _examine_database(folder, without_log=idle is not None)
    if idle is not None and _idle_state(folder) != idle:
        checked = _examine_database(folder, without_log=False)
    for name, listed in [*((file.name, file) for file in checked.files), *((name, None) for name in checked.strays)]:
        try:
            file_rows(folder / SPANS / name, listed)
        except Unreadable as error:
            checked.damage.append(Problem(f"{SPANS}/{name}", str(error)))
        else:
            if not listed and checked.format:
                checked.damage.append(Problem(f"{SPANS}/{name}", inspection.STRAY))
    return checked


def _idle_state(folder: Path) -> tuple[int, int] | None:
    """Return the database's size and time of change, or None if it is missing or may be open."""
    if inspection.is_in_use(folder) or not (folder / DATABASE).exists():
        return None
    status = (folder / DATABASE).stat()
    return status.st_size, status.st_mtime_ns


def _examine_database(folder: Path, *, without_log: bool) -> Checked:
    on_disk = unlisted.names_in(folder)
    try:
        with closing(inspection.open_database(folder, without_log=without_log)) as database, explained(folder):
            return examine_tables(database, folder, on_disk)
    except StoreDamaged as error:
        return Checked(strays=on_disk, damage=[error.problem, *filter(None, [privacy.key_damage(folder, {})])])


def examine_tables(database: sqlite3.Connection, folder: Path, on_disk: list[str]) -> Checked:
    """Check all but the Parquet files. Raises `StoreDamaged` if the database is corrupt."""
    inspection.require_sound_pages(database, folder, with_indexes=True)
    if table := first_garbled_table(database):
        raise StoreDamaged(folder, Problem(DATABASE, f"it is corrupt: the table `{table}` has garbled rows"))
    files = index.files(database)
    (in_tail,) = database.execute("SELECT total(count) FROM tail").fetchone()
    return Checked(
        format=migrations.format_of(database, folder),
        records=int(in_tail) + sum(file.count for file in files),
        files=files,
        strays=unlisted.classify(database, folder, on_disk)[1],
        damage=[*inspection.damaged_batches(database), *filter(None, [privacy.check_key(database, folder)])],
        earlier_losses=repairs.losses(database),
        log=verify(database) if audit_log.is_kept(database) else Verified(),
    )
