"""Measures of work that do not depend on the machine, or on what else it is doing."""

import sys
import tracemalloc

from tracepolicy.support.caches import clear_caches


def steps_taken(read, *arguments):
    """Return the result, and a count of the lines of Python that ran."""
    count = 0

    def trace(*_):
        nonlocal count
        count += 1
        return trace

    clear_caches()
    before = sys.gettrace()
    sys.settrace(trace)
    try:
        return read(*arguments), count
    finally:
        sys.settrace(before)


def bytes_taken(read, *arguments):
    """Return the result, and the most memory that Python held for it at one time."""
    tracemalloc.start()
    try:
        return read(*arguments), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
