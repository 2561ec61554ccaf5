"""This module decides what is in a sample, in the same way on every run and machine."""

import hashlib


def draw(episode: str, purpose: str = "") -> float:
    """Return a pseudo-random number in [0, 1) for an episode.

    It is the same on every run and machine, so a small sample lies within a larger one. Each `purpose` gives
    independent numbers.
    """
    digest = hashlib.sha256(f"{purpose}{episode}".encode()).digest()
    return (int.from_bytes(digest[:8]) >> 11) / 2**53
