"""Throughput, delay and memory of `tracepolicy serve`, as a process pinned to one core. Linux only.

    python benchmarks/sidecar.py load [--rate 20000] [--seconds 30] [--request 512]
    python benchmarks/sidecar.py idle
    python benchmarks/sidecar.py long-episode
    python benchmarks/sidecar.py captures FOLDER

The sender runs on another core. It watches the store from outside, so a delay ends when a reader can see the finding.
"""

import argparse
import asyncio
import itertools
import json
import os
import random
import re
import sqlite3
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp
import numpy as np
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import ScopeSpans, Span

POLICY = Path(__file__).with_suffix(".yaml")
SECOND = 10**9
SETTLE = 10
AWAITS_A_DEADLINE = "refund-told"  # its findings come when its `within` has passed, so they have no delay of ours
OPEN_EPISODES, EPISODE_SPANS, SPANS_AT_A_TIME = 2000, 100, 20
# Stand-ins of fixed length, which each episode overwrites in the serialized spans.
TRACE, NUMBER, TIME = b"<trace id here!>", "<number>", 0x1122334400000000
STEP = SECOND // 10


def attributes(values: dict[str, object]) -> list[KeyValue]:
    def spelled(value: object) -> AnyValue:
        if isinstance(value, int):
            return AnyValue(int_value=value)
        return AnyValue(string_value=value if isinstance(value, str) else json.dumps(value))

    return [KeyValue(key=key, value=spelled(value)) for key, value in values.items()]


def call(tool: str, args: object, result: object) -> tuple[str, dict[str, object]]:
    return f"execute_tool {tool}", {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": tool,
        "gen_ai.tool.call.arguments": args,
        "gen_ai.tool.call.result": result,
    }


def actions(draw: random.Random) -> Iterator[tuple[str, dict[str, object]]]:
    """About one episode in six breaks a rule, and as many read a card number."""
    for turn in itertools.count():
        order, roll = f"o{NUMBER}-{turn}", draw.random()
        if roll < 0.04:
            refund = {"order_id": order, "amount": draw.randint(5, 90), "reason": "arrived damaged"}
            yield call("lookup_order", {"order_id": order}, {"order_id": order, "status": "delivered", "total": 120})
            if draw.random() < 0.96:
                decision = {"tracepolicy.event": "approval", "tracepolicy.approval.decision": "approved"}
                yield "approval", decision | {"gen_ai.tool.name": "issue_refund", "gen_ai.tool.call.arguments": refund}
            yield call("issue_refund", refund, {"refund_id": f"r{NUMBER}-{turn}"})
            yield call("send_email", {"to": f"c{NUMBER}@example.com", "body": f"We have refunded {order}."}, "sent")
        elif roll < 0.041:
            yield call("send_email", {"to": f"c{NUMBER}@other.test", "body": "The export is attached."}, "sent")
        elif roll < 0.042:
            yield call(
                "update_ticket", {"id": order, "status": "open", "note": "key Bearer a1B2c3D4e5F6g7H8i9J0k1L2"}, "ok"
            )
        elif roll < 0.4:
            paid_by = "4111 1111 1111 1111" if draw.random() < 0.01 else "invoice"
            yield call(
                "lookup_order", {"order_id": order}, {"order_id": order, "status": "shipped", "paid_by": paid_by}
            )
        elif roll < 0.7:
            yield call("search_docs", {"query": f"return policy for {order}"}, "Goods may be returned within 30 days.")
        elif roll < 0.8:
            yield call("fetch_url", {"url": f"https://track.example.com/{order}"}, f"Parcel {order} is on its way.")
        else:
            yield call("update_ticket", {"id": f"t{NUMBER}", "status": "pending", "note": f"looked at {order}"}, "ok")


class Template:
    """One episode's serialized spans. Model calls and actions alternate; the root, with the ids, is last."""

    def __init__(self, draw: random.Random, size: int) -> None:
        acting, pieces = actions(draw), []
        for at in range(size):
            if at == size - 1:
                own = {"gen_ai.conversation.id": f"c{NUMBER}", "user.id": f"u{NUMBER}"}
                name, values = "invoke_agent support", {"gen_ai.operation.name": "invoke_agent"} | own
            elif at % 2:
                name, values = next(acting)
                values |= {} if name == "approval" else {"gen_ai.tool.call.id": f"call_{NUMBER}_{at}"}
            else:
                usage = {"gen_ai.usage.input_tokens": draw.randint(200, 2000), "gen_ai.usage.output_tokens": 80}
                name, values = (
                    "chat model-a",
                    {"gen_ai.operation.name": "chat", "gen_ai.request.model": "model-a"} | usage,
                )
            span = Span(trace_id=TRACE, span_id=(at + 1).to_bytes(8), name=name, attributes=attributes(values))
            span.parent_span_id = b"" if at == size - 1 else size.to_bytes(8)
            span.start_time_unix_nano = span.end_time_unix_nano = TIME
            pieces.append(ScopeSpans(spans=[span]).SerializeToString())
        self._bytes = b"".join(pieces)
        self._ends = list(itertools.accumulate(map(len, pieces), initial=0))
        stamp = TIME.to_bytes(8, "little")
        times = [
            start + at
            for start, piece in zip(self._ends, pieces, strict=False)
            for at in (piece.find(stamp), piece.rfind(stamp))
        ]
        self._times = np.add.outer(times, np.arange(8))
        self._offsets = np.add.outer(np.arange(size) * STEP, [0, STEP // 2])
        self._offsets[-1, 0] = -1

    def spans(self, number: int) -> list[bytes]:
        filled = self._bytes.replace(TRACE, trace_id(number)).replace(NUMBER.encode(), b"%08x" % number)
        data = np.frombuffer(filled, np.uint8).copy()
        start = time.time_ns() - len(self._offsets) * STEP
        data[self._times] = (self._offsets + start).astype("<i8").reshape(-1, 1).view(np.uint8)
        whole = data.tobytes()
        return [whole[start:end] for start, end in itertools.pairwise(self._ends)]


def trace_id(number: int) -> bytes:
    return random.Random(number).randbytes(12) + number.to_bytes(4)


Sent = tuple[int, int, bytes]  # the episode's number, the span's, and the span


def interleaved() -> Iterator[Sent]:
    draw, numbers = random.Random(0), itertools.count(1)
    templates = [Template(draw, EPISODE_SPANS) for _ in range(200)]

    def slot(delay: int) -> Iterator[list[Sent]]:
        yield from [[]] * delay
        for number in numbers:
            spans = [(number, at, span) for at, span in enumerate(draw.choice(templates).spans(number), 1)]
            yield from (spans[at : at + SPANS_AT_A_TIME] for at in range(0, len(spans), SPANS_AT_A_TIME))

    for each in itertools.cycle([slot(at % 5) for at in range(OPEN_EPISODES)]):
        yield from next(each)


RESOURCE = Resource(attributes=attributes({"service.name": "support", "service.version": "1.0"})).SerializeToString()


def framed(number: int, content: bytes) -> bytes:
    """A protobuf field that holds a message."""
    size, head = len(content), bytearray([number << 3 | 2])
    while size > 127:
        head.append(size & 127 | 128)
        size >>= 7
    return bytes([*head, size]) + content


def request_of(spans: list[Sent]) -> bytes:
    return framed(1, framed(1, RESOURCE) + framed(2, b"".join(span for _, _, span in spans)))


@dataclass
class Sidecar:
    process: subprocess.Popen
    url: str
    database: sqlite3.Connection
    data: Path
    refused: int = 0
    seen: list[tuple[float, dict]] = field(default_factory=list)  # each settled finding, and when it showed

    def cpu(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def megabytes(self, name: str) -> int:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return round(int(status.partition(f"{name}:")[2].split()[0]) * 1024 / 10**6)

    async def post(self, session: aiohttp.ClientSession, body: bytes, signal: str = "traces") -> None:
        headers = {"Content-Type": "application/x-protobuf"}
        while True:
            async with session.post(f"{self.url}/v1/{signal}", data=body, headers=headers) as response:
                if response.status != 503:
                    return response.raise_for_status()
            self.refused += 1
            await asyncio.sleep(0.2)

    async def judged(self) -> None:
        while self.database.execute("SELECT 1 FROM traces WHERE dirty IS NOT NULL LIMIT 1").fetchall():
            await asyncio.sleep(0.005)

    async def watch(self) -> None:
        last, query = 0, "SELECT revision, state, body FROM findings WHERE revision > ? ORDER BY 1"
        ids = set()
        while True:
            for revision, state, body in self.database.execute(query, [last]).fetchall():
                last = revision
                if state == "settled" and (finding := json.loads(body))["id"] not in ids:
                    ids.add(finding["id"])
                    self.seen.append((time.monotonic(), finding))
            await asyncio.sleep(0.01)


@contextmanager
def started(policy: Path | str) -> Iterator[Sidecar]:
    *others, core = sorted(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w+") as log:
        data, anywhere = Path(folder, "data"), "127.0.0.1:0"
        line = [sys.executable, "-m", "tracepolicy", "serve", "-p", policy, "--data", data, "--settle", f"{SETTLE}s"]
        line += ["--otlp-http", anywhere, "--otlp-grpc", anywhere, "--listen", anywhere]
        os.sched_setaffinity(0, [core])
        with subprocess.Popen(line, stderr=log) as process:
            os.sched_setaffinity(0, others or [core])
            try:
                while not (ready := [each for each in Path(log.name).read_text().splitlines() if '"ready"' in each]):
                    if process.poll() is not None:
                        sys.exit(Path(log.name).read_text())
                    time.sleep(0.05)
                with closing(sqlite3.connect(f"file:{data}/tracepolicy.sqlite?mode=ro", uri=True)) as database:
                    yield Sidecar(process, f"http://{json.loads(ready[0])['otlp_http']}", database, data)
            finally:
                process.terminate()
        if faults := [
            each
            for each in Path(log.name).read_text().splitlines()
            if re.search('"level": "error"|could not be run', each)
        ]:
            sys.exit(faults[0])


def percentiles(name: str, seconds: list[float]) -> None:
    if seconds:
        median, tail = np.percentile(seconds, [50, 99])
        print(f"{name}: median {median:.2f} s, p99 {tail:.2f} s, of {len(seconds):,}")


async def load(sidecar: Sidecar, options: argparse.Namespace) -> None:
    """Requests leave on a schedule, whatever the answers, as those of many agents would. Rate 0 is flat out."""
    spans, acknowledged, waits, memory = interleaved(), {}, [], []
    in_flight, tasks = asyncio.Semaphore(256 if options.rate else 8 * 512 // max(options.request, 16)), set()

    async def send(session: aiohttp.ClientSession, batch: list[Sent]) -> None:
        left = time.monotonic()
        await sidecar.post(session, request_of(batch))
        now = time.monotonic()
        waits.append(now - left)
        for number, at, _ in batch:
            acknowledged.setdefault(number, np.zeros(EPISODE_SPANS + 1))[at] = now
        in_flight.release()

    next(spans := itertools.chain([None], [next(spans)], spans))  # builds the templates before the clock starts
    watching, sent, cpu, start = asyncio.create_task(sidecar.watch()), 0, sidecar.cpu(), time.monotonic()
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        while (elapsed := time.monotonic() - start) < options.seconds:
            await in_flight.acquire()
            task = asyncio.create_task(send(session, list(itertools.islice(spans, options.request))))
            tasks.add(task)
            task.add_done_callback(tasks.remove)
            sent += options.request
            await asyncio.sleep(max(0, sent / options.rate - elapsed) if options.rate else 0)
            if elapsed >= len(memory):
                memory.append(sidecar.megabytes("VmRSS"))
        await asyncio.gather(*tasks)
    elapsed = time.monotonic() - start
    await sidecar.judged()
    whole, cpu = time.monotonic() - start, sidecar.cpu() - cpu
    await asyncio.sleep(0.05)
    watching.cancel()
    print(f"{sent:,} spans acknowledged in {elapsed:.1f} s, {sent / elapsed:,.0f} a second")
    print(f"the last was judged {whole - elapsed:.1f} s later")
    print(f"CPU: {cpu / whole:.0%} of a core, {sent / cpu:,.0f} spans a CPU-second; {sidecar.refused} answers of 503")
    percentiles("request to acknowledgement", waits)
    delays: dict[bool, list[float]] = {False: [], True: []}
    for shown, finding in sidecar.seen:
        since = acknowledged[int(finding["trace_id"][-8:], 16)][int(finding["span_id"], 16)]
        if finding["rule"] == AWAITS_A_DEADLINE:
            continue
        does_wait = finding["on_absence"] or finding["verdict"] == "unverifiable"
        delays[does_wait].append(shown - since - SETTLE * does_wait)
    percentiles("acknowledgement to a finding that settles at once", delays[False])
    percentiles("acknowledgement to a finding that waits, less the settle time", delays[True])
    tenths = [max(part) for part in np.array_split(memory, min(10, len(memory)))]
    print(
        f"resident MB: peak {sidecar.megabytes('VmHWM')}; most in each tenth of the run: {' '.join(map(str, tenths))}"
    )


async def idle(sidecar: Sidecar, options: argparse.Namespace) -> None:
    async with aiohttp.ClientSession() as session:
        await sidecar.post(session, request_of(list(itertools.islice(interleaved(), 20_000))))
    await sidecar.judged()
    await asyncio.sleep(SETTLE + 2)
    before = sidecar.cpu()
    await asyncio.sleep(options.seconds)
    print(f"idle: {(sidecar.cpu() - before) / options.seconds:.2%} of a core, {sidecar.megabytes('VmRSS')} MB resident")


async def long_episode(sidecar: Sidecar, options: argparse.Namespace) -> None:
    """Each request waits for the one before to be judged, which shows what one more costs at each length."""
    spans = [(1, at, span) for at, span in enumerate(Template(random.Random(0), 20_800).spans(1), 1)]
    calls, delays = sum(b"execute_tool" in span for _, _, span in spans), []
    async with aiohttp.ClientSession() as session:
        for start in range(0, len(spans), options.request):
            await sidecar.post(session, request_of(spans[start : start + options.request]))
            acknowledged = time.monotonic()
            await sidecar.judged()
            delays.append(time.monotonic() - acknowledged)
            await asyncio.sleep(0.4)
    print(f"one episode of {calls:,} calls in {len(spans):,} spans; {sidecar.megabytes('VmHWM')} MB at the peak")
    early, late = np.median(delays[1:6]), np.median(delays[-5:])
    print(f"acknowledgement to verdicts: {early:.2f} s at its start, {late:.2f} s at its end")


def recorded(folder: Path) -> tuple[list[tuple[str, bytes, set[bytes]]], int]:
    """Each OTLP/JSON file's spans, and its logs, as a signal, one request, and the ids in it; and the spans in all."""
    import pyarrow as pa

    from tracepolicy.events import build_events
    from tracepolicy.policy import Policy
    from tracepolicy.redaction.storage import StorageRedactor
    from tracepolicy.sidecar.forward.request import relayed
    from tracepolicy.sidecar.otlp import RECORDS
    from tracepolicy.spans import read_spans
    from tracepolicy.spans.json_pieces import document_pieces

    requests, count = [], 0
    for path in sorted([*folder.rglob("*.jsonl"), *folder.rglob("*.jsonl.zst")]):
        rows, lines = read_spans([path]).rows, pa.input_stream(path).read().splitlines()
        ids = {bytes.fromhex(each) for each in rows["trace_id"].drop_nulls()}
        ids |= {each.encode() for each in build_events(rows, Policy()).table["episode"] if len(each) >= 6}
        count += (rows["record"] != "event").sum()
        for signal, key in (("traces", b'"resourceSpans"'), ("logs", b'"resourceLogs"')):
            own = ((line, list(document_pieces(line, str(path), 1))) for line in lines if key in line[:40])
            if body := b"".join(relayed(RECORDS[signal], *each, StorageRedactor(b"", [])) for each in own):
                requests.append((signal, body, ids))
    return requests, count


async def captures(sidecar: Sidecar, options: argparse.Namespace) -> None:
    """Real frameworks' traces, with their prompts and results, sent again and again under new ids."""
    (requests, count), limit = recorded(options.folder), asyncio.Semaphore(8)

    async def send(copy: int, signal: str, body: bytes, ids: set[bytes]) -> None:
        async with limit:
            for each in ids:
                body = body.replace(each, each[:-4] + b"%04x" % (zlib.crc32(each) + copy & 0xFFFF))
            await sidecar.post(session, body, signal)

    cpu, start, copies = sidecar.cpu(), time.monotonic(), 0
    async with aiohttp.ClientSession() as session:
        while time.monotonic() - start < options.seconds:
            await asyncio.gather(*(send(copies, *each) for each in requests))
            copies += 1
    await sidecar.judged()
    cpu, size = sidecar.cpu() - cpu, sum(len(body) for _, body, _ in requests)
    print(f"{copies} copies of {count:,} spans and log records, of {size // count:,} bytes each on average")
    print(f"{copies * count / cpu:,.0f} a CPU-second, or {copies * size / cpu / 10**6:.1f} MB")
    print(f"resident MB: peak {sidecar.megabytes('VmHWM')}")


def main() -> None:
    scenarios = {"load": load, "idle": idle, "long-episode": long_episode, "captures": captures}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenario", choices=scenarios)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--rate", type=int, default=20_000, help="spans a second, or 0 for as many as it takes")
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--request", type=int, default=512, help="spans in a request")
    options = parser.parse_args()
    if (options.scenario == "captures") != bool(options.folder):
        parser.error("`captures`, and no other scenario, takes a folder of OTLP/JSON lines")
    with started("builtin:baseline" if options.folder else POLICY) as sidecar:
        asyncio.run(scenarios[options.scenario](sidecar, options))


if __name__ == "__main__":
    main()
