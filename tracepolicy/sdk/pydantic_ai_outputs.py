"""This module reads a call of a pydantic-ai output function as a tool call, in each of the output modes."""

import inspect
import json
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from opentelemetry import trace
from pydantic_ai import RunContext
from pydantic_ai._utils import strip_markdown_fences
from pydantic_ai.output import NativeOutput, OutputContext, PromptedOutput, TextOutput, ToolOutput

from tracepolicy.model import attributes as names
from tracepolicy.sdk.parameters import Parameters
from tracepolicy.sdk.values import to_json

_DEFAULT_NAME = "final_result"  # of an output tool; several are `final_result_NAME`
_RAW: ContextVar[Any] = ContextVar("tracepolicy.raw_output", default=None)


@dataclass(frozen=True)
class OutputCall:
    """A call of an output function. `as_output` validates other arguments, and gives them as the hook takes them."""

    tool: str
    arguments: dict[str, Any]
    as_output: Callable[[Mapping[str, Any]], Any]
    call_id: str | None = None
    framework_name: str = "output_function"  # the tool's name on the framework's own span

    def checked(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Return the arguments that a person changed. Raises if the function cannot be run with them."""
        self.as_output(arguments)
        return dict(arguments)

    def rename_outer_span(self) -> None:
        """Give the framework's own span of this call the same tool, so that the two are read as one call."""
        outer = trace.get_current_span()
        details = getattr(outer, "attributes", None) or {}
        if details.get(names.TOOL) == self.framework_name and details.get(names.CALL_ID) == self.call_id:
            outer.set_attribute(names.TOOL, self.tool)


def note_raw_output(output: Any) -> None:
    """Keep what the model wrote. Only that says which member of a union it chose."""
    _RAW.set(output)


def output_call(ctx: RunContext[Any], context: OutputContext, output: Any) -> OutputCall | None:
    """Return the call that processing an output amounts to, or None if no function will run."""
    if not context.has_function:
        return None
    name = context.function_name
    if part := context.tool_call:
        tool = name if name and part.tool_name.startswith(_DEFAULT_NAME) else part.tool_name
        validate = lambda arguments: _validated(ctx, part.tool_name, arguments)  # noqa: E731
        return OutputCall(tool, part.args_as_dict(), validate, part.tool_call_id, part.tool_name)
    if context.object_def is None:
        return OutputCall(name or "output_function", {"text": output}, lambda arguments: str(arguments["text"]))
    given = _object_in(_RAW.get())
    if name is None and isinstance(chosen := given and given.get("result"), dict):
        name, given = str(chosen.get("kind")), chosen.get("data")
        if name == type(output).__name__:  # a member of the union that is a plain type
            return None
    if not isinstance(given, dict):
        given = value if isinstance(value := json.loads(to_json(output)), dict) else {"output": value}
    return OutputCall(name or "output_function", given, _unchangeable)


def choice_actions(output_type: Any) -> Iterator[str]:
    """Yield the keys of the `Choices` in an output type that run a function."""
    for each in output_type if isinstance(output_type, list | tuple) else [output_type]:
        if not isinstance(each, type) and (inner := getattr(each, "outputs", None) or getattr(each, "output", None)):
            yield from choice_actions(inner)
        elif hasattr(each, "keys_type") and isinstance(values := getattr(each, "values", None), Mapping):
            yield from (str(key) for key, value in values.items() if callable(value))


def output_functions(output_type: Any, name: str | None = None) -> dict[str, Parameters]:
    """Return the functions in an output type, by the names that their calls have."""
    if isinstance(output_type, list | tuple):
        return {key: found for each in output_type for key, found in output_functions(each).items()}
    if inspect.isfunction(output_type) or inspect.ismethod(output_type):
        return {name or output_type.__name__: Parameters(output_type, ())}
    if isinstance(output_type, ToolOutput):
        return output_functions(output_type.output, output_type.name)
    if isinstance(output_type, TextOutput):
        return output_functions(output_type.output_function)
    return output_functions(output_type.outputs) if isinstance(output_type, NativeOutput | PromptedOutput) else {}


def _validated(ctx: RunContext[Any], tool: str, arguments: Mapping[str, Any]) -> Any:
    assert ctx.tool_manager and ctx.tool_manager.tools
    values = ctx.tool_manager.tools[tool].args_validator.validate_python(arguments, context=ctx.validation_context)
    return next(iter(values.values())) if len(values) == 1 else values  # a sole argument is handed over bare


def _unchangeable(_: Mapping[str, Any]) -> Any:
    raise ValueError("the arguments of an output function can be changed only where it is an output tool")


def _object_in(raw: Any) -> dict[str, Any] | None:
    """Return the JSON object that a model wrote, perhaps within a Markdown fence."""
    if not isinstance(raw, str):
        return raw if isinstance(raw, dict) else None
    try:
        return dict(json.loads(strip_markdown_fences(raw)))
    except (ValueError, TypeError):
        return None
