"""This module copies traces from any source into a store, for `tracepolicy import`."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import polars as pl

from tracepolicy.auditing.traces import Traces
from tracepolicy.model.errors import InputError, Problem
from tracepolicy.spans import Spans, find_sources, read_batches
from tracepolicy.spans.formats.pages import unresolved
from tracepolicy.spans.units import Unit
from tracepolicy.store.importing import add_rows
from tracepolicy.store.snapshot import Snapshot, is_store
from tracepolicy.store.writer import Store, StoreBusy


@dataclass
class Imported:
    """The outcome of an import. It counts records, which are spans, span events and log records."""

    read: int = 0
    added: int = 0
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def counting(self, batches: Iterable[Spans]) -> Iterator[pl.DataFrame]:
        """Yield each batch's rows, and note its size, problems and notes on the way."""
        for batch in batches:
            self.read += len(batch.rows)
            self.problems += batch.problems
            self.notes += batch.notes
            yield batch.rows


def import_traces(traces: Traces, data: Path) -> Imported:
    """Add the records that the store lacks.

    The sources are found first, so that a mistyped one leaves no empty store behind.
    """
    stores = list(filter(is_store, traces.sources))
    if any(Path(folder).resolve() == data.resolve() for folder in stores):
        raise InputError(f"{data}: a store cannot be imported into itself")
    with ExitStack() as held:
        units: list[Unit] = [unit for folder in stores for unit in held.enter_context(Snapshot(folder)).units()]
        others = [source for source in traces.sources if source not in stores]
        units += find_sources(others, since=traces.since, until=traces.until)
        try:
            store = held.enter_context(Store(data))
        except StoreBusy as error:
            raise InputError(f"{error}; stop it first, or import into another folder and name both") from None
        done = Imported()
        batches = read_batches(units, traces.progress and partial(traces.progress, "Importing"))
        done.added = add_rows(store, done.counting(batches))
    done.problems = unresolved(done.problems)
    return done
