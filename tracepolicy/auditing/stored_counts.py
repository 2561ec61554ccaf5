"""This module narrows a store's episodes and counts to some services, or to those of one policy."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

import polars as pl

from tracepolicy.accounting.counts import added_up, as_counts
from tracepolicy.events.coverage import is_covered
from tracepolicy.policy import Policy
from tracepolicy.policy.applies_to import is_named
from tracepolicy.sql.frames import with_schema
from tracepolicy.store.episodes import EPISODES, read_parts
from tracepolicy.store.policies import read_policies
from tracepolicy.store.snapshot import Snapshot


class StoreSelection(NamedTuple):
    """The part of a store that is asked for. What is left empty narrows nothing."""

    since: int | None = None
    until: int | None = None
    episodes: Collection[str] = ()
    services: tuple[str, ...] = ()  # names or globs

    def of_services(self, rows: pl.DataFrame) -> pl.DataFrame:
        if not self.services:
            return rows
        named = [name for name in rows["service"].drop_nulls().unique() if is_named(self.services, name)]
        return rows.filter(pl.col("service").is_in(named))

    def parts(self, snapshot: Snapshot) -> pl.DataFrame:
        """Return each service's part in each episode."""
        return self.of_services(read_parts(snapshot.database, self.since, self.until, self.episodes))


def policies_differ_in_episode(snapshot: Snapshot) -> bool:
    """Tell whether the policies in force differ in `episode`, so that the store may have a call in two episodes."""
    return len({each.episode for each in read_policies(snapshot.database).values() if each.is_in_force}) > 1


def calls_once(parts: pl.DataFrame, policies: Sequence[Policy], counts: Sequence[pl.DataFrame]) -> int:
    """Count the calls that these policies cover. No service has more than one of their accounts, `counts`, gives it."""
    covered = {
        each for each in set(parts["service", "environment"].rows()) if any(one.covers(*each) for one in policies)
    }
    calls: Counter[str | None] = Counter()
    for service, environment, count in parts["service", "environment", "calls"].iter_rows():
        calls[service] += count * ((service, environment) in covered)
    most: Counter[str | None] = Counter()
    for own in counts:
        most |= Counter(dict(own.filter(measure="calls").group_by("service").agg(pl.col("count").sum()).rows()))
    return (calls & most).total()


def counts_of(selection: StoreSelection, counts: pl.DataFrame, policy: Policy) -> pl.DataFrame:
    """Narrow an account to some services. A rule's episodes are not kept by service, so its rate may become unknown."""
    named = counts.drop_nulls("service")
    kept = [counts.filter(pl.col("service").is_null()), selection.of_services(named)]
    globs = policy.applies_to.service if policy.applies_to else None
    agents = {name for name in counts.filter(measure="calls")["service"] if is_named(globs, name)}
    if not all(is_named(selection.services, name) for name in agents):
        rules = pl.DataFrame({"rule": [rule.id for rule in policy.rules]}, {"rule": pl.String})
        kept.append(as_counts("outdated", rules.with_columns(count=1)))
    return added_up(kept)


def episodes_of(parts: pl.DataFrame, policy: Policy) -> pl.DataFrame:
    """Add up the parts that the policy's own services have in each episode."""
    own = parts.filter(is_covered(parts, policy.applies_to)) if policy.applies_to else parts
    episodes = own.group_by("episode").agg(
        pl.col("service", "service_version", "environment").last(),
        pl.col("start_ns").min(),
        pl.col("end_ns", "arrived").max(),
        pl.col("calls", "model_calls", "approvals", "refusals").sum(),
    )
    return with_schema(episodes, EPISODES)
