"""This module describes what a command read, so that its report can name it. No description holds a credential."""

import hashlib
import importlib
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from urllib.parse import parse_qsl, urlencode, urlsplit

from tracepolicy.model.decisions import rfc3339
from tracepolicy.spans.files import LocalFile
from tracepolicy.spans.remote import TRACE_STORES
from tracepolicy.spans.units import Unit

InputKind = Literal["traces", "store", "query", "scores", "labels", "baseline", "cases"]
# Hashing reads the files a second time, so it is done only while that goes unnoticed.
MOST_HASHED_BYTES, _MOST_HASHED_FILES = 100_000_000, 2_000


@dataclass(frozen=True)
class DescribedInput:
    """One input as the user named it. What is not known, or would be costly to learn, is None."""

    kind: InputKind
    name: str
    files: int | None = None
    bytes: int | None = None
    sha256: str | None = None  # of the file, or of the sorted digests of several, each on a line
    read_at: str | None = None  # for a server, whose answer depends on when it is asked


def describe_sources(sources: Sequence[tuple[str, Sequence[Unit]]]) -> list[DescribedInput]:
    """Describe each source of traces from the units that were found for it."""
    local = [unit for _, units in sources for unit in units if isinstance(unit, LocalFile)]
    is_cheap = len(local) <= _MOST_HASHED_FILES and sum(each.size for each in local) <= MOST_HASHED_BYTES
    return [_describe(source, units, is_cheap) for source, units in sources]


def describe_file(kind: InputKind, file: str | os.PathLike[str]) -> DescribedInput:
    """Describe a file that is read beside the traces. A pipe has only its name, since it can be read only once."""
    if not os.path.isfile(file):  # noqa: PTH113 (never raises)
        return DescribedInput(kind, os.fspath(file))
    size = Path(file).stat().st_size
    return DescribedInput(kind, os.fspath(file), 1, size, _digest([Path(file)]) if size <= MOST_HASHED_BYTES else None)


def _describe(source: str, units: Sequence[Unit], is_cheap: bool) -> DescribedInput:
    size, files = sum(unit.size for unit in units), [unit for unit in units if isinstance(unit, LocalFile)]
    if not files:
        return DescribedInput("query", _address(source), bytes=size or None, read_at=rfc3339(time.time_ns()))
    paths = [each.path for each in files if each.path and (each.size or each.path.is_file())]
    if len(paths) < len(files):
        return DescribedInput("traces", files[0].name if source == "-" else source)
    return DescribedInput("traces", source, len(files), size, _digest(paths) if is_cheap else None)


def _digest(paths: Sequence[Path]) -> str | None:
    digests = []
    try:
        for path in paths:
            with path.open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    except OSError:  # which the reader reports
        return None
    if len(digests) == 1:
        return digests[0]
    return hashlib.sha256("".join(f"{each}\n" for each in sorted(digests)).encode()).hexdigest()


def _address(url: str) -> str:
    """Return a URL with no login, and with only those of its options that a trace store is known to select by."""
    from tracepolicy.spans.remote.http import without_secrets

    parts = urlsplit(url)
    kind = parts.scheme.partition("+")[0]
    # A plain web address with no path is asked which store it is.
    stores = [kind] if kind in TRACE_STORES else ["jaeger", "tempo"] * (not parts.path.strip("/"))
    known = {name for each in stores for name in importlib.import_module(f"tracepolicy.spans.remote.{each}").OPTIONS}
    options = urlencode([(name, value) for name, value in parse_qsl(parts.query) if name in (*known, "margin")])
    return without_secrets(url) + f"?{options}" * bool(options)
