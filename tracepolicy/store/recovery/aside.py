"""This module moves damaged files out of a store's way, so that a repair deletes nothing."""

import tempfile
import time
from pathlib import Path

from tracepolicy.store.layout import DAMAGED
from tracepolicy.support.files import sync


class DamagedFiles:
    """One repair's folder for damaged files. It is made when the first file is moved there."""

    def __init__(self, store: Path) -> None:
        self._store = store
        self.folder: Path | None = None

    def keep(self, path: Path) -> None:
        """Move a file here, if it exists."""
        if not path.exists():
            return
        if self.folder is None:
            (self._store / DAMAGED).mkdir(mode=0o700, exist_ok=True)
            prefix = time.strftime("%Y%m%dT%H%M%SZ-", time.gmtime())
            self.folder = Path(tempfile.mkdtemp(prefix=prefix, dir=self._store / DAMAGED))
            sync(self._store / DAMAGED)
        path.rename(self.folder / path.name)
        sync(self.folder)
        sync(path.parent)
