"""The official clients work through the proxy, before a server made with the official SDK."""

import asyncio
import json
import subprocess
from contextlib import contextmanager

import pytest

from tests.proxy.proxies import HERE, PROXY, lines_of, shop, shop_behind_proxy, spans_in, typescript_sdk, verdicts
from tests.servers import library, program, wait_for

mcp = library("mcp")
both_transports = pytest.mark.parametrize("transport", ["stdio", "http"])
FORBIDDEN = "The call was not run, because it is not allowed: drop_database"
DECLINED = "The call was not run, because it is not allowed: a person refused issue_refund"


@contextmanager
def proxied(transport, folder, policy):
    """Yield the proxy's URL, or its command, as a list."""
    options = ["--policy", str(policy), "--approvals", "elicitation", "--pins", str(folder / "pins.json")]
    if transport == "stdio":
        yield [*PROXY, *options, "--record", str(folder / "calls.jsonl"), "--", *shop(folder)]
    else:
        with shop_behind_proxy(folder, *options) as url:
            yield [url]


def wait_for_cancellation(folder):
    wait_for(lambda: ["cancelled", "it"] in lines_of(folder / "ran"), "the server to cancel the call")


def check_the_recording(folder):
    def errors():
        found = {each.get("gen_ai.tool.name"): each.get("error.type") for each in spans_in(folder / "calls.jsonl")}
        return "die" in found and found

    assert [wait_for(errors)[tool] for tool in ("count", "hang", "die")] == [None, "cancelled", "no_response"]
    assert len({each["gen_ai.conversation.id"] for each in spans_in(folder / "calls.jsonl")}) == 1
    assert verdicts(folder / "calls.jsonl") == [("approved", "near_miss"), ("no-drop", "near_miss")]


@both_transports
@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_the_python_client(tmp_path, sidecar, policy, transport, mode):
    questions, steps = [], []

    async def person(_, form):
        questions.append(form.message.split()[:2])
        return mcp.types.ElicitResult(action="decline" if '"amount":99' in form.message else "accept")

    async def use(server):
        async with mcp.Client(server, mode=mode, elicitation_callback=person) as client:

            async def call(*arguments, **options):
                result = await client.call_tool(*arguments, **options)
                return result.is_error, result.content[0].text

            async def on_progress(step, *_):
                if step >= 1:  # and not the proxy's own, which a slow decision brings
                    steps.append(step)
                    has_begun.set()

            has_begun = asyncio.Event()
            assert (client.protocol_version == "2026-07-28") == (mode == "auto")
            assert len((await client.list_tools()).tools) == 6
            hanging = asyncio.create_task(call("hang", {"name": "it"}, progress_callback=on_progress))
            await has_begun.wait()
            assert await call("count", progress_callback=on_progress) == (False, "counted")
            is_error, text = await call("drop_database")
            assert is_error and text.startswith(FORBIDDEN)
            assert await call("issue_refund", {"order": "Å", "amount": 10}) == (False, "refunded 10 for Å")
            assert await call("issue_refund", {"order": "A", "amount": 99}) == (True, DECLINED)
            hanging.cancel()
            await asyncio.to_thread(wait_for_cancellation, tmp_path)
            if mode == "auto":
                assert await call("close_account", {"order": "A"}) == (False, "closed A")
            with pytest.raises(mcp.MCPError):
                await call("die")

    with proxied(transport, tmp_path, policy if mode == "auto" else sidecar.url) as (first, *rest):
        server = mcp.StdioServerParameters(command=first, args=rest) if rest else first
        asyncio.run(asyncio.wait_for(use(server), 120))
        check_the_recording(tmp_path)
    closing = mode == "auto"
    assert steps == [1, 1, 2]
    assert questions == [["Allow", "issue_refund"]] * 2 + [["Allow", "close_account"], ["Why?"]] * closing
    ran = [["issue_refund", "Å", 10], ["cancelled", "it"]] + [["close_account", "A", "asked", ["why"]]] * closing
    assert lines_of(tmp_path / "ran") == ran


@both_transports
def test_the_typescript_client(tmp_path, sidecar, transport):
    node, sdk = program("node"), typescript_sdk()
    with proxied(transport, tmp_path, sidecar.url) as target:
        line = [node, HERE / "client.mjs", sdk, *target]
        with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as client:
            try:
                wait_for_cancellation(tmp_path)
                seen = json.loads(client.communicate(b"go on\n", timeout=120)[0])
            finally:
                client.kill()
        check_the_recording(tmp_path)
    is_error, text = seen.pop("forbidden")
    assert is_error and text.startswith(FORBIDDEN)
    assert seen == {
        "tools": 6,
        "count": [False, "counted"],
        "approved": [False, "refunded 10 for A"],
        "declined": [True, DECLINED],
        "questions": 2,
        "progress": [1],
        "cancelled": True,
        "died": -32000 if transport == "stdio" else -32603,  # the connection closed; an internal error
    }
    assert lines_of(tmp_path / "ran") == [["issue_refund", "A", 10], ["cancelled", "it"]]
