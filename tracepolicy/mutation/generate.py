"""This module generates every mutant of a policy, by applying each fault to its rule, signal or trigger."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from tracepolicy.model.errors import Place
from tracepolicy.mutation import faults
from tracepolicy.mutation.faults import Fault, Path
from tracepolicy.mutation.mutants import Mutant, Section
from tracepolicy.policy import Policy
from tracepolicy.policy.documents import Mapping


def generate_mutants(policy: Policy) -> list[Mutant]:
    """Return the distinct mutants that are valid policies. A built-in pack is skipped: it has its own cases."""
    distinct: dict[str, Mutant] = {}
    for mutant in _mutants(policy):
        distinct.setdefault(json.dumps([mutant.name, mutant.replacement, mutant.engine_fault], sort_keys=True), mutant)
    seen: Counter[Mutant] = Counter()
    mutants = []
    for mutant in (mutant for mutant in distinct.values() if _loads(mutant, policy)):
        seen[mutant] += 1  # an expression may hold the same comparison twice
        mutants.append(
            mutant if seen[mutant] == 1 else replace(mutant, change=f"{mutant.change} (place {seen[mutant]})")
        )
    return mutants


def _mutants(policy: Policy) -> Iterator[Mutant]:
    document = policy.source.document

    def own(section: Section) -> Iterator[tuple[int, Any, Mapping]]:
        pairs = zip(getattr(policy, section), document.get(section, ()), strict=True)
        for number, (part, written) in enumerate(pairs, 1):
            if written.place.file == policy.source.name or not written.place.file.startswith("builtin:"):
                yield number, part, written

    for _, rule, written in own("rules"):
        for fault in faults.in_rule(written, rule):
            yield _mutant("rules", rule.id, written, fault)
    for number, signal, written in own("signals"):
        yield _mutant(
            "signals", str(number), written, Fault("dropped-signal", (), None, f"no {signal.meaning} is read")
        )
    for _, trigger, written in own("triggers"):
        if not trigger.when.drift:  # drift is no finding, so neither a case nor a trace can fire it
            yield from (_mutant("triggers", trigger.id, written, fault) for fault in faults.in_trigger(written))


def _mutant(section: Section, target: str, written: Mapping, fault: Fault) -> Mutant:
    plain = json.loads(json.dumps(written))
    replacement = plain if fault.engine_fault else _edited(plain, fault.path, fault.value)
    return Mutant(
        fault.kind, section, target, fault.change, _place(written, fault.path), replacement, fault.engine_fault
    )


def _edited(whole: Any, path: Path, value: Any) -> Any:
    if not path:
        return json.loads(json.dumps(value))
    key, rest = path[0], path[1:]
    whole[key] = _edited(whole[key] if isinstance(key, int) else whole.get(key) or {}, rest, value)
    if whole[key] is None:
        del whole[key]
    return whole


def _place(written: Any, path: Path) -> Place:
    """Return the position of the deepest key on the path that the author wrote."""
    place: Place = written.place
    for step in path:
        if step not in getattr(written, "places", ()):
            break
        place, written = getattr(written, "key_places", written.places)[step], written[step]
    return place


def _loads(mutant: Mutant, policy: Policy) -> bool:
    try:
        mutant.applied_to(policy)
    except ValidationError:
        return False
    return True
