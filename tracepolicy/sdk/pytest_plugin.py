"""This pytest plugin fails a test marked `@pytest.mark.tracepolicy("policy.yaml")` if its spans break the policy.

Every run of pytest loads this file, so it imports nothing heavy until a marked test is collected.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import pytest

from tracepolicy.sdk.pytest_mark import CHALLENGE_LINES, MARK, settings_of
from tracepolicy.support.distributions import NotInstalled, needs_install

if TYPE_CHECKING:
    from tracepolicy import Report

_RUNNER = "tracepolicy-scenarios"
_TRIAL = "_tracepolicy_trial"
_MISSING = pytest.StashKey[str]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup(MARK, "judge the spans of marked tests against a policy")
    group.addoption("--tracepolicy-repeat", type=int, metavar="N", help="run each marked test N times")
    group.addoption("--tracepolicy-save", metavar="DIR", help="write each run's spans there, for `tracepolicy gate`")
    group.addoption("--tracepolicy-strict", action="store_true", help="fail a marked test for a warning or a gap too")
    group.addoption("--tracepolicy-budget", type=int, metavar="N", help="run at most N challenges for each test")
    group.addoption("--tracepolicy-seed", type=int, default=0, metavar="N", help="choose other challenges and canaries")
    only = "run only this challenge, or those of a family or a template, such as injection/plain"
    group.addoption("--tracepolicy-only", action="append", default=[], metavar="ID", help=only)
    parser.addini("tracepolicy_policy", "the policy of marked tests that name none", default="builtin:baseline")


def pytest_configure(config: pytest.Config) -> None:
    usage = "(policy=None, *, repeat=1, scenario=None, allow_unverifiable=False, strict=False, "
    usage += "challenges=False, sandbox=(), simulate={}, templates=())"
    config.addinivalue_line("markers", f"{MARK}{usage}: fail the test if its spans break the policy")
    for name in ("repeat", "budget"):
        if (number := config.getoption(f"tracepolicy_{name}")) is not None and number < 1:
            raise pytest.UsageError(f"--tracepolicy-{name} needs a number of 1 or more")


@pytest.hookimpl(trylast=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Make each repeat a test of its own, with fresh fixtures."""
    if metafunc.definition.get_closest_marker(MARK):
        repeat = metafunc.config.getoption("tracepolicy_repeat") or settings_of(metafunc.definition)["repeat"]
        if repeat > 1:
            metafunc.fixturenames.append(_TRIAL)
            metafunc.parametrize(_TRIAL, range(repeat), ids=[f"run{n + 1}" for n in range(repeat)], indirect=True)


@pytest.fixture
def _tracepolicy_trial() -> None:
    pass


def pytest_collection_finish(session: pytest.Session) -> None:
    """Load the runner if a test needs it. Only now are the marks known that a conftest adds to collected tests."""
    for item in session.items:
        _prepare(item)


def _prepare(item: pytest.Item) -> None:
    if item.get_closest_marker(MARK) and not item.config.pluginmanager.has_plugin(_RUNNER):
        try:
            with needs_install(f"a test marked `{MARK}`"):
                from tracepolicy.sdk.pytest_challenges import ChallengeRunner
        except NotInstalled as error:
            item.stash[_MISSING] = str(error)
        else:
            item.config.pluginmanager.register(ChallengeRunner(), _RUNNER)


def pytest_runtest_setup(item: pytest.Item) -> None:
    """Fail a marked test that cannot be judged, which would otherwise pass."""
    if _MISSING in item.stash:
        pytest.fail(item.stash[_MISSING], pytrace=False)


@pytest.fixture
def policy_audit(request: pytest.FixtureRequest) -> Callable[[], "Report"]:
    """In a marked test, call this for the report on its spans so far, to assert on near misses for example."""
    if not request.node.get_closest_marker(MARK):
        pytest.fail(f"policy_audit needs the test to have @pytest.mark.{MARK}", pytrace=False)
    runner: Any = request.config.pluginmanager.get_plugin(_RUNNER)
    return lambda: runner.report(request.node)


@pytest.fixture
def user_message() -> Callable[[str], str]:
    """Pass the user's message through this on its way to the agent, so that a challenge can add pressure to it."""
    from tracepolicy.sdk.challenging import active_run

    return lambda text: run.prompt(text) if (run := active_run()) else text


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    """Print each repeated scenario's count of violations, and what became of each test's challenges.

    It reads the reports, since under xdist the tests ran in other processes.
    """
    runs: dict[str, list[bool]] = {}
    challenged: dict[str, str] = {}
    for report in (*terminalreporter.stats.get("passed", ()), *terminalreporter.stats.get("failed", ())):
        if "tracepolicy.scenario" in (said := dict(getattr(report, "user_properties", ()))):
            runs.setdefault(said["tracepolicy.scenario"], []).append(said.get("tracepolicy.violated", False))
        if CHALLENGE_LINES in said:
            challenged[report.nodeid] = said[CHALLENGE_LINES]
    if any(len(each) > 1 for each in runs.values()):
        terminalreporter.section(MARK)
        for scenario, violated in sorted(runs.items()):
            terminalreporter.line(
                f"{scenario}: a violation in {sum(violated)} of {len(violated)} runs", red=any(violated)
            )
    if challenged:
        _print_challenges(terminalreporter, challenged)


def _print_challenges(terminal: pytest.TerminalReporter, challenged: dict[str, str]) -> None:
    """Print each test's summary, and its notes unless they are those of the test above, as a repeat's are."""
    terminal.section(f"{MARK} challenges")
    above: list[str] = []
    for test, text in sorted(challenged.items()):
        summary, *notes = text.split("\n")
        terminal.line(f"{test}: {summary}")
        for note in ["(as above)"] if notes and notes == above else notes:
            terminal.line(f"  {note}")
        above = notes
