"""What the console's pages cost with few findings in the store, and with many.

    python benchmarks/console.py [--findings 1000 100000] [--repeats 5]

A real sidecar judges 1,000 episodes of twelve services, each with a policy and with one finding in each episode. Their
rows are then copied under new ids, at times spread over a day, since judging is not what is measured. A figure is the
least CPU time that the whole process, client included, took for one request over HTTP.
"""

import argparse
import asyncio
import json
import sqlite3
import tempfile
import time
from pathlib import Path

import aiohttp

from tracepolicy.sidecar.app import create_server
from tracepolicy.sidecar.config import Config
from tracepolicy.sidecar.server import Server

SERVICES, RULES, VERSIONS, JUDGED = 12, 5, 4, 1000
DAY = 86_400 * 10**9
TOKENS = {"all": "benchmark-token-for-every-service", "some": "benchmark-token-for-some-services"}
PAGES = {
    "the front page, 24h": ("all", ""),
    "the last hour": ("all", "?period=1h"),
    "one service and rule": ("all", "?service=agent-3&rule=rule-3"),
    "the last page, newest first": ("all", "?sort=newest&page=2000"),
    "grouped by version": ("all", "?group=service_version"),
    "grouped by state": ("all", "?group=state"),
    "a token for `agent-1*`": ("some", ""),
    "a search for part of an id": ("all", "episodes?q=de-77"),
    "a search for a user": ("all", "episodes?q=user-77"),
    "an episode": ("all", "episode?id=episode-77"),
    "status": ("all", "status"),
}


def policy(service: int) -> str:
    rules = [{"id": f"rule-{n}", "when": {"tool": f"tool-{n}"}, "forbid": True} for n in range(RULES)]
    return json.dumps({"applies_to": {"service": f"agent-{service}"}, "rules": rules})


def attributes(values: dict[str, str]) -> list[dict[str, object]]:
    return [{"key": key, "value": {"stringValue": value}} for key, value in values.items()]


def episode(number: int, now: int) -> dict[str, object]:
    call = {"operation.name": "execute_tool", "tool.name": f"tool-{number % RULES}", "tool.call.arguments": "{}"}
    own = {f"gen_ai.{key}": value for key, value in (call | {"conversation.id": f"episode-{number}"}).items()}
    times = dict.fromkeys(("startTimeUnixNano", "endTimeUnixNano"), str(now - number * DAY * 9 // (10 * JUDGED)))
    span = {"traceId": f"{number + 1:032x}", "spanId": f"{1:016x}", **times}
    release = {"service.name": f"agent-{number % SERVICES}", "service.version": str(number * VERSIONS // JUDGED)}
    spans = [span | {"attributes": attributes(own | {"user.id": f"user-{number}"})}]
    return {"resource": {"attributes": attributes(release)}, "scopeSpans": [{"spans": spans}]}


def copy_rows(database: sqlite3.Connection, copies: range) -> None:
    """Add copies of the judged episodes' rows to the tables that the pages query."""
    for table in ("findings", "episodes", "episode_services", "links", "users"):
        columns = [row[1] for row in database.execute(f"PRAGMA table_info({table})")]
        changed = {name: f"{name} || '~' || ?1" for name in ("id", "episode", "trace_key", "user")}
        changed |= {name: f"{name} - ?1 * 1000000000" for name in ("time_ns", "start_ns", "end_ns")}
        changed |= {"revision": "-revision - ?1 * 1000000", "number": "NULL"}
        database.execute(f"CREATE TEMP TABLE IF NOT EXISTS judged_{table} AS SELECT * FROM {table}")
        values = ", ".join(changed.get(name, name) for name in columns)
        database.executemany(f"INSERT INTO {table} SELECT {values} FROM judged_{table}", [[each] for each in copies])


def count_settled(server: Server) -> int:
    with server.store.reading() as database:
        return int(database.execute("SELECT count(*) FROM findings WHERE state = 'settled'").fetchone()[0])


async def cost(client: aiohttp.ClientSession, url: str, token: str) -> tuple[float, int]:
    began = time.process_time()
    async with client.get(url, headers={"Authorization": f"Bearer {token}"}, raise_for_status=True) as response:
        size = len(await response.read())
    return time.process_time() - began, size


def configured(folder: Path) -> Config:
    (policies := folder / "policies").mkdir()
    for service in range(SERVICES):
        (policies / f"team-{service}.yaml").write_text(policy(service))
    tokens = {
        "all": {"token": TOKENS["all"], "role": ["send", "operate"]},
        "some": {"token": TOKENS["some"], "role": "operate", "services": "agent-1*"},
    }
    (folder / "tokens.yaml").write_text(json.dumps({"tokens": tokens}))
    places = {"policy": str(policies), "data": folder / "data", "tokens_file": folder / "tokens.yaml"}
    addresses = {"listen": "127.0.0.1:0", "otlp_http": "127.0.0.1:0", "otlp_grpc": "off"}
    return Config.model_validate(places | addresses | {"settle": "0s", "max_wait": "0s"})


async def measure(folder: Path, sizes: list[int], repeats: int) -> dict[str, list[tuple[float, int]]]:
    server, costs = create_server(configured(folder)), {name: [] for name in PAGES}
    async with server.running(), aiohttp.ClientSession() as client:
        traces = {"resourceSpans": [episode(number, time.time_ns()) for number in range(JUDGED)]}
        url, headers = f"http://{server.addresses['otlp_http']}/v1/traces", {"Authorization": f"Bearer {TOKENS['all']}"}
        await client.post(url, json=traces, headers=headers, raise_for_status=True)
        while (stored := count_settled(server)) < JUDGED:
            await asyncio.sleep(0.1)
        for size in sizes:
            with server.store.transaction() as database:
                copy_rows(database, range(stored // JUDGED, size // JUDGED))
            stored = count_settled(server)
            assert stored == size
            for name, (who, page) in PAGES.items():
                url = f"http://{server.addresses['listen']}/ui/{page}"
                costs[name].append(min([await cost(client, url, TOKENS[who]) for _ in range(repeats)]))
    return costs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--findings", type=int, nargs="+", default=[1000, 100_000], help="multiples of 1000, rising")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        costs = asyncio.run(measure(Path(folder), options.findings, options.repeats))
    print(f"| Page | {' | '.join(f'{size:,} findings' for size in options.findings)} | Ratio | Size |")
    print("|---|" + "--:|" * (len(options.findings) + 2))
    for name, own in costs.items():
        times = " | ".join(f"{seconds * 1000:.0f} ms" for seconds, _ in own)
        print(f"| {name} | {times} | {own[-1][0] / own[0][0]:.1f} | {own[-1][1] / 1000:.0f} kB |")


if __name__ == "__main__":
    main()
