import json

import pytest

from benchmarks.evidence import false_alarms
from tests.support import SHARED, call, cli, decision, model, needs_shared, span, write_traces
from tracepolicy import InputError, drift, save_baseline


def traffic(count=100, *, on="m1", prompt="Be kind.", tools="[]", args=None, failing=0.05, approved=0.9, extra=()):
    """`extra` has a tool for each of the first episodes to call."""
    spans = []
    for n in range(count):
        own = {"conversation": f"e{n}", "trace": n + 1}
        given = {"order": f"o{n}", "amount": n} if args is None else args
        said = {"gen_ai.system_instructions": prompt.format(n=n), "gen_ai.tool.definitions": tools}
        spans.append(model(name=on, attributes=said, **own))
        spans += [decision("refund", given, **own)] if n < approved * count else []
        spans.append(call("refund", given, error="no" if n < failing * count else None, **own))
        spans += [call(tool, {}, **own) for tool in extra[n : n + 1]]
    return spans


@pytest.fixture(scope="module")
def usual(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("usual"), traffic())


def saved(folder, spans):
    save_baseline(write_traces(folder / "before.json", *spans), folder / "baseline.json")
    return folder / "baseline.json"


@pytest.fixture
def compare(tmp_path, usual):
    def run(now, baseline=usual, **options):
        return drift(write_traces(tmp_path / "now.json", *now), baseline=baseline, **options)

    return run


@pytest.mark.parametrize(
    ("change", "kind", "words"),
    [
        ({"extra": ["wire"]}, "tool", "a new tool, wire, in 1 of 100 episodes"),
        ({"args": {"order": "o", "amount": "12"}}, "arguments", "amount: text"),
        ({"args": {"order": "o", "amount": 1, "to": [{"iban": None}]}}, "arguments", "to: list"),
        ({"args": {"order": "o"}}, "arguments", "amount: number in 0% (0 of 100)"),
        ({"failing": 0.3}, "errors", "refund failed in 30% (30 of 100) of episodes, against 5% (5 of 100) before"),
        ({"approved": 0.5}, "approvals", "refund had an approval in 50%"),
        ({"on": "m2"}, "model", "another model, m2"),
        ({"prompt": "Be curt."}, "prompt", "another prompt"),
        ({"tools": '[{"name": "wire"}]'}, "tool_definitions", "another set of tool definitions"),
    ],
)
def test_each_change_is_found_and_nothing_else(compare, change, kind, words):
    report = compare(traffic(**change))
    assert set(report.drift["kind"]) == {kind}
    assert words in report.drift["message"][0]
    assert report.drift["episode"][0] is not None
    assert report.exit_status == 1


def test_other_values_and_small_movements_are_no_drift(compare):
    report = compare(traffic(150, args={"order": "x", "amount": 2.5, "note": None}, failing=0.09, approved=0.85))
    assert (report.exit_status, len(report.drift), len(report.rare)) == (0, 0, 0)


def test_one_loop_of_failures_is_one_episode(compare):
    loop = [call("refund", {"order": "o", "amount": 1}, error="no", conversation="e0") for _ in range(200)]
    assert compare([*traffic(), *loop]).exit_status == 0


def test_where_the_baseline_has_rare_tools_another_is_listed_but_is_no_drift(compare, tmp_path):
    before, now = saved(tmp_path, traffic(extra=["a", "b"])), traffic(extra=["c"])
    report = compare(now, before)
    assert (report.exit_status, report.rare["subject"].to_list()) == (0, ["c"])
    assert compare(now, before, strict=True).exit_status == 1
    assert compare(traffic(extra=["c"] * 10), before).exit_status == 1
    (tmp_path / "policy.yaml").write_text("tools: {refund: {}, a: {}, b: {}}")
    assert compare(now, before, policy=tmp_path / "policy.yaml").exit_status == 1


def test_a_prompt_that_differs_in_every_episode_is_no_drift(compare, tmp_path):
    assert (
        compare(traffic(prompt="Hello, guest {n}."), saved(tmp_path, traffic(prompt="Hello, user {n}."))).exit_status
        == 0
    )


def test_too_little_to_compare_is_not_no_drift(compare, tmp_path):
    assert compare(traffic(5)).exit_status == 3
    assert compare(traffic(5, on="m2")).exit_status == 1
    report = compare(
        [call("refund", None, conversation=f"e{n}") for n in range(30)], saved(tmp_path, traffic(approved=0))
    )
    assert report.exit_status == 3
    assert report.gaps[0].what == "the traffic does not show its arguments, which the baseline does"


def test_a_baseline_holds_no_value(tmp_path):
    args = {"to": "ann@example.com", "shares": {"bob@example.com": 1, "acct_991234": 2}}
    save_baseline(write_traces(tmp_path / "t.json", *traffic(2, args=args)), tmp_path / "baseline.json")
    text = (tmp_path / "baseline.json").read_text()
    assert "shares.*: number" in text
    assert not any(value in text for value in ("example.com", "991234", "Be kind", '"e0"'))


def test_the_command(tmp_path):
    baseline, before = tmp_path / "baseline.json", write_traces(tmp_path / "before.json", *traffic(30))
    now = write_traces(tmp_path / "now.json", *traffic(30, on="m2"))
    assert cli("drift", "--save", baseline, before).exit_code == 0
    baseline.write_bytes(baseline.read_text().replace("\n", "\r\n").encode("utf-16"))
    assert cli("drift", "--baseline", baseline, before).stdout.splitlines()[-1].startswith("NO DRIFT")
    done = cli("drift", "--baseline", baseline, "--format", "json", now)
    assert (done.exit_code, json.loads(done.stdout)["drift"][0]["subject"]) == (1, "m2")
    assert "**DRIFTED**" in cli("drift", "--baseline", baseline, "--format", "markdown", now).stdout
    assert "not a baseline" in cli("drift", "--baseline", before, now).stderr
    assert cli("drift", now).exit_code == cli("drift", "--save", baseline, "--baseline", baseline, now).exit_code == 2


def test_no_baseline_is_saved_from_damaged_or_empty_input(tmp_path):
    traces = write_traces(tmp_path / "t.jsonl", model())
    with pytest.raises(InputError, match="no tool call"):
        save_baseline(traces, tmp_path / "baseline.json")
    traces.write_text(write_traces(traces, *traffic(2)).read_text() + '{"resourceSpans": [')
    with pytest.raises(InputError, match="damaged"):
        save_baseline(traces, tmp_path / "baseline.json")
    assert not (tmp_path / "baseline.json").exists()


@needs_shared
@pytest.mark.parametrize("name", ["tau", "agentdojo"])
def test_random_halves_of_real_traffic_do_not_drift(name):
    assert false_alarms(SHARED / "data" / name / "traces", rounds=10) == 0


def test_a_call_with_no_name_is_a_tool_of_its_own(compare):
    nameless = span("", {"gen_ai.operation.name": "execute_tool"}, conversation="e0")
    assert compare([*traffic(), nameless]).drift["subject"].to_list() == ["(no name)"]
