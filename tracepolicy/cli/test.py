"""`tracepolicy test`"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from tracepolicy.cli.common import print_lines, warn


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
@click.argument("policies", nargs=-1)
@click.pass_context
def test(
    ctx: click.Context,
    named: tuple[str, ...],
    files: tuple[Path, ...],
    strict: bool,
    everything: bool,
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
    from tracepolicy.reports.case_log import case_log, conclusion

    if not named and not policies:
        raise click.UsageError("Name a policy, such as policy.yaml.")
    verdicts = []
    for reference in _references([*named, *policies]):
        suites = [load_suite(reference, path) for path in files or case_paths(reference)]
        policy, results = suites[0].policy if suites else load_policy(reference), []
        for suite in suites:
            own = run_cases(suite.policy, suite.cases)
            print_lines(case_log(suite, own, everything=everything))
            results += own
        if not results:
            warn(f"{reference} has no cases; write some in {files[0] if files else case_path(reference)}")
        unfired = unfired_rules(policy, results)
        verdicts.append(bool(results) and all(each.holds for each in results) and not (strict and unfired))
        print_lines(conclusion(reference, results, unfired, passed=verdicts[-1]))
    ctx.exit(0 if verdicts and all(verdicts) else 1)


def _references(arguments: Sequence[str]) -> Iterator[str]:
    from tracepolicy.authoring.case_files import policies_in, policy_of

    for argument in arguments:
        if not Path(argument).is_dir():
            yield policy_of(argument)
        elif found := policies_in(Path(argument)):
            yield from map(str, found)
        else:
            warn(f"{argument} holds no policy with cases beside it")
            raise click.exceptions.Exit(1)
