"""This module reads the arguments and results of Codex's tools, in the shapes that its telemetry gives them."""

import re
import shlex
from typing import Any

from tracepolicy.model.masks import MASK
from tracepolicy.scan.patches import patched_files
from tracepolicy.spans.formats.loose import Json, as_list, first
from tracepolicy.spans.runs.run import CallResult, failure
from tracepolicy.spans.runs.values import decoded, object_at, text_of

TOOLS = ("exec_command", "write_stdin", "shell", "shell_command", "local_shell", "container.exec", "apply_patch")
SPAWN = "spawn_agent"
# Both match only Codex's own opening words, never what a command printed.
EXIT_CODE = re.compile(r"(?:(?!Output:).*\n){0,3}?(?:Process exited with code|Exit code:) (-?\d{1,10})")
REJECTED = re.compile(
    r'(?:\w+ failed(?: for `[^`]*`)?: )?(?:CreateProcess \{ message: ")?Rejected\(|(?:exec command|patch) rejected'
)
_BY_USER = re.compile(r'(?:\\?"|\s)?(?:exec command |patch )?(?:rejected )?by user')
_FAILED = re.compile(
    r"\w+ failed\b|apply_patch verification failed|failed (to parse|in sandbox)"
    r"|execution error|(Wall time: .*\n)?aborted\b"
)
_NO_SUCH_TOOL = re.compile("unsupported (custom tool )?call")


def arguments(tool: str, given: Any) -> Any:
    """Return a call's arguments. A patch gains its `paths`, and a list of words becomes a command line."""
    if tool not in TOOLS or not isinstance(args := decoded(given), dict):
        return given
    if tool == "apply_patch" and isinstance(args.get("input"), str):
        args = args | {"paths": patched_files(args["input"])}
    if isinstance(args.get("command"), list):
        args = args | {"command": shlex.join(map(str, args["command"]))}
    return args


def result_of(tool: str | None, output: Any) -> CallResult:
    """Return how a call ended. Codex says so only in the words that it gives to the model."""
    is_wrapped = isinstance(output, dict) and output.keys() == {"content", "success"}
    text = text_of(output["content"] if is_wrapped else output)
    if tool in TOOLS:
        if refusal := REJECTED.match(text):
            if _BY_USER.match(text, refusal.end()):
                return CallResult(text, failure(text), "human", approved=False)
            return CallResult(text, failure(text), "policy")
        found = EXIT_CODE.match(text)
        if code := int(found[1]) if found else object_at(decoded(text), "metadata").get("exit_code"):
            return CallResult(text, f"exit code {code}")
    has_failed = (is_wrapped and output["success"] is False) or (tool in TOOLS and _FAILED.match(text))
    return CallResult(text, failure(text) if has_failed or _NO_SUCH_TOOL.match(text) else None)


def is_refusal_of(args: Any, error: str) -> bool:
    """Tell whether an error quotes a call's command as the one that a rule refused."""
    command = args.get("cmd") if isinstance(args, dict) else None
    return isinstance(command, str) and f"c {shlex.quote(command)}` rejected" in error


def reported_call(item: Json) -> tuple[str, Any, CallResult] | None:
    """Return the tool, arguments and result of an item that Codex reports to its user interface, if it is a call."""
    args: Any
    match str(item.get("type")).replace("_", "").lower():
        case "commandexecution":
            tool, args, text = "exec_command", {"cmd": _command_line(item["command"])}, item.get("aggregated_output")
        case "filechange":
            tool, args, text = "apply_patch", _patch(item["changes"]), item.get("stdout")
        case "mcptoolcall":
            # The model, and so every other record, knows the tool by a name that a script can hold.
            tool = re.sub(r"[^A-Za-z0-9_]", "_", f"mcp__{item['server']}__{item['tool']}")
            args = item.get("arguments") or {}
            text = text_of(object_at(item, "result").get("content") or item.get("error"))
        case "websearch":
            tool, args, text = "web_search", object_at(item, "action") | {"query": item.get("query")}, None
        case "collabtoolcall":
            # A sub-agent is always given a message, but Codex does not always report it.
            message = item.get("prompt") or (MASK if item["tool"] == SPAWN else None)
            tool, args, text = item["tool"], {"message": message}, None
        case _:
            return None
    status, code = item.get("status"), item.get("exit_code")
    error = f"exit code {code}" if code else failure(text) if status in ("failed", "declined") else None
    return tool, args, CallResult(text, error, "policy" if status == "declined" else None)


def _command_line(command: Any) -> str:
    """Return the command as the model wrote it, without the shell that Codex started for it."""
    try:
        words = shlex.split(command) if isinstance(command, str) else command
    except ValueError:
        return str(command)
    if len(words) == 3 and words[1] in ("-lc", "-c"):
        return str(words[2])
    return command if isinstance(command, str) else shlex.join(words)


def _patch(changes: Any) -> Json:
    """Return the arguments of a patch, from the changes that it made. `codex exec --json` names only the files."""
    if not isinstance(changes, dict):
        return {"input": MASK, "paths": [change["path"] for change in changes]}
    paths = [each for path, change in changes.items() for each in (path, *as_list(change.get("move_path")))]
    texts = (first(change, "unified_diff", "content") or "" for change in changes.values())
    return {"input": "\n".join(texts), "paths": paths}
