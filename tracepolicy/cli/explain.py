"""`tracepolicy explain` shows one finding in its episode, follows a rule through an episode, or writes a test case."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from tracepolicy.cli.common import warn
from tracepolicy.cli.options import policy_option, unsampled_traces_options
from tracepolicy.cli.output import output_option, write_data, write_lines
from tracepolicy.model.statuses import exit_status

if TYPE_CHECKING:
    from tracepolicy.auditing.traces import Traces


class _ExplainCommand(click.Command):
    """A command whose first argument is left out when `--rule` or `--episode` is given."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        given, _, _ = self.make_parser(ctx).parse_args(list(args))
        return super().parse_args(ctx, ["", *args] if {"rule", "episode"} & given.keys() else args)


@click.command(cls=_ExplainCommand, short_help="Show one finding in its episode, or why a rule did not fire.")
@policy_option
@click.option("--rule", metavar="ID", help="Follow this rule through --episode, step by step. Give no FINDING.")
@click.option("--episode", metavar="ID", help="The episode to follow --rule through.")
@click.option("--all", "everything", is_flag=True, help="Show every event of the episode.")
@click.option("--case", "as_case", is_flag=True, help="Write the episode as a redacted case file for `test`.")
@output_option
@click.argument("finding")
@unsampled_traces_options
@click.pass_context
def explain(
    ctx: click.Context,
    policy: str,
    rule: str | None,
    episode: str | None,
    everything: bool,
    as_case: bool,
    output: Path | None,
    finding: str,
    traces: "Traces",
) -> None:
    """Show one finding in its episode's timeline, with the events that decided it.

    FINDING is a finding's id, or its first few characters. A rule's id or an episode stands for its worst finding.

    With --rule and --episode in place of FINDING, say why that rule did or did not fire there.

    Exits with 1 if the case does not get the episode's findings; else 2 if there is no such finding, or for damaged
    input; else 0.

    \b
    Examples:
      tracepolicy explain --policy policy.yaml 5d7fcf96 traces/
      tracepolicy explain --policy policy.yaml --rule big-refunds --episode conv-17 traces/
      tracepolicy explain --policy policy.yaml 5d7fcf96 traces/ --case -o policy.incident.cases.yaml
    """
    from tracepolicy.auditing.listing import readable_needs
    from tracepolicy.auditing.running import audit_traces
    from tracepolicy.authoring import explaining
    from tracepolicy.authoring.episode_cases import episode_case
    from tracepolicy.policy import load_enforceable
    from tracepolicy.reports.context_events import context_lines
    from tracepolicy.reports.explanation import explanation_lines

    if rule is not None or episode is not None:
        if rule is None or episode is None:
            raise click.UsageError("--rule and --episode go together; `tracepolicy events` lists the episodes")
        if as_case or everything:
            raise click.UsageError("--case and --all are for a FINDING, and cannot go with --rule")
        ctx.exit(_walk_rule(policy, rule, episode, traces, output))
    if as_case and output and output.is_file():
        raise click.UsageError(f"{output} exists; name a new file, such as policy.incident.cases.yaml")
    loaded = load_enforceable(policy)
    audit = audit_traces(traces, loaded, needs=readable_needs(loaded))
    for error in audit.errors:
        warn(f"error: {error}")
    explained, holds = explaining.explain(audit, finding), True
    if as_case:
        text, holds = episode_case(explained)
        write_data([text], output)
    else:
        write_lines([*explanation_lines(explained, everything=everything), *context_lines(explained)], output)
    if not holds:
        warn("The case does not get the findings that the episode did: they turn on something that was redacted,")
        warn("or that lies outside the episode. `tracepolicy test` shows where; put a made-up value there.")
    ctx.exit(exit_status(failed=not holds, damaged=audit.errors))


def _walk_rule(policy: str, rule: str, episode: str, traces: "Traces", output: Path | None) -> int:
    """Print what the rule did in the episode, and return the exit status."""
    from tracepolicy.authoring.rule_walk import audit_for_walk, walk_rule
    from tracepolicy.policy import load_enforceable
    from tracepolicy.reports.rule_walk import rule_walk_lines

    audit = audit_for_walk(traces, load_enforceable(policy), rule, episode)
    for error in audit.errors:
        warn(f"error: {error}")
    write_lines(rule_walk_lines(walk_rule(audit, rule, episode)), output)
    return exit_status(failed=False, damaged=audit.errors)
