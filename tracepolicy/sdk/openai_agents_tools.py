"""This module makes a guarded copy of each kind of tool that the OpenAI Agents SDK runs in this process."""

import asyncio
import copy
import dataclasses
import inspect
import json
import shlex
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple

from agents import ApplyPatchTool, ComputerTool, CustomTool, FunctionTool, LocalShellTool, ShellTool
from agents.agent_tool_state import get_agent_tool_state_scope, peek_agent_tool_run_result
from agents.editor import ApplyPatchOperation, ApplyPatchResult

from tracepolicy.challenges.runs import Shown
from tracepolicy.sdk.adapting import admit_async, by_agent, warn_hosted, warn_unguarded
from tracepolicy.sdk.calls import PAUSED, running_call
from tracepolicy.sdk.challenging import result_of, treatment_of
from tracepolicy.sdk.framework_hooks import require_hooks
from tracepolicy.sdk.guard import Blocked, Guard
from tracepolicy.sdk.guarded_call import Completer
from tracepolicy.sdk.openai_agents_arguments import Arguments, of_custom, of_patch, of_shell
from tracepolicy.sdk.openai_agents_challenges import challenged_result, error_output, result_type
from tracepolicy.sdk.openai_agents_computer import guarded_computer

IS_PROTECTED = "_tracepolicy_protected"
_IS_SUB_AGENT = "_tracepolicy_sub_agent"


def mark_sub_agent(agent: Any) -> None:
    setattr(agent, _IS_SUB_AGENT, True)


@dataclasses.dataclass(frozen=True)
class Protection:
    """The way in which one agent's tools are guarded."""

    agent: Any
    guard: Guard | None
    pause: bool

    def of(self, tool: Any) -> Any:
        """Return a guarded copy of a tool. One that cannot be guarded is returned itself, with a warning."""
        match tool:
            case FunctionTool():
                return self._function(tool)
            case CustomTool():
                return self._custom(copy.copy(tool))
            case ShellTool() if tool.executor is not None:
                return self._shell(copy.copy(tool))
            case LocalShellTool():
                return self._local_shell(copy.copy(tool))
            case ApplyPatchTool():
                return self._apply_patch(copy.copy(tool))
            case ComputerTool():
                warn_unguarded("a screenshot by the tool computer", "the SDK takes one after every action")
                return guarded_computer(tool, partial(self._run, is_read=False))
        label = (getattr(tool, "tool_config", None) or {}).get("server_label") if tool.name == "hosted_mcp" else None
        warn_hosted(f"{tool.name} ({label})" if label else tool.name)
        return tool

    def _acting(self, agent: Any = None) -> Any:
        agent = agent or self.agent
        return by_agent(agent.name, is_sub_agent=getattr(agent, _IS_SUB_AGENT, False))

    async def _run(
        self,
        name: str,
        given: Arguments,
        call_id: str | None,
        run: Callable[[Arguments], Any],
        *,
        agent: Any = None,
        can_pause: bool = False,
        complete: Completer = dict,
        returns: Any = None,
        is_read: bool = True,
        most_read: int | None = None,
        word_error: Callable[[Shown], Awaitable[Any]] | None = None,
    ) -> Any:
        """Guard and record one call, and return its result, or the `Blocked` that stands in its place.

        A challenge's error is returned as its `Shown`, or else as `word_error` gives it to the model.
        """
        inbox = not (self.pause and can_pause)
        with self._acting(agent):
            try:
                call = await admit_async(self.guard, name, given, call_id, complete=complete, inbox=inbox)
            except Blocked as blocked:
                return blocked
            with call:
                if treatment := treatment_of(call, returns):
                    result = await challenged_result(
                        call, treatment, lambda: run(call.arguments), is_read=is_read, most_read=most_read
                    )
                    if word_error and isinstance(result, Shown):
                        result = call.result = await word_error(result)
                    return result
                result = run(call.arguments)
                call.result = await result if inspect.isawaitable(result) else result
                if isinstance(call.result, ApplyPatchResult) and call.result.status == "failed":
                    call.fail(call.result.output or "")
        return call.result

    def _pausing(self, name: str, own: Any, read: Callable[[Any], Arguments], *, has_id: bool = True) -> Any:
        """Return a `needs_approval` that is true if the tool's own is, or else if the guard wants a person."""
        guard = self.guard
        if not (guard and self.pause and own is not True and guard._judges(name)):
            return own

        async def needs_approval(context: Any, given: Any, call_id: str) -> bool:
            asks = own(context, given, call_id) if callable(own) else own
            if await asks if inspect.isawaitable(asks) else asks:
                return True
            with self._acting(getattr(context, "agent", None)):
                ruling = await asyncio.to_thread(guard.check, name, read(given), call_id=call_id if has_id else None)
            return ruling.decision == "needs_approval"

        return needs_approval

    def _function(self, original: FunctionTool) -> FunctionTool:
        # The SDK's own invoker turns an exception into a result, so a failure shows only beneath it.
        tool = copy.copy(original)
        has_invoker = hasattr(tool.on_invoke_tool, "_invoke_tool_impl")
        holder, attribute = (tool.on_invoke_tool, "_invoke_tool_impl") if has_invoker else (tool, "on_invoke_tool")
        invoke = getattr(holder, attribute)
        if earlier := getattr(invoke, IS_PROTECTED, None):  # the tool was protected with an agent's list of them
            if earlier.protection.agent is self.agent and earlier.protection.guard is self.guard:
                return original
            setattr(holder, attribute, earlier.invoke)
            if tool.needs_approval is earlier.needs_approval:
                tool.needs_approval = earlier.own_needs_approval
            kept = earlier.protection if earlier.protection.guard else self
            return Protection(self.agent, kept.guard, kept.pause)._function(tool)

        async def guarded(context: Any, text: str) -> Any:
            try:
                given = json.loads(text or "{}")
            except ValueError:
                given = None
            if not isinstance(given, dict):
                return "The call was not run, because its arguments are not a JSON object."

            async def run(arguments: Arguments) -> Any:
                if arguments != given:
                    # The SDK keeps the arguments that it has parsed, and would run the tool with those.
                    require_hooks("openai-agents", context, "_function_tool_arguments")
                    context._function_tool_arguments = None
                result = await invoke(context, text if arguments == given else json.dumps(arguments))
                if _is_interrupted(context) and (call := running_call()):
                    call.fail("", PAUSED)
                return result

            agent = getattr(context, "agent", None)
            challenged: Any = {"returns": result_type(tool), "word_error": partial(error_output, tool, context)}
            return _told(
                await self._run(tool.name, given, context.tool_call_id, run, agent=agent, can_pause=True, **challenged)
            )

        own, tool.needs_approval = tool.needs_approval, self._pausing(tool.name, tool.needs_approval, dict)
        vars(guarded).update(getattr(invoke, "__dict__", {}))
        setattr(guarded, IS_PROTECTED, _Wrapping(self, invoke, own, tool.needs_approval))
        setattr(holder, attribute, guarded)
        return tool

    def _custom(self, tool: Any) -> Any:
        invoke = tool.on_invoke_tool

        async def guarded(context: Any, text: str) -> Any:
            def run(arguments: Arguments) -> Any:
                return invoke(context, arguments["input"])

            return _told(await self._run(tool.name, of_custom(text), context.tool_call_id, run, can_pause=True))

        needs_approval = self._pausing(tool.name, tool.runtime_needs_approval(), of_custom)
        tool.on_invoke_tool, tool.runtime_needs_approval = guarded, lambda: needs_approval
        return tool

    def _shell(self, tool: Any) -> Any:
        execute = tool.executor

        async def guarded(request: Any) -> Any:
            data, given = request.data, of_shell(request.data.action)

            def action_of(arguments: Arguments) -> Any:
                fields = dict(arguments)
                if (line := fields.pop("command", None)) and line != "\n".join(fields.get("commands", ())):
                    fields["commands"] = fields["commands"] if line == given["command"] else [line]
                return dataclasses.replace(data.action, **fields)

            def run(arguments: Arguments) -> Any:
                return execute(
                    dataclasses.replace(request, data=dataclasses.replace(data, action=action_of(arguments)))
                )

            def complete(arguments: Arguments) -> dict[str, Any]:
                return dict(of_shell(action_of(arguments)))

            most = data.action.max_output_length
            result = await self._run(
                tool.name, given, data.call_id, run, can_pause=True, complete=complete, most_read=most
            )
            if isinstance(result, Blocked):
                raise result  # the SDK gives its text to the model, as the output of a command that failed
            return result_of(result) if isinstance(result, Shown) else result

        tool.executor, tool.needs_approval = guarded, self._pausing(tool.name, tool.needs_approval, of_shell)
        return tool

    def _local_shell(self, tool: Any) -> Any:
        execute = tool.executor

        async def guarded(request: Any) -> Any:
            data = request.data
            given = data.action.model_dump(exclude_none=True) | {"command": shlex.join(data.action.command)}

            def run(arguments: Arguments) -> Any:
                action = type(data.action)(**{**arguments, "command": shlex.split(arguments["command"])})
                return execute(dataclasses.replace(request, data=data.model_copy(update={"action": action})))

            return _told(await self._run(tool.name, given, data.call_id, run))

        tool.executor = guarded
        return tool

    def _apply_patch(self, tool: Any) -> Any:
        editor = tool.editor

        async def guarded(operation: ApplyPatchOperation) -> Any:
            def run(arguments: Arguments) -> Any:
                path, *moved = arguments["paths"]
                changes = {"type": arguments["type"], "path": path, "move_to": next(iter(moved), None)}
                changed = dataclasses.replace(operation, diff=arguments.get("input"), **changes)
                return getattr(editor, changed.type)(changed)

            # Each file is a call of its own, so none takes the id of the whole patch.
            result = await self._run(tool.name, of_patch(operation), None, run, can_pause=True)
            return ApplyPatchResult("failed", _told(result)) if isinstance(result, Blocked | Shown) else result

        tool.editor = _Editor(guarded, guarded, guarded)
        tool.needs_approval = self._pausing(tool.name, tool.needs_approval, of_patch, has_id=False)
        return tool


class _Wrapping(NamedTuple):
    """What a function tool was before it was protected, so that it is never wrapped twice."""

    protection: Protection
    invoke: Any
    own_needs_approval: Any
    needs_approval: Any


@dataclasses.dataclass(frozen=True)
class _Editor:
    create_file: Callable[[ApplyPatchOperation], Any]
    update_file: Callable[[ApplyPatchOperation], Any]
    delete_file: Callable[[ApplyPatchOperation], Any]


def _is_interrupted(context: Any) -> bool:
    """Tell whether an agent that is used as a tool stopped for an approval. The tool is then invoked again."""
    if getattr(context, "tool_call", None) is None:
        return False
    inner = peek_agent_tool_run_result(context.tool_call, scope_id=get_agent_tool_state_scope(context))
    return bool(getattr(inner, "interruptions", None))


def _told(result: Any) -> Any:
    if isinstance(result, Shown):
        return result.error
    return str(result) if isinstance(result, Blocked) else result
