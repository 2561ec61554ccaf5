"""This module judges `sql`: the author's query runs on each episode alone, in a database that holds nothing else."""

from collections.abc import Iterator

import duckdb
import polars as pl

from tracepolicy.engine.context import RuleContext, RuleFailure
from tracepolicy.model.masks import QUOTED_MASKS
from tracepolicy.policy.queries import QUERY_COLUMNS, names_in
from tracepolicy.sql.database import connect, fetch, load
from tracepolicy.sql.frames import rows_at

MEMORY_LIMIT = "1GB"
TIME_LIMIT_MS = 10_000  # and this again for every 100,000 events
EVENTS_AT_ONCE = 50_000

_SETUP = """
CREATE MACRO attribute_map(entries) AS map_from_entries(list_filter(
    list_transform(entries, lambda entry: (entry.key, entry.value)),
    lambda pair, n: NOT list_contains(list_transform(entries[n + 1:], lambda later: later.key), pair[1])));
CREATE TABLE judged AS SELECT episode_no, {columns} FROM stored;
DROP TABLE stored;
CREATE VIEW events AS SELECT {visible} FROM judged;
"""
_VISIBLE = "* EXCLUDE (episode_no) REPLACE (attribute_map(attributes) AS attributes)"  # made only if it is read
_STORED = {"episode_no", "seq", *QUERY_COLUMNS}
_CONTENT = ("outcome", "args", "args_state", "result", "result_state", "has_messages")
# Where several events share a span, the finding goes to the one that the span stands for.
_PRECEDENCE = {"call": 0, "model": 1, "approval": 2, "stop": 3, "resume": 4, "message": 5}


def sql(context: RuleContext) -> pl.DataFrame:
    assert context.rule.sql
    events = context.events.table
    subjects = context.subject_rows("episode_no", "span_id", "kind", *_CONTENT)
    if subjects.is_empty():
        return subjects
    named = pl.concat(_run(context.rule.sql, batch) for batch in _batches(events, subjects["episode_no"]))
    foreign = named.join(events, on=("episode_no", "span_id"), how="anti")
    if len(foreign):
        raise RuleFailure("the query returned a value that is not the `span_id` of an event in its episode")
    precedence = pl.col("kind").replace_strict(_PRECEDENCE, return_dtype=pl.Int8)
    found = subjects.join(named, on=("episode_no", "span_id"), how="semi")
    broken = found.filter(precedence == precedence.min().over("episode_no", "span_id")).select(
        "seq", "selected", broken=True, reason=pl.lit("query"), detail=pl.lit("and the rule's query returned it")
    )
    unseen = subjects.join(broken, on="seq", how="anti").select(
        "seq", "selected", unknown_reason=_unknown_reason(context.rule.sql)
    )
    return pl.concat([broken.with_columns(on_absence=True), unseen.drop_nulls("unknown_reason")], how="diagonal")


def _batches(events: pl.DataFrame, episodes: pl.Series) -> Iterator[pl.DataFrame]:
    """Yield the events of a few whole episodes at a time, so that the size of an audit does not count against the
    limits.
    """
    rows = events.select("seq", "episode_no").filter(pl.col("episode_no").is_in(episodes.unique().implode()))
    sizes = rows.group_by("episode_no").len().sort("episode_no")
    numbers = sizes.select("episode_no", batch=(pl.col("len").cum_sum() - pl.col("len")) // EVENTS_AT_ONCE)
    visible = events[[name for name in events.columns if name in _STORED]]
    for batch in rows.join(numbers, on="episode_no").partition_by("batch"):
        yield rows_at(visible, batch["seq"].sort())


def _unknown_reason(query: str) -> pl.Expr:
    """Return an expression for what the query reads of a call and could not see.

    To the query that is a NULL, which would look like a pass.
    """
    names, causes = names_in(query), [pl.lit(None, pl.String)]
    for name, is_due in (("args", pl.lit(True)), ("result", pl.col("outcome") == "ok")):
        if name in names:
            is_masked = pl.col(name).str.contains_any(QUOTED_MASKS)
            state = pl.when(is_masked).then(pl.lit("masked")).otherwise(f"{name}_state")
            causes.append(pl.when(is_due & (state != "known")).then(pl.lit(f"{name}_") + state))
    if "text" in names:
        causes.append(pl.when(~pl.col("has_messages")).then(pl.lit("no_messages")))
    return pl.when(pl.col("kind") == "call").then(pl.coalesce(causes))


def _run(query: str, events: pl.DataFrame) -> pl.DataFrame:
    """Run the query, and return `episode_no` and `span_id` of each row that it gives."""
    time_limit = TIME_LIMIT_MS * (1 + len(events) // 100_000)
    with connect(memory_limit=MEMORY_LIMIT, threads=1) as database:
        load(database, "stored", events, temporary=False)
        made = ", ".join(f'{sql} AS "{name}"' for name, (_, sql) in QUERY_COLUMNS.items())
        database.execute(_SETUP.format(columns=made, visible=_VISIBLE))
        columns = database.sql(f"FROM (\n{query}\n)").columns
        span_id = "span_id" if "span_id" in columns else '"' + columns[0].replace('"', '""') + '"'
        database.execute(
            f"SET GLOBAL max_execution_time = {time_limit}; SET lock_configuration = true; BEGIN TRANSACTION READ ONLY"
        )

        def for_episode(number: str) -> str:
            own = f"SELECT {_VISIBLE} FROM judged WHERE episode_no = {number}"
            return f"WITH events AS ({own}) SELECT {span_id}::VARCHAR AS span_id FROM (\n{query}\n)"

        try:
            # One lateral join lets DuckDB run the query on all episodes at once.
            everywhere = (
                f"(SELECT DISTINCT episode_no AS this_episode FROM judged), LATERAL ({for_episode('this_episode')})"
            )
            return fetch(
                database,
                f"SELECT DISTINCT this_episode AS episode_no, span_id FROM {everywhere} WHERE span_id IS NOT NULL",
            )
        except duckdb.InterruptException as error:
            raise RuleFailure(f"the query ran for more than {time_limit / 1000:g} s") from error
        except duckdb.OutOfMemoryException as error:
            raise RuleFailure(f"the query needs more than {MEMORY_LIMIT} of memory") from error
        except (duckdb.BinderException, duckdb.NotImplementedException):
            database.execute("ROLLBACK; BEGIN TRANSACTION READ ONLY")
        each = (
            fetch(
                database,
                f"SELECT DISTINCT $n::INTEGER AS episode_no, span_id FROM ({for_episode('$n')})",
                {"n": number},
            )
            for number in events["episode_no"].unique()
        )
        return pl.concat(each).drop_nulls()
