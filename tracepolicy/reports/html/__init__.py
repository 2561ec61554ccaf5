"""This package makes HTML pages that carry their own style, script and data, for files and for the sidecar."""

from tracepolicy.reports.html.pages import audit_page, document_page, episode_page, sign_in_page
from tracepolicy.reports.html.rendering import Link, Site, content_policy

__all__ = ["Link", "Site", "audit_page", "content_policy", "document_page", "episode_page", "sign_in_page"]
