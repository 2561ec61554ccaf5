"""This module reads an agent's hook input as the call that its telemetry will tell of.

Policies are written against the telemetry, so the episode, the service, the tool and the arguments get its names.
"""

import json
import os
import shlex
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from tracepolicy.model.attributes import SERVICE, WORKSPACE
from tracepolicy.model.errors import Error
from tracepolicy.scan.patches import patched_files
from tracepolicy.scan.place_arguments import CLAUDE_CODE_SHELLS, without_ignored_places

_LONGEST_HEADER = 1 << 20  # of a Codex transcript, whose first line holds the system prompt


class BadInput(Error):
    """An error for standard input that is not the agent's description of a call."""


@dataclass(frozen=True)
class HookCall:
    """A call that a coding agent is about to make."""

    episode: str
    tool: str
    arguments: Any
    call_id: str | None
    agent: str | None  # the sub-agent that makes it
    resource: dict[str, str]
    added: tuple[str, ...] = ()  # the arguments that are the hook's own


def read_input(data: bytes, event: str) -> dict[str, Any]:
    """Return a hook's input, once it is known to be for this event and to name a session and a tool."""
    try:
        given = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"the hook's input is not JSON: {error}" if data.strip() else "the hook got no input") from None
    if not isinstance(given, dict):
        raise BadInput("the hook's input is not a JSON object")
    if given.get("hook_event_name", event) != event:
        raise BadInput(f"this hook answers {event}, and its input is for another event or agent")
    for key in ("session_id", "tool_name"):
        if not _text(given, key):
            raise BadInput(f"the hook's input has no `{key}`")
    return given


def from_claude_code(given: dict[str, Any]) -> HookCall:
    """Read Claude Code's input, and add the folder that a command starts in."""
    own = {SERVICE: "claude-code"} | _started_in(os.environ.get("CLAUDE_PROJECT_DIR"))
    call = _as_it_runs(_as_given(given, own | resource_in(dict(os.environ))))
    if call.tool in CLAUDE_CODE_SHELLS and (folder := _text(given, "cwd")):
        return _with_added(call, cwd=folder)  # where the session began, or where an earlier `cd` left its shell
    return call


def from_codex(given: dict[str, Any]) -> HookCall:
    """Read Codex's input, which names tools and arguments otherwise than its telemetry does."""
    session = _codex_session(_text(given, "transcript_path"))
    # It names the service after the program that runs the session, whatever the variables say.
    originator = _text(session, "originator") or "codex_exec"
    service = originator if originator == "codex_exec" or session.get("source") == "exec" else "codex-app-server"
    call = _as_given(given, _started_in(_text(session, "cwd")) | resource_in(dict(os.environ)) | {SERVICE: service})
    if thread := _text(given, "agent_id"):  # its telemetry makes a sub-agent a conversation of its own
        name = _text(session, "agent_path") or _text(session, "agent_nickname") or call.agent
        call = replace(call, episode=thread, agent=name)
    others = dict(call.arguments) if isinstance(call.arguments, dict) else {}
    command = others.pop("command", None)
    if call.tool == "Bash":
        command = shlex.join(map(str, command)) if isinstance(command, list) else command
        folder = _text(given, "cwd")  # `workdir` is left out of the arguments, and comes as `cwd`
        arguments = ({"workdir": folder} if folder else {}) | others | {"cmd": command}
        return _as_it_runs(replace(call, tool="exec_command", arguments=None if command is None else arguments))
    if call.tool == "apply_patch" and isinstance(command, str):
        paths = patched_files(command)
        call = _as_it_runs(replace(call, arguments=others | {"input": command, "paths": paths}))
        return _with_added(call, absolute_paths=_absolute(given, paths))
    return call


def from_gemini_cli(given: dict[str, Any]) -> HookCall:
    """Read Gemini CLI's input, and add the folder of a command or the full path of an edit."""
    # It gives no call id, so only equal arguments, apart from those added here, tie the call to its log record.
    own = {SERVICE: "gemini-cli"} | _started_in(os.environ.get("GEMINI_PROJECT_DIR"))
    call = _as_it_runs(_as_given(given, own | resource_in(dict(os.environ))))
    arguments = call.arguments if isinstance(call.arguments, dict) else {}
    if call.tool == "run_shell_command":
        return _with_added(call, cwd=next(iter(_absolute(given, [_text(arguments, "dir_path") or "."])), None))
    if call.tool in ("write_file", "replace") and (path := _text(arguments, "file_path")):
        return _with_added(call, absolute_paths=_absolute(given, [path]))
    return call


def resource_in(variables: dict[str, Any]) -> dict[str, str]:
    """Return the resource attributes that OpenTelemetry's variables give."""
    pairs = (each.partition("=") for each in str(variables.get("OTEL_RESOURCE_ATTRIBUTES", "")).split(","))
    found = {key.strip(): unquote(value.strip()) for key, _, value in pairs if key.strip() and value.strip()}
    return found | ({SERVICE: str(name)} if (name := variables.get("OTEL_SERVICE_NAME")) else {})


def _started_in(folder: str | None) -> dict[str, str]:
    return {WORKSPACE: folder} if folder else {}


def _as_given(given: dict[str, Any], resource: dict[str, str]) -> HookCall:
    call_id, agent = _text(given, "tool_use_id"), _text(given, "agent_type")
    return HookCall(given["session_id"], given["tool_name"], given.get("tool_input"), call_id, agent, resource)


def _as_it_runs(call: HookCall) -> HookCall:
    return replace(call, arguments=without_ignored_places(call.tool, call.arguments))


def _with_added(call: HookCall, **added: Any) -> HookCall:
    """Return a call with arguments that its tool does not take, which tell rules where it acts."""
    if not isinstance(call.arguments, dict):
        return call
    added = {name: value for name, value in added.items() if value}
    return replace(call, arguments=call.arguments | added, added=tuple(added))


def _absolute(given: dict[str, Any], paths: list[str]) -> list[str]:
    """Return the paths as read from the call's folder, or none if the agent does not name that."""
    folder = _text(given, "cwd")
    return [os.path.normpath(Path(folder, each)) for each in paths] if folder else []


def _codex_session(transcript: str | None) -> dict[str, Any]:
    """Return what the first line of a Codex transcript says of its session. An ephemeral session has none."""
    try:
        with Path(transcript or "").open("rb") as file:
            return dict(json.loads(file.readline(_LONGEST_HEADER))["payload"])
    except (OSError, ValueError, KeyError, TypeError):
        return {}


def _text(given: dict[str, Any], key: str) -> str | None:
    value = given.get(key)
    return value if isinstance(value, str) and value else None
