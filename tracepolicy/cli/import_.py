"""`tracepolicy import` copies traces from any source into a store."""

from pathlib import Path

import click

from tracepolicy.cli.common import print_lines, progress_bar, warn
from tracepolicy.cli.options import (
    TIME,
    StorePath,
    check_period,
    traces_argument,
)
from tracepolicy.model.statuses import exit_status
from tracepolicy.model.text import counted, printable


@click.command("import", short_help="Copy traces from any source into a store.")
@click.option(
    "--data",
    type=StorePath(file_okay=False),
    default="tracepolicy-data",
    show_default=True,
    envvar="TRACEPOLICY_DATA",
    metavar="DIR",
    help="The store's folder. It is made if need be.",
)
@click.option("--since", type=TIME, help="From a bucket or a server, fetch from a day before this time.")
@click.option("--until", type=TIME, help="From a bucket or a server, fetch up to a day after this time.")
@traces_argument
@click.pass_context
def import_(ctx: click.Context, data: Path, since: int | None, until: int | None, traces: tuple[str, ...]) -> None:
    """Copy traces into a store, from which audits and replays are fast.

    TRACES are whatever `audit` takes. What the store holds already is not added again, so an import can be
    repeated or resumed. Content is redacted as the store's sidecar does it.

    Exits with 2 if some input is damaged (the rest is imported); else 3 if there was nothing to read; else 0.

    \b
    Example:
      tracepolicy import --data history/ --since 7d s3://traces/agent/
      tracepolicy audit --policy policy.yaml history/
    """
    from tracepolicy.auditing.importing import import_traces
    from tracepolicy.auditing.traces import Traces

    check_period(since, until)
    with progress_bar() as progress:
        done = import_traces(Traces(traces, since, until, progress=progress), data)
    for note in done.notes:
        warn(f"warning: {note}")
    for problem in done.problems:
        warn(f"error: {problem}")
    counts = f"{done.added:,} added to {data}, {done.read - done.added:,} already there"
    print_lines([printable(f"Read {counted(done.read, 'record')}: {counts}.")])
    ctx.exit(exit_status(damaged=done.problems, unverified=not done.read))
