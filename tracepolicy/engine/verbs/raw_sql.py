"""`sql`: the author's own query, run on each episode alone, in a database that holds nothing else."""

import duckdb
import polars as pl

from tracepolicy.engine.trial import RuleFailure, Trial
from tracepolicy.policy.queries import QUERY_COLUMNS
from tracepolicy.sql.database import connect, fetch, load

MEMORY_LIMIT = "1GB"
TIME_LIMIT_MS = 10_000  # and this again for every 100,000 events

_SETUP = """
CREATE MACRO attribute_map(entries) AS map_from_entries(list_filter(
    list_transform(entries, lambda entry: (entry.key, entry.value)),
    lambda pair, n: NOT list_contains(list_transform(entries[n + 1:], lambda later: later.key), pair[1])));
CREATE TABLE judged AS SELECT episode_no, {columns} FROM stored;
DROP TABLE stored;
CREATE VIEW events AS SELECT * EXCLUDE (episode_no) FROM judged;
"""
# Where several events share a span, the finding goes to the one that the span stands for.
_PRECEDENCE = {"call": 0, "model": 1, "approval": 2, "stop": 3, "resume": 4, "message": 5}


def judge(trial: Trial) -> pl.DataFrame:
    assert trial.rule.sql
    events = trial.events.table
    subjects = trial.subject_rows("episode_no", "span_id", "kind")
    named = _run(trial.rule.sql, events.join(subjects.select("episode_no").unique(), on="episode_no", how="semi"))
    strangers = named.join(events, on=("episode_no", "span_id"), how="anti")
    if len(strangers):
        raise RuleFailure("the query returned a value that is not the `span_id` of an event in its episode")
    precedence = pl.col("kind").replace_strict(_PRECEDENCE, return_dtype=pl.Int8)
    found = subjects.join(named, on=("episode_no", "span_id"), how="semi")
    return found.filter(precedence == precedence.min().over("episode_no", "span_id")).with_columns(
        broken=True, reason=pl.lit("query"), detail=pl.lit("and the rule's query returned it"), on_absence=True
    )


def _run(query: str, events: pl.DataFrame) -> pl.DataFrame:
    """`episode_no` and `span_id` of each row that the query returns."""
    time_limit = TIME_LIMIT_MS * (1 + len(events) // 100_000)
    with connect(memory_limit=MEMORY_LIMIT, threads=1) as database:
        load(database, "stored", events, temporary=False)
        database.execute(
            _SETUP.format(columns=", ".join(f'{sql} AS "{name}"' for name, (_, sql) in QUERY_COLUMNS.items()))
        )
        columns = database.sql(f"FROM (\n{query}\n)").columns
        span_id = "span_id" if "span_id" in columns else '"' + columns[0].replace('"', '""') + '"'
        database.execute(
            f"SET GLOBAL max_execution_time = {time_limit}; SET lock_configuration = true; BEGIN TRANSACTION READ ONLY"
        )

        def for_episode(number: str) -> str:
            own = f"SELECT * EXCLUDE (episode_no) FROM judged WHERE episode_no = {number}"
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
            raise RuleFailure(f"the query ran for more than {time_limit // 1000} s") from error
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
