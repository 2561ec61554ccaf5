"""This module fetches spans and log records from the tables that the Collector's ClickHouse exporter writes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple
from urllib.parse import unquote

from tracepolicy.model.errors import Unfetched, suggest
from tracepolicy.spans.damage import Damage
from tracepolicy.spans.formats.clickhouse_columns import ATTRIBUTES, REQUIRED, decode
from tracepolicy.spans.period import DAY, Period
from tracepolicy.spans.remote import clickhouse_queries as queries
from tracepolicy.spans.remote.address import StoreAddress
from tracepolicy.spans.remote.clickhouse_answers import OverLimit, Parameters, answer_to, one_row
from tracepolicy.spans.remote.clickhouse_queries import ClickHouseTable, DistantRows, RowSelection
from tracepolicy.spans.remote.http import Client, RequestFailed, TraceServer
from tracepolicy.spans.remote.windows import Window
from tracepolicy.spans.units import Item, Remark, Unit
from tracepolicy.support.durations import SECOND

TITLE, OPTIONS = "ClickHouse", ("service", "traces", "logs")

_OPTIONS = {"span": "traces", "log": "logs"}  # each names a table, whose usual name is `otel_` and the option's
_PORTS = {"http": 8123, "https": 8443}
_PAGE_ROWS = 100_000  # a smaller page would have the server read the same blocks more often
_MOST_HALVINGS = 10
_REACH = DAY  # how far from a day's rows their relatives are looked for; `ClickHouseHistory` finds the others
_END_OF_TIME = 2**63 - 1 - 2 * DAY
_OF_HISTORY = "this was the search for the rest of the period's conversations, which `margin=` in the URL shortens"


class _Page(NamedTuple):
    """A stretch of time that is fetched with one query."""

    window: Window
    counts: list[tuple[int, int]]  # each second that has rows, and how many

    @property
    def rows(self) -> int:
        return sum(count for _, count in self.counts)

    def split(self, most: int) -> Iterator["_Page"]:
        """Yield pages that cover this one, each with at most so many rows or with only one second."""
        held: list[tuple[int, int]] = []
        start, rows = self.window.start, 0
        for second, count in self.counts:
            if rows and rows + count > most:
                yield _Page(Window(start, second * SECOND), held)
                start, held, rows = second * SECOND, [], 0
            held.append((second, count))
            rows += count
        if held:
            yield _Page(Window(start, self.window.end), held)


@dataclass(frozen=True)
class ClickHouseWindow:
    """A unit of reading that is the rows of one day, and at the period's end their relatives beyond it."""

    server: TraceServer
    database: str
    tables: tuple[ClickHouseTable, ...]
    services: tuple[str, ...]
    period: Window
    window: Window
    size: int = 0

    @property
    def name(self) -> str:
        return f"{TITLE} at {self.server.name}/{self.database}"

    def read(self) -> Iterator[Item]:
        end, stretches = self.window.end, [self.window]
        if end == self.period.end < _END_OF_TIME:
            stretches.append(Window(end, end + _REACH))
        with self.server.connect() as client:
            for stretch in stretches:
                selection = RowSelection(
                    self.tables, bool(self.services), bool(self.services) or stretch != self.window
                )
                near = Window(max(stretch.start - _REACH, 0), min(stretch.end + _REACH, _END_OF_TIME))
                asked = Window(max(near.start, self.period.start), min(near.end, self.period.end))
                parameters = {**self.parameters, **_edges("near", near), **_edges("asked", asked)}
                for table in self.tables:
                    yield from _TableReader(client, self.name, table, selection, parameters).read(stretch)

    @property
    def parameters(self) -> Parameters:
        names = {f"{table.record}_table": table.name for table in self.tables}
        return {"database": self.database, "services": self.services, **names, **queries.CONSTANTS}


@dataclass(frozen=True)
class ClickHouseHistory:
    """A unit of reading that is the rest of the period's traces and conversations, back to `fetched_from`.

    The server picks these rows with sets of the period's ids, which are smaller than the rows that the period has.
    """

    whole: ClickHouseWindow
    fetched_from: int
    size: int = 0

    @property
    def name(self) -> str:
        return self.whole.name

    def read(self) -> Iterator[Item]:
        whole, period = self.whole, self.whole.period
        searches: list[tuple[RowSelection, Window]] = []
        if self.fetched_from < period.start:
            earlier = RowSelection(whole.tables, bool(whole.services), has_relatives=True)
            searches.append((earlier, Window(self.fetched_from, period.start)))
        if whole.services and period.end - period.start > _REACH:
            searches.append((DistantRows(whole.tables, has_services=True, has_relatives=True), period))
        with whole.server.connect() as client:
            for selection, stretch in searches:
                near = Window(stretch.start, period.end)
                parameters = {**whole.parameters, **_edges("near", near), **_edges("asked", period)}
                for table in whole.tables:
                    for item in _TableReader(client, self.name, table, selection, parameters).read(stretch):
                        yield (
                            Unfetched(item.place, f"{item.cause}; {_OF_HISTORY}")
                            if isinstance(item, Unfetched)
                            else item
                        )


def _edges(name: str, window: Window) -> dict[str, int]:
    return {f"{name}_start": window.start, f"{name}_end": window.end}


@dataclass(frozen=True)
class _TableReader:
    """A reader of one table, a page at a time. A page is a stretch of time, so no two share a row."""

    client: Client
    source: str
    table: ClickHouseTable
    selection: RowSelection
    parameters: Parameters

    @property
    def place(self) -> str:
        return f"{self.source}, table {self.table.name}"

    def read(self, window: Window) -> Iterator[Item]:
        try:
            for page in self._counted(window).split(_PAGE_ROWS):
                yield from self._read_page(page, 0)
                window = Window(page.window.end, window.end)
        except RequestFailed as error:
            yield Unfetched(self.place, f"{window} was not read: {error}")

    def _counted(self, window: Window) -> _Page:
        found = one_row(self.client, self.selection.counts(self.table), {**self.parameters, **_edges("page", window)})
        return _Page(window, list(zip(found["seconds"], found["counts"], strict=True)))

    def _read_page(self, page: _Page, halvings: int) -> Iterator[Item]:
        """Yield a page's rows, or a problem in their place. Raise `RequestFailed` if the next would fare no better."""
        sql, parameters = self.selection.rows(self.table), {**self.parameters, **_edges("page", page.window)}
        try:
            with answer_to(self.client, sql, parameters) as answer:
                # A user's limit can cut an answer silently. But rows may also have expired since they were counted.
                if answer.rows < page.rows and answer.rows < (rows := self._counted(page.window).rows):
                    raise OverLimit(f"the server gave {answer.rows:,} of {rows:,} rows; raise the user's limits", 200)
                for batch in answer.batches():
                    yield from self._decoded(batch)
        except OverLimit as error:
            if len(page.counts) == 1:
                yield Unfetched(self.place, f"{page.window} was not read: {error}")
            elif halvings == _MOST_HALVINGS:
                raise
            else:
                for half in page.split((page.rows + 1) // 2):
                    yield from self._read_page(half, halvings + 1)
        except RequestFailed as error:
            if error.status in (0, 401, 403):
                raise
            yield Unfetched(self.place, f"{page.window} was not read: {error}")

    def _decoded(self, batch: Any) -> Iterator[Item]:
        for item in decode(batch.rename_columns([name[1:] for name in batch.schema.names]), self.place):
            yield item.as_problem() if isinstance(item, Damage) else item


def find_units(address: StoreAddress, period: Period) -> list[Unit]:
    """Return a unit for each day that has rows to read, one for their history, and one for each remark."""
    prefix, _, database = address.path.rpartition("/")
    login = address.login("CLICKHOUSE_USER", "CLICKHOUSE_PASSWORD", "default")
    server = address.server(*login, path=prefix, port=_PORTS[address.parts.scheme])
    whole = Window(period.since or 0, min(period.until or _END_OF_TIME, _END_OF_TIME))
    with server.connect() as client:
        try:
            database, tables, remarks = _tables(client, address, unquote(database))
        except RequestFailed as error:
            if "param_tables" in str(error):  # it took a query's parameter for a setting
                raise RequestFailed("this server is too old to take query parameters; upgrade ClickHouse") from None
            if error.status not in (401, 403):
                raise
            advice = "set CLICKHOUSE_USER and CLICKHOUSE_PASSWORD, or put `user:password@` in the URL"
            refused = "the login" if login else "access with no login"
            raise RequestFailed(f"{refused} was refused (HTTP {error.status}); {advice}") from None
        unit = ClickHouseWindow(server, database, tables, tuple(address.values("service")), whole, whole)
        days = _days(client, unit)
        remarks += _losses(client, unit)
    windows = (Window(max(day * DAY, whole.start), min((day + 1) * DAY, whole.end)) for day in sorted(days))
    units: list[Unit] = [replace(unit, window=window) for window in windows if window.start < window.end]
    if units and (whole.start or unit.services):
        units.append(ClickHouseHistory(unit, max(whole.start - _REACH, 0) if address.option("margin") else 0))
    return [*units, *(Remark(unit.name, f"{unit.name}: {remark}") for remark in remarks)]


def _tables(client: Client, address: StoreAddress, database: str) -> tuple[str, tuple[ClickHouseTable, ...], list[str]]:
    """Return the database, its tables with their columns, and a remark if one of the usual two is not there."""
    names = {record: address.option(option, f"otel_{option}") for record, option in _OPTIONS.items()}
    found = one_row(client, queries.TABLES, {"tables": list(names.values())})
    database, tables, absent = database or found["own"], [], []
    for record, name in names.items():
        columns = tuple((column, kind) for *owner, column, kind in found["columns"] if owner == [database, name])
        if columns:
            tables.append(
                _checked(ClickHouseTable(record, name, columns), has_services=bool(address.values("service")))
            )
        elif name:
            absent.append(record)
    for record in absent:
        if not tables or _OPTIONS[record] in address.options:
            others = sorted({owner for owner, table, *_ in found["columns"] if table == names[record]})
            hint = f"it is in {', '.join(others)}: put that in the URL's path" if others else "check the user's grants"
            cause = f"the database {database} has no table `{names[record]}` that this user can read"
            raise RequestFailed(f"{cause}; {hint}, or name another with `{_OPTIONS[record]}=`")
    if not tables:
        raise RequestFailed("`traces=` and `logs=` are both empty, so there is nothing to read")
    unread = (
        "this user sees no table {}, so no {} were read; `{}=` names another, or with no name says that there is none"
    )
    return database, tuple(tables), [unread.format(names[each], _OPTIONS[each], _OPTIONS[each]) for each in absent]


def _checked(table: ClickHouseTable, *, has_services: bool) -> ClickHouseTable:
    for column in (*REQUIRED[table.record], *["ServiceName"] * has_services):
        if not table.type_of(column):
            raise RequestFailed(f"`{table.name}` is not the Collector's table of {_OPTIONS[table.record]}: no {column}")
    if not (kind := table.type_of(column := ATTRIBUTES[table.record])).startswith(("Map", "JSON")):
        raise RequestFailed(f"{column} of `{table.name}` has the type {kind}, and only Map and JSON are read")
    return table


def _days(client: Client, whole: ClickHouseWindow) -> set[int]:
    """Return the numbers of the days to read. Raises `RequestFailed` for a service that the tables never had."""
    selection = RowSelection(whole.tables, bool(whole.services), has_relatives=False)
    parameters = {**whole.parameters, **_edges("asked", whole.period)}
    extents = [one_row(client, selection.extent(table), parameters) for table in whole.tables]
    if idle := set(whole.services).difference(*(each["services"] for each in extents)):
        lists = (one_row(client, queries.all_services(table), parameters)["services"] for table in whole.tables)
        known = sorted({service for services in lists for service in services})
        for service in sorted(idle.difference(known)):
            raise RequestFailed(f"the tables have no service `{service}`; {suggest(service, known)}")
    days = {day for each in extents for day in each["days"]}
    # A day that has none of the rows asked for may have their relatives, or be the period's last.
    edges = {(whole.period.end - 1) // DAY}
    beside = {day + step for day in days for step in (-1, 1)}
    return days | (beside if whole.services else beside & edges)


def _losses(client: Client, whole: ClickHouseWindow) -> Iterator[str]:
    """Yield a remark on each thing that may be missing without any sign of it in the rows."""
    if names := one_row(client, queries.SILENT_LIMITS, {})["names"]:
        yield f"rows may be missing, since {' and '.join(sorted(names))} is 'break' for this user; set it to 'throw'"
    selection = RowSelection(whole.tables, bool(whole.services), has_relatives=False)
    parameters = {**whole.parameters, **_edges("asked", whole.period)}
    for table in whole.tables:
        is_old = table.record == "log" and not table.type_of("EventName")
        if is_old and one_row(client, selection.unnamed(table), parameters)["found"]:
            yield f"{table.name} has no column EventName, so events, such as messages, may have lost their names"
