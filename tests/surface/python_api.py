"""These facts describe the public Python names, their members and their parameters.

Each parameter has its own lines, so a new optional one only adds lines. The required parameters of a function share
one line, so a new required one changes that line.
"""

import ast
import dataclasses
import inspect
import textwrap
import tomllib
from importlib import import_module
from pathlib import Path
from typing import Literal, Unpack, get_args, get_origin, get_type_hints
from unittest.mock import Mock

import pytest

import tracepolicy

PROJECT = Path(tracepolicy.__file__).parent.parent
_ADAPTERS = [f"tracepolicy.sdk.{name}" for name in ("langgraph", "mcp", "openai_agents", "pydantic_ai")]
# In these, every name that the module defines with no underscore is public, besides those in `__all__`.
_WHOLE_MODULES = ["tracepolicy.model.decisions", "tracepolicy_exporters.base", "tracepolicy_exporters"]
# Users are given these and never make one, so their constructors are internal.
_ONLY_RETURNED = ("Call", "Diagnostic", "Gap", "Place", "Problem", "Summary", "Report")
_SPECIAL_METHODS = ("__call__", "__enter__", "__exit__")
_Parameter = inspect.Parameter


def facts():
    yield from name_facts(["tracepolicy", *_ADAPTERS, *_WHOLE_MODULES])
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
    yield from (f"package extra {name}" for name in project["optional-dependencies"])
    yield from (f"package script {name}" for name in project["scripts"])
    for group, entries in project["entry-points"].items():
        yield from (f"package entry point {group} {name}" for name in entries)
    yield from pytest_facts(import_module(project["entry-points"]["pytest11"]["tracepolicy"]))


def name_facts(modules):
    public = {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in map(import_module, modules)
        for name in _public_names(module)
    }
    yield from (f"python {path} can be imported" for path in public)
    described = {}
    for path, value in (public | unexported_types(public)).items():
        first = described.setdefault((path.rpartition(".")[2], id(value)), path)
        if first != path:
            yield f"python {path} is {first}"
        elif inspect.isclass(value):
            yield from _class_facts(path, value, public)
        elif inspect.isfunction(value):
            yield from signature_facts(f"python {path}", value)
        elif get_origin(value) is Literal:
            yield from (f"python {path} may be {each!r}" for each in get_args(value))
        elif isinstance(value, str):
            yield f"python {path} = {value!r}"


def _public_names(module):
    names = set(getattr(module, "__all__", ()))
    if module.__name__ in _WHOLE_MODULES:
        for statement in ast.parse(inspect.getsource(module)).body:
            names |= {getattr(statement, "name", "_"), *(each.id for each in getattr(statement, "targets", ()))}
    return sorted(name for name in names if not name.startswith("_"))


def _is_ours(value):
    return inspect.isclass(value) and value.__module__.startswith("tracepolicy")


def unexported_types(public):
    """Return our classes that `public` hands to users but does not hold, by the path that they should have."""
    found, waiting = {}, list(public.values())
    while waiting:
        for kind in _handed_out(waiting.pop()):
            if not any(kind is each for each in (*public.values(), *found.values())):
                found[f"tracepolicy.{kind.__name__}"] = kind
                waiting.append(kind)
    return found


def _handed_out(value):
    if inspect.isfunction(value):
        hints = [inspect.unwrap(value).__annotations__.get("return")]
    elif _is_ours(value):
        hints = [field.type for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
        for member in _members(value).values():
            hints += _handed_out(getattr(member, "fget", member))
        if issubclass(value, Exception) and inspect.isfunction(value.__init__):
            hints += value.__init__.__annotations__.values()
    else:
        return []
    for hint in hints:
        hints += [each for each in get_args(hint) if not isinstance(each, list)]
    return list(filter(_is_ours, hints))


def _members(kind):
    """Return the methods and properties that our own classes give it, inherited ones included."""
    return {
        name: getattr(member, "__func__", member)
        for base in filter(_is_ours, reversed(kind.__mro__))
        for name, member in vars(base).items()
        if (not name.startswith("_") or name in _SPECIAL_METHODS)
        and (inspect.isfunction(member) or isinstance(member, property | classmethod | staticmethod))
    }


def _attributes(kind):
    names = set()
    for base in filter(_is_ours, kind.__mro__):
        names |= inspect.get_annotations(base).keys()
        if "__init__" in vars(base) and not dataclasses.is_dataclass(base) and not _is_protocol(base):
            tree = ast.parse(textwrap.dedent(inspect.getsource(base.__init__)))
            stores = (each for each in ast.walk(tree) if isinstance(getattr(each, "ctx", None), ast.Store))
            names |= {each.attr for each in stores if ast.unparse(each).startswith("self.")}
    return {name for name in names if not name.startswith("_")}


def _class_facts(path, kind, public):
    bases = {"Exception": Exception} | {name: each for name, each in public.items() if inspect.isclass(each)}
    for name, base in bases.items():
        if base in kind.__mro__[1:] and (base is Exception or name.rpartition(".")[0] == path.rpartition(".")[0]):
            yield f"python {path} derives from {name}"
    yield from (f"python {path}.{name} is an attribute" for name in _attributes(kind))
    for name, member in _members(kind).items():
        if isinstance(member, property):
            yield f"python {path}.{name} is an attribute"
        elif name in _SPECIAL_METHODS:
            yield f"python {path}.{name} is defined"
        else:
            yield from signature_facts(f"python {path}.{name}", member)
    if hasattr(kind, "model_fields"):
        yield f"python {path} has the abstract methods: {', '.join(sorted(kind.__abstractmethods__)) or 'none'}"
        yield from field_facts(f"python {path}", kind)
    elif inspect.isfunction(kind.__init__) and not path.endswith(_ONLY_RETURNED) and not _is_protocol(kind):
        # A framework's base class may bring fields, which are the framework's to change.
        foreign = {name for base in kind.__mro__ if not _is_ours(base) for name in inspect.get_annotations(base)}
        yield from signature_facts(f"python {path}", kind.__init__, without=foreign)


def _is_protocol(kind):
    return getattr(kind, "_is_protocol", False)


def signature_facts(path, function, without=()):
    skipped = {"self", "cls", *without}
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name not in skipped]
    named = [each for each in parameters if each.kind not in (_Parameter.VAR_POSITIONAL, _Parameter.VAR_KEYWORD)]
    call = f"{path}(), which is async," if inspect.iscoroutinefunction(function) else f"{path}()"
    yield requires(call, [each.name for each in named if each.default is each.empty])
    for position, each in enumerate(parameters, 1):
        if each.kind is _Parameter.VAR_POSITIONAL:
            yield f"{path}() takes any further arguments"
        elif each.kind is _Parameter.VAR_KEYWORD and get_origin(each.annotation) is Unpack:
            yield from (f"{path}({name}) is a keyword" for name in get_type_hints(*get_args(each.annotation)))
        elif each.kind is _Parameter.VAR_KEYWORD:
            yield f"{path}() takes any further keywords"
        if each.kind in (_Parameter.POSITIONAL_ONLY, _Parameter.POSITIONAL_OR_KEYWORD):
            yield f"{path}({each.name}) is argument {position}"
        if each.kind in (_Parameter.KEYWORD_ONLY, _Parameter.POSITIONAL_OR_KEYWORD):
            yield f"{path}({each.name}) is a keyword"
        if each.default is not each.empty:
            yield f"{path}({each.name}) defaults to {shown(each.default)}"
        if get_origin(each.annotation) is Literal:
            yield from (f"{path}({each.name}) may be {choice!r}" for choice in get_args(each.annotation))


def field_facts(subject, model):
    """Describe the keys that a pydantic model takes. Durations are in nanoseconds."""
    fields = {field.alias or name: field for name, field in model.model_fields.items()}
    yield requires(subject, [name for name, field in fields.items() if field.is_required()])
    for name, field in fields.items():
        yield f"{subject} takes {name}"
        if not field.is_required():
            yield f"{subject} takes {name}, which defaults to {shown(field.get_default(call_default_factory=True))}"
        hints = [field.annotation]
        for hint in hints:
            if get_origin(hint) is Literal:
                yield from (f"{subject} takes {name}, which may be {each!r}" for each in get_args(hint))
            else:
                hints += get_args(hint)


def requires(subject, names):
    return f"{subject} requires: {', '.join(sorted(names)) or 'nothing'}"


def shown(default):
    """Return a default value as text that holds no internal name and no memory address."""
    if inspect.isfunction(default):
        return "a function"
    if hasattr(default, "get_secret_value"):
        return repr(default.get_secret_value())
    if dataclasses.is_dataclass(default):
        return repr(dataclasses.asdict(default)) if any(dataclasses.astuple(default)) else "an empty one"
    return repr(default) if type(default).__module__ == "builtins" else str(default)


def pytest_facts(plugin):
    parser, config = Mock(), Mock(getoption=lambda name: None)
    plugin.pytest_addoption(parser)
    plugin.pytest_configure(config)
    for call in parser.getgroup().addoption.call_args_list:
        yield from (f"pytest option {flag}" for flag in call.args)
    for call in parser.addini.call_args_list:
        yield f"pytest ini key {call.args[0]} defaults to {call.kwargs.get('default')!r}"
    for call in config.addinivalue_line.call_args_list:
        name, _, parameters = call.args[1].partition("):")[0].partition("(")
        yield from signature_facts(f"pytest mark {name}", eval(f"lambda {parameters}: None"))
    fixture = type(pytest.fixture(lambda: None, name="example"))
    for name, value in vars(plugin).items():
        if isinstance(value, fixture) and not name.startswith("_"):
            yield f"pytest fixture {name}"
