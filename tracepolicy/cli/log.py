"""`tracepolicy log` shows a store's audit log, and verifies it."""

from pathlib import Path
from typing import Any, get_args

import click

from tracepolicy.cli.common import print_lines, warn
from tracepolicy.cli.operator_options import TEXT
from tracepolicy.cli.option_types import count_type
from tracepolicy.cli.options import TIME, check_period, store_argument
from tracepolicy.cli.output import print_json, text_or_json_option
from tracepolicy.model.errors import suggest
from tracepolicy.model.statuses import exit_status


class _ShownByDefault(click.Group):
    """A group that runs `show` if no command is named."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        is_own = not args or args[0] in (*self.commands, *ctx.help_option_names)
        return super().parse_args(ctx, args if is_own else ["show", *args])


@click.group(cls=_ShownByDefault, short_help="Show the audit log, or verify that it was not altered.")
def log() -> None:
    """Show who changed a policy, triaged, silenced, paused, rolled back or erased; or verify that record.

    Both change nothing, and work while the sidecar is running. `show` may be left out.

    \b
    Example:
      tracepolicy log data/ --since 7d
      tracepolicy log verify data/
    """


@log.command()
@click.option(
    "--action",
    multiple=True,
    type=TEXT,
    metavar="NAME",
    help="Show only this action, such as triage or rollback. May be repeated.",
)
@click.option(
    "--who", multiple=True, type=TEXT, metavar="NAME", help="Show only what this person or token did. May be repeated."
)
@click.option(
    "--subject",
    multiple=True,
    type=TEXT,
    metavar="ID",
    help="Show only this policy, finding, silence or target. May be repeated.",
)
@click.option(
    "--service",
    multiple=True,
    type=TEXT,
    metavar="NAME",
    help="Show only what concerns this service alone. May be repeated.",
)
@click.option("--since", type=TIME, help="Show entries from this time on: 2026-09-30T10:00Z, or 7d for 7 days ago.")
@click.option("--until", type=TIME, help="Show entries up to this time.")
@click.option("--limit", type=count_type(1), help="Show only the newest N entries.")
@text_or_json_option
@store_argument
def show(store: Path, form: str, **filters: Any) -> None:
    """Show the entries, oldest first. It warns and exits with 1 if the log was altered.

    \b
    Example:
      tracepolicy log show data/ --action triage --who ana --format json
    """
    check_period(filters["since"], filters["until"])

    from tracepolicy.reports.audit_log import entry_lines
    from tracepolicy.store import audit_log, log_verification
    from tracepolicy.store.snapshot import Snapshot

    for action in set(filters["action"]) - set(actions := get_args(audit_log.Action)):
        raise click.BadParameter(f"there is no action `{action}`; {suggest(action, actions)}", param_hint="--action")
    with Snapshot(store) as snapshot:
        verified = log_verification.verify(snapshot.database)
        entries = audit_log.read_log(snapshot.database, newest_first=True, **filters)[::-1]
    if form == "json":
        print_json({"entries": [each.as_data() for each in entries]})
    else:
        print_lines([line for each in entries for line in entry_lines(each)] or ["No entry."])
    for fault in verified.faults[:1]:
        warn(f"warning: the log is not whole: {fault.cause}; see `tracepolicy log verify`")
    raise click.exceptions.Exit(exit_status(failed=verified.alterations))


@log.command()
@click.option(
    "--head",
    "heads",
    multiple=True,
    metavar="NUMBER:HASH",
    help="A head that an earlier run printed, which the log must still have. May be repeated.",
)
@text_or_json_option
@store_argument
def verify(store: Path, heads: tuple[str, ...], form: str) -> None:
    """Check that no entry was changed, removed, inserted or moved, and print the head.

    Keep the head where those who can write the store cannot, and give it to a later run. That shows a log that was
    rewritten whole.

    Exits with 1 if the log is not whole, and with 2 if it could not be read.

    \b
    Example:
      tracepolicy log verify data/ --head "$(cat head.txt)"
    """
    from tracepolicy.reports.audit_log import verified_data, verified_lines
    from tracepolicy.store import log_verification
    from tracepolicy.store.snapshot import Snapshot

    try:
        earlier = list(map(log_verification.parse_head, heads))
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--head") from None
    with Snapshot(store) as snapshot:
        verified = log_verification.verify(snapshot.database, earlier)
    if form == "json":
        print_json(verified_data(verified))
    else:
        print_lines(verified_lines(verified, len(set(earlier))))
    raise click.exceptions.Exit(exit_status(failed=verified.faults))
