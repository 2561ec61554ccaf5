"""This module finds the findings that are about a deleted record, or that quote one as evidence."""

import sqlite3
from collections.abc import Collection

import polars as pl

from tracepolicy.store import index
from tracepolicy.store.sql import EACH, listed

_IDS = ["trace_id", "span_id"]
_MENTIONS = pl.Schema(
    {**dict.fromkeys(("id", "trace_key", *_IDS), pl.String()), **dict.fromkeys(("time_ns", "end_ns"), pl.Int64())}
)


class QuotingFindings:
    """The findings near the `traces` that may lose records. The `episodes` go whole, and their findings with them."""

    def __init__(self, database: sqlite3.Connection, traces: Collection[str], episodes: Collection[str]) -> None:
        self._database, self._episodes = database, episodes
        query = f"""
            WITH near AS (
                SELECT id, trace_key, time_ns, body FROM findings
                WHERE (trace_key IN {EACH} OR episode IN {EACH}) AND episode NOT IN {EACH}
            )
            SELECT id, trace_key, json_extract(body, '$.trace_id'), json_extract(body, '$.span_id'),
                   time_ns, json_extract(body, '$.end_ns')
            FROM near
            UNION ALL
            SELECT near.id, trace_key, json_extract(line.value, '$.trace_id'), json_extract(line.value, '$.span_id'),
                   NULL, NULL
            FROM near, json_each(body, '$.evidence') line
            WHERE json_extract(line.value, '$.span_id') NOT NULL
                OR json_extract(body, '$.evidence_data[' || line.key || '].kind') = 'event'"""
        values = traces, index.likely_episodes(database, traces), episodes
        mentions = pl.DataFrame(database.execute(query, list(map(listed, values))), _MENTIONS, orient="row")
        self._of_spans = mentions.drop_nulls(_IDS)
        # A log record need have no span, and is then known only by its time.
        self._of_logs = mentions.filter(pl.col("span_id").is_null()).with_columns(stays=False, goes=False)
        self._ids: set[str] = set()

    def note(self, deleted: pl.DataFrame, kept: pl.DataFrame) -> None:
        """Take in what goes and what stays of one file."""
        self._ids.update(self._of_spans.join(deleted.select(_IDS), on=_IDS, how="semi")["id"])

        def has_the_time_of(rows: pl.DataFrame) -> pl.Expr:
            times = rows["start"].filter(rows["span_id"].is_null()).implode()
            return pl.any_horizontal(pl.col("time_ns", "end_ns").is_in(times)).fill_null(False)

        self._of_logs = self._of_logs.with_columns(
            pl.col("stays") | has_the_time_of(kept), pl.col("goes") | has_the_time_of(deleted)
        )

    def findings(self, gone: Collection[str], cut: Collection[str]) -> set[str]:
        """Return the ids of the findings that go, given the traces that lost all of their records and some.

        One that may be about a deleted log record goes. If it was not, it is found again.
        """
        in_doubt = self._of_logs.filter(pl.col("goes") | ~pl.col("stays"))
        query = f"""
            SELECT id FROM findings WHERE trace_key IN {EACH} OR episode IN {EACH}
            UNION SELECT finding FROM trigger_hits WHERE episode IN {EACH}"""
        whole = self._database.execute(query, [listed(gone), listed(self._episodes), listed(self._episodes)])
        return {
            *self._ids,
            *(finding for finding, key in in_doubt.select("id", "trace_key").iter_rows() if key in cut),
            *(finding for (finding,) in whole),
        }
