"""This dialect reads Laminar's SDK, with which OpenHands is traced."""

from tracepolicy.events.dialects.base import CallContext, Dialect, attribute, attributes, conversation_id, has, one_of
from tracepolicy.events.dialects.genai import GENAI
from tracepolicy.model.content import Content


def _read_args(content: Content, _: CallContext) -> Content:
    """Unwrap the one object, its action, that OpenHands passes to a tool, perhaps beside the conversation."""
    match content:
        case Content("known", {"action": dict(action), **rest}) if rest.keys() <= {"conversation"}:
            return Content("known", action)
    return content


LAMINAR = Dialect(
    name="Laminar",
    marker=has("lmnr.span.type"),
    base=GENAI,
    capture="unset LMNR_TRACE_CONTENT, and leave `ignore_input` and `ignore_output` off",
    read_args=_read_args,
    fields={
        "kind": (one_of(attribute("lmnr.span.type"), {"TOOL": "call", "LLM": "model"}),),
        "conversation": conversation_id("laminar"),
        "user": attributes("lmnr.association.properties.user_id"),
        "args": attributes("gen_ai.tool.call.arguments", "lmnr.span.input"),
        "result": attributes("gen_ai.tool.call.result", "lmnr.span.output"),
        "input": attributes("gen_ai.input.messages", "lmnr.span.input"),
        "output": attributes("gen_ai.output.messages", "lmnr.span.output"),
    },
)
