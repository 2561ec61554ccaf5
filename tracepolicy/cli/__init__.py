"""Options, printing and exit status. Each command imports its heavy libraries only when it runs."""

import click

from tracepolicy.cli.audit import audit
from tracepolicy.cli.common import Commands
from tracepolicy.cli.events import events


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="tracepolicy", message="%(package)s %(version)s")
def main() -> None:
    """Judge AI agents' OpenTelemetry traces against a policy.

    \b
    Example:
      tracepolicy audit --policy policy.yaml traces/
    """


for command in (audit, events):
    main.add_command(command)
