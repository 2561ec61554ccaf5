"""This module reads arguments as a Python tracing decorator records them, in `args` and `kwargs`."""

from tracepolicy.events.dialects.base import CallContext
from tracepolicy.events.transcripts.turns import as_arguments
from tracepolicy.model.content import Content, canonical


def keyword_arguments(content: Content, _: CallContext) -> Content:
    """Unwrap `kwargs`. A decorator does not name positional values, so with any of those the arguments are unknown."""
    value = content.value
    if content.state == "known" and isinstance(value, dict) and value.keys() == {"args", "kwargs"}:
        return Content("unparsed", canonical(value)) if value["args"] else as_arguments(value["kwargs"])
    return content
