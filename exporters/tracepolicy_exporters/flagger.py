"""This exporter answers Flagger's webhooks. Flagger reads only the status, and takes 204 for a failure."""

from typing import ClassVar

from tracepolicy_exporters.canary import Canary, Verdict

# By the hook's `type`: the verdicts that are a yes. A yes to `rollback` rolls back.
_YES: dict[str, tuple[Verdict, ...]] = {
    "rollout": ("pass", "insufficient_data"),
    "confirm-promotion": ("pass",),
    "rollback": ("fail",),
}


class Flagger(Canary):
    verbs: ClassVar[tuple[str, ...]] = tuple(_YES)

    def status(self, verb: str, verdict: Verdict) -> int:
        return 200 if verdict in _YES[verb] else 412
