"""These helpers run the proxy as users do, and speak raw JSON-RPC to it."""

import json
import os
import queue
import re
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

from tests.servers import _lacking, free_port, running, wait_for
from tests.sidecars import fetch
from tests.support import ROOT
from tracepolicy.auditing.running import audit_spans
from tracepolicy.policy.loader import parse_policy
from tracepolicy.spans import read_spans

HERE = Path(__file__).parent
PROXY = [sys.executable, "-m", "tracepolicy", "proxy"]
POLICY = """
tools:
  fetch: {returns: untrusted}
  send_email: {destinations: {to: email}}
rules:
  - {id: no-drop, when: {tool: [drop_database, db.drop]}, forbid: true}
  - {id: approved, when: {tool: [issue_refund, close_account]}, require_approval: {within: 15m}}
  - {id: once, when: {tool: once}, limit: {of: calls, max: 1}}
  - {id: no-flow, when: {tool: send_email}, forbid_flow: {from: {returns: untrusted}, unless_from_user: false}}
"""
STATELESS = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {"elicitation": {}},
}


def typescript_sdk():
    folder = ROOT / ".tools" / "mcp-client"
    is_installed = (folder / "node_modules" / "@modelcontextprotocol" / "sdk").is_dir()
    return folder if is_installed else _lacking("the TypeScript MCP SDK")


def shop(folder):
    return [sys.executable, str(HERE / "shop.py"), str(folder / "ran")]


def scripted(folder):
    return [sys.executable, "-S", str(HERE / "scripted.py"), str(folder)]


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def spans_in(path):
    """The recorded spans, each with its resource's attributes and its own as further keys."""

    def plain(holder):
        return {each["key"]: next(iter(each["value"].values())) for each in holder["attributes"]}

    groups = [group for line in lines_of(path) for group in line["resourceSpans"]]
    return [
        each | plain(group["resource"]) | plain(each) for group in groups for each in group["scopeSpans"][0]["spans"]
    ]


def verdicts(path):
    """What an audit of a recording finds."""
    report = audit_spans(read_spans([str(path)]), parse_policy(POLICY))
    assert not report.errors
    return sorted(report.findings["rule", "verdict"].rows())


def text_of(response):
    return response["result"]["content"][0]["text"]


def call(id, tool, arguments=None, meta=None, **params):
    params = {"name": tool, "arguments": arguments or {}} | ({"_meta": meta} if meta else {}) | params
    return {"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params}


def cancellation(id):
    return {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}}


def saying(result):
    """The `_meta` that has the scripted server answer with this result."""
    return {"say": [f'{{"jsonrpc":"2.0","id":ID,"result":{json.dumps(result)}}}']}


class Piped:
    def __init__(self, process, folder):
        self.process, self.folder, self._lines, self._count = process, folder, queue.Queue(), 0
        threading.Thread(
            target=lambda: [*map(self._lines.put, process.stdout), self._lines.put(b"")], daemon=True
        ).start()

    def send(self, message):
        self.process.stdin.write(message if isinstance(message, bytes) else json.dumps(message).encode() + b"\n")
        self.process.stdin.flush()

    def line(self):
        return self._lines.get(timeout=90)

    def read(self):
        return json.loads(self.line())

    def ask(self, message):
        self.send(message)
        return self.read()

    def call(self, *arguments, **params):
        self._count += 1
        return self.ask(call(f"call-{self._count}", *arguments, **params))

    def received(self):
        """The lines that the scripted server has got since this was last asked."""
        assert self.ask({"jsonrpc": "2.0", "id": "mark", "method": "ping"})["id"] == "mark"
        lines = (self.folder / "received").read_bytes().splitlines(keepends=True)
        (self.folder / "received").unlink()
        return lines[:-1]

    @property
    def spans(self):
        return spans_in(self.folder / "calls.jsonl")

    @property
    def stderr(self):
        return (self.folder / "stderr").read_text()


@contextmanager
def piped(folder, *options, server=None, env=None):
    """Run the proxy on stdio, before the scripted server unless another is given."""
    folder.mkdir(exist_ok=True)
    line = [*PROXY, "--record", folder / "calls.jsonl", *options, "--", *(server or scripted(folder))]
    with (folder / "stderr").open("wb") as stderr:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": stderr}
        process = subprocess.Popen(list(map(str, line)), env=os.environ | (env or {}), **pipes)
    try:
        yield Piped(process, folder)
    finally:
        process.kill()
        process.wait()
        process.stdin.close()


@contextmanager
def listening(folder, upstream, *options, env=None):
    """Run the proxy on HTTP, and yield its URL."""
    (home := folder / "proxy").mkdir()
    line = [*PROXY, "--record", folder / "calls.jsonl", "--upstream", upstream, "--listen", "127.0.0.1:0", *options]
    with running(*line, folder=home, env=env):
        log = next(home.glob("*.log"))
        yield wait_for(lambda: re.search(r"listening on (\S+)", log.read_text()), "the proxy")[1]


@contextmanager
def shop_behind_proxy(folder, *options):
    upstream = f"http://127.0.0.1:{(port := free_port())}/mcp"
    with running(*shop(folder), port, folder=folder), listening(folder, upstream, *options) as url:
        wait_for(lambda: fetch(upstream, method="DELETE"), "the server")
        yield url
