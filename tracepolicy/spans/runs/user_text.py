"""This module tells the user's own words from what a coding agent puts in a user turn.

The difference matters because a flow rule trusts whatever the user said.
"""

import re

from tracepolicy.spans.runs.run import Run

_REMINDER, _REMINDER_END = "<system-reminder>", "</system-reminder>"
_AGENTS_OWN = re.compile(
    # Claude Code
    r"<(local-command-|bash-|ide_|task-notification|teammate-message|cross-session-message|user-prompt-submit-hook)"
    r"|\[Request interrupted by user|This session is being continued from a previous conversation"
    r"|Caveat: The messages below were generated|\w+ hook feedback:"
    # Codex
    r"|<(environment_context|user_instructions|user_shell_command|user_action|turn_aborted|subagent_notification"
    r"|skill|hook_prompt|recommended_plugins|goal_context|codex_internal_context|agent_message_board_notification)\b"
    r"|# AGENTS\.md instructions|Another language model started to solve this problem"
)
_COMMAND_NAME = re.compile(r"<command-name>([^<]*)</command-name>")


def tell_user_text(run: Run, text: str, time: int) -> None:
    """Add the text of a user turn to a run, with the role `system` for all that the user did not write."""
    before, opening, rest = text.partition(_REMINDER)
    if opening:
        # To the last closing tag, since a file that a reminder quotes may hold one too.
        inside, closing, after = rest.rpartition(_REMINDER_END)
        run.tell("system", opening + (inside + closing if closing else rest), time)
        text = (before + (after if closing else "")).strip()
    if text.startswith(("<command-name>", "<command-message>")) and (name := _COMMAND_NAME.search(text)):
        text = f"{name[1]} {text.partition('<command-args>')[2].partition('</command-args>')[0]}".strip()
    run.tell("system" if _AGENTS_OWN.match(text.lstrip()) else "user", text, time)
