"""This module reads SQL text for the kind of each statement and the tables that it names. Nothing is run."""

import logging
import re
from collections import Counter
from collections.abc import Iterator
from contextvars import ContextVar
from typing import NamedTuple

from sqlglot import Dialect, exp
from sqlglot.tokenizer_core import Token, TokenType

from tracepolicy.scan.sql_parser import TooMuchWork, parse_statement
from tracepolicy.support.caches import sized_cache

LONGEST_SQL = 100_000  # characters
_DEEPEST_EXPLAIN = 2
_DIALECTS = ("postgres", "mysql", "sqlite", "tsql", "bigquery", "snowflake", "duckdb", "clickhouse", "oracle")

# The first words of statements. sqlglot also takes a bare expression, such as `hello world`, which is no statement.
_KEYWORDS = """
    abort alter analyze attach backup begin call checkpoint close cluster comment commit copy create deallocate declare
    delete deny desc describe detach discard do drop end exec execute explain fetch flush grant insert install kill
    listen load lock merge notify optimize pragma prepare reassign refresh reindex release rename repair replace reset
    restore revoke rollback savepoint set show shutdown start truncate unload unlock update upsert use vacuum
"""
_KINDS = {word: word for word in _KEYWORDS.split()} | {"desc": "describe", "exec": "execute", "start": "begin"}
_QUERY_WORDS = ("select", "with", "values", "table", "from", "(")
# Statements that sqlglot may leave unparsed, and that read no table's rows.
_WITHOUT_ROWS = ("begin", "checkpoint", "commit", "end", "release", "reset", "rollback", "savepoint", "show", "use")
_CHANGES = (exp.Insert, exp.Update, exp.Delete, exp.Merge)
_HOLD_DATA = ("table", "database", "schema", "keyspace", "owned", "column", "partition")
# These functions read a table whose name, or run a query whose text, is one of their arguments.
_READS_BY_NAME = re.compile(
    r"(?i)identifier|table|query(?:_table)?|open(?:query|rowset|datasource)|dblink\w*|crosstab\d?|external_query"
    r"|(?:query|table|schema|database)_to_xml\w*|(?:postgres|mysql|sqlite)_(?:query|scan)|remote(?:secure)?|merge"
)

_EXPLAIN = re.compile(
    r"(?is)(?P<options>\s*\((?!\s*(?:select|with)\b)[^()]*\)"
    r"|(?:\s*(?:analy[sz]e|verbose|extended|query\s+plan|plan\s+for|format\s*=\s*\w+)\b)*)(?P<statement>.*)"
)
_EXECUTABLE_COMMENT = re.compile(r"(?s)/\*M?!\d*(.*?)(?:\*/|\Z)")  # MySQL runs what such a comment holds
_MYSQL_DIFFERS = re.compile(r"[\\#]|/\*|--\S")  # it ends strings and comments elsewhere than the others do

_is_parsing = ContextVar("is_parsing", default=False)
logging.getLogger("sqlglot").addFilter(lambda _: not _is_parsing.get())  # its warnings quote the text


class Statement(NamedTuple):
    """One thing that SQL text tells a database to do."""

    kind: str  # its keyword in lower case, such as `select`, `delete` or `drop`
    names: tuple[str | None, ...] = ()  # of its tables, in lower case and without schemas; None for an unknown one
    drops: str | None = None  # what a DROP or an ALTER removes, such as `table`, `database`, `index` or `column`
    has_where: bool | None = None  # whether a DELETE or an UPDATE picks its rows; `WHERE 1 = 1` does not

    @property
    def tables(self) -> tuple[str, ...]:
        """The tables that are known by name."""
        return tuple(filter(None, self.names))

    @property
    def destroys_data(self) -> bool:
        """Whether it drops something that holds data, or deletes or overwrites every row of a table."""
        return self.kind == "truncate" or self.drops in _HOLD_DATA or self.has_where is False


class _Unparsable(Exception):
    """The text is no statement in the dialect that is being tried."""


@sized_cache(megabytes=4)
def statements(text: str) -> tuple[Statement, ...] | None:
    """Return the statements of the text, or None if it is past a limit or no common dialect can parse it.

    A change inside another statement, such as a DELETE in a WITH clause, is a statement of its own.
    """
    if len(text) > LONGEST_SQL:
        return None
    text = text.removeprefix("\ufeff")  # a file's byte order mark
    previous = _is_parsing.set(True)
    try:
        found = next((each for dialect in _DIALECTS if (each := _read(text, dialect)) is not None), None)
        if found is not None and _MYSQL_DIFFERS.search(text):
            seen = set(found)
            found += tuple(each for each in _read(text, "mysql") or () if each not in seen)
        return found
    except TooMuchWork:
        return None
    finally:
        _is_parsing.reset(previous)


def sql_kinds(text: str) -> list[str] | None:
    """Return the kind of each statement, or None if the text cannot be parsed."""
    found = statements(text)
    return None if found is None else [statement.kind for statement in found]


def sql_tables(text: str) -> list[str | None] | None:
    """Return each table that the text names, with None for those that cannot be told."""
    found = statements(text)
    if found is None:
        return None
    return list(dict.fromkeys(name for each in found for name in each.names))


def _read(text: str, dialect: str) -> tuple[Statement, ...] | None:
    if dialect == "mysql":
        text = _EXECUTABLE_COMMENT.sub(r" \1 ", text)
    try:
        return tuple(_script(text, Dialect.get_or_raise(dialect), depth=0))
    except TooMuchWork:  # no other dialect is tried, as it would take as long
        raise
    except Exception:  # on odd text, sqlglot raises more than its own errors
        return None


def _script(text: str, dialect: Dialect, depth: int) -> Iterator[Statement]:
    tokens: list[Token] = []
    for token in dialect.tokenize(text):
        if token.token_type != TokenType.SEMICOLON:
            tokens.append(token)
        elif tokens:
            yield from _statement(tokens, text, dialect, depth)
            tokens = []
    if tokens:
        yield from _statement(tokens, text, dialect, depth)


def _statement(tokens: list[Token], text: str, dialect: Dialect, depth: int) -> Iterator[Statement]:
    word = text[tokens[0].start : tokens[0].end + 1].lower().split()[0]
    if word not in _KINDS and word not in _QUERY_WORDS:
        raise _Unparsable
    if word == "explain":
        yield from _explained(text[tokens[0].end + 1 : tokens[-1].end + 1], dialect, depth)
        return
    if [token.token_type for token in tokens[:2]] == [TokenType.DROP, TokenType.DATABASE]:
        yield Statement("drop", drops="database")  # each dialect has its own options for it
        return
    tree = parse_statement(tokens, text, dialect)
    if isinstance(tree, exp.Command):
        yield _unparsed(_KINDS[word], dialect.tokenize(tree.text("expression")))
        return
    if tree is None or (word in _QUERY_WORDS and not isinstance(tree, (exp.Query, exp.Values, *_CHANGES))):
        raise _Unparsable
    if isinstance(tree, exp.Condition | exp.Alias) and not isinstance(tree, exp.Query):
        if word not in _WITHOUT_ROWS:
            raise _Unparsable
        yield Statement(_KINDS[word])
        return
    kind = tree.key if isinstance(tree, _CHANGES) else _KINDS.get(word, "create" if tree.find(exp.Into) else "select")
    ctes = _uses_of_ctes(tree)
    yield Statement(kind, (None,) if kind == "execute" else _tables(tree, ctes), _drops(tree), _has_where(tree))
    for inner in tree.find_all(*_CHANGES):
        if inner is not tree and not isinstance(inner.parent, exp.When):  # a branch of a MERGE is part of it
            yield Statement(inner.key, _tables(inner, ctes), has_where=_has_where(inner))


def _explained(rest: str, dialect: Dialect, depth: int) -> Iterator[Statement]:
    """Yield an EXPLAIN, and with ANALYZE also the statement, which then runs."""
    parts = _EXPLAIN.fullmatch(rest)
    if parts is None or depth >= _DEEPEST_EXPLAIN:
        raise _Unparsable
    inner = list(_script(parts["statement"], dialect, depth + 1))
    if not inner:
        raise _Unparsable
    yield Statement("explain", inner[0].names)
    if re.search(r"(?i)analy[sz]e(?!\s+(false|off|0)\b)", parts["options"]):
        yield from inner


def _unparsed(kind: str, rest: list[Token]) -> Statement:
    """Return what the keywords alone say of a statement whose grammar sqlglot does not know."""
    words = [token.text.lower() for token in rest if token.token_type not in (TokenType.STRING, TokenType.IDENTIFIER)]
    drops = None
    if kind == "drop":
        drops = next(iter(words), None)
    elif kind == "alter" and "drop" in words[:-1]:
        drops = words[words.index("drop") + 1]
    # T-SQL needs no semicolon, so a further statement may follow in the same words.
    if kind in _WITHOUT_ROWS and {"select", "insert", "update", "delete", "drop", "truncate"}.intersection(words):
        raise _Unparsable
    return Statement(kind, () if kind in _WITHOUT_ROWS else (None,), drops)


def _tables(tree: exp.Expr, ctes: set[int]) -> tuple[str | None, ...]:
    if isinstance(tree, exp.Drop | exp.Create) and tree.kind in ("DATABASE", "SCHEMA"):
        return ()
    nodes = (node for node in tree.walk(bfs=False) if id(node) not in ctes)
    return tuple(dict.fromkeys(name for node in nodes if (name := _table_named(node)) != ""))


def _table_named(node: exp.Expr) -> str | None:
    """Return the table that a node names, None if it reads one that cannot be told, or else the empty string."""
    # SQLite and ClickHouse read `id IN staff` as a query of that table.
    if isinstance(node, exp.Table) or (isinstance(node, exp.Column) and node.arg_key == "field"):
        name = node.name.lower().rpartition(".")[2]
        return None if "*" in name else name  # BigQuery reads every table that fits
    if isinstance(node, exp.TableFromRows):
        return "" if isinstance(node.this, exp.Func) else None
    if isinstance(node, exp.Anonymous) and _READS_BY_NAME.fullmatch(node.name):
        first = next(iter(node.expressions), None)
        return "" if node.name.lower() == "table" and isinstance(first, exp.Func) else None
    return None if isinstance(node, exp.DynamicIdentifier) else ""


def _uses_of_ctes(tree: exp.Expr) -> set[int]:
    """Return the `id` of each name that stands for a WITH query. In that query's own body, that takes RECURSIVE."""
    found, visible = set(), Counter[str]()
    pending: list[exp.Expr | tuple[str, int]] = [tree]  # a pair is where a name comes into scope, or leaves it
    while pending:
        if isinstance(node := pending.pop(), tuple):
            visible[node[0]] += node[1]
            continue
        if isinstance(node, exp.Table | exp.Column) and len(node.parts) <= 1 and visible[node.name.lower()]:
            found |= set() if isinstance(node.parent, (*_CHANGES, exp.Into, exp.Schema)) else {id(node)}
        clause = node.args.get("with_")
        queries = [(query, query.alias.lower()) for query in clause.expressions] if clause else []
        pending += [(name, -1) for _, name in queries]
        pending += [child for child in node.iter_expressions() if child is not clause]
        if clause and clause.recursive:
            pending += [*(query for query, _ in queries), *((name, 1) for _, name in queries)]
        else:
            pending += [each for query, name in reversed(queries) for each in ((name, 1), query)]
    return found


def _drops(tree: exp.Expr) -> str | None:
    if isinstance(tree, exp.Alter) and tree.find(exp.DropPartition):
        return "partition"
    kinds = [(drop.kind or "column").lower() for drop in tree.find_all(exp.Drop)]
    return next((kind for kind in kinds if kind in _HOLD_DATA), next(iter(kinds), None))


def _has_where(tree: exp.Expr) -> bool | None:
    if not isinstance(tree, exp.Delete | exp.Update):
        return None
    if tree.args.get("limit") or any(join.args.get("on") for join in tree.find_all(exp.Join) if not join.parent_select):
        return True
    where = tree.args.get("where")
    return where is not None and not _always_holds(where.this)


def _always_holds(condition: exp.Expr) -> bool:
    condition = condition.unnest()
    if isinstance(condition, exp.Or | exp.And):
        return (any if isinstance(condition, exp.Or) else all)(map(_always_holds, condition.flatten()))
    if isinstance(condition, exp.EQ):
        return bool(condition.left == condition.right) and not condition.find(exp.Placeholder)
    return condition in (exp.true(), exp.Literal.number(1))
