"""`sql` runs the author's own query on each episode, and the events that it returns break the rule."""

from collections.abc import Collection

from tracepolicy.policy.fields import KINDS, Kind
from tracepolicy.policy.queries import QUERY_COLUMNS, names_in
from tracepolicy.policy.tools import Tool
from tracepolicy.policy.verbs.base import Verb


class SqlVerb(Verb[str]):
    forbids = True
    demand = "must not be returned by the rule's query"
    can_judge = KINDS
    needs = ("messages", "proposals", "attributes")
    other_kinds = KINDS
    reads_of_others = tuple(QUERY_COLUMNS)
    looks_back = False
    reach = None
    looks_ahead = None
    grouping = None
    asks_a_person = False
    shows_content = True

    @property
    def reads(self) -> Collection[str]:
        # The guard must know of `result`, which no call has before it runs. The judge says what else was unknown.
        return names_in(self.settings) & {"result"}

    @property
    def default_kinds(self) -> tuple[Kind, ...]:
        return ("call",) if self.when.model_fields_set else KINDS

    @property
    def before_call(self) -> str:
        return self.settings

    def restricts(self, tool: Tool) -> bool:
        return self.when.narrows_tools
