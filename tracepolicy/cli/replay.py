"""`tracepolicy replay` judges the same traces by two policies, and reports the differences."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from tracepolicy.cli.evidence_options import write_report
from tracepolicy.cli.option_types import count_type
from tracepolicy.cli.options import judged_traces_options
from tracepolicy.cli.output import all_option, output_options
from tracepolicy.cli.policy_options import several_policies

if TYPE_CHECKING:
    from tracepolicy.auditing.traces import Traces


@click.command(short_help="Show what a change of policy would have changed.")
@several_policies("-p", "--policy", required=True, help="The new policy: a file, a pack or a folder.")
@several_policies("--against", required=True, help="The old policy: a file, a pack or a folder.")
@click.option("--max-added", type=count_type(0), help="Fail if more than N enforced findings are new or worse.")
@click.option("--max-removed", type=count_type(0), help="Fail if more than N enforced findings are gone or milder.")
@click.option("--max-pages", type=count_type(0), help="Fail if the new policy opens over N more pages.")
@output_options("text", "json", "markdown", "html")
@all_option
@judged_traces_options
def replay(
    policy: tuple[str, ...],
    against: tuple[str, ...],
    form: str,
    output: Path | None,
    everything: bool,
    traces: "Traces",
    **limits: int | None,
) -> None:
    """Judge the same traces by two policies: the findings that are new, gone or changed, and what would have paged.

    TRACES may be a running sidecar's store. Nothing is sent.

    Exits with 1 if a --max-* budget is exceeded; else 2 for a bad policy or damaged input; else 3 if a call is only
    suspected, a rule of the new policy is blind or no tool call was found; else 0, whatever changed.

    \b
    Example:
      tracepolicy replay --policy new.yaml --against old.yaml --since 7d --max-added 10 data/
    """
    from tracepolicy.evidence.replay import Budget
    from tracepolicy.evidence.replay_sets import load_sides, run_replay
    from tracepolicy.reports.replay_report import replay_document, replay_json

    done = run_replay(traces, *load_sides(policy, against), Budget(**limits), with_messages=form == "html")
    document = replay_document(done, everything=everything)
    write_report(document, {"json": lambda: replay_json(done)}, form, output, done.new, done.errors, done.old)
    raise click.exceptions.Exit(done.exit_status)
