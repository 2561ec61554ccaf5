"""`tracepolicy store` checks a store, repairs it and backs it up."""

from pathlib import Path

import click

from tracepolicy.cli.common import print_lines, warn
from tracepolicy.cli.option_types import StorePath
from tracepolicy.cli.options import data_option, store_argument
from tracepolicy.model.statuses import exit_status


@click.group(short_help="Check a store, repair it, or back it up.")
def store() -> None:
    """Check a store for damage, repair it, or back it up.

    \b
    Example:
      tracepolicy store backup data/ backups/monday/
      tracepolicy store check backups/monday/
    """


@store.command()
@store_argument
@click.pass_context
def check(ctx: click.Context, store: Path) -> None:
    """Read all of a store, and report its damage.

    It changes nothing, and works while the sidecar is running. Exits with 1 if the store is damaged or its audit
    log was altered, and with 2 if it could not be checked.

    \b
    Example:
      tracepolicy store check data/
    """
    from tracepolicy.reports.recovery import check_lines
    from tracepolicy.store.recovery import checking

    checked = checking.check(store)
    print_lines(check_lines(store, checked))
    ctx.exit(exit_status(failed=checked.damage or checked.log.alterations))


@store.command()
@store_argument
@click.pass_context
def repair(ctx: click.Context, store: Path) -> None:
    """Rebuild a store from what is sound, and say what is lost.

    Stop the sidecar first. Damaged files are moved to damaged/ in the store. If it is interrupted, run it again.
    Exits with 0 once the store is sound, even if something was lost. An altered audit log stays so, with status 1.

    \b
    Example:
      tracepolicy store repair data/
    """
    from tracepolicy.reports.recovery import repair_lines
    from tracepolicy.store.recovery import repairing

    repaired = repairing.repair(store, warn)
    print_lines(repair_lines(store, repaired))
    ctx.exit(exit_status(failed=repaired.result.damage or repaired.result.log.alterations))


@store.command()
@data_option
@click.argument("folders", metavar="STORE DEST", nargs=-1, type=StorePath())
def backup(data: Path | None, folders: tuple[Path, ...]) -> None:
    """Copy a store, as it stands at one moment, to a new folder.

    It works while the sidecar is running, and checks what it copies. The copy is a store: to restore it, stop the
    sidecar and put it in the place of the whole store.

    \b
    Example:
      tracepolicy store backup data/ backups/monday/
    """
    if len(named := [*filter(None, [data]), *folders]) != 2:
        raise click.UsageError("name one store and the folder for its copy, such as data/ backups/monday/")

    from tracepolicy.reports.recovery import backup_lines
    from tracepolicy.store.recovery.backup import back_up

    source, destination = named
    print_lines(backup_lines(destination, back_up(source, destination)))
