"""These decorators give a command its policy, traces or store, so that each option is defined once."""

from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from tracepolicy.cli.common import Command, progress_bar, warn
from tracepolicy.cli.option_types import Parsed, StorePath
from tracepolicy.cli.policy_options import DEFAULT, one_policy
from tracepolicy.cli.tuning import load_for_reading
from tracepolicy.support.quantities import DEFAULT_MEMORY, parse_share, parse_size, parse_time

policy_option = one_policy(default=DEFAULT, show_default=True, help="A policy file or a pack.")
strict_option = click.option("--strict", is_flag=True, help="Exit with 3, and not 0, if there is a warning or a gap.")
data_option = click.option("--data", metavar="DIR", type=StorePath(), help="The same as the STORE argument.")
_argument = partial(click.argument, "traces", nargs=-1, type=click.Path(allow_dash=True, readable=False))
traces_argument = _argument(required=True)


def _load(context: click.Context, _: click.Parameter, cluster: str | None) -> str | None:
    """Load the libraries while the options are parsed, since a command's other decorators would load them untuned."""
    if not context.resilient_parsing:
        load_for_reading(on_cluster=bool(cluster))
    return cluster


TIME, SHARE, SIZE = Parsed("time", parse_time), Parsed("share", parse_share), Parsed("size", parse_size)
_READING = {
    "since": click.option(
        "--since", type=TIME, help="Report from this time on: 2026-09-30T10:00Z, or 7d for 7 days ago."
    ),
    "until": click.option("--until", type=TIME, help="Report up to this time."),
    "sample": click.option("--sample", type=SHARE, help="Report on this share of episodes, the same ones every time."),
    "memory_limit": click.option(
        "--memory-limit",
        type=SIZE,
        default=f"{DEFAULT_MEMORY // 10**9}GB",
        show_default=True,
        envvar="TRACEPOLICY_MEMORY_LIMIT",
        help="Input that needs more memory than this goes through partitions on disk.",
    ),
    "cluster": click.option(
        "--cluster", metavar="ADDRESS", callback=_load, help="Run on this Dask scheduler's workers."
    ),
    "scratch": click.option(
        "--scratch",
        metavar="DIR|URL",
        envvar="TRACEPOLICY_SCRATCH",
        help="Where the partitions of large input go. A cluster needs a place that all workers share.",
    ),
}


def check_period(since: int | None, until: int | None) -> None:
    """Refuse a `--since` that is not earlier than `--until`."""
    if since and until and since >= until:
        raise click.UsageError("--since must be earlier than --until")


def store_argument(command: Command) -> Command:
    """Give a command `store`, from STORE as `audit` takes it or from `--data` as `serve` does."""

    @data_option
    @click.argument("store", metavar="STORE", required=False, type=StorePath())
    @wraps(command)
    def with_store(*arguments: Any, store: Path | None, data: Path | None, **options: Any) -> None:
        if bool(store) == bool(data):
            raise click.UsageError("name one store, such as data/")
        command(*arguments, store=store or data, **options)

    return with_store


def _warn_if_judged_by_default(traces: tuple[str, ...]) -> None:
    """Warn if a store is judged by the default policy, since the verdict could be taken for its sidecar's own."""
    from tracepolicy.store.layout import is_store

    ctx = click.get_current_context()
    is_default = ctx.params.get("policy") and ctx.get_parameter_source("policy") is ParameterSource.DEFAULT
    if is_default and (store := next(filter(is_store, traces), None)):
        hint = f"`tracepolicy findings {store}` shows a sidecar's own findings"
        warn(f"warning: with no --policy, this judges by {DEFAULT}; {hint}")


def _reading(
    argument: Callable[[Command], Command], without: str = "", **more: Command
) -> Callable[[Command], Command]:
    """Return a decorator that adds `argument`, `more`, and the options for reading traces but for `without`."""
    included = more | {name: option for name, option in _READING.items() if name != without}

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_traces(*arguments: Any, traces: tuple[str, ...], **options: Any) -> None:
            from tracepolicy.auditing.traces import Traces

            chosen = {name: options.pop(name) for name in included}
            check_period(chosen["since"], chosen["until"])
            _warn_if_judged_by_default(traces)
            with progress_bar() as progress:
                command(*arguments, traces=Traces(traces, progress=progress, **chosen), **options)

        decorated: Command = with_traces
        for add in (argument, *reversed(included.values())):
            decorated = add(decorated)
        return decorated

    return decorate


# Each adds TRACES and the options that go with them, and passes them all as one `Traces` named `traces`.
traces_options = _reading(traces_argument)
judged_traces_options = _reading(traces_argument, strict=strict_option)
unsampled_traces_options = _reading(traces_argument, without="sample")
policy_then_traces_options = _reading(_argument(metavar="POLICY [TRACES]..."))  # the policy is among the `sources`
