"""Texts on which a pattern would backtrack. The work is inside `re`, where steps cannot be counted.

Each is so long that it takes a moment if it is read once, and minutes or hours if it is read again at each position.
"""

import fnmatch
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracepolicy.events.dialects.langchain import LANGCHAIN
from tracepolicy.events.dialects.shared.reprs import from_repr
from tracepolicy.events.signal_drafts import draft_signal
from tracepolicy.events.transcripts.copied_text import SeenResults
from tracepolicy.model.content import parse
from tracepolicy.scan.addresses import mailboxes
from tracepolicy.scan.commands import effects_of
from tracepolicy.support.globs import matcher, matches

MANY = 450_000
INTERRUPT = "Interrupt(value={'action_requests': [{'name': 'pay'}]}"

CASES = {
    "a type with underscores": (lambda: draft_signal("a", {"type": "a_" * 50 + "!"})["span"], "name = 'a'"),
    "backslashes in a message": (lambda: SeenResults().announce(["\\" * 4 * MANY], []), None),
    "a repr that is cut in a string": (lambda: from_repr('A(b="' + '\\"' * MANY), None),
    "recipients that are cut in a name": (lambda: mailboxes('a@b.test, "' + '\\"' * MANY)[0], ("a@b.test", True)),
    "a fraction's zeros": (lambda: parse("0.5" + "0" * 2 * MANY).value, Decimal("0.5")),
    "interrupts with no id": (
        lambda: len(list(LANGCHAIN.readers[0].read(f"{INTERRUPT}, id='a'" + INTERRUPT * 100_000))),
        1,
    ),
    "the flags of tar": (lambda: effects_of(f"tar {'c' * 2 * MANY}1 a").writes, []),
    "a name": (lambda: matches("*a*b", "a" * 4 * MANY), False),
    "a path": (lambda: bool(matcher(["**a**b"], path=True)("a" * 100_000)), False),
}


@pytest.mark.parametrize("case", CASES)
def test_a_long_text_is_read_once(case):
    read, expected = CASES[case]
    assert read() == expected


@given(st.text("ab/*?", max_size=8), st.text("ab/", max_size=10))
def test_a_glob_that_never_backtracks_matches_as_the_standard_librarys_does(glob, name):
    assert matches(glob, name) == fnmatch.fnmatchcase(name, glob)


@pytest.mark.parametrize(("ending", "expected"), [("a/b/c.pem", True), ("a/b/c.txt", False), ("b/c.pem", False)])
def test_a_long_path_matches_as_a_short_one_does(ending, expected):
    test = matcher(["**/a/**/*.pem", "**/a/*/c.pem"], path=True)
    assert [bool(test("/x" * count + f"/{ending}")) for count in (1, 1000)] == [expected] * 2
