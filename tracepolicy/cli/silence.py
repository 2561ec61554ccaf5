"""`tracepolicy silence` starts, lists and ends silences."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from tracepolicy.cli.common import print_lines
from tracepolicy.cli.operator_options import TEXT, operator_options
from tracepolicy.cli.option_types import Parsed, duration_type
from tracepolicy.cli.output import print_json, text_or_json_option
from tracepolicy.model.silences import LONGEST, LONGEST_TEXT
from tracepolicy.model.text import printable
from tracepolicy.support.durations import format_duration, spell_duration

if TYPE_CHECKING:
    from tracepolicy.cli.operators import Operator


def _reason(given: str) -> str:
    if not 0 < len(TEXT.convert(given, None, None).strip()) <= LONGEST_TEXT:
        raise ValueError(f"it must say why, in at most {LONGEST_TEXT:,} characters")
    return given


@click.group(short_help="Keep some findings from paging anybody for a while.")
def silence() -> None:
    """Start, list and end silences. A silenced finding is recorded, and reaches no target.

    Each works on a store, whether or not its sidecar is running, or through a sidecar's API.

    \b
    Example:
      tracepolicy silence add data/ rule=big-refunds service=support --for 2h --reason "a drill"
    """


@silence.command()
@click.option(
    "--for",
    "length",
    required=True,
    type=duration_type(longest=LONGEST),
    help=f"How long the silence lasts: at most {format_duration(LONGEST)}.",
)
@click.option(
    "--reason",
    required=True,
    type=Parsed("text", _reason),
    help="Why the findings are silenced. The audit log keeps it.",
)
@text_or_json_option
@operator_options("NAME=VALUE...")
def add(operator: "Operator", words: list[str], length: int, reason: str, form: str) -> None:
    """Silence the findings that match every NAME.

    NAME is policy, rule, trigger, severity, verdict, tool, service, service_version, environment, episode, user,
    tenant or agent. VALUE may be a glob. Repeat a NAME for several values.

    \b
    Example:
      tracepolicy silence add data/ rule=big-refunds service=support --for 2h --reason "a drill"
    """
    matchers: dict[str, list[str]] = {}
    for name, equals, value in (word.partition("=") for word in words):
        if not equals:
            raise click.UsageError(f"`{printable(name)}` is no matcher; write NAME=VALUE, such as rule=big-refunds")
        matchers.setdefault(name, []).append(value)
    added = operator.add_silence(matchers, spell_duration(length), reason)
    if form == "json":
        print_json(added)
    else:
        print_lines(_lines(added))


@silence.command("list")
@click.option("--all", "everything", is_flag=True, help="Also show the silences that have ended.")
@text_or_json_option
@operator_options("")
def list_(operator: "Operator", everything: bool, form: str) -> None:
    """Show the active silences, those that end last first.

    \b
    Example:
      tracepolicy silence list data/
    """
    shown = [each for each in operator.silences() if everything or each["state"] == "active"]
    if form == "json":
        print_json({"silences": shown})
    else:
        print_lines([line for each in shown for line in _lines(each)] or ["No silence is active."])


@silence.command()
@operator_options("ID...")
def end(operator: "Operator", words: list[str]) -> None:
    """End silences early. The findings that they matched stay silent, and later ones page.

    \b
    Example:
      tracepolicy silence end data/ 3f9c2a71d05b8e64
    """
    for name in words:
        operator.end_silence(name)
        print_lines([printable(f"{name}: ended")])


def _lines(shown: dict[str, Any]) -> Iterator[str]:
    matchers = " ".join(f"{name}={value}" for name, values in shown["matchers"].items() for value in values)
    ending = (
        "until" if shown["state"] == "active" else f"ended by {shown['ended_by']}" if shown["ended_by"] else "ended"
    )
    yield printable(f"{shown['id']}  {matchers}  {ending} {shown['ends_at']}")
    yield printable(f"  {shown['created_by']}: {shown['reason']}")
    yield from (printable(f"  warning: {each}") for each in shown.get("warnings", ()))
