"""This package is the command line: it alone parses options, prints, and chooses the exit status.

Each command imports its heavy libraries only when it runs, so that `--help` is quick.
"""

from importlib import import_module

import click

from tracepolicy.cli.common import Commands

# Each is the name of a module in this folder, and of the command in it.
_COMMANDS = (
    *("audit", "events", "explain"),
    *("init", "check", "test", "mutate"),
    *("serve", "findings", "import_", "forget", "store", "targets"),
    *("triage", "silence", "log"),
    *("replay", "gate", "review", "drift"),
)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="tracepolicy", message="%(package)s %(version)s")
def main() -> None:
    """Judge AI agents' OpenTelemetry traces against a policy.

    \b
    Example:
      tracepolicy audit --policy policy.yaml traces/
    """


for name in _COMMANDS:
    main.add_command(getattr(import_module(f"{__name__}.{name}"), name))
