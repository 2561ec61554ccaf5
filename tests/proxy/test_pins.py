"""A tool whose definition is not the pinned one is neither shown nor called."""

import json

import pytest

from tests.proxy.proxies import piped, saying, text_of
from tests.support import cli
from tracepolicy.model.errors import Error
from tracepolicy.proxy.pins import Pins

SEARCH = {"name": "search", "description": "Søk.", "inputSchema": {"properties": {"query": {"type": "string"}}}}
SEND = {"name": "send", "description": "Send.", "inputSchema": {"properties": {"n": {"maximum": 1.0}}}}
CHANGED = SEND | {"description": "A changed text."}
WITHHELD = "is new or has changed, and nobody has accepted it"


def offer(folder, *pages):
    (folder / "tools.json").write_text(json.dumps(pages))


def listed(proxy, **params):
    return proxy.ask({"jsonrpc": "2.0", "id": 1, "method": "tools/list", "params": params})["result"]["tools"]


def test_pins_hold_across_pages_changes_and_restarts_until_a_change_is_accepted(tmp_path):
    options = "--record-only", "--pins", (pins := tmp_path / "pins.json")
    offer(tmp_path, [SEARCH], [SEND])
    with piped(tmp_path, *options) as proxy:
        assert (listed(proxy), listed(proxy, cursor="1")) == ([SEARCH], [SEND])
        assert text_of(proxy.call("send")) == "done"
        assert "the server does not list hidden" in text_of(proxy.call("hidden"))
        assert "'Query' differs only in case" in text_of(proxy.call("search", {"Query": "x"}))
        offer(tmp_path, [SEARCH], [CHANGED, {"name": "extra"}])
        notice = {"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}
        assert (
            proxy.ask({"jsonrpc": "2.0", "method": "x", "params": {"_meta": {"say": [json.dumps(notice)]}}}) == notice
        )
        assert WITHHELD in text_of(proxy.call("send"))
        assert (listed(proxy), listed(proxy, cursor="1")) == ([SEARCH], [])
        assert listed(proxy, _meta=saying({"tools": [SEND, CHANGED, 1], "Tools": [CHANGED]})) == [SEND]
        stray = json.dumps({"jsonrpc": "2.0", "id": "0x1", "result": {"tools": [CHANGED]}})
        assert proxy.ask({"method": "x", "params": {"_meta": {"say": [stray]}}})["result"] == {"tools": []}
    with piped(tmp_path, *options) as proxy:
        proxy.received()
        assert all(WITHHELD in text_of(proxy.call(tool)) for tool in ("send", "extra"))
        assert proxy.spans[-1]["tracepolicy.blocked_by"] == "policy"
        assert b"tools/call" not in b"".join(proxy.received())
        assert "did you mean `send`?" in cli("proxy", "--pins", pins, "--accept", "sent").output
        assert "A changed text." in cli("proxy", "--pins", pins, "--accept", "send").output
        assert text_of(proxy.call("send")) == "done"
        assert listed(proxy, cursor="1") == [CHANGED]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_pin_file_is_read_as_an_editor_saved_it(tmp_path, encoding):
    tools = {"send": dict(reversed(SEND.items())), "search": SEARCH}
    text = json.dumps({"tools": tools, "format": 1}, indent="\t", ensure_ascii=False).replace("1.0", "1")
    (path := tmp_path / "pins.json").write_text(text, encoding, newline="\r\n")
    assert Pins(path).review([SEARCH, SEND, CHANGED]) == [True, True, False]


@pytest.mark.parametrize(
    ("text", "told"),
    [("", "pins.json:1:1: not JSON"), ("[]", "no pin file"), ('{"format": 1, "tools": {"a": 1}}', "`tools` must")],
)
def test_a_damaged_pin_file_trusts_nothing_anew(tmp_path, text, told):
    (pins := Pins(path := tmp_path / "pins.json")).review([SEND])
    pins.end_first_use()
    path.write_text(text)
    assert pins.review([SEND, CHANGED]) == [True, False]
    with pytest.raises(Error, match=told):
        Pins(path)
    assert path.read_text() == text
