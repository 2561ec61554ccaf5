"""This pass applies a policy's `episode` expression, which names the episodes in the user's own way."""

import polars as pl

from tracepolicy.events.build import Build
from tracepolicy.events.inventory import with_inventory
from tracepolicy.events.table import conform
from tracepolicy.sql.database import Workspace
from tracepolicy.sql.query import Query


def apply_episode_expression(build: Build) -> None:
    """Move each record to the episode that the policy's `episode` expression names, where it has a value."""
    build.default_episodes = build.facts["episode"]
    build.facts = with_episode_expression(build.facts, build)


def with_episode_expression(rows: pl.DataFrame, build: Build) -> pl.DataFrame:
    """Return facts or events with their episodes set by the policy's `episode` expression, if it has one."""
    policy = build.policy
    if policy.episode is None or rows.is_empty():
        return rows
    table = with_inventory(conform(rows), policy).with_columns(
        pl.col("kind").fill_null("span"), build.default_episodes.gather(rows["row"]), seq=pl.int_range(pl.len())
    )
    query = Query()
    space = Workspace(table)
    named = space.run(
        query, f"SELECT nullif({policy.episode.to_sql(query.bind, 'e').sql}, '') FROM events e ORDER BY seq"
    )
    own = named.to_series()
    return rows.with_columns(
        episode=pl.coalesce(own, "episode"), has_conversation=own.is_not_null() | pl.col("has_conversation")
    )
