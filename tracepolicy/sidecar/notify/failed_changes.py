"""This module says who is paged when a change does not take effect, and opens and resolves that page.

The page is apart from the one that asked for the change, which someone may have acknowledged in the belief that the
change was made. It has no findings, so no silence holds it back, and it blames no release, so nothing acts on it.
"""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace

from tracepolicy_exporters import Changer, Notifier

from tracepolicy.model.decisions import Decision, Release
from tracepolicy.policy import Policy
from tracepolicy.sidecar.notify.target_config import kind_of
from tracepolicy.store import notifications, target_memory
from tracepolicy.store.trigger_state import digest
from tracepolicy.support.durations import SECOND

Configured = Mapping[str, Notifier | Changer]
_PAGERS = ("alertmanager", "pagerduty", "slack")
_LOGS = ("file", "otlp")
_PAGE_AGAIN_AFTER = 3600 * SECOND  # until then, further failures on one release are the same trouble
_PAGE = "page"  # the key under which a target remembers its page about a release


def recipients(name: str, asked: Iterable[str], policy: Policy | None, targets: Configured) -> tuple[str, ...]:
    """Return who is paged if a change by the target `name` fails. `asked` are the targets of its trigger.

    Without `on_failure` they are those of `asked` that notify and, if none of those is a pager, the pagers that the
    policy's other triggers name. Never another policy's, which may be another team's.
    """
    if isinstance(target := targets[name], Changer) and target.on_failure is not None:
        return target.on_failure
    own = [each for each in asked if isinstance(targets.get(each), Notifier)]
    if policy and not any(kind_of(targets[each]) in _PAGERS for each in own):
        named = (each for trigger in policy.triggers for each in trigger.do if each in targets)
        own += (each for each in named if kind_of(targets[each]) in _PAGERS)
    return tuple(dict.fromkeys(own))


def unheard(name: str, policies: Sequence[Policy], targets: Configured) -> Iterator[str]:
    """Yield a warning for each trigger whose failed change by this target would reach no person."""
    for policy in policies:
        for trigger in (each for each in policy.triggers if name in each.do):
            if all(kind_of(targets[each]) in _LOGS for each in recipients(name, trigger.do, policy, targets)):
                yield f"if a change for the trigger {trigger.id} fails, nobody is paged; set `on_failure` to a pager"


def open_page(
    database: sqlite3.Connection,
    target: str,
    release: Release,
    cause: Decision,
    to: tuple[str, ...],
    why: str,
    now: int,
    *,
    is_held: bool,
) -> Iterator[Decision]:
    """Yield the page about a release, unless one is open. `cause` is the decision that asked for the change.

    A failure after a hold is news, since whoever lifted the hold then counted on the change.
    """
    if latest := _firing_page(database, target, release):
        is_news = not is_held and latest.page == target_memory.read(database, target, release, target_memory.HOLD_PAGE)
        if now - latest.time_ns < _PAGE_AGAIN_AFTER and not is_news:
            return
        yield from resolve_page(database, target, release, "A new page follows.", now)
    page = digest("held change" if is_held else "failed change", target, release, now)
    firing = Decision(
        id=f"{page}-1",
        page=page,
        trigger=cause.trigger,
        state="firing",
        time_ns=now,
        summary=f"{target} has NOT stopped {release}: {why}",
        severity="critical" if cause.severity == "critical" else "high",
        targets=to,
        where={key: value for key, value in asdict(release).items() if value},
        runbook=cause.runbook,
        policy=cause.policy,
    )
    target_memory.write(database, target, release, _PAGE, page)
    if is_held:
        target_memory.write(database, target, release, target_memory.HOLD_PAGE, page)
    yield firing


def resolve_page(
    database: sqlite3.Connection, target: str, release: Release, note: str, now: int
) -> Iterator[Decision]:
    """Yield the resolution of the page about a release, if one is open."""
    if firing := _firing_page(database, target, release):
        yield replace(firing, id=f"{firing.page}-2", state="resolved", time_ns=now, notes=(note,))


def _firing_page(database: sqlite3.Connection, target: str, release: Release) -> Decision | None:
    """Return the first decision of the page about a release, if that page is still open."""
    page = target_memory.read(database, target, release, _PAGE)
    latest = notifications.read_record(database, page=page, limit=1) if page else []
    return latest[0].decision if latest and latest[0].decision.state == "firing" else None
