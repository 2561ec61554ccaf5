"""This module knows the arguments that say where a coding agent's call acts. It imports only the standard library."""

from typing import Any

# These name the folder that a command starts in. The first that a call has counts.
FOLDER_ARGUMENTS = ("workdir", "cwd", "dir_path", "directory", "working_directory", "working_dir")
_PLACE_ARGUMENTS = frozenset({*FOLDER_ARGUMENTS, "absolute_paths"})
CLAUDE_CODE_SHELLS = ("Bash", "PowerShell", "Monitor")  # they start where the last command left the shell
# For the built-in tools of Claude Code, Codex and Gemini CLI, those that the tool takes from its model.
_TAKEN_BY: dict[str, tuple[str, ...]] = {
    **dict.fromkeys((*CLAUDE_CODE_SHELLS, "write_file", "replace", "apply_patch"), ()),
    **dict.fromkeys(("exec_command", "shell_command"), ("workdir",)),
    "run_shell_command": ("dir_path",),
}


def without_ignored_places(tool: str, args: Any) -> Any:
    """Return a model's arguments without those that name a place and that the agent's tool does not take.

    Rules would judge the call in that place, though it ran in another.
    """
    if tool not in _TAKEN_BY or not isinstance(args, dict):
        return args
    return {name: value for name, value in args.items() if name not in _PLACE_ARGUMENTS or name in _TAKEN_BY[tool]}
