"""This module has one function for each kind of HTML page, which gathers the page's data and fills its template."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import msgspec
import polars as pl

from tracepolicy.auditing.audit import Audit
from tracepolicy.auditing.stored import StoredAudit
from tracepolicy.engine.findings import in_order
from tracepolicy.model.text import counted
from tracepolicy.policy import english
from tracepolicy.redaction.display import RedactedEvents
from tracepolicy.redaction.output import shown_data, shown_table
from tracepolicy.reports.account_report import account_sections
from tracepolicy.reports.advice import FALSE_ALARM, with_advice
from tracepolicy.reports.audit_summary import audit_document, rules_section
from tracepolicy.reports.document import Cell, Document, EpisodeLink, Section, Tone, Toned
from tracepolicy.reports.html.rendering import Link, Site, render
from tracepolicy.reports.html.timelines import timelines
from tracepolicy.reports.incidents import incidents_section, worst_first
from tracepolicy.reports.notes import note_sections
from tracepolicy.sql.frames import is_made_up

_MOST_EVENTS = 100_000  # in a file's timelines
_TIMELINES_A_BUNDLE = 100  # a bundle is unpacked whole; a smaller one packs less well
_MOST_INCIDENTS_WITHOUT_SCRIPT = 50
_FINDING_FIELDS = (
    *("id", "rule", "verdict", "severity", "reason", "message", "episode", "trace_id", "span_id", "tool"),
    *("service", "incomplete", "shadow"),
)
_OF_WITHDRAWN = ("id", "rule", "verdict", "message")
_NO_TIMELINE = "This file leaves out the timeline, to stay small. Make the report with --all to have every one."
_NO_EVENTS = "The store no longer holds this episode's spans."
_FILE = Site()


@dataclass(frozen=True)
class Figure:
    """One of the totals that stand under the verdict."""

    name: str
    value: Cell
    note: str = ""


def document_page(document: Document, site: Site = _FILE, *, audit: Audit | None = None) -> str:
    """Render any document. If its audit is given, the file also carries the episodes that it links to."""
    if audit is None or not (episodes := _within_budget(audit, _linked(document.sections))):
        return render("document.html", document.title, site, document=document)
    findings = audit.findings.filter(pl.col("episode").is_in(episodes))
    data = _data([(audit, findings)], audit.events_of(episodes), is_live=False)
    return render("document.html", document.title, replace(site, carried=set(episodes)), data, document=document)


def sign_in_page(next_page: str, *, was_refused: bool = False) -> str:
    return render("sign_in.html", "Sign in", _FILE, next=next_page, was_refused=was_refused)


def audit_page(audit: Audit, sections: Sequence[Section] = (), *, everything: bool = False, site: Site = _FILE) -> str:
    """Render an audit. A file carries its timelines, while on the sidecar each episode has a page of its own."""
    wanted = [] if site.pages else list(dict.fromkeys([*_linked(sections), *_in_turn(audit.findings)]))
    episodes = wanted if everything or not wanted else _within_budget(audit, wanted)
    events = audit.events_of(episodes) if episodes else None  # before the notes, which say if a timeline is partial
    account, notes = account_sections(audit, everything=everything), note_sections(audit, everything=everything)
    document = audit_document(audit, [*notes, *sections, rules_section(audit), *account])
    if site.pages:
        document = replace(document, title=f"Incidents of {audit.policy.name}")
    data = _data([(audit, audit.findings)], events, is_live=bool(site.pages), period=_period(audit))
    return render(
        "audit.html",
        f"{document.verdict.text}: {document.title}",
        replace(site, carried=set(episodes)),
        data,
        document=document,
        figures=_figures(audit),
        worst=_without_script(audit.findings) if len(audit.findings) else None,
    )


def episode_page(
    audit: Audit | Sequence[Audit],
    episode: str,
    events: RedactedEvents,
    site: Site,
    *,
    finding: str | None = None,
    waiting: Sequence[str] = (),
    actions: Sequence[Mapping[str, Any]] = (),
    withdrawn: pl.DataFrame | None = None,
    false_alarms: Sequence[str] = (),
    back: Link | None = None,
) -> str:
    """Render the sidecar's page for one episode.

    - `audit` is the episode's audit, or a list with each policy's, so that a finding has its own policy's rule.
    - `finding` is the id that the link names.
    - `waiting` and `false_alarms` are the ids of the findings that have not settled, and that were triaged so.
    - `withdrawn` is `read_findings(database, states=["withdrawn"], episode=[episode])`, less what is not the reader's.
    - `actions` come from `live.actions_on`, and say what the triggers did.
    - `back` leads to the list that the reader came from. Links within the page keep the rest of its address.
    """
    audits = [audit] if isinstance(audit, Audit) else audit
    gone = (
        [] if withdrawn is None else withdrawn.filter(pl.col("id") == (finding or "")).select(_OF_WITHDRAWN).to_dicts()
    )
    live = {"episode": episode, "finding": finding, "waiting": waiting, "actions": actions}
    live |= {"withdrawn": gone, "false_alarms": false_alarms, "false_alarm_advice": FALSE_ALARM}
    data = _data([(each, each.findings) for each in audits], events, is_live=True, **live)
    worst = _without_script(in_order(each.findings for each in audits))
    return render("episode.html", f"Episode {episode}", site, data, worst=worst, back=back)


def _period(audit: Audit) -> dict[str, int | None]:
    """Return the times, in milliseconds, that the chart must begin and end at, and those of the traffic."""
    since, until = audit.scope.since, audit.scope.until
    if until is None and (since is not None or isinstance(audit.members[0], StoredAudit)):
        until = time.time_ns()
    timed = audit.episodes.select(pl.col("start", "end").dt.epoch("ns")).filter(~is_made_up(pl.col("start")))
    first, last = timed.select(pl.col("start").min(), pl.col("end").max()).row(0)
    times = {"since": since, "until": until, "first": first, "last": last}
    return {name: None if each is None else each // 10**6 for name, each in times.items()}


def _without_script(findings: pl.DataFrame) -> Section:
    return incidents_section(findings, most=_MOST_INCIDENTS_WITHOUT_SCRIPT)


def _figures(audit: Audit) -> list[Figure]:
    summary = audit.summary

    def findings(name: str, verdict: Tone, number: int) -> Figure:
        episodes = audit.findings.filter(verdict=verdict)["episode"].n_unique()
        value = Toned(verdict, f"{number:,}") if number else 0
        return Figure(name, value, f"in {counted(episodes, 'episode')}" if number else "")

    return [
        findings("Violations", "violation", summary.violations),
        findings("Unverifiable", "unverifiable", summary.unverifiable),
        findings("Near misses", "near_miss", summary.near_misses),
        Figure("Episodes", summary.episodes),
        Figure("Calls", summary.calls),
        Figure("Rules", len(audit.policy.rules)),
    ]


def _linked(sections: Sequence[Section]) -> list[str]:
    cells = (cell for section in sections for cell in section.cells())
    return list(dict.fromkeys(cell.episode for cell in cells if isinstance(cell, EpisodeLink)))


def _in_turn(findings: pl.DataFrame) -> list[str]:
    """Order the episodes by taking one from each rule in turn, so that a noisy rule does not crowd out the rest."""
    incidents = findings.select("rule", "episode").unique(maintain_order=True)
    return incidents.sort(pl.int_range(pl.len()).over("rule"), maintain_order=True)["episode"].to_list()


def _within_budget(audit: Audit, episodes: list[str]) -> list[str]:
    """Return the first episodes whose timelines together are small enough for one file."""
    wanted = pl.DataFrame({"episode": episodes}, schema={"episode": pl.String})
    sized = wanted.join(audit.episodes, on="episode", how="left", maintain_order="left")
    size = (pl.col("calls") + pl.col("model_calls")).fill_null(1)
    return sized.filter(size.cum_sum() - size < _MOST_EVENTS)["episode"].to_list()


def _data(
    found: Sequence[tuple[Audit, pl.DataFrame]], events: RedactedEvents | None, *, is_live: bool, **more: Any
) -> dict[str, bytes]:
    """Return the JSON that the page's script reads: the report, and the redacted timelines in bundles.

    `found` has each policy's audit, with those of its findings that the page shows.
    """
    policies = [audit.policy for audit, _ in found]
    findings = _with_rules(found)
    data: dict[str, bytes] = {}
    bundles: list[list[str]] = []
    remaining = iter(()) if events is None else timelines(events, findings, *policies)
    while bundle := list(islice(remaining, _TIMELINES_A_BUNDLE)):
        data[f"timelines-{len(bundles)}"] = msgspec.json.encode(bundle)
        bundles.append([timeline["episode"] for timeline in bundle])
    rules = [
        {
            "description": rule.description,
            "demand": english.read_back(rule),
            "runbook": rule.runbook,
            "needs_approval": rule.declared.asks_a_person,
        }
        for policy in policies
        for rule in policy.rules
    ]
    report = {
        "rules": rules,
        "findings": _columns(findings),
        "bundles": bundles,
        "is_live": is_live,
        "names_policies": len(policies) > 1,
        "why_no_timeline": _NO_EVENTS if is_live else _NO_TIMELINE,
        **{name: [] for name in ("waiting", "actions", "withdrawn", "false_alarms")},
    }
    return {"report": msgspec.json.encode(report | shown_data(more)), **data}


def _with_rules(found: Sequence[tuple[Audit, pl.DataFrame]]) -> pl.DataFrame:
    """Return all the findings, worst first, with their advice and with their rule's place among all the rules.

    Two policies may use one id for different rules, and a store keeps the findings of a policy that is gone.
    """
    tables, first = [], 0
    for audit, findings in found:
        places = {rule.id: at for at, rule in enumerate(audit.policy.rules, first)}
        is_own = (pl.col("policy") == audit.policy.name).fill_null(True) | (not isinstance(audit, StoredAudit))
        place = pl.col("rule").replace_strict(places, default=None, return_dtype=pl.Int64)
        tables.append(with_advice(findings, audit).with_columns(rule_no=pl.when(is_own).then(place)))
        first += len(places)
    return worst_first(in_order(tables)) if any(map(len, tables)) else tables[0]


def _columns(findings: pl.DataFrame) -> msgspec.Raw:
    columns = findings.select(
        *_FINDING_FIELDS,
        *("policy", "rule_no", "advice"),
        time=pl.when(~is_made_up(pl.col("time").dt.epoch("ns"))).then(pl.col("time").dt.epoch("ms")),
        evidence=pl.col("evidence").list.eval(pl.element().struct.field("text")),
    )
    return msgspec.Raw(shown_table(columns).select(pl.struct(pl.all().implode()).struct.json_encode()).item())
