"""Fuzz for time: look for input whose cost grows faster than its length.

    python -m tests.fuzz.growth shell sql --seconds 600

It takes a seed, repeats a piece of it, and compares the CPU time at two lengths. It prints each place in the code at
which the time grew well past linear, with the input that showed it, and exits 1 if there was one.
"""

import argparse
import gc
import random
import re
import resource
import signal
import sys
from collections import Counter
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import tracepolicy
from tests.fuzz.seeds import SEEDS
from tests.fuzz.targets import TARGETS
from tracepolicy.support.caches import clear_caches

PACKAGE = str(Path(tracepolicy.__file__).parent)
LENGTHS = (125, 500, 2_000, 8_000, 32_000, 128_000, 512_000)  # of the repeated part, in bytes
MOST_GROWTH = 9  # from one length to the next, where linear is 4 and quadratic is 16
LEAST_GROWTH_TO_GO_ON = 5
LEAST_SECONDS = 0.5  # growth that a limit in the code ends before this time is no fault
ENOUGH_SECONDS = 0.015  # an input that took so long, and grew evenly, is grown no further
MOST_SECONDS = 2
SAMPLE_SECONDS = 0.01
TOKEN = re.compile(rb"\w+|[\xc0-\xff][\x80-\xbf]+|.", re.DOTALL)
CLOSERS = {b"(": b")", b"[": b"]", b"{": b"}"}
ODD_PIECES = [each.encode() for each in (*" \t\n\\\"'`.,;:@/-_*?%$#=<>(){}[]0aAé中\u0301", '\\"', "a.", "a ", "../")]
NUMBER = b"\xff"  # in a piece, this stands for the number of the repetition


class Shape(NamedTuple):
    """An input of any length: `start`, `opening` many times, `middle`, `closing` as many times, and `end`."""

    start: bytes
    opening: bytes
    middle: bytes
    closing: bytes
    end: bytes

    def grown(self, length):
        count = max(length // len(self.opening + self.closing), 1)
        opened = self.opening * count
        if NUMBER in self.opening:
            opened = b"".join(self.opening.replace(NUMBER, b"%04d" % at) for at in range(count * 3 // 4))
        return self.start + opened + self.middle + self.closing * count + self.end

    def __str__(self):
        nested = f" + {self.middle[:60]} + {self.closing[:60]} * n" if self.closing else ""
        return f"{self.start[-80:]} + {self.opening[:120]} * n{nested} + {self.end[:60]}"


def draw_shape(seed, chooser):
    """Choose what to repeat: a few tokens of the seed, odd characters, or both sides of a part, which nests it."""
    tokens = TOKEN.findall(seed)
    first = chooser.randrange(len(tokens))
    inner = last = after = min(first + chooser.choice([1, 1, 2, 3, 4, 6, chooser.randint(1, 40)]), len(tokens))
    if chooser.random() < 0.25:
        last = after = closer_of(tokens, inner - 1) or min(inner + chooser.randint(0, 5), len(tokens))
        after += chooser.choice([1, 1, 2, 3])
    cuts = (0, first, inner, last, after, None)
    shape = Shape(*(b"".join(tokens[begin:end]) for begin, end in pairwise(cuts)))
    if (draw := chooser.random()) < 0.3:
        pieces = chooser.choices([*ODD_PIECES, *tokens[:40]], k=chooser.choice([1, 1, 2, 3]))
        shape = shape._replace(start=shape.start + shape.opening, opening=b"".join(pieces))
    elif draw < 0.45:  # the same name again and again would be found in a cache
        shape = shape._replace(opening=re.sub(rb"\w+", rb"\g<0>" + NUMBER, shape.opening, count=1))
    if chooser.random() < 0.35:  # a pattern backtracks most where it fails at the very end
        odd = chooser.choice(ODD_PIECES)
        shape = shape._replace(end=chooser.choice([b"", odd, odd + shape.end]))
    return shape


def closer_of(tokens, at):
    """The position of the bracket that closes the one at this position, if that is one."""
    depth = 0
    for position in range(at, len(tokens)) if tokens[at] in CLOSERS else ():
        depth += (tokens[position] == tokens[at]) - (tokens[position] == CLOSERS[tokens[at]])
        if not depth:
            return position
    return None


class TooSlow(BaseException):
    """No `except Exception` in the code under test may catch this."""


class Run(NamedTuple):
    seconds: float
    place: str  # the line of tracepolicy at which most of the time was spent


def cpu_seconds():
    """While a timer is set, Linux advances `time.process_time` only every few milliseconds."""
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_utime + usage.ru_stime


def timed(target, data, most_seconds=MOST_SECONDS):
    """Run a target, and note where it is at each tick of CPU time. Python's `re` lets a signal in while it matches."""
    places = Counter()

    def sample(_, frame):
        while frame and not frame.f_code.co_filename.startswith(PACKAGE):
            frame = frame.f_back
        if frame:
            places[f"{frame.f_code.co_filename.removeprefix(PACKAGE)[1:]}:{frame.f_lineno}"] += 1
        if frame and cpu_seconds() - before > most_seconds:
            raise TooSlow

    clear_caches()
    gc.disable()  # a full collection takes as long as the heap is large, whatever the input
    signal.signal(signal.SIGPROF, sample)
    before = cpu_seconds()
    signal.setitimer(signal.ITIMER_PROF, SAMPLE_SECONDS, SAMPLE_SECONDS)
    try:
        with suppress(TooSlow):
            target(data)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        gc.enable()
    return Run(cpu_seconds() - before, max(places, key=places.get, default="?"))


def fault_in(target, shape, known=(), timed=timed):
    """Return the place and the words for growth well past linear, or None. A second pair of runs must confirm it."""
    short = timed(target, shape.grown(LENGTHS[0]))
    if short.seconds >= MOST_SECONDS:  # it may be exponential, or the target may have loaded something at first use
        short = timed(target, shape.grown(LENGTHS[0]))
        if short.seconds >= MOST_SECONDS:
            return short.place, f"over {MOST_SECONDS} s at {LENGTHS[0]:,} bytes"
    for before, length in pairwise(LENGTHS):
        long = timed(target, shape.grown(length))
        if long.seconds > max(MOST_GROWTH * short.seconds, LEAST_SECONDS) or long.seconds >= MOST_SECONDS:
            if long.place in known:
                return None
            short, long = (
                min(run, timed(target, shape.grown(size))) for run, size in ((short, before), (long, length))
            )
            if long.seconds > MOST_GROWTH * short.seconds or long.seconds >= MOST_SECONDS:
                return long.place, f"{short.seconds:.3f} s at {before:,} bytes, {long.seconds:.3f} s at {length:,}"
        is_even = long.seconds < LEAST_GROWTH_TO_GO_ON * short.seconds
        if is_even and (long.seconds > ENOUGH_SECONDS or length >= LENGTHS[-2]):
            return None
        short = long
    return None


def say(line):
    sys.stdout.write(f"{line}\n")
    sys.stdout.flush()


def fuzz(name, seconds, chooser, folder):
    """Fuzz one target, and return how many faults it had."""
    target, seeds, faults, shapes = TARGETS[name], SEEDS[name](), set(), 0
    for seed in seeds[:30]:  # loads what is loaded at first use
        target(seed)
    gc.freeze()
    started = cpu_seconds()
    while cpu_seconds() - started < seconds:
        shape, shapes = draw_shape(chooser.choice(seeds), chooser), shapes + 1
        try:
            fault = fault_in(target, shape, faults)
        except Exception as error:
            fault = type(error).__name__, str(error)[:100]
        if fault and fault[0] not in faults:
            faults.add(fault[0])
            (folder / name / "faults").mkdir(parents=True, exist_ok=True)
            (folder / name / "faults" / re.sub(r"\W", "-", fault[0])).write_bytes(shape.grown(LENGTHS[-2]))
            say(f"{name}: {fault[0]}: {fault[1]}\n    {shape}")
    say(f"{name}: {shapes:,} shapes in {seconds:.0f} CPU-seconds, {len(faults)} faults")
    return len(faults)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "targets", nargs="*", default=list(TARGETS), help=f"any of {', '.join(TARGETS)}; all by default"
    )
    parser.add_argument("--seconds", type=float, default=60, help="of CPU time, for each target")
    parser.add_argument("--seed", type=int, help="to draw the same shapes again")
    parser.add_argument("--folder", type=Path, default=Path(".fuzz_cache"), help="holds the inputs of faults")
    options = parser.parse_args()
    if unknown := set(options.targets) - set(TARGETS):
        parser.error(f"no such target: {', '.join(sorted(unknown))}")
    chooser = random.Random(options.seed)
    sys.exit(sum(fuzz(name, options.seconds, chooser, options.folder) for name in options.targets) > 0)


if __name__ == "__main__":
    main()
