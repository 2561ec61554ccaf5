"""This module loads a policy, and reports every mistake in it at once."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tracepolicy.model.errors import Diagnostic, Place, PolicyError, nearest
from tracepolicy.policy.digest import digest_of
from tracepolicy.policy.disagreements import Entries
from tracepolicy.policy.documents import Mapping, Sequence, parse_yaml
from tracepolicy.policy.includes import (
    LISTS,
    TABLES,
    locate,
    overlay,
    pack_names,
    pack_texts,
    read_with_includes,
    with_includes,
)
from tracepolicy.policy.models import VERBS, Policy, PolicySource
from tracepolicy.policy.texts import BUILTIN, Texts
from tracepolicy.policy.validation import LoadContext, validate


def load_policy(reference: str | os.PathLike[str], given: Mapping | None = None) -> Policy:
    """Load a file, or a pack such as `builtin:baseline`. Raises `PolicyError`.

    `given` holds tables (`tools`, `lists`, `prices`) whose entries win over the policy's own.
    """
    return _load(os.fspath(reference), Texts(), given)


def load_saved(reference: str, texts: dict[str, str]) -> Policy:
    """Load a policy from the texts that its files once had, as `PolicySource.texts` gave them."""
    return _load(reference, Texts(texts), None)


def _load(reference: str, texts: Texts, given: Mapping | None) -> Policy:
    diagnostics: list[Diagnostic] = []
    path, name = locate(reference, Path(), Place(reference))
    if not texts.has(path, name) and os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises for a long name)
        hint = "name one of its files; only serve, audit, assess, replay, gate, check and test take a folder"
        raise PolicyError([Diagnostic(Place(name), "unreadable", "this is a folder, and one policy is needed", hint)])
    if not texts.has(path, name) and reference in pack_names():
        hint = f"for the pack, write {BUILTIN}{reference}"
        raise PolicyError([Diagnostic(Place(name), "unreadable", "there is no such file", hint)])
    document = read_with_includes(path, name, diagnostics, texts, entries := Entries())
    if given:
        overlay(document, given)
    return _checked(document, path, diagnostics, texts, entries)


def load_enforceable(reference: str | os.PathLike[str]) -> Policy:
    """Load a policy that is to judge traces. One with no rules is refused, since it would pass everything."""
    policy = load_policy(reference)
    if not policy.rules:
        hint = "add `rules:`, or `include: [builtin:baseline]`"
        raise PolicyError(
            [Diagnostic(Place(os.fspath(reference)), "no-rules", "the policy has no rules, so it checks nothing", hint)]
        )
    return policy


def parse_policy(text: str, name: str = "policy") -> Policy:
    """Load a policy from its text. Files that it includes are relative to the working directory."""
    diagnostics: list[Diagnostic] = []
    texts, entries = Texts(), Entries()
    document = with_includes(parse_yaml(text, name, diagnostics), Path(), diagnostics, texts, entries, ())
    return _checked(document, None, diagnostics, texts, entries)


def _checked(
    document: Mapping, path: Path | None, diagnostics: list[Diagnostic], texts: Texts, entries: Entries
) -> Policy:
    for key in (*TABLES, *LISTS):
        if key in document and document[key] is None:  # a heading whose entries are all commented out
            del document[key]
    lists = document.get("lists")
    context = LoadContext(pack_texts=set(pack_texts(document)))
    if isinstance(lists, dict):
        lists |= {name: [] for name, items in lists.items() if items is None}
        context.lists = {name: items if isinstance(items, list) else [] for name, items in lists.items()}
    rules = [rule for rule in _listed(document.get("rules")) if isinstance(rule, Mapping)]
    diagnostics.extend(_across_rules(rules))
    policy = validate(Policy, document, context, diagnostics)
    if policy is None or diagnostics:
        raise PolicyError(diagnostics)
    diagnostics += _repeated_ids("question", policy.questions, _listed(document.get("questions")))
    diagnostics += _across_selectors(policy, "trigger", policy.triggers, _listed(document.get("triggers")))
    diagnostics += _across_selectors(policy, "gate", policy.gates, _listed(document.get("gates")))
    if diagnostics:
        raise PolicyError(diagnostics)
    places = {rule.id: raw.place for rule, raw in zip(policy.rules, rules, strict=True)}
    unused_lists = frozenset(context.lists.keys() - context.used_lists)
    file, digest = document.place.file, digest_of(policy)
    policy.source = PolicySource(
        path, places, unused_lists, file, document, digest, texts.by_path, entries.disagreements()
    )
    if policy.applies_to and path:
        policy.name_by_default(path.stem)
    return policy


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, Sequence) else []


def _across_selectors(policy: Policy, noun: str, parts: Iterable[Any], written: list[Mapping]) -> Iterator[Diagnostic]:
    """Check triggers or gates for ids given twice, and for names in `when` that the policy does not have."""
    yield from _repeated_ids(noun, parts, written)
    for part, raw in zip(parts, written, strict=True):
        for mistake in part.when.unknown_names(policy.rules, policy.scopes):
            yield Diagnostic(raw["when"].places[mistake.key], mistake.code, mistake.message, mistake.hint)


def _repeated_ids(noun: str, parts: Iterable[Any], written: list[Mapping]) -> Iterator[Diagnostic]:
    seen: dict[str, Place] = {}
    for part, raw in zip(parts, written, strict=True):
        if part.id in seen:
            hint = f"the first is at {seen[part.id]}; rename one"
            yield Diagnostic(raw.places["id"], "duplicate-id", f"a second {noun} is called `{part.id}`", hint)
        seen.setdefault(part.id, raw.place)


def _across_rules(rules: list[Mapping]) -> Iterator[Diagnostic]:
    """Check the rules' ids and verbs.

    This is apart from the models, so that it reports even when a rule has other mistakes.
    """
    seen: dict[str, Place] = {}
    for rule in rules:
        name = str(rule.get("id"))
        if "id" in rule and name in seen:
            hint = f"the first is at {seen[name]}; rename one, or `tune` the included rule"
            yield Diagnostic(rule.places["id"], "duplicate-id", f"a second rule is called `{name}`", hint)
        seen.setdefault(name, rule.place)
        verbs = [key for key in rule if key in VERBS]
        if len(verbs) > 1:
            message = f"a rule has one verb, and this has `{verbs[0]}` already"
            yield Diagnostic(rule.key_places[verbs[1]], "two-verbs", message, "make it two rules")
        elif not verbs and not any(nearest(key, VERBS) for key in rule):
            yield Diagnostic(rule.place, "no-verb", "this rule has no verb", f"add one of: {', '.join(VERBS)}")
        elif verbs and rule[verbs[0]] is None:
            hint = f"write `{verbs[0]}: {'true' if verbs[0] == 'forbid' else '{}'}`, or indent its settings under it"
            yield Diagnostic(rule.places[verbs[0]], "wrong-type", f"`{verbs[0]}` has no value", hint)
