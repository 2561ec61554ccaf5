"""These functions check the URLs and the hosts that people configure."""

import ipaddress
from urllib.parse import SplitResult, urlsplit


def http_parts(url: str) -> SplitResult | None:
    """Return the parts of an http or https URL that has a host and a usable port, or else None."""
    try:
        parts = urlsplit(url)
        return parts if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 else None
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    """Tell whether a host is this machine, without looking its name up."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
