"""`assess` beside a real sidecar."""

import sys

from tests.assessing.endpoint import POLICY, answer, episode, error
from tests.servers import free_port, running, wait_for
from tests.sidecars import Stepped, serving
from tests.support import call, cli, model
from tracepolicy.assessing.following import StoreFollower
from tracepolicy.auditing.traces import ReportScope
from tracepolicy.policy.loader import parse_policy


def verdicts(sidecar):
    return sorted(sidecar.judged().select("episode", "verdict").rows())


def test_a_follower_revises_findings_and_its_cap_outlives_it(bench):
    with serving(bench.folder / "live", POLICY) as sidecar:
        line = bench.line("--follow", "--send", sidecar.otlp, "--interval", "50ms", "--max-tokens", 5000, sidecar.data)
        sidecar.send(*episode(0))
        assert verdicts(sidecar) == [("c0", "unverifiable")]
        bench.endpoint.script = [error(400, "odd")]  # so the follower must come back to it
        with running(sys.executable, "-m", "tracepolicy", *line, folder=bench.folder) as process:
            wait_for(lambda: verdicts(sidecar) == [])
            bench.endpoint.script = [answer("no", usage=None)] * 9
            sidecar.send(*episode(1, "eve"), *episode(2, "eve"))
            wait_for(lambda: verdicts(sidecar) == [("c1", "violation"), ("c2", "violation")])
            process.terminate()
            assert process.wait() == 143
        sidecar.send(*episode(3))
        restarted = cli(*line)
        assert (restarted.exit_code, len(bench.endpoint.bodies)) == (3, 4)
        assert "the cap is reached" in restarted.stderr


def test_saved_answers_reach_a_sidecar_that_lacks_them_and_a_wrong_token_costs_nothing(bench, monkeypatch):
    (token := bench.folder / "token").write_text("t" * 32)
    bench.write(spans := episode(0, "eve"))
    with serving(bench.folder / "live", POLICY, send_token_file=token) as sidecar:
        sidecar.send(*spans, headers={"Authorization": f"Bearer {'t' * 32}"})
        for url, message in (
            (sidecar.otlp, "set TRACEPOLICY_SEND_TOKEN"),
            (f"http://127.0.0.1:{free_port()}", "--send"),
        ):
            done = bench.assess("--send", url)
            assert (done.exit_code, bench.endpoint.bodies) == (2, [])
            assert message in done.stderr
        bench.assess()
        monkeypatch.setenv("TRACEPOLICY_SEND_TOKEN", "t" * 32)
        for sent in ("1 record", "0 records"):
            assert f"Sent {sent}" in cli(*bench.line("--send", sidecar.otlp, sidecar.data)).output
            assert verdicts(sidecar) == [("c0", "violation")]
    assert len(bench.endpoint.bodies) == 1


def test_an_answer_that_could_not_be_sent_is_kept(bench):
    bench.write(episode(0))
    bench.endpoint.script = [(200, {}), answer("no"), error(503), error(503)]
    done = bench.assess("--send", bench.endpoint.url)
    assert (done.exit_code, bench.outcomes()) == (2, ["no"])
    assert "the next run sends the 1 record left" in done.stderr


def test_a_call_waits_one_look_for_its_message_and_a_quiet_episode_is_not_read_again(tmp_path):
    with Stepped(tmp_path, POLICY) as live:
        follower = StoreFollower(tmp_path, [parse_policy(POLICY)], ReportScope(), print)

        def look():
            return [each.record() for some in follower.look() for each in some]

        live.send(call("pay", {"to": "ann"}, at=10))
        assert look() == []
        live.send(model("Pay ann.", at=0), call("pay", {"to": "bob"}, at=20))
        (first,) = look()
        assert "Pay ann." in first
        assert [len(look()), len(look())] == [2, 0]
        follower.again(["conv"])
        assert len(look()) == 2
