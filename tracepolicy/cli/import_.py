"""`tracepolicy import` copies traces from any source into a store."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tracepolicy.cli.common import print_lines, progress_bar, warn
from tracepolicy.cli.option_types import Parsed, StorePath, duration_type
from tracepolicy.cli.options import TIME, check_period, traces_argument
from tracepolicy.model.statuses import exit_status
from tracepolicy.model.text import counted, printable
from tracepolicy.support.quantities import parse_time

if TYPE_CHECKING:
    from tracepolicy.auditing.importing import Imported

# The words are kept, since `7d` is another time on each run, and is to find the same bookmark.
_TIME_AND_WORDS = Parsed(TIME.name, lambda words: (parse_time(words), words.strip()))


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
@click.option("--since", type=_TIME_AND_WORDS, help="From a bucket or a server, fetch from a day before this time.")
@click.option("--until", type=_TIME_AND_WORDS, help="From a bucket or a server, fetch up to a day after this time.")
@click.option(
    "--overlap",
    type=duration_type(may_be_zero=True),
    default="1h",
    show_default=True,
    help="From a server, fetch this much again, for spans that reached it late.",
)
@click.option("--from-start", is_flag=True, help="Drop the bookmarks of these sources, and read all of them again.")
@traces_argument
@click.pass_context
def import_(
    ctx: click.Context,
    data: Path,
    since: tuple[int, str] | None,
    until: tuple[int, str] | None,
    overlap: int,
    from_start: bool,
    traces: tuple[str, ...],
) -> None:
    """Copy traces into a store, whether or not a sidecar is running on it.

    TRACES are whatever `audit` takes. The same command goes on from where it stopped, so it can be run on a schedule.
    No record is added twice, and content is redacted as the store's sidecar does it. A sidecar judges what is added,
    and pages only for findings within a trigger's `max_age`.

    Exits with 2 if some input is damaged or could not be fetched (the rest is imported, and the next run tries
    again); else 3 if the sources have never held a record; else 0.

    \b
    Example:
      tracepolicy import --data history/ --since 7d s3://traces/agent/
      tracepolicy audit --policy policy.yaml history/
    """
    from tracepolicy.auditing.importing import import_traces
    from tracepolicy.auditing.traces import Traces

    (start, start_words), (end, end_words) = since or (None, ""), until or (None, "")
    check_period(start, end)
    with progress_bar() as progress:
        named, period = Traces(traces, start, end, progress=progress), f"{start_words} to {end_words}"
        done = import_traces(named, data, period=period, overlap=overlap, from_start=from_start)
    for note in done.notes:
        warn(f"warning: {note}")
    for problem in done.problems:
        warn(f"error: {problem}")
    print_lines(list(map(printable, _report(done, data))))
    ctx.exit(exit_status(damaged=done.problems, unverified=not done.read and not done.has_read_before))


def _report(done: "Imported", data: Path) -> Iterator[str]:
    there = done.read - done.added - done.forgotten - done.expired
    yield f"Read {counted(done.read, 'record')}: {done.added:,} added to {data}, {there:,} already there."
    if done.forgotten:
        yield f"Left out {counted(done.forgotten, 'record')} of what `forget` has deleted."
    if done.expired:
        yield f"Left out {counted(done.expired, 'record')} from a time that retention has dropped."
    if done.unchanged:
        yield f"Passed over {counted(done.unchanged, 'file')} with nothing added since the last import."
    if done.has_read_before and not done.added and not done.problems:
        yield "Nothing is new."
