"""Fuzz one target with atheris, for a stretch of CPU time.

    python -m tests.fuzz.run traces --seconds 600

It goes on after a fault, keeps the smallest input of each kind in the folder's `faults/`, and exits 1 if there
was one. To make such an input a test, move it to tests/fuzz/inputs/TARGET/.
"""

import argparse
import importlib
import json
import os
import pkgutil
import random
import re
import sys
import time
import traceback
from pathlib import Path

import atheris

ROOT = str(Path(__file__).parents[2])
MOST_MEMORY_MB = 2048
MOST_SECONDS_AN_INPUT = 5  # of CPU time, so that a busy machine makes no fault
LONGEST_INPUT = {"traces": 32_768, "policy": 8192, "expression": 512}
LONGEST_TEXT = 1024
TOKEN = re.compile(r"'[^']*'|\w+\(|[\w.]+(?:\[[^]]*\][\w.]*)*|\W")
VALUE = re.compile(r"'[^']*'|\d.*|(args|result|lists|attributes|other|time|tool|text|null|true)\b.*")
OPERATORS = [" = ", " < ", " + ", " - ", " * ", " / ", " || ", " and ", " in ", " like "]
ODD_VALUES = [
    *(None, True, 0, -1, 0.5, 2**63, 10**40, 1e308, -1e-308, [], {}, [None], [[]], {"": None}),
    *("", " ", "*", "[", "\0", "\ud800", "é", "NaN", "1e999", "0s", "99999d", "{", "[REDACTED]", "'\"\\;--"),
]


def load_targets():
    with atheris.instrument_imports(include=["tracepolicy"], enable_loader_override=False):
        for name in ("model", "scan", "spans.formats", "policy", "policy.expressions", "events"):
            package = importlib.import_module(f"tracepolicy.{name}")
            for module in pkgutil.iter_modules(package.__path__):
                importlib.import_module(f"{package.__name__}.{module.name}")
        return importlib.import_module("tests.fuzz.targets").TARGETS


def slots(value):
    """Each (container, key) in a JSON value."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from slots(value[key])


def with_other_json(text, chooser):
    document = json.loads(text)
    places = list(slots(document))
    (container, key), (donor, donor_key) = chooser.choice(places), chooser.choice(places)
    value, action = container[key], chooser.randrange(4)
    if action == 0:
        del container[key]
    elif action == 1:
        container[key] = json.loads(json.dumps(donor[donor_key]))
    elif action == 2 and isinstance(value, str) and value.startswith(("{", "[")):
        container[key] = with_other_json(value, chooser)
    else:
        container[key] = chooser.choice(ODD_VALUES)
    return json.dumps(document)


def with_other_words(text, chooser, words):
    """Choose a replacement, mostly one that fits: a function for a function, and a value or a call for a value."""
    tokens = TOKEN.findall(text)
    at = chooser.randrange(len(tokens))
    functions, values = [word for word in words if word[1:].endswith("(")], list(filter(VALUE.fullmatch, words))
    if tokens[at] in functions:
        tokens[at] = chooser.choice(functions)
    elif VALUE.fullmatch(tokens[at]):
        operands = [tokens[at], *chooser.choices(values, k=chooser.choice([0, 0, 1, 1, 2]))]
        chooser.shuffle(operands)
        call = f"{chooser.choice(functions)}{', '.join(operands)})"
        tokens[at] = chooser.choice([chooser.choice(values), call, f"({chooser.choice(OPERATORS).join(operands)})"])
    else:
        tokens[at : at + chooser.randrange(3)] = [chooser.choice(words)]
    return "".join(tokens)


class Session:
    def __init__(self, name, target, seconds, folder, words):
        self.name, self.target, self.folder, self.words = name, target, folder, words
        self.started, self.seconds, self.runs, self.faults = time.process_time(), seconds, 0, {}

    def mutate(self, data, longest, seed):
        """Changed bytes rarely still parse, so half of the changes are to the structure."""
        chooser = random.Random(seed)
        try:
            if chooser.random() < 0.5:
                text = data.decode()
                is_json = text.startswith(("{", "["))
                text = with_other_json(text, chooser) if is_json else with_other_words(text, chooser, self.words)
                return text.encode()[:longest]
        except (ValueError, IndexError, RecursionError):
            pass
        return atheris.Mutate(data, longest)

    def run(self, data):
        before = time.process_time()
        try:
            self.target(data)
        except BaseException as error:  # a panic in Rust is no Exception
            if isinstance(error, KeyboardInterrupt):
                raise
            own = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.startswith(ROOT)]
            detail = re.sub(r"\W+", "-", str(error)[:24]) if "duckdb" in type(error).__module__ else ""
            self.keep(f"{type(error).__name__}-{Path(own[-1].filename).stem}-{own[-1].lineno}{detail}", data)
        self.runs += 1
        if time.process_time() - before > MOST_SECONDS_AN_INPUT:
            self.keep("slow", data)
        if (spent := time.process_time() - self.started) > self.seconds:
            sys.stdout.write(
                f"{self.name}: {self.runs:,} inputs in {spent:.0f} CPU-seconds, {len(self.faults)} faults\n"
            )
            sys.stdout.flush()
            os._exit(bool(self.faults))

    def keep(self, kind, data):
        if len(data) < self.faults.get(kind, sys.maxsize):
            self.faults[kind] = len(data)
            (self.folder / "faults" / kind).write_bytes(data)


def main():
    targets = load_targets()
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("target", choices=targets)
    parser.add_argument("--seconds", type=float, default=600, help="of CPU time")
    parser.add_argument("--folder", type=Path, default=Path(".fuzz_cache"), help="holds the corpus between runs")
    options = parser.parse_args()
    target = targets[options.target]
    from tests.fuzz.seeds import SEEDS
    from tracepolicy.policy.expressions.functions import NAMES

    folder, seeds = options.folder / options.target, SEEDS[options.target]()
    for name in ("corpus", "faults"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (folder / "corpus" / f"seed-{number}").write_bytes(seed)
    words = sorted({*TOKEN.findall(b" ".join(seeds[:20]).decode(errors="ignore")), *(f"{name}(" for name in NAMES)})
    session = Session(options.target, target, options.seconds, folder, words)
    longest = LONGEST_INPUT.get(options.target, LONGEST_TEXT)
    flags = [f"-max_len={longest}", f"-rss_limit_mb={MOST_MEMORY_MB}", "-timeout=600"]
    flags += [f"-artifact_prefix={folder}/faults/", "-len_control=0", "-report_slow_units=600"]
    atheris.Setup([sys.argv[0], str(folder / "corpus"), *flags], session.run, custom_mutator=session.mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
