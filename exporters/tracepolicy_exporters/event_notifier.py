"""This module has the settings that the file and webhook exporters share."""

from typing import Literal

from tracepolicy.model.decisions import State
from tracepolicy_exporters.base import Notifier


class EventNotifier(Notifier):
    """A notifier that sends events for programs, as CloudEvents or as OCSF Detection Findings."""

    format: Literal["cloudevents", "ocsf"] = "cloudevents"
    source: str = "tracepolicy"
    updates: bool = False

    def takes(self, state: State) -> bool:
        # In OCSF each finding is an event, so one that joins a page would otherwise be lost.
        updates = self.updates or (self.format == "ocsf" and "updates" not in self.model_fields_set)
        return updates or state == "acknowledged" or super().takes(state)
