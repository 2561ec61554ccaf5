"""`tracepolicy approvals` lists and answers the calls that wait in a sidecar's inbox."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from tracepolicy.cli.common import print_lines
from tracepolicy.cli.operator_options import TEXT
from tracepolicy.model.text import printable

if TYPE_CHECKING:
    from tracepolicy.cli.operators import ApiOperator

_url_option = click.option(
    "--url", required=True, metavar="URL", help="Ask this sidecar, with TRACEPOLICY_OPERATOR_TOKEN."
)
_request_argument = click.argument("name", metavar="ID", type=TEXT)


@click.group(short_help="Approve or deny the calls that wait for a person.")
def approvals() -> None:
    """List, approve and deny the calls that wait in a running sidecar's inbox.

    The approver is the name of the token in TRACEPOLICY_OPERATOR_TOKEN. To change a call's arguments, use the console.

    \b
    Example:
      tracepolicy approvals list --url http://127.0.0.1:9464
    """


@approvals.command("list")
@_url_option
def list_(url: str) -> None:
    """Show the calls that wait, oldest first.

    \b
    Example:
      tracepolicy approvals list --url http://127.0.0.1:9464
    """
    print_lines(
        [line for each in _operator(url).waiting_requests() for line in _lines(each)] or ["No call is waiting."]
    )


@approvals.command()
@_url_option
@click.option("--reason", default="", type=TEXT, help="Why the call is approved. The audit log keeps it.")
@_request_argument
def approve(url: str, reason: str, name: str) -> None:
    """Let a call run once.

    \b
    Example:
      tracepolicy approvals approve --url http://127.0.0.1:9464 50fc05c28bf709d8f5c5b74d
    """
    print_lines(_lines(_operator(url).answer(name, "approved", reason)))


@approvals.command()
@_url_option
@click.option("--reason", default="", type=TEXT, help="Why the call is denied. The agent is told it.")
@_request_argument
def deny(url: str, reason: str, name: str) -> None:
    """Refuse a call.

    \b
    Example:
      tracepolicy approvals deny --url http://127.0.0.1:9464 50fc05c28bf709d8f5c5b74d --reason "already refunded"
    """
    print_lines(_lines(_operator(url).answer(name, "denied", reason)))


def _operator(url: str) -> "ApiOperator":
    from tracepolicy.cli.operators import ApiOperator

    return ApiOperator(url)


def _lines(request: dict[str, Any]) -> Iterator[str]:
    whose = ", ".join(f"{key} {request[key]}" for key in ("service", "environment", "user", "episode") if request[key])
    lines = [f"{request['id']}  {request['status']}  {request['tool']} {_whole(request['arguments'])}"]
    if request["changed_arguments"] is not None:
        lines.append(f"  changed to {_whole(request['changed_arguments'])}")
    lines.append(f"  rule {', '.join(request['rules'])}; {whose}")
    lines += (f"  {each['decision']} by {each['approver']}" for each in request["answers"])
    if request["status"] == "pending":
        lines.append(f"  waits for {'another' if request['answers'] else 'an'} answer until {request['expires_at']}")
    return map(printable, lines)


def _whole(arguments: object) -> str:
    """Return all of a call's arguments in ASCII, so that no letter of another script can pass for a Latin one."""
    import msgspec

    text = msgspec.json.Encoder(decimal_format="number").encode(arguments).decode()
    return text.encode("ascii", "backslashreplace").decode()
