"""A glob with many stars is matched without backtracking, and means what its regular expression does."""

import random
import re

import pytest

from tracepolicy.scan.allowlist import Allowlist
from tracepolicy.support.globs import glob_pattern, matcher, matches


@pytest.mark.parametrize("path", [False, True])
def test_every_glob_agrees_with_its_pattern(path):
    dice, outcomes = random.Random(1), set()
    for _ in range(300):
        glob = "".join(dice.choices(["*", "*", "**", "**/", "/**", "a", "/", ".", "?", "[!a]", "("], k=6))
        test, pattern = matcher([glob], path=path), re.compile(glob_pattern(glob, path=path))
        for text in ("".join(dice.choices("aa//.(\n", k=dice.randrange(8))) for _ in range(20)):
            assert bool(test(text)) == bool(pattern.fullmatch(text)), (glob, text)
            outcomes.add(bool(test(text)))
    assert outcomes == {False, True}


def test_very_many_stars_are_matched():
    """Backtracking would never finish these."""
    assert not matches("*a" * 40 + "*b", "a" * 200)
    paths = Allowlist("paths", ["/tmp/*", "/**/a" * 40 + "/b"])
    assert [paths.allows(path) for path in ("/a" * 200, "/a" * 200 + "/b", "/tmp/x")] == [False, True, True]
