"""This module caches events beside a store's files, so that a later audit need not build them again.

Most episodes lie within one file. A file's cache holds the events of those episodes. It also holds the span rows of the
file's other traces, called shared, which are read like any other input. The store removes a file's cache with the file.
"""

import hashlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import polars as pl

from tracepolicy.auditing.partitions.building import EVENT_COUNTS, EVENT_FRAMES, build_part
from tracepolicy.auditing.partitions.spill import weight_of
from tracepolicy.auditing.partitions.workers import Workers
from tracepolicy.auditing.parts import PartitionTask
from tracepolicy.events import Events
from tracepolicy.events.evaluations import settings_of
from tracepolicy.events.inventory import with_inventory
from tracepolicy.events.pipeline import episodes_of
from tracepolicy.events.records import Records
from tracepolicy.events.schema import EVENTS, INVENTORY
from tracepolicy.model.errors import InputError, Problem
from tracepolicy.policy import Policy
from tracepolicy.spans.table import SCHEMA
from tracepolicy.sql.frames import no_values, side_by_side, with_series
from tracepolicy.store.snapshot import HistoryFile, Tail

_PACKAGE = Path(__file__).parents[2]
_MOST_ENTRIES = 6  # for each file, beside one for each further policy of an audit
Frames = dict[str, pl.DataFrame]


def file_weight(file: HistoryFile) -> int:
    """Return about how many bytes of memory it takes to judge a file of the store."""
    return weight_of(file.count, file.memory // 2)  # `memory` also counts 16 bytes for each text


def cut_store(
    workers: Workers, files: Sequence[HistoryFile], tail: Sequence[Tail], now: int, policies: int
) -> list["CachedFile"]:
    """Wrap each file with its shared traces: those that reach another file or the tail, directly or by an episode."""
    found = workers.map("Indexing", _cached_links, files, weight=sum(map(file_weight, files)))
    links = [each["links"] for each in found] + [_links(unit)["links"] for unit in tail]
    shared = _shared_traces(pl.concat(each.with_columns(unit=pl.lit(n, pl.Int32)) for n, each in enumerate(links)))
    return [
        CachedFile(
            file,
            each["links"]["trace"].filter(each["links"]["trace"].is_in(shared)).unique().sort(),
            max(each["ends"]["end"].filter(each["ends"]["end"] <= now), default=0),
            _MOST_ENTRIES + policies - 1,
        )
        for file, each in zip(files, found, strict=True)
    ]


def _shared_traces(links: pl.DataFrame) -> pl.Series:
    """Return the traces that are linked, through any chain of episodes and traces, to more than one unit."""

    def is_shared(name: str) -> pl.Expr:
        return (pl.col("unit").min() != pl.col("unit").max()).over(name)

    marked = links.with_columns(shared=is_shared("trace") | is_shared("episode"))
    while True:
        wider = marked.with_columns(pl.col("shared").any().over("trace")).with_columns(
            pl.col("shared").any().over("episode")
        )
        if wider["shared"].sum() == marked["shared"].sum():
            return marked["trace"].filter(marked["shared"]).implode()
        marked = wider


def _trace_keys(rows: pl.DataFrame) -> pl.Series:
    """Hash each row's trace id. All the log records that have no trace get the same key."""
    return rows["trace_id"].hash().alias("trace")


def _rows(unit: HistoryFile | Tail) -> pl.DataFrame:
    read = next(iter(unit.read()))  # a problem comes before any rows
    if isinstance(read, Problem):
        raise InputError(str(read))
    return read


def _links(unit: HistoryFile | Tail) -> Frames:
    """Return which trace is in which episode, as hashes, and the end times of the latest spans.

    The horizon is the latest end that is not in the future. So the last past end is kept, with all the future ones.
    """
    records = Records(_rows(unit))
    episodes = episodes_of(records, Policy.model_construct()).hash()
    ends = records.rows.filter(record="span").select("end").sort("end")
    past = ends["end"].search_sorted(time.time_ns())
    return {
        "links": _trace_keys(records.rows).to_frame().with_columns(episode=episodes).unique(),
        "ends": ends.slice(max(0, past - 1)),
    }


def _cached_links(file: HistoryFile) -> Frames:
    return _cached(file, ["links"], partial(_links, file))


@dataclass(frozen=True)
class CachedFile:
    """A file of the store that is read through its cache, in two halves.

    `read` gives the rows of its shared traces, to be grouped with other input. `load` gives the events of all its other
    traces, as a part of their own.
    """

    file: HistoryFile
    shared: pl.Series
    horizon: int
    most_entries: int

    @property
    def name(self) -> str:
        return self.file.name

    @property
    def size(self) -> int:
        return self.file.size if len(self.shared) else 0

    @property
    def weight(self) -> int:
        return file_weight(self.file)

    def read(self) -> Iterator[pl.DataFrame]:
        if len(self.shared):
            key: list[object] = ["shared", self._shared_digest]
            yield _cached(self.file, key, lambda: {"rows": self._own_rows(shared=True)}, self.most_entries)["rows"]

    def load(self, task: PartitionTask) -> tuple[Events, pl.DataFrame]:
        policy, needs = task.policy, task.needs
        key: list[object] = ["events", self._shared_digest, needs, policy.applies_to]
        if policy.signals:  # a signal's selector may read any of these
            key += [policy.signals, policy.tools, policy.programs, policy.lists, policy.trust]
        if needs.evaluations:
            key.append(settings_of(policy))
        frames = _cached(self.file, key, partial(self._built, task), self.most_entries)
        (counts,) = frames["counts"].rows(named=True)
        undecided = {int(number): count for number, count in json.loads(counts.pop("undecided")).items()}
        carried: dict[str, Any] = {name: frames[name] for name in EVENT_FRAMES} | counts
        carried["table"] = with_inventory(frames["table"], policy)
        # The folder's name is not cached, since a store may be moved or named by another path.
        carried |= {name: frames[name].with_columns(source=pl.lit(self.file.store)) for name in ("inputs", "suspects")}
        events = Events(**carried, undecided_signals=undecided)
        return events, self._own_rows(shared=False) if task.extract else pl.DataFrame(schema=SCHEMA)

    @property
    def _shared_digest(self) -> str:
        return hashlib.sha256(self.shared.to_numpy().tobytes()).hexdigest()

    def _own_rows(self, *, shared: bool) -> pl.DataFrame:
        rows = _rows(self.file)
        return rows.filter(_trace_keys(rows).is_in(self.shared.implode()) == shared)

    def _built(self, task: PartitionTask) -> Frames:
        events = build_part(self._own_rows(shared=False), task)
        counts = {name: getattr(events, name) for name in EVENT_COUNTS}
        counts["undecided"] = json.dumps(events.undecided_signals)
        # The inventory is no part of the key, so what it says is added at each load.
        texts = (name for name, kind in INVENTORY.items() if kind == pl.String)
        table = with_series(events.table, **dict.fromkeys(texts, no_values(len(events.table), pl.String())))
        frames = {name: getattr(events, name) for name in EVENT_FRAMES}
        return frames | {"table": table, "counts": pl.DataFrame([counts])}


@cache
def _code_version() -> str:
    """Return a hash of the whole package, so that any upgrade starts a new cache with no list of files to keep up."""
    digest = hashlib.sha256(pl.__version__.encode())
    for folder, folders, names in os.walk(_PACKAGE):
        folders[:] = sorted(set(folders) - {"__pycache__"})
        for name in sorted(names):
            digest.update(Path(folder, name).read_bytes())
    # Polars' hashes, which the links are, may differ between machines.
    return f"{digest.hexdigest()} {pl.Series(['probe']).hash().item()}"


def _cached(file: HistoryFile, key: list[object], make: Callable[[], Frames], most: int = _MOST_ENTRIES) -> Frames:
    """Return the frames that are cached for this file under `key`, or make and cache them.

    A cache that cannot be read is made again, and a failure to write one is ignored.
    """
    entry = file.cache / hashlib.sha256(repr([_code_version(), *key]).encode()).hexdigest()[:32]
    with suppress(OSError, ValueError, pl.exceptions.PolarsError):
        index = json.loads((entry / "index").read_text())
        frames = {name: _read(entry / f"{name}.parquet", *columns) for name, columns in index.items()}
        with suppress(OSError):
            entry.touch()
        return frames
    frames = make()
    with suppress(OSError, pl.exceptions.PolarsError):
        _write(entry, frames, most)
    return frames


def _read(path: Path, columns: list[str], empty: list[str]) -> pl.DataFrame:
    stored = pl.read_parquet(path, glob=False, hive_partitioning=False).rechunk()
    nothing = {kind: no_values(len(stored), kind) for kind in set(map(_kind_if_empty, empty))}
    return side_by_side(
        nothing[_kind_if_empty(name)].alias(name) if name in empty else stored[name] for name in columns
    )


def _kind_if_empty(name: str) -> pl.DataType:
    """Return the type that a column must have to be left out of the cache when it has no values."""
    return EVENTS.get(name, pl.String())


def _write(entry: Path, frames: Frames, most: int) -> None:
    entry.parent.mkdir(parents=True, exist_ok=True)
    draft, index = Path(tempfile.mkdtemp(dir=entry.parent)), {}
    try:
        for name, frame in frames.items():
            nulls = (each for each in frame if 0 < each.null_count() == len(frame))
            empty = [each.name for each in nulls if each.dtype == _kind_if_empty(each.name)]
            frame.drop(empty).write_parquet(draft / f"{name}.parquet", compression="lz4", statistics=False)
            index[name] = frame.columns, empty
        (draft / "index").write_text(json.dumps(index))
        shutil.rmtree(entry, ignore_errors=True)
        draft.rename(entry)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    for stale in sorted(entry.parent.iterdir(), key=lambda path: path.stat().st_mtime)[:-most]:
        shutil.rmtree(stale, ignore_errors=True)
