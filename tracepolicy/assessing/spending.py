"""This module keeps what is spent within a cap.

The most that a request can use is written to a ledger before the request is sent, and is replaced only by what the
server says that it used. So a crash, a time-out and a server that reports nothing all count at their worst.
"""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

from tracepolicy.assessing.journal import Journal
from tracepolicy.model.errors import Error
from tracepolicy.policy.models import Policy, Price
from tracepolicy.support.durations import format_duration
from tracepolicy.support.globs import look_up


class TokenUsage(NamedTuple):
    """The tokens that a request read and wrote."""

    input: int
    output: int


@dataclass(frozen=True)
class Spent:
    """An amount of tokens, with their cost. Tokens that had no price cost nothing."""

    tokens: int = 0
    cost: Decimal = Decimal(0)

    @staticmethod
    def on(usage: TokenUsage, price: Price | None) -> "Spent":
        cost = (usage.input * price.input + usage.output * price.output) / 10**6 if price else Decimal(0)
        return Spent(sum(usage), cost)

    def __add__(self, other: "Spent") -> "Spent":
        return Spent(self.tokens + other.tokens, self.cost + other.cost)

    def __sub__(self, other: "Spent") -> "Spent":
        return Spent(self.tokens - other.tokens, self.cost - other.cost)

    def __str__(self) -> str:
        return f"{self.tokens:,} tokens" + (f" at a cost of {self.cost.normalize():f}" if self.cost else "")


@dataclass(frozen=True)
class SpendingCap:
    """The most that may be spent: in any period of `per` nanoseconds, or else in all."""

    tokens: int | None = None
    cost: Decimal | None = None
    per: int | None = None

    def allows(self, spent: Spent) -> bool:
        return (self.tokens is None or spent.tokens <= self.tokens) and (self.cost is None or spent.cost <= self.cost)

    def __str__(self) -> str:
        limits = [] if self.tokens is None else [f"{self.tokens:,} tokens"]
        limits += [] if self.cost is None else [f"a cost of {self.cost:f}"]
        return " and ".join(limits) + (f" in any {format_duration(self.per)}" if self.per else "")


def price_of(model: str, policies: Sequence[Policy], *, is_needed: bool) -> Price | None:
    """Return the highest price that any of the policies gives the model."""
    if prices := [price for each in policies if (price := look_up(each.prices, model))]:
        return Price.model_construct(
            input=max(each.input for each in prices), output=max(each.output for each in prices)
        )
    if is_needed:
        raise Error(f"--max-cost needs the price of {model}; add it to the policy's `prices`, or use --max-tokens")
    return None


class _Entry(NamedTuple):
    request: int
    time: int
    spent: Spent


def _entry(line: Any) -> _Entry:
    spent = Spent(int(line["tokens"]), Decimal(line["cost"]))
    if spent.tokens < 0 or spent.cost < 0:
        raise ValueError("a negative amount")
    return _Entry(int(line["request"]), int(line["time"]), spent)


class SpendingLedger:
    """What has been spent on one file of answers, by this run and earlier ones. Any thread may call it.

    It is a hidden file beside the answers, so that an audit of their folder does not read it.
    """

    def __init__(
        self, answers: Path, cap: SpendingCap, price: Price | None, clock: Callable[[], int] = time.time_ns
    ) -> None:
        self.journal = Journal(answers.with_name(f".{answers.name}.spending"), b'{"request":')
        self.cap, self.price, self._clock = cap, price, clock
        self.by_this_run = self._total = Spent()
        self._entries: OrderedDict[int, _Entry] = OrderedDict()  # those that count, oldest first
        self._in_flight: set[int] = set()
        self._last = 0
        self._changed = threading.Condition()

    def load(self) -> None:
        for entry in self.journal.read(_entry):
            self._count(entry)
            self._last = max(self._last, entry.request)

    @property
    def total(self) -> Spent:
        """What counts against the cap now."""
        with self._changed:
            while self.cap.per and (oldest := next(iter(self._entries.values()), None)):
                if oldest.time > self._clock() - self.cap.per or oldest.request in self._in_flight:
                    break
                self._total -= self._entries.pop(oldest.request).spent
            return self._total

    def reserve(self, most: TokenUsage) -> int | None:
        """Set aside the most that a request can use, and return its number. Return None if the cap has no room.

        It waits for the requests under way before it says so, since they usually use less than was set aside.
        """
        wanted = Spent.on(most, self.price)
        with self._changed:
            while not self.cap.allows(self.total + wanted):
                if not self._in_flight:
                    return None
                self._changed.wait()
            self._last += 1
            self._write(self._last, wanted)
            self._in_flight.add(self._last)
            return self._last

    def settle(self, request: int, used: TokenUsage | None) -> None:
        """Note that a request is over. If nobody knows what it `used`, all that was set aside counts."""
        with self._changed:
            self._in_flight.remove(request)
            self._changed.notify_all()
            spent = self._entries[request].spent if used is None else Spent.on(used, self.price)
            self.by_this_run += spent
            self._write(request, spent)

    def _write(self, request: int, spent: Spent) -> None:
        now = self._clock()
        self.journal.append({"request": request, "time": now, "tokens": spent.tokens, "cost": f"{spent.cost:f}"})
        self._count(_Entry(request, now, spent))

    def _count(self, entry: _Entry) -> None:
        earlier = self._entries.pop(entry.request, None)
        self._total += entry.spent - (earlier.spent if earlier else Spent())
        self._entries[entry.request] = entry
