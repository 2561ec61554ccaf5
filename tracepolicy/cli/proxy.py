"""`tracepolicy proxy` stands before an MCP server, on stdio or on Streamable HTTP."""

import os
import re
import signal
import sys
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from tracepolicy.cli.common import print_lines, warn
from tracepolicy.cli.option_types import duration_type
from tracepolicy.cli.policy_options import one_policy
from tracepolicy.support.addresses import http_parts
from tracepolicy.support.durations import SECOND

if TYPE_CHECKING:
    from tracepolicy.proxy.admission import Admission

_UPSTREAM_AUTHORIZATION = "TRACEPOLICY_UPSTREAM_AUTHORIZATION"
_SECRETS = re.compile(
    rf"TRACEPOLICY_\w*(TOKEN|TOKENS|KEY)(_FILE)?|{_UPSTREAM_AUTHORIZATION}|TRACEPOLICY_FORWARD_HEADERS"
)
_LISTEN = "127.0.0.1:9465"
_IDENTITY = ("episode", "user", "tenant", "agent")
_FILE = click.Path(dir_okay=False, path_type=Path)
_MOST_THREADS = 64


@click.command(
    short_help="Guard and record the tool calls of any MCP server.",
    context_settings={"allow_interspersed_args": False},  # what follows the server's name is the server's
)
@one_policy(
    metavar="POLICY|URL", help="A policy file, a pack, or a sidecar's URL, whose token is TRACEPOLICY_SEND_TOKEN."
)
@click.option("--upstream", metavar="URL", help="A Streamable HTTP server, in place of COMMAND.")
@click.option("--listen", metavar="ADDRESS", help=f"With --upstream, where clients connect.  [default: {_LISTEN}]")
@click.option(
    "--allow-origin", multiple=True, metavar="ORIGIN", help="Accept requests from this web origin. May be repeated."
)
@click.option("--forward-authorization", is_flag=True, help="Pass a client's Authorization and Cookie to --upstream.")
@click.option("--record", type=_FILE, metavar="FILE", help="Append each call to this file, which `audit` reads.")
@click.option("--record-only", is_flag=True, help="Record calls, and judge none.")
@click.option(
    "--challenges",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Work only for the `tracepolicy challenge` that has this --folder, and refuse every other call.",
)
@click.option(
    "--approvals",
    type=click.Choice(["inbox", "elicitation", "refuse"]),
    help="What a call that needs approval gets.  [default: inbox with a URL, else elicitation]",
)
@click.option(
    "--wait",
    default="4m",
    show_default=True,
    type=duration_type(may_be_zero=True, bare_seconds=True),
    help="How long a call waits for a person's approval.",
)
@click.option("--pins", type=_FILE, metavar="FILE", help="Pin the tools' definitions here, and refuse any other.")
@click.option(
    "--accept",
    multiple=True,
    metavar="TOOL",
    help="Trust this tool's pending definition in --pins, and exit. May be repeated.",
)
@click.option("--episode", envvar="TRACEPOLICY_EPISODE", metavar="ID", help="Put every call in this episode.")
@click.option("--user", envvar="TRACEPOLICY_USER", metavar="ID", help="The user of every call.")
@click.option("--tenant", envvar="TRACEPOLICY_TENANT", metavar="ID", help="The tenant of every call.")
@click.option("--agent", envvar="TRACEPOLICY_AGENT", metavar="NAME", help="The agent of every call.")
@click.option("--ignore-baggage", is_flag=True, help="Take no episode, user, tenant or agent from the client.")
@click.option(
    "--service", metavar="NAME", help="The service of every call, for `applies_to`.  [default: OTEL_SERVICE_NAME]"
)
@click.option(
    "--environment",
    metavar="NAME",
    help="The environment of every call, for `applies_to`.  [default: from OTEL_RESOURCE_ATTRIBUTES]",
)
@click.option(
    "--tool-prefix", default="", metavar="TEXT", help="Put this before each tool's name, for the policy only."
)
@click.argument("command", nargs=-1, type=click.UNPROCESSED, metavar="[-- COMMAND...]")
def proxy(command: tuple[str, ...], **options: Any) -> None:
    """Stand between an MCP client and its server: block what the policy forbids, and record every tool call.

    With COMMAND, the exit status is the server's.

    \b
    Examples:
      tracepolicy proxy --policy policy.yaml --record calls.jsonl -- python server.py
      tracepolicy proxy --policy http://127.0.0.1:9464 --upstream http://127.0.0.1:8000/mcp
    """
    if options["accept"]:
        _accept(options["pins"], options["accept"], is_alone=not (command or options["upstream"]))
        return
    _check(command, options)
    if not options["challenges"]:
        _refuse_under_challenge()
    environment = _server_environment()
    _log_to_stderr()
    if options["upstream"]:
        from tracepolicy.proxy import http

        settings = http.HttpSettings(
            options["upstream"],
            *_address(options["listen"] or _LISTEN),
            [origin.lower().rstrip("/") for origin in options["allow_origin"]],
            os.environ.get(_UPSTREAM_AUTHORIZATION, "").strip() or None,
            options["forward_authorization"],
        )
        _run(_admission(options), lambda admission: http.run(settings, admission))
    from tracepolicy.proxy import stdio

    # From here on, whatever a library prints goes to standard error.
    source, sink = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    _run(_admission(options), lambda admission: stdio.run(command, environment, admission, source, sink))


def _is_url(text: str | None) -> bool:
    return bool(text and text.startswith(("http://", "https://")))


def _check(command: tuple[str, ...], options: dict[str, Any]) -> None:
    from tracepolicy.proxy.recording import has_otlp_endpoint

    policy, upstream, approvals = options["policy"], options["upstream"], options["approvals"]
    is_for_http = options["listen"] or options["allow_origin"] or options["forward_authorization"]
    is_recorded = _is_url(policy) or options["record"] or options["challenges"] or has_otlp_endpoint()
    has_own_login = os.environ.get(_UPSTREAM_AUTHORIZATION, "").strip()
    token = os.environ.get("TRACEPOLICY_SEND_TOKEN", "").strip() if _is_url(policy) else ""
    mistakes = {
        "give the server's command after --, or --upstream URL, and not both": bool(command) == bool(upstream),
        "give --policy FILE or --policy URL, or else --record-only": not policy and not options["record_only"],
        "--listen, --allow-origin and --forward-authorization need --upstream": is_for_http and not upstream,
        "--upstream is a URL with no login, such as http://127.0.0.1:8000/mcp": upstream and not _is_server(upstream),
        "the inbox is a sidecar's, so --approvals inbox needs --policy URL": approvals == "inbox"
        and not _is_url(policy),
        "--record-only needs --record FILE, --policy URL or OTEL_EXPORTER_OTLP_ENDPOINT": (
            options["record_only"] and not is_recorded
        ),
        f"give --forward-authorization or {_UPSTREAM_AUTHORIZATION}, and not both": (
            options["forward_authorization"] and has_own_login
        ),
        "TRACEPOLICY_SEND_TOKEN has a character that no token has": not (token.isascii() and token.isprintable()),
    }
    if mistake := next((text for text, is_made in mistakes.items() if is_made), None):
        raise click.UsageError(mistake)


def _refuse_under_challenge() -> None:
    from tracepolicy.model.errors import Error
    from tracepolicy.proxy.challenging.processes import is_below_runner

    if is_below_runner():
        raise Error(
            "this proxy was started under `tracepolicy challenge`, and would really run writes; "
            "give it --challenges with that command's --folder"
        )


def _is_server(url: str) -> bool:
    parts = http_parts(url)
    return parts is not None and parts.username is None


def _address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not (port.isascii() and port.isdigit() and int(port) <= 65535):
        raise click.BadParameter(f"write HOST:PORT, such as {_LISTEN}", param_hint="--listen")
    return host.strip("[]") or "127.0.0.1", int(port)


def _accept(path: Path | None, tools: tuple[str, ...], *, is_alone: bool) -> None:
    import json

    from tracepolicy.proxy.pins import Pins

    if path is None or not is_alone:  # in a client's settings, it would accept every later change too
        raise click.UsageError("--accept takes --pins FILE, and no server")
    for name, definition in Pins(path).accept(list(tools)).items():
        print_lines([f"Accepted {json.dumps(name)}:", json.dumps(definition, indent=2)])


def _server_environment() -> dict[str, str]:
    """Return the environment that this process was given, before Python and `Commands` added to it, less secrets."""
    try:
        entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
        given = {entry.partition("=")[0] for entry in entries}
    except OSError:
        given = set(os.environ)
    return {name: value for name, value in os.environ.items() if name in given and not _SECRETS.fullmatch(name)}


def _log_to_stderr() -> None:
    import logging

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            cause = f": {record.exc_info[1]}" if record.exc_info and record.exc_info[1] else ""
            warn(f"tracepolicy proxy: {record.getMessage()}{cause}")

    logging.getLogger().addHandler(Handler())
    logging.getLogger("tracepolicy").setLevel(logging.INFO)


def _admission(options: dict[str, Any]) -> "Admission":
    from tracepolicy.proxy.admission import DECISION_SECONDS, Admission, Approvals
    from tracepolicy.proxy.identities import Identities
    from tracepolicy.proxy.pins import Pins
    from tracepolicy.proxy.recording import Recording
    from tracepolicy.sdk.guard import Guard

    policy = options["policy"]
    sidecar = policy if _is_url(policy) else None
    approvals: Approvals = options["approvals"] or ("inbox" if sidecar else "elicitation")
    pins = Pins(options["pins"]) if options["pins"] else None
    resource = {"service.name": options["service"], "deployment.environment.name": options["environment"]}
    challenges = None
    if options["challenges"]:
        from tracepolicy.proxy.challenging.calls import ProxyChallenges

        challenges = ProxyChallenges(options["challenges"], options["tool_prefix"], has_sidecar=bool(sidecar))
    given = {key: value for key, value in resource.items() if value}
    recording = Recording(given, sidecar, options["record"], challenges)
    wait = options["wait"] / SECOND
    guard = (
        None
        if options["record_only"]
        else Guard(policy, timeout=DECISION_SECONDS, wait=wait if approvals == "inbox" else 0)
    )
    identities = Identities({name: options[name] for name in _IDENTITY if options[name]}, not options["ignore_baggage"])
    return Admission(guard, recording, identities, approvals, wait, options["tool_prefix"], pins, challenges)


def _run(admission: "Admission", serve: Callable[["Admission"], Coroutine[Any, Any, int]]) -> NoReturn:
    """Serve, and then end the process as the server ended. Threads that wait on a pipe or the inbox are left behind."""
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    from tracepolicy.proxy.stdio import CannotStart

    loop = asyncio.new_event_loop()
    loop.set_default_executor(pool := ThreadPoolExecutor(_MOST_THREADS))
    try:
        status = loop.run_until_complete(serve(admission))
    except CannotStart as error:
        warn(f"error: {error}")
        status = error.status
    pool.shutdown(wait=False)
    admission.recording.close()
    sys.stderr.flush()
    if status < 0:
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status if status >= 0 else 128 - status)
