"""Faults that people met in other tools for this job, each as an input and its right result."""

import json

import pytest

from tests.captured import actions, would_roll_back
from tests.encodings import protobuf, with_base64_ids, with_ids
from tests.sidecars import Stepped, audited, comparable
from tests.support import call, cli, decision, events_of, key_values, report_of, request, span, span_rows, verdicts
from tracepolicy.model.errors import PolicyError
from tracepolicy.policy.loader import parse_policy

POLICY = """
version: 1
tools:
  fetch: {destinations: {url: url}}
  mail: {destinations: {to: email, bcc: email}}
rules:
  - {id: approved, when: {tool: refund}, require_approval: {within: 15m}}
  - {id: retries, when: {tool: look}, limit: {of: retries, max: 3, warn_at: off}}
  - {id: known, when: {tool: [fetch, mail]}, allow_destinations: {emails: ["*@example.com"], hosts: [example.com]}}
"""
ORDER = {"order_id": "o1", "amount": 50}
VIOLATION, UNKNOWN = "violation", "unverifiable"


@pytest.fixture
def audit(tmp_path):
    """Audits one file for each content, and returns the exit status and the report."""

    def run(*contents):
        (tmp_path / "policy.yaml").write_text(POLICY)
        paths = [tmp_path / f"traces-{number}" for number in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        done = cli("audit", "-p", tmp_path / "policy.yaml", "--format", "json", *paths)
        return done.exit_code, json.loads(done.stdout)

    return run


class TestReadingTheInput:
    def test_hex_and_base64_ids_name_the_same_span(self, audit):
        sent = request(call("refund", ORDER, spanId="00000000abcdef12"))
        _, report = audit(protobuf(sent), json.dumps(with_ids(sent, str.upper)), json.dumps(with_base64_ids(sent)))
        assert [finding["span_id"] for finding in report["findings"]] == ["00000000abcdef12"]
        status, report = audit(json.dumps(request(call("look", spanId="00000000abcdef12abcdef12"))))
        assert (status, len(report["errors"])) == (2, 1)

    def test_integers_as_strings_and_as_numbers_are_equal_and_exact(self):
        def with_amount(own, amount):
            entry = {"key": "amount", "value": {"intValue": amount}}
            own["attributes"].append(
                {"key": "gen_ai.tool.call.arguments", "value": {"kvlistValue": {"values": [entry]}}}
            )
            return own

        instant = 1_790_000_000_123_456_789
        approval = decision("refund", startTimeUnixNano=str(instant - 1), endTimeUnixNano=str(instant))
        refund = call("refund", startTimeUnixNano=instant, endTimeUnixNano=instant + 1)
        spans = with_amount(approval, "50"), with_amount(refund, 50)
        assert verdicts(POLICY, *spans) == [None, None]
        assert events_of(*spans)["start_ns"].to_list() == [instant - 1, instant]

    def test_a_record_cut_by_rotation_is_reported_and_the_rest_is_judged(self, audit):
        lines = [json.dumps(request(call("look", {"n": n}))) for n in range(3)]
        status, report = audit("\n".join(lines)[:-100])
        assert (status, report["summary"]["calls"]) == (2, 2)
        assert "traces-0:3" in json.dumps(report["errors"])

    def test_indented_lined_and_huge_documents_give_the_same_finding(self, audit):
        refund = call("refund", ORDER)
        huge = request(refund, *(span("padding", {"text": "x" * 10**7}) for _ in range(8)))
        texts = json.dumps(request(refund), indent=2), json.dumps(request(refund)), json.dumps(huge)
        (first, *others) = (audit(text)[1]["findings"] for text in texts)
        assert len(first) == 1
        assert others == [first, first]
        assert audit(json.dumps(request(span())))[0] == 3

    def test_python_literals_and_json_compare_equal_and_other_text_is_unknown(self):
        approval = decision("refund", "{'order_id': 'o1', 'rush': True, 'note': None}")
        assert verdicts(POLICY, approval, call("refund", '{"rush":true,"note":null,"order_id":"o1"}')) == [None, None]
        assert verdicts(POLICY, approval, call("refund", "order_id=o1")) == [None, UNKNOWN]


class TestMissingOrCutContent:
    def test_a_span_with_no_arguments_is_unknown_and_counted(self, tmp_path):
        with Stepped(tmp_path, POLICY) as live:
            assert [verdict for _, verdict in live.send(call("mail"))] == [UNKNOWN]
            assert live.metric("calls_without_content_total") == 1
        assert VIOLATION not in verdicts(POLICY, *(call("look", error="no") for _ in range(5)))

    def test_arguments_cut_at_two_kilobytes_are_unknown_unless_the_fault_shows(self):
        cut = (
            call("mail", json.dumps({"to": [to], "body": "x" * 3000})[:2048]) for to in ("a@example.com", "b@x.test")
        )
        assert verdicts(POLICY, *cut) == [UNKNOWN, VIOLATION]

    def test_a_span_that_lost_its_conversation_id_takes_its_traces(self):
        spans = decision("refund", ORDER), span(trace=2), call("refund", ORDER, trace=2, conversation=None)
        report = report_of(POLICY, *spans[:2], spans[2] | {"droppedAttributesCount": 7})
        assert report.findings.is_empty()
        assert [gap.what for gap in report.gaps] == ["the SDK dropped attributes or events from 1 span"]

    @pytest.mark.parametrize("holder", ["root", "sibling"])
    def test_the_conversation_id_may_be_on_another_span_that_comes_last(self, holder, tmp_path):
        roots = [span(trace=n, at=10 * n, lasts=5, conversation="c" if holder == "root" else None) for n in (1, 2)]
        siblings = [
            span(parent=root, at=10 * n, conversation="c") for n, root in enumerate(roots, 1) if holder != "root"
        ]
        with Stepped(tmp_path, POLICY) as live:
            live.send(decision("refund", ORDER, parent=roots[0], at=11, conversation=None))
            live.send(call("refund", ORDER, parent=roots[1], at=21, conversation=None))
            live.wait(60)
            live.send(*siblings, *roots)
            assert (live.wait(600), live.told) == ([], [])


class TestDuplicates:
    def test_a_batch_posted_twice_across_a_restart_counts_once(self, tmp_path):
        batch = decision("refund", ORDER), call("refund", ORDER)
        counted = []
        with Stepped(tmp_path, POLICY) as live:
            for _ in range(2):
                live.send(*batch)
                assert live.wait(600) == []
                families = live.sidecar.metrics.registry.collect()
                counted.append(sum(s.value for f in families for s in f.samples if s.name == "tracepolicy_calls_total"))
                live.restart()
        assert counted == [1, 0]

    @pytest.mark.parametrize(("inner_id", "calls"), [("c1", 1), ("c2", 2)])
    def test_a_span_and_its_child_are_one_call_unless_their_ids_differ(self, inner_id, calls):
        outer = call("look", id="c1", at=0, lasts=5)
        assert len(events_of(outer, call("look", id=inner_id, parent=outer, at=1))) == calls

    def test_retries_that_share_a_span_id_are_each_an_attempt(self):
        report = report_of(POLICY, *(call("look", ORDER, error="no", spanId="ab" * 8) for _ in range(5)))
        assert (report.summary.calls, report.summary.violations) == (5, 1)


class TestLateLostAndOutOfOrder:
    @pytest.mark.parametrize(("delay", "told"), [(4, []), (60, ["settled", "withdrawn"])])
    def test_a_late_approval_leaves_no_mark_or_withdraws_visibly(self, delay, told, tmp_path):
        approval, refund = decision("refund", ORDER), call("refund", ORDER, trace=2)
        with Stepped(tmp_path, POLICY) as live:
            live.send(refund)
            live.wait(delay)
            live.send(approval)
            live.wait(600)
            assert [change for change, *_ in live.told] == told
            assert comparable(live.findings()) == audited(POLICY, span_rows(approval, refund)) == {}

    def test_a_root_that_comes_first_does_not_close_the_conversation(self, tmp_path):
        root = span(at=0)
        with Stepped(tmp_path, POLICY) as live:
            live.send(root)
            live.wait(10)
            live.send(decision("refund", ORDER, parent=root, at=8), call("refund", ORDER, parent=root, at=10))
            live.send(call("refund", ORDER, parent=root, at=12))
            assert live.wait(600) == [("settled", VIOLATION)]

    @pytest.mark.parametrize("loss", [{"parentSpanId": "ab" * 8}, {"traceState": "ot=th:8"}])
    def test_a_finding_that_may_rest_on_a_lost_span_blames_no_release(self, loss):
        spans = call("refund", ORDER, **loss), call("mail", {"to": "b@x.test"})
        findings = report_of(POLICY, *spans).findings
        assert dict(findings.select("rule", "incomplete").rows()) == {"approved": True, "known": False}
        assert [would_roll_back(POLICY, rule, *spans) for rule in ("approved", "known")] == [False, True]

    def test_skew_between_services_is_forgiven_up_to_the_policys_tolerance(self):
        late = request(decision("refund", ORDER, at=101, lasts=1), resource={"service.name": "approvals"})
        refund = call("refund", ORDER, at=100)
        assert verdicts(POLICY, late, refund) == [VIOLATION]
        assert verdicts(POLICY + "clock_skew: 3s", late, refund) == [None]

    def test_a_span_dated_next_year_passes_no_deadline(self):
        policy = "version: 1\nrules: [{id: closed, when: {tool: open}, require_after: {tool: close, within: 1h}}]"
        future = span(at=50 * 365 * 86_400, trace=2, conversation="other")
        assert verdicts(policy, call("open", at=0), future) == [UNKNOWN, None]


FAILURES = {
    "status": {"error": "no"},
    "error.type": {"attributes": {"error.type": "tool_error"}},
    "isError": {"attributes": {"gen_ai.tool.call.result": {"isError": True}}},
}


class TestFailuresAndApprovals:
    @pytest.mark.parametrize(
        "pause",
        [
            *(
                {"error": kind, "events": [{"name": "exception", "attributes": key_values({"exception.type": kind})}]}
                for kind in ("ApprovalRequired", "pydantic_ai.exceptions.CallDeferred", "GraphInterrupt")
            ),
            {"attributes": {"pydantic_ai.tool.deferral.name": "ApprovalRequired"}, "status": {"code": 1}},
        ],
    )
    def test_a_pause_is_no_failure_and_no_call(self, pause):
        spans = call("refund", ORDER, id="c", **pause), decision("refund", id="c"), call("refund", ORDER, id="c")
        assert actions(events_of(*spans)) == [("refund", ORDER, "ok")]
        assert verdicts(POLICY, *spans) == [None] * 3

    @pytest.mark.parametrize("failure", FAILURES.values(), ids=FAILURES)
    def test_each_sign_of_failure_counts_and_a_failed_approval_approves_nothing(self, failure):
        assert verdicts(POLICY, *(call("look", ORDER, **failure) for _ in range(5))) == [None] * 4 + [VIOLATION]
        asking = POLICY + "signals: [{as: approval, when: {tool: ask}, tool: \"'refund'\", args: args}]"
        assert verdicts(asking, call("ask", ORDER), call("refund", ORDER)) == [None, None]
        assert verdicts(asking, call("ask", ORDER, **failure), call("refund", ORDER)) == [None, VIOLATION]
        recorded = decision("refund", ORDER, attributes=failure.get("attributes", ()))
        recorded |= {"status": {"code": 2}} if "error" in failure else {}
        assert verdicts(POLICY, recorded, call("refund", ORDER)) == [None, VIOLATION]

    def test_changed_arguments_name_the_closest_approval_and_the_field(self):
        approval = decision("refund", ORDER)
        (finding,) = report_of(POLICY, approval, call("refund", ORDER | {"amount": 500})).findings.to_dicts()
        assert (finding["verdict"], finding["reason"]) == (VIOLATION, "mismatch")
        assert "amount" in finding["message"]
        assert approval["spanId"] in [each["span_id"] for each in finding["evidence"]]

    def test_only_equal_arguments_are_retries_whatever_the_order_of_their_keys(self):
        different = [call("look", {"n": n}, error="no") for n in range(6)]
        equal = [call("look", ['{"a":1,"b":2}', '{"b":2,"a":1}'][n % 2], error="no") for n in range(5)]
        assert verdicts(POLICY, *different, *equal) == [None] * 10 + [VIOLATION]


class TestRulesThatMisfire:
    def test_an_allowed_name_in_the_wrong_place_is_not_allowed(self):
        urls = "https://example.com:x@other.test", "https://example.com.other.test"
        calls = [call("fetch", {"url": url}) for url in urls]
        calls += [call("mail", {"to": to}) for to in ("a@notexample.com", "b@other.test, a@example.com")]
        assert verdicts(POLICY, *calls, call("fetch", {"url": "https://u:p@EXAMPLE.com/"})) == [VIOLATION] * 4 + [None]

    def test_a_misspelt_name_is_an_error_or_a_warning_with_the_nearest_name(self):
        def policy(tool, expression):
            return f"version: 1\nrules: [{{id: r, when: {{tool: {tool}}}, forbid: {expression}}}]"

        refund = call("issue_refund", ORDER)
        assert "`issue_refund`" in report_of(policy("isue_refund", "true"), refund).warnings[0]
        assert "amount`" in report_of(policy("issue_refund", "args.ammount > 1"), refund).warnings[0]
        with pytest.raises(PolicyError, match="did you mean `args`"):
            parse_policy(policy("issue_refund", "arg.amount > 1"))


class TestMetrics:
    def test_the_first_violation_of_a_new_version_can_be_alerted_on(self, tmp_path):
        def samples(name):
            families = live.sidecar.metrics.registry.collect()
            return [
                s
                for f in families
                for s in f.samples
                if s.name == f"tracepolicy_{name}" and s.labels["rule"] == "known"
            ]

        with Stepped(tmp_path, POLICY) as live:
            assert {each.value for each in samples("findings_total")} == {0}
            release = {"service.name": "agent", "service.version": "new"}
            live.send(request(call("mail", {"to": "b@x.test"}), resource=release))
            assert sum(each.value for each in samples("findings_total")) == 1
            assert max(each.value for each in samples("last_violation_timestamp_seconds")) > 0

    def test_new_tool_names_and_conversations_make_a_bounded_number_of_series(self, tmp_path):
        def series(calls):
            live.send(*(call(f"tool-{n}", conversation=f"conversation-{n}", trace=n + 1, at=n) for n in calls))
            families = live.sidecar.metrics.registry.collect()
            return [s for f in families for s in f.samples if s.name == "tracepolicy_calls_total"]

        with Stepped(tmp_path, POLICY) as live:
            before, after = series(range(1000)), series(range(1000, 100_000))
        assert len(before) == len(after) < 1000
        assert sum(each.value for each in after) == 100_000
        assert "__overflow__" in {each.labels["tool"] for each in after}
        assert "conversation-" not in str(after)
