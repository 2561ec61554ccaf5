"""This module keeps a target's secrets out of what is logged or stored of its deliveries."""

import re

from tracepolicy_exporters import Exporter

from tracepolicy.model.text import printable

_SHORTEST_SECRET = 6
_LONGEST_DETAIL = 500


def without_secrets(text: str, target: Exporter) -> str:
    """Mask the target's secrets in what it, or the other side, says about a failure."""
    secrets = set(target.secrets())
    # A URL's secret is in its path, query or login; a header's follows a word such as Bearer.
    parts = {part for each in secrets for part in re.split(r"[/?&=:@ ]", re.sub(r"^\w+://[^/@]*(/|$)", "", each))}
    hosts = {re.sub(r"^\w+://([^/@]*@)?([^/?:]*).*", r"\2", each) for each in secrets if "://" in each}
    # A tenant called 1 must not turn a 401 into 40***.
    hidden = {each for each in secrets | (parts - hosts) if len(each) >= _SHORTEST_SECRET}
    for secret in sorted(hidden, key=len, reverse=True):
        text = text.replace(secret, "***")
    return text


def safe_to_store(detail: str, target: Exporter) -> str:
    """Return what a target says of a delivery as one short line, without its secrets."""
    return printable(without_secrets(detail, target))[:_LONGEST_DETAIL]
