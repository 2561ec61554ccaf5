"""Measure the time that `tracepolicy proxy` adds to a tool call on stdio, and to the server's start.

python benchmarks/proxy.py [CALLS]
"""

import json
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

TRACEPOLICY = [sys.executable, "-m", "tracepolicy"]
POLICY = "rules: [{id: cap, when: {tool: refund}, limit: {of: calls, max: 100000}}]"
SERVER = """
import json, sys
for line in sys.stdin:
    result = {"content": [{"type": "text", "text": "done"}]}
    print(json.dumps({"jsonrpc": "2.0", "id": json.loads(line)["id"], "result": result}), flush=True)
"""


def measure(name, options, calls):
    """Print the time to the first answer, and the median for a tool that no rule selects and for one that one does."""
    server = [sys.executable, "-c", SERVER]
    started = time.perf_counter()
    line = [*TRACEPOLICY, "proxy", *options, "--", *server] if options else server
    with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def ask(method, **params):
            before = time.perf_counter()
            process.stdin.write(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode())
            process.stdin.write(b"\n")
            process.stdin.flush()
            assert b'"done"' in process.stdout.readline()
            return time.perf_counter() - before

        ask("ping")
        times = [time.perf_counter() - started]
        for tool in ("search", "refund"):
            times.append(statistics.median(ask("tools/call", name=tool, arguments={"n": n}) for n in range(calls)))
    print(f"{name:12}", *(f"{each * 1000:10.2f}" for each in times))


def main(calls, folder):
    (policy := folder / "policy.yaml").write_text(POLICY)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    record = ["--record", folder / "calls.jsonl"]
    print(f"{'ms':12}", *(f"{each:>10}" for each in ("start", "no rule", "a limit")))
    measure("no proxy", [], calls)
    measure("record only", ["--record-only", *record], calls)
    measure("a file", ["--policy", policy, *record], calls)
    serve = ["serve", "--policy", policy, "--data", folder / "data", "--otlp-http", "127.0.0.1:0", "--otlp-grpc", "off"]
    with subprocess.Popen([*TRACEPOLICY, *serve, "--listen", address], stderr=subprocess.DEVNULL) as sidecar:
        try:
            while sidecar.poll() is None:
                with suppress(OSError), urllib.request.urlopen(f"http://{address}/metrics"):
                    break
                time.sleep(0.1)
            measure("a sidecar", ["--policy", f"http://{address}"], calls)
        finally:
            sidecar.terminate()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(int(sys.argv[1]) if len(sys.argv) > 1 else 30, Path(scratch))
