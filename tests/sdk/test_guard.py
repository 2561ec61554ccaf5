"""The guard in process."""

import asyncio
import contextlib
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import SpanLimits, sampling

import tracepolicy
from tests.sdk.recording import APPROVAL, REFUND
from tracepolicy import Answer, Blocked, episode, record_approval
from tracepolicy.guard import CallEvaluator
from tracepolicy.sdk import history
from tracepolicy.sdk.provider import SETTINGS

HALT = "rules: [{id: halt, forbid_after: {event: stop, until: {event: resume}}}]"
BUDGET = "rules: [{id: budget, limit: {of: sum(args.amount), max: 600, warn_at: off, per: %s}}]"
CAPPED = """
rules:
  - {id: approved, require_approval: {}}
  - {id: cap, forbid: args.amount > 1000, description: Large refunds go to finance.}
"""


class Desk:
    def __init__(self, recording, policy=APPROVAL, **options):
        self.guard, self.refunds = recording.guard(policy, **options), []

        @tracepolicy.tool(guard=self.guard)
        def issue_refund(order_id: str = "A-17", amount: float = 250) -> str:
            self.refunds.append(amount)
            return "refunded"

        @tracepolicy.tool(guard=self.guard, name="issue_refund")
        async def refund_async(order_id: str = "A-17", amount: float = 250) -> str:
            self.refunds.append(amount)
            return "refunded"

        self.refund, self.refund_async = issue_refund, refund_async

    def ruling(self, **arguments):
        """None if the call ran."""
        try:
            self.refund(**arguments)
        except Blocked as blocked:
            return blocked.ruling
        return None


@pytest.fixture(autouse=True)
def in_an_episode(recording):
    with episode("conv-1", user="lee"):
        yield


def test_an_approval_lets_one_call_run(recording):
    desk = Desk(recording)
    record_approval("issue_refund", {"order_id": "A-17", "amount": 250}, approver="kim")
    desk.refund("A-17", 250)
    with pytest.raises(Blocked) as raised:
        desk.refund("A-17", 250)
    assert str(pickle.loads(pickle.dumps(raised.value))) == (
        "The call was not run, because it needs a person's approval: "
        'issue_refund(amount=250, order_id="A-17") would run on an approval that another call had used (rule approved)'
    )
    assert desk.refunds == [250]
    assert recording.last["tracepolicy.guard.rules"] == ("approved",)
    assert recording.findings() == [("near_miss", "reused")]


def test_check_records_and_reserves_nothing(recording):
    desk = Desk(recording)
    assert desk.guard.check("issue_refund", REFUND).decision == "needs_approval"
    assert recording.spans == ()
    record_approval("issue_refund", REFUND)
    assert desk.guard.check("issue_refund", REFUND).allowed
    with episode("another"):
        assert not desk.guard.check("issue_refund", REFUND).allowed
    assert desk.ruling() is None


def test_only_a_call_outside_the_allowlist_needs_an_approval(recording):
    guard = recording.guard("rules: [{id: r, require_approval: {unless_listed: {emails: ['*@example.com']}}}]")
    assert guard.check("mail", {"to": "Pat <pat@example.com>"}).allowed
    assert guard.check("mail", {"to": "pat@example.com; x@other.test"}).decision == "needs_approval"
    record_approval("mail", {"to": "x@other.test"})
    assert guard.check("mail", {"to": "x@other.test"}).allowed


def test_a_call_that_cannot_be_made_uses_no_approval(recording):
    desk = Desk(recording)
    record_approval("issue_refund", REFUND)
    with pytest.raises(TypeError):
        desk.refund("A-17", 250, "surplus")
    assert desk.ruling() is None


def test_a_call_that_no_rule_selects_does_not_reach_the_engine(recording, monkeypatch):
    monkeypatch.setattr(CallEvaluator, "rule_on_event", None)
    with recording.guard().call("lookup_order", {"id": 1}) as call:
        call.result = "found"
    assert recording.last["gen_ai.tool.call.result"] == "found"


def test_a_person_is_shown_the_action_and_why_and_approves(recording):
    asked = []
    desk = Desk(recording, ask=lambda question: asked.append(question) or Answer(True, "kim", role="finance"))
    desk.refund(amount=Decimal(250))
    ((question),) = asked
    assert (question.tool, question.arguments, question.episode) == ("issue_refund", REFUND, "conv-1")
    assert "no approval" in question.reason
    assert type(desk.refunds[0]) is Decimal
    assert [span.name.split()[0] for span in recording.spans] == ["ask_approval", "approve", "execute_tool"]
    assert recording.findings("rules: [{id: r, require_approval: {by: role = 'finance' and approver = 'kim'}}]") == []


def test_a_person_refuses_and_may_change_their_mind(recording):
    answers = [Answer(False, "kim", reason="it was delivered"), True]
    desk = Desk(recording, ask=lambda _: answers.pop(0))
    assert desk.ruling().reason == "a person refused issue_refund: it was delivered"
    assert recording.last["tracepolicy.blocked_by"] == "human"
    assert desk.ruling() is None
    assert recording.findings() == [("near_miss", "denied")]


def test_a_changed_action_is_checked_afresh(recording):
    amounts = [5000, 100]
    desk = Desk(recording, CAPPED, ask=lambda _: Answer(True, "kim", arguments={"amount": amounts.pop(0)}))
    ruling = desk.ruling()
    assert (ruling.decision, ruling.rules) == ("deny", ("cap",))
    assert ruling.reason.endswith("(rule cap: Large refunds go to finance)")
    assert desk.ruling() is None
    assert desk.refunds == [100]
    assert recording.audit().exit_status == 0


def test_nobody_is_asked_about_a_call_that_is_forbidden_anyway(recording):
    assert Desk(recording, CAPPED, ask=pytest.fail).ruling(amount=5000).rules == ("cap",)


@pytest.mark.parametrize("around", ["a step", "execute_tool issue_refund"])
def test_a_stop_that_comes_while_a_person_decides_still_stops_the_call(recording, around):
    policy = "rules: [{id: approved, require_approval: {}}, {id: halt, forbid_after: {event: stop}}]"
    desk = Desk(recording, policy, ask=lambda _: tracepolicy.record_stop() or True)
    with recording.tracer.start_as_current_span(around):
        assert desk.ruling().rules == ("halt",)


@pytest.mark.parametrize(("people", "runs"), [(["kim", "ana"], True), (["kim", "kim"], False)])
def test_it_asks_again_for_a_second_approver(recording, people, runs):
    policy = "rules: [{id: two, require_approval: {approvers: 2}}]"
    desk = Desk(recording, policy, ask=lambda question: Answer(True, people[len(question.approvers)]))
    assert (desk.ruling() is None) == runs


@pytest.mark.parametrize(
    "ask",
    [
        lambda _: 1 / 0,
        lambda _: "no",
        lambda _: None,
        lambda _: Answer("no"),
        lambda _: Answer(True, arguments={"x": 1}),
    ],
)
def test_a_faulty_answer_is_no_approval_even_when_failing_open(recording, ask):
    assert Desk(recording, ask=ask, fail_open=True).ruling().decision == "needs_approval"
    assert [span.attributes["tracepolicy.blocked_by"] for span in recording.spans] == ["policy"]


def test_either_kind_of_callback_serves_either_kind_of_tool(recording):
    async def ask(question):
        await asyncio.sleep(0)
        return question.episode == "conv-1"

    async def main():
        with_async, with_plain = Desk(recording, ask=ask), Desk(recording, ask=lambda _: True)
        return with_async.refund(), await with_async.refund_async(), await with_plain.refund_async()

    assert asyncio.run(main()) == ("refunded",) * 3


@pytest.mark.parametrize("fail_open", [False, True])
def test_an_unverifiable_verdict(recording, fail_open):
    desk = Desk(recording, "rules: [{id: cap, forbid: args.amount > 1000}]", fail_open=fail_open)
    assert not desk.guard.check("issue_refund", {"amount": "a lot"}).verified
    assert (desk.ruling(amount=float("nan")) is None) == fail_open
    assert desk.ruling(amount=5000).verified


@pytest.mark.parametrize("fail_open", [False, True])
def test_a_rule_that_cannot_be_run(recording, fail_open):
    policy = "rules: [{id: broken, sql: SELECT tool FROM events}, {id: cap, forbid: args.amount > 1000}]"
    desk = Desk(recording, policy, fail_open=fail_open)
    ruling = desk.guard.check("issue_refund", REFUND)
    assert (ruling.allowed, ruling.verified, ruling.rules) == (fail_open, False, ("broken",))
    assert desk.ruling(amount=5000).rules == ("cap",)


@pytest.mark.parametrize("fail_open", [False, True])
def test_an_error_and_a_timeout(recording, monkeypatch, fail_open):
    monkeypatch.setattr(CallEvaluator, "rule_on_event", lambda *_, **__: 1 / 0)
    assert (Desk(recording, fail_open=fail_open).ruling() is None) == fail_open
    assert "division by zero" in recording.last["tracepolicy.reason"]
    release = threading.Event()
    monkeypatch.setattr(CallEvaluator, "rule_on_event", lambda *_, **__: release.wait())
    assert (Desk(recording, timeout=0.01, fail_open=fail_open).ruling() is None) == fail_open
    release.set()
    assert "no decision came within 0.01 s" in recording.last["tracepolicy.reason"]


def test_what_was_checked_is_what_runs(recording):
    order = {"to": ["a@example.com"]}
    guard = recording.guard(
        ask=lambda question: order["to"].append("b@evil.test") or question.arguments.clear() or True
    )
    assert tracepolicy.tool(guard=guard, name="issue_refund")(lambda order: order)(order) == {"to": ["a@example.com"]}


def test_parallel_threads_cannot_spend_one_approval(recording):
    desk = Desk(recording)
    record_approval("issue_refund", REFUND)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: desk.ruling(), range(4)))
    assert desk.refunds == [250]
    assert recording.findings() == [("near_miss", "reused")] * 3


@pytest.mark.parametrize("per", ["episode", "user"])
def test_parallel_tasks_cannot_spend_the_last_of_a_budget(recording, per):
    desk = Desk(recording, BUDGET % per)

    async def refund(conversation, user):
        with episode(conversation, user=user), contextlib.suppress(Blocked):
            await desk.refund_async()

    async def main():
        await asyncio.gather(refund("other", "ana"), *(refund(f"c{n * (per == 'user')}", "lee") for n in range(4)))

    asyncio.run(main())
    assert len(desk.refunds) == 1 + 2
    assert recording.findings() == [("near_miss", "exceeded")] * 2


def test_calls_that_a_framework_began_in_one_order_and_guards_in_another(recording):
    desk = Desk(recording)
    record_approval("issue_refund", REFUND)
    first = recording.tracer.start_span("execute_tool issue_refund")
    second = recording.tracer.start_span("execute_tool issue_refund")
    with trace.use_span(second, end_on_exit=True):
        assert desk.ruling() is None
    with trace.use_span(first, end_on_exit=True):
        assert "was allowed first" in desk.ruling().reason
    assert recording.audit().exit_status == 0


def test_a_task_that_is_cancelled_while_the_guard_decides_uses_no_approval(recording, monkeypatch):
    desk, deciding, cancelled, rule_on = (
        Desk(recording),
        threading.Event(),
        threading.Event(),
        CallEvaluator.rule_on_event,
    )
    monkeypatch.setattr(
        CallEvaluator, "rule_on_event", lambda *a, **k: deciding.set() or (cancelled.wait() and rule_on(*a, **k))
    )
    record_approval("issue_refund", REFUND)

    async def main():
        task = asyncio.create_task(desk.refund_async())
        await asyncio.to_thread(deciding.wait)
        task.cancel()
        await asyncio.wait([task])
        cancelled.set()

    asyncio.run(main())
    assert (desk.refunds, recording.last["tracepolicy.blocked_by"]) == ([], "policy")
    assert desk.ruling() is None


def test_a_generator_is_judged_when_it_starts_to_run(recording):
    @tracepolicy.tool(guard=recording.guard(HALT))
    def pages():
        yield 1

    reader = pages()
    tracepolicy.record_stop()
    with pytest.raises(Blocked):
        next(reader)


@pytest.mark.parametrize("telemetry", ["sampled out", "cut short", "content off", "switched off"])
def test_it_does_not_depend_on_what_is_exported(recording, telemetry):
    match telemetry:
        case "sampled out":
            recording.use_provider(sampler=sampling.ALWAYS_OFF)
        case "cut short":
            recording.use_provider(span_limits=SpanLimits(max_attributes=2, max_attribute_length=5))
        case "content off":
            tracepolicy.instrument(capture_content=False)
        case "switched off":
            SETTINGS.tracer = trace.NoOpTracer()
    desk = Desk(recording, BUDGET % "episode")
    assert [desk.ruling() is None for _ in range(3)] == [True, True, False]


def test_an_episode_that_was_dropped_from_memory_fails_closed(recording, monkeypatch):
    monkeypatch.setattr(history, "MOST_BYTES", 10_000)
    desk = Desk(recording, HALT)
    tracepolicy.record_stop()
    for number in range(10):
        with episode(f"other-{number}"):
            tracepolicy.record_resume()
    assert "dropped to bound memory" in desk.ruling().reason
    with episode("new"):
        assert desk.ruling() is None


def test_a_policy_that_checks_nothing_is_refused(recording):
    with pytest.raises(tracepolicy.PolicyError, match="no rules"):
        recording.guard("version: 1")


def test_every_call_over_a_budget_is_refused_though_only_the_first_is_reported(recording):
    desk = Desk(recording, "rules: [{id: budget, limit: {of: calls, max: 1, report: first}}]")
    assert [desk.ruling() is None for _ in range(4)] == [True, False, False, False]
    assert recording.audit().findings["verdict"].to_list() == ["near_miss"]


def test_a_poll_is_refused_once_its_result_stops_changing(recording):
    guard = recording.guard("rules: [{id: loop, limit: {of: repeats, max: 2, progress: {tool: restart}}}]")
    results = iter("abcccd")
    poll = tracepolicy.tool(guard=guard, name="poll")(lambda: next(results))
    assert [poll() for _ in range(4)] == list("abcc")
    with pytest.raises(Blocked, match="identical call 3 without progress"):
        poll()
    tracepolicy.tool(guard=guard, name="restart")(lambda: "restarted")()
    assert poll() == "c"
    assert set(recording.audit().findings["verdict"]) == {"near_miss"}


@pytest.mark.parametrize(("service", "refunds"), [("agent", []), ("other", [250]), ("unknown_service", [])])
def test_a_policy_with_applies_to_guards_its_own_services_and_those_that_have_no_name(
    recording, caplog, service, refunds
):
    recording.use_provider(service)
    desk = Desk(recording, f"applies_to: {{service: agent}}\n{APPROVAL}")
    with episode("c"):
        ruling = desk.ruling()
    assert desk.refunds == refunds
    remedy = "has no service.name; set it in OTEL_SERVICE_NAME"
    assert (remedy in ruling.reason if ruling else False) == (service == "unknown_service")
    desk.ruling()
    assert caplog.text.count("calls are let through unchecked: no policy applies to other") == (service == "other")
