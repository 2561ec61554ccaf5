"""`tracepolicy check` validates a policy and reads it back in English, or writes a JSON Schema."""

import json
from dataclasses import replace
from datetime import UTC, datetime
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tracepolicy.cli.options import policy_then_traces_options
from tracepolicy.cli.output import output_options, write_data, write_document, write_json
from tracepolicy.cli.policy_options import NO_POLICY, several_policies
from tracepolicy.model.errors import PolicyError

if TYPE_CHECKING:
    from tracepolicy.auditing.traces import Traces


@click.command(short_help="Validate a policy, and read it back in English.")
@several_policies("-p", "--policy", help="A policy file, a pack or a folder, in place of the first argument.")
@click.option("--capabilities", is_flag=True, help="Show each tool as automatic, needing approval, or prohibited.")
@click.option("--strict", is_flag=True, help="Exit with 1 if the report has anything to look at.")
@click.option("--schema", type=click.Choice(["policy", "cases"]), help="Only write this JSON Schema, for an editor.")
@output_options("text", "markdown", "html", "json")
@policy_then_traces_options
@click.pass_context
def check(
    ctx: click.Context,
    policy: tuple[str, ...],
    capabilities: bool,
    strict: bool,
    schema: str | None,
    form: str,
    output: Path | None,
    traces: "Traces",
) -> None:
    """Validate a policy, and read each rule back in English.

    POLICY is a file, a pack or a folder of policies. With TRACES, also show the rules that select nothing in them,
    and the risky tools that no rule covers.

    Exits with 1 under --strict if there is something to look at; else 2 for a mistake in the policy or damaged
    input; else 3 if TRACES hold no tool call; else 0. Findings do not count: `audit` reports those.

    \b
    Examples:
      tracepolicy check policy.yaml
      tracepolicy check policy.yaml traces/
      tracepolicy check --strict policies/
      tracepolicy check policy.yaml --capabilities --output capabilities.md
    """
    from tracepolicy.authoring.checking import check_policies
    from tracepolicy.authoring.json_schemas import cases_schema, policy_schema
    from tracepolicy.reports.checkup_sets import checkups_data, checkups_document
    from tracepolicy.reports.provenance import Provenance

    if schema:
        write_data([json.dumps(policy_schema() if schema == "policy" else cases_schema(), indent=1), "\n"], output)
        return
    if not policy and not traces.sources:
        raise click.UsageError(NO_POLICY)
    if not policy:
        # A shell makes several arguments of policies/*.yaml, and no traces are YAML.
        first, *others = map(str, traces.sources)
        policy = (first, *takewhile(lambda each: each.lower().endswith((".yaml", ".yml")), others))
        traces = replace(traces, sources=traces.sources[len(policy) :])
    checkups = check_policies(policy, traces if traces.sources else None, datetime.now(UTC).date())
    provenance = (
        Provenance.of(checkups.audit) if checkups.audit else Provenance([each.policy for each in checkups.parts])
    )
    if form == "json":
        write_json(checkups_data(checkups) | {"provenance": provenance.as_data()}, output, indent=1)
    else:
        document = checkups_document(checkups, capabilities=capabilities, strict=strict)
        write_document(provenance.added_to(document), form, output)
    if checkups.mistakes:
        raise PolicyError(checkups.mistakes)
    ctx.exit(checkups.exit_status(strict=strict))
