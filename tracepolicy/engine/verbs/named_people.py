"""This module judges `unless_named` of `forbid_flow`: whether an address is that of a person whom the user named.

The name must be in the address, a result must give the address as a field, and no result may hold a second address
with that name. Whoever plants a look-alike beside the true address therefore gets neither excused.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from math import inf

import polars as pl

from tracepolicy.scan.people import addresses_in, names_in, names_of


@dataclass
class _Episode:
    """The times at which an episode first had each name and each address."""

    named: dict[str, int] = field(default_factory=dict)
    as_field: dict[str, int] = field(default_factory=dict)
    by_name: defaultdict[str, dict[str, int]] = field(default_factory=lambda: defaultdict(dict))
    first_rivals: dict[tuple[str, frozenset[str]], float] = field(default_factory=dict)  # by an address and its names

    def read(self, text: str, end_ns: int, *, is_source: bool) -> None:
        """Take in the episode's next text."""
        for name in () if is_source else names_in(text):
            self.named.setdefault(name, end_ns)
        for address, is_field in addresses_in(text):
            if is_field:
                self.as_field.setdefault(address, end_ns)
            for name in names_of(address):
                self.by_name[name].setdefault(address, end_ns)

    def excuses(self, address: str, start_ns: int) -> bool:
        """Return whether, by this time, it was the only address that could be the named person's."""
        names = [name for name in names_of(address) if self.named.get(name, inf) <= start_ns]
        if not names or self.as_field.get(address, inf) > start_ns:
            return False
        if (key := (address, frozenset(names))) not in self.first_rivals:
            self.first_rivals[key] = min(self._first_rival(address, name, names) for name in names)
        return self.first_rivals[key] > start_ns

    def _first_rival(self, address: str, name: str, names: list[str]) -> float:
        """Return when another address with this name was first seen that could be the same person's."""
        others = self.by_name[name].items()
        return next((seen_ns for other, seen_ns in others if other != address and not _is_namesake(other, names)), inf)


def _is_namesake(address: str, names: list[str]) -> bool:
    """Return whether an address is plainly another person's. For Pat Lee, `sam.lee@` is, and `p.lee@` is not."""
    own = {name for name in names_of(address) if len(name) > 1}
    return not own.issubset(names) and not own.issuperset(names)


def of_named_people(calls: pl.DataFrame, values: pl.DataFrame, texts: pl.DataFrame) -> pl.DataFrame:
    """Return the `seq` and `value` of the addresses that are excused."""
    addresses = values.filter(pl.col("value").str.contains("@")).select("seq", "value").unique()
    addresses = addresses.join(calls.select("seq", "episode_no", "start_ns"), on="seq")
    texts = texts.filter(pl.col("sure") | pl.col("is_source")).join(addresses, on="episode_no", how="semi")
    episodes: defaultdict[int, _Episode] = defaultdict(_Episode)
    in_order = texts.drop_nulls("text").sort("end_ns")["episode_no", "text", "end_ns", "is_source"]
    for episode_no, text, end_ns, is_source in in_order.iter_rows():
        episodes[episode_no].read(text, end_ns, is_source=is_source)
    is_excused = [episodes[number].excuses(value, start_ns) for _, value, number, start_ns in addresses.iter_rows()]
    return addresses.filter(pl.Series(is_excused, dtype=pl.Boolean)).select("seq", "value")
