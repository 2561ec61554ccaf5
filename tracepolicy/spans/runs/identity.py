"""This module names a run whose file gives it no id that can be relied on."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import PurePath
from typing import Any

# An id that a provider drew at random, or a time of day: no other run has the same history up to one of these.
_UNIQUE = re.compile(r'(?i)id": "([\w-]{16,80})"|"timestamp": "[^"]{10,12}\d\d:\d\d:\d\d\.\d')
_FEWEST_DISTINCT_CHARACTERS = 12


def key_of(entries: Iterable[Any], seen: Counter[str]) -> str:
    """Return a digest of a run's entries, up to the first of a model that sets the run apart from all others.

    So a run keeps its key as it grows, and a copy of it has the same key. Two trials of one task may begin alike, so a
    run with no such entry is named by all of its content, and by how often the file has had that content (`seen`).
    """
    digest = hashlib.sha256()
    for entry in entries:
        text = json.dumps(entry, sort_keys=True)
        digest.update(text.encode())
        if isinstance(entry, dict) and (entry.get("role") or entry.get("source")) in ("system", "developer", "user"):
            continue
        if any(not at[1] or len(set(at[1])) >= _FEWEST_DISTINCT_CHARACTERS for at in _UNIQUE.finditer(text)):
            return digest.hexdigest()
    key = digest.hexdigest()
    seen[key] += 1
    return hashlib.sha256(f"{key} {seen[key]}".encode()).hexdigest()


def episode_at(place: str, key: str) -> str:
    """Return an episode's id that leads a person to its file and line."""
    return f"{PurePath(place).name}#{key[:12]}"
