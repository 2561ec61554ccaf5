"""This module merges included policies and packs into the one that names them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from tracepolicy.model.errors import Diagnostic, Place, PolicyError, suggest
from tracepolicy.policy.disagreements import Entries
from tracepolicy.policy.documents import Mapping, Sequence, parse_yaml
from tracepolicy.policy.texts import BUILTIN, Texts
from tracepolicy.policy.validation import LoadContext, Model, validate
from tracepolicy.policy.verbs.limit import FOR_ONE_MEASURE

_PACKAGE = Path(__file__).parent.parent
# A wheel carries the packs inside the package; a checkout keeps them beside it.
PACKS = _PACKAGE / "_rules" if (_PACKAGE / "_rules").is_dir() else _PACKAGE.parent / "rules"

TABLES = ("tools", "lists", "prices", "programs")
LISTS = ("rules", "signals", "questions", "triggers", "gates")
_SETTINGS = ("episode", "clock_skew")


class Include(Model):
    """A file or a pack to include, and the changes to make to its rules."""

    pack: str = Field(description="A file, relative to this one, or a pack such as builtin:baseline.")
    disable: tuple[str, ...] = Field((), description="The ids of the rules to leave out.")
    tune: dict[str, dict[str, Any]] = Field({}, description="By rule id, the keys to change. null removes one.")
    mode: Literal["enforce", "shadow"] | None = Field(None, description="For all of its rules, unless tuned.")


def pack_names() -> list[str]:
    return sorted(path.stem for path in PACKS.glob("*.yaml") if "." not in path.stem)


def locate(reference: str, folder: Path, place: Place) -> tuple[Path, str]:
    """Return the file that a reference means, and what to call it in messages."""
    if not reference.startswith(BUILTIN):
        return folder / reference, str(folder / reference)
    name = reference.removeprefix(BUILTIN)
    if name not in pack_names():
        raise PolicyError(
            [Diagnostic(place, "unknown-pack", f"there is no pack `{name}`", suggest(name, pack_names()))]
        )
    return PACKS / f"{name}.yaml", reference


def read_with_includes(
    path: Path,
    name: str,
    diagnostics: list[Diagnostic],
    texts: Texts,
    entries: Entries | None = None,
    above: tuple[Path, ...] = (),
) -> Mapping:
    """Read a file and merge what it includes. `above` has the files that include it, to catch a cycle."""
    document = parse_yaml(texts.read(path, name), name, diagnostics)
    return with_includes(document, path.parent, diagnostics, texts, entries or Entries(), (*above, path.resolve()))


def with_includes(
    document: Mapping,
    folder: Path,
    diagnostics: list[Diagnostic],
    texts: Texts,
    entries: Entries,
    above: tuple[Path, ...],
) -> Mapping:
    """Return the document with no `include` left. Its own entries win over included ones, and its rules come last.

    What each file said before the merge is added to `entries`.
    """
    included, below = [], []
    for entry, place in _includes(document, diagnostics):
        include = validate(Include, entry, LoadContext(), diagnostics)
        if include is None:
            continue
        try:
            path, name = locate(include.pack, folder, place)
            exists = texts.has(path, name)
            if not exists or path.resolve() in above:
                problem = f"{name} includes itself" if exists else f"there is no file {name}"
                hint = "name another file, relative to this one, or a pack such as builtin:baseline"
                raise PolicyError([Diagnostic(place, "bad-include", problem, hint)])
            below.append(Entries())
            merged = read_with_includes(path, name, diagnostics, texts, below[-1], above)
            included.append(_adjusted(merged, entry, diagnostics))
        except PolicyError as error:
            diagnostics += error.diagnostics
    entries.add(document, below)
    for key in (*TABLES, *_SETTINGS):
        for other in included:
            _inherit(document, other, key)
    for key in LISTS:
        _prepend(document, included, key)
    for other in included:
        # Whatever else it holds moves up too, so that a misspelt key is still refused.
        for key in other.keys() - {"name", "description", "version"}:
            if document.get(key) is None:
                document.take(other, key)
    return document


def pack_texts(holder: Mapping | Sequence) -> Iterator[str]:
    """Yield the texts of a merged document that stand in a built-in pack."""
    for key, value in holder.items() if isinstance(holder, Mapping) else enumerate(holder):
        if isinstance(value, Mapping | Sequence):
            yield from pack_texts(value)
        elif isinstance(value, str) and key in holder.places and holder.places[key].file.startswith(BUILTIN):
            yield value


def overlay(document: Mapping, tables: Mapping) -> None:
    """Put the entries of these tables before the document's own."""
    for key, table in tables.items():
        joined = Mapping(table.place)
        for source in [each for each in (table, document.get(key)) if isinstance(each, Mapping)]:
            for name in source:
                if name not in joined:
                    joined.take(source, name)
        document.take(tables, key)
        document[key] = joined


def _includes(document: Mapping, diagnostics: list[Diagnostic]) -> Iterator[tuple[Mapping, Place]]:
    entries = document.pop("include", None)
    if entries is None:
        return
    listed = isinstance(entries, Sequence)
    for index, entry in enumerate(entries if listed else [entries]):
        place = entries.places[index] if listed else document.places["include"]
        if isinstance(entry, str):
            entry, reference = Mapping(place), entry
            entry["pack"] = reference
        if isinstance(entry, Mapping):
            yield entry, place
        else:
            diagnostics.append(Diagnostic(place, "wrong-type", "not a file or a pack", "write `builtin:baseline`"))


def _adjusted(pack: Mapping, entry: Mapping, diagnostics: list[Diagnostic]) -> Mapping:
    """Apply an include's `mode`, `disable` and `tune` to the included document."""
    rules = pack.get("rules")
    if not isinstance(rules, Sequence):
        rules = Sequence(pack.place)
    ids = [str(rule.get("id")) if isinstance(rule, Mapping) else "" for rule in rules]
    disabled, tuned = entry.get("disable", []), entry.get("tune", {})
    named = [(rule, disabled.places[at]) for at, rule in enumerate(disabled)]
    for rule, place in named + [(rule, tuned.key_places[rule]) for rule in tuned]:
        if rule not in ids:
            diagnostics.append(
                Diagnostic(place, "unknown-rule", f"{entry['pack']} has no `{rule}`", suggest(rule, ids))
            )
    for rule in rules if entry.get("mode") else ():
        if isinstance(rule, Mapping):
            rule.take(entry, "mode")
    if disabled or tuned:
        kept = Sequence(rules.place)
        for at, (rule_id, rule) in enumerate(zip(ids, rules, strict=True)):
            if rule_id not in disabled:
                kept.add(_tuned(rule, tuned[rule_id]) if rule_id in tuned else rule, rules.places[at])
        pack["rules"] = kept
    return pack


def _tuned(original: Mapping, changes: Mapping) -> Mapping:
    """Return a rule with these changes: mappings merge, anything else is replaced, and null removes a key."""
    result = Mapping(original.place)
    has_other_measure = "of" in changes and changes["of"] != original.get("of")
    for key in original:
        if not (has_other_measure and key in FOR_ONE_MEASURE):
            result.take(original, key)
    for key, change in changes.items():
        result.take(changes, key)
        if change is None:
            del result[key], result.places[key], result.key_places[key]
        elif isinstance(change, Mapping) and isinstance(original.get(key), Mapping):
            result[key] = _tuned(original[key], change)
    return result


def _inherit(document: Mapping, other: Mapping, key: str) -> None:
    if key not in other:
        return
    own, theirs = document.get(key), other[key]
    if own is None or (isinstance(own, Mapping) and not isinstance(theirs, Mapping)):
        document.take(other, key)
    elif isinstance(own, Mapping):
        for name in theirs:
            if name not in own:
                own.take(theirs, name)


def _prepend(document: Mapping, included: list[Mapping], key: str) -> None:
    holders = [each for each in (*included, document) if each.get(key) is not None]
    if not holders:
        return
    if broken := next((each for each in holders if not isinstance(each[key], Sequence)), None):
        document.take(broken, key)
        return
    joined = Sequence(holders[-1].places[key])
    for holder in holders:
        earlier = list(joined)
        for at, item in enumerate(holder[key]):
            if item not in earlier:  # two includes may bring the same pack
                joined.add(item, holder[key].places[at])
    document.take(holders[-1], key)
    document[key] = joined
