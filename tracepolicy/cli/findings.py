"""`tracepolicy findings` reports the findings in a sidecar's store, without judging anything again."""

from pathlib import Path

import click

from tracepolicy.cli.options import TIME, check_period, store_argument, strict_option
from tracepolicy.cli.output import FORMATS, all_option, output_options, write_audit


@click.command(short_help="Show what a sidecar has found.")
@output_options(*FORMATS)
@all_option
@click.option("--since", type=TIME, help="Events from this time on: 2026-09-30T10:00Z, or 7d for ago.")
@click.option("--until", type=TIME, help="Events up to this time.")
@click.option("--episode", "episodes", metavar="ID", multiple=True, help="Only this episode. May be repeated.")
@strict_option
@store_argument
@click.pass_context
def findings(
    ctx: click.Context,
    form: str,
    output: Path | None,
    everything: bool,
    since: int | None,
    until: int | None,
    episodes: tuple[str, ...],
    strict: bool,
    store: Path,
) -> None:
    """Show the findings in a sidecar's data folder, whether or not the sidecar is running.

    The report and the exit status are those of `audit`, but nothing is judged again.

    \b
    Example:
      tracepolicy findings data/ --since 1h
    """
    check_period(since, until)

    from tracepolicy.auditing.stored import stored_audit
    from tracepolicy.reports.formats import Extras
    from tracepolicy.store.snapshot import Snapshot

    with Snapshot(store) as snapshot:
        done = stored_audit(snapshot, since=since, until=until, episodes=episodes, source=str(store), strict=strict)
        if unknown := set(episodes) - set(done.episodes["episode"]):
            raise click.BadParameter(f"the store has no episode {min(unknown)!r} in this time", param_hint="--episode")
        snapshot.release()
        write_audit(done, form, output, Extras(data={"store": done.standing}, everything=everything))
    ctx.exit(done.exit_status)
