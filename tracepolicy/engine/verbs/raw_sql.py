"""This module judges `sql`: the author's query runs on each episode alone, in a database that holds nothing else."""

from collections.abc import Iterator

import duckdb
import polars as pl

from tracepolicy.engine.context import RuleContext, RuleFailure
from tracepolicy.model.masks import QUOTED_MASKS
from tracepolicy.model.outcomes import UNKNOWN
from tracepolicy.policy.expressions.scratch import connect
from tracepolicy.policy.fields import KINDS_WITH_RESULTS
from tracepolicy.policy.queries import QUERY_COLUMNS, TIME_COLUMNS, names_in, texts_in
from tracepolicy.sql.connections import fetch, load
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
_CONTENT = ("outcome", "args", "args_state", "result", "result_state", "has_messages", "variant")
# Where several events share a span, the finding goes to the one that the span stands for.
_PRECEDENCE = {"call": 0, "retrieval": 1, "model": 2, "approval": 3, "stop": 4, "resume": 5, "message": 6}


def sql(context: RuleContext) -> pl.DataFrame:
    query = context.rule.sql
    assert query
    events = context.events.table
    subjects = context.subject_rows("episode_no", "span_id", "kind", *_CONTENT)
    if subjects.is_empty():
        return subjects
    # Unseen content makes a call unverifiable, and a retrieval only if the rule is about retrievals.
    names_retrievals = "retrieval" in (context.rule.when.event or ()) or "retrieval" in texts_in(query)
    is_checked = pl.col("kind").is_in(KINDS_WITH_RESULTS if names_retrievals else ("call",))
    unknown_reason: pl.Expr = pl.when(is_checked).then(_unknown_reason(query))
    returned = _returned(query, events, subjects)
    if context.policy.trust:
        # Nobody can tell whether a query takes a decision for the agent or against it. So it is also run without the
        # decisions that `trust` refuses, and whatever any run returns is at fault.
        is_trusted = pl.col("is_trusted")
        for counts in (is_trusted | (pl.col("decision") == "denied"), is_trusted):
            returned.append(_returned_without(~counts.fill_null(True), query, events, subjects))
        unchecked = _returned_without(is_trusted.ne_missing(True), query, events, subjects)
        is_unchecked = pl.col("seq").is_in(unchecked.implode())
        unknown_reason = pl.coalesce(unknown_reason, pl.when(is_unchecked).then(pl.lit("unknown_signature")))
    is_returned = pl.col("seq").is_in(returned.implode())
    is_broken = is_returned
    if not names_in(query).isdisjoint(TIME_COLUMNS):
        # Made-up times may be why an event was returned, or why a call was not.
        is_untimed = pl.col("episode_no").is_in(events.filter(~pl.col("has_time"))["episode_no"].implode())
        is_affected = is_untimed & (is_returned | is_checked)
        unknown_reason = pl.when(is_affected).then(pl.lit("no_times")).otherwise(unknown_reason)
        is_broken &= ~is_untimed
    return subjects.select(
        "seq",
        "selected",
        broken=pl.when(is_broken).then(True),
        reason=pl.lit("query"),
        detail=pl.lit("and the rule's query returned it"),
        unknown_reason=pl.when(~is_broken).then(unknown_reason),
        on_absence=is_broken,
    ).filter(pl.col("broken") | pl.col("unknown_reason").is_not_null())


def _returned(query: str, events: pl.DataFrame, subjects: pl.DataFrame) -> pl.Series:
    """Run the query on the subjects' episodes, and return the `seq` of each subject that it names."""
    named = pl.concat(_run(query, batch) for batch in _batches(events, subjects["episode_no"]))
    foreign = named.join(events, on=("episode_no", "span_id"), how="anti")
    if len(foreign):
        raise RuleFailure("the query returned a value that is not the `span_id` of an event in its episode")
    precedence = pl.col("kind").replace_strict(_PRECEDENCE, return_dtype=pl.Int8)
    found = subjects.join(named, on=("episode_no", "span_id"), how="semi")
    return found.filter(precedence == precedence.min().over("episode_no", "span_id"))["seq"]


def _returned_without(is_left_out: pl.Expr, query: str, events: pl.DataFrame, subjects: pl.DataFrame) -> pl.Series:
    """Return what the query names when some events are left out. It runs only on the episodes that have such events."""
    left_out = events.select("seq", "episode_no", "is_trusted", "decision").filter(is_left_out)
    subjects = subjects.join(left_out, on="episode_no", how="semi").join(left_out, on="seq", how="anti")
    return _returned(query, events.filter(~is_left_out), subjects) if len(subjects) else subjects["seq"]


def _batches(events: pl.DataFrame, episodes: pl.Series) -> Iterator[pl.DataFrame]:
    """Yield a few whole episodes at a time, so that the size of an audit does not count against the limits."""
    rows = events.select("episode_no").with_row_index().filter(pl.col("episode_no").is_in(episodes.unique().implode()))
    sizes = rows.group_by("episode_no").len().sort("episode_no")
    numbers = sizes.select("episode_no", batch=(pl.col("len").cum_sum() - pl.col("len")) // EVENTS_AT_ONCE)
    visible = events[[name for name in events.columns if name in _STORED]]
    for batch in rows.join(numbers, on="episode_no").partition_by("batch"):
        yield rows_at(visible, batch["index"].sort())


def _unknown_reason(query: str) -> pl.Expr:
    """Return an expression for what the query reads of a call and could not see.

    To the query that is a NULL, which would look like a pass.
    """
    names, causes = names_in(query), [pl.lit(None, pl.String)]
    for name, is_due in (("args", pl.lit(True)), ("result", pl.col("outcome").is_in(["ok", UNKNOWN]))):
        if name in names:
            is_masked = pl.col(name).str.contains_any(QUOTED_MASKS)
            state = pl.when(is_masked).then(pl.lit("masked")).otherwise(f"{name}_state")
            causes.append(pl.when(is_due & (state != "known")).then(pl.lit(f"{name}_") + state))
    if not names.isdisjoint(("effect", "scope")):
        causes.append(pl.when(pl.col("variant").is_null()).then(pl.lit("unknown_value")))
    if "text" in names:
        causes.append(pl.when(~pl.col("has_messages")).then(pl.lit("no_messages")))
    return pl.coalesce(causes)


def _run(query: str, events: pl.DataFrame) -> pl.DataFrame:
    """Run the query, and return `episode_no` and `span_id` of each row that it gives."""
    time_limit = TIME_LIMIT_MS * (1 + len(events) // 100_000)
    with connect(memory_limit=MEMORY_LIMIT, threads=1) as database:
        load(database, "stored", events)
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

        # One lateral join lets DuckDB run the query on all episodes at once.
        of_all_episodes = f"""
            SELECT DISTINCT this_episode AS episode_no, span_id
            FROM (SELECT DISTINCT episode_no AS this_episode FROM judged), LATERAL ({for_episode("this_episode")})
            WHERE span_id IS NOT NULL
            """
        try:
            return fetch(database, of_all_episodes)
        except duckdb.InterruptException as error:
            raise RuleFailure(f"the query ran for more than {time_limit / 1000:g} s") from error
        except duckdb.OutOfMemoryException as error:
            raise RuleFailure(f"the query needs more than {MEMORY_LIMIT} of memory") from error
        except (duckdb.BinderException, duckdb.NotImplementedException, duckdb.InternalException):
            # DuckDB cannot plan every query under a lateral join, such as one with a plain NOT EXISTS.
            database.execute("ROLLBACK; BEGIN TRANSACTION READ ONLY")
        of_one_episode = f"SELECT DISTINCT $n::INTEGER AS episode_no, span_id FROM ({for_episode('$n')})"
        each = (fetch(database, of_one_episode, {"n": number}) for number in events["episode_no"].unique())
        return pl.concat(each).drop_nulls()
