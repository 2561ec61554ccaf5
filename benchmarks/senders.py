"""What one careless sender costs `tracepolicy serve`, and a sender beside it. Linux only.

    python benchmarks/senders.py [CASE ...] [--command PATH]

Each case starts a sidecar on loopback with 1,024 open files. An ordinary sender sends one span after another, first
alone and then during the case. The table has the sidecar's peak memory, and the ordinary sender's median and longest
wait as a ratio to its median alone.
"""

import argparse
import gzip
import http.client
import json
import os
import resource
import selectors
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path

import grpc
import psutil
import zstandard

MIB = 1 << 20
EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
Ports = dict[str, int]


def field(number: int, content: bytes) -> bytes:
    length, head = len(content), [number << 3 | 2]
    while length >= 0x80:
        head, length = [*head, length & 0x7F | 0x80], length >> 7
    return bytes([*head, length]) + content


def entry(key: str, text: str) -> bytes:
    return field(1, key.encode()) + field(2, field(1, text.encode()))


def span(more: bytes = b"") -> bytes:
    now = time.time_ns().to_bytes(8, "little")
    return field(2, field(1, os.urandom(16)) + field(2, os.urandom(8)) + b"\x39" + now + b"\x41" + now + more)


def request(spans: bytes, service: str = "careless", note: str = "") -> bytes:
    named = field(1, entry("service.name", service)) + field(1, entry("note", note))
    return field(1, field(1, named) + field(2, spans))


def with_text(size: int, words: str = "the parcel is on its way ") -> bytes:
    return span(field(9, entry("text", words * (size // len(words)))))


def ordinary(size: int) -> bytes:
    return request(b"".join(with_text(10_000) for _ in range(size // 10_100)))


def as_json(spans: str) -> bytes:
    return f'{{"resourceSpans": [{{"scopeSpans": [{{"spans": [{spans}]}}]}}]}}'.encode()


def json_spans(size: int) -> bytes:
    attributes = [{"key": f"key{number}", "value": {"stringValue": "value " * 5}} for number in range(20)]
    fixed = {"spanId": "1" * 16, "startTimeUnixNano": time.time_ns(), "attributes": attributes}
    count = size // (len(json.dumps(fixed)) + 50)
    return as_json(",".join(json.dumps(fixed | {"traceId": os.urandom(16).hex()}) for _ in range(count)))


def post(ports: Ports, body: bytes, encoding: str = "") -> object:
    kind = "application/json" if body.startswith(b"{") else "application/x-protobuf"
    with closing(http.client.HTTPConnection("127.0.0.1", ports["otlp_http"], timeout=300)) as connection:
        try:
            connection.request("POST", "/v1/traces", body, {"Content-Type": kind, "Content-Encoding": encoding})
            return connection.getresponse().status
        except OSError:
            return "no answer"


def call(ports: Ports, body: bytes, compression: grpc.Compression | None = None) -> object:
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    with grpc.insecure_channel(f"127.0.0.1:{ports['otlp_grpc']}", options) as channel:
        return channel.unary_unary(EXPORT).future(body, timeout=300, compression=compression).code().name


def at_once(count: int, send: Callable[[], object], times: int = 1) -> list[object]:
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda _: send(), range(count * times)))


def flood(port: int, first_bytes: bytes = b"", seconds: int = 10) -> list[object]:
    """Keep 1,500 connections open, and open another whenever the sidecar closes one."""
    with selectors.DefaultSelector() as held:
        end, opened = time.monotonic() + seconds, 0
        while time.monotonic() < end:
            for key, _ in held.select(0 if len(held.get_map()) < 1500 else 0.1):
                with suppress(OSError):
                    if key.data.recv(MIB):
                        continue
                held.unregister(key.data)
                key.data.close()
            with suppress(OSError):
                while len(held.get_map()) < 1500 and time.monotonic() < end:
                    sock = socket.create_connection(("127.0.0.1", port), timeout=1)
                    held.register(sock, selectors.EVENT_READ, sock)
                    opened += 1
                    sock.sendall(first_bytes)
        for key in list(held.get_map().values()):
            key.data.close()
    return ["connections"] * opened


STALLED = b"POST /v1/traces HTTP/1.1\r\nHost: a\r\nContent-Type: application/json\r\nContent-Length: 900\r\n\r\n{"
SLOW_TO_REDACT = '{"password": "a1b2c3d4", "card": 4111111111111111} '
CASES: dict[str, Callable[[Ports], list[object]]] = {
    "idle": lambda to: flood(to["otlp_http"]),
    "idle-grpc": lambda to: flood(to["otlp_grpc"], b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"),
    "stalled": lambda to: flood(to["otlp_http"], STALLED),
    "malformed": lambda to: flood(to["otlp_http"], b"nonsense\0\r\n\r\n", 3),
    "large": lambda to: [post(to, ordinary(60 * MIB))],
    "large-json": lambda to: [post(to, json_spans(60 * MIB))],
    "many-large": lambda to: at_once(24, partial(post, to, ordinary(60 * MIB))),
    "many-large-grpc": lambda to: at_once(8, partial(call, to, ordinary(60 * MIB))),
    "many-small": lambda to: at_once(64, partial(post, to, ordinary(MIB // 2)), 8),
    "many-gzip": lambda to: at_once(24, partial(post, to, gzip.compress(ordinary(60 * MIB), 1), "gzip")),
    "zstd-bombs": lambda to: at_once(24, partial(post, to, zstandard.compress(bytes(500 * MIB)), "zstd")),
    "grpc-bombs": lambda to: at_once(4, partial(call, to, bytes(100 * MIB), grpc.Compression.Gzip)),
    "one-value": lambda to: [
        post(to, request(with_text(21 * MIB, "a parcel 📦 is on its way " * 999 + SLOW_TO_REDACT)))
    ],
    "tiny-spans": lambda to: [post(to, request(span() * (60 * MIB // len(span()))))],
    "empty-spans": lambda to: [post(to, request(field(2, b"") * 30 * MIB))],
    "empty-json-spans": lambda to: [post(to, as_json("{}," * 20 * MIB + "{}"))],
    "empty-attributes": lambda to: [post(to, request(span(field(9, b"") * 30 * MIB)))],
    "empty-events": lambda to: [post(to, request(span(field(11, b"") * 60_000) * 500))],
    "large-resource": lambda to: [post(to, request(span() * 10_000, note="x" * (MIB // 4)))],
    "slow-to-redact": lambda to: at_once(4, lambda: post(to, request(with_text(MIB // 2, SLOW_TO_REDACT))), 3),
}


def measure(command: list[str], case: Callable[[Ports], list[object]], folder: Path) -> str:
    addresses = [each for name in ("otlp-http", "otlp-grpc", "listen") for each in (f"--{name}", "127.0.0.1:0")]
    limit = partial(resource.setrlimit, resource.RLIMIT_NOFILE, (1024, 1024))
    with ExitStack() as stack:
        log = stack.enter_context((folder / "log").open("w"))
        line = [*command, "serve", "--data", str(folder / "data"), *addresses]
        sidecar = stack.enter_context(psutil.Popen(line, stderr=log, stdout=subprocess.DEVNULL, preexec_fn=limit))
        stack.callback(sidecar.kill)
        while '"ready"' not in (text := (folder / "log").read_text()) and sidecar.poll() is None:
            time.sleep(0.1)
        ready = json.loads(next(each for each in text.splitlines() if '"ready"' in each))
        ports = {name: int(ready[name].rpartition(":")[2]) for name in ("otlp_http", "otlp_grpc")}
        refused, waits, is_over = 0, list[float](), threading.Event()

        def send() -> float:
            nonlocal refused
            time.sleep(0.1)
            started = time.monotonic()
            refused += post(ports, request(span(), "ordinary")) != 200
            return time.monotonic() - started

        def keep_sending() -> None:
            while not is_over.is_set() or not waits:
                waits.append(send())

        alone = statistics.median(send() for _ in range(15))
        (sender := threading.Thread(target=keep_sending)).start()
        answers = Counter(case(ports))
        is_over.set()
        sender.join()
        status = dict(each.split(":") for each in Path(f"/proc/{sidecar.pid}/status").read_text().splitlines())
        return (
            f"{int(status['VmHWM'].split()[0]) // 1024} MiB, {sum(sidecar.cpu_times()[:2]):.0f} CPU-s, "
            f"waits {statistics.median(waits) / alone:.1f}x and at most {max(waits) / alone:.0f}x {alone:.3f} s, "
            f"{refused} refused, log {(folder / 'log').stat().st_size // 1000} kB; answers {dict(answers)}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--command", help="another tracepolicy to measure")
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (4096, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    command = [options.command] if options.command else [sys.executable, "-m", "tracepolicy"]
    for name in options.cases or CASES:
        with tempfile.TemporaryDirectory() as folder:
            print(f"{name}: {measure(command, CASES[name], Path(folder))}", flush=True)


if __name__ == "__main__":
    main()
