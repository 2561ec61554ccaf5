"""This exporter appends each decision to a file, as a CloudEvent or as OCSF events, one a line."""

import json
import os
from pathlib import Path

from tracepolicy.model.decisions import Decision
from tracepolicy_exporters import content, ocsf
from tracepolicy_exporters.base import Retry
from tracepolicy_exporters.event_notifier import EventNotifier


class File(EventNotifier):
    path: Path
    updates: bool = True

    def send(self, decision: Decision, now_ns: int) -> None:
        """Append a line for each event. The file is opened each time, so it can be rotated by renaming."""
        events = ocsf.events(decision) if self.format == "ocsf" else [content.event(decision, self.source)]
        lines = b"".join(json.dumps(each).encode() + b"\n" for each in events)
        try:
            with open(self.path, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                is_regular = self.path.is_file()  # and not, say, /dev/stdout
                file.write(b"\n" + lines if is_regular and self._ends_in_mid_line() else lines)
                file.flush()
                if is_regular:
                    os.fsync(file.fileno())
        except OSError as error:
            raise Retry(f"{self.path}: {error.strerror}") from None

    def _ends_in_mid_line(self) -> bool:
        """Tell whether the last line is unfinished, as it may be after a full disk."""
        with self.path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 1))
            return file.read() not in (b"", b"\n")
