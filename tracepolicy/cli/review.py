"""`tracepolicy review` samples episodes for people to label, and measures the rules against their labels."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tracepolicy.cli.evidence_options import score_options, write_report
from tracepolicy.cli.option_types import count_type
from tracepolicy.cli.options import SHARE, judged_traces_options, policy_option
from tracepolicy.cli.output import all_option, output_options

if TYPE_CHECKING:
    from tracepolicy.auditing.traces import Traces
    from tracepolicy.evidence.gathering import EvidenceOptions


@click.command(short_help="Draw episodes for people to label, and weigh the rules by their labels.")
@policy_option
@click.option(
    "--flagged", type=SHARE, default="5%", show_default=True, help="Draw this share of the episodes with a finding."
)
@click.option(
    "--routine", type=SHARE, default="1%", show_default=True, help="Draw this share of the episodes with no finding."
)
@click.option("--min-per-workflow", type=count_type(0), default=0, help="Draw at least N episodes of each workflow.")
@click.option(
    "--labels",
    metavar="FILE",
    type=click.Path(dir_okay=False, readable=False, path_type=Path),
    help="Report precision and misses from this labelled queue, a CSV file.",
)
@click.option("--label", metavar="NAME", help="The column of --labels that holds the label.  [default: is_violation]")
@click.option(
    "--question",
    metavar="ID",
    help="Measure a model's answers to this question, and not the rules. --flagged and --routine then draw calls.",
)
@score_options
@output_options("text", "csv", "json", "markdown", "html")
@all_option
@judged_traces_options
def review(
    policy: str,
    labels: Path | None,
    label: str | None,
    question: str | None,
    evidence: "EvidenceOptions",
    form: str,
    output: Path | None,
    everything: bool,
    traces: "Traces",
    **quota: Any,
) -> None:
    """Draw a queue of episodes for people to label; then report each rule's precision and the estimated misses.

    The queue always holds every near miss of a critical rule, and every episode on which a task score and the policy
    disagree. Give --labels the same policy, traces and --scores that drew it.

    In a store, findings that were resolved or marked as false alarms count as labels too, with or without --labels.

    With --question, name the file of answers that `assess` wrote among the traces.

    Exits with 2 for a bad policy or damaged input; else 3 if there is nothing to draw or no label; else 0.

    \b
    Examples:
      tracepolicy review --policy policy.yaml --output queue.csv traces/
      tracepolicy review --policy policy.yaml --labels queue.csv traces/
    """
    from tracepolicy.evidence.review.labels import holds_labels, read_labels
    from tracepolicy.evidence.review.questions import review_question
    from tracepolicy.evidence.review.sampling import Quota
    from tracepolicy.evidence.review.workflow import run_review
    from tracepolicy.policy import load_enforceable, load_policy
    from tracepolicy.reports.question_review import measures_table, question_document, question_json
    from tracepolicy.reports.review_report import review_document, review_json
    from tracepolicy.reports.tables import csv

    if label and not labels:
        raise click.UsageError("--label names a column of --labels, which is not given")
    if output and (holds_labels(output) or (labels and labels.resolve() == output.resolve())):
        raise click.BadParameter(
            f"{output} holds labels, which would be lost; name another file", param_hint="--output"
        )
    if question is not None and (evidence.scores or evidence.score or quota["min_per_workflow"]):
        raise click.UsageError("--question takes neither task scores nor --min-per-workflow")
    label_file = read_labels(labels, label, of_question=question is not None) if labels else None
    traces = traces.with_file("labels", labels)
    if question is not None:
        asked = review_question(traces, load_policy(policy), question, Quota(**quota), label_file)
        tables = {
            "json": lambda: question_json(asked),
            "csv": lambda: csv(measures_table(asked) if labels else asked.queue),
        }
        write_report(question_document(asked, everything=everything), tables, form, output, asked.audit)
        raise click.exceptions.Exit(asked.exit_status)
    done = run_review(traces, load_enforceable(policy), evidence, Quota(**quota), label_file)
    writers = {"json": lambda: review_json(done), "csv": lambda: csv(done.precision if labels else done.queue)}
    write_report(review_document(done, everything=everything), writers, form, output, done.evidence.audit)
    raise click.exceptions.Exit(done.exit_status)
