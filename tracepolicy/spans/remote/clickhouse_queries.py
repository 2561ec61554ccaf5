"""This module writes the SQL that chooses rows from the Collector's ClickHouse tables.

Whatever the user gave, the tables' names included, travels as a parameter. The SQL's text has only our own constants.
"""

from dataclasses import dataclass

from tracepolicy.model.conversations import ID_SOURCES
from tracepolicy.model.masks import NOT_NAMES
from tracepolicy.spans.formats.clickhouse_columns import ATTRIBUTES, COLUMNS
from tracepolicy.spans.period import DAY
from tracepolicy.support.durations import SECOND

_SOURCES = dict.fromkeys(source for sources in ID_SOURCES.values() for source in sources)
_ID_KEYS = [source.key for source in _SOURCES if not source.field]
CONSTANTS = {"id_keys": _ID_KEYS, "all_id_keys": sorted({each.key for each in _SOURCES}), "not_names": NOT_NAMES}
NANOSECONDS = "toUnixTimestamp64Nano(toDateTime64(Timestamp, 9))"
_DAY = f"intDiv({NANOSECONDS}, {DAY})"

TABLES = """
SELECT currentDatabase() AS own, groupArray([database, table, name, type]) AS columns
FROM system.columns
WHERE table IN {tables:Array(String)}"""
# With these a server ends a query early and reports no error.
SILENT_LIMITS = """
SELECT groupArray(name) AS names
FROM system.settings
WHERE value = 'break' AND name IN (
    'read_overflow_mode', 'read_overflow_mode_leaf', 'timeout_overflow_mode', 'set_overflow_mode')"""


@dataclass(frozen=True)
class ClickHouseTable:
    """One of the exporter's tables, with the names and types of the columns that it turned out to have."""

    record: str  # span or log
    name: str
    columns: tuple[tuple[str, str], ...]

    def type_of(self, column: str) -> str:
        """Return a column's type, which is empty if the table lacks it."""
        types = dict(self.columns)
        if column.startswith("Events.") and "Events" in types:  # a server with `flatten_nested` off
            return "Array(JSON)" if column == "Events.Attributes" and "JSON" in types["Events"] else "Array"
        return types.get(column, "")

    @property
    def source(self) -> str:
        return f"{{database:Identifier}}.{{{self.record}_table:Identifier}}"

    def within(self, window: str) -> str:
        """Return the test for the rows from the parameter `<window>_start` up to, but not at, `<window>_end`."""
        start, end = f"{{{window}_start:Int64}}", f"{{{window}_end:Int64}}"
        test = f"Timestamp >= fromUnixTimestamp64Nano({start}) AND Timestamp < fromUnixTimestamp64Nano({end})"
        if not self.type_of("TimestampTime"):
            return test
        # Such a table is partitioned and sorted by this column, so only a test of it spares a full scan.
        first, last = (f"toDateTime(least(intDiv({edge}, {SECOND}), {2**32 - 1}))" for edge in (start, end))
        return f"{test} AND TimestampTime BETWEEN {first} AND {last}"

    @property
    def trace_id(self) -> str:
        return "TraceId" if self.type_of("TraceId") else "''"

    @property
    def is_map(self) -> bool:
        return self.type_of(ATTRIBUTES[self.record]).startswith("Map")

    def attribute(self, key: str) -> str:
        """Return the text of the attribute with this constant key, which is empty if a row lacks it."""
        column = ATTRIBUTES[self.record]
        return f"{column}['{key}']" if self.is_map else f"ifNull(toString({column}.`{key}`), '')"

    @property
    def conversations(self) -> str:
        """The array of every id that a dialect could take for the row's conversation."""
        if self.is_map:
            named = f"mapValues(mapFilter((k, v) -> k IN {{id_keys:Array(String)}}, {ATTRIBUTES[self.record]}))"
        else:
            named = f"[{', '.join(map(self.attribute, _ID_KEYS))}]"
        inner = (f"JSONExtractRaw({self.attribute(each.key)}, '{each.field}')" for each in _SOURCES if each.field)
        unquoted = f"""arrayMap(id -> trim(BOTH '"' FROM id), arrayConcat({named}, [{", ".join(inner)}]))"""
        return f"arrayFilter(id -> id NOT IN {{not_names:Array(String)}}, {unquoted})"

    @property
    def may_name_a_conversation(self) -> str:
        """A test that the exporter's index on the keys can answer."""
        column = ATTRIBUTES[self.record]
        return f"hasAny(mapKeys({column}), {{all_id_keys:Array(String)}})" if self.is_map else "true"

    @property
    def selected(self) -> str:
        """The columns to read, in types that every version of the server can write as Arrow."""

        def column(name: str) -> str:
            if (kind := self.type_of(name)).startswith("JSON"):
                return f"toJSONString({name})"
            if kind.startswith("Array(JSON"):
                return f"arrayMap(each -> toJSONString(each), {name})"
            if name == "Timestamp":
                return f"toDateTime64({name}, 9)"
            return f"toString({name})" if kind.startswith("Enum") else name

        # An alias with a column's own name would take its place in the query's other clauses.
        return ", ".join(f"{column(name)} AS `_{name}`" for name in COLUMNS[self.record] if self.type_of(name))


@dataclass(frozen=True)
class RowSelection:
    """The rows that were asked for, and those that share a trace or a conversation with them.

    A row is asked for if it lies in the window `asked`, and is of one of `services` if there are any. Its relatives are
    looked for in the window `near`.
    """

    tables: tuple[ClickHouseTable, ...]
    has_services: bool
    has_relatives: bool

    def _is_asked(self, table: ClickHouseTable) -> str:
        return table.within("asked") + (" AND ServiceName IN {services:Array(String)}" if self.has_services else "")

    def _steps(self) -> str:
        own = " UNION ALL ".join(
            f"SELECT {table.trace_id} AS trace FROM {table.source} WHERE {self._is_asked(table)}"
            for table in self.tables
        )
        named = " UNION ALL ".join(
            f"""
            SELECT {table.trace_id} AS trace, ({self._is_asked(table)}) AS is_asked, {_DAY} AS day,
                   arrayJoin({table.conversations}) AS conversation
            FROM {table.source} WHERE {table.within("near")} AND {table.may_name_a_conversation}"""
            for table in self.tables
        )
        return f"""
        WITH asked_traces AS (SELECT trace FROM ({own}) WHERE trace != ''),
        named AS ({named}),
        conversations AS (
            SELECT conversation FROM named WHERE is_asked OR trace GLOBAL IN (SELECT * FROM asked_traces)
        ),
        related_traces AS (
            SELECT trace FROM asked_traces
            UNION ALL
            SELECT trace FROM named WHERE trace != '' AND conversation GLOBAL IN (SELECT * FROM conversations)
        )"""

    def _query(self, table: ClickHouseTable, what: str) -> str:
        query = f"SELECT {what} FROM {table.source} WHERE {table.within('page')}"
        if not self.has_relatives:
            return query
        tests = [f"({self._is_asked(table)})", f"{table.trace_id} GLOBAL IN (SELECT * FROM related_traces)"]
        if table.record == "log":  # which may name a conversation and no trace
            tests.append(f"arrayExists(id -> id GLOBAL IN (SELECT * FROM conversations), {table.conversations})")
        return f"{self._steps()}\n{query} AND ({' OR '.join(tests)})"

    def rows(self, table: ClickHouseTable) -> str:
        """Return the query for the rows in the window `page`."""
        return self._query(table, table.selected)

    def counts(self, table: ClickHouseTable) -> str:
        """Return the query for the `seconds` of the window `page` that have rows, and the `counts` of those."""
        summed = f"sumMap([intDiv({NANOSECONDS}, {SECOND})], [toUInt64(1)])"
        return self._query(table, f"{summed}.1 AS seconds, {summed}.2 AS counts")

    def extent(self, table: ClickHouseTable) -> str:
        """Return the query for the `days` and the `services` of the rows that are asked for."""
        services = "groupUniqArray(toString(ServiceName))" if self.has_services else "emptyArrayString()"
        days = f"groupUniqArray({_DAY})"
        return f"SELECT {days} AS days, {services} AS services FROM {table.source} WHERE {self._is_asked(table)}"

    def unnamed(self, logs: ClickHouseTable) -> str:
        """Return the query for whether any record that is asked for looks like an event, and has no name."""
        has_no_text = "(Body = '' OR startsWith(Body, '{\"'))" if logs.type_of("Body") else "true"
        looks_so = f"{logs.trace_id} != '' AND {has_no_text} AND {logs.attribute('event.name')} = ''"
        first = f"SELECT 1 FROM {logs.source} WHERE {self._is_asked(logs)} AND {looks_so} LIMIT 1"
        return f"SELECT count() AS found FROM ({first})"


class DistantRows(RowSelection):
    """The rows that other services added to a conversation on a day when it had no row that was asked for."""

    def _query(self, table: ClickHouseTable, what: str) -> str:
        steps = f"""{self._steps()},
        distant AS (
            SELECT trace, conversation, day FROM named
            WHERE conversation GLOBAL IN (SELECT * FROM conversations) AND (conversation, day) GLOBAL NOT IN (
                SELECT conversation, day FROM named WHERE is_asked OR trace GLOBAL IN (SELECT * FROM asked_traces)
            )
        )"""
        tests = [f"{table.trace_id} GLOBAL IN (SELECT trace FROM distant WHERE trace != '')"]
        if table.record == "log":
            is_distant = f"(id, {_DAY}) GLOBAL IN (SELECT conversation, day FROM distant)"
            tests.append(f"arrayExists(id -> {is_distant}, {table.conversations})")
        others = f"{table.within('page')} AND NOT ({self._is_asked(table)})"
        return f"{steps}\nSELECT {what} FROM {table.source} WHERE {others} AND ({' OR '.join(tests)})"


def all_services(table: ClickHouseTable) -> str:
    return f"SELECT groupUniqArray(toString(ServiceName)) AS services FROM {table.source}"
