"""This module loads, names and orders several policies, as `--policy` needs when it is repeated or names a folder."""

import os
from collections.abc import Callable, Iterable, Sequence

from tracepolicy.model.errors import Diagnostic, Place, PolicyError
from tracepolicy.policy.folders import is_folder, policy_files
from tracepolicy.policy.loader import load_enforceable
from tracepolicy.policy.models import Policy

References = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def load_policies(references: References, load: Callable[[str], Policy] = load_enforceable) -> list[Policy]:
    """Load the policies that these files, packs and folders stand for. Raises `PolicyError` with all their mistakes."""
    policies, diagnostics = load_each(references, load)
    if diagnostics:
        raise PolicyError(diagnostics)
    return policies


def load_each(references: References, load: Callable[[str], Policy]) -> tuple[list[Policy], list[Diagnostic]]:
    """Return the policies that load, `in_order`, and the mistakes of all the others."""
    given, readable = listed(references), []
    policies: list[Policy] = []
    diagnostics: list[Diagnostic] = []
    if not given:
        diagnostics.append(Diagnostic(Place("policy", 0), "no-policies", "the list is empty", "name a file or a pack"))
    for reference in given:
        try:
            readable += policy_files([reference])
        except PolicyError as error:
            diagnostics += error.diagnostics
    for reference in policy_files(readable):
        try:
            policy = load(reference)
            policies.append(require_own_name(named(policy) if is_a_set(given) else policy, policies))
        except PolicyError as error:
            diagnostics += error.diagnostics
    return in_order(policies), diagnostics


def listed(references: References) -> list[str]:
    if isinstance(references, str | os.PathLike):
        return [os.fspath(references)]
    return [os.fspath(each) for each in references]


def is_a_set(references: Sequence[str]) -> bool:
    """Tell whether the references can stand for more than one policy."""
    return len(set(references)) > 1 or any(map(is_folder, references))


def in_order(policies: Iterable[Policy]) -> list[Policy]:
    """Return the policies in an order that does not depend on how they were given: those for every service first."""
    return sorted(policies, key=lambda policy: (policy.applies_to is not None, policy.name))


def closest(
    policies: Sequence[Policy], service: str | None, environment: str | None, name: str | None = None
) -> Policy:
    """Return the policy of this name; else a team's own for this service; else one for every service.

    If none covers it, that is the only policy, or of several a policy with no rules.
    """
    covering = (each for each in policies if each.covers(service, environment))
    candidates = [
        *(each for each in policies if each.name == name),
        *sorted(covering, key=lambda each: each.applies_to is None),
    ]
    return candidates[0] if candidates else policies[0] if len(policies) == 1 else Policy()


def lacks_environment(policies: Iterable[Policy], service: str | None, environment: str | None) -> bool:
    """Tell whether some policy for this service cannot judge its calls, because they name no environment."""
    return any(each.applies_to and each.applies_to.lacks_environment(service, environment) for each in policies)


def named(policy: Policy) -> Policy:
    """Name a policy that has no `name` after its file, or after its folder if the file is `policy.yaml`."""
    if path := policy.source.path:
        policy.name_by_default(path.absolute().parent.name if path.stem == "policy" else path.stem)
    return policy


def require_own_name(policy: Policy, others: Iterable[Policy]) -> Policy:
    """Return the policy, or raise `PolicyError` if another has its name, since findings name their policy."""
    if other := next((each for each in others if each.name == policy.name), None):
        place = policy.source.document.places.get("name") or Place(policy.source.name)
        hint = f"the first is {other.source.name}; give this one another `name`"
        raise PolicyError([Diagnostic(place, "duplicate-name", f"a second policy is called `{policy.name}`", hint)])
    return policy
