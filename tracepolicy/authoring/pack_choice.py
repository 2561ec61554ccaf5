"""This module chooses the built-in packs that fit an agent, and writes a draft's `include`."""

from collections.abc import Iterator, Sequence
from functools import cache

import polars as pl

from tracepolicy.authoring.seen_tools import SeenTool
from tracepolicy.authoring.survey import Survey
from tracepolicy.model.text import counted
from tracepolicy.policy import Policy
from tracepolicy.policy.loader import load_policy
from tracepolicy.scan.tool_names import is_spelling_of, word_set, words_of
from tracepolicy.support.durations import SECOND, format_duration

FEWEST_TASKS = 20  # fewer say nothing of what is usual
_HEADROOM = 2
_OF_THE_WEB = word_set("web internet bing brave duckduckgo exa firecrawl serpapi serper tavily")
_ROUND_CALLS = (10, 20, 30, 50, 100, 200, 300, 500, 1000, 2000, 5000, 10_000, 100_000)
_ROUND_MINUTES = (5, 10, 15, 30, 60, 120, 240, 480, 1440, 7 * 1440, 30 * 1440)


@cache
def pack(name: str) -> Policy:
    return load_policy(f"builtin:{name}")


def is_of_coding_pack(tool: SeenTool) -> bool:
    """Tell whether the coding-agent pack describes this tool. One that only shares a name has other arguments."""
    coding = pack("coding-agent")
    if coding.tool_key(tool.name) is None:
        return False
    declared = {path.partition(".")[0] for path in coding.tool(tool.name).destination_arguments}
    return not declared or not tool.arguments or not declared.isdisjoint(tool.arguments)


def is_coding_agent(seen: Survey) -> bool:
    """Tell whether the agent has a shell, or changes files with a tool that the coding-agent pack knows."""
    coding = pack("coding-agent")
    return any(
        "shell" in tool.destinations.values() or (is_of_coding_pack(tool) and coding.tool(tool.name).destinations)
        for tool in seen.tools
    )


def includes(seen: Survey, own: Sequence[SeenTool]) -> Iterator[str]:
    """Yield the entries of `include`. `own` are the tools that the draft itself describes."""
    yield from _baseline(seen)
    if is_coding_agent(seen):
        yield "  # The agent runs commands or edits files. The pack describes the tools that are not listed below."
        yield "  - builtin:coding-agent"
    if any("untrusted" in tool.returns for tool in own):
        yield "  # Some tools seem to return text that outsiders can write."
        if any(map(_searches_the_web, own)):
            yield "  # The agent searches the web, so it is meant to open the links that it finds."
            yield "  - {pack: builtin:prompt-injection, tune: {unasked-browsing: {mode: shadow}}}"
        else:
            yield "  - builtin:prompt-injection"
    if any("sensitive" in tool.returns for tool in own) and _has_any(seen, "data-loss", "outward_tools"):
        unfit = ["allowed-destinations", "sensitive-stays-inside"]
        unfit += [] if seen.has_tenants else ["own-tenant-arguments", "own-tenant-records"]
        yield "  # Some tools seem to read private data, and some send things out."
        yield "  # The disabled rules need lists or labels that the traces do not give."
        yield f"  - {{pack: builtin:data-loss, mode: shadow, disable: [{', '.join(unfit)}]}}"
    if _has_any(seen, "support-agent", "refund_tools") and _has_any(seen, "support-agent", "order_tools"):
        yield "  # The agent looks up orders and refunds them. Set the pack's amounts before you enforce it."
        yield "  - {pack: builtin:support-agent, mode: shadow}"


def _has_any(seen: Survey, name: str, tools: str) -> bool:
    return any(is_spelling_of(glob, tool.name) for glob in pack(name).lists[tools] for tool in seen.tools)


def _searches_the_web(tool: SeenTool) -> bool:
    words = set(words_of(tool.name))
    return "search" in words and not _OF_THE_WEB.isdisjoint(words)


def _baseline(seen: Survey) -> Iterator[str]:
    durations = seen.tasks["duration"].drop_nulls()
    has_no_times = len(seen.tasks) and not len(durations)
    if len(seen.tasks) < FEWEST_TASKS:
        yield f"  # With fewer than {FEWEST_TASKS} tasks to go by, the pack's own limits stand."
        if not has_no_times:
            yield "  - builtin:baseline"
            return
    yield "  - pack: builtin:baseline"
    if has_no_times:
        yield "    disable: [task-duration]  # the traces record no times, so it could never be checked"
    if len(seen.tasks) >= FEWEST_TASKS:
        calls = _usual_most(seen.tasks["calls"])
        yield "    tune:"
        yield f"      call-limit: {{limit: {{max: {_rounded_up(_HEADROOM * calls, _ROUND_CALLS)}}}}}  " + (
            f"# 99% of tasks made at most {counted(calls, 'call')}"
        )
    if len(durations) >= FEWEST_TASKS:
        duration = _usual_most(durations)
        minutes = _rounded_up(_HEADROOM * duration / (60 * SECOND), _ROUND_MINUTES)
        yield f"      task-duration: {{limit: {{max: {format_duration(minutes * 60 * SECOND)}}}}}  " + (
            f"# 99% of tasks took at most {format_duration(-(-duration // SECOND) * SECOND)}"
        )


def _usual_most(values: pl.Series) -> int:
    return int(values.quantile(0.99, "higher") or 0)


def _rounded_up(value: float, steps: Sequence[int]) -> int:
    return next((step for step in steps if step >= value), steps[-1])
