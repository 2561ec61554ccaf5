"""This exporter posts to a Slack incoming webhook. Text from a trace goes only where Slack reads no markup."""

from typing import Any, ClassVar

from tracepolicy.model.decisions import Decision, State
from tracepolicy_exporters import content
from tracepolicy_exporters.http import HttpNotifier, Url

_LONGEST_SECTION = 3000
_HEADINGS = {"acknowledged": "Acknowledged", "resolved": "Resolved", "acted": "Action", "test": "Test"}


class Slack(HttpNotifier):
    interval: ClassVar[float] = 1

    url: Url

    def takes(self, state: State) -> bool:
        return state == "acknowledged" or super().takes(state)

    def send(self, decision: Decision, now_ns: int) -> None:
        message = {
            "text": _escaped(content.title(decision, 700)),  # escaping makes it up to five times as long
            "mrkdwn": False,
            "unfurl_links": False,
            "blocks": _blocks(decision),
        }
        self.post_json(self.url.get_secret_value(), message).succeeded()


def _blocks(decision: Decision) -> list[dict[str, Any]]:
    heading = f"{_HEADINGS.get(decision.state, decision.severity.capitalize())}: {decision.trigger}"
    if asked := decision.approval:
        heading = "Approval needed" if asked.status == "pending" else f"Request {asked.status}"
    blocks = [{"type": "header", "text": _plain(heading, 150)}, _section(content.line(decision.summary))]
    if decision.by:
        blocks.append(_section(content.line(" ".join([f"By {decision.by}.", *decision.notes]))))
    if where := content.where(decision) | content.whose(decision):
        blocks.append({"type": "section", "fields": [_plain(f"{key}: {value}", 2000) for key, value in where.items()]})
    if decision.state not in ("acknowledged", "resolved") and (evidence := content.evidence(decision)):
        blocks.append(_section("\n".join(evidence)))
    if decision.runbook and not content.is_url(decision.runbook):
        blocks.append(_section(f"Runbook: {decision.runbook}"))
    named = {
        "Open the request" if decision.approval else "Open the episode": decision.link,
        "Runbook": decision.runbook,
    }
    links = [
        f"<{_escaped(url).replace('|', '%7C')}|{text}>" for text, url in named.items() if url and content.is_url(url)
    ]
    if 0 < len(text := "  ".join(links)) <= _LONGEST_SECTION:
        blocks.append({"type": "section", "text": {"type": "mrkdwn", "text": text, "verbatim": True}})
    return blocks


def _section(text: str) -> dict[str, Any]:
    return {"type": "section", "text": _plain(text, _LONGEST_SECTION)}


def _plain(text: str, most: int) -> dict[str, Any]:
    return {"type": "plain_text", "text": text if len(text) <= most else text[: most - 1] + "…", "emoji": False}


def _escaped(text: str) -> str:
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
