"""This module fills the HTML templates.

Two things each keep a trace's text from running or loading anything: escaping, and the content security policy.
"""

import base64
import gzip
import hashlib
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode

from markupsafe import Markup

from tracepolicy.model.made_up_times import MADE_UP_TIMES
from tracepolicy.redaction.output import shown
from tracepolicy.reports.document import EpisodeLink, Table, Toned, text_of
from tracepolicy.reports.html.filters import FILTERS
from tracepolicy.scan.detectors import hide
from tracepolicy.support.links import episode_link

if TYPE_CHECKING:
    import jinja2

_FOLDER = Path(__file__).parent
_SCRIPTS = ("dom.js", "data.js", "charts.js", "incidents.js", "timeline.js", "episode.js", "main.js", "triage.js")


@dataclass(frozen=True)
class Link:
    text: str
    href: str
    is_current: bool = False


@dataclass(frozen=True)
class Site:
    """The navigation around a page. A file has no other pages, and can link only to the episodes that it carries."""

    pages: Sequence[Link] = ()
    choices: Sequence[Link] = ()  # the periods that the page can show
    download: Link | None = None
    notice: str = ""
    can_sign_out: bool = False
    carried: Collection[str] = ()
    who: str = ""  # the name under which the reader acts
    toolbar: Markup = field(default_factory=Markup)  # the sidecar's links and forms above the page's content
    panel: Markup = field(default_factory=Markup)  # the sidecar's forms for the page, which stand below its content

    def link_to(self, link: EpisodeLink) -> str | None:
        if self.pages:
            return episode_link(link.episode, link.finding)
        place = {"episode": hide(link.episode)} | ({"finding": link.finding} if link.finding else {})
        return f"#{urlencode(place)}" if link.episode in self.carried else None


@cache
def _static(*names: str) -> Markup:
    return Markup("\n".join((_FOLDER / "static" / name).read_text(encoding="utf-8") for name in names))


@cache
def content_policy() -> str:
    """Return the content security policy: nothing loads, only our script and style run, and no text becomes markup."""
    script, style, console = (
        base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
        for text in (_static(*_SCRIPTS), _static("page.css"), _static("console.css"))
    )
    return (
        f"default-src 'none'; script-src 'sha256-{script}'; style-src 'sha256-{style}' 'sha256-{console}'; "
        "img-src data:; base-uri 'none'; form-action 'self'; require-trusted-types-for 'script'"
    )


@cache
def _environment() -> "jinja2.Environment":
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: shown(value) if type(value) is str else value,
    )
    environment.filters |= {
        "text_of": text_of,
        **FILTERS,
        "anchor": lambda title: re.sub("[^a-z0-9]+", "-", f"on {hide(title).lower()}"),
    }
    kinds = {"toned": Toned, "episode_link": EpisodeLink, "table": Table, "items": list}
    environment.tests |= {name: lambda value, kind=kind: isinstance(value, kind) for name, kind in kinds.items()}
    environment.tests["made_up"] = lambda nanoseconds: nanoseconds in MADE_UP_TIMES
    return environment


def fragment(template: str, **values: Any) -> Markup:
    """Fill a template that is a part of a page."""
    return Markup(_environment().get_template(template).render(**values).strip())


def render(template: str, title: str, site: Site, data: Mapping[str, bytes] | None = None, **values: Any) -> str:
    """Fill a template. `data` is JSON for the page's script.

    It is gzipped and base64-encoded, which makes it a tenth of the size and leaves no `<` to end its element.
    """
    packed = {
        name: Markup(base64.b64encode(gzip.compress(text, 4, mtime=0)).decode()) for name, text in (data or {}).items()
    }
    return (
        _environment()
        .get_template(template)
        .render(
            title=title,
            site=site,
            data=packed,
            style=_static("page.css"),
            console_style=_static("console.css") if site.pages else None,
            script=_static(*_SCRIPTS),
            content_policy=content_policy(),
            version=version("tracepolicy"),
            **values,
        )
    )
