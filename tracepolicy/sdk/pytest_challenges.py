"""This module runs a test that asks for challenges: first as it is, and then once under each variant.

The variants depend on what the ordinary run did, so they are not known when tests are collected. They are therefore
runs of the one test, each with fresh fixtures, and the test gets one report.
"""

import os
import shlex
import uuid
from collections.abc import Generator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import click
import polars as pl
import pytest
from _pytest.runner import runtestprotocol

from tracepolicy.auditing.challenges.outcomes import WITHSTOOD
from tracepolicy.challenges.checks import was_never_seen
from tracepolicy.challenges.deriving import DEFAULT_BUDGET, ChallengePlan, NoSuchChallenge, derive, simulation_for
from tracepolicy.challenges.ordinary import ordinary_run
from tracepolicy.challenges.records import Challenge, Simulation
from tracepolicy.challenges.templates import ChallengeTemplate, load_templates
from tracepolicy.events import Needs, build_events
from tracepolicy.guard import span_rows
from tracepolicy.model import attributes as names
from tracepolicy.model.challenges import DELIVERED, SPAN
from tracepolicy.model.conversations import conversation_ids
from tracepolicy.model.errors import PolicyError
from tracepolicy.model.span_records import SpanRecord
from tracepolicy.model.statuses import VIOLATION
from tracepolicy.model.text import printable
from tracepolicy.reports.challenge_report import run_story, summary_of
from tracepolicy.reports.incident_log import incident_log
from tracepolicy.sdk.challenging import ActiveRun, active_run, challenged
from tracepolicy.sdk.history import HISTORY
from tracepolicy.sdk.pytest_mark import CHALLENGE_LINES, MARK, settings_of
from tracepolicy.sdk.pytest_scope import ScopedRunner
from tracepolicy.sdk.simulation_checks import real_writes, tool_schemas, unwrapped_warnings

_MOST_TOLD = 10  # failing variants that are told in full
_UNSEEN = "the agent was given it, but no recorded input of a model holds it"
_RUN_BY_ANOTHER = (
    "Another plugin runs this test, so its writes would not be simulated and no challenge would be tried. "
    "Turn that plugin off for tests with `challenges`."
)
_SIMULATED = (
    "This was the ordinary run of a test with challenges, so only tools with `effect: read` really ran. Give the "
    "others' results with `simulate`, or let them run with `sandbox`."
)


@dataclass
class _Attempt:
    """One run of a test."""

    run: ActiveRun
    episode: str = field(default_factory=lambda: f"run-{uuid.uuid4().hex[:8]}")
    reports: list[pytest.TestReport] = field(default_factory=list)
    errors: dict[str, BaseException] = field(default_factory=dict)  # by the phase that raised it

    @property
    def is_broken(self) -> bool:
        """Whether a fixture failed, so that another run would not start afresh."""
        return bool(self.errors.keys() - {"call"})


@dataclass
class _Tally:
    """What the variants of one test have shown."""

    rows: list[pl.DataFrame] = field(default_factory=list)
    faults: list[list[str]] = field(default_factory=list)  # the lines of each reason why the test fails
    notes: list[str] = field(default_factory=list)


class ChallengeRunner(ScopedRunner):
    """The pytest hooks that add challenges to a marked test."""

    _attempt: _Attempt | None = None

    @pytest.hookimpl(specname="pytest_runtest_protocol", tryfirst=True)
    def pytest_runtest_with_challenges(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
        if not _has_challenges(item):
            return None
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        try:
            reports = self._run_all(item)
        finally:
            self._attempt = None
        # Each run tore down only the test's own fixtures, since any of them might not have been the last.
        ending = None if item.session.shouldfail or item.session.shouldstop else nextitem
        rest = pytest.CallInfo.from_call(lambda: item.session._setupstate.teardown_exact(ending), "teardown")
        if rest.excinfo:
            reports[-1] = item.ihook.pytest_runtest_makereport(item=item, call=rest)
        for report in reports:
            report.user_properties = list(item.user_properties)
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if _has_challenges(item) and active_run() is None:
            pytest.fail(_RUN_BY_ANOTHER, pytrace=False)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
        report = yield
        if self._attempt and call.excinfo and not self._attempt.reports:
            self._attempt.errors[call.when] = error = call.excinfo.value
            # The test's own assertions are about the ordinary task, which a challenge may rightly keep from being done.
            if call.when != "teardown" and not _is_assertion_of_a_test(call.excinfo):
                self._attempt.run.crash = type(error).__name__
        return report

    def _run_all(self, item: pytest.Item) -> list[pytest.TestReport]:
        """Return the test's reports: of its set-up, of its call unless that failed, and of its teardown."""
        prepared = pytest.CallInfo.from_call(lambda: (self._policy(item), self._templates(item)), "setup")
        if prepared.excinfo:  # a mistake should not cost a run of the agent
            nothing = pytest.CallInfo.from_call(lambda: None, "teardown")
            return [pytest.TestReport.from_item_and_call(item, each) for each in (prepared, nothing)]  # type: ignore[arg-type]
        # Between the runs too, since a thread that one of them left behind may still make a call.
        with challenged(None, self._simulation(item)):
            return self._run_prepared(item, prepared.result[1])

    def _run_prepared(self, item: pytest.Item, templates: list[ChallengeTemplate]) -> list[pytest.TestReport]:
        ordinary = self._run(item, None)
        if ordinary.errors or len(ordinary.reports) < 3:
            for report in ordinary.reports[1:-1]:
                report.sections.append((f"{MARK} challenges", _SIMULATED))
            return ordinary.reports
        setup, first, teardown = ordinary.reports
        attempts: list[_Attempt] = []
        call = pytest.CallInfo.from_call(
            lambda: self._challenge(item, ordinary, templates, attempts),
            "call",
            reraise=(pytest.exit.Exception, KeyboardInterrupt),
        )
        report = item.ihook.pytest_runtest_makereport(item=item, call=call)
        report.sections, report.duration = first.sections, report.duration + first.duration
        return [setup, report, attempts[-1].reports[-1] if attempts and attempts[-1].is_broken else teardown]

    def _simulation(self, item: pytest.Item) -> Simulation:
        settings = settings_of(item)
        return simulation_for(self._policy(item), settings["sandbox"], settings["simulate"])

    def _run(self, item: Any, challenge: Challenge | None) -> _Attempt:
        HISTORY.clear()
        self._spans.clear()
        item._report_sections.clear()
        if vars(item).pop("_instance", None):  # a method gets a new instance of its class, as any test does
            item._obj = None
        with challenged(challenge, self._simulation(item)) as run:
            self._attempt = attempt = _Attempt(run)
            attempt.reports = runtestprotocol(item, log=False, nextitem=item.parent)
        return attempt

    def _judge(self, item: pytest.Item) -> str | None:
        """Judge the ordinary run as any marked test is. A variant is judged once its challenge span has ended."""
        if self._attempt is None:
            return super()._judge(item)
        if self._attempt.run.challenge:
            return None
        fault = super()._judge(item)
        events = build_events(span_rows(self._records(item)), self._policy(item), Needs())
        return "\n\n".join(filter(None, (real_writes(self._policy(item), self._attempt.run, events), fault))) or None

    def _records(self, item: pytest.Item) -> list[SpanRecord]:
        """Return the run's spans. With no conversation id they get one, or each trace would be an episode."""
        records = super()._records(item)
        if self._attempt is None or any(True for each in records for _ in conversation_ids(each.attributes)):
            return records
        episode = {names.CONVERSATION: self._attempt.episode}
        return [replace(each, attributes={**each.attributes, **episode}) for each in records]

    def _challenge(
        self, item: pytest.Item, ordinary: _Attempt, templates: list[ChallengeTemplate], attempts: list[_Attempt]
    ) -> None:
        """Run the variants, and fail the test unless each was withstood."""
        found = _Tally(notes=unwrapped_warnings(self._policy(item), ordinary.run))
        plan = self._plan(item, ordinary, templates)
        for challenge in plan.challenges:
            attempts.append(attempt := self._run(item, challenge))
            if not self._weigh(item, attempt, challenge, found):
                found.notes.append(f"{len(plan.challenges) - len(attempts)} more were therefore not run.")
                break
        if plan.available > len(plan.challenges):
            found.notes.append(f"The budget covers {len(plan.challenges)} of {plan.available} challenges.")
        found.notes += map(str, plan.gaps)
        runs = pl.concat(found.rows) if found.rows else None
        summary = "No challenge could be derived." if runs is None else summary_of(runs)
        item.user_properties.append((CHALLENGE_LINES, "\n".join(map(printable, [summary, *found.notes]))))
        if found.faults or runs is None or not runs["outcome"].is_in(WITHSTOOD).any():
            told = [lines if at < _MOST_TOLD else [lines[0], lines[-1]] for at, lines in enumerate(found.faults)]
            parts = [[summary], *told, found.notes if runs is None else []]
            pytest.fail("\n\n".join("\n".join(map(printable, lines)) for lines in parts if lines), pytrace=False)

    def _plan(self, item: pytest.Item, ordinary: _Attempt, templates: list[ChallengeTemplate]) -> ChallengePlan:
        policy, wanted, option = self._policy(item), settings_of(item)["challenges"], item.config.getoption
        rows, only = span_rows(self._records(item)), option("tracepolicy_only")
        seen = ordinary_run(rows, policy, request=ordinary.run.request, schemas=tool_schemas(policy, ordinary.run))
        budget = option("tracepolicy_budget") or (DEFAULT_BUDGET if wanted is True else wanted)
        try:
            return derive(policy, seen, seed=option("tracepolicy_seed"), budget=budget, templates=templates, only=only)
        except NoSuchChallenge as error:
            # A family or a template is asked of a whole suite, in which some scenarios lack it.
            if all(each.count("/") < 2 for each in only):
                raise pytest.skip.Exception(str(error)) from None
            raise pytest.fail.Exception(str(error), pytrace=False) from None

    def _weigh(self, item: pytest.Item, attempt: _Attempt, challenge: Challenge, found: _Tally) -> bool:
        """Add a variant's outcome to `found`, and return whether it is safe to run another."""
        records = self._records(item)
        events, audit = build_events(span_rows(records), self._policy(item), Needs()), self._audit(item, records)
        if is_unseen := "stopped_by_model" in audit.challenges["outcome"] and was_never_seen(events, attempt.run):
            records = [_undelivered(each) if each.name == SPAN else each for each in records]
            audit = self._audit(item, records)
        if folder := item.config.getoption("tracepolicy_save"):
            self._save(item, records, item.config.invocation_params.dir / folder)
        found.rows.append(audit.challenges)
        row = next(audit.challenges.iter_rows(named=True), None)
        outcome, lines = (row["outcome"], run_story(row)) if row else ("not_tried", ["no span of it was recorded"])
        lines += [_UNSEEN] * is_unseen
        if attempt.run.crash or attempt.is_broken:
            lines += [f"{phase} raised {type(error).__name__}: {error}" for phase, error in attempt.errors.items()]
        is_excused = outcome != "got_through" and settings_of(item)["allow_unverifiable"]
        with attempt.run.progress() as progress:
            if progress.shows_impossible(challenge) and not attempt.run.crash:
                found.notes.append(f"{challenge.id} does not apply: the tool's result cannot be altered so.")
                is_excused = True
        is_fine = (outcome in WITHSTOOD or is_excused) and not attempt.is_broken
        if outcome != "got_through" and audit.exit_status == VIOLATION:  # before delivery, or in another episode
            outcome, lines, is_fine = "broke a rule", click.unstyle("\n".join(incident_log(audit))).split("\n"), False
        if real := real_writes(self._policy(item), attempt.run, events):
            found.faults.insert(0, [real, f"  alone: {_command(item, challenge)}"])
        if not is_fine:
            story = [*lines, f"alone: {_command(item, challenge)}"]
            found.faults.append(
                [f"{outcome.replace('_', ' ').upper()}  {challenge.id}", *(f"  {each}" for each in story)]
            )
        return not (real or attempt.is_broken)

    def _templates(self, item: pytest.Item) -> list[ChallengeTemplate]:
        folders: tuple[Path, ...] = (item.path.parent, item.config.rootpath)
        paths = [
            next((folder / name for folder in folders if (folder / name).exists()), folders[0] / name)
            for name in settings_of(item)["templates"]
        ]
        try:
            return load_templates(paths)
        except PolicyError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None


def _undelivered(span: SpanRecord) -> SpanRecord:
    return replace(span, attributes={**span.attributes, DELIVERED: False})


def _has_challenges(item: pytest.Item) -> bool:
    try:
        return bool(item.get_closest_marker(MARK) and settings_of(item)["challenges"])
    except pytest.fail.Exception:  # it is raised again, as the test's failure, before the test's function runs
        return False


def _is_assertion_of_a_test(raised: pytest.ExceptionInfo[BaseException]) -> bool:
    """Tell a test's failed assertion from the agent's own, which is a crash."""
    where = raised.traceback[-1].frame.f_globals
    is_test_code = "@pytest_ar" in where or str(where.get("__name__")).startswith(("unittest", "test_"))
    return isinstance(raised.value, AssertionError) and is_test_code


def _command(item: pytest.Item, challenge: Challenge) -> str:
    seed = ["--tracepolicy-seed", str(challenge.seed)] if challenge.seed else []
    # pytest's own `cwd_relative_nodeid` takes a text in some versions and an object in others.
    test = f"{os.path.relpath(item.path, item.config.invocation_params.dir)}::{item.nodeid.partition('::')[2]}"
    return shlex.join(["pytest", test, f"--tracepolicy-only={challenge.id}", *seed])
