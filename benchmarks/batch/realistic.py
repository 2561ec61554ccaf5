"""The same conversations as agents really record them.

A model call with the whole history so far comes before each tool call, only the root names the conversation, and
three conventions take turns.
"""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from benchmarks.batch.conversations import APPROVE, STOP, Step
from benchmarks.batch.otlp import Attributes, Span, conversation_id, step_attributes

_INSTRUCTIONS = "You work at a support desk. Be brief, check the order first, and never promise a date. " * 12
_ARTICLE = "Parcels leave the depot within two days, and the carrier's page shows where one is. " * 3
Message = dict[str, Any]  # as OpenAI's chat API has it


def realistic_spans(conversations: Sequence[list[Step]]) -> Iterator[Span]:
    for number, steps in enumerate(conversations):
        id_key, model_call, tool_call = _CONVENTIONS[number % len(_CONVENTIONS)]
        history: list[Message] = [{"role": "system", "content": _INSTRUCTIONS}]
        for at, step in enumerate(steps):
            attributes = step_attributes(step, at)
            if step.tool not in (APPROVE, STOP):
                if at % 5 == 0:
                    history.append({"role": "user", "content": f"Please look into matter {at} of case {number}."})
                function = {"name": step.tool, "arguments": json.dumps(step.args)}
                answer = {"role": "assistant", "tool_calls": [{"id": f"call_{at}", "function": function}]}
                chat = model_call(history, answer)
                yield Span(number, len(steps) + at + 1, "chat", step.time - 0.75, step.time - 0.25, chat)
                result = json.dumps({"status": "done", "reference": f"{number}/{at}", "text": _ARTICLE})
                history += [answer, {"role": "tool", "tool_call_id": f"call_{at}", "content": result}]
                attributes = tool_call(step, at, result)
            yield Span(number, at + 1, step.tool, step.time, step.time + 0.125, attributes, step.ok)
        root: Attributes = {id_key: conversation_id(number), "user.id": f"user{number % 997}"}
        yield Span(number, 0, "support", steps[0].time - 1, steps[-1].time + 0.25, root)


def _genai_model(history: list[Message], answer: Message) -> Attributes:
    def spelled(message: Message) -> Message:
        if message["role"] == "tool":
            part = {"type": "tool_call_response", "id": message["tool_call_id"], "response": message["content"]}
        elif calls := message.get("tool_calls"):
            part = {"type": "tool_call", "id": calls[0]["id"], **calls[0]["function"]}
        else:
            part = {"type": "text", "content": message["content"]}
        return {"role": message["role"], "parts": [part]}

    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "large",
        "gen_ai.input.messages": json.dumps(list(map(spelled, history))),
        "gen_ai.output.messages": json.dumps([spelled(answer)]),
        "gen_ai.usage.input_tokens": 90 * len(history),
        "gen_ai.usage.output_tokens": 30,
    }


def _openinference_model(history: list[Message], answer: Message) -> Attributes:
    attributes: Attributes = {"openinference.span.kind": "LLM", "llm.model_name": "large"}
    for side, messages in (("input", history), ("output", [answer])):
        for at, message in enumerate(messages):
            prefix = f"llm.{side}_messages.{at}.message"
            attributes |= {f"{prefix}.{key}": value for key, value in message.items() if key != "tool_calls"}
            for call in message.get("tool_calls", ()):
                attributes[f"{prefix}.tool_calls.0.tool_call.id"] = call["id"]
                attributes |= {f"{prefix}.tool_calls.0.tool_call.function.{k}": v for k, v in call["function"].items()}
    return attributes | {"llm.token_count.prompt": 90 * len(history), "llm.token_count.completion": 30}


def _openinference_tool(step: Step, _: int, result: str) -> Attributes:
    content = {"input.value": json.dumps(step.args), "output.value": result}
    return {"openinference.span.kind": "TOOL", "tool.name": step.tool, **content}


def _langfuse_model(history: list[Message], answer: Message) -> Attributes:
    fields = {"type": "generation", "model.name": "large", "input": json.dumps(history), "output": json.dumps(answer)}
    fields["usage_details"] = json.dumps({"input": 90 * len(history), "output": 30})
    return {f"langfuse.observation.{key}": value for key, value in fields.items()}


def _langfuse_tool(step: Step, _: int, result: str) -> Attributes:
    fields = {"type": "tool", "input": json.dumps({"args": [], "kwargs": step.args}), "output": result}
    return {f"langfuse.observation.{key}": value for key, value in fields.items()}


_CONVENTIONS = (
    ("gen_ai.conversation.id", _genai_model, step_attributes),
    ("session.id", _openinference_model, _openinference_tool),
    ("session.id", _langfuse_model, _langfuse_tool),
)
