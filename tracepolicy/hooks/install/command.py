"""This module writes the command that an agent runs as its hook, and finds it again among the agent's hooks."""

import os
import re
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

from tracepolicy.hooks.agents import AGENTS, BLOCKING_STATUS
from tracepolicy.hooks.install.documents import SettingsText
from tracepolicy.hooks.options import HookOptions

# A program that is gone, broken or killed cannot deny for itself, and only Claude Code can be told to block then.
_FAIL_CLOSED = (
    f'"$@" || {{ [ $? = {BLOCKING_STATUS} ] || echo The call was not run: the tracepolicy hook failed. >&2; '
    f"exit {BLOCKING_STATUS}; }}"
)


def hook_command(agent: str, options: HookOptions) -> str:
    """Return a command line that needs no PATH, since an agent may be started from an editor or a launcher."""
    script = Path(sysconfig.get_path("scripts"), "tracepolicy")
    # Without -P, a folder of our name in the agent's workspace would be run in our place.
    program = [str(script)] if script.is_file() else [sys.executable, "-P", "-m", "tracepolicy"]
    words = [*program, "hook", agent, *options.words()]
    if os.name != "posix":
        return subprocess.list2cmdline(words)
    return shlex.join(words if options.fail_open else ["/bin/sh", "-c", _FAIL_CLOSED, "sh", *words])


def own_hooks(document: SettingsText, agent: str) -> list[tuple[str, str, int, str, int]]:
    """Return the keys of each hook in a file that runs `tracepolicy hook AGENT`."""
    event, ours = AGENTS[agent].event, re.compile(rf"""\btracepolicy(\.exe)?['"]? hook {agent}(\s|$)""")
    document.get(("hooks", event, 0))  # refuses groups that are no list
    found = []
    for group in range(len(document.get(("hooks", event)) or ())):
        document.get(("hooks", event, group, "hooks", 0))
        for hook in range(len(document.get(("hooks", event, group, "hooks")) or ())):
            keys = ("hooks", event, group, "hooks", hook)
            if ours.search(str(document.get((*keys, "command")))):
                found.append(keys)
    return found
