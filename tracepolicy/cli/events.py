"""`tracepolicy events` lists the events that were understood from traces, as rules would see them."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from tracepolicy.cli.common import warn
from tracepolicy.cli.options import traces_options
from tracepolicy.cli.output import output_options, write_data, write_lines
from tracepolicy.cli.policy_options import one_policy
from tracepolicy.model.statuses import BAD_INPUT, UNVERIFIED
from tracepolicy.model.text import counted

if TYPE_CHECKING:
    from tracepolicy.auditing.traces import Traces


@click.command(short_help="Show what was understood from traces.")
@one_policy(help="Apply this policy's `applies_to`, `episode`, `signals` and `tools`.")
@click.option("--episode", metavar="ID", help="Show only this episode.")
@output_options("text", "jsonl")
@traces_options
@click.pass_context
def events(
    ctx: click.Context, policy: str | None, episode: str | None, form: str, output: Path | None, traces: "Traces"
) -> None:
    """Show the calls, model calls, user messages, decisions and stops that rules would see.

    Secrets, card numbers and national ids are masked.

    \b
    Example:
      tracepolicy events --format jsonl traces/ | jq 'select(.kind == "call")'
    """
    from tracepolicy.auditing.listing import list_events
    from tracepolicy.policy import Policy, load_policy
    from tracepolicy.reports.context_events import marked_timeline
    from tracepolicy.reports.json_report import event_lines
    from tracepolicy.reports.notes import folded

    loaded = load_policy(policy) if policy else Policy.model_validate({})
    table, done = list_events(traces, loaded, episode)
    if form == "jsonl":
        write_data(event_lines(table), output)
    else:
        write_lines(marked_timeline(table), output)
    if len(done.uncovered):
        calls = counted(int(done.uncovered["calls"].sum()), "call")
        warn(f"warning: the policy applies to {loaded.applies_to}, and does not judge {calls} of other services")
    for note in folded(list(done.notes), "`audit --all`"):
        warn(f"warning: {note}")
    for problem in done.input_problems:
        warn(f"error: {problem}")
    if done.input_problems:
        ctx.exit(BAD_INPUT)
    if table.is_empty():
        warn("no event was found" + (f" in the episode {episode}" if episode else ""))
        ctx.exit(UNVERIFIED)
