"""This module keeps a record of what an install did to a file, so that it can be undone exactly."""

import json
import os
from dataclasses import asdict, dataclass, field
from difflib import SequenceMatcher
from hashlib import sha256
from pathlib import Path
from typing import Any, Self

from tracepolicy.hooks.install.documents import SettingsError
from tracepolicy.support.files import replacing


@dataclass
class InstallReceipt:
    """The changes to one file. It is no copy of the file, which may hold secrets."""

    made_file: bool = False
    made_folder: bool = False
    redirected: bool = False  # the user asked to replace the telemetry settings
    values: list[tuple[list[str], Any, Any]] = field(default_factory=list)  # keys, the value before, and ours
    containers: list[list[str]] = field(default_factory=list)  # the keys of those that were made, innermost first
    digest: str = ""  # of the file as it was left
    lines: list[tuple[int, int, str]] = field(default_factory=list)  # ranges of its lines, and what was there before

    @classmethod
    def load(cls, file: Path) -> Self | None:
        try:
            return cls(**json.loads(_place(file).read_bytes()))
        except FileNotFoundError:
            return None
        except (ValueError, TypeError):
            raise SettingsError(f"{_place(file)}: this record of an install is damaged; delete it") from None

    def save(self, file: Path, before: bytes, after: bytes) -> None:
        old, new = before.splitlines(keepends=True), after.splitlines(keepends=True)
        changes = [each[1:] for each in SequenceMatcher(None, new, old).get_opcodes() if each[0] != "equal"]
        self.lines = [(start, end, b"".join(old[low:high]).decode("latin-1")) for start, end, low, high in changes]
        self.digest = sha256(after).hexdigest()
        _place(file).parent.mkdir(0o700, parents=True, exist_ok=True)
        with replacing(_place(file), 0o600) as draft:
            draft.write_text(json.dumps(asdict(self)))

    def restore(self, content: bytes) -> bytes | None:
        """Return the file as it was before, or None if somebody has changed it since."""
        if sha256(content).hexdigest() != self.digest:
            return None
        lines = content.splitlines(keepends=True)
        for start, end, old in reversed(self.lines):
            lines[start:end] = [old.encode("latin-1")]
        return b"".join(lines)

    @staticmethod
    def discard(file: Path) -> None:
        _place(file).unlink(missing_ok=True)


def _place(file: Path) -> Path:
    folder = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    return folder / "tracepolicy" / f"install-{sha256(os.fsencode(file.resolve())).hexdigest()[:16]}.json"
