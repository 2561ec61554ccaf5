"""`Needs` says which costly parts of events a policy reads, so that the others are never built."""

from dataclasses import astuple, dataclass

from tracepolicy.policy import Policy
from tracepolicy.policy.expressions import Expression
from tracepolicy.policy.selectors import Selector
from tracepolicy.policy.walk import parts


@dataclass(frozen=True)
class Needs:
    """The optional parts of events to build. By default that is all of them."""

    messages: bool = True
    proposals: bool = True
    attributes: bool = True
    inputs: bool = True  # the whole input of model calls
    outputs: bool = True
    network: bool = True
    evaluations: bool = True
    account: bool = True  # the suspected calls, and what else the account of a run needs

    @property
    def transcripts(self) -> bool:
        return self.inputs or self.outputs

    def __or__(self, other: "Needs | None") -> "Needs":
        return Needs(*map(max, astuple(self), astuple(other or self)))

    @staticmethod
    def only(**wanted: bool) -> "Needs":
        """Return needs with nothing but these. `transcripts` stands for both `inputs` and `outputs`."""
        wanted |= dict.fromkeys(("inputs", "outputs"), True) if wanted.pop("transcripts", False) else {}
        return Needs(**dict.fromkeys(Needs.__annotations__, False) | wanted)

    @staticmethod
    def of(policy: Policy) -> "Needs":
        """Return what the policy's verbs declare, and what its expressions and selectors name."""
        names = {name for expression in parts(policy, Expression) for name in expression.names}
        kinds = {kind for selector in parts(policy, Selector) for kind in selector.kinds}
        wanted = {need for rule in policy.rules for need in rule.declared.needs}
        wanted |= {"messages"} if "message" in kinds else set()
        wanted |= {"proposals"} if "model" in names else set()  # a call's `model` is the one that proposed it
        wanted |= {"proposals"} if "evaluations" in names else set()  # a call has those of the model call behind it
        wanted |= names & {"attributes", "evaluations"}
        return Needs.only(**dict.fromkeys(wanted, True))

    @staticmethod
    def without_rules(policy: Policy) -> "Needs":
        """Return what the rest of the policy needs, for a caller that reads the events and judges none."""
        return Needs.of(policy.model_copy(update={"rules": ()}))
