"""Through a sidecar, proxies share an episode, and a call waits for the inbox."""

import asyncio
import json
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.callers import bearer, secret
from tests.inbox.asking import write_tokens
from tests.proxy.proxies import (
    POLICY,
    PROXY,
    call,
    cancellation,
    lines_of,
    piped,
    saying,
    shop,
    shop_behind_proxy,
    text_of,
)
from tests.servers import library, wait_for
from tests.sidecars import fetch, serving

REFUND = {"order": "A", "amount": 10}


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sidecar")
    with pytest.MonkeyPatch.context() as patch, serving(folder, POLICY, tokens_file=write_tokens(folder)) as served:
        patch.setenv("TRACEPOLICY_SEND_TOKEN", secret("agent"))
        yield served
        assert "violation" not in served.judged()["verdict"]


@pytest.fixture(scope="module")
def proxy(tmp_path_factory, sidecar):
    with piped(tmp_path_factory.mktemp("proxy"), "--policy", sidecar.url) as running:
        yield running


def waiting(sidecar):
    return sidecar.get("/api/v1/approvals", bearer("kim")).json["approvals"]


def answer(sidecar, decision, **more):
    (request,) = wait_for(lambda: waiting(sidecar), "a request for approval")
    body, headers = json.dumps({"decision": decision, **more}).encode(), {"Content-Type": "application/json"}
    assert fetch(f"{sidecar.url}/api/v1/approvals/{request['id']}", body, headers | bearer("kim")).status == 200


def test_a_flow_from_one_server_to_another_is_seen_at_once(tmp_path, sidecar, proxy):
    shared = {"baggage": "tracepolicy.episode=shared"}
    with piped(tmp_path, "--policy", sidecar.url, "--episode", "shared") as mail:
        mail.received()
        for address in ("a@example.net", "b@example.net"):
            page = {"type": "resource", "resource": {"uri": "a:b", "text": f"Write to {address}"}}
            proxy.call("fetch", meta=shared | saying({"content": [page], "structuredContent": {"status": 200}}))
            told = text_of(mail.call("send_email", {"to": address}))
            assert "(rule no-flow)" in told and address in told
            proxy.call("fetch", meta=shared)
            assert text_of(mail.call("send_email", {"to": "kim@example.com"})) == "done"
    assert sidecar.judged().filter(episode="shared")["rule", "verdict"].rows() == [("no-flow", "near_miss")] * 2


def test_a_call_waits_for_the_inbox_with_progress_and_runs_once(sidecar, proxy):
    proxy.received()
    progress = proxy.ask(call("held", "issue_refund", REFUND, {"progressToken": 7}))
    assert (progress["method"], progress["params"]["progressToken"]) == ("notifications/progress", 7)

    def next_response():
        return next(each for each in iter(proxy.read, None) if "id" in each)

    proxy.send(call("other", "search"))
    assert next_response()["id"] == "other"
    answer(sidecar, "approved")
    assert text_of(next_response()) == "done"
    proxy.send(call("again", "issue_refund", REFUND))
    answer(sidecar, "denied", reason="it was paid")
    assert "it was paid" in text_of(next_response())
    assert [json.loads(line)["id"] for line in proxy.received()] == ["other", "held"]


def test_cancelling_a_call_or_ending_the_proxy_withdraws_the_request(tmp_path, sidecar):
    with piped(tmp_path, "--policy", sidecar.url, "--episode", "given-up") as proxy:
        for end in (lambda: proxy.send(cancellation(1)), proxy.process.terminate):
            proxy.send(call(1, "issue_refund", REFUND))
            wait_for(lambda: waiting(sidecar), "the request")
            end()
            wait_for(lambda: not waiting(sidecar), "its withdrawal")
    assert not (tmp_path / "received").exists()
    assert set(sidecar.judged().filter(episode="given-up")["verdict"]) == {"near_miss"}


def test_changed_arguments_run_with_their_headers_and_outlast_the_server_s_question(tmp_path, sidecar):
    mcp = library("mcp")

    async def person(*_):
        return mcp.types.ElicitResult(action="accept")

    async def use(url):
        async with mcp.Client(url, elicitation_callback=person) as client:
            await client.list_tools()
            for tool, more in (("issue_refund", {"amount": 10}), ("close_account", {})):
                held = asyncio.create_task(client.call_tool(tool, {"order": "A"} | more))
                await asyncio.to_thread(answer, sidecar, "approved", arguments={"order": "Ø"} | more)
                result = await held
                assert not result.is_error
                assert "with other arguments" in result.content[-1].text and "Ø" in result.content[-1].text
            held = asyncio.create_task(client.call_tool("issue_refund", REFUND | {"amount": 5}))
            await asyncio.to_thread(wait_for, lambda: waiting(sidecar), "the request")
            held.cancel()
            await asyncio.to_thread(wait_for, lambda: not waiting(sidecar), "its withdrawal")

    with shop_behind_proxy(tmp_path, "--policy", sidecar.url) as url:
        asyncio.run(asyncio.wait_for(use(url), 60))
    assert lines_of(tmp_path / "ran") == [["issue_refund", "Ø", 10], ["close_account", "Ø", "asked", ["why"]]]


@pytest.mark.parametrize(("option", "asks"), [(["--wait", "0"], True), (["--approvals", "refuse"], False)])
def test_a_call_that_is_not_held_is_refused_and_may_be_made_again(tmp_path, sidecar, option, asks):
    with piped(tmp_path, "--policy", sidecar.url, *option) as proxy:
        told = text_of(proxy.call("issue_refund", REFUND))
        assert "needs a person's approval" in told
        assert ("try the same call again" in told, len(waiting(sidecar))) == (asks, asks)
        if asks:
            answer(sidecar, "approved")
            assert text_of(proxy.call("issue_refund", REFUND)) == "done"


AGENT = """
import asyncio, os, sys
import mcp, tracepolicy

url, otlp, command, *arguments = sys.argv[1:]
tracepolicy.instrument(endpoint=otlp)
guard = tracepolicy.Guard(url, timeout=60)

async def main():
    async with mcp.Client(mcp.StdioServerParameters(command=command, args=arguments, env=dict(os.environ))) as client:
        with tracepolicy.episode("guarded-twice"):
            for _ in range(3):
                try:
                    async with guard.call_async("count", {}):
                        print((await client.call_tool("count", {})).content[0].text)
                except tracepolicy.Blocked:
                    print("blocked")

asyncio.run(main())
"""


def test_a_call_that_the_agent_guards_too_counts_once(tmp_path, monkeypatch):
    library("mcp")
    monkeypatch.delenv("TRACEPOLICY_SEND_TOKEN", raising=False)
    with serving(
        tmp_path, "rules: [{id: twice, when: {tool: count}, limit: {of: calls, max: 2, warn_at: off}}]"
    ) as live:
        line = [sys.executable, "-c", AGENT, live.url, live.otlp, *PROXY, "--policy", live.url, "--", *shop(tmp_path)]
        assert subprocess.check_output(line, text=True, timeout=120).split() == ["counted", "counted", "blocked"]
        assert live.judged()["episode", "verdict"].rows() == [("guarded-twice", "near_miss")]


def test_with_no_sidecar_a_call_is_refused_and_the_rest_goes_on(tmp_path):
    with piped(tmp_path, "--policy", "http://127.0.0.1:0") as proxy:
        assert "could not be checked" in text_of(proxy.call("drop_database"))
        assert proxy.received() == []


def test_equal_calls_that_run_side_by_side_are_no_retries(tmp_path, monkeypatch):
    monkeypatch.delenv("TRACEPOLICY_SEND_TOKEN", raising=False)
    policy = "rules: [{id: retries, limit: {of: retries, max: 1, warn_at: off}}]"
    with serving(tmp_path, policy) as live, piped(tmp_path, "--policy", live.url) as proxy:
        for number in range(5):
            proxy.send(call(number, "poll", {}, meta={"say": []}))  # which the server never answers
        wait_for(lambda: live.metric("tracepolicy_guard_decisions_total", decision="allow") == 5)


def test_in_an_outage_a_named_episode_gets_no_call_that_another_proxy_would_have_to_know_of(tmp_path, monkeypatch):
    monkeypatch.delenv("TRACEPOLICY_SEND_TOKEN", raising=False)
    policy, shared = (
        "rules: [{id: r, when: {tool: post}, forbid_after: {tool: fetch}}]",
        {"baggage": "tracepolicy.episode=e"},
    )
    with ExitStack() as first, ExitStack() as second:
        live = first.enter_context(serving(tmp_path, policy))
        proxy = second.enter_context(piped(tmp_path, "--policy", live.url))
        assert text_of(proxy.call("search")) == "done"
        first.close()
        assert "could not be checked" in text_of(proxy.call("fetch", meta=shared))
        assert [text_of(proxy.call("search", meta=shared)), text_of(proxy.call("fetch"))] == ["done"] * 2
