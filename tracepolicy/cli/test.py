"""`tracepolicy test` runs the cases that stand beside a policy."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from tracepolicy.cli.output import output_options, write_data, write_lines


@click.command(short_help="Run the cases that stand beside a policy.")
@click.option("-p", "--policy", "named", multiple=True, help="The same as a POLICIES argument.")
@click.option(
    "--cases",
    "files",
    multiple=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="Run this case file, and not those beside the policy.",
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

    Exits with 1 if a case fails or there is none; 2 for a mistake in a policy or a case file; else 0.

    \b
    Example:
      tracepolicy test policy.yaml
    """
    from tracepolicy.authoring.case_files import case_path, case_paths, load_suite
    from tracepolicy.authoring.case_runs import run_cases, unfired_rules
    from tracepolicy.policy import load_policy
    from tracepolicy.reports.case_log import case_checks, case_log, conclusion
    from tracepolicy.reports.junit import JUnitCase, junit
    from tracepolicy.reports.terminal import line

    if not named and not policies:
        raise click.UsageError("Name a policy, such as policy.yaml.")
    lines: list[str] = []
    checks: list[JUnitCase] = []
    for reference in _references([*named, *policies]):
        suites = [load_suite(reference, path) for path in files or case_paths(reference)]
        policy, results, first = suites[0].policy if suites else load_policy(reference), [], len(checks)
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
        passed = all(check.outcome == "passed" for check in checks[first:])
        lines += conclusion(reference, results, unfired, passed=passed)
    if form == "junit":
        write_data(junit("cases", checks), output)
    else:
        write_lines(lines, output)
    ctx.exit(0 if all(check.outcome == "passed" for check in checks) else 1)


def _references(arguments: Sequence[str]) -> Iterator[str]:
    """Yield the policy that each argument stands for. A folder stands for every policy in it that has cases."""
    from tracepolicy.authoring.case_files import policies_in, policy_of

    for argument in arguments:
        if not Path(argument).is_dir():
            yield policy_of(argument)
        elif found := policies_in(Path(argument)):
            yield from map(str, found)
        else:
            raise click.ClickException(f"{argument} holds no policy with cases beside it")
