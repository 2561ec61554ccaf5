"""This module names the operating system's user who runs a command, for the audit log."""

import os

from tracepolicy.model.text import printable


def os_user() -> str:
    """Return the name that goes with the process's user id, and not `$USER`, which anyone can set."""
    import pwd  # not on Windows

    try:
        name = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # as in a container
        name = f"uid {os.getuid()}"
    behind = os.environ.get("SUDO_USER")
    return printable(f"{name} (sudo by {behind[:100]})" if behind and behind != name else name)
