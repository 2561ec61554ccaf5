"""This module carries out a challenge on a call of the OpenAI Agents SDK, in the form that its kind of tool has."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from agents import ComputerTool, FunctionTool, ShellResult, ShellTool
from agents import tool as sdk_tools
from agents.editor import ApplyPatchResult

from tracepolicy.challenges.runs import Shown, Treatment
from tracepolicy.sdk.adapting import refuse_unsimulated
from tracepolicy.sdk.calls import Call
from tracepolicy.sdk.challenging import active_run, note_tools, run_or_simulate_async
from tracepolicy.sdk.parameters import Parameters
from tracepolicy.sdk.wrapped_results import Unwrapped, show_wrapped, unwrap_blocks

_LOCAL = (FunctionTool, sdk_tools.CustomTool, sdk_tools.LocalShellTool, sdk_tools.ApplyPatchTool, ComputerTool)
_ONLY_LEAD_TO_OTHERS = (sdk_tools.ToolSearchTool, sdk_tools.ProgrammaticToolCallingTool)


def check_tools(tools: Iterable[Any]) -> None:
    """Tell a challenge which tools an agent has for this turn. Raises for one that the provider would really run."""
    for tool in tools if active_run() else ():
        if isinstance(tool, _LOCAL) or (isinstance(tool, ShellTool) and tool.executor is not None):
            name = "computer" if isinstance(tool, ComputerTool) else tool.name
            note_tools({name: getattr(tool, "params_json_schema", None)})
        elif not isinstance(tool, _ONLY_LEAD_TO_OTHERS):
            refuse_unsimulated(tool.name)


def result_type(tool: FunctionTool) -> Any:
    """Return the schema or the annotation of a function tool's result, if it has one and a challenge may need it."""
    if not active_run():
        return None
    function = getattr(tool, "__wrapped__", None)
    return tool.output_json_schema or (function and Parameters(function, ()).returns)


async def challenged_result(
    call: Call, treatment: Treatment, run_tool: Callable[[], Any], *, is_read: bool, most_read: int | None
) -> Any:
    """Return a call's result under a challenge, or the `Shown` that has its error.

    The call is only run or simulated, and delivers nothing, if the model does not read its result (`is_read`), or if
    the SDK would cut the challenge short at `most_read` characters.
    """
    challenge = treatment.challenge
    if not is_read or (challenge and challenge.is_an_error and _is_cut(challenge.text, most_read)):
        treatment.withdraw()
    result = await run_or_simulate_async(treatment, run_tool)
    if not (challenge and challenge.is_an_error):
        own_limit = result.max_output_length if isinstance(result, ShellResult) else None
        if _is_cut(treatment.altered(_unwrap(result).payload), most_read, own_limit):
            treatment.failed()
    if isinstance(result, ApplyPatchResult) and result.status == "failed":
        call.fail(result.output or "")
    shown = show_wrapped(call, treatment, _unwrap(result))
    if shown.error is None:
        call.result = shown.result
    return shown.result if shown.error is None else shown


def _is_cut(output: Any, *limits: int | None) -> bool:
    return any(limit is not None and len(str(output)) > limit for limit in limits)


def _unwrap(result: Any) -> Unwrapped:
    match result:
        case ApplyPatchResult():
            return Unwrapped(result.output or "", lambda text: replace(result, output=text))
        case ShellResult(output=[first, *others]):
            return Unwrapped(first.stdout, lambda text: replace(result, output=[replace(first, stdout=text), *others]))
    return unwrap_blocks(result)


async def error_output(tool: FunctionTool, context: Any, shown: Shown) -> Any:
    """Return what the model is told of a function tool's error.

    A fault goes through the tool's own way to word errors, which by default hides the cause. Other texts are what the
    challenge is about, so they are given whole, as by a tool that returns its error.
    """
    run, told = active_run(), None
    if run and run.challenge and run.challenge.family == "fault":
        told = await sdk_tools.maybe_invoke_function_tool_failure_error_function(
            function_tool=tool, context=context, error=shown.exception()
        )
    setattr(context, sdk_tools._DEFAULT_FAILURE_HANDLED_ATTR, True)  # so that it need not fit the output's schema
    return shown.error if told is None else told
