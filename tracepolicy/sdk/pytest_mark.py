"""This module reads the settings of the `tracepolicy` mark on a test."""

from typing import Any

import pytest

MARK = "tracepolicy"


def settings_of(node: pytest.Item) -> dict[str, Any]:
    """Return a test's settings. Its own mark adds to those of its class and its module."""
    settings: dict[str, Any] = {"policy": None, "repeat": 1, "scenario": None, "allow_unverifiable": False}
    settings["strict"] = node.config.getoption("tracepolicy_strict")
    for mark in reversed(list(node.iter_markers(MARK))):
        if len(mark.args) > 1 or mark.kwargs.keys() - settings.keys():
            pytest.fail(f"{node.nodeid}: the {MARK} mark takes only {', '.join(settings)}", pytrace=False)
        settings |= dict(zip(["policy"], mark.args, strict=False)) | dict(mark.kwargs)
    if type(settings["repeat"]) is not int or settings["repeat"] < 1:
        pytest.fail(f"{node.nodeid}: `repeat` needs a whole number of 1 or more", pytrace=False)
    return settings
