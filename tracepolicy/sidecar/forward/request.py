"""This module prepares a request for forwarding: as protobuf, redacted as the store is, and otherwise unchanged."""

import base64
import json
import re
from collections.abc import Sequence
from itertools import chain
from typing import Any

import msgspec
from google.protobuf import json_format

from tracepolicy.redaction.otlp import redact_message
from tracepolicy.redaction.storage import StorageRedactor
from tracepolicy.spans.pieces import JsonPiece, ProtoPiece
from tracepolicy.store.forwards import MESSAGES, record_lists

_IDS = ("traceId", "spanId", "parentSpanId", "trace_id", "span_id", "parent_span_id")
_ID_BYTES = {"trace_id": 16, "span_id": 8, "parent_span_id": 8}
_HEX_ID = re.compile("(?:[0-9a-fA-F]{16}){1,2}")
_KINDS = ("arrayValue", "kvlistValue", "doubleValue", "stringValue", "intValue", "boolValue", "bytesValue")


def relayed(record: str, body: bytes, pieces: Sequence[ProtoPiece | JsonPiece], redactor: StorageRedactor) -> bytes:
    """Return the protobuf to forward for a request's `body`, or no bytes if it holds no records.

    `record` is `span` or `log`, and `pieces` is what our reader made of the body.
    """
    request = MESSAGES[record]()
    if documents := [piece for piece in pieces if isinstance(piece, JsonPiece)]:
        try:
            json_format.ParseDict(json.loads(body, object_hook=_with_base64_ids), request, ignore_unknown_fields=True)
        except (ValueError, TypeError, json_format.ParseError):
            request.Clear()
        # What is not plain OTLP/JSON is forwarded as far as it was understood.
        for piece in () if any(record_lists(request)) else documents:
            understood = json.loads(msgspec.json.encode(piece.request), object_hook=_fit_for_protobuf)
            request.MergeFrom(json_format.ParseDict(understood, MESSAGES[record](), ignore_unknown_fields=True))
    elif pieces:
        request.ParseFromString(body)
    if not any(record_lists(request)):
        return b""
    _clear_malformed_ids(request)
    redact_message(request, redactor)
    return bytes(request.SerializeToString())


def _with_base64_ids(fields: dict[str, Any]) -> dict[str, Any]:
    """Respell the ids of an object, which are hex in OTLP/JSON and base64 for protobuf's JSON parser."""
    for name in _IDS:
        if isinstance(value := fields.get(name), str) and _HEX_ID.fullmatch(value):
            fields[name] = base64.b64encode(bytes.fromhex(value)).decode()
    return fields


def _fit_for_protobuf(fields: dict[str, Any]) -> dict[str, Any]:
    """Rewrite the ids and values that our reader takes and protobuf does not, so that none costs its whole request."""
    if "stringValue" in fields:
        kind = next((kind for kind in _KINDS if fields[kind] is not None), None)
        if kind == "bytesValue" or (kind == "intValue" and not -(2**63) <= fields[kind] < 2**63):
            return {"stringValue": str(fields[kind])}
        return {kind: fields[kind]} if kind else {}
    malformed = {name: "AA==" for name in _IDS if fields.get(name) and not _HEX_ID.fullmatch(fields[name])}
    return _with_base64_ids(fields) | malformed


def _clear_malformed_ids(request: Any) -> None:
    """Clear all the ids of a record or link that has one of the wrong length.

    Other receivers refuse a whole request for one such id. With no ids, the span is still invalid, but fails alone.
    """
    for record in chain.from_iterable(record_lists(request)):
        for each in (record, *getattr(record, "links", ())):
            if any(len(getattr(each, name, b"")) not in (0, size) for name, size in _ID_BYTES.items()):
                for name in _ID_BYTES.keys() & each.DESCRIPTOR.fields_by_name.keys():
                    each.ClearField(name)
