"""This module builds links to the sidecar's pages. Old alerts hold them, so their form must never change."""

from urllib.parse import quote, urlencode

PAGES = "/ui/"


def episode_link(episode: str, finding: str | None = None) -> str:
    """Return a link that is relative to any page. The id is in the query, since a path would misread `..` or `a/b`."""
    return "episode?" + urlencode({"id": episode} | ({"finding": finding} if finding else {}), quote_via=quote)


def episode_url(base: str, episode: str, finding: str | None = None) -> str:
    """Return a whole URL under `base`, where people reach the sidecar.

    With a finding's id, the link still works after a late span has moved the finding to another episode.
    """
    return base.rstrip("/") + PAGES + episode_link(episode, finding)


def approval_url(base: str, request: str) -> str:
    """Return the whole URL of the page on which a person answers a request for approval."""
    return f"{base.rstrip('/')}{PAGES}approval?{urlencode({'id': request})}"
