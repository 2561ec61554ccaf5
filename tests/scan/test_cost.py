"""The work of following a shell line grows no faster than its length."""

import sys

import pytest

from tracepolicy.scan.commands import effects_of
from tracepolicy.scan.shell import commands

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


def steps_taken(read, line):
    """Count the lines of Python that run."""
    count = 0

    def trace(*_):
        nonlocal count
        count += 1
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        return read.__wrapped__(line), count
    finally:
        sys.settrace(before)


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
