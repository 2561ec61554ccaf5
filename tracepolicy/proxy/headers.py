"""This module checks and rewrites the HTTP headers that mirror parts of an MCP message."""

import base64
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from multidict import CIMultiDict, MultiMapping

from tracepolicy.proxy.messages import CALL, HEADER_MISMATCH, VERSION, BadMessage, Json, RpcMessage, object_at

SESSION, METHOD, NAME, PROTOCOL = "Mcp-Session-Id", "Mcp-Method", "Mcp-Name", "MCP-Protocol-Version"
_PARAM = "mcp-param-"
_ENCODED = re.compile(r"=\?base64\?(.*)\?=")
_TOKEN = re.compile(r"[!#$%&'*+\-.^_`|~0-9A-Za-z]+")
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")


def check(headers: MultiMapping[str], message: RpcMessage) -> None:
    """Raise `BadMessage` if a header contradicts the body, since the server or a gateway may go by the header."""
    for name in headers:
        if name.lower().startswith("mcp-") and len(headers.getall(name)) > 1:
            raise BadMessage(HEADER_MISMATCH, f"the header {name} is given twice", message.id)
        if name.lower().startswith(("mcp_", "mcp-param_")):  # behind CGI or WSGI, an underscore is a hyphen
            raise BadMessage(HEADER_MISMATCH, f"the header {name} is not spelled as in MCP", message.id)
    mirrored = {METHOD: message.method}
    if message.method == CALL:
        mirrored[NAME] = message.params["name"]
        if message.is_stateless:
            mirrored[PROTOCOL] = message.meta[VERSION]
    for name, value in mirrored.items():
        _compare(headers, name, value, message)


def has_arguments(headers: MultiMapping[str]) -> bool:
    return any(name.lower().startswith(_PARAM) for name in headers)


def check_arguments(headers: MultiMapping[str], call: RpcMessage, definition: Json | None) -> None:
    """Raise `BadMessage` if a header differs from the argument that the tool's definition has it mirror."""
    for name, value in _mirrored(object_at(definition, "inputSchema"), call.arguments):
        _compare(headers, name, value, call)


def with_arguments(headers: MultiMapping[str], call: RpcMessage, definition: Json | None) -> CIMultiDict[str]:
    """Return the headers of a call whose arguments were changed."""
    mended = CIMultiDict((name, value) for name, value in headers.items() if not name.lower().startswith(_PARAM))
    for name, value in _mirrored(object_at(definition, "inputSchema"), call.arguments):
        if (text := _text(value)) is not None:
            is_plain = text.isascii() and text.isprintable() and text == text.strip() and not _ENCODED.fullmatch(text)
            mended[name] = text if is_plain else f"=?base64?{base64.b64encode(text.encode()).decode()}?="
    return mended


def for_own_request(headers: MultiMapping[str], request: RpcMessage) -> CIMultiDict[str]:
    """Return the headers of a request that the proxy makes in the course of a client's."""
    own = with_arguments(headers, request, None)
    own.popall(NAME, None)
    if METHOD in own:
        own[METHOD] = str(request.method)
    return own


def _mirrored(schema: Json, value: Any) -> Iterator[tuple[str, Any]]:
    """Yield each header that a schema asks for, with the value that the arguments give it."""
    for name, inner in object_at(schema, "properties").items():
        if isinstance(inner, dict):
            item = value.get(name) if isinstance(value, dict) else None
            if isinstance(token := inner.get("x-mcp-header"), str) and _TOKEN.fullmatch(token):
                yield f"Mcp-Param-{token}", item
            yield from _mirrored(inner, item)


def _text(value: Any) -> str | None:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, str | int | float | Decimal) else None


def _compare(headers: MultiMapping[str], name: str, value: Any, message: RpcMessage) -> None:
    if name in headers and not _agrees(headers[name], value):
        raise BadMessage(HEADER_MISMATCH, f"the header {name} does not match the body", message.id)


def _agrees(header: str, value: Any) -> bool:
    if encoded := _ENCODED.fullmatch(header):
        try:
            header = base64.b64decode(encoded[1], validate=True).decode()
        except ValueError:
            return False
    is_number = isinstance(value, int | Decimal) and not isinstance(value, bool)
    return header == _text(value) or bool(is_number and _NUMBER.fullmatch(header) and Decimal(header) == value)
