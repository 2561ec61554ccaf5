"""What the adapters share. They judge the arguments that the model gave, as the framework's own spans record them."""

from collections.abc import Mapping
from typing import Any, NoReturn

from tracepolicy.sdk.calls import Call, start_call
from tracepolicy.sdk.guard import Ask, Guard, Paused, Question


def pause_for(question: Question) -> NoReturn:
    """An `ask` that leaves the asking to the framework, which will make the call again when it has an answer."""
    raise Paused(question)


def admit(
    guard: Guard | None, tool: str, arguments: Mapping[str, Any], call_id: str | None, ask: Ask | None = None
) -> Call:
    """Raises `Blocked`, or `Paused` if `ask` does."""
    return guard._admit(tool, arguments, call_id, ask=ask) if guard else start_call(tool, arguments, call_id)


async def admit_async(
    guard: Guard | None, tool: str, arguments: Mapping[str, Any], call_id: str | None, ask: Ask | None = None
) -> Call:
    if guard is None:
        return start_call(tool, arguments, call_id)
    return await guard._admit_async(tool, arguments, call_id, ask=ask)
