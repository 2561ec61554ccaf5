"""This table says how each coding agent asks its hook, and which denial it obeys."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

from tracepolicy.hooks.calls import HookCall, from_claude_code, from_codex, from_gemini_cli

BLOCKING_STATUS = 2  # every agent takes this exit status for a denial, if standard error has some text


class HookReply(NamedTuple):
    """What a hook prints, and its exit status."""

    stdout: str = ""
    stderr: str = ""
    status: int = 0


class Agent(NamedTuple):
    """One coding agent's side of the hook."""

    title: str
    event: str
    read_call: Callable[[dict[str, Any]], HookCall]
    denial: Callable[[str], HookReply]


def _permission_denied(reason: str) -> HookReply:
    """Deny in both ways, since a shell profile that prints something would spoil the JSON, and the call would run."""
    answer = {"hookEventName": "PreToolUse", "permissionDecision": "deny", "permissionDecisionReason": reason}
    return HookReply(json.dumps({"hookSpecificOutput": answer}), reason, BLOCKING_STATUS)


def _decision_denied(reason: str) -> HookReply:
    """Deny in JSON alone, since Gemini CLI shows any other exit status to its user as a broken hook."""
    return HookReply(json.dumps({"decision": "deny", "reason": reason}))


AGENTS = {
    "claude-code": Agent("Claude Code", "PreToolUse", from_claude_code, _permission_denied),
    "codex": Agent("Codex", "PreToolUse", from_codex, _permission_denied),
    "gemini-cli": Agent("Gemini CLI", "BeforeTool", from_gemini_cli, _decision_denied),
}
