"""This module reads MLflow's trace JSON, in schema versions 2 and 3.

Its spans are flat ones. The session and the user are kept beside them, in the trace's metadata.
"""

import json
from collections.abc import Iterator
from functools import partial

from tracepolicy.spans.formats import flat, loose

_ATTRIBUTES = {"mlflow.trace.session": "session.id", "mlflow.trace.user": "user.id"}


def claims(document: loose.Json) -> bool:
    data = document.get("data")
    if isinstance(document.get("info"), dict) and isinstance(data, dict):
        return isinstance(data.get("spans"), list)
    return "trace_metadata" in document and isinstance(document.get("spans"), list)  # a row of `search_traces`


def conversions(document: loose.Json) -> Iterator[loose.Conversion]:
    metadata = loose.as_object(loose.first(document.get("info", document), "trace_metadata", "request_metadata"))
    # MLflow encodes every attribute as JSON.
    defaults = {
        name: json.dumps(metadata[key], ensure_ascii=False) for key, name in _ATTRIBUTES.items() if metadata.get(key)
    }
    for span in document.get("data", document)["spans"]:
        yield partial(flat.convert, span, defaults)
