"""A parser for the part of SQL that the generated policies use. A tree is a tuple: (operation, operands...)."""

import re
from decimal import Decimal
from functools import cache

TOKEN = re.compile(r"\s*('(?:[^']|'')*'|\d+(?:\.\d+)?|\w+|<=|>=|!=|<>|\|\||\S)")
COMPARISONS = ("=", "!=", "<>", "<", "<=", ">", ">=")


@cache
def parse(text):
    parser = Parser(TOKEN.findall(text))
    tree = parser.disjunction()
    assert not parser.tokens, f"the reference cannot read {text!r}"
    return tree


class Parser:
    def __init__(self, tokens):
        self.tokens = tokens

    def take(self, *choices):
        return self.tokens.pop(0).lower() if self.tokens and self.tokens[0].lower() in choices else None

    def expect(self, token):
        assert self.take(token), f"expected {token} before {self.tokens}"

    def chain(self, operand, *operators):
        tree = operand()
        while operator := self.take(*operators):
            tree = (operator, tree, operand())
        return tree

    def items(self, closer):
        found = []
        while not self.take(closer):
            found.append(self.disjunction())
            self.take(",")
        return found

    def disjunction(self):
        return self.chain(lambda: self.chain(self.negation, "and"), "or")

    def negation(self):
        return ("not", self.negation()) if self.take("not") else self.comparison()

    def comparison(self):
        left = self.sum()
        if operator := self.take(*COMPARISONS):
            tree = ("=" if operator in ("!=", "<>") else operator, left, self.sum())
            return ("not", tree) if operator in ("!=", "<>") else tree
        is_null = self.take("is")
        negated = self.take("not")
        if is_null:
            self.expect("null")
            tree = ("is null", left)
        elif self.take("in"):
            self.expect("(")
            tree = ("in", left, *self.items(")"))
        elif self.take("between"):
            low = self.sum()
            self.expect("and")
            tree = ("between", left, low, self.sum())
        elif operator := self.take("like", "ilike"):
            tree = (operator, left, self.sum())
        else:
            return left
        return ("not", tree) if negated else tree

    def sum(self):
        return self.chain(lambda: self.chain(self.path, "*"), "+", "-", "||")

    def path(self):
        tree = self.atom()
        while opener := self.take(".", "["):
            if opener == ".":
                tree = ("field", tree, self.tokens.pop(0))
                continue
            tree = ("each", tree) if self.take("*") else ("item", tree, self.disjunction()[1])
            self.expect("]")
        return tree

    def atom(self):
        token = self.tokens.pop(0)
        if token.startswith("'"):
            return ("literal", token[1:-1].replace("''", "'"))
        if token[0].isdigit():
            return ("literal", Decimal(token))
        if token in ("true", "false"):
            return ("literal", token == "true")
        if token == "-":
            return ("-", ("literal", Decimal(0)), self.path())
        if token == "(":
            return self.items(")")[0]
        if token == "[":
            return ("list", *self.items("]"))
        if token == "interval":
            return ("interval", int(self.tokens.pop(0)), self.tokens.pop(0))
        if token == "lambda":
            name = self.tokens.pop(0)
            self.expect(":")
            return ("lambda", name, self.disjunction())
        if token == "case":
            parts = []
            while self.take("when", "then", "else"):
                parts.append(self.disjunction())
            self.expect("end")
            return ("case", *parts)
        return ("function", token, *self.items(")")) if self.take("(") else ("name", token)
