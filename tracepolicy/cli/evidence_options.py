"""The options that ask for more than findings: a breakdown, repeated trials and task scores."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

Command = Callable[..., Any]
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
            from tracepolicy.offline.evidence.gathering import Questions, names_in

            chosen = {name: options.pop(name) for name in names}
            chosen["by"] = names_in(chosen.get("by", ()))
            return command(*arguments, questions=Questions(**chosen), **options)

        decorated: Command = with_questions
        for name in reversed(names):
            decorated = _OPTIONS[name](decorated)
        return decorated

    return decorate


# Each passes its options as one `Questions` named `questions`.
evidence_options = _adding(*_OPTIONS)
breakdown_and_score_options = _adding("by", "scores", "score", "pass_at")
score_options = _adding("scores", "score", "pass_at")
