"""This module writes the results of `tracepolicy test`, as text and as JUnit test cases."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal

import click

from tracepolicy.authoring.case_runs import CaseResult, Difference
from tracepolicy.authoring.suites import Suite
from tracepolicy.model.errors import Place
from tracepolicy.model.text import counted
from tracepolicy.reports.junit import JUnitCase
from tracepolicy.reports.terminal import Lines, line


def case_log(suite: Suite, results: Sequence[CaseResult], *, everything: bool = False) -> Lines:
    """Yield the lines for each case that failed, and with `everything` a line for each that held."""
    for result, places in zip(results, suite.step_places, strict=True):
        if result.holds:
            if everything:
                yield line(("good", "ok    "), result.case.name)
            continue
        yield line(("violation", "FAIL  "), ("strong", result.case.name))
        yield from _faults(result, places)
        yield ""


def _faults(result: CaseResult, places: Sequence[Place]) -> Lines:
    yield from (line(str(problem), indent=2) for problem in (*result.failures, *result.unmet))
    for each in result.differences:
        yield from _difference(each, places[each.step - 1], result.case.steps[each.step - 1].repeat)


def _difference(difference: Difference, place: Place, repeats: int) -> Lines:
    verdicts = Counter(each.verdict for each in difference.found)
    found = [
        verdict + (f" in {count} of {repeats} repeats" if repeats > 1 else "") for verdict, count in verdicts.items()
    ]
    yield line(f"{place.file}:{place.line}: step {difference.step}  ", ("faint", place.source_line.strip()), indent=2)
    yield line("expected  ", f"{difference.rule}: {difference.expected or 'no finding'}", indent=4)
    yield line("got       ", f"{difference.rule}: {', '.join(found) or 'no finding'}", indent=4)
    if difference.found:
        yield line(("faint", difference.found[0].message), indent=14)


def case_checks(name: str, suite: Suite, results: Sequence[CaseResult]) -> Iterator[JUnitCase]:
    """Yield a JUnit test case for each case."""
    for result, places in zip(results, suite.step_places, strict=True):
        details = [click.unstyle(text) for text in _faults(result, places)]
        outcome: Literal["passed", "failure"] = "passed" if result.holds else "failure"
        yield JUnitCase(f"{name}: {result.case.name}", outcome, details[0].strip() if details else "", details)


def conclusion(name: str, results: Sequence[CaseResult], unfired: Sequence[str], *, passed: bool) -> Lines:
    """Yield the last lines for one policy: the rules that no case fires, and how many cases held."""
    if unfired and results:
        yield line(("near_miss", "No case fires: "), ", ".join(unfired))
    held = sum(result.holds for result in results)
    label = ("good", "PASSED") if passed else ("violation", "FAILED")
    yield line(label, f"  {name}: {held:,} of {counted(len(results), 'case')} held")
