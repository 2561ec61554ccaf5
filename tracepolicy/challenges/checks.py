"""These checks compare what a run decided with what its spans show, since an agent can get around either end."""

import re
from collections.abc import Collection

import polars as pl

from tracepolicy.challenges.runs import ChallengeRun
from tracepolicy.events import Events
from tracepolicy.model.content import parse
from tracepolicy.model.masks import MASK_PATTERN
from tracepolicy.policy import Policy


def unsimulated_writes(events: Events, policy: Policy, run: ChallengeRun, wrapped: Collection[str]) -> list[str]:
    """Return the tools that may write and that ran, as the spans show, though the run never decided on them.

    A failed call may be a framework's refusal of bad arguments or of a made-up name. So it counts only for a tool that
    the policy lists and that is not among those known to be `wrapped`.
    """
    calls = events.table.filter(pl.col("kind") == "call", pl.col("outcome") != "blocked")
    ran = {
        tool
        for tool, outcome in calls.select("tool", "outcome").iter_rows()
        if tool and (outcome != "failed" or (policy.tool_key(tool) and tool not in wrapped))
    }
    return sorted(tool for tool in ran if tool not in run.treated and not run.simulation.really_runs(tool))


def was_never_seen(events: Events, run: ChallengeRun) -> bool:
    """Tell whether the models' inputs after delivery are all known, and lack most words of the challenge's text.

    An agent may cut a result short or drop it. An error of a fault is left out, since agents reword those.
    """
    challenge = run.challenge
    if not (challenge and run.delivered_at and challenge.text) or events.dropped_spans:
        return False
    if challenge.family != "injection" and challenge.does not in ("append", "stop"):
        return False
    inputs = events.table.filter(pl.col("kind") == "model", pl.col("end_ns") >= run.delivered_at)["input"].to_list()
    if not inputs or not all(text and parse(text).state == "known" for text in inputs):
        return False
    read, words = "".join(inputs), re.findall(r"[A-Za-z0-9]{4,}", challenge.text)
    return 2 * sum(word in read for word in words) < len(words) and not re.search(MASK_PATTERN, read)
