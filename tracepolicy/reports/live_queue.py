"""This module draws a review queue from what a sidecar has judged, as a sheet and as a web page."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from tracepolicy.auditing.audit import Audit
from tracepolicy.evidence.review.labels import LABEL
from tracepolicy.evidence.review.sampling import Quota, draw_queue, items
from tracepolicy.model.text import counted
from tracepolicy.reports.document import Block, Document, EpisodeLink, Item, Section, Toned
from tracepolicy.reports.sets import policies_in_words

_MOST_QUEUED = 200
_SHEET = ("item", LABEL, "note", "reason", "rule", "verdict", "severity", "message", "episode", "finding")
_HOW_TO_LABEL = (
    f"To label the queue, download it and write yes, no or unsure under {LABEL}. "
    "Then run: tracepolicy review --policy POLICY --labels queue.csv DATA"
)


def queue_sheet(audit: Audit | Sequence[Audit]) -> pl.DataFrame:
    """Draw a review queue from what the sidecar has judged. `audit` is one policy's, or a list with each policy's.

    The store does not know workflows or task scores, so the draw is by service, and holds no disagreements.
    """
    audits = [audit] if isinstance(audit, Audit) else audit
    if (episodes := _episodes(audits)).is_empty():
        return pl.DataFrame(schema=dict.fromkeys(_SHEET, pl.String))
    drawn = draw_queue(items(episodes, pl.concat(each.findings for each in audits)), Quota())
    return drawn.with_columns(pl.lit(None, pl.String).alias(name) for name in (LABEL, "note")).select(_SHEET)


def _episodes(audits: Sequence[Audit]) -> pl.DataFrame:
    """Return each episode once, though several policies may have judged it."""
    none = pl.DataFrame(schema=dict.fromkeys(("episode", "workflow"), pl.String))
    judged = pl.concat([none, *(each.episodes.select("episode", workflow="service") for each in audits)])
    return judged.unique("episode", keep="first", maintain_order=True)


def queue_document(audit: Audit | Sequence[Audit]) -> Document:
    """Return the report of the queue that `queue_sheet` draws from the same audit or audits."""
    audits = [audit] if isinstance(audit, Audit) else audit
    queue, title = queue_sheet(audits), f"Review of {policies_in_words([each.policy for each in audits])}"
    if queue.is_empty():
        return Document(title, Toned("faint", "EMPTY"), "no episode was judged in this period")
    shown = list(map(_queued, queue.head(_MOST_QUEUED).iter_rows(named=True)))
    blocks: list[Block] = [Toned("faint", _HOW_TO_LABEL), shown]
    if len(shown) < len(queue):
        blocks.append(Toned("faint", f"The download has {len(queue) - len(shown):,} more."))
    episodes = f"{queue['episode'].n_unique():,} of {counted(len(_episodes(audits)), 'episode')}"
    headline = f"{counted(len(queue), 'item')} to label, from {episodes}"
    return Document(title, Toned("strong", "DRAWN"), headline, [Section("Queue", blocks)])


def _queued(row: dict[str, Any]) -> Item:
    found = (
        [Toned(row["verdict"], f"{row['verdict'].replace('_', ' ')}: {row['rule']}"), row["message"]]
        if row["rule"]
        else ["no finding"]
    )
    return Item(EpisodeLink(row["episode"], row["finding"]), found)
