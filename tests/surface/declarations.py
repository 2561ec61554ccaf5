"""These facts describe what users write: command lines, variables, settings, policies and case files."""

import ast
import json
import re

import click
import tracepolicy_exporters
import yaml

from tests.surface.outputs import printed
from tests.surface.python_api import PROJECT, field_facts, requires, shown
from tracepolicy.cli import main
from tracepolicy.sidecar.config import Config


def facts():
    yield from command_facts()
    yield from setting_facts()
    yield from variable_facts(PROJECT / "tracepolicy")
    for kind in ("policy", "cases"):
        yield from schema_facts(kind, json.loads(printed("check", "--schema", kind)))
    for path in (PROJECT / "rules").glob("*.yaml"):
        if not path.name.endswith(".cases.yaml"):
            yield from pack_facts(path.stem, yaml.safe_load(path.read_text()))


def command_facts(command=main, name="tracepolicy"):
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    labels = {each: f"argument {number}" for number, each in enumerate(arguments, 1)}
    labels |= {each: max(each.opts, key=len) for each in command.params if each not in labels}
    yield requires(f"command {name}", [label for each, label in labels.items() if each.required])
    for parameter, label in labels.items():
        subject, info = f"command {name} {label}", parameter.to_info_dict()
        if parameter in arguments:
            yield f"{subject} is {parameter.human_readable_name}"
        else:
            yield f"{subject} {'is a flag' if parameter.is_flag else 'takes a value'}"
            yield from (f"{subject} is also {flag}" for flag in {*parameter.opts, *parameter.secondary_opts} - {label})
            if not parameter.is_flag and not parameter.required:
                yield f"{subject} defaults to {shown(info['default'])}"
        if parameter.multiple or parameter.nargs == -1:
            yield f"{subject} may be repeated"
        if parameter.envvar:
            yield f"{subject} is also ${parameter.envvar}"
        yield from (f"{subject} may be {choice}" for choice in info["type"].get("choices", ()))
    for part, subcommand in getattr(command, "commands", {}).items():
        yield from command_facts(subcommand, f"{name} {part}")


def setting_facts():
    yield from field_facts("sidecar config", Config)
    for kind, entry in tracepolicy_exporters.kinds().items():
        if entry.module.startswith("tracepolicy_exporters."):
            yield from field_facts(f"target {kind}", entry.load())


def variable_facts(package):
    """Find the variables that the source spells out. Those that `serve` derives from settings are seen as it runs."""
    for path in package.rglob("*.py"):
        if "TRACEPOLICY_" in (source := path.read_text()):
            for node in ast.walk(ast.parse(source)):
                if isinstance(node, ast.Constant) and re.fullmatch("TRACEPOLICY(_[A-Z]+)+", str(node.value)):
                    yield f"variable {node.value}"


def schema_facts(kind, schema):
    """Describe each key by its path in the file, since the names of a schema's definitions are internal."""

    def walk(node, path, entered):
        if not isinstance(node, dict):
            return
        subject = f"{kind} file {path.lstrip('.') or '(top)'}"
        if (name := node.get("$ref", "").rpartition("/")[2]) and name not in entered:
            yield from walk(schema["$defs"][name], path, {*entered, name})
        for choice in [*node.get("enum", ()), *([node["const"]] if "const" in node else ())]:
            yield f"{subject} may be {json.dumps(choice)}"
        if node.get("default") not in (None, [], {}):
            yield f"{subject} defaults to {json.dumps(node['default'])}"
        if "properties" in node:
            yield requires(subject, node.get("required", ()))
        for key, value in node.get("properties", {}).items():
            yield f"{kind} file {f'{path}.{key}'.lstrip('.')}"
            yield from walk(value, f"{path}.{key}", entered)
        for value in (*node.get("anyOf", ()), *node.get("oneOf", ()), *node.get("allOf", ()), node.get("items")):
            yield from walk(value, path, entered)
        for value in (node.get("additionalProperties"), *node.get("patternProperties", {}).values()):
            yield from walk(value, f"{path}.*", entered)

    return walk(schema, "", set())


def pack_facts(name, pack):
    yield from (f"pack builtin:{name} has the rule {rule['id']}" for rule in pack["rules"])
    yield from (f"pack builtin:{name} has the list {each}" for each in pack.get("lists", ()))
