"""The routes beside `decide`: the list of guarded tools, and OTLP on the API's address."""

import gzip
import json
import subprocess
import sys

import pytest

from tests.sidecars import fetch, parsed, protobuf, serving
from tests.support import call, request
from tracepolicy.guard.rules import rules_before
from tracepolicy.guard.tool_lists import selected_tools
from tracepolicy.policy import load_policy
from tracepolicy.scan.guarded_tools import ROUTE, GuardedTools
from tracepolicy.sidecar.tokens_file import digest_of

POLICIES = {
    "shop": """
applies_to: {service: shop-*}
tools: {issue_refund: {effect: irreversible, spelling: any}, fetch_url: {effect: read, returns: untrusted}}
rules:
  - {id: looked-up, when: {effect: irreversible}, require_before: {tool: lookup}}
  - {id: no-flow, when: {tool: "mail_*"}, forbid_flow: {from: {returns: untrusted}}}
  - {id: watched, when: {tool: search}, forbid: true, mode: shadow}
""",
    "hr": "{applies_to: {service: hr}, rules: [{id: never, when: {tool: dismiss}, forbid: true}]}",
}
TOKENS = {"all": "a" * 32, "shop": "s" * 32}


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sidecar")
    entries = {name: {"sha256": digest_of(token), "role": "send"} for name, token in TOKENS.items()}
    entries["shop"]["services"] = ["shop-*"]
    (folder / "tokens.yaml").write_text(json.dumps({"tokens": entries}))
    with serving(folder, POLICIES, tokens_file=folder / "tokens.yaml") as served:
        yield served


def bearer(name):
    return {"Authorization": f"Bearer {TOKENS[name]}"}


def refused(sidecar, token, query="", *, now=0, reports_later=True):
    tools = GuardedTools.parse(sidecar.get(ROUTE + query, bearer(token)).body, 0)
    names = ("mcp__shop__issueRefund", "mail_send", "dismiss", "fetch_url", "lookup", "search")
    return [name for name in names if not tools.may_run_unasked(name, now, reports_later=reports_later)]


def test_the_list_has_what_the_callers_own_policies_select_and_look_back_at(sidecar):
    assert refused(sidecar, "all") == ["mcp__shop__issueRefund", "mail_send", "dismiss"]
    assert refused(sidecar, "all", "?service=hr") == ["dismiss"]
    assert refused(sidecar, "shop", reports_later=False) == ["mcp__shop__issueRefund", "mail_send", "fetch_url"]
    assert len(refused(sidecar, "shop", now=24 * 3600 + 1)) == 6
    statuses = [sidecar.get(ROUTE + query, bearer("shop")).status for query in ("?service=hr", "?servce=hr")]
    assert [*statuses, sidecar.get(ROUTE).status] == [403, 400, 401]


def test_no_tool_that_a_rule_selects_is_left_off_the_list():
    unlisted = "{tools: {lookup: {effect: read}}, rules: [{id: a, when: {effect: [unknown, write]}, forbid: true}]}"
    for policy in (load_policy("builtin:baseline"), *parsed([unlisted]), *parsed(POLICIES["shop"])):
        names = selected_tools([policy])
        for name in (*policy.tools, "Bash", "lookup", "shop.issue_refund", "mail_x", "anything"):
            assert (name in names) == bool(rules_before(policy, name)), name


@pytest.mark.parametrize("text", [b"<html>", b"[]", b'{"selected": {"exact": "*"}}', b"\xff"])
def test_another_answer_is_no_list(text):
    with pytest.raises(ValueError, match="not a sidecar's list"):
        GuardedTools.parse(text, 0)


def test_reading_the_list_takes_only_the_standard_library():
    code = "import sys; old = set(sys.modules); import tracepolicy.scan.guarded_tools; print(*set(sys.modules) - old)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert {name.partition(".")[0] for name in loaded} - sys.stdlib_module_names == {"tracepolicy"}


def test_spans_can_be_sent_to_the_address_of_the_api(sidecar):
    def post(body, kind, token="all", **headers):
        return fetch(sidecar.url + "/v1/traces", body, {"Content-Type": kind, **bearer(token), **headers}).status

    first, second = (request(call("dismiss", {}, trace=n), resource={"service.name": "hr"}) for n in (1, 2))
    assert post(json.dumps(first).encode(), "application/json", "shop") == 403
    assert post(json.dumps(first).encode(), "application/json", Authorization="") == 401
    assert post(json.dumps(first).encode(), "text/plain") == 415
    assert post(b"no gzip", "application/json", **{"Content-Encoding": "gzip"}) == 400
    assert post(json.dumps(first).encode(), "application/json") == 200
    assert post(gzip.compress(protobuf(second)), "application/x-protobuf", **{"Content-Encoding": "gzip"}) == 200
    assert (
        fetch(sidecar.url + "/v1/metrics", b"{}", {"Content-Type": "application/json", **bearer("all")}).status == 200
    )
    assert sidecar.judged(states=())["rule"].to_list() == ["never", "never"]
