"""This package judges the verbs. Their functions are found by name, in any file here.

The function that has a verb's name judges one rule, and returns rows of `OUTCOMES`. A verb may also have a function
`explain_<verb>`, which returns the `seq` of each further event that decided a finding, and a function
`grounds_of_<verb>`, which returns rows of `GROUNDS`: what the verb found for each subject, even one that is fine.
"""

from collections.abc import Callable
from importlib import import_module
from inspect import getmembers, isfunction
from pkgutil import walk_packages

import polars as pl

from tracepolicy.engine.context import RuleContext
from tracepolicy.policy.models import VERBS

_FILES = [import_module(each.name) for each in walk_packages(__path__, f"{__name__}.")]
_FUNCTIONS = {
    name: function
    for file in _FILES
    for name, function in getmembers(file, isfunction)
    if function.__module__ == file.__name__
}
JUDGES: dict[str, Callable[[RuleContext], pl.DataFrame]] = {verb: _FUNCTIONS[verb] for verb in VERBS}
EXPLAINERS: dict[str, Callable[[RuleContext, int], list[int]]] = {
    verb: explain for verb in VERBS if (explain := _FUNCTIONS.get(f"explain_{verb}"))
}
GROUNDS_OF: dict[str, Callable[[RuleContext], pl.DataFrame]] = {
    verb: grounds for verb in VERBS if (grounds := _FUNCTIONS.get(f"grounds_of_{verb}"))
}
