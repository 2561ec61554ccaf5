"""This adapter records and guards a pydantic-ai agent's calls: `Agent(..., capabilities=[PolicyCapability(guard)])`."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from opentelemetry.trace import NoOpTracer
from pydantic_ai import ApprovalRequired, CallToolsNode, ModelRequestNode, RunContext, ToolDefinition
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.messages import ToolCallPart, ToolReturn, ToolReturnPart

from tracepolicy.sdk.adapting import admit_async, pause_for
from tracepolicy.sdk.events import record_approval, record_denial
from tracepolicy.sdk.guard import Blocked, Guard, Paused

__all__ = ["PolicyCapability"]


@dataclass
class PolicyCapability(AbstractCapability[Any]):
    """A capability that records and guards every tool call, and records each deferred approval with its `answered_by`.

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
        tool, given, call_id = call.tool_name, call.args_as_dict(), call.tool_call_id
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
            result = await handler(args)
            admitted.result = result.return_value if isinstance(result, ToolReturn) else result
        return result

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
