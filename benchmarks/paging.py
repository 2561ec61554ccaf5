"""The time from a finding's settling until its page has arrived, with `tracepolicy serve` as a process.

    python benchmarks/paging.py [--pages 1000] [--rate 20] [--background 2000]

Every violation is an incident of its own, and each goes to two signed webhooks: one answers and one hangs. A time
starts at `settled_at` in the store, which is taken before the transaction that settles the finding.
"""

import argparse
import asyncio
import base64
import json
import os
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
import numpy as np
from aiohttp import web

from tracepolicy.store.findings import read_findings
from tracepolicy.store.snapshot import Snapshot

POLICY = """
rules: [{id: no-payments, severity: critical, when: {tool: pay}, forbid: true}]
triggers: [{id: page, do: [hanging, oncall], storm: off}]
"""


def episode(number: int, clean_calls: int) -> bytes:
    now, spans = time.time_ns(), []
    for at, tool in enumerate([*["read"] * clean_calls, "pay"], 1):
        values = {"operation.name": "execute_tool", "tool.name": tool, "tool.call.arguments": json.dumps({"n": at})}
        attributes = [{"key": f"gen_ai.{key}", "value": {"stringValue": value}} for key, value in values.items()]
        times = dict.fromkeys(("startTimeUnixNano", "endTimeUnixNano"), str(now - 10**9 + at))
        spans.append({"traceId": f"{number:032x}", "spanId": f"{at:016x}", "attributes": attributes, **times})
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}).encode()


@asynccontextmanager
async def pager(arrivals: dict[str, int]) -> AsyncIterator[str]:
    is_over = asyncio.Event()

    async def receive(request: web.Request) -> web.Response:
        event = json.loads(await request.read())
        if request.path == "/hanging":
            await is_over.wait()
        else:
            arrivals.setdefault(event["data"]["findings"][0]["id"], time.time_ns())
        return web.Response()

    app = web.Application()
    app.router.add_post("/{target}", receive)
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        is_over.set()
        await runner.cleanup()


@asynccontextmanager
async def sidecar(folder: Path, hooks: str) -> AsyncIterator[str]:
    secret = "whsec_" + base64.b64encode(os.urandom(32)).decode()
    targets = {name: {"webhook": {"url": f"{hooks}/{name}", "secret": secret}} for name in ("hanging", "oncall")}
    config = {"policy": "policy.yaml", "data": "data", "otlp_http": 0, "otlp_grpc": "off", "listen": 0}
    (folder / "policy.yaml").write_text(POLICY)
    (folder / "sidecar.yaml").write_text(json.dumps(config | {"log_format": "json", "targets": targets}))
    with (log := folder / "log").open("w") as file:
        line = (sys.executable, "-m", "tracepolicy", "serve", "--config", str(folder / "sidecar.yaml"))
        process = await asyncio.create_subprocess_exec(*line, stderr=file)
    try:
        while not (ready := [line for line in log.read_text().split("\n")[:-1] if '"ready"' in line]):
            if process.returncode is not None:
                sys.exit(log.read_text())
            await asyncio.sleep(0.1)
        yield f"http://{json.loads(ready[0])['otlp_http']}/v1/traces"
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


async def measure(folder: Path, pages: int, rate: float, background: int) -> None:
    arrivals: dict[str, int] = {}
    sent: dict[str, int] = {}
    async with pager(arrivals) as hooks, sidecar(folder, hooks) as url, aiohttp.ClientSession() as session:

        async def send(number: int) -> None:
            await asyncio.sleep(number / rate)  # on a schedule, however slow the answers are
            body, sent[f"{number:032x}"] = episode(number, int(background / rate)), time.time_ns()
            async with session.post(url, data=body, headers={"Content-Type": "application/json"}) as response:
                response.raise_for_status()

        await asyncio.gather(*map(send, range(1, pages + 1)))
        async with asyncio.timeout(120):
            while len(arrivals) < pages:
                await asyncio.sleep(0.1)
    with Snapshot(folder / "data") as snapshot:
        found = read_findings(snapshot.database)
    arrived = np.array([arrivals[each] for each in found["id"]])
    starts = {
        "from settling": found["settled_at"].dt.epoch("ns").to_numpy(),
        "from sending the span": np.array([sent[each] for each in found["trace_id"]]),
    }
    print(f"{len(found):,} pages at {rate:g} a second, beside {background:,} clean spans a second")
    for name, start in starts.items():
        median, p99, worst = np.percentile((arrived - start) / 1e6, [50, 99, 100])
        print(f"{name:>22}: median {median:.0f} ms, p99 {p99:.0f} ms, worst {worst:.0f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pages", type=int, default=1000)
    parser.add_argument("--rate", type=float, default=20, help="pages a second")
    parser.add_argument("--background", type=int, default=2000, help="clean spans a second")
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(measure(Path(scratch), **vars(parser.parse_args())))
