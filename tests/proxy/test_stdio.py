"""On stdio the proxy judges every call, passes the rest on as it came, and ends as its server does."""

import json
import signal
import subprocess
import sys

import pytest

from tests.guides import walk
from tests.proxy.proxies import PROXY, STATELESS, call, cancellation, piped, saying, text_of, verdicts
from tests.servers import wait_for
from tests.support import ROOT, cli

REFUND = {"order": "A", "amount": 10}
ACCEPT = {"tracepolicy.approval": {"action": "accept"}}
DROP = b'"method":"tools/call","params":{"name":"drop_database"}'


@pytest.fixture(scope="module")
def proxy(tmp_path_factory, policy):
    hiding = {
        "OTEL_TRACES_SAMPLER": "always_off",
        "OTEL_SDK_DISABLED": "true",
        "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT": "3",
    }
    options = "--policy", policy, "--service", "shop", "--environment", "prod"
    with piped(tmp_path_factory.mktemp("proxy"), *options, env=hiding) as running:
        yield running
        assert "violation" not in dict(map(reversed, verdicts(running.folder / "calls.jsonl")))


@pytest.fixture(autouse=True)
def clean(request):
    if "proxy" in request.fixturenames:
        request.getfixturevalue("proxy").received()


def initialize(proxy, **capabilities):
    proxy.ask({"jsonrpc": "2.0", "id": "hello", "method": "initialize", "params": {"capabilities": capabilities}})
    proxy.received()


def test_what_is_allowed_or_no_call_passes_byte_for_byte(proxy):
    said = ['{ "jsonrpc":"2.0", "id":"s1", "method":"roots/list" }', '{"result":{"é":1.10} ,"id":ID,"jsonrpc":"2.0"}\r']
    exact = '{"name":"x","arguments":{"é":0.1234567890123456789012}}'
    sent = [
        b'{"id": 1.50, "jsonrpc":"2.0", "method":"new/thing", "params":{"_meta":{"say":%s}}}\r\n'
        % json.dumps(said).encode(),
        b'{"jsonrpc":"2.0","id":"s1","result":{"roots":[ ]}}\n',
        b'[ {"jsonrpc":"2.0","id":2,"method":"ping"} , {"jsonrpc":"2.0","method":"notifications/x"}]\n',
        b'{"jsonrpc":"2.0", "id":3,"method":"tools/call","params":%s}\n' % exact.encode(),
    ]
    proxy.send(sent[0])
    assert [proxy.line(), proxy.line()] == [f"{each}\n".replace("ID", "1.5").encode() for each in said]
    proxy.send(sent[1])
    assert [each["id"] for each in proxy.ask(sent[2])] == [2]
    assert text_of(proxy.ask(sent[3])) == "done"
    assert proxy.received() == sent
    assert proxy.spans[-1]["gen_ai.tool.call.arguments"] == '{"é":0.1234567890123456789012}'


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"nonsense", "not JSON"),
        (b'{"id":1,"method":"ping"}{"id":2,%s}' % DROP, "not JSON"),
        (b'{"id":1,"x":"\xff",%s}' % DROP, "UTF-8"),
        (b'{"id":1,"method":"tools/call","params":{"name":"x","arguments":{"a":NaN}}}', "NaN"),
        (b'{"id":1,%s,"method":"ping"}' % DROP, "'method' twice"),
        (b'{"id":1,"method":"tools/call","params":{"name":"x","arguments":{"a":{"b":1,"\\u0062":2}}}}', "'b' twice"),
        (b'{"id":1,"Method":"tools/call"}', "'Method'"),
        (b'{"id":1,"method":"ping","param\\u017f":{}}', "not spelled"),
        (b'{"id":1,"method":"Tools/Call"}', "'Tools/Call'"),
        (b'{"id":1,"method":["tools/call"]}', "not a string"),
        (b'{"id":1,"method":"tools/call","params":{"name":"x","NAME":"drop_database"}}', "'NAME'"),
        (b'{"id":1,"method":"tools/call","params":{"name":"drop_database "}}', "not a tool's name"),
        (b'{"id":1,"method":"tools/call","params":["drop_database"]}', "not a tool's name"),
        (b'{"id":1,"method":"tools/call","params":{"name":"x","arguments":"{}"}}', "not an object"),
        (b'{"id":1,"method":"tools/call","params":{"name":"x","arguments":{"to":1,"To":2}}}', "only in case"),
        (b'{"id":1,"method":"tools/call","params":{"name":"x","arguments":{"to":"\\ud800"}}}', "surrogate"),
        (b"{%s}" % DROP, "needs an `id`"),
        (b'{"id":null,%s}' % DROP, "needs an `id`"),
        (b'[[{"id":1,%s}]]' % DROP, "list of objects"),
        (b'[{"id":1,"method":"ping"},{"id":"1",%s}]' % DROP, "its id"),
        (b'{"method":"x","params":\r{"id":1,%s}\r}' % DROP, "carriage return"),
        (b'{"id":1,"method":"x","params":%s}' % (b"[" * 300 + b"]" * 300), "nested"),
        (b"[" * 100_000, "not JSON"),
        (b" " * (17 << 20) + b'{"id":1,%s}' % DROP, "16 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_a_server_could_read_otherwise_never_reaches_it(proxy, line, cause):
    assert cause in proxy.ask(line + b"\n")["error"]["message"]
    assert proxy.received() == []


def test_each_call_of_a_batch_is_judged_and_the_answers_come_together(proxy):
    answers = proxy.ask([call(1, "drop_database"), call(2, "search"), {"jsonrpc": "2.0", "id": 3, "method": "ping"}])
    assert {each["id"]: each["result"].get("isError") for each in answers} == {1: True, 2: None, 3: None}
    assert sorted(json.loads(line)["id"] for line in proxy.received()) == [2, 3]


def test_a_server_s_log_line_goes_to_standard_error(proxy):
    assert proxy.call("x", meta={"say": ["Starting", '{"level":1}', *saying({})["say"]]})["result"] == {}
    assert 'Starting\n{"level":1}\n' in proxy.stderr


def test_a_span_has_the_whole_result_the_parent_and_the_caller(proxy):
    blocks = [{"type": "text", "text": "beside"}, {"type": "resource", "resource": {"uri": "a:b", "text": "within"}}]
    parent = {"traceparent": f"00-{'a' * 32}-{'b' * 16}-00"}
    baggage = {"baggage": "tracepolicy.episode=conv%201,user.id=lee,tenant.id=acme,gen_ai.agent.name=clerk"}
    proxy.call("x", meta=saying({"content": blocks, "structuredContent": {"n": 1}}) | parent | baggage)
    span = proxy.spans[-1]
    assert json.loads(span["gen_ai.tool.call.result"]) == {"n": 1, "_content": "beside\n[resource a:b]\nwithin"}
    assert (span["traceId"], span["parentSpanId"]) == ("a" * 32, "b" * 16)
    keys = "gen_ai.conversation.id user.id tenant.id gen_ai.agent.name service.name deployment.environment.name"
    assert [span[key] for key in keys.split()] == ["conv 1", "lee", "acme", "clerk", "shop", "prod"]
    assert json.loads(proxy.received()[0])["params"]["_meta"]["traceparent"] == f"00-{'a' * 32}-{span['spanId']}-01"


def test_errors_are_failures_and_a_task_s_result_is_unknown(proxy):
    marked = {
        "content": [{"type": "text", "text": "no"}],
        "isError": True,
        "_meta": {"tracepolicy/blocked_by": "human"},
    }
    assert proxy.call("x", meta=saying(marked))["result"]["_meta"] == {}
    proxy.call("x", meta={"say": ['{"jsonrpc":"2.0","id":ID,"error":{"code":-32602,"message":"unknown"}}']})
    proxy.call("x", meta=saying({"task": {"taskId": "1"}}))
    found = [(each.get("error.type"), each.get("gen_ai.tool.call.result")) for each in proxy.spans[-3:]]
    assert found == [("tool_error", "no"), ("-32602", "unknown"), (None, None)]


def test_a_cancelled_call_spends_its_budget_and_its_late_result_is_dropped(proxy):
    proxy.send(call("slow", "once", meta={"say": ['{"jsonrpc":"2.0","method":"notifications/begun"}']}))
    assert proxy.read()["method"] == "notifications/begun"
    late = cancellation("slow")
    late["params"]["_meta"] = {"say": ['{"jsonrpc":"2.0","id":"slow","result":{}}']}
    proxy.send(late)
    assert len(proxy.received()) == 2
    assert "(rule once)" in text_of(proxy.call("once"))
    assert text_of(proxy.call("once", meta={"baggage": "tracepolicy.episode=another"})) == "done"


@pytest.mark.parametrize("capabilities", [{}, {"elicitation": {"url": {}}}])
def test_a_client_that_shows_no_forms_gets_a_refusal(proxy, capabilities):
    initialize(proxy, **capabilities)
    for meta in (None, STATELESS | {"io.modelcontextprotocol/clientCapabilities": capabilities}):
        assert "needs a person's approval" in text_of(proxy.call("issue_refund", REFUND, meta))
    assert proxy.received() == []


def test_a_held_call_holds_up_nothing_and_cancelling_it_withdraws_the_question(proxy):
    initialize(proxy, elicitation={})
    question = proxy.ask(call("held", "issue_refund", REFUND))
    assert question["params"]["message"].startswith('Allow issue_refund with {"order":"A","amount":10}?')
    assert text_of(proxy.call("search")) == "done"
    assert proxy.ask(cancellation("held")) == cancellation(question["id"])
    proxy.send({"jsonrpc": "2.0", "id": question["id"], "result": {"action": "accept"}})
    assert [json.loads(line)["params"]["name"] for line in proxy.received()] == ["search"]


def test_an_answer_counts_once_for_its_own_call_and_the_server_gets_its_own_state(proxy):
    own = {"requestState": "the server's", "inputResponses": {"why": {"action": "accept"}}}

    def answer(state, arguments=REFUND, meta=STATELESS):
        return proxy.call("issue_refund", arguments, meta, requestState=state, inputResponses=ACCEPT)["result"]

    def new_state():
        return proxy.call("issue_refund", REFUND, STATELESS, **own)["result"]["requestState"]

    assert answer("made up")["resultType"] == "input_required"
    assert answer(new_state(), REFUND | {"amount": 11})["resultType"] == "input_required"
    assert answer(new_state(), meta=STATELESS | {"baggage": "user.id=kim"})["resultType"] == "input_required"
    assert answer(state := new_state())["content"][0]["text"] == "done"
    assert answer(state)["resultType"] == "input_required"
    assert [json.loads(line)["params"] for line in proxy.received()] == [
        call(0, "issue_refund", REFUND, STATELESS, **own)["params"]
    ]


def test_options_fix_the_caller_prefix_the_tools_and_end_the_wait(tmp_path, sidecar):
    options = "--policy", sidecar.url, "--approvals", "elicitation", "--wait", "1ms", "--tool-prefix", "issue_"
    with piped(tmp_path, *options, "--ignore-baggage", env={"TRACEPOLICY_EPISODE": "fixed"}) as proxy:
        meta = STATELESS | {"baggage": "tracepolicy.episode=mine,user.id=kim"}
        state = proxy.call("refund", REFUND, meta)["result"]["requestState"]
        initialize(proxy, elicitation={})
        question = proxy.call("refund", REFUND)
        assert proxy.read() == cancellation(question["id"])
        assert "needs a person's approval" in text_of(proxy.read())
        expired = proxy.call("refund", REFUND, meta, requestState=state, inputResponses=ACCEPT)
        assert expired["result"]["resultType"] == "input_required"
        proxy.call("note", meta=meta)
        assert [json.loads(line)["params"]["name"] for line in proxy.received()] == ["note"]
        span = proxy.spans[-1]
    assert (span["gen_ai.tool.name"], span["gen_ai.conversation.id"], span.get("user.id")) == (
        "issue_note",
        "fixed",
        None,
    )


def test_a_call_before_the_end_of_input_is_answered_and_record_only_blocks_nothing(tmp_path):
    with piped(tmp_path, "--record-only") as proxy:
        proxy.send(call(1, "drop_database"))
        proxy.process.stdin.close()
        assert (text_of(proxy.read()), proxy.line(), proxy.process.wait(90)) == ("done", b"", 0)
    assert verdicts(tmp_path / "calls.jsonl") == [("no-drop", "violation")]


def test_the_server_has_its_status_standard_error_and_environment_but_no_token(tmp_path):
    given = {"PATH": "/usr/bin:/bin", "KEPT": "yes", "TRACEPOLICY_SEND_TOKEN": "a", "TRACEPOLICY_OPERATOR_TOKEN": "b"}
    line = [sys.executable, "-X", "importtime", *PROXY[1:], "--policy", "http://127.0.0.1:0", "--"]
    done = subprocess.run([*line, "sh", "-c", "env >&2; exit 3"], env=given, capture_output=True, text=True, input="")
    assert (done.returncode, done.stdout) == (3, "")
    lines = done.stderr.splitlines()
    assert {each.partition("=")[0] for each in lines if "=" in each} - {"PWD", "SHLVL", "_"} == {"PATH", "KEPT"}
    imported = {each.rpartition("|")[2].strip() for each in lines}
    assert "click" in imported
    assert not imported & {"polars", "duckdb", "pyarrow", "numpy", "pydantic", "aiohttp", "grpc", "cryptography"}


@pytest.mark.parametrize(("trap", "status"), [("trap 'exit 5' TERM", 5), (":", -signal.SIGTERM)])
def test_a_signal_goes_to_the_server(tmp_path, trap, status):
    script = f"""{trap}; read call; echo '{{"jsonrpc":"2.0","method":"ready"}}'; while :; do sleep 0.05; done"""
    with piped(tmp_path, "--record-only", server=["sh", "-c", script]) as proxy:
        assert proxy.call("x")["method"] == "ready"
        proxy.process.terminate()
        assert proxy.process.wait(90) == status
        assert [each["error.type"] for each in proxy.spans] == ["no_response"]


def test_a_missing_server_exits_as_in_a_shell(tmp_path):
    with piped(tmp_path, "--record-only", server=[tmp_path / "absent"]) as proxy:
        assert proxy.process.wait(90) == 127
        assert "absent: the server cannot be started" in proxy.stderr


def test_the_page_works_as_written(tmp_path):
    assert walk(ROOT / "docs" / "proxy.md", tmp_path) == 2


def test_spans_go_to_the_usual_endpoint(tmp_path, sidecar):
    with piped(tmp_path, "--record-only", env={"OTEL_EXPORTER_OTLP_ENDPOINT": sidecar.otlp}) as proxy:
        proxy.call("drop_database", meta={"baggage": "tracepolicy.episode=exported"})
        proxy.process.stdin.close()
        wait_for(lambda: ("exported", "violation") in sidecar.judged()["episode", "verdict"].rows(), "the span")


@pytest.mark.parametrize(
    ("line", "told"),
    [
        ("--policy p.yaml", "give the server's command"),
        ("-- server", "give --policy"),
        ("--record-only -- server", "--record-only needs"),
        ("--policy p.yaml --approvals inbox -- server", "needs --policy URL"),
        ("--policy p.yaml --listen 1 -- server", "need --upstream"),
        ("--policy p.yaml --upstream localhost/mcp", "--upstream is a URL"),
        ("--policy p.yaml --wait soon -- server", "not a duration"),
        ("--pins p.json --accept x -- server", "and no server"),
    ],
)
def test_a_mistake_in_the_options_is_named(line, told):
    done = cli("proxy", *line.split())
    assert done.exit_code == 2 and told in done.output


def test_a_token_that_cannot_be_sent_is_refused_before_the_server_starts(monkeypatch):
    monkeypatch.setenv("TRACEPOLICY_SEND_TOKEN", "“hunter2”")
    done = cli("proxy", "--record-only", "--policy", "http://127.0.0.1:1", "--", "server")
    assert done.exit_code == 2 and "TRACEPOLICY_SEND_TOKEN has a character" in done.output
