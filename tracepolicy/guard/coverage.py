"""This module rules on a call that no policy covers, and joins the rulings of several policies on one that they do."""

from collections.abc import Iterable, Sequence
from itertools import chain

from tracepolicy.model.attributes import ENVIRONMENT, SERVICE, UNNAMED_SERVICE
from tracepolicy.model.decisions import Release
from tracepolicy.model.rulings import ALLOW, Ruling, unchecked
from tracepolicy.policy.applies_to import AppliesTo, is_named

_STRICTEST_FIRST = ("deny", "needs_approval", "allow")


def may_be_covered(service: str | None, environment: str | None, applies_to: AppliesTo) -> bool:
    """Tell whether a call would be the policy's, or might be if it named its service and its environment."""
    is_unnamed = not service or service.startswith(UNNAMED_SERVICE)
    return (is_unnamed or is_named(applies_to.service, service)) and (
        not environment or is_named(applies_to.environment, environment)
    )


def uncovered(
    tool: str, service: str | None, environment: str | None, scopes: Iterable[AppliesTo], *, fail_open: bool
) -> Ruling:
    """Return the ruling on a call that is in none of these `applies_to`.

    Another service's call may run, unverified. One that does not say whose it is could not be checked.
    """
    if doubted := next((each for each in scopes if may_be_covered(service, environment, each)), None):
        key = ENVIRONMENT if is_named(doubted.service, service) else SERVICE
        variable = "OTEL_SERVICE_NAME" if key == SERVICE else "OTEL_RESOURCE_ATTRIBUTES"
        cause = f"a policy applies to {doubted}, and the call has no {key}; set it in {variable}"
        return unchecked(tool, cause, fail_open=fail_open)
    return Ruling("allow", f"no policy applies to {Release(service, None, environment)}", verified=False)


def strictest(rulings: Sequence[Ruling]) -> Ruling:
    """Return the ruling of several policies together: a call runs only if each lets it."""
    decision = min((each.decision for each in rulings), key=_STRICTEST_FIRST.index, default=ALLOW.decision)
    deciding = [each for each in rulings if each.decision == decision]
    return Ruling(
        decision,
        "; ".join(dict.fromkeys(each.reason for each in deciding if each.reason)),
        tuple(dict.fromkeys(chain(*(each.rules for each in deciding)))),
        verified=(all if decision == "allow" else any)(each.verified for each in deciding),
    )
