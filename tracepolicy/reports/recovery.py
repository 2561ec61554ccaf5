"""This module words what `tracepolicy store` found and did."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from tracepolicy.model.text import counted
from tracepolicy.reports.terminal import line
from tracepolicy.store import layout
from tracepolicy.store.damage import remedy
from tracepolicy.store.recovery.checking import Checked
from tracepolicy.store.recovery.reconciling import Reconciled
from tracepolicy.store.recovery.repairing import Repaired
from tracepolicy.store.schema import TABLE_NAMES

_TARGET_TABLES = {"pauses", "changes", "change_requests"}


def check_lines(folder: Path, checked: Checked) -> Iterable[str]:
    earlier = [f"an earlier repair {loss}" for loss in checked.earlier_losses]
    return map(line, [*_verdict(folder, checked), *(f"note: {note}" for note in [*earlier, *_kept(folder)])])


def repair_lines(folder: Path, repaired: Repaired) -> Iterable[str]:
    if not repaired.damage:
        return [*check_lines(folder, repaired.result), "Nothing was changed."]
    found = [f"found: {problem}" for problem in repaired.damage]
    if not repaired.changes:
        return [*map(line, found), *check_lines(folder, repaired.result)]
    notes = (f"note: {note}" for note in [*_consequences(repaired.changes), *_kept(folder)])
    return map(line, [*found, *_losses(repaired.changes), *notes, *_verdict(folder, repaired.result)])


def backup_lines(destination: Path, copied: Checked) -> Iterable[str]:
    return [line(each) for each in (f"Copied {_contents(copied)} to {destination}.", *_log_faults(copied))]


def _contents(checked: Checked) -> str:
    files = counted(len(checked.files), "Parquet file")
    return f"{counted(checked.records, 'record')} ({files} and the database, in format {checked.format})"


def _verdict(folder: Path, checked: Checked) -> Iterator[str]:
    yield from (f"damaged: {problem}" for problem in checked.damage)
    yield from _log_faults(checked)
    if checked.damage:
        yield f"{folder} is damaged: {remedy(folder)}."
    elif checked.log.alterations:
        yield f"{folder} has an altered audit log, which no repair can undo. The rest is sound: {_contents(checked)}."
    else:
        yield f"{folder} is sound: {_contents(checked)}."


def _log_faults(checked: Checked) -> Iterator[str]:
    """Yield the first fault of each kind. `log verify` lists them all."""
    yield from (f"altered: the audit log: {each.cause}" for each in checked.log.alterations[:1])
    repaired = [each for each in checked.log.faults if each.is_repaired]
    yield from (f"note: the audit log is not whole: {each.cause}" for each in repaired[:1])


def _kept(folder: Path) -> Iterator[str]:
    if aside := layout.kept_aside(folder):
        yield f"{aside} keeps damaged files, which retention and `forget` do not reach; delete it when you are done"


def _losses(changes: Reconciled) -> Iterator[str]:
    yield from (f"The store {loss}." for loss in changes.span_losses)
    yield from (f"  episode {episode}" for episode in changes.lost_episodes)
    if not changes.span_losses:
        yield "No spans were lost."
    state = "findings, triage, silences, pages, deliveries, pauses, known bad versions and requests to forward"
    if changes.damaged_tables == TABLE_NAMES:
        yield f"The database's {state} cannot be relied on, and may all be lost."
    elif changes.damaged_tables:
        yield f"Rows were lost from these tables: {', '.join(sorted(changes.damaged_tables))}."
    elif changes.is_stale:
        yield f"The latest changes to {state} are lost."


def _consequences(changes: Reconciled) -> list[str]:
    adopted, skipped = changes.relisted.adopted, changes.skipped_deliveries
    records = counted(sum(file.count for file in adopted), "record")
    notes = {
        f"took in {counted(len(adopted), 'Parquet file')} that the database did not list, with {records}": adopted,
        f"the next `serve` judges {counted(changes.requeued, 'trace')} again": changes.requeued,
        "no trigger fires for the stored events, since it may have done so before: see `tracepolicy findings`": (
            changes.has_muted_history
        ),
        f"skipped as perhaps sent before, of the deliveries that were pending: {skipped:,}": skipped,
        "pause again any target that should be paused": changes.is_stale or changes.damaged_tables & _TARGET_TABLES,
        "start again any silence that should be active: see `tracepolicy log`": (
            changes.is_stale or "silences" in changes.damaged_tables
        ),
        "a finding that was lost comes back as open: `tracepolicy log` has its triage": (
            "findings" in changes.damaged_tables
        ),
        "the last good versions of policies may be lost, so the next `serve` needs files that load": (
            "policies" in changes.damaged_tables
        ),
        "if the database came from an older copy, run every later `forget` again": changes.is_stale,
        "the redaction key is not the one that made the stored tokens, so new tokens will not equal those": (
            changes.has_new_key
        ),
    }
    return [note for note, applies in notes.items() if applies]
