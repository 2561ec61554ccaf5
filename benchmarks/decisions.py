"""What a guard's decision costs under all six packs on a real framework's spans, beside another install.

    python benchmarks/decisions.py [--other OTHER/bin/python] [--calls 100 10000] [--decisions 10]

Pydantic AI runs one turn of a support conversation with a scripted model: a question, ten look-ups and an answer. Each
side then records that turn again and again under new ids, through OpenTelemetry's SDK, until the episode has so many
calls. One more turn comes before each decision, which is on a refund. The run fails if the sides decide differently.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

PACKS = ("baseline", "coding-agent", "data-loss", "privileged-actions", "prompt-injection", "support-agent")
CALLS_A_TURN = 10
TURN = "NUMBER"  # stands for the turn's number in every id and text

Span = dict[str, Any]


def record_turn() -> list[Span]:
    """Return the spans of one turn, the agent's own first."""
    from pydantic_ai import Agent, InstrumentationSettings, ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    def model(messages: list[Any], _: object) -> ModelResponse:
        calls = [
            ToolCallPart("lookup_order", {"order_id": f"A-{TURN}-{n}"}, f"call-{TURN}-{n}") for n in range(CALLS_A_TURN)
        ]
        return ModelResponse(calls if len(messages) == 1 else [TextPart(f"All of batch {TURN} was delivered.")])

    def lookup_order(order_id: str) -> dict[str, Any]:
        return {"order_id": order_id, "status": "delivered", "total": 250}

    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    Agent.instrument_all(InstrumentationSettings(tracer_provider=provider))
    agent = Agent(FunctionModel(model), name="support", tools=[lookup_order])
    agent.run_sync(f"Where are my orders of batch {TURN}? Refund any that is lost.", conversation_id="conversation")
    return [
        {"name": each.name, "scope": each.instrumentation_scope.name, "attributes": dict(each.attributes)}
        for each in sorted(exporter.get_finished_spans(), key=lambda each: each.start_time)
    ]


def repeat_turn(spans: str, number: int, conversation: str) -> None:
    agent, *steps = json.loads(spans.replace(TURN, str(number)).replace('"conversation"', json.dumps(conversation)))
    tracer = trace.get_tracer(agent["scope"])
    with tracer.start_as_current_span(agent["name"], attributes=agent["attributes"]):
        for step in steps:
            tracer.start_span(step["name"], attributes=step["attributes"]).end()


def decide(spans: str, calls: list[int], decisions: int) -> dict[int, tuple[float, list[str]]]:
    """Return for each length of history the median CPU time of a decision in milliseconds, and the decisions."""
    import tracepolicy

    os.environ["OTEL_TRACES_EXPORTER"] = "none"
    tracepolicy.instrument()
    with tempfile.TemporaryDirectory() as folder:
        (policy := Path(folder, "policy.yaml")).write_text(json.dumps({"include": [f"builtin:{n}" for n in PACKS]}))
        guard = tracepolicy.Guard(policy, timeout=600)
    results = {}
    for count in calls:
        took, rulings, turns = [], [], count // CALLS_A_TURN
        with tracepolicy.episode(f"of-{count}", user=f"user-{count}"):
            for number in range(turns + decisions):
                repeat_turn(spans, number, f"of-{count}")
                if number >= turns - 1:
                    start = time.process_time()
                    rulings.append(guard.check("issue_refund", {"order_id": f"A-{number}-0", "amount": 250}))
                    took.append((time.process_time() - start) * 1000)
        # The first decision catches up on the whole history, which an agent whose calls are guarded never has to.
        results[count] = statistics.median(took[1:]), [f"{each.decision}, verified {each.verified}" for each in rulings]
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--other", help="the Python of the other install")
    parser.add_argument("--calls", type=int, nargs="+", default=[100, 10_000])
    parser.add_argument("--decisions", type=int, default=10)
    parser.add_argument("--one-side", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one_side:
        print(json.dumps(decide(sys.stdin.read(), options.calls, options.decisions)))
        return
    spans, sides = json.dumps(record_turn()), []
    for python in filter(None, (sys.executable, options.other)):
        command = [python, __file__, *sys.argv[1:], "--one-side"]
        sides.append(
            json.loads(subprocess.run(command, input=spans, text=True, stdout=subprocess.PIPE, check=True).stdout)
        )
    for count, (took, rulings) in sides[0].items():
        other, theirs = sides[-1][count]
        against = f" against {other:.0f}, ratio {took / other:.2f}" if options.other else ""
        print(f"{int(count):>7,} prior calls: {took:.0f} ms{against} ({rulings[-1]})")
        if rulings != theirs:
            sys.exit(f"the sides decided differently: {rulings} against {theirs}")


if __name__ == "__main__":
    main()
