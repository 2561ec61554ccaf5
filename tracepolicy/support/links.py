"""Addresses of the sidecar's pages. They stand in alerts that were sent long ago, so they never change."""

from urllib.parse import quote, urlencode

PAGES = "/ui/"


def episode_link(episode: str, finding: str | None = None) -> str:
    """Relative to any page. The id is in the query, since in a path `..` or `a/b` would mean something."""
    return "episode?" + urlencode({"id": episode} | ({"finding": finding} if finding else {}), quote_via=quote)


def episode_url(base: str, episode: str, finding: str | None = None) -> str:
    """`base` is where people reach the sidecar. With a finding's id, the link outlives a change of episode."""
    return base.rstrip("/") + PAGES + episode_link(episode, finding)
