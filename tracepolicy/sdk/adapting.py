"""The framework adapters start each call through these functions, whether or not there is a guard.

Adapters judge the arguments that the model gave, since those are what the framework's own spans record.
"""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any, NoReturn

from tracepolicy.model import attributes as names
from tracepolicy.model.errors import Error
from tracepolicy.sdk.calls import Call, start_call
from tracepolicy.sdk.challenging import active_run
from tracepolicy.sdk.current import acting_as, episode_attributes, is_acting
from tracepolicy.sdk.guard import Guard
from tracepolicy.sdk.guarded_call import Completer
from tracepolicy.sdk.mcp_client import follow_mcp_clients
from tracepolicy.sdk.provider import logger
from tracepolicy.sdk.questions import Ask, Paused, Question

_WARNED: set[tuple[str, str]] = set()
_MOST_WARNED = 1000
_HOSTED = "the model's provider runs it"


def pause_for(question: Question) -> NoReturn:
    """Raise `Paused`. As an `ask`, it leaves the asking to the framework, which repeats the call with the answer."""
    raise Paused(question)


def admit(
    guard: Guard | None, tool: str, arguments: Mapping[str, Any], call_id: str | None, ask: Ask | None = None
) -> Call:
    """Put a call to the guard, if there is one, and start recording it. Raises `Blocked`, or `Paused` if `ask` does."""
    return guard._admit(tool, arguments, call_id, ask=ask) if guard else start_call(tool, arguments, call_id)


async def admit_async(
    guard: Guard | None,
    tool: str,
    arguments: Mapping[str, Any],
    call_id: str | None,
    ask: Ask | None = None,
    *,
    complete: Completer = dict,
    inbox: bool = True,
) -> Call:
    """Do what `admit` does, without blocking the event loop. Without `inbox`, no request for approval is opened."""
    if guard is None:
        return start_call(tool, arguments, call_id)
    return await guard._admit_async(tool, arguments, call_id, complete, ask, inbox)


def by_agent(name: str | None, *, is_sub_agent: bool = False) -> AbstractContextManager[None]:
    """Record the calls inside as those of a framework's agent. `episode(agent=...)` renames the top agent only."""
    follow_mcp_clients()
    is_top = not is_sub_agent and not is_acting()
    return acting_as((episode_attributes().get(names.AGENT) if is_top else None) or name)


def warn_unguarded(tool: str, why: str) -> None:
    """Log, once for each tool, that its calls get past the adapter."""
    if (tool, why) not in _WARNED and len(_WARNED) < _MOST_WARNED:
        _WARNED.add((tool, why))
        logger.warning("%s is neither recorded nor guarded, because %s", tool, why)


def refuse_unsimulated(tool: str, why: str = _HOSTED) -> None:
    """Under a challenge, stop the run before its model is offered a tool that may write and gets past the adapter."""
    if (run := active_run()) and not run.simulation.really_runs(tool):
        run.unsimulated.add(tool)
        raise Error(
            f"{tool} may write, and a challenge cannot simulate it, because {why}: leave it out of this test, "
            "give it `effect: read` in the policy if it only reads, or name it in `sandbox`"
        )


def was_refused(tool: str) -> bool:
    """Tell whether a challenge's person has refused this tool. A test's own stand-in must not approve it after that."""
    run = active_run()
    return run is not None and run.has_refused(tool)


def warn_hosted(tool: str) -> None:
    warn_unguarded(f"the tool {tool}", _HOSTED)
