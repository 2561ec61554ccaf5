"""Requests that wait are decided together, and each gets the answer that it would get alone."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from tests.sdk.deciding import Client
from tests.sidecars import fetch, serving
from tracepolicy.guard import together
from tracepolicy.sidecar.decide import batching
from tracepolicy.sidecar.decide.batching import Batcher

POLICY = """
rules:
  - {id: approval, when: {tool: pay}, require_approval: {within: 15m}}
  - {id: retries, when: {tool: fetch}, limit: {of: retries, max: 1, warn_at: off}}
  - {id: halt, when: {tool: [pay, reply]}, forbid_after: {event: stop}}
  - {id: small, when: {tool: quote}, forbid: args.amount > 5}
"""
AMOUNT = {"amount": 9}


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("sidecar"), POLICY) as served:
        yield served


def approved(client):
    return partial(client.ask, "pay", AMOUNT, 2, carrying=[client.approval("pay", AMOUNT, 1)])


def unapproved(client):
    return partial(client.ask, "pay", AMOUNT, 2)


def spent_by_a_running_call(client):
    approved(client)()
    return partial(client.ask, "pay", AMOUNT, 3)


def spent_by_a_later_call(client):
    approved(client)()
    return partial(client.ask, "pay", AMOUNT, 1.5)


def stopped(client):
    client.export(client.span("stop", 1, {"tracepolicy.event": "stop"}, end=1))
    return partial(client.ask, "reply", {}, 2)


def not_stopped(client):
    return partial(client.ask, "reply", {}, 0)


def after_unreported_attempts(client, **fields):
    for second in (1, 2):
        client.ask("fetch", {}, second, **fields)
    return partial(client.ask, "fetch", {}, 3, **fields)


def after_recorded_attempts(client):
    return after_unreported_attempts(client, record=True)


def too_much(client):
    return partial(client.ask, "quote", AMOUNT, 1)


CASES = {
    approved: ("allow", True),
    unapproved: ("needs_approval", True),
    spent_by_a_running_call: ("needs_approval", True),
    spent_by_a_later_call: ("needs_approval", True),
    stopped: ("deny", True),
    not_stopped: ("allow", True),
    after_unreported_attempts: ("deny", False),
    after_recorded_attempts: ("allow", False),
    too_much: ("deny", True),
}


def at_once(monkeypatch, questions, *, decided):
    """Ask so that all are read in one batch, and so many wait for the first batch of decisions."""
    awaited, take = {"decide-read": len(questions), "decide": decided}, Batcher._take
    name = lambda batcher: batcher.thread._thread_name_prefix  # noqa: E731
    monkeypatch.setattr(Batcher, "_is_full", property(lambda self: len(self._waiting) >= awaited.get(name(self), 0)))
    monkeypatch.setattr(Batcher, "_take", lambda self: (awaited.pop(name(self), None), take(self))[1])
    monkeypatch.setattr(batching, "_WAIT_FOR_EACH", 90)
    monkeypatch.setattr(batching, "_LONGEST_WAIT", 90)
    with ThreadPoolExecutor(len(questions)) as pool:
        return list(pool.map(lambda ask: ask(), questions))


def test_calls_of_different_episodes_share_one_build_and_get_their_own_answers(sidecar, monkeypatch):
    alone = [case(Client(sidecar.url))().answer for case in CASES]
    assert [(each["decision"], each["verified"]) for each in alone] == list(CASES.values())
    questions, sizes, rule = [case(Client(sidecar.url)) for case in CASES], [], together._rule_together
    monkeypatch.setattr(together, "_rule_together", lambda *given: sizes.append(len(found := rule(*given))) or found)
    assert [each.answer for each in at_once(monkeypatch, questions, decided=len(CASES))] == alone
    assert sizes == [len(CASES)]


def test_bad_requests_fail_no_other(sidecar, monkeypatch):
    def status(body):
        return fetch(sidecar.url + "/api/v1/decide", body, {"Content-Type": "application/json"}).status

    earlier = not_stopped(Client(sidecar.url))().span
    again = f'{{"tool": "reply", "trace_id": "{earlier.trace_id}", "span_id": "{earlier.span_id}"}}'.encode()
    questions = [partial(status, b"{"), approved(Client(sidecar.url)), partial(status, again)]
    unreadable, first, repeated, last = at_once(monkeypatch, [*questions, too_much(Client(sidecar.url))], decided=3)
    assert (unreadable, first.decision, repeated, last.decision) == (400, "allow", 409, "deny")


def test_calls_of_one_episode_cannot_share_an_approval(sidecar, monkeypatch):
    client = Client(sidecar.url)
    client.export(client.approval("pay", AMOUNT, 1))
    answers = at_once(monkeypatch, [unapproved(client)] * 3, decided=1)
    assert sorted(each.decision for each in answers) == ["allow", "needs_approval", "needs_approval"]


def test_an_open_span_that_one_request_brings_is_no_part_of_another_ones_episode(sidecar, monkeypatch):
    one, other = Client(sidecar.url), Client(sidecar.url)
    running = other.span(
        "execute_tool pay", 1.5, {"gen_ai.operation.name": "execute_tool", **other.action("pay", AMOUNT)}
    )
    questions = [partial(one.ask, "reply", {}, 2, carrying=[running]), approved(other)]
    assert [each.decision for each in at_once(monkeypatch, questions, decided=2)] == ["allow", "allow"]
