"""A settled finding stands when the policy or the version changes. Only late spans undo it."""

import json

import pytest

from tests.actions.acting import Acting
from tests.sidecars import Stepped, serving
from tests.support import call, cli, decision, span
from tracepolicy.policy.digest import digest_of
from tracepolicy.policy.loader import parse_policy
from tracepolicy.reports.formats import WRITERS
from tracepolicy.store import policies

POLICY = """
lists: {risky: [refund], unused: [a]}
tools: {refund: {effect: write}, lookup: {effect: read}}
rules:
  - {id: approved, severity: high, when: {tool: {list: risky}, effect: write}, require_approval: {}}
  - {id: small, when: {tool: order}, forbid: args.amount > 100}
triggers: [{id: page, when: {severity: high}, do: [it]}]
"""
APPROVED = POLICY.splitlines()[4] + "\n"
SIGNAL = "signals: [{as: blocked, when: {tool: refund}}]\n"
RELATED = {
    "removed": (APPROVED, ""),
    "renamed": ("id: approved", "id: signed-off"),
    "loosened": ("effect: write}, require", "effect: write, where: args.amount > 500}, require"),
    "an exception": ("approval: {}", "approval: {}, except: [{where: args.amount = 5, reason: small}]"),
    "a near miss": ("approval: {}", "approval: {}, report_as: near_miss"),
    "shadow": ("approved, severity: high", "approved, mode: shadow"),
    "severity": ("approved, severity: high", "approved, severity: low, message: nobody agreed"),
    "a list": ("risky: [refund]", "risky: [wipe]"),
    "its tool": ("refund: {effect: write}", "refund: {effect: read}"),
    "signals": ("rules:", SIGNAL + "rules:"),
    "the trigger removed": ("[{id: page, when: {severity: high}, do: [it]}]", "[]"),
}
UNRELATED = {
    "other parts": [
        ("amount > 100", "amount > 200"),
        ("lookup: {effect: read}", "lookup: {effect: write}, more: {}"),
        ("unused: [a]", "unused: [b]"),
        ("rules:", "prices: {m: {input: 1, output: 1}}\nrules:"),
    ],
    "how it is reported": [RELATED["the trigger removed"], ("approved, severity: high", "approved, mode: shadow")],
    "renamed": [RELATED["renamed"]],
}


def acting(folder, policy=POLICY):
    return Acting(folder, policy, it={"file": {"path": str(folder / "pages.jsonl")}})


def change(live, old, new, *, restart=False):
    assert old in live.policy
    live.policy = live.policy.replace(old, new)
    if restart:
        live.restart()
    else:
        live.sidecar.adopt(parse_policy(live.policy))


def states(live):
    return [each.decision.state for each in live.record()]


def refund(live):
    """A refund in the episode `late`, and its approval, which is yet to be sent."""
    return live.span("refund", {"amount": 5}, conversation="late", trace=1), decision(
        "refund", {"amount": 5}, conversation="late", at=0
    )


def another_span(live, episode="late"):
    live.judge(live.span("lookup", conversation=episode))


@pytest.mark.parametrize(("names", "restart"), [(RELATED, False), (["removed"], True)], ids=["reload", "restart"])
def test_a_changed_policy_leaves_a_settled_finding_and_its_page_as_they_were(tmp_path, names, restart):
    with acting(tmp_path) as live:
        live.judge(refund(live)[0])
        before = live.findings(states=())
        assert before["state", "policy_digest"].rows() == [("settled", digest_of(parse_policy(POLICY)))]
        for name in names:
            live.policy = POLICY
            change(live, *RELATED[name], restart=restart)
            another_span(live)
            assert (live.findings(states=()).rows(), states(live)) == (before.rows(), ["firing"]), name


@pytest.mark.parametrize("name", UNRELATED)
def test_a_late_approval_still_withdraws_it_if_the_rule_demands_the_same(tmp_path, name):
    with acting(tmp_path) as live:
        made, approval = refund(live)
        live.judge(made)
        for old, new in UNRELATED[name]:
            change(live, old, new)
        live.judge(approval)
        assert (live.findings(states=())["state"].to_list(), states(live)) == (["withdrawn"], ["firing", "resolved"])


def test_a_late_approval_withdraws_a_finding_that_the_changed_rule_has_found_too(tmp_path):
    with acting(tmp_path) as live:
        made, approval = refund(live)
        live.judge(made)
        change(live, "approval: {}", "approval: {reusable: true}")
        another_span(live)
        live.judge(approval)
        assert states(live) == ["firing", "resolved"]


@pytest.mark.parametrize(
    ("setting", "other"),
    [("trust: {services: gateway}", ""), ("episode: service", ""), ("clock_skew: 0s", "clock_skew: 1h")],
)
def test_an_approval_that_only_a_new_setting_lets_count_withdraws_nothing(tmp_path, setting, other):
    with acting(tmp_path, POLICY + setting) as live:
        made, approval = refund(live)
        is_skewed = "skew" in setting
        live.judge(made)
        live.judge(
            approval | {key: made["endTimeUnixNano"] for key in ("startTimeUnixNano", "endTimeUnixNano") if is_skewed},
            service="other",
        )
        assert live.findings()["state", "verdict"].rows() == [("settled", "violation")]
        change(live, setting, other)
        live.judge(made)
        assert (live.findings()["state"].to_list(), states(live)) == (["settled"], ["firing"])


def test_a_look_back_depends_on_the_entries_of_the_tools_that_it_may_find(tmp_path):
    policy = """
        tools: {fetch: {returns: untrusted}}
        rules: [{id: tainted, when: {tool: send}, forbid_after: {returns: untrusted}}]"""
    with Stepped(tmp_path, policy) as live:
        live.send(call("fetch", {}), call("send", {}))
        live.sidecar.adopt(parse_policy(policy.replace("fetch: {returns: untrusted}", "fetch: {}")))
        assert live.send(call("lookup", {})) == [("settled", "violation")]


def test_removing_one_of_two_equal_rules_leaves_the_findings_of_both(tmp_path):
    with acting(tmp_path, POLICY.replace(APPROVED, APPROVED + APPROVED.replace("id: approved", "id: twin"))) as live:
        live.judge(refund(live)[0])
        change(live, APPROVED, "")
        another_span(live)
        assert sorted(live.findings()["rule"]) == ["approved", "twin"]


def test_a_renamed_rule_goes_on_finding_new_calls(tmp_path):
    with acting(tmp_path) as live:
        live.judge(refund(live)[0])
        change(live, *RELATED["renamed"])
        live.judge(live.span("refund", ago=1, conversation="late"))
        assert live.findings()["rule"].to_list() == ["approved", "signed-off"]


def test_a_late_root_moves_it_to_its_episode_and_pages_nobody_under_a_new_trigger(tmp_path):
    policy = "rules: [{id: never, forbid: true}, {id: other, forbid: false}]\n"
    triggers = "triggers: [{id: page, when: {rule: %s}, do: [it]}%s]"
    with acting(tmp_path, policy + triggers % ("never", "")) as live:
        root = span("root")
        live.judge(live.span("wipe", parent=root, conversation=None))
        change(live, triggers % ("never", ""), triggers % ("other", ", {id: new, do: [it]}"))
        live.judge(root)
        assert (live.findings()["episode"].to_list(), states(live)) == (["conv"], ["firing"])


def test_under_one_policy_a_finding_follows_a_late_span_to_another_tool(tmp_path):
    policy = """
        tools: {edit: {effect: write}}
        rules: [{id: few, limit: {of: calls, max: 1, warn_at: off, report: first}}]"""
    first, second, third = (call(tool, {}) for tool in ("read", "edit", "read"))
    with Stepped(tmp_path, policy) as live:
        live.send(first, third)
        live.send(second)
        assert live.findings(states=())["state", "tool"].rows() == [("settled", "edit")]


def test_a_new_version_that_reads_spans_differently_withdraws_nothing(tmp_path, monkeypatch):
    with acting(tmp_path) as live:
        made, approval = refund(live)
        live.judge(made)
        live.accept(approval)  # it is not judged, as if the earlier version had not known it for an approval
        monkeypatch.setattr(policies, "_VERSION", "99.0")
        live.restart()
        another_span(live)
        assert (live.findings()["state"].to_list(), states(live)) == (["settled"], ["firing"])


def test_a_limit_that_comes_to_report_only_its_first_finding_does_not_page_again(tmp_path):
    policy = "rules: [{id: few, limit: {of: calls, max: 1, warn_at: off}}]\ntriggers: [{id: page, do: [it]}]"
    with acting(tmp_path, policy) as live:
        live.judge(*(live.span("lookup", ago=ago, conversation="late") for ago in (9, 7, 5)))
        before = live.findings()
        with live.store.transaction() as database:  # as an upgrade from format 1 leaves them
            database.execute("UPDATE findings SET rule_digest = NULL")
        change(live, "warn_at: off", "warn_at: off, report: first", restart=True)
        another_span(live)
        assert (len(before), live.findings().equals(before), states(live)) == (2, True, ["firing"])


@pytest.mark.parametrize(("old", "new"), [("id: few", "id: rare"), ("severity: high", "severity: low")])
def test_a_changed_limit_across_episodes_leaves_its_findings(tmp_path, old, new):
    limit = "{of: calls, max: 1, per: user, window: 1h, warn_at: off}"
    rule = f"{{id: few, severity: high, when: {{tool: pay}}, limit: {limit}}}"
    with acting(tmp_path, f"rules: [{rule}]\ntriggers: [{{id: page, do: [it]}}]") as live:
        for episode in ("early", "late"):
            live.deliver(3000)
            live.judge(live.span("pay", conversation=episode, attributes={"user.id": "ann"}))
        live.deliver(1000)  # the first call is beyond the history that is judged again
        before = live.findings()
        change(live, old, new)
        another_span(live)
        assert (len(before), live.findings(states=()).equals(before), states(live)) == (1, True, ["firing"])


def test_the_deadline_of_a_removed_rule_is_not_judged_again_and_again(tmp_path):
    with Stepped(tmp_path, "rules: [{id: told, require_after: {tool: notify, within: 1m}}]") as live:
        live.send(call("refund", {}, at=0))
        live.wait(100)
        live.sidecar.adopt(parse_policy("rules: []"))
        assert live.wait(1) == [("settled", "unverifiable")]
        with live.store.reading() as database:
            assert database.execute("SELECT deadline_ns FROM findings").fetchall() == [(None,)]


def test_what_could_not_be_judged_becomes_a_violation_under_a_rule_that_can_tell(tmp_path):
    with Stepped(tmp_path, "rules: [{id: small, when: {tool: pay}, forbid: args.amount > 1}]") as live:
        live.send(call("pay"))
        assert live.wait(60) == [("settled", "unverifiable")]
        live.sidecar.adopt(parse_policy("rules: [{id: small, when: {tool: pay}, forbid: true}]"))
        assert live.send(call("lookup", {})) == [("settled", "violation")]


def test_a_finding_stands_when_retention_takes_the_earlier_call_that_it_rests_on(tmp_path):
    policy = "rules: [{id: tainted, when: {tool: send}, forbid_after: {tool: fetch}}]"
    with Stepped(tmp_path, policy, retention="1h") as live:
        live.send(call("fetch", {}))
        live.wait(3000)
        live.send(call("send", {}, trace=2))
        live.wait(1000)
        assert live.send(call("lookup", {}, trace=3)) == [("settled", "violation")]
        with live.store.reading() as database:
            assert database.execute("SELECT count(*) FROM traces").fetchone() == (2,)


def test_the_api_and_every_report_show_a_finding_of_a_removed_rule(tmp_path):
    first, second = "rules: [{id: never, when: {tool: wipe}, forbid: true}]", "rules: [{id: other, forbid: false}]"
    with serving(tmp_path, first) as live:
        live.send(call("wipe", {}))
        live.judged()
    with serving(tmp_path, second) as live:
        live.send(call("lookup", {}))
        live.judged()
        (finding,) = live.get("/api/v1/findings").json["findings"]
    digest = digest_of(parse_policy(first))
    assert (finding["state"], finding["policy_digest"]) == ("settled", digest)
    assert json.loads(cli("findings", live.data, "--format", "json").stdout)["findings"][0]["policy_digest"] == digest
    assert f"made by the earlier policy {digest}: 1 finding" in cli("findings", live.data).stdout
    for form in WRITERS:
        assert cli("findings", live.data, "--format", form, "--output", tmp_path / form).exit_code == 1
