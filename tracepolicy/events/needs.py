"""The costly parts of events that a policy reads. The others are never worked out."""

from dataclasses import astuple, dataclass

from tracepolicy.policy import Policy
from tracepolicy.policy.expressions import Expression
from tracepolicy.policy.selectors import Selector
from tracepolicy.policy.walk import parts


@dataclass(frozen=True)
class Needs:
    messages: bool = True
    proposals: bool = True
    attributes: bool = True
    transcripts: bool = True  # the whole input and output of model calls
    network: bool = True

    def __or__(self, other: "Needs | None") -> "Needs":
        return Needs(*map(max, astuple(self), astuple(other or self)))

    @staticmethod
    def only(**wanted: bool) -> "Needs":
        return Needs(**dict.fromkeys(Needs.__annotations__, False) | wanted)

    @staticmethod
    def of(policy: Policy) -> "Needs":
        names = {name for expression in parts(policy, Expression) for name in expression.names}
        kinds = {kind for selector in parts(policy, Selector) for kind in selector.kinds}
        rules = policy.rules
        has_sql = any(rule.sql for rule in rules)
        checks_proposals = any(rule.require_conformance and rule.require_conformance.proposal for rule in rules)
        return Needs(
            messages=has_sql or "message" in kinds or any(rule.forbid_flow for rule in rules),
            proposals=has_sql or checks_proposals or "model" in names,
            attributes=has_sql or "attributes" in names,
            transcripts=any(rule.forbid_content and "model" in rule.kinds for rule in rules),
            network=any(rule.allow_destinations and rule.allow_destinations.network for rule in rules),
        )
