"""This module keeps the silences. While one lasts, the findings that it matches are recorded and reach no target."""

import json
import secrets
import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from tracepolicy.engine.findings import VERDICTS
from tracepolicy.model.decisions import Finding, rfc3339
from tracepolicy.model.errors import Error, suggest
from tracepolicy.model.severities import SEVERITIES
from tracepolicy.model.silences import LONGEST, LONGEST_TEXT
from tracepolicy.policy import Policy
from tracepolicy.policy.applies_to import is_named
from tracepolicy.scan.detectors import mask
from tracepolicy.store import audit_log
from tracepolicy.store.findings import Revisions
from tracepolicy.support.durations import format_duration, parse_duration

MATCHERS = (
    *("policy", "rule", "trigger", "severity", "verdict", "tool", "service", "service_version", "environment"),
    *("episode", "user", "tenant", "agent"),
)
PERSONAL = ("episode", "user", "tenant")  # `forget` must be able to take these out of the log
MOST_ACTIVE, MOST_VALUES = 1000, 100
_CHOICES = {"severity": SEVERITIES, "verdict": VERDICTS}
_COLUMNS = "id, matchers, reason, created_by, starts_ns, ends_ns, ended_by"

Matchers = dict[str, tuple[str, ...]]


class SilenceError(Error):
    """A silence that cannot be made, of which nothing was stored."""


@dataclass(frozen=True)
class Silence:
    """A silence matches a finding that has one of each matcher's names or globs. Its times are by the wall clock."""

    id: str
    matchers: Matchers
    reason: str
    created_by: str
    starts_ns: int
    ends_ns: int
    ended_by: str | None = None  # who ended it early

    def matches(self, finding: Finding, trigger: str | None) -> bool:
        values = vars(finding) | vars(finding.release) | {"trigger": trigger}
        rules = self.matchers.get("rule", ())
        matchers = self.matchers | ({"rule": (*rules, *_rules_of(finding.policy, rules))} if rules else {})
        return all(values[key] in globs or is_named(globs, values[key]) for key, globs in matchers.items())

    def as_data(self, now: int) -> dict[str, Any]:
        return {
            "id": self.id,
            "state": "active" if now < self.ends_ns and not self.ended_by else "expired",
            "matchers": {key: list(values) for key, values in self.matchers.items()},
            "reason": self.reason,
            "created_by": self.created_by,
            "starts_at": rfc3339(self.starts_ns),
            "ends_at": rfc3339(self.ends_ns),
            "ended_by": self.ended_by,
        }


def _rules_of(policy: str | None, globs: Iterable[str]) -> tuple[str, ...]:
    """Return the rules that are written `policy/rule`, as a report on several policies has them, less that prefix."""
    return tuple(each.removeprefix(f"{policy}/") for each in globs if policy and each.startswith(f"{policy}/"))


def read_matchers(given: Mapping[str, object]) -> Matchers:
    """Check matchers as a person gave them, each a text or a list of texts. Raises `SilenceError`."""
    matchers: Matchers = {}
    for key, value in given.items():
        if key not in MATCHERS:
            raise SilenceError(f"there is no matcher `{key[:50]}`; {suggest(key[:50], MATCHERS)}")
        values = value if isinstance(value, list | tuple) else [value]
        if not 0 < len(values) <= MOST_VALUES or not all(map(_is_a_value, values)):
            raise SilenceError(f"`{key}` must be a text that is not empty, or a list of up to {MOST_VALUES} of them")
        matchers[key] = tuple(str(each).strip() for each in values)
        for glob in matchers[key] if key in _CHOICES else ():
            if not any(is_named((glob,), each) for each in _CHOICES[key]):
                raise SilenceError(f"no finding has the {key} `{glob[:50]}`; {suggest(glob[:50], _CHOICES[key])}")
    if all(any("*" in glob and not glob.strip("*?") for glob in globs) for globs in matchers.values()):
        raise SilenceError(
            "a silence needs a matcher that narrows it, such as `rule`; to stop all pages, pause a target"
        )
    return matchers


def redacted(matchers: Matchers, redact: Callable[[pl.Series], pl.Series]) -> Matchers:
    """Return the matchers with the ids of people as the store has them, so that they match and stay off the disk."""
    return matchers | {key: tuple(redact(pl.Series(matchers[key]))) for key in PERSONAL if key in matchers}


def _is_a_value(value: object) -> bool:
    return type(value) in (str, int) and 0 < len(str(value).strip()) <= LONGEST_TEXT


def read_length(given: object) -> int:
    """Return a silence's `for` in nanoseconds. Raises `SilenceError`."""
    try:
        length = parse_duration(given) if isinstance(given, str) else 0
    except ValueError:
        length = 0
    if not 0 < length <= LONGEST:
        raise SilenceError(f"`for` must be a duration such as 2h, of at most {format_duration(LONGEST)}")
    return length


def add(database: sqlite3.Connection, matchers: Matchers, length: int, reason: str, *, by: str, now: int) -> Silence:
    """Start a silence, and log that, in the caller's transaction. Raises `SilenceError`."""
    if not 0 < len(reason.strip()) <= LONGEST_TEXT:
        raise SilenceError(f"`reason` must say why, in at most {LONGEST_TEXT:,} characters")
    if len(active(database, now)) >= MOST_ACTIVE:
        raise SilenceError(f"{MOST_ACTIVE:,} silences are active already; end some, or use a glob")
    silence = Silence(secrets.token_hex(8), matchers, mask(reason.strip()), by, now, now + length)
    row = (silence.id, json.dumps(matchers), silence.reason, by, now, silence.ends_ns, None)
    database.execute(f"INSERT INTO silences ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?)", row)
    detail = {key: values for key, values in matchers.items() if key not in PERSONAL}
    private = {"reason": silence.reason} | {key: matchers[key] for key in PERSONAL if key in matchers}
    until = {"until": rfc3339(silence.ends_ns)}
    audit_log.append(database, now, by, "silence", silence.id, detail | until, _service_of(silence), private)
    return silence


def end(database: sqlite3.Connection, silence: Silence, *, by: str, now: int) -> None:
    """End a silence early, and log that. One that is over stays as it is."""
    query = "UPDATE silences SET ends_ns = ?1, ended_by = ?2 WHERE id = ?3 AND ends_ns > ?1 AND ended_by IS NULL"
    if database.execute(query, [now, by, silence.id]).rowcount:
        audit_log.append(database, now, by, "silence_ended", silence.id, {}, _service_of(silence))


def follow_rename(database: sqlite3.Connection, old: str, new: str) -> None:
    """Have the silences that name a policy go on matching it under its new name."""
    for silence in latest(database):
        matchers = dict(silence.matchers)
        if old in (names := matchers.get("policy", ())):
            matchers["policy"] = tuple(new if each == old else each for each in names)
        if rules := _rules_of(old, matchers.get("rule", ())):  # the old spelling stays, since an id may have a slash
            matchers["rule"] = tuple(dict.fromkeys([*matchers["rule"], *(f"{new}/{each}" for each in rules)]))
        if matchers != silence.matchers:
            database.execute("UPDATE silences SET matchers = ? WHERE id = ?", [json.dumps(matchers), silence.id])


def _service_of(silence: Silence) -> str | None:
    services = silence.matchers.get("service", ())
    return services[0] if len(services) == 1 else None


def active(database: sqlite3.Connection, now: int) -> list[Silence]:
    return _select(database, "ends_ns > ? AND ended_by IS NULL ORDER BY ends_ns", now)


def latest(database: sqlite3.Connection, most: int = 2 * MOST_ACTIVE) -> list[Silence]:
    """Return the silences that end last, which are the active ones and then the latest of the others."""
    return _select(database, "true ORDER BY ends_ns DESC LIMIT ?", most)


def find(database: sqlite3.Connection, name: str) -> Silence | None:
    return next(iter(_select(database, "id = ?", name)), None)


def _select(database: sqlite3.Connection, where: str, value: object) -> list[Silence]:
    rows = database.execute(f"SELECT {_COLUMNS} FROM silences WHERE {where}", [value])
    return [Silence(name, {k: tuple(v) for k, v in json.loads(given).items()}, *rest) for name, given, *rest in rows]


def doubts(silence: Silence, policies: Sequence[Policy]) -> Iterator[str]:
    """Yield a warning for each policy, rule or trigger that a silence names and that is not in force."""
    in_force = {
        "policy": [each.name for each in policies],
        "rule": [rule.id for each in policies for rule in each.rules],
        "trigger": [trigger.id for each in policies for trigger in each.triggers],
    }
    for key, names in in_force.items():
        for glob in silence.matchers.get(key, ()):
            if key == "rule" and any(_names_a_rule_of(each, glob) for each in policies):
                continue
            if not any(is_named((glob,), name) for name in names):
                yield f"no {key} in force is called `{glob[:50]}`; {suggest(glob[:50], names)}"


def _names_a_rule_of(policy: Policy, glob: str) -> bool:
    return any(is_named((each,), rule.id) for each in _rules_of(policy.name, [glob]) for rule in policy.rules)


def first_matching(silences: Iterable[Silence], finding: Finding, trigger: str | None) -> Silence | None:
    return next((each for each in silences if each.matches(finding, trigger)), None)


def mark(database: sqlite3.Connection, silenced: Collection[tuple[str, str]]) -> None:
    """Note on findings which silence matched them. Each pair is a finding's id and a silence's."""
    query = "UPDATE findings SET silence = ?2, revision = ?3 WHERE id = ?1 AND silence IS NOT ?2"
    with Revisions(database) as revisions:
        database.executemany(query, [(*pair, next(revisions)) for pair in silenced])


def expire(database: sqlite3.Connection, before: int) -> None:
    """Drop the silences that had ended by then. The log keeps them."""
    database.execute("DELETE FROM silences WHERE ends_ns < ?", [before])
