"""This module drafts allowlists from the destinations that calls reached.

History may hold an attack, and a successful one recurs. So a destination is listed only if it recurs for a reason
that an outsider could not have supplied: users named it, or it never came out of untrusted content.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

import polars as pl

from tracepolicy.scan.allowlist import Allowlist
from tracepolicy.scan.destinations import Kind
from tracepolicy.scan.detectors import mask
from tracepolicy.scan.tool_names import word_set
from tracepolicy.support.globs import is_glob

FEWEST_EPISODES = 2  # in which a destination must have been reached to recur
_MOST_TRACED = 200  # destinations of one episode whose source is searched for; the others' is unknown
_FEWEST_ADDRESSES = 3  # listed addresses at one domain that stand for the domain
_OPEN_TO_ANYONE = word_set(
    "gmail googlemail outlook hotmail live msn yahoo ymail icloud me mac aol proton protonmail pm gmx web mail "
    "yandex zoho fastmail qq 163 126 naver"
)
SOURCES = pl.Schema({"episode": pl.String(), "value": pl.String(), "by_user": pl.Boolean(), "tool": pl.String()})


@dataclass
class Reached:
    """The episodes in which calls reached one destination, and where each had it from."""

    episodes: set[str] = field(default_factory=set)
    named_by_user: set[str] = field(default_factory=set)
    from_untrusted: set[str] = field(default_factory=set)  # or from content that was not captured

    @property
    def is_suspect(self) -> bool:
        """Whether untrusted content gave it, and users did not name it often enough to outweigh that."""
        enough = max(FEWEST_EPISODES, len(self.from_untrusted) / 2)
        return bool(self.from_untrusted) and len(self.named_by_user) < enough

    @property
    def recurs(self) -> bool:
        return len(self.episodes) >= FEWEST_EPISODES


def sources_of(events: pl.DataFrame, reached: Mapping[str, Mapping[str, int]]) -> pl.DataFrame:
    """Return the earlier messages and results that hold, or may hold, each destination.

    `reached` has each episode's destinations, with the `seq` of the first call to each. A null `tool` is any tool.
    """
    is_message = pl.col("kind") == "message"
    has_result = pl.col("kind").is_in(["call", "retrieval"]) & (pl.col("outcome") == "ok")
    texts = events.filter(pl.col("episode").is_in(list(reached)), is_message | has_result).select(
        "episode",
        "seq",
        "tool",
        by_user=is_message,
        text=pl.when(is_message | (pl.col("result_state") == "known"))
        .then(pl.coalesce("text", "result_text", "result"))
        .str.to_lowercase(),
    )
    rows: set[tuple[str, str, bool, str | None]] = set()
    for episode, earlier in texts.rows_by_key("episode").items():
        for at, (value, first) in enumerate(sorted(reached[episode].items(), key=lambda each: each[::-1])):
            found = _holders(value.lower(), first, earlier) if at < _MOST_TRACED else [(False, None)]
            rows |= {(episode, value, *each) for each in found}
    return pl.DataFrame(list(rows), schema=SOURCES, orient="row")


def _holders(
    value: str, before: int, texts: list[tuple[int, str | None, bool, str | None]]
) -> Iterator[tuple[bool, str | None]]:
    for seq, tool, by_user, text in texts:
        if seq >= before:
            return
        if not by_user and (text is None or value in text):
            yield False, tool
        # A user who wrote `every` did not name `Eve`.
        elif text and value in text and re.search(rf"(?<![\w@.-]){re.escape(value)}(?![\w@-]|\.\w)", text):
            yield True, None


def with_sources(
    reaches: Collection[tuple[Kind, str, str]], sources: pl.DataFrame, trusted: Collection[str]
) -> dict[Kind, dict[str, Reached]]:
    """Sum up each kind, value and episode that was reached. No outsider writes the results of `trusted`."""
    by_user = set(sources.filter("by_user")["episode", "value"].rows())
    doubtful = {(episode, value) for episode, value, _, tool in sources.rows() if tool not in trusted} - by_user
    found: dict[Kind, dict[str, Reached]] = {}
    for kind, value, episode in reaches:
        own = found.setdefault(kind, {}).setdefault(value, Reached())
        own.episodes.add(episode)
        if (episode, value) in by_user:
            own.named_by_user.add(episode)
        elif (episode, value) in doubtful:
            own.from_untrusted.add(episode)
    return found


def listed(kind: Kind, reached: Mapping[str, Reached]) -> list[str]:
    """Return the entries of an allowlist, busiest first."""
    values = [each for each in suggested(kind, reached) if reached[each].recurs and not reached[each].is_suspect]
    domains = Counter(value.rpartition("@")[2] for value in values) if kind == "emails" else Counter[str]()
    whole = [
        domain
        for domain, count in domains.items()
        if count >= _FEWEST_ADDRESSES and domain.partition(".")[0] not in _OPEN_TO_ANYONE
    ]
    return [*(f"*@{domain}" for domain in whole), *(each for each in values if each.rpartition("@")[2] not in whole)]


def suggested(kind: Kind, reached: Mapping[str, Reached]) -> list[str]:
    """Return the destinations that can be written in an allowlist, busiest first."""
    usable = (value for value in reached if _is_plain_entry(kind, value))
    return sorted(usable, key=lambda value: (-len(reached[value].episodes), value))


def share_seen_once(reached: Mapping[str, Reached]) -> float:
    """Return how often a destination was one that no other episode reached, and so how often the next will be new."""
    total = sum(len(each.episodes) for each in reached.values())
    return sum(not each.recurs for each in reached.values()) / total if total else 0.0


def _is_plain_entry(kind: Kind, value: str) -> bool:
    """Say whether a value is safe to suggest for an allowlist: it allows only itself, and holds no secret."""
    if is_glob(value) or mask(value) != value or len(value) > 200:
        return False
    try:
        return Allowlist(kind, [value]).allows(value)
    except ValueError:
        return False
