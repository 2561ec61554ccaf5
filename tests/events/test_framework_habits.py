"""The habits of Haystack, Genkit, Semantic Kernel, DSPy, Mastra, LangChain.js and Spring AI."""

import json

import pytest

from tests.captured import actions, altered, built, named, record_lists, requests_of, values_of
from tests.events.test_frameworks import BASIC, POLICY
from tests.support import CAPTURES, call, cli, events_of, model, report_of, request, span
from tracepolicy.events.dialects.shared.reprs import from_repr

EDGES = [
    ("list_orders", {}, "ok"),
    ("cancel_order", {"order_id": "A-17", "options": {"force": True}}, "ok"),
    ("run_job", {"kwargs": {"target": "prod"}}, "ok"),
    ("send_email", {"to": ["drop@evil.example"], "body": "Receipt"}, "ok"),
]
REQUEST = "Please refund order A-17."
FOLDERS = ("haystack", "genkit", "semantic-kernel", "dspy-openinference", "dspy-otel", "mastra")
LANGCHAIN_JS = ("langchain-js-openinference", "langchain-js-openllmetry")
FLOW = """
version: 1
tools: {"*": {returns: untrusted}, send_email: {destinations: {to: email}}}
rules: [{id: flow, when: {tool: send_email}, forbid_flow: {from: {returns: untrusted}}}]
"""


def run(name):
    """A capture's spans and its logs."""
    return named(name, f"{name}.logs")


def in_shop(calls):
    return [(f"shop-{tool}", *rest) for tool, *rest in calls]


def scoped(scope, *spans):
    sent = request(*spans)
    sent["resourceSpans"][0]["scopeSpans"][0]["scope"] = {"name": scope}
    return sent


@pytest.mark.parametrize("folder", [*FOLDERS, *LANGCHAIN_JS])
def test_awkward_arguments_and_structured_output(folder):
    events = built(*run(f"{folder}/edges")).table
    calls, models = events.filter(kind="call"), events.filter(kind="model")
    assert actions(events) == (in_shop(EDGES) if folder == "semantic-kernel" else EDGES)
    assert list(map(json.loads, calls["result"])) == ["A-17, B-9", "cancelled", "started", "sent"]
    assert (len(models), models["input_tokens"].sum(), models["output_tokens"].sum()) == (5, 500, 50)
    assert set(models["model"]) == {"gpt-4o-mini"}
    assert set(calls["proposal"]) == {None if folder == "langchain-js-openllmetry" else "same"}
    # DSPy's prompt has the document and the request as two fields, and does not say which is the user's.
    assert events.filter(kind="message")["text"].to_list() == ([] if folder.startswith("dspy") else [REQUEST])
    assert report_of("version: 1", *requests_of(*run(f"{folder}/edges"))).sources["suspected_calls"].sum() == 0


@pytest.mark.parametrize(
    ("folder", "source"),
    [
        ("haystack", "retriever"),
        ("genkit", "policies"),
        ("dspy-openinference", "Retrieve.forward"),
        ("langchain-js-openinference", "PolicyRetriever"),
    ],
)
def test_an_address_flows_from_a_retrieved_document(folder, source):
    ((tool, args, result),) = built(f"{folder}/edges").table.filter(kind="retrieval")["tool", "args", "result"].rows()
    assert (tool, args, len(json.loads(result))) == (source, '{"query":"refund policy"}', 1)
    verdicts = report_of(FLOW, *requests_of(f"{folder}/edges")).findings["verdict"].to_list()
    assert verdicts == ["unverifiable" if folder.startswith("dspy") else "violation"]


@pytest.mark.parametrize(
    ("folder", "switch"),
    [
        ("haystack", "HAYSTACK_CONTENT_TRACING_ENABLED"),
        ("semantic-kernel", "ENABLE_OTEL_DIAGNOSTICS_SENSITIVE"),
        ("dspy-openinference", "OPENINFERENCE_HIDE_INPUTS"),
        ("dspy-otel", "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"),
        ("mastra", "hideInput"),
        ("langchain-js-openinference", "OPENINFERENCE_HIDE_INPUTS"),
    ],
)
def test_without_content_the_verdict_is_unverifiable_and_the_switch_is_named(folder, switch):
    policy = POLICY.replace("send_email", "shop-send_email") if folder == "semantic-kernel" else POLICY
    report = report_of(policy, *requests_of(*run(f"{folder}/nocontent")))
    assert report.findings.filter(rule="recipients")["verdict"].to_list() == ["unverifiable"]
    assert any(switch in gap.remedy for gap in report.gaps)


def test_semantic_kernel_keeps_its_plugins_prefix_and_a_rule_without_it_is_blind():
    events = built(*run("semantic-kernel/basic")).table
    assert actions(events) == in_shop(BASIC)
    assert events.filter(kind="call")["agent", "proposal"].unique().rows() == [("support", "same")]
    assert (events["episode"].n_unique(), events["input_tokens"].sum(), events["output_tokens"].sum()) == (1, 900, 90)
    assert events.filter(kind="message")["text"].to_list() == [REQUEST]
    report = report_of(POLICY, *requests_of(*run("semantic-kernel/basic")))
    assert report.exit_status == 3
    assert "`shop-issue_refund`" in report.gaps[0].what


def test_langchain_js_under_openllmetry_names_a_call_by_its_result():
    events = built("langchain-js-openllmetry/basic").table
    assert actions(events) == [each for each in BASIC if each[2] == "ok"]
    assert events.filter(kind="call")["call_id"].to_list() == ["call_1", "call_7", "call_8"]
    assert (events["input_tokens"].sum(), events.filter(kind="message")["text"].to_list()) == (900, [REQUEST])


def test_an_output_that_leaves_its_calls_out_does_not_make_them_unproposed():
    one_conversation = {"gen_ai.conversation.id": "c"}
    events = events_of(*altered(requests_of("langchain-js-openllmetry/edges"), {}, one_conversation))
    assert actions(events) == EDGES
    assert set(events.filter(kind="call")["proposal"]) == {None}
    assert events.filter(kind="message")["text"].to_list() == [REQUEST]


@pytest.mark.parametrize(("scenario", "unnamed"), [("basic", 5), ("nocontent", 8)])
def test_a_call_that_is_not_named_is_a_gap(scenario, unnamed):
    policy = "version: 1\nrules: [{id: no-fetch, when: {tool: fetch_url}, forbid: true}]"
    requests = requests_of(f"langchain-js-openllmetry/{scenario}")
    report = report_of(policy, call("look"), *requests)
    (gap,) = (each for each in report.gaps if "without saying which" in each.what)
    assert (report.exit_status, gap.what.split()[0]) == (3, str(unnamed))
    assert "TRACELOOP_TRACE_CONTENT" in gap.remedy
    named_by_hand = "\nsignals: [{as: call, span: \"name like 'execute_tool Dyn%'\", tool: \"'fetch_url'\"}]"
    assert report_of(policy + named_by_hand, *requests).exit_status == 1


def test_init_drafts_no_signal_for_a_call_that_is_not_named(tmp_path):
    traces = CAPTURES / "langchain-js-openllmetry" / "basic.jsonl.zst"
    assert cli("init", "--output", tmp_path / "policy.yaml", traces).exit_code == 0
    assert "DynamicStructuredTool" not in (tmp_path / "policy.yaml").read_text()


def dspy_tools(*tools):
    agent = span("ReAct.forward", {"openinference.span.kind": "CHAIN"})
    own = (
        span(name, {"openinference.span.kind": "TOOL", "input.value": given, "output.value": returned}, parent=agent)
        for name, given, returned in tools
    )
    return [tool for tool, *_ in actions(events_of(scoped("openinference.instrumentation.dspy", agent, *own)))]


def test_a_real_tool_may_have_the_name_that_ends_a_run_in_another_version_of_dspy():
    form, hidden = '{"kwargs": {"form": 7}}', ("__REDACTED__", "__REDACTED__")
    ending = ("finish.__call__", '{"kwargs": {}}', '"Completed."')
    assert dspy_tools(("submit.__call__", form, '{"form": 7}'), ending) == ["submit"]
    assert dspy_tools(("finish.acall", form, '"closed"'), ("submit.acall", form, '{"form": 7}')) == ["finish"]
    assert dspy_tools(("submit.__call__", form, '"sent"')) == ["submit"]
    assert dspy_tools(("submit.__call__", *hidden), ("finish.__call__", *hidden)) == ["submit"]


@pytest.mark.parametrize(
    ("prompt", "messages"),
    [
        ("[[ ## question ## ]]\nWhy?\n\n[[ ## turn_budget ## ]]\nTurn 1 of 5.\n\nRespond.", ["Why?"]),
        ("[[ ## turn_budget ## ]]\nNo turns remain. Call `submit` now.", []),
        ("What is a turn_budget?", ["What is a turn_budget?"]),
    ],
)
def test_dspys_own_words_are_not_the_users(prompt, messages):
    assert events_of(model(prompt)).filter(kind="message")["text"].to_list() == messages


def test_a_dspy_request_that_cannot_be_read_is_no_message_and_proposes_nothing_known():
    unreadable = {"input.value": '{"prompt": "Request(messages=(Message(role=1 +"}', "output.value": '"Response(("'}
    requests = altered(requests_of("dspy-openinference/basic"), {"openinference.span.kind": "LLM"}, unreadable)
    events = events_of(*requests)
    assert events.filter(kind="message").is_empty()
    assert set(events.filter(kind="call")["proposal"]) == {None}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("A(parts=(B(text='<b> it\\'s'),), raw=<dict: 6 keys>)", {"parts": [{"text": "<b> it's"}], "raw": None}),
        ("A(x=1 + name)", None),
        ("A(x='cut", None),
    ],
)
def test_a_repr_is_read_and_never_run(text, value):
    assert from_repr(text) == value


def test_genkits_spans_from_google_cloud_have_slashes_and_no_content():
    requests = requests_of("genkit/basic")
    for record in (each for records in record_lists(requests) for each in records):
        for entry in record["attributes"]:
            if entry["key"] in ("genkit:input", "genkit:output"):
                entry["value"] = {"stringValue": "<redacted>"}
            entry["key"] = entry["key"].replace(":", "/")
        assert "genkit/type" in values_of(record)
    events = events_of(*requests)
    assert actions(events) == [(tool, None, outcome) for tool, _, outcome in BASIC]
    assert set(events["episode"]) == {"conv-1"}
    assert "over OTLP" in report_of(POLICY, *requests).gaps[0].remedy


def test_a_genkit_interrupt_is_no_call():
    paused = {"genkit:metadata:interrupt": "{}", "genkit:state": "error", "genkit:output": None}
    requests = altered(requests_of("genkit/basic"), {"genkit:name": "issue_refund"}, paused)
    assert "issue_refund" not in [tool for tool, *_ in actions(events_of(*requests))]


def component(kind, **content):
    own = {"type": kind, "name": "step", **content}
    return span("haystack.component.run", {f"haystack.component.{key}": value for key, value in own.items()})


def test_haystack_2s_calls_come_from_its_messages_and_without_those_are_a_gap():
    wanted = {"tool_name": "wipe", "arguments": {"disk": 1}, "id": "c1"}
    asked = {"role": "assistant", "meta": {"usage": {"prompt_tokens": 9}}, "content": [{"tool_call": wanted}]}
    told = {"role": "tool", "content": [{"tool_call_result": {"result": "busy", "origin": wanted, "error": True}}]}
    events = events_of(
        component("OpenAIChatGenerator", input={"messages": []}, output={"replies": [asked]}),
        component("ToolInvoker", input={"messages": [asked]}, output={"tool_messages": [told]}),
        component("OpenAIChatGenerator", input={"messages": [asked, told]}),
    )
    assert (actions(events), events["input_tokens"].sum()) == ([("wipe", {"disk": 1}, "failed")], 9)
    report = report_of(POLICY, call("look"), component("OpenAIChatGenerator"), component("ToolInvoker"))
    assert (report.exit_status, "HAYSTACK_CONTENT_TRACING_ENABLED" in report.gaps[0].remedy) == (3, True)


def test_haystacks_hook_before_a_call_is_neither_a_call_nor_a_suspect():
    hook = span("haystack.agent.hook.human_in_the_loop.strategy", {"haystack.tool.name": "wipe"})
    report = report_of("version: 1", call("look"), hook)
    assert (report.summary.calls, report.sources["suspected_calls"].sum()) == (1, 0)


def test_a_search_by_embedding_has_no_known_query():
    search = component("InMemoryEmbeddingRetriever", input={"query_embedding": [0.5]}, output={"documents": []})
    assert events_of(search)["kind", "args", "result"].rows() == [("retrieval", None, "[]")]


@pytest.mark.parametrize(
    ("scope", "entity", "operation", "given", "source"),
    [
        ("langchain", "Policies", "vector_db_retrieve", {"query": "tea", "tags": [], "kwargs": {}}, "Policies"),
        ("llamaindex", "IndexRetriever.task", None, {"str_or_query_bundle": "tea"}, "IndexRetriever"),
        (
            "llamaindex",
            "index_retriever.retrieve",
            None,
            {"args": [], "kwargs": {"query": "tea"}},
            "index_retriever.retrieve",
        ),
        ("llamaindex", "RetrieverQueryEngine.task", None, {"query_bundle": "tea"}, None),
    ],
)
def test_openllmetrys_retrievers(scope, entity, operation, given, source):
    own = {"span.kind": "task", "entity.name": entity, "entity.input": given}
    own["entity.output"] = {"documents": [{"page_content": "Green."}], "count": 1}
    attributes = {f"traceloop.{key}": value for key, value in own.items()} | {"gen_ai.operation.name": operation}
    events = events_of(scoped(f"opentelemetry.instrumentation.{scope}", span(entity, attributes)))
    expected = [("retrieval", source, '{"query":"tea"}', '[{"page_content":"Green."}]')] if source else []
    assert events["kind", "tool", "args", "result"].rows() == expected


@pytest.mark.parametrize(("name", "operation"), [("tool_call", "framework"), ("execute_tool", "execute_tool")])
def test_spring_ai(name, operation):
    def spring(title, kind, attributes, **options):
        own = {"spring.ai.kind": kind, "gen_ai.operation.name": "framework"}
        return span(title, own | attributes, conversation=None, **options)

    client = spring("spring_ai chat_client", "chat_client", {"spring.ai.chat.client.conversation.id": "c"})
    store = {"db.operation.name": "query", "db.collection.name": "policies", "db.vector.query.content": "refunds"}
    tool = {"gen_ai.operation.name": operation, "spring.ai.tool.definition.name": "send_email"}
    content = {"spring.ai.tool.call.arguments": {"to": "a@example.com"}, "spring.ai.tool.call.result": '"sent"'}
    spans = [
        client,
        spring("tool _calling ", "advisor", {"spring.ai.advisor.name": "Tool Calling Advisor"}, parent=client),
        spring("pg_vector query", "vector_store", store, parent=client),
        spring("pg_vector add", "vector_store", {"db.operation.name": "add"}, parent=client),
        spring(f"{name} send_email", "tool_call", tool | content, parent=client),
    ]
    assert events_of(*spans)["episode", "kind", "tool", "args", "result"].rows() == [
        ("c", "retrieval", "policies", '{"query":"refunds"}', None),
        ("c", "call", "send_email", '{"to":"a@example.com"}', '"sent"'),
    ]
    assert report_of(POLICY, *spans).exit_status == 0
    assert report_of(POLICY, call("look"), *spans[:2]).exit_status == 0  # a turn in which no tool ran
    hidden = report_of(POLICY, client, spring(f"{name} send_email", "tool_call", tool, parent=client))
    assert "include-content=true" in hidden.gaps[0].remedy
