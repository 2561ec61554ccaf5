"""`tracepolicy drift` saves a baseline of the tested release, or compares traffic with one."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from tracepolicy.cli.common import warn
from tracepolicy.cli.evidence_options import write_report
from tracepolicy.cli.options import traces_options
from tracepolicy.cli.output import all_option, output_options, write_data
from tracepolicy.cli.policy_options import one_policy
from tracepolicy.model.text import counted

if TYPE_CHECKING:
    from tracepolicy.auditing.traces import Traces
    from tracepolicy.evidence.drift.comparison import Profiled


@click.command(short_help="Compare traffic with a baseline of the tested release.")
@click.option("--baseline", type=click.Path(readable=False), metavar="FILE", help="Compare TRACES with this baseline.")
@click.option("--save", type=click.Path(dir_okay=False, path_type=Path), help="Save TRACES as a baseline in this file.")
@one_policy(help="A policy whose `applies_to`, `episode`, `signals` and `tools` apply. Its rules are not run.")
@click.option("--strict", is_flag=True, help="Count anything new as drift, however rare.")
@output_options("text", "json", "markdown", "html")
@all_option
@traces_options
def drift(
    baseline: str | None,
    save: Path | None,
    policy: str | None,
    strict: bool,
    form: str,
    output: Path | None,
    everything: bool,
    traces: "Traces",
) -> None:
    """Compare traffic with a baseline: new tools, changed arguments, error and approval rates, models and prompts.

    Exits with 1 for drift; else 2 for a bad baseline or damaged input; else 3 if there is too little to compare;
    else 0.

    \b
    Examples:
      tracepolicy drift --save baseline.json trials/
      tracepolicy drift --baseline baseline.json --since 1d data/
    """
    from tracepolicy.evidence.drift.comparison import Comparison, baseline_of, not_captured, profile_traces
    from tracepolicy.evidence.drift.profiles import read_baseline
    from tracepolicy.reports.drift_report import drift_document, drift_json

    if save and not (baseline or output):
        profiled = _warn_if_idle(profile_traces(traces, policy))
        write_data([baseline_of(profiled)], save)
        for warning in (*not_captured(profiled.profile), *profiled.audit.notes):
            warn(f"warning: {warning}")
        warn(f"Saved a baseline of {counted(profiled.audit.summary.episodes, 'episode')} as {save}")
        return
    if save or not baseline:
        raise click.UsageError("give either --baseline FILE to compare with one, or --save FILE alone to make one")
    traces = traces.with_file("baseline", baseline)
    comparison = Comparison(*read_baseline(baseline), _warn_if_idle(profile_traces(traces, policy)), strict)
    document = drift_document(comparison, everything=everything)
    write_report(document, {"json": lambda: drift_json(comparison)}, form, output, comparison.current.audit)
    raise click.exceptions.Exit(comparison.exit_status)


def _warn_if_idle(profiled: "Profiled") -> "Profiled":
    if profiled.policy.applies_to and not profiled.audit.summary.calls:
        warn(f"warning: {profiled.audit.gaps[0]}")
    return profiled
