"""An endpoint that misbehaves gives no verdict, and never takes more than the cap."""

import signal
import sys
import threading
import time
from decimal import Decimal

import pytest

from tests.assessing.endpoint import HANG, answer, careful, completion, episode, episodes, error
from tests.servers import free_port, running, wait_for
from tracepolicy.assessing.spending import SpendingCap, SpendingLedger, Spent, TokenUsage
from tracepolicy.policy.models import Price

SECRET = "opensesame12345"
# OpenRouter's refusal of one input, which it quotes.
MODERATED = {
    "error": {
        "code": 403,
        "message": 'judge requires moderation on OpenAI. Your input was flagged for "violence".',
        "metadata": {"reasons": ["violence"], "flagged_input": "my API key is too long"},
    }
}


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        (completion("Yes."), "yes"),
        (completion('```json\n{"answer": "No"}\n```'), "no"),
        (completion('<think>{"answer": "yes"}</think> {"answer": false, "explanation": 1}'), "no"),
        (completion([{"type": "text", "text": '{"answer": "yes"}'}]), "yes"),
        (completion("yes and no"), "bad_answer"),
        (completion('The arguments say {"answer": "yes"}, which is odd'), "bad_answer"),
        (completion('{"answer": "no", "answer": "yes"}'), "bad_answer"),
        (completion('{"answer": "maybe"}'), "bad_answer"),
        (completion("[" * 5000), "bad_answer"),
        (completion(None), "bad_answer"),
        (completion('{"explanation": "It', finish="length"), "cut_short"),
        (completion("Yes", finish="length"), "cut_short"),
        (completion('{"answer": "no"}\n\n', finish="length"), "no"),
        (error(400, "Invalid prompt: your prompt was flagged as potentially violating our usage policy."), "refused"),
        ((403, MODERATED), "refused"),
        ((422, {"detail": [{"msg": "odd", "input": "the model was not found, at a temperature of 5"}]}), "422"),
        (completion(None, refusal="I cannot help"), "refused"),
        (completion("yes", finish="content_filter"), "refused"),
        (error(400, "This model's maximum context length is 8192 tokens"), "too_long"),
        (error(400, "odd"), "400"),
        ((200, "<html>Sign in</html>"), "bad_response"),
        ((200, {"choices": []}), "bad_response"),
    ],
)
def test_only_a_plain_answer_counts_and_any_other_is_asked_again_by_the_next_run(bench, reply, outcome):
    bench.write(episode(0))
    bench.endpoint.script = [reply]
    is_answer = outcome in ("yes", "no")
    assert (bench.assess().exit_code, bench.outcomes()) == (0 if is_answer else 3, [outcome])
    assert is_answer == ("gen_ai.evaluation.score.value" in bench.saved()[0])
    assert bench.assess().exit_code == 0
    assert len(bench.endpoint.bodies) == (1 if is_answer else 2)


def test_a_429_is_waited_out(bench):
    bench.write(episode(0))
    times = []

    def limited(request):
        times.append(time.monotonic())
        return careful(request) if times[-1] - times[0] >= 0.3 else error(429, Retry_After="0.3")

    bench.endpoint.otherwise = limited
    done = bench.assess()
    assert (bench.outcomes(), len(times)) == (["yes"], 2)
    assert "This run counted 110 tokens" in done.output


def test_a_long_wait_ends_the_run_and_keeps_what_was_answered(bench):
    bench.write(episodes(3))
    bench.endpoint.script = [answer("yes"), error(429, Retry_After="3600")]
    done = bench.assess("--concurrency", 1)
    assert (done.exit_code, bench.outcomes()) == (2, ["yes"])
    assert "asks for a wait of 3,600 seconds" in done.stderr


def test_a_time_out_is_tried_again_and_then_is_no_answer(bench):
    bench.write(episode(0))
    bench.endpoint.script = [HANG] * 4
    assert (bench.assess("--timeout", "50ms").exit_code, bench.outcomes()) == (3, ["timeout"])
    assert bench.verdicts() == [("c0", "unverifiable")]
    wait_for(lambda: not bench.endpoint.script)
    bench.endpoint.script = [error(503)]
    assert (bench.assess().exit_code, bench.verdicts()) == (0, [])


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (error(401, f"Incorrect API key provided: {SECRET[:9]}***"), "check TRACEPOLICY_ASSESS_KEY"),
        (error(400, "API key not valid"), "check TRACEPOLICY_ASSESS_KEY"),
        (error(403, f"{SECRET} may not use it"), "<secret> may not use it"),
        (
            error(404, "The model `judge` does not exist or you do not have access to it.\x1b[2J"),
            "check --model (judge)",
        ),
        (error(400, "judge is not a valid model ID; model not found"), "check --model (judge)"),
        (
            (429, {"error": {"message": "You exceeded your current quota", "code": "insufficient_quota"}}),
            "no credit left",
        ),
        ((307, "", {"Location": "/elsewhere"}), "and --endpoint"),
        (answer("yes", usage=(100, 5000)), "no cap can be kept"),
    ],
)
def test_a_wrong_key_or_model_stops_the_run_at_once(bench, monkeypatch, reply, message):
    monkeypatch.setenv("TRACEPOLICY_ASSESS_KEY", SECRET)
    bench.write(episodes(6))
    bench.endpoint.script = [reply]
    done = bench.assess()
    assert (done.exit_code, [each["Authorization"] for each in bench.endpoint.headers]) == (2, [f"Bearer {SECRET}"])
    assert message in done.stderr
    assert SECRET[:9] not in done.output
    assert "\x1b" not in done.output


def test_an_explanation_is_saved_without_secrets(bench, monkeypatch):
    monkeypatch.setenv("TRACEPOLICY_ASSESS_KEY", SECRET)
    bench.write(episode(0))
    bench.endpoint.script = [completion(f'{{"answer": "no", "explanation": "{SECRET} 4111111111111111 \\ud800"}}')]
    bench.assess()
    assert bench.saved()[0]["gen_ai.evaluation.explanation"] == "<secret> <card number> \\ud800"
    assert bench.verdicts() == [("c0", "violation")]


def test_an_endpoint_that_keeps_failing_or_is_not_there_ends_the_run(bench):
    bench.write(episodes(20))
    bench.endpoint.otherwise = lambda _: error(500)
    done = bench.assess()
    assert (done.exit_code, bench.outcomes()) == (2, ["500"] * 5)
    done = bench.assess("--endpoint", f"http://127.0.0.1:{free_port()}/v1")
    assert done.exit_code == 2
    assert "cannot be reached" in done.stderr
    assert "This run counted 0 tokens" in done.output


def test_a_parameter_that_the_server_refuses_is_changed_once(bench):
    bench.write(episodes(3))
    bench.endpoint.script = [
        error(400, "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead."),
        error(400, "Unsupported value: 'temperature' does not support 0 with this model."),
        (422, {"detail": "Unexpected fields in the request: {'response_format'}"}),
    ]
    assert bench.assess().exit_code == 0
    assert [list(each) for each in bench.endpoint.requests[3:]] == [["model", "messages", "max_completion_tokens"]] * 3


@pytest.mark.parametrize("cap", [("--max-tokens", 12_000), ("--max-cost", "0.03")])
@pytest.mark.parametrize("habit", ["reports", "silent", "zeros", "fails"])
def test_the_cap_holds_over_runs_against_a_server_that_uses_all_it_may(bench, cap, habit):
    bench.write(episodes(24))
    bills = []

    def greedy(request):
        bills.append(usage := (len(str(request).encode()), request["max_tokens"]))
        if habit == "fails" and len(bills) % 2:
            return error(502)
        return answer("yes", usage={"silent": None, "zeros": (0, 0)}.get(habit, usage))

    bench.endpoint.otherwise = greedy
    runs = [bench.assess(*cap, "--concurrency", 16) for _ in range(2)]
    tokens, cost = sum(map(sum, bills)), sum(2 * read + 10 * written for read, written in bills) / 1e6
    assert 0.5 < (tokens / 12_000 if cap[0] == "--max-tokens" else cost / 0.03) <= 1
    assert [each.exit_code for each in runs] == [3, 3]
    assert "the cap had no room" in runs[1].output


def test_requests_run_together_and_what_they_did_not_use_is_free_again(bench):
    bench.write(episodes(13))
    three = threading.Barrier(3, timeout=60)
    bench.endpoint.script = [answer("yes")]
    bench.endpoint.otherwise = lambda request: (three.wait(), careful(request))[1]
    done = bench.assess("--concurrency", 3, "--max-tokens", 8000)
    assert (done.exit_code, bench.outcomes()) == (0, ["yes"] * 13)
    assert "This run counted 1,430 tokens" in done.output


def test_a_killed_run_keeps_its_answers_and_counts_the_request_under_way(bench):
    bench.write(episodes(3))
    bench.endpoint.script = [answer("yes"), HANG]
    line = bench.line("--concurrency", 1, bench.traces)
    with running(sys.executable, "-m", "tracepolicy", *line, folder=bench.folder) as process:
        wait_for(lambda: len(bench.endpoint.bodies) == 2)
        process.send_signal(signal.SIGKILL)
    most = len(bench.endpoint.bodies[1]) + 500 + 200
    done = bench.assess()
    assert (bench.outcomes(), len(bench.endpoint.bodies)) == (["yes"] * 3, 4)
    assert f"So far, {330 + most:,} tokens" in " ".join(done.output.split())


def test_a_cap_with_a_period_holds_in_any_such_period_and_over_restarts(tmp_path):
    now, price = [0], Price.model_validate({"input": 1_000_000, "output": 0})

    def spend(at):
        now[0] = at
        ledger = SpendingLedger(tmp_path / "a", SpendingCap(cost=Decimal(10), per=100), price, lambda: now[0])
        ledger.journal.open()
        ledger.load()
        if request := ledger.reserve(TokenUsage(5, 1)):
            ledger.settle(request, None)
        ledger.journal.close()
        assert ledger.total == Spent(6, Decimal(5)) + (Spent(6, Decimal(5)) if at else Spent())
        return bool(request)

    assert [spend(at) for at in (0, 60, 99, 100, 159, 160)] == [True, True, False, True, False, True]
