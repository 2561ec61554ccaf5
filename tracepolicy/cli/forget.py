"""`tracepolicy forget` deletes an episode's or a user's data from a store."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tracepolicy.cli.common import print_lines, warn
from tracepolicy.cli.options import store_argument
from tracepolicy.model.statuses import BAD_INPUT, exit_status
from tracepolicy.model.text import counted, printable

if TYPE_CHECKING:
    from tracepolicy.store.erasure import Erased


@click.command(short_help="Delete an episode's or a user's data from a store.")
@click.option("--episode", "episodes", metavar="ID", multiple=True, help="Delete this episode. May be repeated.")
@click.option("--user", "users", metavar="ID", multiple=True, help="Delete this user's data. May be repeated.")
@click.option("--dry-run", is_flag=True, help="Say what would go, and delete nothing.")
@store_argument
@click.pass_context
def forget(ctx: click.Context, episodes: tuple[str, ...], users: tuple[str, ...], dry_run: bool, store: Path) -> None:
    """Delete the spans and findings of some episodes from a store, whether or not its sidecar is running.

    A user's episodes go whole. From one that other users share, only that user's records go. The command returns
    once the data is off the disk. It exits with 1 if the store did not know one of the ids, and with 2 if a damaged
    file may still hold some of the data.

    \b
    Example:
      tracepolicy forget data/ --user u-1042
    """
    if not episodes and not users:
        raise click.UsageError("say what to delete, with --episode or --user")

    from tracepolicy.store import damage, erasure, layout

    erased = erasure.forget(store, erasure.ErasureRequest(list(episodes), list(users), dry_run), warn)
    print_lines(list(_report(erased, dry_run=dry_run)))
    for name in erased.unmatched:
        warn(f"warning: the store holds nothing of `{name}`")
    for name in erased.missing:
        warn(f"warning: {store / layout.SPANS / name} is missing, and any copy of it may hold some of this data")
    for name in erased.damaged:
        warn(
            f"error: {store / layout.SPANS / name} cannot be read, and may still hold some of this data; "
            f"{damage.remedy(store)}, and then run this command again"
        )
    if aside := layout.kept_aside(store):
        warn(f"warning: {aside} has damaged files that `store repair` kept, which may hold this data; delete them")
    ctx.exit(BAD_INPUT if erased.damaged else exit_status(failed=erased.unmatched))


def _report(erased: "Erased", *, dry_run: bool) -> Iterator[str]:
    amounts = (counted(erased.records, "record"), counted(erased.traces, "trace"), counted(erased.findings, "finding"))
    yield "{} {} in {}, and {}".format("Would delete" if dry_run else "Deleted", *amounts)
    shared = set(erased.shared)
    for episode in erased.episodes:
        yield f"  episode {printable(episode)}{' (shared: the rest of it stays)' if episode in shared else ''}"
    if erased.forwarded:
        yield f"  {counted(erased.forwarded, 'record')} that waited to be forwarded"
    if erased.notes:
        yield f"  the notes and reasons in {counted(erased.notes, 'entry', 'entries')} of the audit log"
    if erased.silences:
        yield f"  {counted(erased.silences, 'silence')} for nobody else"
    if erased.unowned:
        yield (
            f"Kept among other users' records: {counted(erased.unowned, 'record')} with no user. "
            "To delete a shared episode for everyone, give --episode."
        )
