"""`tracepolicy forget` deletes an episode's or a user's data from a store."""

from pathlib import Path

import click

from tracepolicy.cli.common import print_lines, warn
from tracepolicy.cli.options import store_argument
from tracepolicy.model.text import counted, printable


@click.command(short_help="Delete an episode's or a user's data from a store.")
@click.option("--episode", "episodes", metavar="ID", multiple=True, help="Delete this episode. May be repeated.")
@click.option("--user", "users", metavar="ID", multiple=True, help="Delete this user's episodes. May be repeated.")
@click.option("--dry-run", is_flag=True, help="Say what would go, and delete nothing.")
@store_argument
@click.pass_context
def forget(ctx: click.Context, episodes: tuple[str, ...], users: tuple[str, ...], dry_run: bool, store: Path) -> None:
    """Delete the spans and findings of some episodes from a data folder, whether or not the sidecar is running.

    A trace goes whole, so another episode that shares one loses that trace too. The command returns once the data
    is off the disk, and exits with 1 if the store did not know one of the ids.

    \b
    Example:
      tracepolicy forget data/ --user u-1042
    """
    if not episodes and not users:
        raise click.UsageError("say what to delete, with --episode or --user")

    from tracepolicy.store import erasure

    erased = erasure.forget(store, erasure.ErasureRequest(list(episodes), list(users), dry_run), warn)
    amounts = (counted(erased.records, "record"), counted(erased.traces, "trace"), counted(erased.findings, "finding"))
    head = "{} {} in {}, and {}".format("Would delete" if dry_run else "Deleted", *amounts)
    print_lines([head, *(f"  episode {printable(episode)}" for episode in erased.episodes)])
    for name in erased.unmatched:
        warn(f"warning: the store holds nothing of `{name}`")
    ctx.exit(1 if erased.unmatched else 0)
