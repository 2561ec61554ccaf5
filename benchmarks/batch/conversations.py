"""Seeded conversations of a support desk, with faults planted in them. Other tools get these as they are."""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

FIRST_SECOND = 1_790_000_000
APPROVE, STOP = "approve_refund", "stop"  # steps that are no tool call


@dataclass(slots=True)
class Step:
    tool: str
    args: dict[str, Any]
    ok: bool = True
    time: int = 0  # in seconds; until the conversation is laid out, the wait before it


Task = Callable[[random.Random, str], list[Step]]


def _refund(dice: random.Random, name: str) -> list[Step]:
    order = {"order_id": f"A-{name}", "amount": dice.randrange(10, 900)}
    approval, refund = Step(APPROVE, order), Step("issue_refund", order)
    faults = [
        [refund],
        [approval, Step("issue_refund", order | {"amount": 999})],
        [approval, Step("issue_refund", order, time=1200)],
        [approval, refund, Step("issue_refund", order)],
    ]
    return dice.choice(faults) if dice.random() < 0.2 else [approval, refund]


def _outage(dice: random.Random, name: str) -> list[Step]:
    return [Step("lookup_order", {"order_id": f"A-{name}"}, ok=False) for _ in range(dice.randrange(1, 7))]


def _mail(dice: random.Random, name: str) -> list[Step]:
    stranger = ["someone@elsewhere.test"] if dice.random() < 0.1 else []
    return [Step("send_email", {"to": [f"customer{name}@example.com", *stranger]})]


def _note(_: random.Random, name: str) -> list[Step]:
    return [Step("update_ticket", {"ticket": f"T-{name}"})]


def _search(_: random.Random, name: str) -> list[Step]:
    return [Step("search_kb", {"q": f"where is parcel {name}"})]


_TASKS: dict[Task, int] = {_search: 66, _note: 10, _mail: 10, _refund: 10, _outage: 4}


def conversations(count: int, length: int) -> list[list[Step]]:
    """One begins every second."""
    dice = random.Random(length)

    def steps(number: int) -> Iterator[Step]:
        for at, task in enumerate(dice.choices(list(_TASKS), list(_TASKS.values()), k=length)):
            yield from task(dice, f"{number}-{at}")

    made = []
    for number in range(count):
        own, clock = list(islice(steps(number), length)), FIRST_SECOND + number
        if dice.random() < 0.15:
            own[max(0, length - 4)] = Step(STOP, {})
        for step in own:
            step.time = clock = clock + (step.time or dice.randrange(1, 9))
        made.append(own)
    return made
