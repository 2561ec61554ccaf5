"""These functions make the `--policy` option, for the commands that take several policies and those that take one."""

from collections.abc import Callable, Mapping
from typing import Any

import click

from tracepolicy.cli.common import Command

DEFAULT = "builtin:baseline"
NO_POLICY = "name a policy, such as policy.yaml"


class _Several(click.Option):
    """A repeated option whose default is one text, and which takes no empty value."""

    def __init__(self, *arguments: Any, default: str | None = None, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        if default:
            self.default = default

    def type_cast_value(self, ctx: click.Context, value: Any) -> Any:
        given = super().type_cast_value(ctx, [value] if isinstance(value, str) else value)
        if "" in given:  # as an unset shell variable gives
            raise click.BadParameter(f"it is empty; {NO_POLICY}", ctx, self)
        return given


class _One(click.Option):
    """An option that refuses a second value, where click would silently keep the last."""

    def add_to_parser(self, parser: Any, ctx: click.Context) -> None:
        parser.add_option(obj=self, opts=self.opts, dest=self.name, action="append", nargs=1)

    def handle_parse_result(self, ctx: click.Context, opts: Mapping[str, Any], args: list[str]) -> Any:
        if given := opts.get(name := str(self.name)):
            if len(set(given)) > 1:
                raise click.BadParameter(f"`{ctx.info_name}` takes one policy; run it once for each", ctx, self)
            opts = {**opts, name: given[0]}
        return super().handle_parse_result(ctx, opts, args)


def several_policies(*names: str, help: str, **settings: Any) -> Callable[[Command], Command]:
    """Return an option that gives a tuple of files, packs and folders."""
    settings.setdefault("metavar", "POLICY")
    return click.option(*names, cls=_Several, multiple=True, help=f"{help} May be repeated.", **settings)


def one_policy(name: str = "policy", **settings: Any) -> Callable[[Command], Command]:
    """Return a `--policy` that gives one file or pack."""
    settings.setdefault("metavar", "POLICY")
    return click.option("-p", "--policy", name, cls=_One, **settings)
