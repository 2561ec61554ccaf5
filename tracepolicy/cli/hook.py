"""`tracepolicy hook` answers a coding agent's pre-tool hook from a sidecar, and installs itself as that hook."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from tracepolicy.cli.common import Command, print_lines
from tracepolicy.cli.option_types import duration_type
from tracepolicy.hooks.agents import AGENTS, BLOCKING_STATUS, HookReply
from tracepolicy.hooks.options import DECIDE_ROUTE, TIMEOUT, WAIT, HookOptions, split_url
from tracepolicy.model.text import printable
from tracepolicy.support.durations import SECOND

_LONGEST = 86_400 * SECOND
_LARGEST_INPUT = 64 << 20


def _url(text: str) -> str:
    split_url(text)
    return text.rstrip("/").removesuffix(DECIDE_ROUTE)


def _in_seconds(_context: click.Context, _parameter: click.Parameter, nanoseconds: int) -> float:
    return nanoseconds / SECOND


_HOOK_OPTIONS = (
    click.option("-p", "--policy", required=True, type=_url, metavar="URL", help="The sidecar's --listen address."),
    click.option(
        "--timeout",
        type=duration_type(longest=_LONGEST, bare_seconds=True),
        callback=_in_seconds,
        default=f"{TIMEOUT:g}s",
        show_default=True,
        help="How long to wait for the sidecar before the call is denied.",
    ),
    click.option(
        "--wait",
        type=duration_type(may_be_zero=True, longest=_LONGEST, bare_seconds=True),
        callback=_in_seconds,
        default=f"{WAIT:g}s",
        show_default=True,
        help="How long a call waits for a person's approval.",
    ),
    click.option("--fail-open", is_flag=True, help="Let a call run if it cannot be checked."),
    click.option(
        "--send-token-file",
        type=click.Path(path_type=Path, readable=False),
        envvar="TRACEPOLICY_SEND_TOKEN_FILE",
        metavar="FILE",
        help="The sidecar's send token. Or set TRACEPOLICY_SEND_TOKEN.",
    ),
    click.option("--service", metavar="NAME", help="The service.name of the agent's telemetry, if you changed it."),
    click.option(
        "--environment",
        metavar="NAME",
        help="The deployment.environment.name of the agent's telemetry, if you set one.",
    ),
    click.option("--user", metavar="ID", help="Whom the agent works for, for rules that read `user`."),
)
_agent_argument = click.argument("agent", type=click.Choice(list(AGENTS)))
_project_option = click.option(
    "--project", is_flag=True, help="Change the settings of the project in this folder, and not the user's."
)


def _hook_options(command: Command) -> Command:
    for option in reversed(_HOOK_OPTIONS):
        command = option(command)
    return command


@click.group(short_help="Stop a coding agent's calls that a sidecar's policy forbids.")
def hook() -> None:
    """Answer the pre-tool hook of Claude Code, Codex or Gemini CLI from a sidecar.

    \b
    Example:
      tracepolicy hook install claude-code --policy http://127.0.0.1:9464
    """


@hook.command(short_help="Write the hook and the telemetry settings into an agent's files.")
@_agent_argument
@_hook_options
@_project_option
@click.option("--otlp", type=_url, metavar="URL", help="Where the telemetry goes, as OTLP/HTTP.  [default: --policy]")
@click.option("--no-telemetry", is_flag=True, help="Write only the hook, and no telemetry settings.")
@click.option("--replace-telemetry", is_flag=True, help="Replace telemetry settings that the agent already has.")
def install(
    agent: str, project: bool, otlp: str | None, no_telemetry: bool, replace_telemetry: bool, **given: Any
) -> None:
    """Write the hook and the telemetry settings into an agent's files, and keep all else that is there.

    Run it again to change the options. No token is written.

    \b
    Example:
      tracepolicy hook install codex --policy http://127.0.0.1:9464
    """
    from tracepolicy.hooks.install import installer

    if no_telemetry and (otlp or replace_telemetry):
        raise click.UsageError("--no-telemetry goes with neither --otlp nor --replace-telemetry")
    token_file = given.pop("send_token_file")
    options = HookOptions(**given, send_token_file=token_file and token_file.absolute())
    otlp = None if no_telemetry else (otlp or options.policy).removesuffix("/v1/logs")
    told = installer.install(agent, options, Path.cwd() if project else None, otlp, redirect=replace_telemetry)
    print_lines(map(printable, told))


@hook.command(short_help="Undo an install.")
@_agent_argument
@_project_option
def uninstall(agent: str, project: bool) -> None:
    """Take out what `hook install` wrote. What you have changed since then stays.

    \b
    Example:
      tracepolicy hook uninstall codex
    """
    from tracepolicy.hooks.install import installer

    print_lines(map(printable, installer.uninstall(agent, Path.cwd() if project else None)))


def _add_answering_command(name: str) -> None:
    title, event = AGENTS[name].title, AGENTS[name].event
    text = f"""Answer {title}'s {event} hook, whose JSON is on standard input.

    It prints nothing if the policy has no objection, and denies the call on any failure.

    \b
    Example:
      tracepolicy hook {name} --policy http://127.0.0.1:9464
    """

    @hook.command(name, help=text, short_help=f"Answer one hook of {title}'s.")
    @_hook_options
    def answer_hook(**given: Any) -> None:
        from tracepolicy.hooks.answering import answer

        sys.exit(_print_reply(answer(AGENTS[name], HookOptions(**given), _read_input)))


def _read_input() -> bytes:
    """Read standard input past its buffer, whose lock would abort Python's exit if the input never ended."""
    from tracepolicy.hooks.calls import BadInput

    source, data = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer), bytearray()
    while piece := source.read(1 << 20):
        data += piece
        if len(data) > _LARGEST_INPUT:
            raise BadInput(f"the hook's input is over {_LARGEST_INPUT >> 20} MiB")
    return bytes(data)


def _print_reply(reply: HookReply) -> int:
    """Print a reply, and return the exit status, which denies by itself if the JSON could not be written."""
    try:
        if reply.stdout:
            sys.stdout.write(f"{reply.stdout}\n")
            sys.stdout.flush()
    except (OSError, AttributeError):
        sys.stdout = Path(os.devnull).open("w")  # noqa: SIM115 - or the exit would flush again, and change the status
        reply = HookReply(stderr=reply.stderr or reply.stdout, status=BLOCKING_STATUS)
    if reply.stderr:
        with suppress(OSError):
            click.echo(reply.stderr.encode(), err=True)
    return reply.status


for _name in AGENTS:
    _add_answering_command(_name)
