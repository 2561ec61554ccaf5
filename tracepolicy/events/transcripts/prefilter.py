"""This module rules out, mostly by column operations, the episodes in which every proposal plainly has its call."""

from collections import Counter

import polars as pl

from tracepolicy.events.transcripts.conversation import proposed_in
from tracepolicy.events.transcripts.plain_text import CALL_PREFILTER
from tracepolicy.model.masks import MASK_PATTERN

# In every shape that we read, a proposal has its tool under such a key: in JSON, in a Python literal, or flattened.
_NAME_KEY = r"""["'.](?:name|toolName|tool_name)\\*["']"""
_NAME = rf"""{_NAME_KEY}(?:,"value")?\s*:\s*\\*["']?[^"'\\]*|{CALL_PREFILTER}"""
# An input that contains none of these quotes no result.
_RESPONSES = [
    *('"tool"', "'tool'", "tool_call_id", "tool_call_response", "gen_ai.tool.message", "tool-response"),
    *("tool_result", "tool-result", "toolResult", "function_call_output", "function_response", "functionResponse"),
    *("tool_response", "toolResponse", "Observation:", "Function Output:"),
]


def may_propose(output: pl.Expr) -> pl.Expr:
    """Test whether a model's output may ask for a call."""
    return output.str.contains(f"{_NAME_KEY}|{CALL_PREFILTER}")


def episodes_to_read(models: pl.DataFrame, calls: pl.DataFrame, *, unanswered_too: bool) -> pl.Series:
    """Return the episodes that may have a proposal with no call. Both frames must be in the order of their starts.

    Without `unanswered_too`, a proposal counts only if a later model call could have been given its result.
    """
    found = [_quoting_unseen_calls(models, calls)]
    short = _short_of_calls(models, calls)
    if not unanswered_too and len(short):
        last = models.filter(pl.col("input").is_not_null()).group_by("episode").agg(last=pl.col("start_ns").max())
        short = short.join(last, on="episode").filter(pl.col("start_ns") <= pl.col("last"), ~pl.col("is_last"))
    # An argument may be called `name` too, so the few outputs that are left are read properly.
    episodes: set[str] = set()
    for episode, output, tools in short.select("episode", "output", "tools").iter_rows():
        if episode not in episodes and Counter(call.tool for call in proposed_in(output) or ()) - Counter(tools or ()):
            episodes.add(episode)
    return pl.concat([*found, pl.Series("episode", list(episodes), dtype=pl.String)])


def _short_of_calls(models: pl.DataFrame, calls: pl.DataFrame) -> pl.DataFrame:
    """Return the model calls whose output names other tools than the `tools` that ran before the next one."""
    # A retry has the id or the arguments of the call before it, and stands for no further proposal.
    ran = (
        calls.lazy()
        .select("episode", "start_ns", "tool", which=pl.coalesce("call_id", "args"))
        .join_asof(
            models.lazy().select("episode", "start_ns", "row"), on="start_ns", by="episode", check_sortedness=False
        )
        .unique(["row", "tool", "which"])
        .group_by("row")
        .agg(tools=pl.col("tool").sort())
    )
    named = (
        pl.col("output").str.extract_all(_NAME).list.eval(pl.element().str.replace(r"""(?s)^.*["']""", "")).list.sort()
    )
    return (
        models.lazy()
        .select("row", "episode", "start_ns", "output", named=named, is_last=pl.col("episode").is_last_distinct())
        .filter(pl.col("named").list.len() > 0)
        .join(ran, on="row", how="left")
        .filter(pl.col("named").ne_missing(pl.col("tools")))
        .collect(engine="in-memory")
    )


def _quoting_unseen_calls(models: pl.DataFrame, calls: pl.DataFrame) -> pl.Series:
    """Return the episodes whose inputs quote results, where the outputs may not show what was asked for."""
    output = pl.col("output")
    is_whole = (
        output.str.contains(r"\A\s*[\[{]") & output.str.contains(r"[\]}]\s*\z") & ~output.str.contains(MASK_PATTERN)
    )
    is_hidden = ~is_whole.fill_null(False) & (pl.col("outcome") != "failed")
    lacks_calls = ~pl.col("episode").is_in(calls["episode"].implode())
    doubtful = models.select("episode", "input", wanted=lacks_calls | is_hidden)
    if not doubtful["wanted"].any():
        return doubtful["episode"].clear()
    doubtful = doubtful.filter(pl.col("wanted").any().over("episode"))
    return doubtful["episode"].filter(doubtful["input"].str.contains_any(_RESPONSES))
