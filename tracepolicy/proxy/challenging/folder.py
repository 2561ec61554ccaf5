"""The runner and the proxies meet in a folder that both are given by name, so nothing rests on the environment.

The runner holds a lock while it lives, and `run.json` says which run is on. Each run has a folder of its own, in which
the proxies leave their spans, their servers' tools, and how far the challenge has got.
"""

import fcntl
import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from tracepolicy.challenges.records import Challenge, Simulation
from tracepolicy.challenges.runs import ChallengeProgress
from tracepolicy.model.errors import Error
from tracepolicy.support.files import replacing

_LOCK, _CURRENT = "lock", "run.json"
_LOCK_ATTEMPTS, _LOCK_SECONDS = 20, 0.02


class RunOrder(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What the proxies are to do in one run."""

    episode: str
    scenario: str
    challenge: Challenge | None  # None in the ordinary run
    simulation: Simulation
    allows_sidecar: bool = False


class RunState(ChallengeProgress):
    """What the proxies of one run share, and the runner reads afterwards."""

    tools: dict[str, Any] = msgspec.field(default_factory=dict)  # the schema of each tool's arguments
    warnings: list[str] = msgspec.field(default_factory=list)
    refusal: str | None = None  # why a proxy would not take part


class RunFolder:
    """The files of one run."""

    def __init__(self, path: Path) -> None:
        self.path, self.spans, self.log = path, path / "spans.jsonl", path / "agent.log"

    @contextmanager
    def state(self) -> Iterator[RunState]:
        """Yield the state to read or change, while no other process can. That of a run which is over is blank."""
        try:
            descriptor = os.open(self.path / "state.json", os.O_RDWR | os.O_CREAT, 0o600)
        except FileNotFoundError:
            yield RunState()
            return
        with os.fdopen(descriptor, "r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            before = file.read()
            state = msgspec.convert(json.loads(before), RunState) if before else RunState()
            yield state
            # One write that never shortens the file, so that a proxy that is killed leaves it whole.
            os.pwrite(descriptor, json.dumps(msgspec.to_builtins(state)).encode().ljust(len(before)), 0)


class ChallengeFolder:
    """The folder of `challenge --folder` and `proxy --challenges`."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()

    def of_run(self, episode: str) -> RunFolder:
        return RunFolder(self.path / episode)

    def current(self) -> RunOrder | None:
        """Return the run that is on. There is none if its runner has died."""
        try:
            with (self.path / _LOCK).open("rb") as lock:
                if _takes(lock.fileno(), fcntl.LOCK_SH):
                    return None
            return msgspec.json.decode((self.path / _CURRENT).read_bytes(), type=RunOrder)
        except FileNotFoundError:
            return None

    @contextmanager
    def held(self) -> Iterator[None]:
        """Make this process the folder's one runner."""
        self.path.mkdir(0o700, parents=True, exist_ok=True)
        if (found := self.path.stat()).st_uid != os.getuid() or found.st_mode & 0o002:
            raise Error(f"{self.path}: others could write there, and so let writes run; name a folder of your own")
        with (self.path / _LOCK).open("ab") as lock:
            for _ in range(_LOCK_ATTEMPTS):  # a proxy holds it for a moment when it looks for a runner
                if _takes(lock.fileno(), fcntl.LOCK_EX):
                    break
                time.sleep(_LOCK_SECONDS)
            else:
                raise Error(f"{self.path}: another `tracepolicy challenge` is using it; give each a folder of its own")
            (self.path / _CURRENT).unlink(missing_ok=True)
            yield

    @contextmanager
    def opened(self, order: RunOrder) -> Iterator[RunFolder]:
        """Put a run on, and remove its files afterwards."""
        run = self.of_run(order.episode)
        run.path.mkdir(0o700)
        try:
            run.spans.touch(0o600)
            with replacing(self.path / _CURRENT, 0o600) as draft:
                draft.write_bytes(msgspec.json.encode(order))
            yield run
        finally:
            self.end_run()
            shutil.rmtree(run.path, ignore_errors=True)

    def end_run(self) -> None:
        """Have the proxies refuse every further call."""
        with suppress(FileNotFoundError):
            (self.path / _CURRENT).unlink()


def _takes(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
