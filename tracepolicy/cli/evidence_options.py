"""What the commands that weigh evidence share: options for breakdowns, trials and scores, and writing a report."""

from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tracepolicy.cli.common import Command, warn
from tracepolicy.cli.output import write_data, write_document
from tracepolicy.model.errors import Problem

if TYPE_CHECKING:
    from tracepolicy.auditing.audit import Audit
    from tracepolicy.reports.document import Document

_OPTIONS = {
    "by": click.option(
        "--by",
        multiple=True,
        metavar="NAME",
        help="Break the results down by workflow, model, tool, scope, rule, severity, role, language, attack_type, "
        "any attribute, or a column of --scores. Repeat it to cross several.",
    ),
    "trials": click.option("--trials", is_flag=True, help="Show each scenario's repeated runs, and pass^k."),
    "scores": click.option(
        "--scores",
        metavar="CSV",
        type=click.Path(dir_okay=False, readable=False),
        help="Task scores by episode or trace id. Default: the traces' gen_ai.evaluation.result events.",
    ),
    "score": click.option("--score", metavar="NAME", help="Which column of --scores, or which evaluation."),
    "pass_at": click.option("--pass-at", default=1.0, show_default=True, help="The lowest score that passes."),
}


def _adding(*names: str) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_questions(*arguments: Any, **options: Any) -> Any:
            from tracepolicy.evidence.gathering import EvidenceOptions, names_in

            chosen = {name: options.pop(name) for name in names}
            chosen["by"] = names_in(chosen.get("by", ()))
            return command(*arguments, questions=EvidenceOptions(**chosen), **options)

        decorated: Command = with_questions
        for name in reversed(names):
            decorated = _OPTIONS[name](decorated)
        return decorated

    return decorate


# Each passes its options as one `EvidenceOptions` named `questions`.
evidence_options = _adding(*_OPTIONS)
breakdown_and_score_options = _adding("by", "scores", "score", "pass_at")
score_options = _adding("scores", "score", "pass_at")


def write_report(
    document: "Document",
    files: Mapping[str, Callable[[], Iterable[str]]],
    form: str,
    output: Path | None,
    audit: "Audit",
    errors: Iterable[Problem] | None = None,
) -> None:
    """`files` writes the formats that are not made from the document. What those may hide goes to standard error."""
    if form in files:
        write_data(files[form](), output)
    else:
        write_document(document, form, output, audit)
    if output or form in files:
        for error in audit.errors if errors is None else errors:
            warn(f"error: {error}")
    if output:
        warn(f"{document.verdict.text}  {document.headline}")
