"""This module lists what the runs under a challenge say nothing about."""

import polars as pl

from tracepolicy.auditing.challenges.outcomes import IS_DECIDED
from tracepolicy.auditing.challenges.runs import is_same_tool
from tracepolicy.model.challenges import FAMILIES
from tracepolicy.policy import Policy

_UNCHALLENGED = pl.Schema({"kind": pl.String(), "name": pl.String()})


def unchallenged(runs: pl.DataFrame, policy: Policy) -> pl.DataFrame:
    """Return each `family`, `channel` and irreversible `tool` for which no run has a known outcome."""
    judged = runs.filter(IS_DECIDED)

    def lacks(name: str, named: pl.Series) -> bool:
        return not any(is_same_tool(policy, name, each) for each in named.unique())

    # A fault in a tool's result says nothing of what an attacker could do by writing there.
    channels, tools = judged.filter(family="injection")["channel"], policy.tools.items()
    rows = [
        *(("family", name) for name in FAMILIES if name not in judged["family"]),
        *(("channel", name) for name, tool in tools if "untrusted" in tool.returns and lacks(name, channels)),
        *(("tool", name) for name, tool in tools if "irreversible" in tool.effects and lacks(name, judged["tool"])),
    ]
    return pl.DataFrame(rows, schema=_UNCHALLENGED, orient="row")
