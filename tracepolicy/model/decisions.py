"""These types are what triggers decide, as exporters receive it. Any text in them may come from a trace."""

from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

State = Literal[
    "firing",  # a page opens
    "updated",  # more findings join an open page
    "acknowledged",  # a person has taken the page on
    "resolved",  # the findings were withdrawn, resolved or false alarms, or the drift is gone
    "late",  # findings too old to page
    "acted",  # a target changed something because of a page, or failed to
    "test",
]
APPROVAL_TRIGGER = "approval"  # what stands for the trigger in a page that the inbox opened


@dataclass(frozen=True)
class Release:
    """One version of one service in one environment, as its spans name it."""

    service: str | None = None
    service_version: str | None = None
    environment: str | None = None

    def __str__(self) -> str:
        name = " ".join(filter(None, (self.service or "an unnamed service", self.service_version)))
        return f"{name} in {self.environment}" if self.environment else name


@dataclass(frozen=True)
class Finding:
    """One rule's verdict on one event, as a notification carries it."""

    id: str
    rule: str
    verdict: str
    severity: str
    message: str
    episode: str
    trace_id: str | None  # an event that is known only from a log record may have none
    span_id: str | None
    time_ns: int  # when its event ended
    tool: str | None = None
    scope: str | None = None
    model: str | None = None
    release: Release = Release()
    evidence: tuple[str, ...] = ()
    incomplete: bool = False
    inferred: bool = False  # its call is known only from a model's messages
    policy: str | None = None
    policy_digest: str | None = None
    user: str | None = None
    tenant: str | None = None
    agent: str | None = None
    tags: tuple[str, ...] = ()  # its rule's
    evaluated: bool = False  # it rests on an evaluation, which is an opinion
    owasp: tuple[str, ...] = ()  # its rule's

    @property
    def is_certain(self) -> bool:
        """Whether the finding rests on complete evidence. Only such a finding may cause a rollback or other change."""
        return not (self.incomplete or self.inferred or self.evaluated or self.verdict == "unverifiable")

    def as_data(self) -> dict[str, Any]:
        """Return the finding as JSON data."""
        own = {name: value for name, value in asdict(self).items() if name not in ("release", "time_ns")}
        return {**own, **asdict(self.release), "time": rfc3339(self.time_ns)}


@dataclass(frozen=True)
class Drift:
    """One way in which traffic differs from the tested release. `key` stays the same for as long as it does."""

    key: str
    kind: str
    message: str
    service: str | None = None
    service_version: str | None = None
    environment: str | None = None


@dataclass(frozen=True)
class WaitingCall:
    """The request for approval that a page is about."""

    id: str
    status: str  # `pending` as the page opens, and then how the request ended
    expires_at: str


@dataclass(frozen=True)
class Decision:
    """One notification from a trigger: a page opens, gains findings or resolves, or a target acted on it."""

    id: str  # the same on every attempt to deliver it
    page: str  # shared by every decision about one page
    trigger: str
    state: State
    time_ns: int
    summary: str
    severity: str
    targets: tuple[str, ...] = ()
    # What the page's findings have in common: rule, service, service_version, environment. Fixed when it opens.
    where: dict[str, str] = field(default_factory=dict)
    findings: tuple[Finding, ...] = ()  # at most 20; the rest follow in updates
    episodes: int = 0
    notes: tuple[str, ...] = ()
    # The releases whose own certain findings meet the trigger. Nothing else may be changed.
    blames: tuple[Release, ...] = ()
    runbook: str | None = None
    link: str | None = None
    policy: str | None = None  # the name of the trigger's policy
    by: str | None = None  # the person who acknowledged or resolved the page
    approval: WaitingCall | None = None  # set if the page asks for an approval, and has no findings

    def as_data(self) -> dict[str, Any]:
        """Return the decision as JSON data, the same in webhooks, files, the store and reports."""
        own = {name: value for name, value in asdict(self).items() if name != "time_ns"}
        if not self.approval:
            del own["approval"]
        return own | {"time": rfc3339(self.time_ns), "findings": [finding.as_data() for finding in self.findings]}


def rfc3339(time_ns: int) -> str:
    """Return a time as RFC 3339 text in UTC, to the millisecond."""
    moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=time_ns // 1000)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
