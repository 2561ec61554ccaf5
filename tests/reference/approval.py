"""This is the specification of `require_approval`, which the code in `engine/verbs/approval/` must agree with."""

from dataclasses import dataclass, replace

from tests.reference.expressions import truth_of
from tests.reference.history import is_before, selects
from tests.reference.values import ABSENT, UNKNOWN, nanoseconds, same_arguments


def is_refusal(when, event, episode):
    """Whether this is a denial that the rule would select, were it a call."""
    if event.kind != "approval" or event.approved is not False:
        return False
    as_call = replace(event, kind="call", outcome="ok")
    return selects(when, as_call, [other for other in episode if other is not event]) is True


@dataclass
class ApprovalCheck:
    """The check of one call against the decisions of its episode.

    With `optimistic`, every unknown value is taken to be in the call's favour. A call that passes only then is
    unverifiable.
    """

    verb: dict
    call: object
    episode: list
    skew: int

    def lacks_approval(self):
        if not self.call.ran and self.denials():
            return False
        return False if self.passes(optimistic=False) else None if self.passes(optimistic=True) else True

    def passes(self, optimistic):
        last_denial = max((denial.end for denial in self.denials()), default=-1)
        people = {
            decision.who["approver"]
            for decision in self.decisions()
            if decision.end > last_denial and self.belongs(decision, optimistic) and self.is_valid(decision, optimistic)
        }
        named = people - {None, UNKNOWN}
        return len(named or (people and [None])) >= self.verb.get("approvers", 1)

    def decisions(self):
        return [event for event in self.episode if event.kind == "approval"]

    def denials(self):
        return [each for each in self.decisions() if each.approved is False and self.belongs(each, optimistic=False)]

    def belongs(self, decision, optimistic):
        calls = [event for event in self.episode if event.kind == "call" and (event.ran or event is self.call)]
        calls = [call for call in calls if self.names_tool(decision, call, optimistic and call is self.call)]
        around = [c for span in decision.span.ancestors for c in calls if c.span is span and c.end >= decision.end]
        after = [call for call in calls if is_before(decision, call, self.skew)]
        fitting = [call for call in after if self.fits(decision, call, optimistic and call is self.call)]
        if (around or fitting or [None])[0] is self.call:
            return True
        return bool(self.verb.get("reusable")) and self.call in after and self.same(decision, self.call, optimistic)

    @staticmethod
    def names_tool(decision, call, optimistic):
        return decision.tool == call.tool or (optimistic and decision.tool is UNKNOWN)

    def fits(self, decision, call, optimistic):
        """A decision with a call id passes over a call whose own, different id an earlier decision names."""
        if decision.call_id and call.call_id:
            if decision.call_id == call.call_id:
                return True
            if any(each.call_id == call.call_id and is_before(each, call, self.skew) for each in self.decisions()):
                return False
        return self.same(decision, call, optimistic)

    def same(self, decision, call, optimistic):
        match = self.verb.get("match")
        same = same_arguments(decision.args, call.args, match)
        if same is not None:
            return same
        if decision.approved is False:
            return not decision.call_id and same_arguments(decision.args, decision.args, match) is None
        is_blanket = decision.args.state == "missing" and not decision.call_id
        return optimistic and not is_blanket

    def is_valid(self, decision, optimistic):
        verb, call = self.verb, self.call
        age, delay = max(0, call.start - decision.end), nanoseconds(verb.get("delay", "0s"))
        truths = [
            decision.approved,
            decision.args.state == "missing" or same_arguments(decision.args, call.args, verb.get("match")),
            "within" not in verb or (age <= nanoseconds(verb["within"]) if call.has_time else None),
            not delay or (age >= delay if call.has_time else None),
        ]
        if "by" in verb:
            people = {"user": call.names["user"], "approver": decision.names["approver"]}
            people = {name: UNKNOWN if value is ABSENT else value for name, value in people.items()}
            truths.append(truth_of(verb["by"], decision.names | people))
        return False not in truths and (optimistic or None not in truths)
