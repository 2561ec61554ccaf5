"""`tracepolicy gate` decides whether a release's traces meet the policy's gates."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from tracepolicy.cli.evidence_options import breakdown_and_score_options, write_report
from tracepolicy.cli.options import judged_traces_options
from tracepolicy.cli.output import all_option, output_options
from tracepolicy.cli.policy_options import several_policies

if TYPE_CHECKING:
    from tracepolicy.auditing.traces import Traces
    from tracepolicy.evidence.gathering import EvidenceOptions


@click.command(short_help="Decide whether a release's traces meet the policy's gates.")
@several_policies("-p", "--policy", required=True, help="A policy file with `gates`, or a folder.")
@click.option(
    "--pin",
    "pins",
    multiple=True,
    metavar="PART=VERSION",
    help="Count only episodes of this service_version, model, prompt, tool_definitions or harness. May be repeated.",
)
@breakdown_and_score_options
@output_options("text", "json", "markdown", "junit", "html")
@all_option
@judged_traces_options
def gate(
    policy: tuple[str, ...],
    pins: tuple[str, ...],
    evidence: "EvidenceOptions",
    form: str,
    output: Path | None,
    everything: bool,
    traces: "Traces",
) -> None:
    """Decide whether a release's traces meet the policy's gates.

    Exits with 1 if a gate fails; else 2 for a bad policy or damaged input; else 3 if there is too little evidence;
    else 0.

    \b
    Example:
      tracepolicy gate --policy policy.yaml --pin service_version=1.4.2 trials/
    """
    from tracepolicy.evidence.gate.decision import pin_of
    from tracepolicy.evidence.gate.sets import load_gated_policies, run_gates
    from tracepolicy.reports.gate_sets import gates_document, gates_json, gates_junit

    try:
        pin = pin_of(each.partition("=")[::2] for each in pins)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--pin") from None
    gating = run_gates(traces, load_gated_policies(policy), evidence, pin, with_messages=form == "html")
    writers = {"json": lambda: gates_json(gating), "junit": lambda: gates_junit(gating)}
    write_report(gates_document(gating, everything=everything), writers, form, output, gating.evidence.audit)
    raise click.exceptions.Exit(gating.exit_status)
