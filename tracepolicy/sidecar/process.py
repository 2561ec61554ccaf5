"""This module tunes a process that is the sidecar's own, for serving many senders at once."""

import resource
import sys
from contextlib import suppress

_FILES_WANTED = 16_384  # enough for each listener to have its most connections
_SWITCH_SECONDS = 0.0005


def tune_process() -> None:
    """Raise the soft limit on open files as far as is of use and allowed, and have threads take turns sooner."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _FILES_WANTED if hard == resource.RLIM_INFINITY else min(hard, _FILES_WANTED)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    # An acknowledgement takes hundreds of calls that release the GIL. While another thread runs Python, each of them
    # waits this long to get it back, and the default is 5 ms.
    sys.setswitchinterval(_SWITCH_SECONDS)
