"""Python text is parsed rightly while other threads do the same."""

import time
from concurrent.futures import ThreadPoolExecutor

from tracepolicy.model.content import python_literal


class Garbage:
    """A cycle whose finalizer lets another thread run, in the middle of whatever set the collector off."""

    def __init__(self):
        self.cycle = self

    def __del__(self):
        time.sleep(0)


def test_threads_read_literals_at_the_same_time():
    value = [[{"key": ["x"] * 20}] * 20] * 3

    def read(_):
        Garbage()
        return python_literal(repr(value))

    with ThreadPoolExecutor(4) as pool:
        assert all(each == value for each in pool.map(read, range(100)))
