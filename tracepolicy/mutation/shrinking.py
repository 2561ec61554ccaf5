"""This module makes an episode smaller, so that a probe holds only what it needs to kill its mutants."""

from collections.abc import Iterator
from itertools import groupby

from tracepolicy.mutation.candidate_values import Step
from tracepolicy.mutation.episode_generator import Steps

_OPTIONAL_KEYS = ("after", "at", "time", "lasts", "context", "episode", "trace", "error", "result", "args", "id")


def simpler_episodes(steps: Steps) -> Iterator[Steps]:
    """Yield versions of an episode with one step or key less.

    Equal steps in a row change together, and a key is also removed from all the steps at once.
    """
    start = 0
    for step, run in groupby(steps):
        count = len(list(run))
        before, after = steps[:start], steps[start + count :]
        yield from filter(None, (before + [step] * fewer + after for fewer in sorted({0, count // 2, count - 1})))
        yield from (before + [simpler] * count + after for simpler in _simpler_steps(step))
        start += count
    for key in _OPTIONAL_KEYS:
        if sum(key in step for step in steps) > 1:
            yield [{k: v for k, v in step.items() if k != key} for step in steps]
    yield [{k: v for k, v in step.items() if v != {}} for step in steps]


def _simpler_steps(step: Step) -> Iterator[Step]:
    for key in (key for key in _OPTIONAL_KEYS if key in step):
        yield {k: v for k, v in step.items() if k != key}
        if isinstance(fields := step[key], dict):
            yield from (step | {key: {k: v for k, v in fields.items() if k != name}} for name in fields)
