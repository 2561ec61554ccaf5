"""The work of reading a shell line, SQL or Python grows no faster than its length."""

import pytest

from tests.steps import bytes_taken, steps_taken
from tracepolicy.scan.commands import effects_of
from tracepolicy.scan.commands.marks import EXPANDED
from tracepolicy.scan.commands.python_code import read_python
from tracepolicy.scan.shell import commands
from tracepolicy.scan.statements import sql_tables, statements

LONG = {
    "and": lambda n: " && ".join(["make a"] * n),
    "redirected": lambda n: " && ".join(["make > a"] * n),
    "pipes": lambda n: " | ".join(["cat"] * n),
    "folders": lambda n: "cd a; " * n,
    "variables": lambda n: "".join(f"v{at}=a; (cd $v{at}); " for at in range(n)),
    "operands": lambda n: "rm " + "a " * n,
    "flags": lambda n: "git " + "-x a " * n + "status",
    "documents": lambda n: "cat <<E > a; ls\nx\nE\n" * n,
    "python": lambda n: "python - <<E\n" + "open(a + 'b')\n" * n + "E",
}
EXPLOSIVE = [
    "a=xx; " + "a=$a$a; " * 200,
    "for a in 1 2 3 4 5 6 7 8 9; do " * 15 + "ls; " + "done; " * 15,
    "".join(f"f{at}() {{ f{at + 1}; f{at + 1}; }}; " for at in range(18)) + "f0; ",
    "echo " + "{a,b}" * 200 + "; ",
    "echo 'sh a; sh a; sh a' > a; sh a; ",
    "sudo " * 500 + "ls; ",
    "echo " + "$(echo " * 500 + ")" * 500 + "; ",
    "find a b c d -exec " * 30 + "ls; ",
]


@pytest.mark.parametrize("read", [effects_of, commands])
@pytest.mark.parametrize("shape", LONG)
def test_four_times_the_line_is_about_four_times_the_work(read, shape):
    read(LONG[shape](2))  # loads the grammar and the table
    (_, short), (found, long) = (steps_taken(read, LONG[shape](n)) for n in (100, 400))
    assert long < 4.4 * short
    assert None not in getattr(found, "commands", found)


@pytest.mark.parametrize("start", EXPLOSIVE, ids=lambda line: line[:12])
def test_a_line_that_multiplies_its_work_is_cut_short_and_is_no_pass(start):
    effects_of("sudo find; echo; ls; rm")
    effects, steps = steps_taken(effects_of, start + "rm /a")
    assert steps < 5_000_000
    assert "/a" in effects.deletes or None in effects.deletes


COPYING = {
    "braces": "echo {" + "a," * 5000 + "}" + "b" * 10_000,
    "find": f"find {'a' * 10_000} -exec echo {'{}' * 5000} \\;",
    "xargs": f"echo {'a' * 10_000} | xargs -I % echo {'%' * 5000}",
}


@pytest.mark.parametrize("shape", COPYING)
def test_a_line_that_would_copy_a_word_thousands_of_times_is_no_pass(shape):
    effects_of("find; xargs; echo")
    effects, size = bytes_taken(effects_of, COPYING[shape])
    assert size < 10_000_000
    assert None in effects.deletes


def test_commands_that_hold_the_text_of_a_thousand_others_are_unknown():
    assert len(commands("a $(" * 30 + "b" + ")" * 30)) == 31
    assert commands("a $(" * 1000 + "b" + ")" * 1000) is None


def test_a_line_that_the_grammar_reads_again_for_each_token_is_no_pass():
    assert effects_of("cat <<E\n" + "$a " * 500 + "\nE\nrm /a").deletes == ["/a"]
    assert effects_of("cat <<E\n" + "$a \n" * 5000 + "\nE\nrm /a").deletes == ["/a"]
    assert effects_of("cat <<E\n" + "$a " * 5000 + "\nE\nrm /a").deletes == [None]


def test_a_line_is_followed_for_so_many_commands_and_keeps_what_was_found():
    assert effects_of("rm /a; " + "a=b; " * 20_000 + "rm /b").deletes == ["/a", None]


def test_python_that_would_build_huge_texts_could_do_anything():
    start = f"import os; os.remove('/a'); a = '{'a' * 4000}'\n"
    assert read_python(start + "b = f'{a}{a}'").scripts == []
    code = read_python(start + "b = [" + "a, " * 30 + "]\nc = f'" + "{b}" * 500 + "'")
    assert (code.deletes, code.scripts) == (["/a"], [EXPANDED])


LONG_SQL = {
    "with": lambda n: "with " + ", ".join(f"a{at} as (select 1 from t)" for at in range(n)) + " select 1",
    "union": lambda n: "with a as (select 1 from t) select 1" + " union select 1 from a" * n,
}
DOUBLING_SQL = {
    "date": lambda n: "select " + "date(" * n + "a" + ")" * n + " from t",
    "join": lambda n: "select 1 from t" + " join t" * n,
}


@pytest.mark.parametrize("shape", LONG_SQL)
def test_four_times_the_sql_is_about_four_times_the_work(shape):
    statements(LONG_SQL[shape](2))
    (_, short), (found, long) = (steps_taken(sql_tables, LONG_SQL[shape](n)) for n in (50, 200))
    assert long < 4.4 * short
    assert found == ["t"]


@pytest.mark.parametrize("shape", DOUBLING_SQL)
def test_sql_that_doubles_the_parsers_work_at_each_level_is_unknown(shape):
    assert sql_tables(DOUBLING_SQL[shape](6)) == ["t"]
    assert sql_tables(DOUBLING_SQL[shape](16)) is None
