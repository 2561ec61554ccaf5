"""This module maps a Python call's positional and keyword arguments to arguments by name, and back."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, get_args, get_type_hints

import msgspec

_Parameter = inspect.Parameter
# Parameters that frameworks inject. The model did not choose them, and they differ between two identical calls.
_INJECTED = re.compile(
    r"\b(RunContext|RunContextWrapper|ToolContext|ToolRuntime|RunnableConfig|Injected[A-Z]\w+)\b"
    r"|\b(mcp|fastmcp|llama_index|workflows)\.[\w.]*Context\b|^ctx: Context\b"
)


class Parameters:
    """A tool function's parameters. Hidden ones are not recorded: `self`, those excluded, and those injected."""

    def __init__(self, function: Callable[..., Any], exclude: Iterable[str]) -> None:
        self._signature = inspect.signature(function)
        self._globals = getattr(inspect.unwrap(function), "__globals__", {})
        self._yields = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
        every = list(self._signature.parameters.values())
        named = [each for each in every if each.kind not in (_Parameter.VAR_POSITIONAL, _Parameter.VAR_KEYWORD)]
        self._rest = next((each.name for each in every if each.kind is _Parameter.VAR_POSITIONAL), None)
        self._takes_any_name = any(each.kind is _Parameter.VAR_KEYWORD for each in every)
        self._positional = [each.name for each in named if each.kind is not _Parameter.KEYWORD_ONLY]
        self._only_positional = {each.name for each in named if each.kind is _Parameter.POSITIONAL_ONLY}
        self._hidden = {exclude} if isinstance(exclude, str) else set(exclude)
        if unknown := set() if self._takes_any_name else self._hidden - self._signature.parameters.keys():
            raise TypeError(f"{function.__name__} has no parameter {min(unknown)} to exclude")
        self._hidden |= {"self", "cls"} & set(self._positional[:1])
        self._hidden |= {each.name for each in named if _INJECTED.search(f"{each.name}: {each.annotation}")}
        # A default is part of the action: `environment="production"` is no safer for being left out.
        self._defaults = {
            each.name: each.default for each in named if each.default is not None and each.default is not each.empty
        }

    @property
    def returns(self) -> Any:
        """The type of the function's result, or of the items that it yields. None if that is not known."""
        annotation = self._resolved(self._signature.return_annotation)
        return next(iter(get_args(annotation)), None) if self._yields else annotation

    @property
    def schema(self) -> dict[str, Any]:
        """The JSON Schema of the arguments that a model gives, as far as their annotations tell."""
        fields: dict[str, dict[str, Any]] = {}
        required = []
        for name, each in self._signature.parameters.items():
            if name not in self._hidden and each.kind not in (_Parameter.VAR_POSITIONAL, _Parameter.VAR_KEYWORD):
                fields[name] = {}
                with suppress(Exception):  # a type with no JSON form
                    fields[name] = msgspec.json.schema(self._resolved(each.annotation) or Any)
                if isinstance(each.default, str | int | float):
                    fields[name]["default"] = each.default
                if each.default is each.empty:
                    required.append(name)
        return {"properties": fields, "required": required, "additionalProperties": self._takes_any_name}

    def _resolved(self, annotation: Any) -> Any:
        """Return an annotation as a type, though it was written as text. None if it is missing or cannot be found."""
        if annotation is _Parameter.empty:
            return None
        with suppress(Exception):
            return get_type_hints(SimpleNamespace(__annotations__={"it": annotation}), self._globals)["it"]
        return None

    def by_name(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Return a call's arguments by name, with the defaults and without the hidden ones."""
        named = dict(zip(self._positional, args, strict=False), **kwargs)
        for name, default in self._defaults.items():
            named.setdefault(name, default)
        if self._rest and len(args) > len(self._positional):
            named[self._rest] = args[len(self._positional) :]
        for name in self._hidden:
            named.pop(name, None)
        return named

    def check(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Raise the `TypeError` that the call would, before it can use up an approval."""
        self._signature.bind(*args, **kwargs)
        if shadowed := self._takes_any_name and kwargs.keys() & {self._rest, *self._only_positional}:
            raise TypeError(f"two arguments are called {shadowed.pop()}, so the call cannot be checked")

    def call_with(
        self, arguments: Mapping[str, Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Return `args` and `kwargs` for a call with these `arguments` and the original call's hidden ones."""
        original = dict(zip(self._positional, args, strict=False), **kwargs)
        if self._rest:
            original[self._rest] = args[len(self._positional) :]
        named = dict(arguments) | {name: original[name] for name in self._hidden if name in original}
        rest = tuple(named.pop(self._rest, ())) if self._rest else ()
        leading: list[Any] = []
        for name in self._positional:
            if name not in named or not (rest or name in self._only_positional or len(leading) < len(args)):
                break
            leading.append(named.pop(name))
        return (*leading, *rest), named

    def complete(self, changed: Mapping[str, Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Return a person's changed arguments as the function would get them. Raises `TypeError` if it would not."""
        args, kwargs = self.call_with(changed, args, kwargs)
        self.check(args, kwargs)
        return self.by_name(args, kwargs)
