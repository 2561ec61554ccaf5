"""This exporter sends alerts to Alertmanager's API v2, and repeats them, since it holds them only in memory."""

import re
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any

from pydantic import AfterValidator, SecretStr

from tracepolicy.model.decisions import Decision, State, rfc3339
from tracepolicy.support.durations import SECOND
from tracepolicy_exporters import content
from tracepolicy_exporters.base import Duration, Retry
from tracepolicy_exporters.http import HttpNotifier, Url, joined, one_or_more

_RESEND_SECONDS = 60
_SHORTEST_ALERT = 300 * SECOND  # far longer than the usual `group_wait`, which an alert must outlive


def _label_names(labels: dict[str, str]) -> dict[str, str]:
    if not all(re.fullmatch(r"(?!__)[a-zA-Z_]\w*", name, re.ASCII) for name in labels):
        raise ValueError("labels whose names have only letters, digits and _")
    return labels


def _inert(text: str) -> str:
    """Replace each `<` that could start chat markup.

    Alertmanager's templates pass text to chat tools as it is, where `<!channel>` and `<url|label>` would act.
    """
    return re.sub(r"<(?=[^\s=\d])", "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}", text)


class Alertmanager(HttpNotifier):
    url: Annotated[tuple[Url, ...], one_or_more]  # every replica
    labels: Annotated[dict[str, str], AfterValidator(_label_names)] = {}  # noqa: RUF012 (pydantic copies defaults)
    lasts: Duration = 3600 * SECOND

    def takes(self, state: State) -> bool:
        return state in ("firing", "resolved")

    def send(self, decision: Decision, now_ns: int) -> None:
        """Post to every replica. One is enough to notify, and the others get the alert when it is repeated."""
        alerts = [self._alert(decision, now_ns)]

        def post(url: SecretStr) -> None:
            self.post_json(joined(url, "/api/v2/alerts"), alerts).succeeded()

        with ThreadPoolExecutor(len(self.url)) as pool:
            errors = [error for sent in [pool.submit(post, url) for url in self.url] if (error := sent.exception())]
        if len(errors) == len(self.url):
            raise next((error for error in errors if isinstance(error, Retry)), errors[0])

    def again_in(self, decision: Decision, now_ns: int) -> float | None:
        until = decision.time_ns + (self.lasts - _SHORTEST_ALERT if decision.state == "firing" else _SHORTEST_ALERT)
        return _RESEND_SECONDS if now_ns + _RESEND_SECONDS * SECOND < until else None

    def _alert(self, decision: Decision, now_ns: int) -> dict[str, Any]:
        # An alert that has already ended notifies nobody, so after an outage the end moves on.
        ends = max(decision.time_ns + (self.lasts if decision.state == "firing" else 0), now_ns + _SHORTEST_ALERT)
        name = "TracepolicyApproval" if decision.approval else "TracepolicyTrigger"
        labels = {"alertname": name, "severity": decision.severity, **content.where(decision)}
        labels |= {"policy": content.line(decision.policy, 200)} if decision.policy else {}
        annotations = {"summary": content.line(decision.summary), "description": "\n".join(content.evidence(decision))}
        annotations |= content.whose(decision)
        if decision.runbook:
            annotations["runbook_url" if content.is_url(decision.runbook) else "runbook"] = decision.runbook
        return {
            # The same labels notify only once, so each page has its own.
            "labels": {name: _inert(value) for name, value in labels.items()}
            | self.labels
            | {"trigger": decision.trigger, "page": decision.page},
            "annotations": {name: _inert(value) for name, value in annotations.items()},
            "startsAt": rfc3339(decision.time_ns),
            "endsAt": rfc3339(decision.time_ns if decision.state == "resolved" else ends),
            **({"generatorURL": decision.link} if decision.link else {}),
        }
