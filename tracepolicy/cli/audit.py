"""`tracepolicy audit`"""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from tracepolicy.cli.common import traces_options
from tracepolicy.cli.output import FORMATS, all_option, output_options, write_audit

if TYPE_CHECKING:
    from tracepolicy.offline.traces import Traces


@click.command(short_help="Judge recorded traces against a policy.")
@click.option("-p", "--policy", default="builtin:baseline", show_default=True, help="A policy file, or a pack.")
@output_options(*FORMATS)
@all_option
@traces_options
@click.pass_context
def audit(ctx: click.Context, policy: str, form: str, output: Path | None, everything: bool, traces: "Traces") -> None:
    """Judge recorded traces against a policy.

    TRACES are files, folders, globs, or - for standard input. Their format is told from their content.

    Exits with 1 for a violation; else 2 for a bad policy or damaged input; else 3 if something is unverifiable
    or no tool call was found; else 0.

    \b
    Examples:
      tracepolicy audit --policy policy.yaml traces/
      tracepolicy audit --policy policy.yaml --output report.html traces/
    """
    from tracepolicy.events import Needs
    from tracepolicy.offline.audit import audit_traces, load_enforceable
    from tracepolicy.reports.formats import Extras

    # Timelines show the user's messages, whether or not a rule reads them.
    needs = Needs.only(messages=True) if form == "html" else None
    done = audit_traces(traces, load_enforceable(policy), needs=needs)
    write_audit(done, form, output, Extras(everything=everything))
    ctx.exit(done.exit_status)
