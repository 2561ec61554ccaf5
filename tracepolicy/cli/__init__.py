"""This package is the command line: it alone parses options, prints, and chooses the exit status.

Each command imports its heavy libraries only when it runs, so that `--help` is quick. Only the command that is run is
loaded at all, since `hook` starts once for each of an agent's calls.
"""

from collections.abc import MutableMapping
from importlib import import_module

import click

from tracepolicy.cli.common import Commands
from tracepolicy.support.distributions import installed_version

# `--help` lists the commands under these jobs. Each is the name of a module in this folder, and of the command in it.
_JOBS = {
    "Audit recorded traces": ("audit", "events", "explain", "assess"),
    "Write a policy": ("init", "check", "test", "mutate", "replay"),
    "Decide on a release": ("challenge", "gate", "review", "drift"),
    "Stop calls before they run": ("hook", "proxy", "approvals"),
    "Watch live traffic": ("serve", "findings", "triage", "silence", "targets"),
    "Look after a store": ("import_", "store", "forget", "log"),
}
_COMMANDS = tuple(module for modules in _JOBS.values() for module in modules)


class _LazyCommands(Commands):
    """The group of all commands, which imports each when it is first asked for."""

    @property
    def commands(self) -> MutableMapping[str, click.Command]:
        for module in _COMMANDS:
            self._load(module)
        return self._loaded

    @commands.setter
    def commands(self, commands: MutableMapping[str, click.Command]) -> None:
        self._loaded = commands

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return self._load(cmd_name) if cmd_name in _COMMANDS and cmd_name[-1] != "_" else self.commands.get(cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List the commands by job, with their summaries in one column."""
        longest = max(map(len, self.commands))
        for job, modules in _JOBS.items():
            with formatter.section(job):
                formatter.write_dl(
                    (f"{each.name:{longest}}", each.get_short_help_str(formatter.width))
                    for each in map(self._load, modules)
                )

    def _load(self, module: str) -> click.Command:
        command: click.Command = getattr(import_module(f"{__name__}.{module}"), module)
        return self._loaded.setdefault(command.name or module, command)


def _show_version(context: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted and not context.resilient_parsing:
        click.echo(f"tracepolicy {installed_version()}")
        context.exit()


@click.group(cls=_LazyCommands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.option(
    "--version",
    is_flag=True,
    expose_value=False,
    is_eager=True,
    callback=_show_version,
    help="Show the version and exit.",
)
def main() -> None:
    """Judge AI agents' OpenTelemetry traces against a policy.

    \b
    Example:
      tracepolicy audit --policy policy.yaml traces/
    """
