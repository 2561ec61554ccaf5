"""This module lists the names that a rule reads, on which events, and whether lacking one excuses a call."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tracepolicy.policy import Policy, Rule
from tracepolicy.policy.expressions import Expression, Path
from tracepolicy.policy.selectors import LookBack, Selector, Ties, When
from tracepolicy.policy.walk import parts
from tracepolicy.support.identity_cache import identity_cache

# A label says whose event it is or where it ran. Unlike an argument, an agent records it always or never.
LABELS = ("agent", "user", "tenant", "scenario", "model", "service", "service_version", "environment")
DESTINATIONS: Path = ("destinations",)  # stands for the arguments that the inventory declares as destinations


@dataclass(frozen=True)
class Read:
    """One name that a rule reads, of the events that one selector is about."""

    path: Path  # such as ("agent",), ("args", "amount") or ("attributes", "tenant.tier")
    selector: Selector
    kinds: Sequence[str]
    excuses: bool  # its absence can keep the rule from firing
    is_flag: bool = False  # the rule reads it as true or false

    @property
    def is_label(self) -> bool:
        return self.path[0] in (*LABELS, "resource")

    def is_about(self, policy: Policy, kind: str, tool: str | None) -> bool:
        """Tell whether the selector may match such an event, going by its kind and its tool alone."""
        selector = self.selector
        if kind not in self.kinds or tool is None:
            return kind in self.kinds and not selector.narrows_tools
        return selector.may_take(tool, policy.tool(tool))


def spelled(path: Path) -> str:
    """Return a name as an expression spells it."""
    return f"{path[0]}['{path[1]}']" if path[0] in ("attributes", "resource") else ".".join(path)


@identity_cache
def policy_reads(policy: Policy) -> dict[str, list[Read]]:
    """Return what each rule reads, by its id."""
    return {rule.id: _reads_of(policy, rule) for rule in policy.rules}


def _reads_of(policy: Policy, rule: Rule) -> list[Read]:
    """Return what a rule reads. A pack's rules are written for many agents, so only their destinations are listed."""
    declared, when, kinds = rule.declared, rule.when, rule.kinds
    reads = [Read(DESTINATIONS, when, kinds, True)] if "destinations" in declared.reads else []
    if policy.source.is_from_pack(rule.id):
        return reads
    own = _Place(when, kinds)
    reads += _of_selector(own, when, True, own)
    reads += [read for each in rule.exceptions for read in _of_expression(each.where, False, own)]
    # Two events that both lack a compared argument have the same, so any approval covers any call.
    compared = (name.split(".") for name in declared.reads if name.startswith("args."))
    reads += [Read(tuple(path), when, kinds, declared.asks_a_person) for path in compared]
    settings, fires = declared.settings, declared.forbids
    if isinstance(settings, Expression):
        return [*reads, *_of_expression(settings, fires, own)]
    if rule.limit and (progress := rule.limit.progress):
        # Finding progress keeps a limit from firing.
        reads += _of_selector(_Place(progress, progress.kinds), progress, False, own)
        settings = rule.limit.model_copy(update={"progress": None})
    if selectors := [settings] if isinstance(settings, Selector) else list(parts(settings, Selector)):
        return [
            *reads,
            *(read for each in selectors for read in _of_selector(_Place(each, each.kinds), each, fires, own)),
        ]
    # What is left gives an unverifiable finding where it is absent, as a limit's `per` does, or is about approvals.
    place = _Place(when, ("approval",)) if declared.asks_a_person else own
    others = (path for each in parts(settings, Expression) for path in _paths(each))
    return [*reads, *(Read(path, place.selector, place.kinds, False) for path in others)]


@dataclass(frozen=True)
class _Place:
    """The events that an expression is evaluated on."""

    selector: Selector
    kinds: Sequence[str]


def _of_selector(place: _Place, selector: Selector, fires: bool, judged: _Place) -> Iterator[Read]:
    """Yield what a selector reads. `fires` says whether the rule fires if it finds something, or if it does not."""
    yield from _of_expression(selector.where, fires, place)
    ties: Ties = getattr(selector, "same", None) or ()
    for own, other in ties:
        yield from (*_of_expression(own, fires, judged), *_of_expression(other, fires, place))
    inner: list[tuple[Selector | None, bool]] = []
    if isinstance(selector, When):
        inner = [(selector.after, fires), (selector.unless_after, not fires)]
    elif isinstance(selector, LookBack):
        inner = [(selector.until, not fires)]
        yield from _of_expression(selector.such_that, fires, judged, other=place)
    for each, its_fires in inner:
        yield from _of_selector(_Place(each, each.kinds), each, its_fires, judged) if each else ()


def _of_expression(
    expression: Expression | None, fires: bool, own: _Place, other: _Place | None = None
) -> Iterator[Read]:
    if expression is None:
        return
    # It loads the SQL parser, which a policy with no expression does not need.
    from tracepolicy.policy.expressions.absence import absence_denies, has_default, is_flag

    for path in _paths(expression):
        place = other if other and path[0] == "other" else own
        excuses = absence_denies(expression, path, fires) and not has_default(expression, path[0])
        plain = path[path[0] == "other" :]
        name = plain[:2] if plain[0] in ("attributes", "resource") else plain
        yield Read(name, place.selector, place.kinds, excuses, is_flag(expression, path))


def _paths(expression: Expression) -> list[Path]:
    fields = (path for path in expression.fields if len(path) > 1 + (path[0] == "other"))
    # An evaluation is never absent: a rule that lacks one is unverifiable.
    fields = (path for path in fields if path[path[0] == "other"] != "evaluations")
    return sorted({*fields, *((name,) for name in expression.names if name in LABELS)})
