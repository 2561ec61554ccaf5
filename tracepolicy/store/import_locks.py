"""This module makes imports take turns with each other, and with a sidecar that is starting.

The system releases these locks when a process dies.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from tracepolicy.store import layout
from tracepolicy.store.damage import explained
from tracepolicy.store.layout import StoreBusy
from tracepolicy.store.writer import Store

LOCKS = "import-locks"  # a folder
LONGEST_TURN_SECONDS = 600
LONGEST_QUEUING_SECONDS = 60  # short, so that the runs of a schedule do not pile up behind a long one
_TURN, _RUNNING = "turn.lock", "running.lock"
_POLL_SECONDS = 0.005


def _path(folder: Path, name: str) -> Path:
    (folder / LOCKS).mkdir(exist_ok=True)
    return folder / LOCKS / name


@contextmanager
def _held(folder: Path, name: str, seconds: float, cause: str) -> Iterator[None]:
    deadline = time.monotonic() + seconds
    with explained(folder):
        while not (held := layout.lock(_path(folder, name))):
            if time.monotonic() >= deadline:
                raise StoreBusy(f"{folder}: {cause}; try again when it is done")
            time.sleep(_POLL_SECONDS)
    with held:
        yield


@contextmanager
def turn(folder: Path) -> Iterator[None]:
    """Keep other imports from writing the store, or offering it a batch, until the block ends."""
    with _held(folder, _TURN, LONGEST_TURN_SECONDS, "another import has kept the store for too long"):
        yield


@contextmanager
def running(folder: Path, name: str) -> Iterator[None]:
    """Keep other imports of this name waiting until the block ends, and show a sidecar that one is under way."""
    with _held(folder, f"{name}.lock", LONGEST_QUEUING_SECONDS, "another import of these sources is still running"):
        _path(folder, _RUNNING).touch()
        with layout.lock(_path(folder, _RUNNING), shared=True) or nullcontext():
            try:
                yield
            finally:
                # Two of a name may overlap after this, which costs only time, since they take turns.
                _path(folder, f"{name}.lock").unlink(missing_ok=True)


def is_any_running(folder: Path) -> bool:
    with suppress(OSError):
        if not (held := layout.lock(folder / LOCKS / _RUNNING)):
            return True
        held.close()
    return False


def open_between_imports(folder: Path, clock: Callable[[], int] = time.time_ns) -> Store:
    """Open a store for writing. If an import is writing it, wait until that has stored its batch."""
    try:
        return Store(folder, clock)
    except StoreBusy:
        if not (folder / LOCKS).is_dir():
            raise
    with turn(folder):
        return Store(folder, clock)
