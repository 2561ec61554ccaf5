"""This module measures the space that a store takes, and gives back what holds no data or can be worked out again."""

import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tracepolicy.store.layout import CACHE, DATABASE, LOG_SUFFIX, size_of
from tracepolicy.store.writer import Store

_BLOCK = 4096  # a file takes whole blocks
_PAGES_FREED_AT_ONCE = 1000


class DiskUse(NamedTuple):
    """A store's bytes, apart from its cache and the files that wait for a sweep."""

    data: int  # SQLite's pages that are in use, and the listed files
    free_pages: int
    log: int  # with the end of the database's file, which a checkpoint cuts off


def measure(store: Store) -> DiskUse:
    with store.reading() as database:
        data, free_pages, pages = database.execute(
            """
            SELECT (page_count - freelist_count) * page_size + (SELECT coalesce(sum(bytes + ?), 0) FROM files),
                   freelist_count * page_size, page_count * page_size
            FROM pragma_page_count, pragma_freelist_count, pragma_page_size
            """,
            [_BLOCK],
        ).fetchone()
    own, log = (size_of(store.folder / name) or 0 for name in (DATABASE, DATABASE + LOG_SUFFIX))
    return DiskUse(data, free_pages, log + max(0, own - pages))


def free_pages(store: Store) -> bool:
    """Cut some free pages off the database, and return whether any went. Its file shrinks at the next checkpoint."""
    before = measure(store).free_pages
    with store.transaction() as database:
        # Python takes one step of a statement that gives no columns, and each step frees one page.
        for _ in range(min(_PAGES_FREED_AT_ONCE, database.execute("PRAGMA freelist_count").fetchone()[0])):
            database.execute("PRAGMA incremental_vacuum(1)").fetchall()
    return measure(store).free_pages < before


class Cache:
    """The sizes of the folders in a store's cache. Other processes write there too, so `refresh` looks again."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder / CACHE
        self._sizes: dict[str, int] = {}

    @property
    def size(self) -> int:
        return sum(self._sizes.values())

    def refresh(self) -> None:
        self._sizes = {path.name: _size_of_folder(path) for path in self._folder.glob("*")}

    def leave_out(self, file_name: str) -> None:
        """Stop counting the folder of a file that was taken off the list, since the two go together."""
        self._sizes.pop(Path(file_name).stem, None)

    def drop_oldest(self) -> bool:
        """Delete the folder of the oldest file, and return whether there was one."""
        if (name := min(self._sizes, default=None)) is None:
            return False
        shutil.rmtree(self._folder / name, ignore_errors=True)
        del self._sizes[name]
        return True


def _size_of_folder(folder: Path) -> int:
    size = _BLOCK
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            size += _size_of_folder(Path(entry)) if entry.is_dir() else _BLOCK + entry.stat().st_size
    return size
