"""This module guards the actions of an OpenAI Agents `ComputerTool`, by standing in for its computer."""

import copy
import functools
import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from agents import AsyncComputer, Computer, ComputerProvider, ComputerTool

from tracepolicy.sdk.provider import logger
from tracepolicy.sdk.questions import Blocked

Run = Callable[..., Awaitable[Any]]  # guards a call, given its tool, its arguments, its id and the way to run it

# The arguments that the SDK gives by position, under the names that they have in the model's action.
_ACTIONS = {
    "click": ("x", "y", "button"),
    "double_click": ("x", "y"),
    "drag": ("path",),
    "keypress": ("keys",),
    "move": ("x", "y"),
    "scroll": ("x", "y", "scroll_x", "scroll_y"),
    "type": ("text",),
    "wait": (),
}


@AsyncComputer.register
class _GuardedComputer:
    """A computer whose actions are each a call of the tool `computer`. Everything else is the real one's."""

    def __init__(self, real: Any, run: Run) -> None:
        self._real, self._run = real, run

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._real, name)
        if name not in _ACTIONS:
            return found

        def act(arguments: dict[str, Any]) -> Any:
            if arguments.get("type") != name:
                raise ValueError("the type of a computer's action cannot be changed")
            more = {key: value for key, value in arguments.items() if key not in ("type", *_ACTIONS[name])}
            return found(*(arguments[key] for key in _ACTIONS[name]), **more)

        @functools.wraps(found)  # the SDK reads the signature for the keywords that a computer takes
        async def guarded(*args: Any, **kwargs: Any) -> None:
            given = {"type": name, **dict(zip(_ACTIONS[name], args, strict=False)), **kwargs}
            if isinstance(outcome := await self._run("computer", given, None, act), Blocked):
                logger.warning("%s", outcome)  # the model can be given nothing but the next screenshot

        return guarded


def guarded_computer(original: ComputerTool[Any], run: Run) -> ComputerTool[Any]:
    """Return a copy of the tool whose computer is guarded, whether it is given or is made for each run."""
    tool: Any = copy.copy(original)
    source: Any = original.computer
    if isinstance(source, Computer | AsyncComputer):
        tool.computer = _GuardedComputer(source, run)
        return tool  # type: ignore[no-any-return]

    async def create(*, run_context: Any) -> Any:
        made = getattr(source, "create", source)(run_context=run_context)
        return _GuardedComputer(await made if inspect.isawaitable(made) else made, run)

    def dispose(*, run_context: Any, computer: Any) -> Any:
        own = getattr(source, "dispose", None)
        return own and own(run_context=run_context, computer=computer._real)

    tool.computer = ComputerProvider(create, dispose)
    tool.__post_init__()  # the SDK keeps the provider, to make a computer for the next run too
    return tool  # type: ignore[no-any-return]
