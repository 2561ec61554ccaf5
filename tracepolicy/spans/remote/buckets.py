"""This module lists and reads objects in S3, or in any other store that fsspec has a driver for."""

import io
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from tracepolicy.model.errors import InputError, Problem, nearest
from tracepolicy.spans.period import MARGIN, Period
from tracepolicy.spans.remote import TRACE_STORES
from tracepolicy.spans.streams import read_stream
from tracepolicy.spans.units import BytesRead, Item, Unit
from tracepolicy.support.durations import SECOND
from tracepolicy.support.globs import is_glob

_GROUP_BYTES, _GROUP_OBJECTS = 16 << 20, 256
_FETCHES_AT_ONCE = 16
_PACKAGES = {"s3": "s3fs", "s3a": "s3fs", "gs": "gcsfs", "gcs": "gcsfs"}
_PACKAGES |= dict.fromkeys(("az", "abfs", "abfss"), "adlfs")
_VERSIONS = ("ETag", "etag", "generation", "LastModified", "last_modified", "mtime")  # as each driver names it
_PARTITION = re.compile(r"(?:^|/)year=(\d{4})(?:/month=(\d\d?)(?:/day=(\d\d?)(?:/hour=(\d\d?))?)?)?(?=/|$)")
_METRICS_OBJECT = re.compile(r"metrics_[0-9a-f-]{9,36}\.(json|binpb)(\.gz|\.zst)?$")
_LOGS_OBJECT = re.compile(r"logs[^/]*$")


class Object(NamedTuple):
    """An object in a bucket, as a listing describes it."""

    key: str  # with its bucket
    size: int
    version: str = ""  # changes when the object is overwritten, if the store says


@dataclass(frozen=True)
class Objects:
    """A unit of reading that is one large object, or many small ones.

    The Collector writes an object for each batch, and each fetch is a wait, so small ones are fetched together.
    """

    scheme: str
    objects: tuple[Object, ...]
    named: bool = False

    @property
    def name(self) -> str:
        more = f" and {len(self.objects) - 1} more" if len(self.objects) > 1 else ""
        return self._url(self.objects[0]) + more

    @property
    def size(self) -> int:
        return sum(each.size for each in self.objects)

    def _url(self, stored: Object) -> str:
        return f"{self.scheme}://{stored.key}"

    def read(self) -> Iterator[Item]:
        try:
            store = _store(self.scheme)
            yield from self._streamed(store) if self.size > _GROUP_BYTES else self._fetched_together(store)
        except Exception as error:  # each driver has errors of its own
            yield Problem(self.name, _cause(error))

    def _streamed(self, store: Any) -> Iterator[Item]:
        (stored,) = self.objects
        with store.open(stored.key, "rb", block_size=_GROUP_BYTES) as stream:
            yield from read_stream(stream, self._url(stored), named=self.named)

    def _fetched_together(self, store: Any) -> Iterator[Item]:
        with ThreadPoolExecutor(_FETCHES_AT_ONCE) as pool:
            fetches = [pool.submit(store.cat_file, stored.key) for stored in self.objects]
            done = 0
            for stored, fetch in zip(self.objects, fetches, strict=True):
                if error := fetch.exception():
                    yield Problem(self._url(stored), _cause(error))
                else:
                    items = read_stream(io.BytesIO(fetch.result()), self._url(stored), named=self.named)
                    yield from (item for item in items if not isinstance(item, BytesRead))
                done += stored.size
                yield BytesRead(done)


def find_objects(url: str, period: Period, *, with_later_logs: bool = False) -> list[Unit]:
    """Return the units for an object, a folder or a glob. Raises `InputError` if there is none, or listing fails."""
    scheme, _, path = url.partition("://")
    path, period = path.rstrip("/"), period.widened(MARGIN)
    store = _store(scheme)
    try:
        if is_glob(path):
            entries = list(store.glob(path, detail=True).values())
        elif (entry := store.info(path))["type"] == "file":
            return [Objects(scheme, (_object(path, entry),), named=True)]
        else:
            entries = store.ls(path, detail=True)
        objects = set(_objects_among(store, entries, period))
        if with_later_logs and period.until is not None:
            later = _objects_among(store, entries, Period(period.until))
            objects.update(each for each in later if _LOGS_OBJECT.search(each.key))
    except Exception as error:
        raise InputError(f"{url}: {_cause(error)}") from error
    if not entries:
        raise InputError(f"{url}: no object is there")
    return [Objects(scheme, group) for group in _grouped(sorted(objects))]


def listing_start(units: Iterable[Unit], since: int) -> int:
    """Return the time before which `find_objects` passed folders over, which is 0 if none is named by its time."""
    keys = (each.key for unit in units if isinstance(unit, Objects) and not unit.named for each in unit.objects)
    return max(since - MARGIN, 0) if any(map(_times_of, keys)) else 0


def _store(scheme: str) -> Any:
    """Return a scheme's driver, which takes credentials, region and endpoint from its usual variables and files."""
    try:
        import fsspec

        return fsspec.filesystem(scheme, use_listings_cache=False)
    except (ImportError, ValueError, TypeError) as error:
        if store := nearest(scheme.partition("+")[0], TRACE_STORES):
            raise InputError(f"{scheme}:// is not read; did you mean {store}://?") from error
        if not isinstance(error, ImportError):
            raise InputError(f"{scheme}:// is not a kind of source that can be read ({error})") from error
        package = _PACKAGES.get(scheme, "fsspec")
        raise InputError(f"reading {scheme}:// needs a package that is missing: pip install '{package}'") from error


def _objects_among(store: Any, entries: Iterable[dict[str, Any]], period: Period) -> Iterator[Object]:
    """Yield the objects in and under these entries that may hold traces of the period.

    Folders outside the period are never listed, and those wholly inside it are listed in one go.
    """
    for entry in entries:
        key = entry["name"].rstrip("/")
        name, times = key.rpartition("/")[2], _times_of(key)
        if name.startswith(".") or (times and not period.overlaps(*times)):
            continue
        if entry["type"] != "directory":
            # An empty object only marks a folder, or the end of a job.
            if entry["size"] and not _METRICS_OBJECT.search(name):
                yield _object(key, entry)
        elif period == Period() or (times and (period.covers(*times) or "/hour=" in key)):
            yield from _objects_among(store, store.find(key, detail=True).values(), period)
        else:
            inside = (each for each in store.ls(key, detail=True) if each["name"].rstrip("/") != key)
            yield from _objects_among(store, inside, period)


def _object(key: str, entry: dict[str, Any]) -> Object:
    return Object(key, entry["size"], str(next(filter(None, map(entry.get, _VERSIONS)), "")))


def _times_of(key: str) -> tuple[int, int] | None:
    """Return the first and last time that a key's `year=/month=/day=/hour=` folders stand for."""
    if not (found := _PARTITION.search(key)):
        return None
    year, month, day, hour = found.groups()
    length = timedelta(hours=1) if hour else timedelta(days=1 if day else 31 if month else 366)
    try:
        start = datetime(int(year), int(month or 1), int(day or 1), int(hour or 0), tzinfo=UTC)
        return int(start.timestamp()) * SECOND, int((start + length).timestamp()) * SECOND
    except (ValueError, OverflowError):
        return None


def _grouped(objects: list[Object]) -> Iterator[tuple[Object, ...]]:
    group: list[Object] = []
    size = 0
    for stored in objects:
        if group and (size + stored.size > _GROUP_BYTES or len(group) == _GROUP_OBJECTS):
            yield tuple(group)
            group, size = [], 0
        group.append(stored)
        size += stored.size
    if group:
        yield tuple(group)


def _cause(error: BaseException) -> str:
    if isinstance(error, FileNotFoundError):
        return "no such bucket, folder or object"
    if isinstance(error, PermissionError):
        return f"access was refused ({error}); check the credentials"
    return str(error) or type(error).__name__
