"""This module counts a release's episodes, for thresholds and for targets that judge a canary."""

import json
import sqlite3
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict
from typing import NamedTuple

from tracepolicy.model.decisions import Release
from tracepolicy.store.clock import Timeline
from tracepolicy.store.episodes import COUNTED, QUIET, UNNAMED
from tracepolicy.store.services import read_services
from tracepolicy.support.durations import SECOND

_SILENCE = 300 * SECOND
_OF_RELEASE = "service IS :service AND service_version IS :service_version AND environment IS :environment"
# A trigger has no hit for a finding that was late, or that settled before the trigger was there.
_IS_MISSED_BY_A_TRIGGER = """EXISTS (
    SELECT 1 FROM watched w WHERE (w.policy, w.rule) = (f.policy, f.rule)
        AND f.verdict IN (SELECT value FROM json_each(w.verdicts))
        AND (w.scopes IS NULL OR json_extract(f.body, '$.scope') IN (SELECT value FROM json_each(w.scopes)))
        AND NOT EXISTS (SELECT 1 FROM trigger_hits h WHERE h.finding = f.id AND h.trigger = w.trigger_key))"""
_IS_WATCHED = "(policy, rule) IN (SELECT policy, rule FROM watched)"
_LEAVES_A_DOUBT = f"""state != 'withdrawn' AND triage != 'false_alarm' AND (
    state = 'waiting' OR verdict = 'unverifiable' OR id IN (SELECT finding FROM uncounted) OR silence NOT NULL
    OR {_IS_MISSED_BY_A_TRIGGER} OR json_extract(body, '$.incomplete') OR json_extract(body, '$.inferred'))"""


def count_episodes(
    database: sqlite3.Connection, timeline: Timeline, values: Mapping[str, str | None], since: int, until: int
) -> int:
    """Count the episodes with these values that were active between two times."""
    same = "".join(f" AND {name} IS ?" for name in values)
    query = f"""SELECT count(*) FROM episodes WHERE stage IN ({UNNAMED}, {COUNTED}, {QUIET}) AND arrived >= ?
        AND end_ns >= ? AND start_ns <= ?{same}"""
    return int(database.execute(query, [timeline.from_wall(since), since, until, *values.values()]).fetchone()[0])


def count_covered_episodes(
    database: sqlite3.Connection,
    timeline: Timeline,
    covers: Callable[[str, str], bool],
    values: Mapping[str, str | None],
    since: int,
    until: int,
) -> int:
    """Count as `count_episodes` does, but only the episodes of the services and environments that `covers` takes."""
    origins = [[each.service, each.environment] for each in read_services(database) if covers(*each[:2])]
    same = "".join(f" AND nullif({name}, '') IS ?" for name in values)
    query = f"""
        SELECT count(DISTINCT episode) FROM json_each(?) origin CROSS JOIN episode_services
        WHERE service = json_extract(origin.value, '$[0]') AND environment = json_extract(origin.value, '$[1]')
            AND arrived >= ? AND end_ns >= ? AND start_ns <= ?{same}"""
    bound = [json.dumps(origins), timeline.from_wall(since), since, until, *values.values()]
    return int(database.execute(query, bound).fetchone()[0])


class WatchedRule(NamedTuple):
    """A rule that a trigger selects, and which of its findings the trigger takes."""

    policy: str
    rule: str
    trigger: str  # as the tables of triggers name it
    verdicts: Sequence[str]
    scopes: Sequence[str] | None
    max_age: int


def judged_episodes(
    database: sqlite3.Connection, timeline: Timeline, release: Release, rules: Collection[WatchedRule], most: int
) -> int:
    """Count the release's episodes that have a call, and on which each of these rules has given a sure verdict.

    A finding that is waiting, too uncertain to blame the release, silenced, or not counted against it by a trigger that
    selects it, does not clear the release either. Nor does an episode that came too late for any finding in it to have
    counted. The count stops at `most`.
    """
    if not rules:
        return 0
    query = f"""
        WITH watched AS MATERIALIZED (
            SELECT json_extract(value, '$[0]') AS policy, json_extract(value, '$[1]') AS rule,
                json_extract(value, '$[2]') AS trigger_key, json_extract(value, '$[3]') AS verdicts,
                json_extract(value, '$[4]') AS scopes
            FROM json_each(:rules)
        ), last_failure AS (
            SELECT coalesce(max(arrived), 0) AS arrived FROM problems WHERE {_IS_WATCHED}
        ), judged AS (
            SELECT 1 FROM episodes e
            WHERE {_OF_RELEASE} AND +stage != {UNNAMED} AND calls > 0
                AND arrived > (SELECT arrived FROM last_failure) AND end_ns >= arrived + :offset - :max_age
                AND NOT EXISTS (
                    SELECT 1 FROM findings f WHERE f.episode = e.episode AND {_IS_WATCHED} AND {_LEAVES_A_DOUBT})
            ORDER BY number DESC LIMIT :most
        )
        SELECT count(*) FROM judged"""
    named = asdict(release) | {"rules": json.dumps(list(rules)), "most": most, "offset": timeline.offset}
    return int(database.execute(query, named | {"max_age": min(each.max_age for each in rules)}).fetchone()[0])


def is_superseded(database: sqlite3.Connection, release: Release, now: int) -> bool:
    """Return whether another version of its service has gone on for some minutes after the release's last event."""
    query = """
        SELECT max(end_ns) FILTER (WHERE service_version IS NOT :service_version)
            - max(end_ns) FILTER (WHERE service_version IS :service_version)
        FROM episodes WHERE service IS :service AND environment IS :environment AND end_ns <= :now"""
    (lead,) = database.execute(query, asdict(release) | {"now": now}).fetchone()
    return lead is not None and lead > _SILENCE
