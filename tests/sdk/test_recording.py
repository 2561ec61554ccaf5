"""What the SDK writes, and that it never gets in the agent's way."""

import asyncio
import dataclasses
import datetime
import enum
import inspect
import json
import os
import pickle
import socket
import subprocess
import sys
import threading
import typing
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import pydantic
import pytest
from opentelemetry import propagate, trace
from opentelemetry.sdk.trace import SpanProcessor

import tracepolicy
from tests.sdk.recording import APPROVAL, REFUND
from tests.sidecars import serving
from tests.support import ROOT
from tracepolicy import episode, tool
from tracepolicy.events import Needs, build_events
from tracepolicy.guard import span_rows
from tracepolicy.policy import Policy
from tracepolicy.sdk.history import record_of
from tracepolicy.sdk.values import LONGEST_TEXT
from tracepolicy.spans import read_spans

ARGUMENTS, RESULT, CONVERSATION = "gen_ai.tool.call.arguments", "gen_ai.tool.call.result", "gen_ai.conversation.id"


@tool
def issue_refund(order_id: str, amount: float) -> str:
    """Refund an order."""
    return "refunded"


@tool
def echo(value):
    return value


def events(recording, *columns):
    return build_events(recording.rows(), Policy(), Needs()).table.select(columns).rows()


def test_a_call_is_an_execute_tool_span(recording):
    with episode("conv-1", user="lee", tenant="acme"):
        assert issue_refund("A-17", amount=250) == "refunded"
    assert recording.spans[0].name == "execute_tool issue_refund"
    assert events(recording, "kind", "episode", "user", "tenant", "tool", "args", "result", "outcome") == [
        ("call", "conv-1", "lee", "acme", "issue_refund", '{"amount":250,"order_id":"A-17"}', '"refunded"', "ok")
    ]


def test_the_function_keeps_what_frameworks_read():
    assert str(inspect.signature(issue_refund)) == "(order_id: str, amount: float) -> str"
    assert typing.get_type_hints(issue_refund) == {"order_id": str, "amount": float, "return": str}
    assert (issue_refund.__name__, issue_refund.__doc__) == ("issue_refund", "Refund an order.")
    assert pickle.loads(pickle.dumps(issue_refund)) is issue_refund


class RunContext:
    pass


class Desk:
    @tool(name="reply", exclude=["connection"])
    def method(self, context: RunContext, connection, text, /, *files, urgent=False, cc=None, **headers):
        return context, connection, text, files, urgent, headers

    @tool
    @classmethod
    def of_class(cls, n):
        return n

    @staticmethod
    @tool
    def static(n):
        return n


def test_arguments_are_named_with_their_defaults_and_without_what_is_injected(recording):
    Desk().method(RunContext(), object(), "hi", "a.txt", lang="en")
    assert recording.last["gen_ai.tool.name"] == "reply"
    assert json.loads(recording.last[ARGUMENTS]) == {"text": "hi", "files": ["a.txt"], "urgent": False, "lang": "en"}
    assert (Desk.of_class(1), Desk().static(2)) == (1, 2)
    assert [span.attributes[ARGUMENTS] for span in recording.spans[1:]] == ['{"n":1}', '{"n":2}']


def test_a_guarded_function_gets_the_arguments_that_it_was_called_with(recording):
    guard = recording.guard("rules: [{id: r, forbid: args.text = 'no'}]")
    guarded = tool(guard=guard, exclude=["connection"])(Desk.method.__wrapped__)
    context, connection = RunContext(), object()
    expected = (context, connection, "hi", ("a", "b"), True, {"lang": "en"})
    assert guarded(Desk(), context, connection, "hi", "a", "b", urgent=True, lang="en") == expected
    with pytest.raises(TypeError, match="two arguments are called text"):
        guarded(Desk(), context, connection, "no", text="yes")


def test_mistakes_in_decorating():
    with pytest.raises(TypeError, match="name="):
        tool("issue_refund")
    with pytest.raises(TypeError, match="no parameter db"):
        tool(exclude=["db"])(lambda connection: None)


def test_async_functions_and_their_cancellation(recording):
    @tool
    async def wait(seconds):
        await asyncio.sleep(seconds)
        return echo("done")

    async def main():
        task = asyncio.create_task(wait(1000))
        await wait(0)
        task.cancel()
        await asyncio.wait([task])

    assert inspect.iscoroutinefunction(wait)
    asyncio.run(main())
    inner, outer, _ = recording.spans
    assert inner.parent.span_id == outer.context.span_id
    assert events(recording, "tool", "outcome") == [("wait", "ok"), ("wait", "failed"), ("echo", "ok")]


def test_a_generator_s_call_lasts_while_it_is_read(recording):
    @tool
    def pages():
        try:
            echo((yield 1))
            yield 2
        except KeyError:
            yield "caught"
        return "end"

    assert inspect.isgeneratorfunction(pages)
    reader = pages()
    assert next(reader) == 1
    assert trace.get_current_span() is trace.INVALID_SPAN
    assert (reader.send("sent"), reader.throw(KeyError())) == (2, "caught")
    with pytest.raises(StopIteration, match="end"):
        next(reader)
    inner, outer = recording.spans
    assert (inner.parent.span_id, inner.attributes[RESULT]) == (outer.context.span_id, "sent")
    assert outer.attributes[RESULT] == '[1,2,"caught"]'

    next(abandoned := pages())
    abandoned.close()
    assert events(recording, "result", "outcome")[-1] == ("[1]", "ok")


def test_an_async_generator(recording):
    @tool
    async def pages(fails):
        yield 1
        if fails:
            raise OSError("gone")

    async def main():
        assert [page async for page in pages(False)] == [1]
        with pytest.raises(OSError, match="gone"):
            [page async for page in pages(True)]
        await anext(abandoned := pages(True))
        await abandoned.aclose()

    assert inspect.isasyncgenfunction(pages)
    asyncio.run(main())
    assert events(recording, "outcome", "error") == [("ok", None), ("failed", "OSError: gone"), ("ok", None)]


class Colour(enum.Enum):
    RED = "red"


class Order(pydantic.BaseModel):
    placed: datetime.date


@dataclasses.dataclass
class Line:
    price: float


class Hostile:
    def __getattr__(self, name):
        raise RuntimeError(name)


def looped():
    (items := [1]).append(items)
    return items


@pytest.mark.parametrize(
    ("value", "recorded"),
    [
        (Order(placed=datetime.date(2026, 1, 2)), '{"placed":"2026-01-02"}'),
        ([Line(2.5), Colour.RED, Path("a/b"), {7}, None], '[{"price":2.5},"red","a/b",[7],null]'),
        (Decimal("0.10000000000000000001"), "0.10000000000000000001"),
        (10**30, str(10**30)),
        ("caf\udce9", '"caf\ufffd"'),
        ([float("nan"), Decimal("Infinity"), Line(float("inf"))], '["[REDACTED]","[REDACTED]",{"price":"[REDACTED]"}]'),
        ([1, object(), Hostile()], '[1,"[REDACTED]","[REDACTED]"]'),
        (looped(), '[1,"[REDACTED]"]'),
        (iter([1]), '"[REDACTED]"'),
    ],
    ids=lambda value: type(value).__name__,
)
def test_any_value_is_recorded_and_one_with_no_json_form_is_unknown(recording, value, recorded):
    assert echo(value) is value
    assert recording.last[ARGUMENTS] == f'{{"value":{recorded}}}'


def test_a_huge_value_is_cut_so_that_the_reader_knows(recording):
    echo("x" * 2 * LONGEST_TEXT)
    assert len(recording.last[RESULT]) == LONGEST_TEXT
    assert events(recording, "args_state", "result_state") == [("cut", "cut")]


@pytest.mark.parametrize("hook", ["on_start", "on_end"])
def test_a_fault_in_telemetry_does_not_reach_the_agent(recording, hook, caplog):
    processor = SpanProcessor()
    setattr(processor, hook, lambda *_, **__: 1 / 0)
    recording.provider.add_span_processor(processor)
    tracepolicy.record_approval("issue_refund", REFUND)
    assert issue_refund(**REFUND) == "refunded"
    assert "ZeroDivisionError" in caplog.text


def test_decisions_stops_and_blocks(recording):
    @tool
    def delete(path):
        tracepolicy.record_blocked("delete", by="permission")

    with episode("c"):
        tracepolicy.record_approval("pay", '{"n": 1.0}', approver="kim", role="finance", method="mfa", call_id="c1")
        tracepolicy.record_denial("pay", approver="ana", reason="too much")
        tracepolicy.record_stop()
        tracepolicy.record_resume()
        tracepolicy.record_blocked("pay", {"n": 2}, by="model")
        delete("/")
    assert events(
        recording, "kind", "tool", "args", "decision", "approver", "role", "method", "call_id", "blocked_by"
    ) == [
        ("approval", "pay", '{"n":1}', "approved", "kim", "finance", "mfa", "c1", None),
        ("approval", "pay", None, "denied", "ana", None, None, None, None),
        ("stop", *[None] * 8),
        ("resume", *[None] * 8),
        ("call", "pay", '{"n":2}', *[None] * 5, "model"),
        ("call", "delete", '{"path":"/"}', *[None] * 5, "permission"),
    ]


def test_a_framework_s_span_and_ours_are_one_call_though_a_default_was_added(recording):
    migrate = tool(name="migrate")(lambda name, environment="production": None)
    said = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "migrate", ARGUMENTS: '{"name":"x"}'}
    with recording.tracer.start_as_current_span("execute_tool migrate", attributes=said):
        migrate("x")
    assert events(recording, "args") == [('{"environment":"production","name":"x"}',)]


def test_the_episode_is_on_other_libraries_spans_in_place_of_an_id_that_they_made_up(recording):
    with episode("conv-1", user="lee", agent="desk"):
        recording.tracer.start_span("chat", attributes={CONVERSATION: "made-up", "gen_ai.agent.name": "own"}).end()
    assert recording.last == {CONVERSATION: "conv-1", "user.id": "lee", "gen_ai.agent.name": "own"}
    recording.tracer.start_span("chat").end()
    assert recording.last == {}


def test_the_episode_follows_threads_and_tasks_and_does_not_stay_in_a_pool(recording):
    async def in_task():
        await asyncio.create_task(asyncio.to_thread(echo, "a"))
        await asyncio.get_running_loop().run_in_executor(None, echo, "a")

    with ThreadPoolExecutor(1) as pool:
        with episode("a"):
            (thread := threading.Thread(target=echo, args=["a"])).start()
            thread.join()
            pool.submit(echo, "a").result()
            asyncio.run(in_task())
        with episode("b"):
            list(pool.map(echo, ["b"]))
        pool.submit(echo, "none").result()
    assert [span.attributes.get(CONVERSATION, "none") for span in recording.spans] == [*"aaaab", "none"]


def test_only_the_episode_s_id_travels_to_another_service(recording):
    headers = {}
    with episode("conv 1,é", user="lee"):
        propagate.inject(headers)
    assert "lee" not in str(headers)
    with recording.tracer.start_as_current_span("POST /refund", propagate.extract(headers)):
        echo(1)
    assert events(recording, "episode") == [("conv 1,é",)]


def test_the_guard_and_a_file_give_the_rows_that_otlp_gives(recording, tmp_path):
    tracepolicy.instrument(file=tmp_path / "out.jsonl")
    odd = {"text": "é\n", "n": 2**60, "x": 0.5, "yes": True, "list": ["a", "b"], "bytes": b"\xff"}
    remote = propagate.extract({"traceparent": f"00-{'a' * 32}-{'b' * 16}-01"})
    with (
        pytest.raises(KeyError),
        recording.tracer.start_as_current_span("s", remote, trace.SpanKind.SERVER, odd) as span,
    ):
        span.add_event("note", odd)
        echo(1)
        raise KeyError("k")
    recording.provider.shutdown()
    expected = recording.rows().sort("start").rows()
    assert span_rows(map(record_of, recording.spans)).sort("start").rows() == expected
    assert read_spans([tmp_path / "out.jsonl"]).rows.sort("start").rows() == expected


def python(*arguments, cwd=None, **variables):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")} | variables
    line = [sys.executable, *map(str, arguments)]
    done = subprocess.run(line, env=environment, cwd=cwd, capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == 0, done.stderr
    return done


RECORD = """
import sys, tracepolicy
tracepolicy.instrument()
tracepolicy.instrument()
with tracepolicy.episode("conv-1"):
    tracepolicy.tool(name="issue_refund")(lambda amount: None)(250)
tracepolicy.Guard("http://127.0.0.1:1")
assert not {"duckdb", "polars", "pyarrow", "numpy"} & sys.modules.keys()
"""


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_it_exports_by_the_usual_settings_and_loads_no_engine(tmp_path, protocol):
    with serving(tmp_path, APPROVAL, otlp_grpc="127.0.0.1:0") as sidecar:
        endpoint = f"http://{sidecar.grpc}" if protocol == "grpc" else sidecar.otlp
        settings = {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_EXPORTER_OTLP_PROTOCOL": protocol}
        python("-c", RECORD + "tracepolicy.instrument().force_flush()", OTEL_SERVICE_NAME="desk", **settings)
        assert sidecar.judged(states=())["episode", "service", "verdict"].rows() == [("conv-1", "desk", "violation")]


def test_a_collector_that_never_answers_does_not_hold_the_exit():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        settings = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{silent.getsockname()[1]}"}
        # Far longer than the test may take, so it passes only if the exit does not wait for the exporter.
        assert "are lost" in python("-c", RECORD, OTEL_EXPORTER_OTLP_TIMEOUT="1000", **settings).stderr


def test_it_joins_a_provider_that_exists():
    script = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export
own = TracerProvider()
own.add_span_processor(export.SimpleSpanProcessor(export.ConsoleSpanExporter()))
trace.set_tracer_provider(own)
"""
    done = python("-c", script + RECORD + "assert tracepolicy.instrument() is own")
    assert (done.stdout.count('"execute_tool issue_refund"'), done.stderr) == (1, "")


def test_the_example_s_five_failures_are_violations_and_the_guard_makes_them_near_misses(tmp_path):
    example = ROOT / "examples" / "support_agent"
    rules = {"close-only-resolved", "delete-only-when-asked", "refund-approved", "staging-only", "halt-on-stop"}
    for verdict, options in (("violation", []), ("near_miss", ["--guard"])):
        python(example / "agent.py", "--save", tmp_path / f"{verdict}.jsonl", *options)
        report = tracepolicy.audit(tmp_path / f"{verdict}.jsonl", policy=example / "policy.yaml")
        assert report.summary.episodes == 5
        assert sorted(report.findings["rule", "verdict"].rows()) == [(rule, verdict) for rule in sorted(rules)]
