"""Sidecars for tests: one on the network in this process, and one with no network whose clock the test moves."""

import asyncio
import json
import threading
import time
import urllib.error
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass

import polars as pl
import pyarrow.ipc
import zstandard

from tests.servers import wait_for
from tests.support import EPOCH, SECOND, request, span_rows
from tracepolicy.auditing.running import audit_spans
from tracepolicy.engine.findings import INTERNAL
from tracepolicy.policy.loader import parse_policy
from tracepolicy.policy.sets import in_order
from tracepolicy.redaction.storage import StorageRedactor
from tracepolicy.sidecar.app import create_server
from tracepolicy.sidecar.config import Config
from tracepolicy.sidecar.evaluate.loop import Sidecar
from tracepolicy.sidecar.forward.request import relayed
from tracepolicy.spans import Spans
from tracepolicy.spans.json_pieces import document_pieces
from tracepolicy.spans.table import Batch
from tracepolicy.store import judging_queue
from tracepolicy.store.findings import read_findings
from tracepolicy.store.snapshot import Snapshot
from tracepolicy.store.writer import Store

ANY_PORT = "127.0.0.1:0"
_STORED_ONLY = ("state", "revision", "settled_at", "triage", "triage_note", "triaged_by", "triaged_at", "silence")


@dataclass
class Reply:
    status: int
    headers: object
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


def fetch(url, body=None, headers=(), *, method=None, context=None):
    handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context) if context else None
    asking = urllib.request.Request(url, body, dict(headers), method=method)
    try:
        with urllib.request.build_opener(*filter(None, handlers)).open(asking, timeout=90) as response:
            return Reply(response.status, response.headers, response.read())
    except urllib.error.HTTPError as error:
        with error:
            return Reply(error.status, error.headers, error.read())


def stored_findings(folder, **filters):
    with Snapshot(folder) as snapshot:
        return read_findings(snapshot.database, **filters)


def comparable(findings):
    """Everything that a report shows of each finding, by id."""
    shown = findings.drop(*INTERNAL, *_STORED_ONLY, "policy_digest", strict=False)
    assert shown["id"].is_unique().all()
    return {finding["id"]: finding for finding in shown.iter_rows(named=True)}


def audited(policy, rows):
    done = audit_spans(Spans(rows), parse_policy(policy))
    assert not done.errors
    return comparable(done.findings)


def parsed(policies):
    """The policies in one YAML text, or in a list of them."""
    return in_order(map(parse_policy, [policies] if isinstance(policies, str) else policies))


class Served:
    def __init__(self, server):
        self.server, self.data = server, server.config.data
        self.url, self.otlp = (f"http://{server.addresses.get(name)}" for name in ("listen", "otlp_http"))
        self.grpc = str(server.addresses.get("otlp_grpc"))

    def post(self, body, content_type="application/json", *, path="/v1/traces", headers=()):
        return fetch(self.otlp + path, body, {"Content-Type": content_type, **dict(headers)})

    def send(self, *spans, resource=None, headers=()):
        reply = self.post(json.dumps(request(*spans, resource=resource)).encode(), headers=headers)
        assert (reply.status, reply.json) == (200, {})

    def get(self, path, headers=()):
        return fetch(self.url + path, headers=headers)

    def metric(self, name, **labels):
        return self.server.registry.get_sample_value(name, labels)

    def judged(self, **filters):
        """The findings, once every span that was acknowledged has been judged."""

        def is_done():
            with self.server.store.reading() as database:
                return not judging_queue.length(database)

        wait_for(is_done, "the spans to be judged")
        return stored_findings(self.data, **filters)


@contextmanager
def serving(folder, policy, clock=time.time_ns, **settings):
    """`settings` are keys of the config file.

    `policy` is YAML text, or a mapping from names to texts, which are written to `policies/NAME.yaml`.
    """
    folder.mkdir(exist_ok=True)
    if isinstance(policy, str):
        (place := folder / "policy.yaml").write_text(policy)
    else:
        (place := folder / "policies").mkdir(exist_ok=True)
        for name, text in policy.items():
            (place / f"{name}.yaml").write_text(text)
    usual = {"policy": str(place), "data": folder / "data", "settle": "0s"}
    addresses = {"listen": ANY_PORT, "otlp_http": ANY_PORT, "otlp_grpc": "off"}
    server = create_server(Config.model_validate(usual | addresses | settings), clock)
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    running = server.running()
    try:
        asyncio.run_coroutine_threadsafe(running.__aenter__(), loop).result()
        try:
            yield Served(server)
        finally:
            asyncio.run_coroutine_threadsafe(running.__aexit__(None, None, None), loop).result()
    finally:
        asyncio.run_coroutine_threadsafe(loop.shutdown_default_executor(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


class Stepped:
    """Nothing happens but what the test calls for. `told` has what the hook was given, as (change, id, verdict)."""

    def __init__(self, folder, policy, now=EPOCH + 10**7 * SECOND, **settings):
        self.data, self.policy, self.now, self.told = folder, policy, now, []
        self.config = Config.model_validate(settings)
        self._start()

    def _start(self):
        self.store = Store(self.data, lambda: self.now)
        self.sidecar = Sidecar(self.config, parsed(self.policy), self.store)
        self.sidecar.on_findings.append(self._note)

    def _note(self, database, changes):
        for change in ("withdrawn", "changed", "settled"):
            self.told += [(change, *each) for each in getattr(changes, change).select("id", "verdict").rows()]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.sidecar.close()
        self.store.close()

    def restart(self, *, cleanly=False):
        if cleanly:
            self.sidecar.close()
        self.store.close()
        self._start()

    def accept(self, *spans):
        self.sidecar.accept(span_rows(*spans))

    def send(self, *spans):
        self.accept(*spans)
        return self.wait(0)

    def wait(self, seconds):
        """Returns the state and verdict of each finding, in the order of their events."""
        self.now += round(seconds * SECOND)
        while self.sidecar.step():
            pass
        return self.findings(states=()).sort("time", "rule").select("state", "verdict").rows()

    def findings(self, **filters):
        return stored_findings(self.data, **filters)

    def metric(self, name, **labels):
        return self.sidecar.metrics.registry.get_sample_value(f"tracepolicy_{name}", labels)


def protobuf(document):
    """An OTLP/JSON request of spans or of log records, as protobuf."""
    pieces = list(document_pieces(body := json.dumps(document).encode(), "test", 1))
    return relayed("log" if "resourceLogs" in document else "span", body, pieces, StorageRedactor(b"", []))


def stored_rows(folder):
    with Snapshot(folder) as snapshot:
        return pl.concat([Batch().rows, *(rows for unit in snapshot.units() for rows in unit.read())])


def everything_on_disk(folder):
    """The bytes of every file in a data folder, and of whatever is compressed inside them."""
    found = [path.read_bytes() for path in folder.rglob("*") if path.is_file()]
    found += [pl.read_parquet(path).write_json().encode() for path in folder.rglob("*.parquet")]
    with Snapshot(folder) as snapshot:
        found += [zstandard.decompress(each) for (each,) in snapshot.database.execute("SELECT request FROM forwards")]
        # Whole buffers, since Arrow may carry bytes that no row refers to.
        for (packed,) in snapshot.database.execute("SELECT rows FROM tail"):
            for column in pyarrow.ipc.open_stream(packed).read_all().columns:
                found += [buffer.to_pybytes() for chunk in column.chunks for buffer in chunk.buffers() if buffer]
    return b"\n".join(found)
