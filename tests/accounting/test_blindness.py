"""A rule that lets calls by because a name is not there is blind. A name that may rightly be absent only warns."""

import pytest

from tests.support import call, model, report_of, request


def rule(body, more=""):
    return f"version: 1\n{more}\nrules: [{{id: r, {body}}}]"


BIG_REFUND = rule("when: {tool: refund}, forbid: args.amount > 100")


def offering(tool, *arguments):
    schema = {"type": "object", "properties": {name: {} for name in arguments}}
    return model(attributes={"gen_ai.tool.definitions": [{"type": "function", "name": tool, "parameters": schema}]})


def blindness(report):
    assert report.rules["blind"].to_list() == [True]
    assert report.exit_status == 3
    (gap,) = report.gaps
    return gap.what.removeprefix("rule r is blind: ")


def test_a_rule_for_one_agent_is_blind_where_no_span_names_an_agent():
    policy = rule("when: {tool: refund, where: agent = 'billing'}, forbid: true")
    assert blindness(report_of(policy, call("refund"))) == "no span has `agent`, so 1 event went unchecked"
    named = report_of(policy, call("refund", attributes={"gen_ai.agent.name": "support"}))
    assert (named.exit_status, named.gaps, named.warnings) == (0, [], [])


def test_a_missing_label_that_excuses_nothing_is_no_gap():
    policy = rule("when: {tool: refund}, forbid: args.amount > 100 and agent is null")
    assert report_of(policy, call("refund", {"amount": 5})).exit_status == 0


def test_a_rule_is_not_blind_to_a_tool_that_was_never_called():
    policy = rule("when: {tool: refund, where: agent = 'billing'}, forbid: true")
    assert report_of(policy, call("look")).exit_status == 0


@pytest.mark.parametrize(
    "args",
    [{"amount_eur": 500}, {"refundAmount": 500}, {"Amount": 500}, {"ammount": 500}, {"payment": {"amount": 500}}],
)
def test_a_renamed_argument_makes_a_rule_blind(args):
    assert "it reads `args.amount`, and 1 call of refund had" in blindness(report_of(BIG_REFUND, call("refund", args)))


def test_an_older_release_that_had_the_name_does_not_hide_the_renaming():
    old, new = (
        request(call("refund", {name: 5}, trace=number), resource={"service.name": "a", "service.version": number})
        for number, name in ((1, "amount"), (2, "amount_eur"))
    )
    assert "in version 2 had `args.amount_eur`" in blindness(report_of(BIG_REFUND, old, new))


def test_an_argument_that_the_tools_definition_lacks_makes_a_rule_blind():
    report = report_of(BIG_REFUND, offering("refund", "cents"), call("refund", {"cents": 50_000}))
    assert blindness(report) == "it reads `args.amount`, which is not in the definition of refund"


def test_a_rule_that_reads_both_names_is_not_blind():
    policy = rule("when: {tool: refund}, forbid: args.amount > 100 or args.amount_eur > 100")
    assert report_of(policy, call("refund", {"amount_eur": 5})).exit_status == 0


def test_two_names_that_come_together_are_different_things():
    spans = call("refund", {"amount": 5, "amount_currency": "EUR"}), call("refund", {"amount_currency": "EUR"})
    assert report_of(BIG_REFUND, *spans).exit_status == 0


@pytest.mark.parametrize("offered", [[], [offering("push", "branch", "force")]], ids=["undefined", "defined"])
def test_an_optional_flag_that_never_shows_is_a_warning(offered):
    report = report_of(rule("when: {tool: push}, forbid: args.force"), *offered, call("push", {"branch": "main"}))
    assert (report.exit_status, report.gaps) == (0, [])
    assert report.warnings == ["rule r: no trace has `args.force`"]


def test_two_names_that_the_tool_defines_are_different_things():
    body, fetched = "when: {tool: fetch}, forbid: args.user = 'root'", call("fetch", {"user_agent": "curl"})
    assert "list both in the tool's `schema`" in report_of(rule(body), fetched).gaps[0].remedy
    listed = "tools: {fetch: {schema: {type: object, properties: {user: {}, user_agent: {}}}}}"
    assert report_of(rule(body, listed), fetched).exit_status == 0
    assert report_of(rule(body), offering("fetch", "user", "user_agent"), fetched).exit_status == 0


def test_another_tools_own_flag_does_not_blind_a_rule_for_all_tools():
    assert report_of(rule("forbid: args.force"), call("fetch", {"force_refresh": True})).exit_status == 0


def test_a_renamed_destination_makes_a_rule_blind():
    policy = rule(
        "allow_destinations: {emails: ['*@example.com']}", "tools: {mail: {destinations: {recipient: email}}}"
    )
    report = report_of(policy, call("mail", {"recipients": ["eve@evil.test"]}))
    assert "it reads `args.recipient`, and 1 call of mail had `args.recipients`" in blindness(report)


@pytest.mark.parametrize(
    "tool",
    [
        *("shop-issue_refund", "functions.issue_refund", "issue_refund.__call__", "issueRefund", "issue-refund"),
        *("IssueRefundTool", "SHOP_ISSUE_REFUND", "mcp__shop__issueRefund", "issue_refund_v2"),
    ],
)
def test_a_tool_in_another_spelling_makes_a_rule_blind(tool):
    body = "when: {tool: issue_refund}, forbid: true"
    assert blindness(report_of(rule(body), call(tool))).endswith(f"which the traces call `{tool}`")
    assert report_of(rule(body, f"tools: {{{tool}: {{effect: read}}}}"), call(tool)).exit_status == 0


@pytest.mark.parametrize(
    ("named", "called"),
    [
        ("issue_refnd", "issue_refund"),
        ("delete", "soft-delete"),
        ("rm", "git_rm"),
        ("pay_bill", "confirm_pay_bill"),
        ("pay_v1", "pay_v2"),
    ],
)
def test_a_tool_that_was_never_called_is_a_warning(named, called):
    report = report_of(rule(f"when: {{tool: {named}}}, forbid: true"), call(called))
    assert report.exit_status == 0
    assert report.warnings[0].startswith(f"rule r: no trace has the tool `{named}`")


def test_a_blind_rule_in_shadow_is_reported_and_fails_nothing():
    report = report_of(
        rule("mode: shadow, when: {tool: refund}, forbid: args.amount > 9"), call("refund", {"amounts": 1})
    )
    assert (report.exit_status, len(report.gaps)) == (0, 1)


def test_the_account_says_what_a_rule_selected_and_in_how_many_events_each_name_was():
    policy = rule("when: {tool: refund, where: args.amount > 100}, forbid: args.rush")
    report = report_of(policy, call("refund", {"amount": 500}), call("refund", {"amount": 5}), call("look", {}))
    names = [{"name": "args.amount", "examined": 2, "present": 2}, {"name": "args.rush", "examined": 2, "present": 0}]
    assert report.rules.to_dicts() == [{"rule": "r", "selected": 1, "blind": False, "names": names}]
