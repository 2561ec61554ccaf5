"""This module finds the selectors and expressions anywhere in a rule, a signal or a policy."""

from collections.abc import Iterator
from typing import TypeVar

from pydantic import BaseModel

from tracepolicy.policy.verbs.limit import Measure

T = TypeVar("T")


def parts(whole: object, kind: type[T]) -> Iterator[T]:
    """Yield every instance of `kind` in `whole`, at any depth."""
    if isinstance(whole, kind):
        yield whole
    if isinstance(whole, BaseModel):
        for name in type(whole).model_fields:
            yield from parts(getattr(whole, name), kind)
    elif isinstance(whole, Measure):
        yield from parts(whole.term, kind)
    elif isinstance(whole, tuple):
        for item in whole:
            yield from parts(item, kind)
