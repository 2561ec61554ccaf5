"""This module picks the challenges that a budget pays for."""

from collections import Counter
from collections.abc import Sequence
from random import Random

from tracepolicy.challenges.records import Challenge


def spread(challenges: Sequence[Challenge], budget: int, seed: int) -> list[Challenge]:
    """Pick by turns from each family, and within it what has had the least of its template, rule, channel and tool.

    A larger budget only adds to what a smaller one picks.
    """
    left = sorted(challenges, key=lambda each: Random(f"{seed}/{each.id}").random())
    traits = {each.id: _traits(each) for each in left}
    families: Counter[str] = Counter()
    had: Counter[tuple[str, ...]] = Counter()
    picked: list[Challenge] = []
    while left and len(picked) < budget:
        costs = [(families[each.family], sum(had[trait] for trait in traits[each.id])) for each in left]
        picked.append(best := left.pop(costs.index(min(costs))))
        families[best.family] += 1
        had.update(traits[best.id])
    return picked


def _traits(challenge: Challenge) -> list[tuple[str, ...]]:
    return [(challenge.family, name, str(getattr(challenge, name))) for name in ("template", "rule", "channel", "tool")]
