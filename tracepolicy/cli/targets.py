"""`tracepolicy targets` tests, pauses and resumes the targets of triggers, and shows the record of decisions."""

import os
import time
from collections.abc import Iterable
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from tracepolicy.cli.common import Command, print_lines, warn
from tracepolicy.cli.option_types import StorePath, count_type
from tracepolicy.cli.output import print_json, text_or_json_option
from tracepolicy.model.decisions import Decision
from tracepolicy.model.errors import Error, suggest
from tracepolicy.model.statuses import exit_status
from tracepolicy.model.text import counted, printable
from tracepolicy.support.os_user import os_user

if TYPE_CHECKING:
    import sqlite3

    from tracepolicy.policy import Policy
    from tracepolicy.sidecar.config import Config
    from tracepolicy.store.audit_log import Action

_config_option = partial(
    click.option, "--config", type=click.Path(path_type=Path), envvar="TRACEPOLICY_CONFIG", metavar="FILE"
)


def _store_options(command: Command) -> Command:
    """Add the options that find the store as `serve` does, and pass it to the command as `data`."""

    @click.option(
        "--data",
        metavar="DIR",
        type=StorePath(),
        envvar="TRACEPOLICY_DATA",
        help="The store's folder.  [default: tracepolicy-data]",
    )
    @_config_option(help="The sidecar's configuration, to take --data from.")
    @wraps(command)
    def with_store(data: Path | None, config: Path | None, **options: Any) -> None:
        from tracepolicy.sidecar.config import load_config

        # With no targets, so that whoever must pause one in a hurry needs none of their secrets.
        no_targets = {"targets": ("", {}), "approval_targets": ("", "none")}
        command(data=data or load_config(config, no_targets).data, **options)

    return with_store


def _store_argument(command: Command) -> Command:
    """Do what `_store_options` does, and also take STORE. Only a command with no argument of its own can."""
    with_options = _store_options(command)

    @click.argument("store", required=False, type=StorePath())
    @wraps(with_options)
    def with_store(store: Path | None, data: Path | None, **options: Any) -> None:
        if store and click.get_current_context().get_parameter_source("data") is ParameterSource.COMMANDLINE:
            raise click.UsageError("name one store, such as data/")
        with_options(data=store or data, **options)

    return with_store


@click.group(short_help="Test, pause and resume targets, and show what was decided.")
def targets() -> None:
    """Test, pause and resume the targets of triggers, and show the record of decisions.

    All but `test` work on a store, whether or not its sidecar is running. Those that take targets' names
    take the store as --data.

    \b
    Example:
      tracepolicy targets test --config sidecar.yaml
      tracepolicy targets pause rollback --data data/ --reason "migration until 18:00"
    """


@targets.command("list")
@_store_argument
def list_(data: Path) -> None:
    """Show each target's mode, pause and backlog.

    \b
    Example:
      tracepolicy targets list data/
    """
    from tracepolicy.reports.record import targets_lines
    from tracepolicy.store.outbox import Outbox, noted_targets
    from tracepolicy.store.snapshot import Snapshot

    with Snapshot(data) as snapshot:
        print_lines(targets_lines(snapshot.database))
        for name in noted_targets(snapshot.database):
            print_lines([printable(f"{name}: {each}") for each in Outbox(snapshot.database, name).unconfirmed()])


@targets.command()
@_config_option(required=True, help="The sidecar's configuration, which defines the targets.")
@click.argument("names", nargs=-1)
@click.pass_context
def test(ctx: click.Context, config: Path, names: tuple[str, ...]) -> None:
    """Send a test event to each target, or to those named.

    A pager really pages. A target that changes something only checks that it could, and warns of what may keep a
    change from taking effect. Exits with 1 if any fails.

    \b
    Example:
      tracepolicy targets test --config sidecar.yaml oncall
    """
    from tracepolicy_exporters import Changer, Refused, Retry, Skip

    from tracepolicy.sidecar.config import load_config
    from tracepolicy.sidecar.notify.failed_changes import unheard
    from tracepolicy.sidecar.notify.target_secrets import without_secrets

    settings = load_config(config)
    configured, failures, policies = settings.targets, 0, _policies(settings)
    if not configured:
        raise Error(f"{config} has no `targets`")
    for name in _known(names, configured) or configured:
        target, now = configured[name], time.time_ns()
        warnings: list[str] = []
        try:
            if isinstance(target, Changer):
                result = f"ok: {target.check()}{'' if target.enabled else ' (dry run)'}"
                warnings += target.warnings()
            else:
                summary = f"A test of the target {name}. Nothing is wrong."
                target.send(Decision(f"test-{now}", f"test-{now}", "test", "test", now, summary, "low"), now)
                result = "ok: sent"
        except (Retry, Refused, Skip) as error:
            result, failures = f"failed: {without_secrets(str(error), target)}", failures + 1
        print_lines([printable(f"{name}: {result}")])
        if isinstance(target, Changer) and policies:
            warnings += unheard(name, policies, configured)
            if not any(name in trigger.do for policy in policies for trigger in policy.triggers):
                warnings.append("no trigger names it, so it never acts")
        for warning in warnings:
            warn(f"{name}: warning: {warning}")
    ctx.exit(exit_status(failed=failures))


def _policies(settings: "Config") -> list["Policy"]:
    """Return the policies that the sidecar would run, if the environment or the configuration names any that load."""
    from tracepolicy.policy.sets import load_policies

    references = os.environ.get("TRACEPOLICY_POLICY") or ("policy" in settings.model_fields_set and settings.policy)
    try:
        return load_policies(references) if references else []
    except Error:
        warn("warning: a policy does not load (see `tracepolicy check`), so whom a failed change pages is unknown")
        return []


@targets.command()
@_store_options
@click.option("--reason", default="by hand", help="Why the targets are paused. The record of decisions shows it.")
@click.argument("names", nargs=-1)
def pause(data: Path, reason: str, names: tuple[str, ...]) -> None:
    """Pause the targets named, or else all that change something.

    A paused target makes no change, and its pages wait in the outbox. The pause outlives a restart.

    \b
    Example:
      tracepolicy targets pause rollback --data data/ --reason "migration until 18:00"
    """
    from tracepolicy.store.damage import obstacle_in
    from tracepolicy.store.layout import StoreError, is_store

    try:
        chosen = _pause(data, names, reason, is_logged=True)
    except StoreError:
        if not is_store(data) or not obstacle_in(data):
            raise
        # A pause may still fit where it does not with its entry, and it cannot wait for a larger disk.
        chosen = _pause(data, names, reason, is_logged=False)
        warn("warning: the disk is full, so this pause is not in the audit log")
    print_lines(f"{name}: paused" for name in chosen)


def _pause(data: Path, names: tuple[str, ...], reason: str, *, is_logged: bool) -> list[str]:
    from tracepolicy.scan.detectors import mask
    from tracepolicy.store.outbox import PAUSES_SINCE_FORMAT, Outbox, noted_targets
    from tracepolicy.store.writer import side_transaction

    with side_transaction(data, oldest_format=PAUSES_SINCE_FORMAT) as database:
        noted = noted_targets(database)
        chosen = _known(names, noted) or [name for name, (_, mode) in noted.items() if mode != "notifies"]
        if not chosen:
            raise Error("no target changes anything; name the ones to pause")
        for name in chosen:
            Outbox(database, name).pause(reason, time.time_ns())
            if is_logged:
                _log(database, "pause", name, {}, {"reason": mask(reason)})
    return chosen


@targets.command()
@_store_options
@click.argument("names", nargs=-1)
def resume(data: Path, names: tuple[str, ...]) -> None:
    """End the pause of the targets named, or of all.

    Pages that waited go out. A change that was held is made only when its release has another finding.

    \b
    Example:
      tracepolicy targets resume rollback --data data/
    """
    from tracepolicy.store.outbox import PAUSES_SINCE_FORMAT, Outbox, noted_targets
    from tracepolicy.store.writer import side_transaction

    with side_transaction(data, oldest_format=PAUSES_SINCE_FORMAT) as database:
        noted = noted_targets(database)
        paused = [name for name in _known(names, noted) or noted if Outbox(database, name).pause_reason() is not None]
        for name in paused:
            Outbox(database, name).resume()
            _log(database, "resume", name, {})
    print_lines([f"{name}: resumed" for name in paused] or ["nothing was paused"])


@targets.command()
@_store_options
@click.argument("name")
@click.argument("version", required=False)
def reset(data: Path, name: str, version: str | None) -> None:
    """Make a target forget that VERSION, or every version, was bad.

    A canary of it can then pass, and a flag that the target serves is let go. Nothing is deployed, and the
    version's return no longer pages.

    \b
    Example:
      tracepolicy targets reset canary 2.0 --data data/
    """
    from tracepolicy.store.outbox import Outbox, noted_targets
    from tracepolicy.store.writer import side_transaction

    with side_transaction(data) as database:
        _known([name], noted_targets(database))
        forgotten = Outbox(database, name).reset(version)
        if forgotten:
            _log(database, "reset", name, {"releases": sorted(map(str, forgotten))})
    print_lines([printable(f"{name}: forgot {', '.join(map(str, forgotten)) or counted(0, 'release')}")])


@targets.command()
@_store_argument
@click.option("--episode", metavar="ID", help="Show only pages that hold a finding of this episode.")
@click.option("--limit", type=count_type(1), default=50, show_default=True, help="Show only the newest N decisions.")
@click.option("--all", "everything", is_flag=True, help="Also show findings that joined a page, and news of changes.")
@text_or_json_option
def record(data: Path, episode: str | None, limit: int, everything: bool, form: str) -> None:
    """Show the decisions, oldest first.

    Each comes with its findings, and with what became of it at each target.

    \b
    Example:
      tracepolicy targets record data/
    """
    from tracepolicy.reports.record import record_data, record_lines
    from tracepolicy.store.notifications import read_record
    from tracepolicy.store.snapshot import Snapshot
    from tracepolicy.store.undelivered import undelivered

    with Snapshot(data) as snapshot:
        entries = read_record(snapshot.database, limit=limit, episode=episode, everything=everything)[::-1]
        failures = [] if episode else undelivered(snapshot.database, "failed")
    if form == "json":
        print_json({"decisions": record_data(entries)})
    else:
        print_lines(record_lines(entries, failures))


def _log(
    database: "sqlite3.Connection",
    action: "Action",
    target: str,
    detail: dict[str, Any],
    private: dict[str, str] | None = None,
) -> None:
    from tracepolicy.store import audit_log

    if audit_log.is_kept(database):
        audit_log.append(database, time.time_ns(), os_user(), action, target, detail, private=private)


def _known(names: Iterable[str], known: Iterable[str]) -> list[str]:
    for name in names:
        if name not in known:
            raise Error(f"there is no target `{name}`: {suggest(name, known)}")
    return list(names)
