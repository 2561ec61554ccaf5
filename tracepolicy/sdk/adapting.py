"""The framework adapters start each call through these functions, whether or not there is a guard.

Adapters judge the arguments that the model gave, since those are what the framework's own spans record.
"""

from collections.abc import Mapping
from typing import Any, NoReturn

from tracepolicy.sdk.calls import Call, start_call
from tracepolicy.sdk.guard import Ask, Guard, Paused, Question


def pause_for(question: Question) -> NoReturn:
    """Raise `Paused`. As an `ask`, it leaves the asking to the framework, which repeats the call with the answer."""
    raise Paused(question)


def admit(
    guard: Guard | None, tool: str, arguments: Mapping[str, Any], call_id: str | None, ask: Ask | None = None
) -> Call:
    """Put a call to the guard, if there is one, and start recording it. Raises `Blocked`, or `Paused` if `ask` does."""
    return guard._admit(tool, arguments, call_id, ask=ask) if guard else start_call(tool, arguments, call_id)


async def admit_async(
    guard: Guard | None, tool: str, arguments: Mapping[str, Any], call_id: str | None, ask: Ask | None = None
) -> Call:
    """Do what `admit` does, without blocking the event loop."""
    if guard is None:
        return start_call(tool, arguments, call_id)
    return await guard._admit_async(tool, arguments, call_id, ask=ask)
