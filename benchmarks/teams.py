"""This benchmark measures what it costs a sidecar to hold a policy for each team, against one policy for them all.

    python benchmarks/teams.py

The same spans, of twelve services, go through the sidecar's loop with no network. Each is judged by the same rules in
every arrangement but the last, in which a policy for all services judges it a second time.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

from tracepolicy.policy.loader import parse_policy
from tracepolicy.policy.sets import in_order
from tracepolicy.sidecar.config import Config
from tracepolicy.sidecar.evaluate.loop import Sidecar
from tracepolicy.spans.formats import otlp_json
from tracepolicy.store.findings import read_findings
from tracepolicy.store.writer import Store

SERVICES = [f"team-{number}" for number in range(12)]
RULES = """
rules:
  - {id: approved, when: {tool: refund}, require_approval: {}}
  - {id: small, when: {tool: order}, forbid: args.amount > 997}
  - {id: few, limit: {of: calls, max: 50}}
  - {id: looked-up, when: {tool: order}, require_before: {tool: search}}
"""
CALLS_AN_EPISODE = 10


def values(attributes):
    return [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]


def episode(number, now):
    spans = []
    for at in range(CALLS_AN_EPISODE):
        own = number * CALLS_AN_EPISODE + at + 1
        tool = "refund" if own % 499 == 0 else ("search", "order")[at % 2]
        attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": tool}
        attributes["gen_ai.tool.call.arguments"] = json.dumps({"amount": own % 1000})
        times = {"startTimeUnixNano": now + 10 * at, "endTimeUnixNano": now + 10 * at + 5}
        ids = {"traceId": f"{number + 1:032x}", "spanId": f"{own:016x}"}
        spans.append({**ids, **times, "name": tool, "attributes": values(attributes)})
    resource = {"attributes": values({"service.name": SERVICES[number % len(SERVICES)]})}
    return {"resource": resource, "scopeSpans": [{"spans": spans}]}


def batches(rounds, episodes):
    now = time.time_ns()
    for first in range(0, rounds * episodes, episodes):
        request = json.dumps({"resourceSpans": [episode(each, now) for each in range(first, first + episodes)]})
        yield from (each.rows for each in otlp_json.to_batches([otlp_json.decode_request(request)], ["benchmark"]))


def measure(texts, traffic):
    """Return the CPU seconds of a round, after one that prepares the queries, and the number of findings."""
    with tempfile.TemporaryDirectory() as folder, Store(Path(folder)) as store:
        sidecar, seconds = Sidecar(Config.model_validate({}), in_order(map(parse_policy, texts)), store), []
        for rows in traffic:
            started = time.process_time()
            sidecar.accept(rows)
            while sidecar.step():
                pass
            seconds.append(time.process_time() - started)
        sidecar.close()
        with store.reading() as database:
            return sum(seconds[1:]) / len(seconds[1:]), len(read_findings(database))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=8)
    rounds = parser.parse_args().rounds
    teams = [f"name: {name}\napplies_to: {{service: {name}}}{RULES}" for name in SERVICES]
    arrangements = {"one policy": [RULES], "twelve policies": teams, "and one for all": [*teams, RULES]}
    for episodes in (24, 1200):
        traffic, alone = list(batches(rounds, episodes)), None
        for name, texts in arrangements.items():
            seconds, findings = measure(texts, traffic)
            alone = alone or seconds
            print(
                f"{episodes * CALLS_AN_EPISODE:>6,} spans a round, {name:<16} {1000 * seconds:6.0f} ms of CPU, "
                f"{seconds / alone:4.1f} times; {findings:,} findings"
            )


if __name__ == "__main__":
    main()
