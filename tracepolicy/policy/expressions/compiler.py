"""This module compiles a syntax tree to SQL that keeps absent and unknown apart.

Every constant travels as a parameter, and only what is listed here or in `functions` compiles at all.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from decimal import Decimal

from sqlglot import exp

from tracepolicy.policy.expressions import functions
from tracepolicy.policy.expressions.macros import NUMBER
from tracepolicy.policy.expressions.names import NameScope, Step
from tracepolicy.policy.expressions.values import (
    LIST,
    SHOWN,
    Type,
    Value,
    common_type,
    compare,
    constant_text,
    convert,
    either,
    false_if_absent,
    searching,
    shown,
    sql_type,
    unknown_if_token,
)
from tracepolicy.policy.mistakes import Mistake
from tracepolicy.scan.detectors import hides_at

_COMPARISONS: dict[type, str] = {
    exp.EQ: "=",
    exp.NullSafeEQ: "=",
    exp.LT: "<",
    exp.LTE: "<=",
    exp.GT: ">",
    exp.GTE: ">=",
}
_ARITHMETIC: dict[type, str] = {exp.Add: "+", exp.Sub: "-", exp.Mul: "*", exp.Div: "/", exp.Mod: "%", exp.IntDiv: "//"}
_TEXT_TESTS: dict[type, str] = {exp.Like: "LIKE", exp.ILike: "ILIKE", exp.Glob: "GLOB"}
_AS_FUNCTIONS: dict[type, str] = {
    exp.RegexpLike: "regexp_matches",
    exp.RegexpFullMatch: "regexp_full_match",
    exp.DPipe: "concat",
    exp.Pow: "pow",
}
_CASTS = {"BOOLEAN": "bool", "INTERVAL": "interval", "JSON": "json", "TEXT": "text", "VARCHAR": "text"}


class Compiler:
    """The compiler of one expression. `variables` are those of the lambdas that enclose it."""

    def __init__(self, scope: NameScope, variables: dict[str, Value] | None = None) -> None:
        self.scope, self._variables = scope, variables or {}

    def compile_as(self, node: exp.Expr, wanted: Type) -> Value:
        """Compile a node, and convert it to the wanted type. An absent condition is false."""
        value = self.compile(node)
        if wanted == SHOWN:
            return shown(value)
        if wanted == "text" and value.item_type:  # a list can still be a key
            value = convert(value, "json")
        if wanted != "bool":
            return convert(value, wanted)
        if value.type == "text" and isinstance(node, exp.Column | exp.Literal):
            raise Mistake("wrong-type", f"`{node.name}` is text, not a condition", "compare it with something")
        return false_if_absent(convert(value, "bool").sql, value)

    def compile(self, node: exp.Expr) -> Value:
        if node.args.get("negate"):
            plain = node.copy()
            plain.set("negate", None)
            return Value(f"(NOT {self.compile(plain).sql})", "bool")
        kind = type(node)
        if kind in _COMPARISONS:
            return compare(self.compile(node.this), _COMPARISONS[kind], self.compile(node.expression))
        if kind in _ARITHMETIC:
            return _arithmetic(self.compile(node.this), _ARITHMETIC[kind], self.compile(node.expression))
        if kind in _TEXT_TESTS:
            return self._text_test(node, "")
        if kind in _AS_FUNCTIONS:
            return functions.call(self, _AS_FUNCTIONS[kind], [node.this, node.expression])
        match node:
            case exp.Paren():
                return self.compile(node.this)
            case exp.Literal() | exp.Boolean() | exp.Null() | exp.Array() | exp.Interval():
                return self._constant(node)
            case exp.Column() | exp.Identifier() | exp.Dot() | exp.Bracket():
                return self._reference(node)
            case exp.Neg():
                return _arithmetic(Value(f"0::{NUMBER}", "number"), "-", self.compile(node.this))
            case exp.Case() | exp.If():
                return self._choice(node)
            case exp.Cast():
                return self._cast(node)
            case exp.Extract():
                return functions.call(self, "date_part", [exp.Literal.string(node.name), node.expression])
            case exp.Anonymous():
                return functions.call(self, node.name, node.expressions)
        return Value(f"({self._logic(node)})", "bool")

    def _logic(self, node: exp.Expr) -> str:
        match node:
            case exp.And() | exp.Or():
                return f" {node.key.upper()} ".join(self.compile_as(term, "bool").sql for term in operands(node))
            case exp.Not():
                return f"NOT {self.compile_as(node.this, 'bool').sql}"
            case exp.NEQ() | exp.NullSafeNEQ():
                return f"NOT {compare(self.compile(node.this), '=', self.compile(node.expression)).sql}"
            case exp.Between():
                value, low, high = (self.compile(node.args[part]) for part in ("this", "low", "high"))
                return f"{compare(value, '>=', low).sql} AND {compare(value, '<=', high).sql}"
            case exp.In() if node.args.get("field"):
                return self.compile_as(_call("contains", node.args["field"], node.this), "bool").sql
            case exp.In() if node.expressions and not node.args.get("query"):
                return self._among(self.compile(node.this), [self.compile(each) for each in node.expressions])
            case exp.Is(expression=exp.Null()):
                value = self.compile(node.this)
                return f"CASE WHEN {value.absent} THEN true WHEN {value.sql} IS NOT NULL THEN false END"
            case exp.Is(expression=exp.Boolean()):
                return compare(self.compile(node.this), "=", self.compile(node.expression)).sql
            case exp.Escape(this=exp.Like() | exp.ILike(), expression=exp.Literal()) if len(node.expression.name) == 1:
                test = self._text_test(node.this, f" ESCAPE {self.compile(node.expression).sql}").sql
                return f"NOT {test}" if node.this.args.get("negate") else test
        raise _unsupported(node)

    def _among(self, value: Value, options: list[Value]) -> str:
        if len({option.type for option in options}) == 1 and all(option.literal is not None for option in options):
            kind = common_type([value, *options])
            value = unknown_if_token(value) if any(each.is_sensitive for each in (value, *options)) else value
            listed = ", ".join(convert(option, kind).sql for option in options)
            return false_if_absent(f"{convert(value, kind).sql} IN ({listed})", value).sql
        return " OR ".join(compare(value, "=", option).sql for option in options)

    def _text_test(self, node: exp.Expr, escape: str) -> Value:
        text, pattern = (convert(self.compile(side), "text") for side in (node.this, node.expression))
        test = searching(text.sql, lambda each: f"try({each} {_TEXT_TESTS[type(node)]} {pattern.sql}{escape})")
        return false_if_absent(test, text, pattern)

    def _constant(self, node: exp.Expr) -> Value:
        match node:
            case exp.Literal() if node.is_string:
                return constant_text(self.scope.bind, node.name)
            case exp.Literal() if re.fullmatch(r"(\d+\.?\d*|\.\d+)([eE][+-]?\d\d?)?", node.name):
                if Decimal(node.name) >= 10**25:
                    raise Mistake("bad-value", "this number is too large", "quote it to compare text", near=node.name)
                return Value(f"{self.scope.bind(node.name)}::{NUMBER}", "number", literal=node.name)
            case exp.Boolean():
                return Value(str(node.this).lower(), "bool")
            case exp.Null():
                return Value("NULL", "null", "true")
            case exp.Array():
                items = [self.compile(item) for item in node.expressions]
                types = {item.type for item in items}
                kind = "json" if len(types) != 1 else common_type(items)
                listed = f"[{', '.join(convert(item, kind).sql for item in items)}]::{sql_type(kind)}[]"
                if any(item.absent != "false" for item in items):
                    listed = f"list_where({listed}, [{', '.join(f'NOT ({item.absent})' for item in items)}])"
                is_fixed = types == {"text"} and all(item.literal is not None for item in items)
                texts = tuple(str(item.literal) for item in items) if is_fixed else None
                return Value(listed, LIST + kind, texts=texts, is_sensitive=any(item.is_sensitive for item in items))
            case exp.Interval():
                unit, size = node.text("unit"), self.compile(node.this)
                if size.literal is not None:
                    return convert(self.compile(exp.Literal.string(f"{size.literal} {unit}".strip())), "interval")
                return _arithmetic(convert(self.compile(exp.Literal.string(f"1 {unit}")), "interval"), "*", size)
        raise _unsupported(node)

    def _reference(self, node: exp.Expr) -> Value:
        steps: list[Step] = []
        while isinstance(node, exp.Dot | exp.Bracket):
            if isinstance(node, exp.Bracket) and (step := constant_subscript(node)) == 0:
                return self.scope.path(self._computed_item(node), steps)
            if isinstance(node, exp.Dot) and not isinstance(node.expression, exp.Identifier):
                raise _unsupported(node)
            steps.insert(0, node.expression.name if isinstance(node, exp.Dot) else step)
            node = node.this
        if not isinstance(node, exp.Column | exp.Identifier):
            return self.scope.path(self.compile(node), steps)
        name, *keys = [part.name for part in node.parts] if isinstance(node, exp.Column) else [node.name]
        if name in self._variables:
            value = self.scope.path(self._variables[name], [*keys, *steps])
        else:
            value = self.scope.resolve(name, [*keys, *steps])
        return replace(value, is_sensitive=True) if hides_at([*keys, *steps]) else value

    def _computed_item(self, node: exp.Bracket) -> Value:
        index = node.expressions[0] if len(node.expressions) == 1 else None
        if isinstance(index, exp.Slice) and not index.args.get("step"):
            ends = [index.this or exp.Literal.number(1), index.expression or exp.Literal.number(-1)]
            return functions.call(self, "array_slice", [node.this, *ends])
        if index is None or isinstance(index, exp.Literal):
            raise Mistake(
                "bad-expression", "not a position in a list", "the first item is [1], the last [-1]", near="["
            )
        return functions.call(self, "list_extract", [node.this, index])

    def _choice(self, node: exp.Expr) -> Value:
        """Compile CASE or IF.

        Unlike in plain SQL, an unknown condition makes the result unknown: it might have been true.
        """
        branches = node.args["ifs"] if isinstance(node, exp.Case) else [node]
        subject = node.this if isinstance(node, exp.Case) else None
        tests = [
            exp.EQ(this=subject.copy(), expression=each.this.copy()) if subject else each.this for each in branches
        ]
        otherwise = node.args.get("default") or node.args.get("false") or exp.Null()
        *values, last = [self.compile(each) for each in (*(branch.args["true"] for branch in branches), otherwise)]
        kind = common_type([*values, last])
        result = convert(last, kind)
        for test, value in reversed(list(zip(tests, values, strict=True))):
            holds, chosen = self.compile_as(test, "bool").sql, convert(value, kind)
            result = Value(
                f"CASE {holds} WHEN true THEN {chosen.sql} WHEN false THEN {result.sql} END",
                kind,
                f"CASE {holds} WHEN true THEN {chosen.absent} WHEN false THEN {result.absent} ELSE false END",
            )
        return result

    def _cast(self, node: exp.Cast) -> Value:
        value, target = self.compile(node.this), node.to
        name = str(getattr(target.this, "name", "INTERVAL"))
        if target.is_type(*exp.DataType.NUMERIC_TYPES):
            number = convert(value, "number") if value.type != "bool" else Value(f"{value.sql}::INT", "", value.absent)
            rounded = f"round({number.sql})" if target.is_type(*exp.DataType.INTEGER_TYPES) else number.sql
            return Value(f"try_cast({rounded} AS {NUMBER})", "number", number.absent)
        if name.startswith(("DATE", "TIMESTAMP")):
            time = convert(value, "time")
            return Value(f"date_trunc('day', {time.sql})", "time", time.absent) if name == "DATE" else time
        if name == "JSON" and value.type in ("text", "json"):
            return Value(f"try_cast({convert(value, 'text').sql} AS JSON)::VARCHAR", "json", value.absent)
        if name not in _CASTS:
            raise _unsupported(node)
        return convert(convert(value, "json") if value.item_type else value, _CASTS[name])

    def with_item(
        self, item_type: Type, body: Callable[["Compiler", Value], Value], name: str = ""
    ) -> tuple[str, Value]:
        """Compile the body of a lambda over a list's items. Returns its head, `lambda x:`, and the body."""
        item = Value(f"x{len(self._variables)}", item_type)
        variables = self._variables | {name or item.sql: item} | {f" {item.sql}": item}
        return f"lambda {item.sql}:", body(Compiler(self.scope, variables), item)


def _call(name: str, *arguments: exp.Expr) -> exp.Expr:
    return exp.Anonymous(this=name, expressions=[argument.copy() for argument in arguments])


def operands(node: exp.Expr) -> Iterator[exp.Expr]:
    """Yield the operands of a chain of ANDs or of ORs, without recursion, since a chain may be long."""
    pending = [node]
    while pending:
        term = pending.pop()
        if type(term) is type(node):
            pending += [term.expression, term.this]
        else:
            yield term


def constant_subscript(node: exp.Bracket) -> Step:
    """Return the step that a constant subscript names, or 0 if it is not constant."""
    index = node.expressions[0] if len(node.expressions) == 1 else exp.Null()
    if isinstance(index, exp.Star):
        return ...
    if index.is_string:
        return index.name
    return int(index.sql()) if index.is_int and len(index.sql()) < 10 else 0


def _arithmetic(left: Value, operator: str, right: Value) -> Value:
    absent, types = either([left.absent, right.absent]), {left.type, right.type}
    if not types & {"time", "interval"}:
        a, b = convert(left, "number").sql, convert(right, "number").sql
        exact = f"try_cast(try({f'trunc({a} / {b})' if operator == '//' else f'{a} {operator} {b}'}) AS {NUMBER})"
        if operator == "*":  # an exact product overflows from 1e14 on
            exact = f"coalesce({exact}, try_cast({a}::DOUBLE * {b}::DOUBLE AS {NUMBER}))"
        return Value(exact, "number", absent)
    if operator in ("*", "/") and "time" not in types:
        span, factor = (left, right) if left.type == "interval" else (right, left)
        return Value(f"try({span.sql} {operator} {convert(factor, 'number').sql}::DOUBLE)", "interval", absent)
    if operator not in ("+", "-") or "number" in types or (operator, left.type, right.type) == ("+", "time", "time"):
        raise Mistake(
            "wrong-type", f"`{operator}` cannot join these", "add an interval to a time: time + interval 1 day"
        )
    if "interval" not in types and operator == "-":
        return Value(f"try({convert(left, 'time').sql} - {convert(right, 'time').sql})", "interval", absent)
    if left.type == "interval" and operator == "+":
        left, right = right, left
    kind = "interval" if left.type == "interval" else "time"
    if right.type == "time" and operator == "+":
        left, right = right, left
    return Value(f"try({convert(left, kind).sql} {operator} {convert(right, 'interval').sql})", kind, absent)


def _unsupported(node: exp.Expr) -> Mistake:
    if isinstance(node, exp.Query | exp.Exists) or node.find(exp.Select):
        return Mistake("bad-expression", "an expression cannot hold a subquery", "use a look back, or a `sql` rule")
    if isinstance(node, exp.JSONExtract | exp.JSONExtractScalar):
        return Mistake("bad-expression", "`->` is not needed", "write args.a.b, or `lambda x: ...`", near="->")
    if isinstance(node, exp.ArrayOverlaps):
        return Mistake("bad-expression", "`&&` is not an operator here", "write `and`, `or` and `not`", near="&&")
    text = node.sql("duckdb")
    return Mistake("bad-expression", f"`{text}` cannot be used in an expression", "see docs/policy.md", near=text)
