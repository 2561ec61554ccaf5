"""These functions make the `--policy` option, for the commands that take several policies and those that take one."""

from collections.abc import Callable
from typing import Any

import click

from tracepolicy.cli.common import Command

DEFAULT = "builtin:baseline"


def several_policies(*names: str, help: str, **settings: Any) -> Callable[[Command], Command]:
    """Return an option that gives a tuple of files, packs and folders."""
    return click.option(*names, multiple=True, callback=_not_empty, help=f"{help} May be repeated.", **settings)


def one_policy(name: str = "policy", *, help: str, default: str | None = None) -> Callable[[Command], Command]:
    """Return a `--policy` that gives one file or pack, or None. It refuses a second, of which only one could count."""
    shown = f"{help}  [default: {default}]" if default else help
    defaults = [default] if default else []
    return click.option("-p", "--policy", name, multiple=True, default=defaults, callback=_only_one, help=shown)


def _not_empty(ctx: click.Context, option: click.Parameter, given: tuple[str, ...]) -> tuple[str, ...]:
    if "" in given:  # as an unset shell variable gives
        raise click.BadParameter("it is empty; name a policy, such as policy.yaml")
    return given


def _only_one(ctx: click.Context, option: click.Parameter, given: tuple[str, ...]) -> str | None:
    if len(set(given)) > 1:
        raise click.BadParameter(f"`{ctx.info_name}` takes one policy; run it once for each")
    return given[0] if given else None
