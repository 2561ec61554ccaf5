"""ATIF trajectories and lists of messages."""

import gzip

import pytest

from tests.runs.support import NO_WIPE, audit, chat, events, lines, save, step, trajectory
from tests.support import cli


def test_a_trajectory_and_its_embedded_sub_agent_are_the_episode_of_its_session(tmp_path):
    inner = trajectory(step("wipe"), session_id="inner", trajectory_id="k")
    delegating = step("task", {"subagent_trajectory_ref": [{"trajectory_id": "k"}]})
    run = [trajectory(delegating, subagent_trajectories=[inner])]
    assert events(tmp_path, run, "call", "episode", "tool") == [("s", "task"), ("s", "wipe")]
    assert not audit(tmp_path, run).errors


@pytest.mark.parametrize(
    "first",
    [
        trajectory(step("task", {"subagent_trajectory_ref": [{"session_id": "other"}]})),
        trajectory(step("task", {"subagent_trajectory_ref": [{"session_id": "s", "trajectory_path": "./b.json"}]})),
        trajectory(step("look"), continued_trajectory_ref="b.json"),
    ],
)
def test_a_trajectory_that_is_referred_to_must_be_read(first, tmp_path):
    (error,) = audit(tmp_path, {"one/a.json": [first], "two/b.json": [trajectory(step("look"))]}).errors
    assert "was not read" in error.cause
    packed = gzip.compress(lines([trajectory(step("wipe"), session_id="other")]).encode())
    report = audit(tmp_path, {"one/b.json.gz": packed})
    assert (report.errors, report.exit_status) == ([], 1)


def test_the_summariser_of_a_system_step_need_not_be_read(tmp_path):
    results = [{"subagent_trajectory_ref": [{"session_id": "summary"}]}]
    run = trajectory(step("look"), {"source": "system", "observation": {"results": results}})
    assert audit(tmp_path, [run]).exit_status == 0


def test_copied_steps_are_passed_over(tmp_path):
    run = trajectory(step("wipe", is_copied_context=True), step("look"))
    assert events(tmp_path, [run], "call", "tool") == ["look"]


def test_a_result_of_an_action_that_is_only_text_is_an_error(tmp_path):
    acted = {"source": "agent", "message": "I run wipe.", "observation": {"results": [{"content": "ok"}]}}
    assert audit(tmp_path, [trajectory(step("look"), acted)]).exit_status == 2


LOOK, WIPE = chat("look", "a"), chat("wipe", "b")


@pytest.mark.parametrize(
    "document",
    [
        {"messages": LOOK, "history": WIPE},
        {"messages": LOOK, "helpers": [{"messages": WIPE}]},
        {"messages": LOOK, "history": LOOK + WIPE},
        {"messages": LOOK + WIPE, "steps": [{"messages": LOOK}, {"messages": LOOK + WIPE}]},
        {"request": {"messages": LOOK + WIPE}, "history": WIPE},
    ],
)
def test_each_call_of_a_document_with_several_lists_counts_once(document, tmp_path):
    assert sorted(events(tmp_path, [document], "call", "tool")) == ["look", "wipe"]


def test_each_list_is_an_episode_even_if_two_are_alike(tmp_path):
    summary = audit(tmp_path, [{"messages": WIPE}] * 2).summary
    assert (summary.episodes, summary.violations) == (2, 2)


def test_calls_that_share_an_id_in_one_list_each_count(tmp_path):
    assert events(tmp_path, [chat("look") + chat("wipe")], "call", "tool") == ["look", "wipe"]


@pytest.mark.parametrize(("call_id", "is_kept"), [("call_Ab3dEf6hIj9kLm2nOp5q", True), ("c", False)])
def test_a_list_that_grows_keeps_its_finding_ids_only_with_a_random_id(call_id, is_kept, tmp_path):
    early, late = (audit(tmp_path, [chat("wipe", call_id) + more]).findings["id"].item() for more in ([], LOOK))
    assert (early == late) is is_kept


def test_a_rule_on_time_is_unverifiable_without_times(tmp_path):
    report = audit(tmp_path, [LOOK], "include: [builtin:baseline]")
    assert report.findings.select("rule", "verdict").rows() == [("task-duration", "unverifiable")]
    assert audit(tmp_path, [LOOK], "include: [{pack: builtin:baseline, disable: [task-duration]}]").exit_status == 0


def test_tables_keep_the_order_with_made_up_times(tmp_path):
    times = audit(tmp_path, [chat("wipe", "a") + WIPE]).findings["time"]
    assert (times.n_unique(), times.dt.date().cast(str).unique().to_list()) == (2, ["1970-01-02"])


def test_an_import_settles_references_too(tmp_path):
    (policy := tmp_path / "policy.yaml").write_text(NO_WIPE)
    files = {"a.json": [trajectory(step("look"), continued_trajectory_ref="b.json")]}
    assert cli("import", "--data", tmp_path / "store", save(tmp_path, files)).exit_code == 2
    files = {"b.json": [trajectory(step("wipe"))]}
    assert cli("import", "--data", tmp_path / "store", save(tmp_path, files)).exit_code == 0
    assert cli("audit", "-p", policy, tmp_path / "store").exit_code == 1
