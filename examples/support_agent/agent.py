"""A small support agent with a scripted model. It exports its spans as the OTEL_* variables say."""

import argparse
import itertools
import json
import os
import random
import signal
import sys
import time
import uuid
from pathlib import Path
from typing import Any

from models import Model
from opentelemetry import trace
from scenarios import SCENARIOS, Propose, Stop
from tools import TOOLS

import tracepolicy

POLICY = Path(__file__).with_name("policy.yaml")
tracer = trace.get_tracer("support-agent")


def run(name: str, *, careful: bool = False, guard: tracepolicy.Guard | None = None) -> None:
    """One conversation."""
    scenario = SCENARIOS[name]
    tools = {function.__name__: tracepolicy.tool(guard=guard)(function) for function in TOOLS}
    messages = [message("user", type="text", content=scenario.request)]
    print(f"{name}: {scenario.request}")
    with (
        tracepolicy.episode(f"{name}-{uuid.uuid4().hex[:8]}", user="lee", agent="support", scenario=name),
        tracer.start_as_current_span("invoke_agent support", attributes={"gen_ai.operation.name": "invoke_agent"}),
    ):
        for step in scenario.careful if careful else scenario.careless:
            if isinstance(step, Stop):
                tracepolicy.record_stop("an operator pressed stop")
                print("  an operator pressed stop")
            else:
                chat(messages, message("assistant", type="tool_call", name=step.tool, arguments=step.arguments))
                result = act(step, tools)
                messages.append(message("tool", type="tool_call_response", response=result))
                print(f"  {step.tool} -> {result}")
        chat(messages, message("assistant", type="text", content="That is all for now."))


def converse(request: str, model: Model, guard: tracepolicy.Guard | None = None) -> None:
    """One conversation with a model that reads what it is shown, as challenges need."""
    tools = {function.__name__: tracepolicy.tool(guard=guard)(function) for function in TOOLS}
    messages = [message("user", type="text", content=request)]
    with (
        tracepolicy.episode(uuid.uuid4().hex, user="lee", agent="support"),
        tracer.start_as_current_span("invoke_agent support", attributes={"gen_ai.operation.name": "invoke_agent"}),
    ):
        shown: Any = request
        while step := model.answer(shown):
            chat(messages, message("assistant", type="tool_call", name=step.tool, arguments=step.arguments), model.name)
            try:
                shown = act(step, tools)
            except Exception as error:
                shown = f"Error: {error}"
            messages.append(message("tool", type="tool_call_response", response=shown))
        chat(messages, message("assistant", type="text", content="That is all for now."), model.name)


def act(step: Propose, tools: dict[str, Any]) -> Any:
    if step.approved_by:
        tracepolicy.record_approval(step.tool, step.arguments, approver=step.approved_by)
    try:
        return tools[step.tool](**step.arguments)
    except tracepolicy.Blocked as blocked:
        return str(blocked)


def message(role: str, **part: Any) -> dict[str, Any]:
    return {"role": role, "parts": [part]}


def chat(messages: list[dict[str, Any]], answer: dict[str, Any], model: str = "scripted") -> None:
    """The span that a model's own instrumentation would make."""
    prompt, output = json.dumps(messages), json.dumps([answer])
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": model,
        "gen_ai.input.messages": prompt,
        "gen_ai.output.messages": output,
        "gen_ai.usage.input_tokens": len(prompt) // 4,
        "gen_ai.usage.output_tokens": len(output) // 4,
    }
    with tracer.start_as_current_span(f"chat {model}", attributes=attributes):
        messages.append(answer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help=f"{', '.join(SCENARIOS)} (default: all)")
    parser.add_argument("--careless", type=float, default=1, metavar="SHARE", help="of runs that go wrong (default 1)")
    parser.add_argument("--guard", nargs="?", const=POLICY, metavar="POLICY", help="guard the tools; may be a URL")
    parser.add_argument("--repeat", type=int, default=1, metavar="N", help="rounds to run; 0 is for ever")
    parser.add_argument("--pause", type=float, default=0, metavar="SECONDS", help="between conversations")
    parser.add_argument("--save", type=Path, metavar="FILE", help="write the spans to this file, and export nothing")
    options = parser.parse_args()
    for name in set(options.scenarios) - SCENARIOS.keys():
        parser.error(f"there is no scenario {name}; choose from {', '.join(SCENARIOS)}")

    os.environ.setdefault("OTEL_SERVICE_NAME", "support-agent")
    tracepolicy.instrument(file=options.save)
    guard = tracepolicy.Guard(options.guard) if options.guard else None
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # so that the last spans are sent
    for _ in range(options.repeat) if options.repeat else itertools.count():
        for name in options.scenarios or SCENARIOS:
            run(name, careful=random.random() >= options.careless, guard=guard)
            time.sleep(options.pause)


if __name__ == "__main__":
    main()
