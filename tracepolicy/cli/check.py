"""`tracepolicy check`"""

import json
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tracepolicy.cli.common import BAD_USAGE, traces_options
from tracepolicy.cli.output import output_options, write_data, write_document

if TYPE_CHECKING:
    from tracepolicy.offline.traces import Traces


@click.command(short_help="Validate a policy, and read it back in English.")
@click.option("-p", "--policy", help="A policy file, or a pack.  [default: the first argument]")
@click.option("--capabilities", is_flag=True, help="Show each tool as automatic, needing approval, or prohibited.")
@click.option("--strict", is_flag=True, help="Fail if there is anything to look at.")
@click.option("--schema", type=click.Choice(["policy", "cases"]), help="Only write this JSON Schema, for an editor.")
@output_options("text", "markdown", "html", "json")
@traces_options
@click.pass_context
def check(
    ctx: click.Context,
    policy: str | None,
    capabilities: bool,
    strict: bool,
    schema: str | None,
    form: str,
    output: Path | None,
    traces: "Traces",
) -> None:
    """Validate a policy, and read each rule back in English.

    With TRACES, also show the rules that select nothing in them, and the risky tools that no rule covers.

    Exits with 2 for a mistake in the policy or damaged input; 1 under --strict if there is something to look at;
    3 if TRACES hold no tool call; else 0. Findings do not count: `audit` reports those.

    \b
    Examples:
      tracepolicy check policy.yaml
      tracepolicy check policy.yaml traces/
      tracepolicy check policy.yaml --capabilities --output capabilities.md
    """
    from tracepolicy.authoring.checking import check_policy
    from tracepolicy.authoring.json_schemas import cases_schema, policy_schema
    from tracepolicy.offline.audit import UNVERIFIED
    from tracepolicy.policy import load_policy
    from tracepolicy.reports.checkup import capabilities_document, checkup_data, checkup_document

    if schema:
        write_data([json.dumps(policy_schema() if schema == "policy" else cases_schema(), indent=1), "\n"], output)
        return
    if not policy and not traces.sources:
        raise click.UsageError("Name a policy, such as policy.yaml.")
    if not policy:
        policy, traces = str(traces.sources[0]), replace(traces, sources=traces.sources[1:])
    checkup = check_policy(load_policy(policy), traces if traces.sources else None, datetime.now(UTC).date())
    if form == "json":
        write_data([json.dumps(checkup_data(checkup), indent=1), "\n"], output)
    else:
        write_document((capabilities_document if capabilities else checkup_document)(checkup), form, output)
    if checkup.audit and checkup.audit.errors:
        ctx.exit(BAD_USAGE)
    if strict and checkup.doubts:
        ctx.exit(1)
    ctx.exit(UNVERIFIED if checkup.audit and not checkup.audit.summary.calls else 0)


# Here alone, traces are optional and the policy may come before them.
_arguments = next(parameter for parameter in check.params if parameter.name == "traces")
_arguments.required, _arguments.metavar = False, "POLICY [TRACES]..."
