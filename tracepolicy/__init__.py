"""Judge AI agents' OpenTelemetry traces against declarative policies.

The names listed here are the whole Python API. Everything in the sub-packages is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tracepolicy.model.errors import Error, InputError, PolicyError

if TYPE_CHECKING:
    from tracepolicy.model.rulings import Ruling
    from tracepolicy.offline.audit import Report, audit
    from tracepolicy.sdk.episodes import episode
    from tracepolicy.sdk.events import (
        record_approval,
        record_blocked,
        record_denial,
        record_resume,
        record_stop,
        sign_approval,
    )
    from tracepolicy.sdk.guard import Answer, Blocked, Guard, Question
    from tracepolicy.sdk.provider import instrument
    from tracepolicy.sdk.tools import tool

__all__ = [
    "Answer",
    "Blocked",
    "Error",
    "Guard",
    "InputError",
    "PolicyError",
    "Question",
    "Report",
    "Ruling",
    "audit",
    "episode",
    "instrument",
    "record_approval",
    "record_blocked",
    "record_denial",
    "record_resume",
    "record_stop",
    "sign_approval",
    "tool",
]

# Loaded on first use, so that importing the package stays light.
_HOMES = {
    "audit": "offline.audit",
    "Report": "offline.audit",
    "Ruling": "model.rulings",
    "episode": "sdk.episodes",
    "instrument": "sdk.provider",
    "tool": "sdk.tools",
    "record_approval": "sdk.events",
    "record_blocked": "sdk.events",
    "record_denial": "sdk.events",
    "record_resume": "sdk.events",
    "record_stop": "sdk.events",
    "sign_approval": "sdk.events",
    "Answer": "sdk.guard",
    "Blocked": "sdk.guard",
    "Guard": "sdk.guard",
    "Question": "sdk.guard",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tracepolicy' has no attribute {name!r}")
    globals()[name] = found = getattr(import_module(f"tracepolicy.{_HOMES[name]}"), name)
    return found
