"""What recording and the guard cost an agent.

python benchmarks/sdk.py [--decisions 300] [--sidecar]
"""

import argparse
import contextlib
import json
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExporter, SpanExportResult

import tracepolicy

HISTORY, DECISIONS_AN_EPISODE = 100, 10
REFUND = {"tool": "issue_refund"}
SELECTING = [
    {"when": REFUND | {"where": "args.amount > 100"}, "require_approval": {"within": "15m"}},
    {"when": REFUND, "limit": {"of": "sum(args.amount)", "max": 100_000}},
    {"when": REFUND, "allow_destinations": {"emails": ["*@example.com"]}},
    {"when": REFUND, "require_before": {"tool": "lookup_order", "same": ["args.order_id"]}},
    {"when": {"effect": "irreversible"}, "forbid_after": {"event": "stop", "until": {"event": "resume"}}},
]
OTHERS = [rule | {"when": {"tool": f"other_{n}"}} for n, rule in enumerate(SELECTING * 3)]
POLICY = {
    "tools": {"issue_refund": {"effect": "irreversible", "destinations": {"notify": "email"}}},
    "rules": [{"id": f"rule-{n}", **rule} for n, rule in enumerate(SELECTING + OTHERS)],
}


class Discard(SpanExporter):
    """Exporting costs the same on both sides, and would only bring the ratio nearer to 1."""

    def export(self, spans: object) -> SpanExportResult:
        return SpanExportResult.SUCCESS


def new_provider() -> TracerProvider:
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(Discard()))
    return provider


def lookup_order(order_id: str) -> dict[str, str]:
    return {"id": order_id, "status": "delivered"}


def issue_refund(order_id: str, amount: float, notify: str) -> str:
    return "refunded"


def microseconds(**ways: Callable[[], object]) -> dict[str, float]:
    """The best CPU time for a call of each, taken in turns so that the machine's moods fall on all alike."""
    best = dict.fromkeys(ways, float("inf"))
    for turn in range(15):
        for name, way in ways.items():
            with tracepolicy.episode(f"{name}-{turn}", user="lee"):
                start = time.process_time()
                for _ in range(500):
                    way()
                best[name] = min(best[name], (time.process_time() - start) / 500 * 1e6)
    return best


def recording() -> None:
    tracer, recorded = new_provider().get_tracer("bare"), tracepolicy.tool(lookup_order)
    said = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "lookup_order"}
    said |= {"gen_ai.conversation.id": "conv-1", "user.id": "lee"}

    def empty() -> None:
        with tracer.start_as_current_span("execute_tool lookup_order"):
            lookup_order("A-17")

    def by_hand() -> None:
        attributes = said | {"gen_ai.tool.call.arguments": json.dumps({"order_id": "A-17"})}
        with tracer.start_as_current_span("execute_tool lookup_order", attributes=attributes) as span:
            span.set_attribute("gen_ai.tool.call.result", json.dumps(lookup_order("A-17")))

    took = microseconds(empty=empty, by_hand=by_hand, recorded=lambda: recorded("A-17"))
    print(f"a recorded call                      {took['recorded']:6.1f} us")
    for name, label in (("empty", "a span with no attributes"), ("by_hand", "the same span, written by hand")):
        print(f"{label:36} {took[name]:6.1f} us  (recording takes {took['recorded'] / took[name]:.2f} times that)")


def unselected(guard: tracepolicy.Guard) -> None:
    guarded, recorded = tracepolicy.tool(guard=guard)(lookup_order), tracepolicy.tool(lookup_order)
    took = microseconds(guarded=lambda: guarded("A-17"), recorded=lambda: recorded("A-17"))
    print(f"a guarded call that no rule selects  {took['guarded']:6.1f} us  (unguarded: {took['recorded']:.1f} us)")


def decisions(guard: tracepolicy.Guard, count: int, place: str) -> None:
    """The wall time of whole guarded calls. Every other one lacks its approval, and is blocked."""
    lookup, unguarded = tracepolicy.tool(lookup_order), tracepolicy.tool(issue_refund)
    guarded = tracepolicy.tool(guard=guard)(issue_refund)
    took: dict[str, list[float]] = {"allowed": [], "blocked": []}

    def refund(tool: Callable[..., str], number: int, *, approved: bool) -> float:
        arguments = {"order_id": f"A-{number}", "amount": 250, "notify": "lee@example.com"}
        lookup(f"A-{number}")
        if approved:
            tracepolicy.record_approval("issue_refund", arguments, approver="kim")
        start, ran = time.perf_counter(), None
        with contextlib.suppress(tracepolicy.Blocked):
            ran = tool(**arguments)
        elapsed = time.perf_counter() - start
        assert bool(ran) == approved
        return elapsed * 1000

    for episode in range(-1, 2 * count // DECISIONS_AN_EPISODE):  # the first one plans the queries
        with tracepolicy.episode(f"{place}-{episode}", user="lee"):
            tracepolicy.record_stop()  # or the rule about stops would have nothing to do
            tracepolicy.record_resume()
            for number in range(HISTORY // 2):
                refund(unguarded if number < HISTORY // 2 - 1 else guarded, number, approved=True)
            for number in range(DECISIONS_AN_EPISODE):
                approved = number < DECISIONS_AN_EPISODE // 2
                elapsed = refund(guarded, HISTORY + number, approved=approved)
                took["allowed" if approved else "blocked"] += [elapsed] if episode >= 0 else []
    for name, times in took.items():
        median, p99 = statistics.median(times), statistics.quantiles(times, n=100, method="inclusive")[-1]
        print(f"{f'{name}, {place}':36} {median:6.1f} ms at the median, {p99:.1f} ms at p99, of {len(times)}")


@contextlib.contextmanager
def sidecar(policy: Path) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    listeners = ["--listen", f"127.0.0.1:{port}", "--otlp-http", "127.0.0.1:0", "--otlp-grpc", "off"]
    line = [sys.executable, "-m", "tracepolicy", "serve", "-p", policy, "--data", policy.with_name("data"), *listeners]
    with subprocess.Popen(line, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--decisions", type=int, default=300, help="of each kind")
    parser.add_argument("--sidecar", action="store_true", help="also decide through a sidecar")
    options = parser.parse_args()
    tracepolicy.instrument(tracer_provider=new_provider())
    recording()
    print("engine libraries loaded so far:", sorted({"duckdb", "polars", "pyarrow"} & sys.modules.keys()) or "none")
    with tempfile.TemporaryDirectory() as folder:
        (policy := Path(folder, "policy.yaml")).write_text(json.dumps(POLICY))
        decisions(guard := tracepolicy.Guard(policy), options.decisions, "in process")
        if options.sidecar:
            with sidecar(policy) as url:
                decisions(tracepolicy.Guard(url), options.decisions, "through a sidecar")
        unselected(guard)


if __name__ == "__main__":
    main()
