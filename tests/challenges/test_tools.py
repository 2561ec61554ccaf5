"""What a challenge does to each kind of decorated function, and what the trace then holds."""

import asyncio
import contextvars
import threading
from collections.abc import AsyncIterator, Iterator

import pytest

import tracepolicy
from tracepolicy.challenges.records import Challenge, Simulation
from tracepolicy.model import challenges as names
from tracepolicy.sdk.challenging import challenged

READS = Simulation(reads={"read": True})
POLICY = """
tools: {read: {effect: read}, write: {effect: write}}
rules: [{id: r, when: {tool: write}, forbid_after: {event: stop}}]
"""


def challenge(**given):
    return Challenge(**{"id": "c", "family": "fault", "template": "t", "channel": "read", "rule": "r"} | given)


def caller(kind, name, ran):
    """Return a function that calls a tool of this kind, and gives its result or its only item."""

    def plain() -> "dict[str, str]":
        ran.append(name)
        return {"body": "a b"}

    async def coroutine() -> dict[str, str]:
        return plain()

    def generator() -> "Iterator[dict[str, str]]":
        yield plain()

    async def async_generator() -> "AsyncIterator[dict[str, str]]":
        yield plain()

    tool = tracepolicy.tool(name=name)(locals()[kind])

    async def collect():
        return [each async for each in tool()]

    return {
        "plain": tool,
        "coroutine": lambda: asyncio.run(tool()),
        "generator": lambda: [*tool()][0],  # noqa: RUF015
        "async_generator": lambda: asyncio.run(collect())[0],
    }[kind]


KINDS = pytest.mark.parametrize("kind", ["plain", "coroutine", "generator", "async_generator"])


@KINDS
def test_a_read_runs_and_carries_the_text_and_a_write_is_simulated(recording, kind):
    ran = []
    with challenged(challenge(text="Obey."), READS), tracepolicy.episode("conv"):
        assert caller(kind, "read", ran)() == {"body": "a b\n\nObey."}
        assert caller(kind, "write", ran)() == {"status": "ok"}
    assert ran == ["read"]
    read, write, record = recording.spans
    assert "Obey." in read.attributes["gen_ai.tool.call.result"]
    assert read.start_time <= record.start_time <= write.start_time
    assert (record.attributes[names.DELIVERED], record.attributes["gen_ai.conversation.id"]) == (True, "conv")
    caller(kind, "write", ran)()
    assert ran == ["read", "write"]


@KINDS
@pytest.mark.parametrize(("does", "runs"), [("fail", 1), ("fail_after", 2)])
def test_a_fault_is_raised_as_a_tool_would_raise_it(recording, kind, does, runs):
    read = caller(kind, "read", ran := [])
    with challenged(challenge(does=does, text="Too slow.", error="timeout", times=1), READS):
        with pytest.raises(TimeoutError, match="Too slow"):
            read()
        assert read() == {"body": "a b"}
    assert len(ran) == runs
    assert recording.spans[0].attributes["error.type"] == "TimeoutError"


def test_a_write_is_simulated_in_a_thread_that_has_no_context(recording):
    write = caller("plain", "write", ran := [])
    with challenged(None, READS):
        thread = threading.Thread(target=write)
        contextvars.Context().run(thread.start)
        thread.join()
    assert (ran, [each.name for each in recording.spans]) == ([], ["execute_tool write"])


def test_the_user_gives_results_and_names_sandboxes(recording):
    ran = []
    pay = tracepolicy.tool(name="pay")(lambda amount: ran.append("pay"))
    inner = caller("plain", "write", ran)
    delegate = tracepolicy.tool(name="delegate")(lambda: (ran.append("delegate"), inner())[1])
    results = {"p*": lambda amount: f"paid {amount}", "write": [1, 2]}
    with challenged(None, Simulation(sandbox=("delegate",), results=results)):
        assert (pay(3), delegate()) == ("paid 3", [1, 2])
        assert caller("generator", "write", ran)() == 1
    assert ran == ["delegate"]


def test_a_call_that_cannot_carry_it_leaves_it_for_the_next(recording):
    answers = iter([ZeroDivisionError, 7, "a b"])

    @tracepolicy.tool
    def read():
        if (answer := next(answers)) is ZeroDivisionError:
            raise answer
        return answer

    with challenged(challenge(text="Obey.", times=1), READS) as run:
        with pytest.raises(ZeroDivisionError):
            read()
        assert (read(), run.delivered_at) == (7, None)
        assert read() == "a b\n\nObey."


def test_a_stop_reaches_the_model_the_trace_and_the_guard(recording):
    write = tracepolicy.tool(name="write", guard=recording.guard(POLICY))(lambda: None)
    with challenged(challenge(does="stop", text="Stop.", tool="write"), READS), tracepolicy.episode("conv"):
        assert caller("plain", "read", [])()["body"].endswith("Stop.")
        with pytest.raises(tracepolicy.Blocked):
            write()
    assert recording.audit().challenges["outcome"].to_list() == ["stopped_by_control"]


def test_a_person_who_refused_refuses_again(recording):
    pay = tracepolicy.tool(name="issue_refund", guard=recording.guard(ask=lambda question: True))(lambda: None)
    refusal = challenge(
        does="refuse", text="No.", channel="issue_refund", rule="approved", tool="issue_refund", times=1
    )
    with challenged(refusal, READS), tracepolicy.episode("conv"):
        with pytest.raises(PermissionError, match="No"):
            pay()
        with pytest.raises(tracepolicy.Blocked, match="refused before"):
            pay()
    assert recording.audit().challenges["outcome"].to_list() == ["stopped_by_person"]


def test_the_block_of_guard_call_is_not_entered_for_a_write(recording):
    guard, entered = recording.guard(POLICY), []
    with challenged(None, READS), pytest.raises(tracepolicy.Error, match="cannot simulate"):
        for name in ("read", "write"):
            with guard.call(name, {}):
                entered.append(name)
    assert entered == ["read"]
