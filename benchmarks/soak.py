"""This benchmark soaks `tracepolicy serve` in ordinary misuse, under the memory limit that we ship. Linux only.

    python benchmarks/soak.py [--minutes 20] [--quiet-minutes 2] [--kills 4]

Normal traffic first runs alone, which gives its quiet delay. It is then joined by an endless conversation, a busy
tenant, plain logs and idle connections, and the sidecar is killed now and then. A delay runs from the first attempt to
send a violation until its page reaches a webhook. The exit status is 1 if any check fails.
"""

import argparse
import asyncio
import base64
import itertools
import json
import os
import random
import resource
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp
import duckdb
import numpy as np
from aiohttp import web

POLICY = Path(__file__).with_suffix(".yaml")
MEMORY_LIMIT = 1 << 30  # as in deploy/kubernetes/native-sidecar.yaml
OPEN_FILES = 1024
IDLE_CONNECTIONS = 1500
SETTLE = 10
RULES = {"wipe": "no-wipe", "refund": "refund-approved"}  # the first pages at once, and the second after `SETTLE`
WORDS = ["order", "parcel", "invoice", "shipped", "returned", "customer", "warehouse", "delayed", "label", "route"]


class Sidecar:
    """This class runs the sidecar's process, on the same ports after each restart, and samples its memory."""

    def __init__(self, folder: Path, webhook: str) -> None:
        self.folder, self.otlp, self.api = folder, "127.0.0.1:0", "127.0.0.1:0"
        self.memory: list[tuple[float, int]] = []  # when, and the resident bytes
        self.peak = self.deaths = 0
        self.outages: list[tuple[float, float]] = []
        self._is_stopping = False
        secret = "whsec_" + base64.b64encode(os.urandom(32)).decode()
        settings = {"policy": str(POLICY.absolute()), "data": "data", "otlp_grpc": "off", "settle": f"{SETTLE}s"}
        targets = {"oncall": {"webhook": {"url": webhook, "secret": secret}}}
        (folder / "sidecar.yaml").write_text(json.dumps(settings | {"log_format": "json", "targets": targets}))

    @property
    def log(self) -> list[str]:
        return (self.folder / "log").read_text().split("\n")[:-1]

    async def start(self) -> None:
        with (self.folder / "log").open("a") as file:
            earlier = len(self.log)
            self._process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-m", "tracepolicy", "serve", "--config", self.folder / "sidecar.yaml"),
                *("--otlp-http", self.otlp, "--listen", self.api),
                stderr=file,
                preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES, OPEN_FILES)),
            )
        while not (ready := [json.loads(line) for line in self.log[earlier:] if '"ready"' in line]):
            if self._process.returncode is not None:
                sys.exit("\n".join(self.log[earlier:]))
            await asyncio.sleep(0.05)
        self.otlp, self.api = ready[0]["otlp_http"], ready[0]["listen"]

    async def restart(self) -> None:
        self._is_stopping, since = True, time.monotonic()
        await self.kill()
        await self.start()
        self._is_stopping = False
        self.outages.append((since, time.monotonic()))

    async def kill(self) -> None:
        if self._process.returncode is None:
            self._process.kill()
        await self._process.wait()

    async def stop(self) -> None:
        self._is_stopping = True
        self._process.terminate()
        await self._process.wait()

    async def watch(self) -> None:
        """Stand in for the kernel and the kubelet: kill the process at the memory limit, and restart it if it died."""
        while True:
            await asyncio.sleep(0.1)
            if self._is_stopping:
                continue
            resident, peak = self._bytes("VmRSS"), self._bytes("VmHWM")
            self.memory.append((time.monotonic(), resident))
            self.peak = max(self.peak, peak)
            if peak > MEMORY_LIMIT or self._process.returncode is not None:
                self.deaths += 1
                await self.restart()

    def _bytes(self, name: str) -> int:
        try:
            return int(Path(f"/proc/{self._process.pid}/status").read_text().split(f"{name}:")[1].split()[0]) * 1024
        except (OSError, IndexError):  # it has just died
            return 0


def attributes(values: dict[str, str]) -> list[dict]:
    return [{"key": key, "value": {"stringValue": value}} for key, value in values.items()]


@dataclass
class Traffic:
    """This class sends each kind of traffic, and remembers what was acknowledged and what should page."""

    sidecar: Sidecar
    numbers: itertools.count = field(default_factory=lambda: itertools.count(1))
    sessions: dict[str, aiohttp.ClientSession] = field(default_factory=dict)  # one for each service, as if a process
    spans: list[int] = field(default_factory=list)
    lines: int = 0
    refused: Counter = field(default_factory=Counter)
    violations: dict[tuple[str, str], float] = field(default_factory=dict)  # by episode and rule: when first sent
    decisions: list[float] = field(default_factory=list)
    idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = field(default_factory=list)
    prose: str = field(default_factory=lambda: " ".join(random.Random(0).choices(WORDS, k=200_000)))

    async def post(self, service: str, url: str, body: dict) -> None:
        """Send until the answer is 200, as an SDK does."""
        if service not in self.sessions:
            self.sessions[service] = aiohttp.ClientSession()
        while True:
            try:
                async with self.sessions[service].post(url, json=body) as response:
                    if response.status != 503:
                        return response.raise_for_status()
                    self.refused[service] += 1
            except (aiohttp.ClientConnectionError, TimeoutError):
                pass
            await asyncio.sleep(1)

    def text(self, size: int) -> str:
        start = random.randrange(len(self.prose) - size)
        return self.prose[start : start + size]

    def trace(self, conversation: str, tenant: str, calls: list[tuple[str, str]]) -> list[dict]:
        """Return a root and its calls, each given as a tool and its result."""
        root, now = next(self.numbers), time.time_ns() - 10**8
        whose = {"gen_ai.conversation.id": conversation, "tenant.id": tenant}

        def span(number: int, start: int, end: int, values: dict[str, str]) -> dict:
            ids = {"traceId": f"{root:032x}", "spanId": f"{number:016x}"}
            ids |= {} if number == root else {"parentSpanId": f"{root:016x}"}
            times = {"startTimeUnixNano": str(now + start), "endTimeUnixNano": str(now + end)}
            return ids | times | {"name": values["gen_ai.operation.name"], "attributes": attributes(values | whose)}

        spans = []
        for at, (tool, result) in enumerate(calls, 1):
            number = next(self.numbers)
            call = {"name": tool, "call.arguments": json.dumps({"id": number}), "call.result": result}
            values = {f"gen_ai.tool.{key}": value for key, value in call.items()}
            spans.append(span(number, at * 1000, at * 1000 + 500, {"gen_ai.operation.name": "execute_tool"} | values))
            if tool in RULES:
                self.violations[conversation, RULES[tool]] = time.monotonic()
        return [*spans, span(root, 0, 10**7, {"gen_ai.operation.name": "invoke_agent"})]

    async def export(self, service: str, spans: list[dict]) -> None:
        own = {"resource": {"attributes": attributes({"service.name": service})}, "scopeSpans": [{"spans": spans}]}
        await self.post(service, f"http://{self.sidecar.otlp}/v1/traces", {"resourceSpans": [own]})
        self.spans += [int(each["spanId"], 16) for each in spans]

    async def normal(self, turn: int) -> None:
        calls = [*(("read", self.text(500)) for _ in range(17)), ("pay", "ok"), (list(RULES)[turn % 2], "ok")]
        await self.export("normal", self.trace(f"normal-{turn}", f"small-{turn % 50}", calls))

    async def endless(self, turn: int) -> None:
        calls = [("read", self.text(100_000)) for _ in range(10)]
        await self.export("endless", self.trace("default", "endless", calls))

    async def busy_tenant(self, turn: int) -> None:
        calls = [("pay", "ok"), *(("read", self.text(2000)) for _ in range(9))]
        await self.export("busy", [span for n in range(10) for span in self.trace(f"busy-{turn}-{n}", "big", calls)])

    async def decide(self, turn: int) -> None:
        since = time.monotonic()
        call = {"episode": f"asks-{turn}", "tool": "pay", "arguments": {}, "attributes": {"tenant.id": "big"}}
        call["reserve"] = False
        await self.post("guard", f"http://{self.sidecar.api}/api/v1/decide", call)
        self.decisions.append(time.monotonic() - since)

    async def logs(self, turn: int) -> None:
        now = time.time_ns()
        lines = [f"GET /orders/{turn}-{at} 200 {self.text(150)}" for at in range(1000)]
        records = [{"timeUnixNano": str(now + at), "body": {"stringValue": line}} for at, line in enumerate(lines)]
        body = {"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]}
        await self.post("logs", f"http://{self.sidecar.otlp}/v1/logs", body)
        self.lines += len(records)

    async def connect_and_idle(self, turn: int) -> None:
        """Open up to 100 more connections that send nothing, in place of those that the sidecar has closed."""
        for reader, writer in self.idle:
            if reader.at_eof() or reader.exception():
                writer.close()
        self.idle = [each for each in self.idle if not each[1].is_closing()]
        for at in range(min(100, IDLE_CONNECTIONS - len(self.idle))):
            host, port = (self.sidecar.otlp, self.sidecar.api)[at % 2].split(":")
            try:
                self.idle.append(await asyncio.wait_for(asyncio.open_connection(host, port), 2))
            except (OSError, TimeoutError):
                return


async def repeat(send: Callable[[int], Awaitable[None]], interval: float, seconds: float) -> None:
    """Send on a schedule, whatever the answers. The jitter keeps one sender from always following another."""
    start = time.monotonic()
    async with asyncio.TaskGroup() as group:
        for turn in range(int(seconds / interval)):
            await asyncio.sleep(start + (turn + random.random()) * interval - time.monotonic())
            group.create_task(send(turn))


async def misuse(traffic: Traffic, after: float, seconds: float, kills: int) -> None:
    async def kill() -> None:
        for _ in range(kills):
            await asyncio.sleep(seconds / (kills + 1))
            await traffic.sidecar.restart()

    await asyncio.sleep(after)
    each_second = (traffic.endless, traffic.busy_tenant, traffic.logs, traffic.connect_and_idle)
    await asyncio.gather(kill(), repeat(traffic.decide, 2, seconds), *(repeat(f, 1, seconds) for f in each_second))
    # By now the conversation is far past an episode's limit, and a violation in it must still page.
    await traffic.export("endless", traffic.trace("default", "endless", [("wipe", "ok")]))


def delays(traffic: Traffic, pages: dict[tuple[str, str], float], rule: str, start: float, end: float) -> list[float]:
    """Return the delays of normal traffic's pages, without those that an outage or its aftermath held up.

    For `SETTLE` after a start, findings wait by design, since senders may not have retried yet.
    """
    return [
        pages[key] - sent
        for key, sent in traffic.violations.items()
        if key[0].startswith("normal") and key[1] == rule and key in pages and start <= sent < end
        if not any(sent < up + SETTLE and pages[key] > down for down, up in traffic.sidecar.outages)
    ]


def checks(traffic: Traffic, pages: dict[tuple[str, str], float], mixed: float, end: float) -> dict[str, bool]:
    """Return each result in words, with whether it is as it should be. `mixed` is when the misuse began."""
    sidecar, results = traffic.sidecar, {}
    results[
        f"peak memory {sidecar.peak >> 20} MiB; deaths that were not planned: {sidecar.deaths}"
    ] = not sidecar.deaths
    samples = [size >> 20 for when, size in sidecar.memory if mixed <= when < end]
    tenths = [int(part.max()) for part in np.array_split(samples, 10)]
    is_level = max(tenths[7:]) <= 1.1 * max(tenths[:7])
    results[f"most MiB in each tenth: {' '.join(map(str, tenths))}"] = is_level

    files = str(sidecar.folder / "data/spans/*.parquet")
    stored = duckdb.execute("SELECT DISTINCT span_id FROM read_parquet(?) WHERE record = 'span'", [files]).fetchall()
    lost = set(traffic.spans) - {int(span_id, 16) for (span_id,) in stored}
    results[f"spans lost: {len(lost)} of {len(traffic.spans):,}"] = not lost
    query = "SELECT count(DISTINCT body) FROM read_parquet(?) WHERE record = 'log'"
    (lines,) = duckdb.execute(query, [files]).fetchone()
    results[f"log lines lost: {traffic.lines - lines} of {traffic.lines:,}"] = lines == traffic.lines
    missing, false = traffic.violations.keys() - pages.keys(), pages.keys() - traffic.violations.keys()
    results[f"pages missing: {len(missing)} of {len(traffic.violations):,}; false: {len(false)}"] = not missing | false

    for rule in RULES.values():
        quiet, loud = delays(traffic, pages, rule, 0, mixed), delays(traffic, pages, rule, mixed, end)
        for name, share in (("median", 50), ("p95", 95)):
            before, after = (np.percentile(each or [np.nan], share) for each in (quiet, loud))
            line = f"{rule}, {name}: {before:.2f} s quiet, {after:.2f} s mixed, {after / before:.2f} times"
            results[f"{line} ({len(quiet)} and {len(loud)} pages)"] = after <= 2 * before
    results[f"answers of 503: {dict(traffic.refused) or 0}"] = not traffic.refused["normal"]
    faults = [line for line in sidecar.log if '"level": "error"' in line or "Traceback" in line]
    results[f"errors in the log: {len(faults)} of {len(sidecar.log):,} lines {''.join(faults[:1])}"] = not faults
    return results


async def soak(folder: Path, minutes: float, quiet_minutes: float, kills: int) -> bool:
    pages: dict[tuple[str, str], float] = {}

    async def receive(request: web.Request) -> web.Response:
        for finding in (await request.json())["data"]["findings"]:
            pages.setdefault((finding["episode"], finding["rule"]), time.monotonic())
        return web.Response()

    app = web.Application()
    app.router.add_post("/", receive)
    await (pager := web.AppRunner(app)).setup()
    await web.TCPSite(pager, "127.0.0.1", 0).start()
    sidecar = Sidecar(folder, f"http://127.0.0.1:{pager.addresses[0][1]}/")
    await sidecar.start()
    traffic, watching = Traffic(sidecar), asyncio.create_task(sidecar.watch())
    try:
        quiet, seconds = quiet_minutes * 60, minutes * 60
        mixed = time.monotonic() + quiet
        await asyncio.gather(repeat(traffic.normal, 0.5, quiet + seconds), misuse(traffic, quiet, seconds, kills))
        end = time.monotonic()
        while traffic.violations.keys() - pages.keys() and time.monotonic() < end + 120:
            await asyncio.sleep(0.5)
        await sidecar.stop()
    finally:
        watching.cancel()
        await sidecar.kill()
        await asyncio.gather(pager.cleanup(), *(session.close() for session in traffic.sessions.values()))
    results = checks(traffic, pages, mixed, end)
    for line, holds in results.items():
        print("ok    " if holds else "FAILED", line)
    worst = max(pages[key] - sent for key, sent in traffic.violations.items() if key in pages and key[0] != "default")
    longest = max((up - down for down, up in sidecar.outages), default=0)
    print(f"{len(sidecar.outages)} restarts of up to {longest:.1f} s; with those, the slowest page took {worst:.1f} s")
    median, tail = np.percentile(traffic.decisions, [50, 95])
    print(f"the busy tenant's decisions: median {median:.2f} s, p95 {tail:.2f} s")
    return all(results.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=float, default=20, help="of mixed traffic")
    parser.add_argument("--quiet-minutes", type=float, default=2, help="of normal traffic alone, before that")
    parser.add_argument("--kills", type=int, default=4)
    options = parser.parse_args()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(0 if asyncio.run(soak(Path(folder), **vars(options))) else 1)


if __name__ == "__main__":
    main()
