"""This module writes an exception as the YAML that gives it to a rule, wherever that rule is defined."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tracepolicy.model.errors import Place
from tracepolicy.model.text import printable
from tracepolicy.policy import Policy, Rule
from tracepolicy.policy.disagreements import Entries
from tracepolicy.policy.documents import parse_yaml
from tracepolicy.policy.fields import listed
from tracepolicy.policy.includes import locate, read_with_includes
from tracepolicy.policy.texts import BUILTIN, Texts, absolute
from tracepolicy.policy.writing import one_line


def exception_text(policy: Policy, rule: Rule, exception: dict[str, str]) -> str:
    """Return YAML to paste, whose first line says where. It repeats the rule's exceptions, since it replaces them."""
    source = policy.source
    written = next(each for each in source.document["rules"] if str(each["id"]) == rule.id)
    exceptions = [f"  - {one_line(each)}" for each in (*written.get("except", ()), exception)]
    file, defined_in = printable(Path(source.name).name), source.rule_places[rule.id].file
    if defined_in == source.name and not defined_in.startswith(BUILTIN):
        where = f"in place of the `except` of the rule {rule.id}" if rule.exceptions else f"add to the rule {rule.id}"
        return _text([f"# In {file}, {where}:", "except:", *exceptions])
    entries = list(_includes_with(policy, rule))
    if source.name.startswith(BUILTIN):
        lines = ["# In a policy of your own, under `include`:"]
    else:
        packs = " and ".join(printable(each["pack"]) for each in entries) or defined_in
        lines = [f"# In {file}, under `include`, in place of {packs}:"]
    for entry in entries or [{"pack": defined_in}]:
        tuned = dict(entry.get("tune", {}))
        changes = {key: value for key, value in tuned.pop(rule.id, {}).items() if key != "except"}
        lines += [
            f"- pack: {one_line(entry['pack'])}",
            *_keys({key: value for key, value in entry.items() if key not in ("pack", "tune")}, "  "),
            "  tune:",
            *_keys(tuned, "    "),
            f"    {one_line(rule.id)}:",
            *_keys(changes, "      "),
            *(f"      {line}" for line in ("except:", *exceptions)),
        ]
    return _text(lines)


def _includes_with(policy: Policy, rule: Rule) -> Iterator[dict[str, Any]]:
    """Yield the entries of the policy's `include` that bring the rule. If two do, both must tune it alike."""
    source = policy.source
    if not source.path or not (text := source.texts.get(absolute(source.path))):
        return
    for written in listed(parse_yaml(text, source.name, []).get("include") or []):
        entry = {"pack": written} if isinstance(written, str) else written
        path, name = locate(entry["pack"], source.path.parent, Place(source.name))
        rules = read_with_includes(path, name, [], Texts(source.texts), Entries()).get("rules") or ()
        if rule.id not in entry.get("disable", ()) and any(str(each["id"]) == rule.id for each in rules):
            yield entry


def _keys(mapping: dict[str, Any], indent: str) -> list[str]:
    return [f"{indent}{one_line(key)}: {one_line(value)}" for key, value in mapping.items()]


def _text(lines: list[str]) -> str:
    return "".join(f"{line}\n" for line in lines)
