"""The catalog holds the tools that a server has listed to one client, and keeps from it those that are not pinned."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from tracepolicy.proxy.messages import META_PREFIX, Json, RpcMessage, folded, lookalike, object_at
from tracepolicy.proxy.pins import Pins

_FRESH_SECONDS = 60  # a server need not announce a change
_LISTING_SECONDS = 30
_MOST_PAGES = 1000

Lister = Callable[[Json], Awaitable[RpcMessage]]  # sends `tools/list` with these parameters, and returns the response


class Catalog:
    """What is known of a server's tools. The proxy lists them itself when it needs more than the client has seen."""

    def __init__(self, pins: Pins | None) -> None:
        self._pins = pins
        self._tools: dict[str, Json] = {}
        self._withheld: set[str] = set()
        self._listed_at: float | None = None  # of the last listing that was read from its first page to its last
        self._is_listing = False
        self._changes = 0
        self._lock = asyncio.Lock()

    @property
    def tools(self) -> Mapping[str, Json]:
        return self._tools

    def known(self, tool: str) -> Json | None:
        return self._tools.get(tool)

    def note_change(self) -> None:
        """Take in the server's word that its tools have changed."""
        self._listed_at, self._is_listing = None, False
        self._changes += 1
        if self._pins:
            self._pins.end_first_use()

    def note_page(self, page: RpcMessage, *, is_first: bool) -> RpcMessage:
        """Take in a page of tools, and return it as the client may see it."""
        if is_first:
            self._tools, self._withheld, self._listed_at, self._is_listing = {}, set(), None, True
        given = page.result.get("tools")
        listed = given if isinstance(given, list) else []
        named = [each for each in listed if isinstance(each, dict) and isinstance(each.get("name"), str)]
        trusted = self._pins.review(named) if self._pins else [True] * len(named)
        shown = [each for each, is_trusted in zip(named, trusted, strict=True) if is_trusted]
        self._tools |= {each["name"]: each for each in shown}
        self._withheld |= {each["name"] for each, is_trusted in zip(named, trusted, strict=True) if not is_trusted}
        if self._is_listing and not page.result.get("nextCursor"):
            self._listed_at, self._is_listing = time.monotonic(), False
            if self._pins:
                self._pins.end_first_use()
        if not self._pins or (shown == given and not lookalike(page.result, ["tools"])):
            return page
        rest = {name: value for name, value in page.result.items() if folded(name) != "tools"}
        return RpcMessage.of(page.body | {"result": {"tools": shown} | rest})

    async def definition(self, call: RpcMessage, list_tools: Lister) -> Json | None:
        """Return the called tool's definition, or None if it is not listed or withheld. Raises `LookupError`."""
        tool = call.params["name"]
        async with self._lock:
            is_fresh = self._listed_at is not None and time.monotonic() - self._listed_at < _FRESH_SECONDS
            if not is_fresh or tool not in self._tools:
                try:
                    async with asyncio.timeout(_LISTING_SECONDS):
                        await self._list(call, list_tools)
                except TimeoutError:
                    raise LookupError(f"the server did not list its tools within {_LISTING_SECONDS} s") from None
            return None if tool in self._withheld else self._tools.get(tool)

    async def objection(self, call: RpcMessage, list_tools: Lister) -> str | None:
        """Return why the tool's definition rules a call out, if it does. The text holds nothing from the server."""
        tool = call.params["name"]
        if self._pins:
            try:
                definition = await self.definition(call, list_tools)
            except LookupError as error:
                return f"{tool} could not be compared with its pinned definition: {error}"
            if tool in self._withheld:
                return f"the definition of {tool} is new or has changed, and nobody has accepted it"
            if definition is None:
                return f"the server does not list {tool}"
        if name := _misspelled(call.arguments, object_at(self.known(tool), "inputSchema")):
            return f"the argument {name!r} differs only in case from one in the schema of {tool}"
        return None

    async def _list(self, call: RpcMessage, list_tools: Lister) -> None:
        meta = {name: value for name, value in call.meta.items() if name.startswith(META_PREFIX)}
        params: Json = {"_meta": meta} if call.is_stateless else {}
        pages, changes = [await list_tools(params)], self._changes
        while (cursor := pages[-1].result.get("nextCursor")) and len(pages) < _MOST_PAGES:
            pages.append(await list_tools(params | {"cursor": cursor}))
        if cursor or not all(isinstance(page.result.get("tools"), list) for page in pages):
            raise LookupError("the server did not list its tools")
        for page in pages:
            self.note_page(page, is_first=page is pages[0])
        if changes != self._changes:
            self._listed_at = None


def _misspelled(value: Any, schema: Json) -> str | None:
    """Return a key that a rule would not take for the property that a lenient server would take it for."""
    if isinstance(value, list):
        return next(filter(None, (_misspelled(item, object_at(schema, "items")) for item in value)), None)
    if not isinstance(value, dict) or not (properties := object_at(schema, "properties")):
        return None
    inner = (_misspelled(item, object_at(properties, name)) for name, item in value.items())
    return lookalike(value, properties) or next(filter(None, inner), None)
