"""This module reads and writes JSON-RPC messages.

A client's message is refused unless every JSON parser would read it as we do, since the server might otherwise find a
call in it that was never judged. Numbers keep every digit.
"""

import json
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from tracepolicy.model.errors import Error

LONGEST_FROM_CLIENT = 16 << 20  # bytes of one message
LONGEST_FROM_SERVER = 128 << 20

PARSE_ERROR, INVALID_REQUEST, INVALID_PARAMS, INTERNAL_ERROR = -32700, -32600, -32602, -32603
HEADER_MISMATCH = -32020

CALL, LIST, CANCELLED = "tools/call", "tools/list", "notifications/cancelled"
META_PREFIX = "io.modelcontextprotocol/"
VERSION, CAPABILITIES = f"{META_PREFIX}protocolVersion", f"{META_PREFIX}clientCapabilities"

_ENVELOPE = ("jsonrpc", "id", "method", "params", "result", "error")
_CALL_PARAMS = ("name", "arguments", "_meta", "requestState", "inputResponses")
_DEEPEST = 200

Json = dict[str, Any]


class BadMessage(Error):
    """An error for a message that is not passed on. `id` is the request's, if that could be read."""

    def __init__(self, code: int, cause: str, id: Any = None) -> None:
        super().__init__(cause)
        self.code, self.id = code, id

    def response(self) -> "RpcMessage":
        return error_response(self.id, self.code, f"The proxy refused the message: {self}")


@dataclass(frozen=True)
class RpcMessage:
    """One request, notification or response, with the bytes in which it came."""

    body: Json
    data: bytes

    @classmethod
    def of(cls, body: Json) -> "RpcMessage":
        return cls(body, dump(body).encode())

    @property
    def id(self) -> Any:
        return self.body.get("id")

    @property
    def key(self) -> str | None:
        return key_of(self.id)

    @property
    def method(self) -> str | None:
        return self.body.get("method")

    @property
    def is_request(self) -> bool:
        return self.method is not None and self.key is not None

    @property
    def params(self) -> Json:
        return object_at(self.body, "params")

    @property
    def result(self) -> Json:
        return object_at(self.body, "result")

    @property
    def meta(self) -> Json:
        return object_at(self.params, "_meta")

    @property
    def arguments(self) -> Json:
        return object_at(self.params, "arguments")

    @property
    def is_stateless(self) -> bool:
        """Tell whether it is of version 2026-07-28 or later, in which each request says its version."""
        return VERSION in self.meta

    def with_params(self, **changes: Any) -> "RpcMessage":
        """Return the message with other values for some parameters. None removes one."""
        params = self.params | changes
        kept = {name: value for name, value in params.items() if value is not None or name not in changes}
        return RpcMessage.of(self.body | {"params": kept})

    def with_result(self, **changes: Any) -> "RpcMessage":
        return RpcMessage.of(self.body | {"result": self.result | changes})


@dataclass(frozen=True)
class Packet:
    """What one line, body or event holds: a message, or a batch of them."""

    messages: list[RpcMessage]
    data: bytes
    is_batch: bool = False

    @classmethod
    def of(cls, message: RpcMessage) -> "Packet":
        return cls([message], message.data)

    @classmethod
    def batch(cls, messages: list[RpcMessage]) -> "Packet":
        return cls(messages, b"[" + b",".join(each.data.strip() for each in messages) + b"]", is_batch=True)


def object_at(holder: Any, name: str) -> Json:
    """Return a member if it is an object, and otherwise an empty one."""
    value = holder.get(name) if isinstance(holder, dict) else None
    return value if isinstance(value, dict) else {}


def key_of(id: Any) -> str | None:
    """Return what identifies a request. It is the same for 1, 1.0 and "1", which some peers take for each other."""
    if isinstance(id, bool) or not isinstance(id, str | int | Decimal):
        return None
    return str(int(id)) if isinstance(id, Decimal) and id.adjusted() < 30 and id == id.to_integral_value() else str(id)


def request(id: str | None, method: str, params: Json) -> RpcMessage:
    """Return a request, or a notification if there is no id."""
    return RpcMessage.of({"jsonrpc": "2.0", **({} if id is None else {"id": id}), "method": method, "params": params})


def response(id: Any, result: Json) -> RpcMessage:
    return RpcMessage.of({"jsonrpc": "2.0", "id": id, "result": result})


def error_response(id: Any, code: int, text: str) -> RpcMessage:
    return RpcMessage.of({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": text}})


def dump(value: Any, *, sort: bool = False) -> str:
    """Return a value as compact JSON in ASCII. The standard encoder cannot write a `Decimal`."""
    if isinstance(value, dict):
        names = sorted(value) if sort else value
        return "{" + ",".join([f"{json.dumps(name)}:{dump(value[name], sort=sort)}" for name in names]) + "}"
    if isinstance(value, list):
        return "[" + ",".join([dump(item, sort=sort) for item in value]) + "]"
    return str(value) if isinstance(value, Decimal) else json.dumps(value)


def folded(name: str) -> str:
    """Return a name as the most lenient parsers see it. Go's ignores case, and those in C stop at a NUL."""
    return name.partition("\0")[0].strip().upper().casefold()


def lookalike(given: Iterable[str], known: Collection[str]) -> str | None:
    """Return a name that is not known, but that some parser would take for one that is."""
    folded_names = set(map(folded, known))
    return next((name for name in given if name not in known and folded(name) in folded_names), None)


def read_from_client(data: bytes) -> Packet:
    """Read what a client sent. Raises `BadMessage`."""
    repeated: list[str] = []
    try:
        value = _load(data.decode(), repeated, parse_constant=_no_constant)
    except (ValueError, RecursionError, ArithmeticError) as error:
        raise BadMessage(PARSE_ERROR, f"it is not JSON in UTF-8 ({str(error)[:100]})") from None
    id = value["id"] if isinstance(value, dict) and "method" in value and key_of(value.get("id")) is not None else None
    if repeated:
        raise BadMessage(INVALID_REQUEST, f"an object has the key {repeated[0][:100]!r} twice", id)
    if _is_too_deep(value):
        raise BadMessage(INVALID_REQUEST, f"it is nested more than {_DEEPEST} deep", id)
    if (packet := _packet(value, data)) is None:
        raise BadMessage(INVALID_REQUEST, "it is neither an object nor a list of objects")
    for message in packet.messages:
        if fault := _envelope_fault(message):
            raise BadMessage(INVALID_REQUEST, fault, id)
        if message.method == CALL and (fault := _call_fault(message)):
            raise BadMessage(INVALID_PARAMS, fault, id)
    return packet


def read_from_server(data: bytes) -> Packet | None:
    """Read what a server sent, or return None if it is no JSON-RPC.

    Where a key is repeated it is written again, so that the client reads what we did.
    """
    repeated: list[str] = []
    try:
        value = _load(data.decode("utf-8-sig", errors="replace"), repeated)
        packet = _packet(value, dump(value).encode() if repeated else data)
    except (ValueError, RecursionError, ArithmeticError):
        return None
    for message in packet.messages if packet else ():
        is_protocol = "jsonrpc" in message.body or {"id", "result"} <= message.body.keys()
        has_two_readings = message.method is not None and ("result" in message.body or "error" in message.body)
        if not is_protocol or has_two_readings or lookalike(message.body, _ENVELOPE):
            return None
    return None if _is_too_deep(value) else packet


def _load(text: str, repeated: list[str], **options: Any) -> Any:
    """Parse JSON, and add to `repeated` each key that an object has twice."""

    def to_object(pairs: list[tuple[str, Any]]) -> Json:
        members: Json = {}
        for name, value in pairs:
            if name in members:
                repeated.append(name)
            members[name] = value
        return members

    return json.loads(text, object_pairs_hook=to_object, parse_float=Decimal, **options)


def _no_constant(spelling: str) -> None:
    raise ValueError(f"{spelling} is not a number")


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(_DEEPEST):
        inner = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        if not (level := [item for items in inner for item in items if isinstance(item, dict | list)]):
            return False
    return True


def _packet(value: Any, data: bytes) -> Packet | None:
    if isinstance(value, dict):
        return Packet.of(RpcMessage(value, data))
    if isinstance(value, list) and value and all(isinstance(each, dict) for each in value):
        return Packet(list(map(RpcMessage.of, value)), data, is_batch=True)
    return None


def _envelope_fault(message: RpcMessage) -> str | None:
    if name := lookalike(message.body, _ENVELOPE):
        return f"the key {name!r} is not spelled as in JSON-RPC"
    if "method" in message.body and not isinstance(message.method, str):
        return "`method` is not a string"
    if message.method and lookalike([message.method], (CALL, LIST)):
        return f"the method {message.method[:100]!r} is not spelled as in MCP"
    if message.method == CALL and message.key is None:
        return f"{CALL} needs an `id` that is a string or a number"
    return None


def _call_fault(call: RpcMessage) -> str | None:
    if name := lookalike(call.params, _CALL_PARAMS):
        return f"the key {name!r} is not spelled as in MCP"
    tool = call.params.get("name")
    if not isinstance(tool, str) or not tool or tool != tool.strip() or not tool.isprintable():
        return "`params.name` is not a tool's name"
    if not isinstance(call.params.get("arguments"), dict | None):
        return "`params.arguments` is not an object"
    if len(set(map(folded, call.arguments))) < len(call.arguments):
        return "two arguments have names that differ only in case"
    try:
        json.dumps(call.arguments, ensure_ascii=False, default=str).encode()
    except UnicodeEncodeError:
        return "an argument holds half of a surrogate pair"
    return None
