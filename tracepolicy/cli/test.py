"""`tracepolicy test` runs the cases that stand beside a policy."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tracepolicy.cli.common import warn
from tracepolicy.cli.output import output_options, write_data, write_lines
from tracepolicy.cli.policy_options import NO_POLICY
from tracepolicy.model.errors import Diagnostic, PolicyError
from tracepolicy.model.statuses import exit_status
from tracepolicy.model.text import counted

if TYPE_CHECKING:
    from tracepolicy.authoring.suites import Suite
    from tracepolicy.reports.junit import JUnitCase

    _Results = tuple[list[str], list[JUnitCase]]  # the lines of text, and the test cases


@click.command(short_help="Run the cases that stand beside a policy.")
@click.option(
    "-p", "--policy", "named", multiple=True, metavar="POLICY", help="The same as a POLICIES argument. May be repeated."
)
@click.option(
    "--cases",
    "files",
    multiple=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="Run this case file, and not those beside the policy. May be repeated.",
)
@click.option("--strict", is_flag=True, help="Also fail if no case fires one of the policy's own rules.")
@click.option("--all", "everything", is_flag=True, help="List the cases that hold too.")
@output_options("text", "junit")
@click.argument("policies", nargs=-1)
@click.pass_context
def test(
    ctx: click.Context,
    named: tuple[str, ...],
    files: tuple[Path, ...],
    strict: bool,
    everything: bool,
    form: str,
    output: Path | None,
    policies: tuple[str, ...],
) -> None:
    """Run a policy's cases, and name the rules that no case fires.

    POLICIES are files, packs or folders. The cases of policy.yaml are in policy.cases.yaml and
    policy.*.cases.yaml.

    Exits with 2 for a mistake in a policy or a case file, once the other policies' cases have run; else 1 if a case
    fails or there is none; else 0.

    \b
    Example:
      tracepolicy test policy.yaml
    """
    from tracepolicy.authoring.case_files import case_paths
    from tracepolicy.authoring.suites import load_suites
    from tracepolicy.reports.junit import junit, with_properties
    from tracepolicy.reports.provenance import Provenance
    from tracepolicy.reports.text import section_lines

    if not named and not policies:
        raise click.UsageError(NO_POLICY)
    lines: list[str] = []
    checks: list[JUnitCase] = []
    mistakes: list[Diagnostic] = []
    references = dict(_references([*named, *policies]))
    suites: dict[str, Sequence[Suite]] = {}
    for reference, needs_cases in references.items():
        try:
            suites[reference] = load_suites(reference, files or case_paths(reference)) if needs_cases else []
            said, own = (
                _run(reference, suites[reference], files, strict, everything)
                if needs_cases
                else _load(reference, strict)
            )
        except PolicyError as error:
            if len(references) == 1:
                raise
            mistakes += error.diagnostics
            said, own = _broken(reference, error)
        lines += said
        checks += own
    provenance = Provenance.of_cases(suites)
    if form == "junit":
        write_data(with_properties(junit("cases", checks), provenance.facts()), output)
    else:
        write_lines([*section_lines([provenance.section()]), *lines], output)
    if mistakes:
        raise PolicyError(mistakes)
    ctx.exit(exit_status(failed=any(check.outcome not in ("passed", "skipped") for check in checks)))


def _run(
    reference: str, suites: Sequence["Suite"], files: Sequence[Path], strict: bool, everything: bool
) -> "_Results":
    from tracepolicy.authoring.case_files import case_path
    from tracepolicy.authoring.case_runs import run_cases, unfired_rules
    from tracepolicy.policy import load_policy
    from tracepolicy.reports.case_log import case_checks, case_log, conclusion
    from tracepolicy.reports.junit import JUnitCase
    from tracepolicy.reports.terminal import line

    lines: list[str] = []
    checks: list[JUnitCase] = []
    policy, results = suites[0].policy if suites else load_policy(reference), []
    for suite in suites:
        own = run_cases(suite.policy, suite.cases)
        lines += case_log(suite, own, everything=everything)
        checks += case_checks(reference, suite, own)
        results += own
    unfired = unfired_rules(policy, results)
    if not results:
        lines.append(line(f"{reference} has no cases; write some in {files[0] if files else case_path(reference)}"))
        checks.append(JUnitCase(reference, "failure", "it has no cases"))
    elif strict:
        checks += [JUnitCase(f"{reference}: {rule}", "failure", "no case fires this rule") for rule in unfired]
    passed = all(check.outcome == "passed" for check in checks)
    return [*lines, *conclusion(reference, results, unfired, passed=passed)], checks


def _load(reference: str, strict: bool) -> "_Results":
    """Load a folder's policy that has no cases. A team's own fails a strict run, since no case fires its rules."""
    from tracepolicy.policy import load_policy
    from tracepolicy.reports.junit import JUnitCase
    from tracepolicy.reports.terminal import line

    policy = load_policy(reference)
    fails = strict and policy.applies_to and policy.own_rules
    said = line(("violation", "FAILED") if fails else ("near_miss", "SKIPPED"), f"  {reference}: it has no cases")
    return [said], [JUnitCase(reference, "failure" if fails else "skipped", "it has no cases")]


def _broken(reference: str, error: PolicyError) -> "_Results":
    from tracepolicy.reports.junit import JUnitCase
    from tracepolicy.reports.terminal import line

    cause = f"{counted(len(error.diagnostics), 'mistake')}, so no case was run"
    said = line(("violation", "FAILED"), f"  {reference}: {cause}")
    return [said], [JUnitCase(reference, "error", cause, str(error).splitlines())]


def _references(arguments: Sequence[str]) -> Iterator[tuple[str, bool]]:
    """Yield each policy that the arguments stand for, and whether it must have cases. A folder's need not all."""
    from tracepolicy.authoring.case_files import policies_in, policies_without_cases, policy_of
    from tracepolicy.policy.folders import is_folder
    from tracepolicy.policy.sets import load_policies

    for folder in filter(is_folder, arguments):
        others = policies_without_cases(Path(folder))
        if not policies_in(Path(folder)):
            if others:
                load_policies(others)  # a mistake in one is the more pressing news
            warn(f"error: {folder} holds no policy with cases beside it")
            raise click.exceptions.Exit(exit_status(failed=True))
        yield from ((each, False) for each in others)
    for argument in arguments:
        found = policies_in(Path(argument)) if is_folder(argument) else [policy_of(argument)]
        yield from ((str(each), True) for each in found)
