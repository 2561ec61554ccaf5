"""What an audit says beside its findings, and the options and Python function that start one."""

import json
import os
import pty
import signal
import subprocess
import sys
from datetime import UTC, datetime

import pytest

import tracepolicy
from tests.servers import wait_for
from tests.support import EPOCH, SECOND, call, cli, report_of, request, span, write_traces
from tracepolicy.support.quantities import parse_share, parse_size, parse_time
from tracepolicy.support.sampling import draw

FORBID_RM = "rules: [{id: no-rm, when: {tool: rm}, forbid: true}]"


@pytest.fixture
def policy(tmp_path):
    (tmp_path / "policy.yaml").write_text(FORBID_RM)
    return tmp_path / "policy.yaml"


@pytest.mark.parametrize(
    ("rule", "warning"),
    [
        ("{when: {tool: refnud}, forbid: true}", "no trace has the tool `refnud`; did you mean `refund`?"),
        ("{forbid: args.amont > 1}", "no trace has `args.amont`; did you mean `args.amount`?"),
        ("{forbid: result.order.stat = 'x'}", "no trace has `result.order.stat`; did you mean `result.order.state`?"),
        ("{forbid: \"attributes['teem'] = 'x'\"}", "did you mean `attributes['team']`?"),
        ("{forbid: \"resource['service.nam'] = 'x'\"}", "did you mean `resource['service.name']`?"),
        ("{require_approval: {match: [amont]}}", "no trace has `args.amont`"),
    ],
)
def test_a_name_that_no_trace_has_is_warned_of(rule, warning):
    refund = call("refund", {"amount": 5}, result={"order": {"state": "paid"}}, attributes={"team": "a"})
    (found,) = report_of(f"rules: [{{id: r, {rule[1:]}]", refund).warnings
    assert warning in found


def test_a_rare_field_and_uncaptured_arguments_draw_no_warning():
    policy = "rules: [{id: r, forbid: args.force}]"
    assert not report_of(policy, *(call("push", {"n": n}) for n in range(300)), call("push", {"force": False})).warnings
    assert not report_of(policy, call("push")).warnings


@pytest.mark.parametrize(
    ("spans", "what", "remedy"),
    [
        ([], "the input holds no spans", "trace files"),
        ([span("GET /")], "no tool call was found in 1 span", "instrument"),
        ([call("rm")], "1 finding of r", "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"),
        ([call("rm", '{"force": tr')], "1 finding of r", "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT"),
    ],
)
def test_what_cannot_be_checked_is_no_pass_and_comes_with_a_remedy(spans, what, remedy):
    report = report_of("rules: [{id: r, forbid: args.force}]", *spans)
    (gap,) = report.gaps
    assert (report.exit_status, what in gap.what, remedy in gap.remedy) == (3, True, True)


def test_traces_with_no_conversation_id_are_pointed_out():
    (gap,) = report_of(FORBID_RM, *(call("rm", {}, trace=n, conversation=None) for n in (1, 2))).gaps
    assert "2 traces with calls had no conversation id" in gap.what


def test_the_python_function_gives_frames_and_raises_our_errors(tmp_path, policy):
    traces = write_traces(tmp_path / "t.json", call("ls", {}), call("rm", {"path": "/"}))
    report = tracepolicy.audit([traces], policy=policy)
    assert report.findings.select("rule", "verdict", "tool").rows() == [("no-rm", "violation", "rm")]
    assert report.episodes.select("episode", "calls").rows() == [("conv", 2)]
    printed = json.loads(cli("audit", "-p", policy, "--format", "json", traces).stdout)
    assert list(printed["findings"][0]) == report.findings.columns
    with pytest.raises(tracepolicy.InputError, match="no such file"):
        tracepolicy.audit(tmp_path / "none.json")
    policy.write_text("tools: {}")
    with pytest.raises(tracepolicy.PolicyError, match="checks nothing"):
        tracepolicy.audit(traces, policy=policy)


def test_every_public_name_is_there():
    assert [name for name in tracepolicy.__all__ if not getattr(tracepolicy, name).__doc__] == []


def test_a_period_chooses_the_findings_but_rules_see_what_came_before(tmp_path, policy):
    policy.write_text("rules: [{id: twice, limit: {of: calls, max: 1}}]")
    calls = [call("a", {}, at=at) for at in (0, 100, 200, 300)]
    since, until = (datetime.fromtimestamp(EPOCH // SECOND + at, UTC) for at in (100, 300))
    report = tracepolicy.audit(write_traces(tmp_path / "t.json", *calls), policy=policy, since=since, until=until)
    assert report.findings["span_id"].to_list() == [each["spanId"] for each in calls[1:3]]
    assert report.summary.calls == 2
    assert tracepolicy.audit(tmp_path / "t.json", policy=policy, since="2100-01-01").exit_status == 3


def test_a_sample_is_whole_episodes_and_lies_within_any_larger_one(tmp_path, policy):
    calls = (call("rm", {}, conversation=f"c{n}") for n in range(400) for _ in range(2))
    traces = write_traces(tmp_path / "t.json", *calls)
    small, large = (tracepolicy.audit(traces, policy=policy, sample=share) for share in ("5%", 0.5))
    assert 8 < small.summary.episodes < 35
    assert small.summary.violations == 2 * small.summary.episodes
    assert set(small.episodes["episode"]) < set(large.episodes["episode"])
    assert draw("abc") == pytest.approx(0xBA7816BF8F01CFEA / 2**64)  # the published SHA-256, so on any machine


def test_quantities_as_people_write_them():
    assert {parse_time(text) for text in ("2026-09-21T14:13:20Z", "2026-09-21 16:13:20+02:00")} == {EPOCH}
    assert parse_time("2d") < parse_time("1d") < parse_time(datetime.now(UTC))
    assert [parse_share(text) for text in ("1%", "0.25", "100 %")] == [0.01, 0.25, 1]
    assert [parse_size(text) for text in ("1GB", "1.5 gib", "512M")] == [10**9, 3 * 2**29, 512 * 10**6]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--since", "last week"], "`last week` is not a time"),
        (["--sample", "5"], "`5` is not a share"),
        (["--sample", "nan"], "`nan` is not a share"),
        (["--memory-limit", "lots"], "`lots` is not a size"),
        (["--memory-limit", "4"], "`4` is not a size"),
        (["--since", "1d", "--until", "2d"], "--since must be earlier than --until"),
    ],
)
def test_a_bad_option_is_explained(options, complaint):
    done = cli("audit", *options, "-")
    assert (done.exit_code, complaint in done.stderr) == (2, True)


def test_events_are_listed_with_secrets_masked(tmp_path):
    key = "AKIA" + "Q7RT2MZX9LWB4KPD"
    traces = write_traces(tmp_path / "t.json", call("a", {"key": key, "n": 1}), call("b", conversation="other"))
    first, second = map(json.loads, cli("events", "--format", "jsonl", traces).stdout.splitlines())
    assert (first["kind"], first["args"]["n"], second["args"]) == ("call", 1, None)
    assert key not in json.dumps(first) + cli("events", traces).stdout
    assert "other" not in cli("events", "--episode", "conv", traces).stdout
    assert cli("events", "--episode", "none", traces).exit_code == 3


def test_a_long_run_shows_progress_and_cleans_up_when_it_is_ended(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    terminal, its_end = pty.openpty()
    line = [sys.executable, "-m", "tracepolicy", "audit", "--memory-limit=1MB", f"--scratch={scratch}", "-"]
    record = json.dumps(request(call("a", {"text": "x" * 2**20}))).encode() + b"\n"
    with subprocess.Popen(line, stdin=subprocess.PIPE, stderr=its_end, env=os.environ | {"TERM": "xterm"}) as process:
        os.set_blocking(terminal, False)
        shown = bytearray()

        def feed():
            process.stdin.write(record)
            shown.extend(os.read(terminal, 4096))
            return b"Reading" in shown and list(scratch.iterdir())

        try:
            wait_for(feed, "a progress bar and a partition")
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 143
    assert not list(scratch.iterdir())


def test_the_shell_completes_commands_and_options():
    def offered(words):
        asking = {"_TRACEPOLICY_COMPLETE": "bash_complete", "COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
        line = [sys.executable, "-m", "tracepolicy"]
        return subprocess.run(line, env=os.environ | asking, capture_output=True, text=True, check=True).stdout.split()

    assert offered("tracepolicy au") == ["plain,audit"]
    assert offered("tracepolicy audit --format sa") == ["plain,sarif"]
    assert offered("tracepolicy audit tra") == ["file,tra"]
