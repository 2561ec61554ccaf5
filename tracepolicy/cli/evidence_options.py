"""The commands that report rates share these options for breakdowns, trials and scores, and `write_report`."""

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
        help="Break the results down by workflow, model, tool, scope, rule, severity, owasp, role, language, "
        "attack_type, any attribute, or a column of --scores. May be repeated, to cross several.",
    ),
    "trials": click.option("--trials", is_flag=True, help="Show each scenario's repeated runs, and pass^k."),
    "scores": click.option(
        "--scores",
        metavar="FILE",
        type=click.Path(dir_okay=False, readable=False),
        help="Task scores by episode or trace id, in CSV.  [default: the traces' gen_ai.evaluation.result events]",
    ),
    "score": click.option(
        "--score", metavar="NAME", help="The column of --scores, or the evaluation, that holds the task score."
    ),
    "pass_at": click.option(
        "--pass-at", default=1.0, show_default=True, metavar="SCORE", help="The lowest task score that passes."
    ),
}


def _adding(*names: str) -> Callable[[Command], Command]:
    """Return a decorator that adds the named options to a command."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_evidence_options(*arguments: Any, **options: Any) -> Any:
            from tracepolicy.evidence.gathering import EvidenceOptions, names_in

            chosen = {name: options.pop(name) for name in names}
            chosen["by"] = names_in(chosen.get("by", ()))
            return command(*arguments, evidence=EvidenceOptions(**chosen), **options)

        decorated: Command = with_evidence_options
        for name in reversed(names):
            decorated = _OPTIONS[name](decorated)
        return decorated

    return decorate


# Each passes its options as one `EvidenceOptions` named `evidence`.
evidence_options = _adding(*_OPTIONS)
breakdown_and_score_options = _adding("by", "scores", "score", "pass_at")
score_options = _adding("scores", "score", "pass_at")


def write_report(
    document: "Document",
    writers: Mapping[str, Callable[[], Iterable[str]]],
    form: str,
    output: Path | None,
    audit: "Audit",
    errors: Iterable[Problem] | None = None,
    against: "Audit | None" = None,
) -> None:
    """Write a report in the format `form`.

    `writers` has a writer for each format that is not made from `document`. Errors could go unseen in those formats or
    in a file, so they are printed on standard error too. `against` is a replay's audit by the old policies.
    """
    from tracepolicy.reports.junit import with_properties
    from tracepolicy.reports.provenance import Provenance

    provenance = Provenance.of(audit, against)
    if form in writers:
        pieces = writers[form]()
        write_data(with_properties(pieces, provenance.facts()) if form == "junit" else pieces, output)
    else:
        write_document(provenance.added_to(document), form, output, audit)
    if output or form in writers:
        for error in audit.errors if errors is None else errors:
            warn(f"error: {error}")
    if output:
        warn(f"{document.verdict.text}  {document.headline}")
