"""`tracepolicy findings` reports the findings in a sidecar's store, without judging anything again."""

from pathlib import Path

import click

from tracepolicy.cli.options import TIME, check_period, store_argument, strict_option
from tracepolicy.cli.output import FORMATS, all_option, output_options, write_audit


@click.command(short_help="Show what a sidecar has found.")
@output_options(*FORMATS)
@all_option
@click.option("--since", type=TIME, help="Report from this time on: 2026-09-30T10:00Z, or 7d for 7 days ago.")
@click.option("--until", type=TIME, help="Report up to this time.")
@click.option("--episode", "episodes", metavar="ID", multiple=True, help="Show only this episode. May be repeated.")
@click.option(
    "-p",
    "--policy",
    "policies",
    metavar="NAME",
    multiple=True,
    help="Show only the findings of the policy with this name. May be repeated.",
)
@click.option(
    "--service", "services", metavar="NAME", multiple=True, help="Show only this service or glob. May be repeated."
)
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
    policies: tuple[str, ...],
    services: tuple[str, ...],
    strict: bool,
    store: Path,
) -> None:
    """Show the findings in a store, whether or not its sidecar is running.

    The report and the exit status are those of `audit`, but nothing is judged again. A finding that was triaged as a
    false alarm is shown, and fails nothing.

    \b
    Example:
      tracepolicy findings data/ --since 1h
    """
    check_period(since, until)

    from tracepolicy.auditing.stored_counts import StoreSelection
    from tracepolicy.auditing.stored_sets import stored_findings
    from tracepolicy.reports.formats import Extras
    from tracepolicy.store.snapshot import Snapshot

    with Snapshot(store) as snapshot:
        selection = StoreSelection(since, until, episodes, services)
        done = stored_findings(snapshot, selection, names=policies, source=str(store), strict=strict)
        if unknown := set(episodes) - set(done.episodes):
            raise click.BadParameter(f"the store has no episode {min(unknown)!r} in this time", param_hint="--episode")
        snapshot.release()
        extras = Extras(data={"store": done.standing}, everything=everything, triage=done.triage)
        write_audit(done.audit, form, output, extras)
    ctx.exit(done.audit.exit_status)
