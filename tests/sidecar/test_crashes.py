"""The sidecar as a process: `kill -9` under load, SIGHUP and SIGTERM.

TRACEPOLICY_KILLS=50 runs the long form.
"""

import http.client
import itertools
import json
import os
import random
import signal
import sys
import threading
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from tests.servers import running, wait_for
from tests.sidecars import ANY_PORT, audited, comparable, fetch, stored_findings, stored_rows
from tests.support import call, decision, request, span
from tracepolicy.store.snapshot import Snapshot

KILLS = int(os.environ.get("TRACEPOLICY_KILLS", 2))
POLICY = """
rules:
  - {id: approved, when: {tool: refund}, require_approval: {}}
  - {id: never, when: {tool: wipe}, forbid: true}
"""
# The real command, with two changes. It flushes and merges files all the time, so that kills land there too. And a
# hook notes each settling in the transaction that does it, as triggers do.
LAUNCHER = """
from tracepolicy.cli import main
from tracepolicy.sidecar import app, maintenance

def note(database, changes):
    database.execute("CREATE TABLE IF NOT EXISTS told (id)")
    database.executemany("INSERT INTO told VALUES (?)", changes.settled.select("id").rows())

def create_server(config, create=app.create_server):
    server = create(config)
    server.on_findings.append(note)
    return server
app.create_server = create_server
maintenance._FLUSH_BATCHES = 3
main()
"""


@contextmanager
def process_in(folder):
    (folder / "policy.yaml").write_text(POLICY)
    log = folder / f"{Path(sys.executable).name}.log"
    log.unlink(missing_ok=True)
    line = ["serve", "-p", "policy.yaml", "--data", "data", "--settle", "100ms", "--otlp-grpc", ANY_PORT]
    with running(
        sys.executable, "-c", LAUNCHER, *line, "--otlp-http", ANY_PORT, "--listen", ANY_PORT, folder=folder
    ) as process:

        def logged(message):
            lines = [json.loads(line) for line in log.read_text().split("\n")[:-1] if line.startswith("{")]
            assert not [line for line in lines if line["level"] == "error"]
            return next((line for line in lines if line["message"] == message), None)

        process.logged, process.otlp = logged, wait_for(lambda: logged("ready"), "the sidecar")["otlp_http"]
        yield process


def episode(number):
    """Two requests. The approval is never later than its call, so no finding is rightly withdrawn."""
    root = span("root", trace=number, conversation=f"c{number}")
    place = {"parent": root, "conversation": None}
    approvals = [decision("refund", {}, **place)] * (number % 2)
    reads = [call("read", {"n": n}, **place) for n in range(20)]
    return [[*approvals, call("refund", {}, **place), *reads], [call("wipe", {}, **place), root]]


class Sender:
    """As an exporter does, it sends a request again until it is acknowledged, and never after."""

    def __init__(self, numbers):
        self._requests = (spans for number in numbers for spans in episode(number))
        self._current, self.acknowledged = next(self._requests), []

    def run(self, address):
        with suppress(OSError, http.client.HTTPException):
            while True:
                body = json.dumps(request(*self._current)).encode()
                if fetch(f"http://{address}/v1/traces", body, {"Content-Type": "application/json"}).status == 200:
                    self.acknowledged += [each["spanId"] for each in self._current]
                    self._current = next(self._requests)


@contextmanager
def under_load(process, senders):
    def total():
        return sum(len(sender.acknowledged) for sender in senders)

    before, threads = total(), [threading.Thread(target=each.run, args=[process.otlp], daemon=True) for each in senders]
    for thread in threads:
        thread.start()
    wait_for(lambda: total() > before + 200, "acknowledgements")
    yield
    for thread in threads:
        thread.join()


def test_kills_lose_no_acknowledged_span_and_repeat_no_finding(tmp_path):
    draw, senders = random.Random(0), [Sender(itertools.count(first, 3)) for first in (1, 2, 3)]
    for _ in range(KILLS):
        with process_in(tmp_path) as process, under_load(process, senders):
            time.sleep(draw.uniform(0, 1))  # only to vary where the kill lands
            process.kill()
            process.logged("ready")
    with process_in(tmp_path) as process, under_load(process, senders):
        process.send_signal(signal.SIGHUP)
        wait_for(lambda: process.logged("policy loaded"), "the reload")
        process.terminate()
        assert (process.wait(90), bool(process.logged("stopped"))) == (0, True)
    rows, found = stored_rows(tmp_path / "data"), stored_findings(tmp_path / "data", states=())
    assert {each for sender in senders for each in sender.acknowledged} <= set(rows["span_id"])
    assert comparable(found) == audited(POLICY, rows), "SIGTERM judges all that was acknowledged"
    with closing(Snapshot(tmp_path / "data")) as snapshot:
        told = [each for (each,) in snapshot.database.execute("SELECT id FROM told")]
    assert sorted(told) == sorted(found.filter(state="settled")["id"]) != []
