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
        wanted = {need for rule in policy.rules for need in rule.declared.needs}
        wanted |= {"messages"} if "message" in kinds else set()
        wanted |= {"proposals"} if "model" in names else set()  # a call's `model` is the one that proposed it
        wanted |= names & {"attributes"}
        return Needs.only(**dict.fromkeys(wanted, True))
