"""Every built-in entry of the table of programs is well formed, and no program has two."""

from collections import Counter

import msgspec
import pytest

from tracepolicy.scan.commands.table import builtin_texts, followed, names_in, parse_entry, read_program


def test_every_entry_loads_and_is_like_one_that_exists() -> None:
    for key, text in builtin_texts():
        try:
            entry = parse_entry(text)
        except Exception as error:
            pytest.fail(f"{key}: {error}")
        assert all(followed(each) is not None for each in entry.with_subcommands()), key


def test_each_program_has_one_entry_in_lower_case() -> None:
    names = Counter(name for key, _ in builtin_texts() for name in names_in(key))
    assert [name for name, count in names.items() if count > 1 or name != name.lower()] == []


@pytest.mark.parametrize(
    ("entry", "problem"),
    [
        ({"delete": "all"}, "unknown field `delete`"),
        ({"deletes": "everything"}, "`everything` names no words"),
        ({"harm": {"sadness": "weeps"}}, "sadness"),
        ({"when": [{"matches": {"1": "("}}]}, "not a regular expression"),
    ],
)
def test_a_wrong_entry_is_refused(entry: object, problem: str) -> None:
    with pytest.raises(msgspec.ValidationError, match=problem):
        read_program(entry)
