"""`tracepolicy triage` says of findings that they are acknowledged, false alarms, resolved, or open again."""

from typing import TYPE_CHECKING

import click

from tracepolicy.cli.common import print_lines, warn
from tracepolicy.cli.operator_options import TEXT, operator_options
from tracepolicy.model.errors import Error
from tracepolicy.model.text import counted, printable

if TYPE_CHECKING:
    from tracepolicy.cli.operators import Operator

_MOST_OFFERS = 5  # each takes about a second


@click.command(short_help="Acknowledge or resolve findings, or mark them as false alarms.")
@click.option(
    "--status",
    required=True,
    type=click.Choice(["acknowledged", "false_alarm", "resolved", "open"]),
    help="The status to give the findings.",
)
@click.option(
    "--note", default="", type=TEXT, help="Why they get this status. The pager is told, and the audit log keeps it."
)
@operator_options("FINDING...")
def triage(operator: "Operator", words: list[str], status: str, note: str) -> None:
    """Give findings a status, whether or not the sidecar is running.

    FINDING is a finding's id. On a store, its first few characters will do. For a false alarm, this prints the
    `except` and the test case that would settle it.

    Exits with 2 if a finding is unknown or withdrawn; else 0.

    \b
    Examples:
      tracepolicy triage data/ 5d7fcf96 --status acknowledged --note "Looking"
      tracepolicy triage --url https://tracepolicy.example.com 5d7fcf96a1b2c3d4e5f6 --status false_alarm
    """
    done = []
    for finding in operator.triage(words, status, note):
        print_lines([printable(f"{finding}: {status}")])
        done.append(finding)
    if status != "false_alarm":
        return
    for finding in done[:_MOST_OFFERS]:
        try:
            print_lines(map(printable, _offer_lines(operator, finding)))
        except Error as error:  # the triage itself is stored
            warn(f"warning: no exception could be worked out for {finding}: {error}")
    if rest := done[_MOST_OFFERS:]:
        print_lines(
            ["", f"For the exceptions of the other {counted(len(rest), 'finding')}, run this again with those."]
        )


def _offer_lines(operator: "Operator", finding: str) -> list[str]:
    offer = operator.offer(finding)
    if offer["why_none"]:
        return ["", f"No exception is offered for {finding}: {offer['why_none']}."]
    return [
        *("", f"This exception settles {finding}:", "", *offer["except"].split("\n")),
        *("This case fails until the policy has it. Save it beside the policy, as POLICY.NAME.cases.yaml:", ""),
        *offer["case"].split("\n")[:-1],
    ]
