"""`tracepolicy events`"""

from typing import TYPE_CHECKING

import click

from tracepolicy.cli.common import BAD_USAGE, print_data, print_lines, traces_options, warn

if TYPE_CHECKING:
    from tracepolicy.offline.traces import Traces


@click.command(short_help="Show what was understood from traces.")
@click.option("-p", "--policy", help="Apply this policy's inventory, signals and episode.")
@click.option("--format", "form", type=click.Choice(["text", "jsonl"]), default="text", show_default=True)
@click.option("--episode", help="Show only this episode.")
@traces_options
@click.pass_context
def events(ctx: click.Context, policy: str | None, form: str, episode: str | None, traces: "Traces") -> None:
    """Show the calls, model calls, user messages, decisions and stops that rules would see.

    Secrets, card numbers and national ids are masked.

    \b
    Example:
      tracepolicy events --format jsonl traces/ | jq 'select(.kind == "call")'
    """
    from tracepolicy.offline.audit import UNVERIFIED
    from tracepolicy.offline.listing import list_events
    from tracepolicy.policy import Policy, load_policy
    from tracepolicy.reports.json_report import event_lines
    from tracepolicy.reports.timeline import timeline

    loaded = load_policy(policy) if policy else Policy.model_validate({})
    table, done = list_events(traces, loaded, episode)
    if form == "jsonl":
        print_data(event_lines(table))
    else:
        print_lines(timeline(table))
    for note in done.notes:
        warn(f"warning: {note}")
    for problem in done.input_problems:
        warn(f"error: {problem}")
    if done.input_problems:
        ctx.exit(BAD_USAGE)
    if table.is_empty():
        warn("no event was found" + (f" in the episode {episode}" if episode else ""))
        ctx.exit(UNVERIFIED)
