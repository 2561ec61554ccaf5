"""This module reads ATIF, the Agent Trajectory Interchange Format of the Harbor project."""

import os
import re
from collections import Counter
from pathlib import PurePath
from typing import Any

from tracepolicy.spans.formats.loose import Json, as_list, first, nanoseconds
from tracepolicy.spans.references import Reference, RunFound
from tracepolicy.spans.runs import codex_tools
from tracepolicy.spans.runs.identity import episode_at, key_of
from tracepolicy.spans.runs.output import RunOutput
from tracepolicy.spans.runs.run import CallResult, Run, failure
from tracepolicy.spans.runs.user_text import tell_user_text
from tracepolicy.spans.runs.values import looks_like_tool_use, object_at, text_of, unknown_tool_use


def is_trajectory(value: Any) -> bool:
    """Tell whether a value is a trajectory. The format has a default for its version, so that may be left out."""
    if not isinstance(value, dict):
        return False
    steps = as_list(value.get("steps"))
    has_steps = any(isinstance(step, dict) and {"step_id", "source"} <= step.keys() for step in steps[:1])
    return str(value.get("schema_version")).startswith("ATIF") or (has_steps and "agent" in value)


def read_trajectory(trajectory: Json, place: str, output: RunOutput, parent: Run | None = None) -> None:
    """Read a trajectory, and those of the sub-agents that it embeds, as one episode."""
    steps, agent = trajectory["steps"], object_at(trajectory, "agent")
    key, session = key_of(steps, output.keys), trajectory.get("session_id")
    episode = parent.conversation if parent else str(session or episode_at(place, key))
    run = Run(
        output.spans, str(agent.get("name") or "atif"), f"{session}\n{trajectory.get('trajectory_id')}\n{key}", episode
    )
    run.agent, run.version, run.is_delegated = agent.get("name"), agent.get("version"), parent is not None
    if parent and not parent.clock.is_real:
        run.clock = parent.clock
    own = {"trajectory_id": trajectory.get("trajectory_id"), "session_id": session}
    file = re.sub(r":\d+$", "", place)
    output.references.append(RunFound.named(*_names(own | {"trajectory_path": PurePath(file).name}, file)))
    if rest := trajectory.get("continued_trajectory_ref"):
        names = _names({"trajectory_path": rest}, file)
        output.references.append(Reference.to(f"the rest of the trajectory, {rest},", place, *names))
    embedded = dict(enumerate(as_list(trajectory.get("subagent_trajectories"))))
    by_id = {each.get("trajectory_id"): at for at, each in embedded.items()}
    for number, step in enumerate(steps, 1):
        with output.reading(place, f"step {number}"):
            if step.get("is_copied_context"):  # it happened in the trajectory that this one continues
                continue
            time, results = nanoseconds(step.get("timestamp")), as_list(object_at(step, "observation").get("results"))
            run.model = step.get("model_name") or agent.get("model_name")
            _read_step(run, step, f"{number} {key_of([step], Counter())}", time)
            for reference in (each for result in results for each in as_list(result.get("subagent_trajectory_ref"))):
                if inner := embedded.pop(by_id.get(reference.get("trajectory_id"), -1), None):
                    read_trajectory(inner, place, output, run)
                elif step["source"] == "agent":  # a system step's helpers only summarise the context
                    # A sub-agent may share its parent's session, which then does not name it.
                    other = {field: value for field, value in reference.items() if value != session}
                    if names := _names(other, file):
                        what = f"the sub-agent {first(other, 'trajectory_path', 'trajectory_id', 'session_id')}"
                        output.references.append(Reference.to(what, place, *names))
            _read_results(run, step, results, time)
    for inner in embedded.values():
        with output.reading(place, "a sub-agent's trajectory"):
            read_trajectory(inner, place, output, run)
    run.close()


def _names(reference: Json, file: str) -> list[str]:
    """Return the names of the trajectory that a reference in this file points to."""
    names = [f"{key} {reference[key]}" for key in ("trajectory_id", "session_id") if reference.get(key)]
    if path := reference.get("trajectory_path"):
        whole = os.path.abspath(PurePath(file).parent / path)  # noqa: PTH100 (the file may be in an archive)
        names.append(re.sub(r"\.(gz|zst|bz2|xz)$", "", whole))
    return names


def _read_step(run: Run, step: Json, key: str, time: int) -> None:
    text = text_of(step.get("message") or "")
    if step["source"] == "agent":
        run.reply(time, key)
        run.say(text, time)
        for call in as_list(step.get("tool_calls")):
            tool = call["function_name"]
            run.ask(tool, call.get("tool_call_id"), codex_tools.arguments(tool, call.get("arguments")), time)
        metrics = object_at(step, "metrics")
        run.count(metrics.get("prompt_tokens"), metrics.get("completion_tokens"), metrics.get("cost_usd"))
    elif step.get("tool_calls") or (step["source"] not in ("user", "system") and looks_like_tool_use(step)):
        raise unknown_tool_use(f"source: {step['source']}")
    elif step["source"] == "user":
        tell_user_text(run, text, time)
    else:
        run.tell("system", text, time)


def _read_results(run: Run, step: Json, results: list[Json], time: int) -> None:
    """Report a step's results. Those that name no call are shared by the step's other calls, as in one terminal."""
    calls = as_list(step.get("tool_calls"))
    named: dict[str, list[Json]] = {}
    for result in results:
        named.setdefault(str(result.get("source_call_id") or ""), []).append(result)
    shared = named.pop("", [])
    others = [call for call in calls if str(call.get("tool_call_id")) not in named]
    for call_id, own in named.items():
        run.answer(call_id, _result(run.tool_of(call_id), own), time)
    if shared and others:
        for at, call in enumerate(others):
            # One text for many calls is kept once, with the last, since it may hold the output of any of them.
            own = [shared[at]] if len(shared) == len(others) else shared if call is others[-1] else []
            run.answer(call.get("tool_call_id"), _result(call["function_name"], own), time, call["function_name"])
    elif text := "\n".join(text_of(result.get("content")) for result in shared).strip():
        if step["source"] == "agent" and not calls:
            raise ValueError("it has the result of an action but no `tool_calls`, so what ran is unknown")
        run.tell("system", text, time)


def _result(tool: str | None, results: list[Json]) -> CallResult:
    texts = [text_of(each["content"]) for each in results if each.get("content") is not None]
    result = codex_tools.result_of(tool, "\n".join(texts)) if texts else CallResult()
    # The format has no field for a failure, so producers put one in `extra`.
    if any(first(object_at(each, "extra"), "is_error", "tool_result_is_error") is True for each in results):
        result.error = result.error or failure(result.text)
    return result
