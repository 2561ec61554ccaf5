"""`tracepolicy events`"""

import click

from tracepolicy.cli.common import BAD_USAGE, print_data, print_lines, progress_bar, traces_argument, warn


@click.command(short_help="Show what was understood from traces.")
@click.option("-p", "--policy", help="Apply this policy's inventory, signals and episode.")
@click.option("--format", "form", type=click.Choice(["text", "jsonl"]), default="text", show_default=True)
@click.option("--episode", help="Show only this episode.")
@traces_argument
@click.pass_context
def events(ctx: click.Context, policy: str | None, form: str, episode: str | None, traces: tuple[str, ...]) -> None:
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
    from tracepolicy.spans import read_spans

    loaded = load_policy(policy) if policy else Policy.model_validate({})
    with progress_bar() as progress:
        spans = read_spans(traces, progress)
        table = list_events(spans, loaded, episode)
    if form == "jsonl":
        print_data(event_lines(table))
    else:
        print_lines(timeline(table))
    for note in spans.notes:
        warn(f"warning: {note}")
    for problem in spans.problems:
        warn(f"error: {problem}")
    if spans.problems:
        ctx.exit(BAD_USAGE)
    if table.is_empty():
        warn("no event was found" + (f" in the episode {episode}" if episode else ""))
        ctx.exit(UNVERIFIED)
