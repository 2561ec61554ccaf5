"""Events as people and their scripts may see them."""

from dataclasses import replace

import polars as pl

from tracepolicy.engine.censor import Censor
from tracepolicy.events import Needs, build_events
from tracepolicy.policy import Policy
from tracepolicy.spans import Spans


def readable_needs(policy: Policy) -> Needs:
    return replace(Needs.of(policy), messages=True, proposals=True)


def list_events(spans: Spans, policy: Policy, episode: str | None = None) -> pl.DataFrame:
    table = build_events(spans.rows, policy, readable_needs(policy)).table
    return Censor(policy).events(table.filter(episode=episode) if episode else table, ("result", "error"))
