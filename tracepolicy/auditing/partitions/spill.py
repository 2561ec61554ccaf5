"""This module writes rows to scratch files, and reads them back as partitions.

A run is one file of slices, each an Arrow stream. The hash of a row's key picks its slice. A partition is a range of
slices taken from every run, so it takes one read of each run.
"""

import logging
import shutil
import tempfile
import uuid
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import IO, Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tracepolicy.model.errors import Error
from tracepolicy.sql import ipc
from tracepolicy.sql.frames import numbered

Numbers = NDArray[np.int64]

# Measured: what judging a row takes at the peak, beyond its text, and how often that text is held.
_BYTES_A_ROW, _COPIES_OF_TEXT = 1500, 3


def weight(rows: pl.DataFrame) -> int:
    """Return about how many bytes of memory it takes to judge these rows."""
    return weight_of(len(rows), int(rows.estimated_size()))


def weight_of(rows: int, content_bytes: int) -> int:
    return _BYTES_A_ROW * rows + _COPIES_OF_TEXT * content_bytes


def slice_numbers(keys: pl.Series, slices: int, level: int = 0) -> Numbers:
    """Return the slice of each key. Each `level` hashes differently, so that a slice can be split again.

    It uses CRC-32, since Polars' own hash may differ between machines.
    """
    distinct, places = numbered(keys.fill_null(""))
    sums = np.fromiter(map(zlib.crc32, distinct.cast(pl.Binary).to_list()), np.uint64, len(distinct))
    mixed = (sums * np.uint64(0x9E3779B97F4A7C15 * (2 * level + 1) % 2**64)) >> np.uint64(32)
    numbers: Numbers = (mixed % np.uint64(slices)).astype(np.int64)[places.to_numpy()]
    return numbers


@dataclass(frozen=True)
class Scratch:
    """A temporary folder for one audit, on this machine or on shared storage."""

    address: str

    @staticmethod
    def under(parent: str | None) -> "Scratch":
        parent = parent and parent.removeprefix("file://")
        if parent and "://" in parent:
            return Scratch(f"{parent.rstrip('/')}/tracepolicy-{uuid.uuid4().hex}")
        with _explained(parent or tempfile.gettempdir()):
            return Scratch(str(Path(tempfile.mkdtemp(prefix="tracepolicy-", dir=parent)).absolute()))

    @contextmanager
    def open(self, name: str, mode: str) -> Iterator[IO[bytes]]:
        with _explained(self.address):
            if "://" in self.address:
                storage, path = self._remote()
                opened = storage.open(f"{path}/{name}", mode, cache_type="none")
            else:
                opened = Path(self.address, name).open(mode)  # noqa: SIM115
            with opened as file:
                yield file

    def remover(self) -> Callable[[], None]:
        """Return a function that deletes the folder.

        The storage driver is loaded now, since the function may be called as late as the interpreter's exit.
        """
        if "://" not in self.address:
            return partial(shutil.rmtree, self.address, ignore_errors=True)
        with _explained(self.address):
            return partial(_remove, *self._remote())

    def _remote(self) -> Any:
        import fsspec

        return fsspec.url_to_fs(self.address, use_listings_cache=False)


def _remove(storage: Any, path: str) -> None:
    try:
        if names := storage.find(path):
            storage.rm(names)
    except Exception as error:  # each driver has errors of its own
        logging.getLogger(__name__).warning("%s holds spans and could not be removed: %s", path, error)


@contextmanager
def _explained(address: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ImportError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        hint = "give --scratch a place with room for the input, which every worker can reach"
        raise Error(f"{address}: partitions cannot be kept here: {cause}; {hint}") from error


@dataclass(frozen=True)
class ScratchFile:
    """One scratch file, with the position and the weight of each of its slices."""

    name: str
    offsets: Numbers  # where each slice starts, and where the last ends
    weights: Numbers


def write_run(scratch: Scratch, rows: pl.DataFrame, numbers: Numbers, slices: int) -> ScratchFile:
    """Write rows to a new scratch file, each in the slice that `numbers` gives it.

    The name is new each time, so that a task that is run again cannot spoil what its first attempt wrote.
    """
    name, order = uuid.uuid4().hex, np.argsort(numbers.astype(np.uint32), kind="stable")
    bounds = np.searchsorted(numbers[order], np.arange(slices + 1))
    sizes, weights = np.zeros(slices + 1, np.int64), np.zeros(slices, np.int64)
    rows = rows.rechunk()
    with scratch.open(name, "wb") as file:
        for number in np.flatnonzero(np.diff(bounds)):
            own = rows[order[bounds[number] : bounds[number + 1]]]
            sizes[number + 1], weights[number] = file.write(ipc.pack(own)), weight(own)
    return ScratchFile(name, np.cumsum(sizes), weights)


@dataclass(frozen=True)
class Partition:
    """The slices from `first` to `last` of some runs."""

    scratch: Scratch
    first: int
    last: int
    weight: int
    extents: Sequence[tuple[str, Numbers]]  # each run's name, and the offsets of these slices

    def frames(self) -> Iterator[pl.DataFrame]:
        for name, offsets in self.extents:
            with self.scratch.open(name, "rb") as file:
                file.seek(int(offsets[0]))
                content = file.read(int(offsets[-1] - offsets[0]))
            bounds = np.unique(offsets - offsets[0]).tolist()
            yield from (ipc.unpack(content[start:end]) for start, end in pairwise(bounds))

    def read(self) -> pl.DataFrame:
        return pl.concat(self.frames(), rechunk=True)


def partitions(scratch: Scratch, runs: Sequence[ScratchFile], budget: int) -> list[Partition]:
    """Group the slices into as few partitions as fit the budget. A slice that is over it gets one to itself."""
    if not runs:
        return []
    weights, found, first = np.sum([run.weights for run in runs], axis=0), [], 0
    while first < len(weights):
        last = first + max(0, int(np.searchsorted(np.cumsum(weights[first:]), budget, side="right")) - 1)
        extents = [(run.name, run.offsets[first : last + 2]) for run in runs if run.weights[first : last + 1].any()]
        if extents:
            found.append(Partition(scratch, first, last, int(weights[first : last + 1].sum()), extents))
        first = last + 1
    return found
