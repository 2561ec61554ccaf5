"""This module keeps a sidecar's list of guarded tools on disk, so that the others can run while it is down."""

import os
import time
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from urllib.parse import urlencode

from tracepolicy.hooks.client import SidecarClient
from tracepolicy.model.attributes import ENVIRONMENT, SERVICE
from tracepolicy.model.errors import Error
from tracepolicy.scan.guarded_tools import ROUTE, GuardedTools
from tracepolicy.support.files import replacing


class ToolCache:
    """The last list that one sidecar gave for one service. A list that is missing or damaged lets nothing run."""

    def __init__(self, url: str, resource: dict[str, str]) -> None:
        asked = {"service": resource[SERVICE], "environment": resource.get(ENVIRONMENT)}
        self._route = f"{ROUTE}?{urlencode({key: value for key, value in asked.items() if value})}"
        folder = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
        self._path = folder / "tracepolicy" / f"tools-{sha256((url + self._route).encode()).hexdigest()[:16]}.json"

    def may_run_unasked(self, tool: str) -> bool:
        # An agent's telemetry is not kept for a sidecar that is down, so the call may never be heard of.
        return bool((tools := self._read()) and tools.may_run_unasked(tool, time.time(), reports_later=False))

    def refresh(self, client: SidecarClient) -> None:
        """Fetch the list if it is due. A failure changes no decision."""
        if (tools := self._read()) and not tools.is_due(time.time()):
            return
        with suppress(Error, OSError, ValueError, RuntimeError):
            GuardedTools.parse(text := client.send(self._route), time.time())
            path = self._path.expanduser()
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with replacing(path, 0o600) as draft:
                draft.write_bytes(text)

    def _read(self) -> GuardedTools | None:
        try:
            path = self._path.expanduser()
            return GuardedTools.parse(path.read_bytes(), path.stat().st_mtime)
        except (OSError, ValueError, RuntimeError):
            return None
