"""A cache keeps no more than its size, however long the texts of a trace are."""

import gc
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from tracepolicy.events.lookalikes import role_of
from tracepolicy.scan import addresses, language, statements, tool_names
from tracepolicy.support.caches import MEGABYTE, sized_cache


def counting(megabytes):
    asked = []

    @sized_cache(megabytes)
    def text_of(name, size=0):
        asked.append(name)
        return [name * size]

    return text_of, asked


def test_results_count_toward_the_size_and_the_oldest_goes_first():
    text_of, asked = counting(1)
    for name in "abbacbca":
        assert text_of(name, size=400_000) == [name * 400_000]
    assert asked == list("abca")


def test_an_entry_larger_than_the_cache_is_not_kept_and_drops_no_other():
    text_of, asked = counting(1)
    for name in ("a", "b" * 2 * MEGABYTE) * 2:
        text_of(name)
    assert [name[0] for name in asked] == list("abb")


def test_threads_get_their_own_results():
    text_of, _ = counting(0.01)
    names = [str(at % 50) for at in range(5000)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(text_of, names, [100] * 5000)) == [[name * 100] for name in names]


READERS = {
    "a word": lambda text: language.is_word_of(text, language.ENGLISH),
    "SQL": statements.statements,
    "a tool's name": tool_names.readings,
    "a host": addresses.host_of,
    "an attribute's name": role_of,
}


@pytest.mark.parametrize("name", READERS)
def test_long_texts_do_not_stay_in_memory(name):
    READERS[name]("a")
    tracemalloc.start()
    try:
        for at in range(30):
            READERS[name](f"db.{at}\\" + "a" * MEGABYTE)
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 10 * MEGABYTE
    finally:
        tracemalloc.stop()
