"""From what the user named to the units that there are to read."""

import os
from collections.abc import Hashable, Iterable

from tracepolicy.spans.files import File, find_files
from tracepolicy.spans.units import Unit

Source = str | os.PathLike[str]


def find_sources(sources: Iterable[Source], *, since: int | None = None, until: int | None = None) -> list[Unit]:
    """Each unit once, in the order named. Raises `InputError` for a source that is not there.

    `since` and `until` (nanoseconds) only spare the fetching of what lies far outside them. No row is filtered.
    """
    found: dict[Hashable, Unit] = {}
    for source in (os.fspath(each) for each in sources):
        for unit in find_files(source):
            key = unit.path if isinstance(unit, File) else unit
            if key not in found or (isinstance(unit, File) and unit.named):
                found[key] = unit
    return list(found.values())
