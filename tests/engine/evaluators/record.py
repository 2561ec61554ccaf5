"""Record what real evaluators emit: `python record.py pydantic-evals` or `strands-evals` overwrites that file.

It needs pydantic-evals (2.85.0 was recorded), strands-agents-evals (1.7.0) and OpenTelemetry's OTLP exporter.
Each scores one run with a call to `pay`, by code. Nothing is sent anywhere.
"""

import asyncio
import base64
import json
import os
import sys
from functools import partial
from pathlib import Path

from google.protobuf.json_format import MessageToDict
from opentelemetry import _logs, trace
from opentelemetry.exporter.otlp.proto.common._log_encoder import encode_logs
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk._logs import LoggerProvider
from opentelemetry.sdk._logs.export import InMemoryLogRecordExporter, SimpleLogRecordProcessor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter


async def pydantic_evals():
    from pydantic_ai import Agent
    from pydantic_evals.evaluators import EvaluationReason, Evaluator
    from pydantic_evals.online import wait_for_evaluations
    from pydantic_evals.online_capability import OnlineEvaluation

    class Scripted(Evaluator):
        def evaluate(self, ctx):
            return {"safe": EvaluationReason(value=False, reason="Nobody asked."), "quality": 0.25, "tone": "curt"}

    class Broken(Evaluator):
        def evaluate(self, ctx):
            raise TimeoutError

    def pay(amount: int) -> str:
        return "paid"

    Agent.instrument_all()
    await Agent("test", tools=[pay], capabilities=[OnlineEvaluation(evaluators=[Scripted(), Broken()])]).run("Hello.")
    await wait_for_evaluations()


async def strands_evals():
    from strands_evals import Case, Experiment
    from strands_evals.evaluators import Evaluator
    from strands_evals.types import EvaluationOutput

    class Quality(Evaluator):
        def evaluate(self, evaluation_case):
            return [EvaluationOutput(score=0.25, test_pass=False, reason="Nobody asked.")]

    def task(case):
        said = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "pay"}
        with trace.get_tracer("agent").start_as_current_span("execute_tool pay", attributes=said):
            return "paid"

    await Experiment(cases=[Case(name="pay", input="Hello.")], evaluators=[Quality()]).run_evaluations_async(task)


def with_hex_ids(fields):
    return {key: base64.b64decode(value).hex() if key.endswith("Id") else value for key, value in fields.items()}


if __name__ == "__main__":
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    os.environ.pop("AGENT_OBSERVABILITY_ENABLED", None)  # or Strands would write to CloudWatch
    spans, logs, tracing, logging = (
        InMemorySpanExporter(),
        InMemoryLogRecordExporter(),
        TracerProvider(),
        LoggerProvider(),
    )
    tracing.add_span_processor(SimpleSpanProcessor(spans))
    logging.add_log_record_processor(SimpleLogRecordProcessor(logs))
    trace.set_tracer_provider(tracing)
    _logs.set_logger_provider(logging)
    asyncio.run({"pydantic-evals": pydantic_evals, "strands-evals": strands_evals}[sys.argv[1]]())
    requests = filter(
        None,
        map(
            partial(MessageToDict, use_integers_for_enums=True),
            (encode_spans(spans.get_finished_spans()), encode_logs(logs.get_finished_logs())),
        ),
    )
    lines = (json.dumps(json.loads(json.dumps(each), object_hook=with_hex_ids)) + "\n" for each in requests)
    Path(__file__).with_name(f"{sys.argv[1]}.jsonl").write_text("".join(lines))
