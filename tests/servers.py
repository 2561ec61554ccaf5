"""These helpers find real programs for tests, start them on loopback, and stop them by process id."""

import importlib
import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support import ROOT

_SEARCHED = os.pathsep.join([str(ROOT / ".tools" / "bin"), os.environ.get("PATH", "")])
_QUIET = {"AWS_EC2_METADATA_DISABLED": "true"}


def _lacking(what):
    if os.environ.get("TRACEPOLICY_REQUIRE_SERVERS"):
        pytest.fail(f"{what} is not installed")
    pytest.skip(f"{what} is not installed; .ci/run installs it")


def program(name):
    """Return the path of a program. Without it the test is skipped, or fails in CI."""
    return shutil.which(name, path=_SEARCHED) or _lacking(name)


def library(name):
    """Import a module that only some tests need. Without it the test is skipped, or fails in CI."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        return _lacking(name)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, what="the condition", seconds=90):
    """Return what `condition` returns, once that is true. The limit only ends a hang: it is no test of speed."""
    deadline, last = time.monotonic() + seconds, None
    while time.monotonic() < deadline:
        try:
            if last := condition():
                return last
        except OSError as error:
            last = error
        time.sleep(0.05)
    pytest.fail(f"gave up waiting for {what}; last seen: {last!r}")


@contextmanager
def running(*line, folder, env=None):
    """Run a process whose home, working directory and log are in `folder`, and kill it on leaving."""
    environment = os.environ | _QUIET | {"HOME": str(folder)} | (env or {})
    with (folder / f"{Path(line[0]).name}.log").open("ab") as log:
        process = subprocess.Popen(list(map(str, line)), cwd=folder, env=environment, stdout=log, stderr=log)
        try:
            yield process
        finally:
            process.kill()
            process.wait()
