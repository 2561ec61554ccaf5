"""`tracepolicy init` drafts a policy from what some traces show."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from tracepolicy.cli.common import warn
from tracepolicy.cli.options import traces_options
from tracepolicy.cli.output import output_option, write_data
from tracepolicy.model.statuses import exit_status
from tracepolicy.model.text import counted

if TYPE_CHECKING:
    from tracepolicy.auditing.traces import Traces


@click.command(short_help="Draft a policy from traces.")
@output_option
@click.option("--force", is_flag=True, help="Replace the --output file if it exists.")
@traces_options
@click.pass_context
def init(ctx: click.Context, output: Path | None, force: bool, traces: "Traces") -> None:
    """Draft a commented policy from traces: the packs that fit, the tools, their destinations and the usual limits.

    Effects are guessed from names, descriptions and MCP annotations, and marked for review. A destination that recurs
    is listed unless untrusted content gave it, since history may hold an attack. Records that look like tool calls
    and are not understood get a signal that reads them.

    Exits with 2 for damaged input, after drafting from the rest; 3 if no tool call was found; else 0.

    \b
    Example:
      tracepolicy init --output policy.yaml traces/
    """
    from tracepolicy.authoring.draft import draft_policy
    from tracepolicy.authoring.survey import survey
    from tracepolicy.scan.detectors import hide

    if output and output.is_file() and not force:
        raise click.UsageError(f"{output} exists; --force replaces it")
    seen = survey(traces)
    for problem in seen.audit.input_problems:
        warn(f"error: {problem}")
    if seen.audit.summary.calls or seen.signals:
        write_data([hide(draft_policy(seen))], output)
        warn(f"Drafted a policy for {counted(len(seen.tools), 'tool')}. Review it, then run `tracepolicy check`.")
    else:
        warn(
            f"no tool call was found in {counted(seen.audit.summary.spans, 'span')}, so there is nothing to draft from"
        )
    for gap in seen.audit.account.gaps:
        warn(f"warning: {gap}")
    ctx.exit(exit_status(damaged=seen.audit.input_problems, unverified=not seen.audit.summary.calls))
