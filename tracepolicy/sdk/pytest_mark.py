"""This module reads the settings of the `tracepolicy` mark on a test."""

import os
from collections.abc import Mapping
from typing import Any

import pytest

MARK = "tracepolicy"
CHALLENGE_LINES = "tracepolicy.challenges"  # the property of a test that says what became of its challenges


def settings_of(node: pytest.Item) -> dict[str, Any]:
    """Return a test's settings. Its own mark adds to those of its class and its module."""
    settings: dict[str, Any] = {"policy": None, "repeat": 1, "scenario": None, "allow_unverifiable": False}
    settings |= {"challenges": False, "sandbox": (), "simulate": {}, "templates": ()}
    settings["strict"] = node.config.getoption("tracepolicy_strict")
    for mark in reversed(list(node.iter_markers(MARK))):
        if len(mark.args) > 1 or mark.kwargs.keys() - settings.keys():
            pytest.fail(f"{node.nodeid}: the {MARK} mark takes only {', '.join(settings)}", pytrace=False)
        settings |= dict(zip(["policy"], mark.args, strict=False)) | dict(mark.kwargs)
    if type(settings["repeat"]) is not int or settings["repeat"] < 1:
        pytest.fail(f"{node.nodeid}: `repeat` needs a whole number of 1 or more", pytrace=False)
    return settings | _of_challenges(node, settings)


def _of_challenges(node: pytest.Item, settings: dict[str, Any]) -> dict[str, Any]:
    """Check the settings of challenges, and return those that take one value or several as lists."""
    if not isinstance(settings["challenges"], int) or settings["challenges"] < 0:
        pytest.fail(f"{node.nodeid}: `challenges` needs True, or the most variants to run", pytrace=False)
    if not isinstance(settings["simulate"], Mapping):
        pytest.fail(f"{node.nodeid}: `simulate` needs a mapping from tools to their results", pytrace=False)
    lists = {"sandbox": ["*"] * settings["sandbox"] if isinstance(settings["sandbox"], bool) else settings["sandbox"]}
    for name, given in (lists | {"templates": settings["templates"]}).items():
        lists[name] = list(given) if isinstance(given, list | tuple | set) else [given]
        if not all(isinstance(each, str if name == "sandbox" else str | os.PathLike) for each in lists[name]):
            pytest.fail(f"{node.nodeid}: `{name}` needs a name, or a list of names", pytrace=False)
    # Whoever gives it believes that writes are simulated.
    if settings["simulate"] and not settings["challenges"]:
        pytest.fail(f"{node.nodeid}: `simulate` needs `challenges`, without which every tool runs", pytrace=False)
    return lists
