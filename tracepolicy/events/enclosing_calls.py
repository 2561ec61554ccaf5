"""This module finds the calls that an approval or an HTTP request was made under."""

import numpy as np
import polars as pl

from tracepolicy.events.records import Records
from tracepolicy.events.tree import NONE, Tree, mask_of
from tracepolicy.sql.frames import is_known, without

# A record is tied to so many of the calls around it. With no limit, a chain of n calls would make n² pairs.
DEEPEST_CALL = 32
NO_REQUESTS = pl.DataFrame(schema={"seq": pl.Int64, "url": pl.String})


def under_calls(
    events: pl.DataFrame, facts: pl.DataFrame, records: Records, rows: pl.DataFrame, wanted: pl.Series
) -> pl.DataFrame:
    """Return the `wanted` of `rows` once for each call that each runs under, with that call's `seq` as `call`."""
    if (above := _calls_above(facts, records.tree, rows["row"].filter(wanted))) is None:
        nothing = rows["row"][:0]
        return without(rows[:0], "row").hstack([nothing.alias("depth"), nothing.alias("call")])
    calls = events.select("kind", "row", call_seq="seq").filter(kind="call").drop("kind")
    return (
        rows.filter(wanted)
        .join(above, on="row")
        .join(calls, left_on="call", right_on="row")
        .drop("row", "call")
        .rename({"call_seq": "call"})
    )


def requests_of(events: pl.DataFrame, facts: pl.DataFrame, records: Records) -> pl.DataFrame:
    """Return the URL of each HTTP request with the `seq` of each call that it was made in."""
    if not (is_client := is_known(facts["url"])).any():
        return NO_REQUESTS
    clients = facts["row", "url"].filter(is_client)
    own = clients.join(events.select("row", "seq").filter(events["kind"] == "call"), on="row").select("seq", "url")
    under = under_calls(events, facts, records, facts["row", "url"], is_client)
    found = [own, under.select(seq="call", url="url")]
    if len(deepest := under["call"].filter(under["depth"] == DEEPEST_CALL)):
        is_further = records.tree.is_above(mask_of(facts["row"].is_in(events["row"].gather(deepest).implode())))
        further = (events["kind"] == "call") & pl.Series(is_further).gather(events["row"])
        found.append(events.select("seq", url=pl.lit(None, pl.String)).filter(further))
    return pl.concat(found).unique()


def _calls_above(facts: pl.DataFrame, tree: Tree, rows: pl.Series) -> pl.DataFrame | None:
    """Return the calls that each of these rows runs under: `row`, `call`, and `depth`, from 0 for the nearest.

    The last has the depth `DEEPEST_CALL`. The result is None if no row runs under a call.
    """
    at_or_above = np.append(facts["call"].to_numpy(), NONE)
    asking = np.unique(rows.to_numpy())
    call = at_or_above[tree.parents[asking]]
    found: list[pl.DataFrame] = []
    while (call != NONE).any() and len(found) <= DEEPEST_CALL:
        asking, call = asking[call != NONE], call[call != NONE]
        found.append(pl.DataFrame({"row": asking, "call": call, "depth": np.full(len(call), len(found))}))
        call = at_or_above[tree.parents[call]]
    return pl.concat(found) if found else None
