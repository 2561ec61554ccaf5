"""This module runs an agent's command and ends all that it started, and tells a proxy whether it is part of such a run.

MCP clients filter the environment of what they start, and some give it a session of its own. So both jobs follow the
parents of processes, which Linux shows in /proc. Elsewhere there are only the process group and the variable.
"""

import os
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from tracepolicy.model.errors import Error

VARIABLE = "TRACEPOLICY_UNDER_CHALLENGE"
_RUNNER_NAME = "tp-challenge"  # a process's name has at most 15 characters
_OWN_NAME = Path("/proc/self/comm")
_GRACE_SECONDS, _POLL_SECONDS, _SEARCH_SECONDS = 3, 0.02, 0.2


class _Process(NamedTuple):
    pid: int
    started: str  # which tells it from a later process with the same id
    parent: int
    session: int
    name: str


def is_below_runner() -> bool:
    """Tell whether this process was started, however indirectly, by `tracepolicy challenge`."""
    process = _process(os.getppid())
    while process and process.name != _RUNNER_NAME:
        process = _process(process.parent)
    return process is not None or VARIABLE in os.environ


@contextmanager
def named_as_runner() -> Iterator[None]:
    """Give this process the name for which `is_below_runner` looks."""
    before = None
    with suppress(OSError):
        before = _OWN_NAME.read_bytes().rstrip(b"\n")
        _OWN_NAME.write_text(_RUNNER_NAME)
    try:
        yield
    finally:
        if before:
            with suppress(OSError):
                _OWN_NAME.write_bytes(before)


def run_agent(command: Sequence[str], environment: Mapping[str, str], log: IO[bytes], seconds: float) -> int | None:
    """Run a command, and return its exit status, or None if its time ran out. What it started is ended in any case."""
    try:
        agent = subprocess.Popen(
            command,
            env={**environment, VARIABLE: "1"},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    except OSError as error:
        raise Error(f"{command[0]}: the agent cannot be started: {error.strerror}") from None
    deadline, started = time.monotonic() + seconds, dict[int, str]()
    try:
        while (left := deadline - time.monotonic()) > 0:
            with suppress(subprocess.TimeoutExpired):
                return agent.wait(min(left, _SEARCH_SECONDS))
            started = _descendants(agent.pid, started)  # once the agent has gone, nothing says whose they were
        return None
    finally:
        try:
            _end(agent, started, signal.SIGTERM)  # a proxy then records the calls that are open
        finally:  # also at a second Ctrl-C
            _end(agent, started, signal.SIGKILL)


def _end(agent: "subprocess.Popen[bytes]", started: dict[int, str], number: int) -> None:
    """Send a signal to the agent and all that it started, and give them a moment to go. It adds to `started`."""
    alive = _descendants(agent.pid, started)
    started |= alive
    with suppress(OSError):
        os.killpg(agent.pid, number)
    for pid in alive:
        with suppress(OSError):
            if os.getpgid(pid) != agent.pid:
                os.kill(pid, number)
    deadline = time.monotonic() + _GRACE_SECONDS
    while (agent.poll() is None or any(map(_process, alive))) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)


def _descendants(leader: int, known: Mapping[int, str]) -> dict[int, str]:
    """Return when each live process started that is in the leader's session, is known, or comes from one of those."""
    everyone = [each for path in Path("/proc").glob("[0-9]*") if (each := _process(int(path.name)))]
    found = {
        each.pid: each.started for each in everyone if each.session == leader or known.get(each.pid) == each.started
    }
    while more := {each.pid: each.started for each in everyone if each.parent in found and each.pid not in found}:
        found |= more
    return found


def _process(pid: int) -> _Process | None:
    """Return what the system says of a process, or None if it has ended or the system does not say."""
    try:
        start, _, rest = Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")
    except OSError:
        return None
    fields = rest.split()
    if not fields or fields[0] == "Z":
        return None
    return _Process(pid, fields[19], int(fields[1]), int(fields[3]), start.partition("(")[2])
