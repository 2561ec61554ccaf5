"""This module keeps a little disk space in a file, so that a store can be opened after its disk has filled."""

import shutil
from contextlib import suppress
from pathlib import Path

from tracepolicy.store.damage import obstacle_in
from tracepolicy.store.layout import RESERVE, size_of

RESERVE_BYTES = 1 << 20
_ROOM_TO_SPARE = 16 * RESERVE_BYTES


def is_needed(folder: Path) -> bool:
    return shutil.disk_usage(folder).free < RESERVE_BYTES


def free(folder: Path) -> None:
    with suppress(OSError):
        (folder / RESERVE).unlink()


def free_if_needed(folder: Path) -> bool:
    """Give the space back if the disk is full, or a trial write shows that the quota is. Return whether it was."""
    if is_full := is_needed(folder) or obstacle_in(folder) is not None:
        free(folder)
    return is_full


def keep(folder: Path) -> None:
    """Take the space, if the disk has plenty."""
    path = folder / RESERVE
    if size_of(path) != RESERVE_BYTES and shutil.disk_usage(folder).free > _ROOM_TO_SPARE:
        try:
            path.write_bytes(bytes(RESERVE_BYTES))
        except OSError:
            free(folder)
