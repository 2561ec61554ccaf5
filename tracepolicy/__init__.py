"""Judge AI agents' OpenTelemetry traces against declarative policies.

The names listed here are the whole Python API. Everything in the sub-packages is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tracepolicy.model.errors import Error, InputError, PolicyError

if TYPE_CHECKING:
    from tracepolicy.offline.audit import Report, audit

__all__ = ["Error", "InputError", "PolicyError", "Report", "audit"]

# Loaded on first use, so that importing the package stays light.
_HOMES = {"audit": "offline.audit", "Report": "offline.audit"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tracepolicy' has no attribute {name!r}")
    return getattr(import_module(f"tracepolicy.{_HOMES[name]}"), name)
