"""This adapter records and guards a pydantic-ai agent's calls: `Agent(..., capabilities=[PolicyCapability(guard)])`."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from opentelemetry.trace import NoOpTracer
from pydantic_ai import ApprovalRequired, CallToolsNode, ModelRequestNode, ModelRetry, RunContext, ToolDefinition
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.messages import ToolCallPart, ToolReturn, ToolReturnPart
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.output import OutputContext

from tracepolicy.sdk.adapting import (
    admit_async,
    by_agent,
    pause_for,
    refuse_unsimulated,
    warn_hosted,
    warn_unguarded,
    was_refused,
)
from tracepolicy.sdk.challenging import REFUSED_BEFORE, active_run, note_tools, run_or_simulate_async, treatment_of
from tracepolicy.sdk.events import record_approval, record_denial
from tracepolicy.sdk.framework_hooks import require_hooks
from tracepolicy.sdk.guard import Blocked, Guard, Paused
from tracepolicy.sdk.pydantic_ai_outputs import choice_actions, note_raw_output, output_call, output_functions
from tracepolicy.sdk.wrapped_results import Unwrapped, show_wrapped

__all__ = ["PolicyCapability"]

require_hooks("pydantic-ai", AbstractCapability, "wrap_tool_execute", "before_output_validate", "wrap_output_process")
require_hooks("pydantic-ai", AbstractCapability, "get_ordering", "before_model_request", "after_node_run")
require_hooks("pydantic-ai", RunContext, "_answered_by")


@dataclass
class PolicyCapability(AbstractCapability[Any]):
    """A capability that records and guards every call of a tool or an output function.

    It records each deferred approval with its `answered_by`.
    With `pause`, a call that lacks only approval is deferred, as if its tool had `requires_approval=True`.
    """

    guard: Guard | None = None
    _: KW_ONLY
    pause: bool = False

    @classmethod
    def get_serialization_name(cls) -> None:
        return None  # a guard cannot be written in an agent spec

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: dict[str, Any], handler: Any
    ) -> Any:
        with by_agent(ctx.agent.name if ctx.agent else None):
            return await self._execute(ctx, call, tool_def, args, handler)

    async def _execute(
        self, ctx: RunContext[Any], call: ToolCallPart, tool_def: ToolDefinition, args: dict[str, Any], handler: Any
    ) -> Any:
        tool, given, call_id = call.tool_name, call.args_as_dict(), call.tool_call_id
        if ctx.tool_call_approved and was_refused(tool):
            record_denial(tool, given, call_id=call_id, reason=REFUSED_BEFORE)
            raise ToolFailed(f"A person refused {tool}: {REFUSED_BEFORE}")
        if ctx.tool_call_approved:
            record_approval(tool, given, call_id=call_id, approver=getattr(ctx, "_answered_by", None))
        try:
            admitted = await admit_async(self.guard, tool, given, call_id, pause_for if self.pause else None)
        except Blocked as blocked:
            raise ToolFailed(str(blocked)) from blocked
        except Paused as paused:
            raise ApprovalRequired({"reason": paused.question.reason, "rules": list(paused.question.rules)}) from None
        with admitted:
            if admitted.arguments != given:
                assert ctx.tool_manager and ctx.tool_manager.tools
                validator = ctx.tool_manager.tools[tool].args_validator
                args = validator.validate_python(admitted.arguments, context=ctx.validation_context)
            if (treatment := treatment_of(admitted, tool_def.return_schema or None)) is None:
                result = await handler(args)
                admitted.result = _unwrap(result).payload
                return result
            result = await run_or_simulate_async(treatment, lambda: handler(args))
            shown = show_wrapped(admitted, treatment, _unwrap(result))
        if shown.error is not None:
            raise ToolFailed(shown.error)
        return shown.result

    async def before_output_validate(self, ctx: RunContext[Any], *, output_context: OutputContext, output: Any) -> Any:
        note_raw_output(output)
        return output

    async def wrap_output_process(
        self, ctx: RunContext[Any], *, output_context: OutputContext, output: Any, handler: Any
    ) -> Any:
        """Record and guard an output function, which no tool hook sees. It cannot be deferred, so it never pauses."""
        if (function := output_call(ctx, output_context, output)) is None:
            return await handler(output)
        if ctx.partial_output:  # while streaming, it is called on each part, and the whole is judged at the end
            if active_run() or (self.guard and self.guard._may_stop(function.tool)):
                raise ModelRetry("a guarded output function runs only on the whole output")
            return await handler(output)
        with by_agent(ctx.agent.name if ctx.agent else None):
            function.rename_outer_span()
            try:
                call = await admit_async(
                    self.guard, function.tool, function.arguments, function.call_id, complete=function.checked
                )
            except Blocked as blocked:
                raise ModelRetry(str(blocked)) from blocked
            with call:
                is_changed = call.arguments != function.arguments
                output = function.as_output(call.arguments) if is_changed else output
                known = (
                    output_functions(ctx.agent and ctx.agent.output_type).get(function.tool) if active_run() else None
                )
                if (treatment := treatment_of(call, known and known.returns)) is None:
                    call.result = await handler(output)
                    return call.result
                result = await run_or_simulate_async(treatment, lambda: handler(output))
                # The result ends the run and no model reads it, so only an error can be delivered.
                shown = show_wrapped(call, treatment, Unwrapped(None, lambda _: result))
                call.result = shown.result if shown.error is None else shown.error
        if shown.error is not None:
            raise ModelRetry(shown.error)
        return result

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        """Warn of the tools that run somewhere else. Under a challenge, refuse those that may write."""
        parameters, output_type = request_context.model_request_parameters, ctx.agent and ctx.agent.output_type
        if active_run():
            note_tools({tool.name: tool.parameters_json_schema for tool in parameters.function_tools})
            note_tools({name: function.schema for name, function in output_functions(output_type).items()})
        for native in parameters.native_tools:
            if native.kind != "tool_search":  # it only finds the agent's own tools
                refuse_unsimulated(native.unique_id)
            warn_hosted(native.unique_id)
        for tool in parameters.function_tools:
            if tool.kind == "external":
                refuse_unsimulated(tool.name, "it runs outside the agent")
                warn_unguarded(f"the tool {tool.name}", "it runs outside the agent; put `guard.call` around it there")
        for action in choice_actions(output_type):
            refuse_unsimulated(action, "it is the action of a choice, which pydantic-ai shows to no capability")
            warn_unguarded(f"the action of the choice {action}", "pydantic-ai shows it to no capability")
        return request_context

    async def after_node_run(self, ctx: RunContext[Any], *, node: Any, result: Any) -> Any:
        """Record denied calls, which never reach a tool hook. An instrumented agent records them itself."""
        if (
            isinstance(node, CallToolsNode)
            and isinstance(result, ModelRequestNode)
            and isinstance(ctx.tracer, NoOpTracer)
        ):
            calls = {call.tool_call_id: call for call in node.model_response.tool_calls}
            for part in result.request.parts:
                if isinstance(part, ToolReturnPart) and part.outcome == "denied" and part.tool_call_id in calls:
                    arguments = calls[part.tool_call_id].args_as_json_str()
                    record_denial(part.tool_name, arguments, call_id=part.tool_call_id, approver=part.answered_by)
        return result


def _unwrap(result: Any) -> Unwrapped:
    if isinstance(result, ToolReturn):
        return Unwrapped(result.return_value, lambda value: replace(result, return_value=value))
    return Unwrapped(result)
