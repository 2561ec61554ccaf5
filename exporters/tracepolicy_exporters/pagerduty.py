"""This exporter sends PagerDuty an alert for each page, and a change event for what was done about it."""

from typing import Any, ClassVar

from pydantic import SecretStr

from tracepolicy.model.decisions import Decision, State, rfc3339
from tracepolicy_exporters import content
from tracepolicy_exporters.http import HttpNotifier, Url

_SEVERITIES = {"critical": "critical", "high": "error", "medium": "warning", "low": "info"}
_ACTIONS = {"acknowledged": "acknowledge", "resolved": "resolve"}


class PagerDuty(HttpNotifier):
    interval: ClassVar[float] = 0.5  # it takes about 120 events a minute for each key

    routing_key: SecretStr
    url: Url = SecretStr("https://events.pagerduty.com")

    def takes(self, state: State) -> bool:
        return state == "acknowledged" or super().takes(state)

    def send(self, decision: Decision, now_ns: int) -> None:
        base = self.url.get_secret_value().rstrip("/").removesuffix("/v2/enqueue")
        path = "/v2/change/enqueue" if decision.state == "acted" else "/v2/enqueue"
        self.post_json(
            base + path, {"routing_key": self.routing_key.get_secret_value(), **_event(decision)}
        ).succeeded()


def _event(decision: Decision) -> dict[str, Any]:
    if action := _ACTIONS.get(decision.state):
        return {"event_action": action, "dedup_key": decision.page}
    where = content.where(decision)
    details = where | content.whose(decision) | {"trigger": decision.trigger, "evidence": content.evidence(decision)}
    payload = {
        "summary": content.title(decision, 1024),
        "source": where.get("service", "tracepolicy"),
        "timestamp": rfc3339(decision.time_ns),
        "custom_details": details | ({"runbook": decision.runbook} if decision.runbook else {}),
    }
    named = {"Request for approval" if decision.approval else "Episode": decision.link, "Runbook": decision.runbook}
    links = [{"href": href, "text": text} for text, href in named.items() if content.is_url(href)]
    if decision.state == "acted":
        return {"payload": payload, "links": links}
    payload |= {"severity": _SEVERITIES[decision.severity], "class": decision.trigger}
    # With the key, a retry joins the alert that it may already have opened.
    return {
        "event_action": "trigger",
        "dedup_key": decision.page,
        "payload": payload,
        "links": links,
        "client": "tracepolicy",
    }
