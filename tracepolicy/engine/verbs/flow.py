"""This module judges `forbid_flow`: nothing in a call may have come out of an earlier result of a certain kind."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

import polars as pl

from tracepolicy.engine.context import RuleContext
from tracepolicy.engine.entries import calls_with_entries
from tracepolicy.engine.evidence import evidence_line
from tracepolicy.engine.verbs.destinations import readable_arguments
from tracepolicy.engine.verbs.flow_words import holders, words_of
from tracepolicy.engine.verbs.named_people import of_named_people
from tracepolicy.model.content import before_the_cut, canonical, from_python
from tracepolicy.model.masks import MASKS, QUOTED_MASKS
from tracepolicy.model.text import counted
from tracepolicy.model.tokens import CONTEXT_TOKEN
from tracepolicy.policy import phrases
from tracepolicy.policy.verbs import ForbidFlow
from tracepolicy.scan.confirmation import confirms
from tracepolicy.scan.destinations import destinations
from tracepolicy.sql.selectors import condition

_SHORTEST_VALUE = 6


def forbid_flow(context: RuleContext) -> pl.DataFrame:
    spec = context.rule.forbid_flow
    assert spec
    calls, values = _values(context, spec)
    texts = _texts(context, spec, _sources(context, spec), calls)
    if spec.unless_from_user and spec.unless_named:
        values = values.join(of_named_people(calls, values, texts), on=("seq", "value"), how="anti")
    if spec.unless_from_user and spec.unless_confirmed:
        texts = pl.concat([texts, _confirmed(context, values)])
    # A message and the text that it confirms have one `seq`, so the texts are numbered.
    texts = texts.with_row_index("text_no")
    context.space.load("flow_calls", calls)
    values = values.with_columns(value_no=pl.col("value").rank("dense").cast(pl.Int64))
    context.space.load("flow_values", values.select("seq", "value", "value_no"))
    context.space.load("flow_texts", texts.drop("text"))
    context.space.load("flow_holders", holders(values, texts))
    found = context.run(_flows_query(context, spec))
    named, retrieval = (
        pl.lit(f" from the result of {phrases.with_article(phrases.selector(spec.source, kinds))}")
        for kinds in (spec.source.kinds, ("retrieval",))
    )
    is_retrieved = context.events.table["kind"].gather(found["related_seq"]) == "retrieval"
    origin = pl.when(is_retrieved).then(retrieval).otherwise(named)
    return found.with_columns(
        reason=pl.lit("flow"),
        detail=pl.format("with {}", pl.col("flowed").list.join(", ")) + origin,
        evidence=pl.col("flowed").list.eval(
            evidence_line(pl.element() + (" was not given by the user" if spec.unless_from_user else " was in it"))
        ),
        related_role=pl.lit("source"),
        on_absence=spec.unless_from_user,
    )


def grounds_of_forbid_flow(context: RuleContext) -> pl.DataFrame:
    """Return the values of each call that were looked for, and how many sources came before it."""
    spec = context.rule.declared.settings
    calls, values = _values(context, spec)
    sources = context.events.table["episode_no", "end_ns"][_sources(context, spec)["seq"]]
    what, rows = "destination" if spec.into == "destinations" else "value", []
    for seq, episode_no, start_ns in calls["seq", "episode_no", "start_ns"].iter_rows():
        own = values.filter(seq=seq)["value"].unique().sort().to_list()
        earlier = len(sources.filter(pl.col("end_ns") <= start_ns, episode_no=episode_no))
        rows.append((seq, f"`from` selects {counted(earlier, 'earlier event')}"))
        rows.append((seq, f"looked for: {phrases.joined(own, 'and')}" if own else f"it has no {what} to look for"))
    return pl.DataFrame(rows, schema={"seq": pl.Int64, "text": pl.String}, orient="row")


def _sources(context: RuleContext, spec: ForbidFlow) -> pl.DataFrame:
    is_source = condition(context.query, spec.source, spec.source_kinds, "e", ok_only=True, assumes_ok=True)
    return context.run(f"SELECT seq, {is_source} AS sure FROM events e WHERE sure IS NOT false")


def _flows_query(context: RuleContext, spec: ForbidFlow) -> str:
    """Return the query for the calls with a value that came, or may have come, from an earlier source."""
    query = context.query
    # A text that is not whole may hold any value, written here as NULL. The values that are unknown have the number 0.
    # The two earliest texts of each group are kept, since the first may be the call itself.
    earliest = query.step(
        "earliest",
        """
        SELECT * FROM (
            SELECT t.episode_no, h.value_no, t.seq, t.end_ns, t.is_source, t.sure IS true AS sure
            FROM flow_holders h JOIN flow_texts t USING (text_no)
            UNION ALL
            SELECT episode_no, NULL, seq, end_ns, is_source, false FROM flow_texts WHERE NOT is_whole
            UNION ALL  -- for a call whose own values are unknown, any source will do
            SELECT episode_no, 0, seq, end_ns, true, false FROM flow_texts WHERE is_source
        ) QUALIFY row_number() OVER (PARTITION BY episode_no, value_no, is_source, sure ORDER BY end_ns, seq) <= 2
        """,
    )
    probes = query.step(
        "probes",
        """
        SELECT c.*, v.value_no, v.value FROM flow_calls c JOIN flow_values v USING (seq)
        UNION ALL
        SELECT *, 0, '' FROM flow_calls WHERE unknown
        """,
    )
    seen = query.step(
        "seen",
        " UNION ALL ".join(
            f"""
            SELECT c.seq, c.selected, c.has_messages, c.value, t.is_source, t.sure, t.seq AS text_seq
            FROM {probes} c
            JOIN {earliest} t ON t.episode_no = c.episode_no AND {holds} AND t.end_ns <= c.start_ns AND t.seq != c.seq
            """
            for holds in ("t.value_no = c.value_no", "t.value_no IS NULL")
        ),
    )

    def came_from(side: str) -> str:
        return f"CASE WHEN bool_or({side} AND sure) THEN true WHEN NOT bool_or({side}) THEN false END"

    from_user = (
        f"({came_from('NOT is_source')} OR CASE WHEN has_messages THEN false END)" if spec.unless_from_user else "false"
    )
    flows = query.step(
        "flows",
        f"""
        SELECT seq, selected, value, {came_from("is_source")} AND NOT {from_user} AS flows,
               coalesce(min(text_seq) FILTER (is_source AND sure), min(text_seq) FILTER (is_source)) AS text_seq
        FROM {seen} GROUP BY seq, selected, has_messages, value
        """,
    )
    return f"""
        SELECT seq, selected, CASE WHEN bool_or(flows) THEN true END AS broken,
               list(value ORDER BY value) FILTER (flows) AS flowed,
               coalesce(min(text_seq) FILTER (flows), min(text_seq)) AS related_seq
        FROM {flows} WHERE flows IS NOT false GROUP BY seq, selected
        """


def _values(context: RuleContext, spec: ForbidFlow) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the calls, with whether some of their values are `unknown`, and each `value` that is known."""
    calls, entries = calls_with_entries(context, "episode_no", "start_ns", "has_messages")
    if spec.into == "destinations":
        calls = calls.filter(pl.col("entry").is_in([key for key, entry in entries.items() if entry.destination_kinds]))

    lists = spec.unless_listed.allowlists() if spec.unless_listed else {}

    @cache
    def read(entry: str, args: str | None, state: str, text: str | None) -> tuple[list[str], bool]:
        readable = readable_arguments(args, state, text)
        if spec.into == "args":
            found: list[str | None] = [
                None if each in MASKS else each for each in _leaves(text if state == "unparsed" else readable)
            ]
        else:
            found = [
                value
                for kind, value, parsed in destinations(
                    readable, entries[entry].destinations, context.policy.program_table
                )
                if not (value and parsed and kind in lists and lists[kind].allows(value))
            ]
        is_hidden = spec.into == "args" and re.search(CONTEXT_TOKEN, args or "") is not None
        return [each for each in found if each], args is None or None in found or is_hidden

    results = [read(*row) for row in calls.select("entry", "args", "args_state", "args_text").iter_rows()]
    calls = calls.hstack(
        pl.DataFrame(results, schema={"value": pl.List(pl.String), "unknown": pl.Boolean}, orient="row")
    )
    values = calls.select("seq", "episode_no", "value").explode("value").drop_nulls()
    if spec.into == "args":
        values = values.with_columns(words_of(pl.col("value"))).explode("value")
        values = values.filter(
            pl.col("value").str.len_chars() >= _SHORTEST_VALUE, pl.col("value").str.contains(r"[\d@]")
        )
    values = values.unique().filter(words_of(pl.col("value")).list.len() > 0)
    return calls.select("seq", "selected", "episode_no", "start_ns", "has_messages", "unknown"), values


def _leaves(value: Any) -> Iterator[str]:
    """Yield every string and number in a value. Keys are left out, since they are the tool's words and not data."""
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, dict | list):
            pending.extend(item.values() if isinstance(item, dict) else item)
        elif item is not None and not isinstance(item, bool):
            yield str(item)


def _texts(context: RuleContext, spec: ForbidFlow, sources: pl.DataFrame, calls: pl.DataFrame) -> pl.DataFrame:
    """Return the results of the sources, and the user's messages, in the episodes that have a call to judge."""
    events = context.events.table.select(
        "seq", "episode_no", "end_ns", "kind", "certain", "text", "result", "result_text"
    )
    parts = [events[sources["seq"]].with_columns(sure=sources["sure"], is_source=True)]
    if spec.unless_from_user:
        parts.append(events.filter(kind="message").with_columns(sure="certain", is_source=False))
    texts = pl.concat(parts).join(calls.select("episode_no").unique(), on="episode_no", how="semi")
    cut = pl.Series([text and _readable_part(text) for text in texts["result_text"]], dtype=pl.String)
    # Canonical JSON has few escapes, and each stands for a character that ends a word.
    unescaped = pl.coalesce("result", cut).str.replace_all(r"\\_", "_", literal=True)
    spaced = unescaped.str.replace_all(r"\\(u00[0-9a-f]{2}|.)", " ")
    is_whole = pl.col("text").is_not_null() | ~pl.col("result").str.contains_any(QUOTED_MASKS)
    if spec.into == "args":  # a password that became a token here may stand bare in a later call
        is_whole &= ~pl.coalesce("text", "result").str.contains(CONTEXT_TOKEN)
    return texts.select(
        "seq",
        "episode_no",
        "end_ns",
        "sure",
        "is_source",
        text=pl.coalesce("text", spaced),
        is_whole=is_whole.fill_null(False),
    )


def _confirmed(context: RuleContext, values: pl.DataFrame) -> pl.DataFrame:
    """Return, in the columns of `_texts`, what the agent wrote and the user then agreed to, or may have."""
    messages = context.events.table.select("seq", "episode_no", "end_ns", "kind", "certain", "text", "shown")
    messages = messages.filter(pl.col("shown").ne_missing(""), pl.col("text").is_not_null(), kind="message")
    messages = messages.join(values, on="episode_no", how="semi")
    agrees = pl.Series([confirms(*row) for row in messages["text", "shown"].iter_rows()], dtype=pl.Boolean)
    return (
        messages.with_columns(agrees=agrees)
        .filter(pl.col("agrees").ne_missing(False))
        .select(
            "seq",
            "episode_no",
            "end_ns",
            sure=pl.col("certain") & pl.col("agrees"),
            is_source=False,
            text="shown",
            is_whole=pl.col("shown").is_not_null(),
        )
    )


def _readable_part(text: str) -> str:
    return canonical(from_python(before_the_cut(text, last_string=True)))
