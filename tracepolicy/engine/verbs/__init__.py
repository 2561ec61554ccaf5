"""The verbs. Each is a function with the verb's name, in any file here: it judges one rule, and returns `OUTCOMES`."""

from collections.abc import Callable
from importlib import import_module
from inspect import getmembers, isfunction
from pkgutil import walk_packages

import polars as pl

from tracepolicy.engine.context import RuleContext
from tracepolicy.policy.models import VERBS

_FILES = [import_module(each.name) for each in walk_packages(__path__, f"{__name__}.")]
JUDGES: dict[str, Callable[[RuleContext], pl.DataFrame]] = {
    name: function
    for file in _FILES
    for name, function in getmembers(file, isfunction)
    if name in VERBS and function.__module__ == file.__name__
}
