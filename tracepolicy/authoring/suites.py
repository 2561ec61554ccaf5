"""This module loads a case file with its policy, and checks the names that its cases use."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tracepolicy.authoring.cases import Case, CaseFile
from tracepolicy.model.errors import Diagnostic, Place, PolicyError, suggest
from tracepolicy.policy import Policy
from tracepolicy.policy.documents import Mapping, parse_yaml, read_text
from tracepolicy.policy.fields import listed
from tracepolicy.policy.loader import load_policy
from tracepolicy.policy.validation import LoadContext, validate


@dataclass(frozen=True)
class Suite:
    """One case file, and the policy as that file's `given` completes it."""

    path: Path
    policy: Policy
    given: Mapping | None
    cases: tuple[Case, ...]
    step_places: tuple[tuple[Place, ...], ...]  # by case, then by step


def load_suites(reference: str, paths: Sequence[Path]) -> list[Suite]:
    """Load case files with their policy. Raise `PolicyError` with the mistakes of them all."""
    suites, diagnostics = [], []
    for path in paths:
        try:
            suites.append(load_suite(reference, path))
        except PolicyError as error:
            diagnostics += error.diagnostics
    if diagnostics:
        raise PolicyError(diagnostics)
    return suites


def load_suite(reference: str | os.PathLike[str], path: Path) -> Suite:
    """Load a case file with its policy. Raise `PolicyError` for a mistake in either."""
    diagnostics: list[Diagnostic] = []
    document = parse_yaml(read_text(path, str(path)), str(path), diagnostics, "a case file has `cases:` at its top")
    file = validate(CaseFile, document, LoadContext(), diagnostics)
    if file is None:
        raise PolicyError(diagnostics)
    policy = load_policy(reference, document.get("given"))
    written = document.get("cases") or ()
    for case, raw in zip(file.cases, written, strict=True):
        diagnostics.extend(_unknown_names(case, raw, policy))
    if diagnostics:
        raise PolicyError(diagnostics)
    places = tuple(tuple(step.place for step in listed(raw["steps"])) for raw in written)
    return Suite(path, policy, document.get("given"), file.cases, places)


def _unknown_names(case: Case, raw: Mapping, policy: Policy) -> Iterator[Diagnostic]:
    ids = [rule.id for rule in policy.rules]
    named = [(name, raw.places["rule"]) for name in case.rule or ()]
    named += [(name, raw["severity"].key_places[name]) for name in case.severity]
    triggers = [trigger.id for trigger in policy.triggers]
    for name in set(case.fires or ()) - set(triggers):
        message = f"the policy has no trigger `{name}`"
        yield Diagnostic(raw.places["fires"], "unknown-trigger", message, suggest(name, triggers))
    for step, raw_step in zip(case.steps, listed(raw["steps"]), strict=True):
        named += [(name, raw_step.places["expect"]) for name in step.expect]
    for name, place in named:
        if name in ("violation", "near_miss", "unverifiable") and name not in ids:
            hint = f"write `expect: {{{(case.rule or ids or ['rule-id'])[0]}: {name}}}`"
            yield Diagnostic(place, "unknown-rule", f"`{name}` is a verdict, and a rule's id is needed", hint)
        elif name not in ids:
            yield Diagnostic(place, "unknown-rule", f"the policy has no rule `{name}`", suggest(name, ids))
        elif not case.is_judged_by(name):
            yield Diagnostic(
                place, "unknown-rule", f"this case is not judged by `{name}`", "add it to the case's `rule`"
            )
