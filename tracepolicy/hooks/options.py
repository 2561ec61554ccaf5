"""These are the settings of a hook, which are also its command line."""

from dataclasses import dataclass
from pathlib import Path
from urllib.parse import SplitResult

from tracepolicy.model.attributes import ENVIRONMENT, SERVICE
from tracepolicy.support.addresses import http_parts

DECIDE_ROUTE = "/api/v1/decide"
# Together they stay under 60 s, after which Gemini CLI gives up on a hook that names no time-out, and runs the call.
TIMEOUT, WAIT = 10.0, 40.0


@dataclass(frozen=True)
class HookOptions:
    """What a hook asks, and how long it may take. Times are in seconds."""

    policy: str
    timeout: float = TIMEOUT
    wait: float = WAIT
    fail_open: bool = False
    send_token_file: Path | None = None
    service: str | None = None
    environment: str | None = None
    user: str | None = None

    @property
    def resource(self) -> dict[str, str]:
        """The resource attributes that were given, which win over those that the hook finds."""
        named = {SERVICE: self.service, ENVIRONMENT: self.environment}
        return {key: value for key, value in named.items() if value}

    def words(self) -> list[str]:
        """Return the options that give these settings."""
        words = []
        for name, value in vars(self).items():
            if value != getattr(HookOptions, name, None):
                text = f"{value:g}" if isinstance(value, float) else str(value)
                words += [f"--{name.replace('_', '-')}", *([] if value is True else [text])]
        return words


def split_url(url: str) -> SplitResult:
    """Return the parts of a sidecar's address. Raises `ValueError`, whose text does not quote it."""
    parts = http_parts(url)
    if not parts or not (url.isascii() and url.isprintable()) or " " in url:
        raise ValueError("give the URL of a running `tracepolicy serve`, such as http://127.0.0.1:9464")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError("the URL may have no login, query or fragment; a token goes in TRACEPOLICY_SEND_TOKEN")
    return parts
