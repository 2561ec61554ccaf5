"""This benchmark measures what a coding agent's hook adds to the sidecar's answer.

    python benchmarks/hooks.py

It runs the command that `hook install` writes, against a real sidecar under `builtin:coding-agent`. Beside it, in turn,
it posts the same call itself, and starts a Python that does nothing. CPU time holds up on a busy machine.
"""

import argparse
import json
import os
import resource
import socket
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import contextmanager, suppress
from statistics import median

from tracepolicy.hooks.client import NoAnswer, SidecarClient
from tracepolicy.hooks.install.command import hook_command
from tracepolicy.hooks.options import HookOptions

ARGUMENTS = {"command": "python -m pytest tests"}


@contextmanager
def sidecar(folder):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    line = [sys.executable, "-m", "tracepolicy", "serve", "--policy", "builtin:coding-agent", "--data", folder]
    line += ["--listen", address, "--otlp-http", "off", "--otlp-grpc", "127.0.0.1:0"]
    with subprocess.Popen(line, stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with suppress(NoAnswer):
                    SidecarClient(f"http://{address}", None).send("/readyz")
                    break
                time.sleep(0.1)
            yield f"http://{address}"
        finally:
            process.terminate()


def timed(work):
    """Return the milliseconds of wall time, and of the CPU time of the processes that it started."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    work()
    wall, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    return 1000 * wall, 1000 * (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=30)
    calls, times = parser.parse_args().calls, defaultdict(list)
    with tempfile.TemporaryDirectory() as folder, sidecar(f"{folder}/data") as url:
        # An installed package has its bytecode, which a clone may lack.
        environment = os.environ | {"XDG_CACHE_HOME": folder, "PYTHONPYCACHEPREFIX": f"{folder}/bytecode"}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)

        def run(line, given=""):
            subprocess.run(line, shell=isinstance(line, str), input=given, env=environment, text=True, check=True)

        def hook():
            given = {
                "session_id": "a",
                "tool_name": "Bash",
                "tool_input": ARGUMENTS,
                "tool_use_id": os.urandom(8).hex(),
            }
            run(hook_command("claude-code", HookOptions(url, timeout=60.0)), json.dumps(given))

        def post():
            ids = {"trace_id": os.urandom(16).hex(), "span_id": os.urandom(8).hex()}
            request = {"episode": "b", "tool": "Bash", "arguments": ARGUMENTS, "record": True, **ids}
            assert SidecarClient(url, None).decide(request).allowed

        ways = {"the hook": hook, "the request alone": post, "an empty Python": lambda: run([sys.executable, "-c", ""])}
        for _ in range(calls + 1):
            for name, work in ways.items():
                times[name].append(timed(work))
                time.sleep(0.2)  # so that the sidecar has judged one call before the next
    wall, cpu = ({name: median(each[at] for each in all_[1:]) for name, all_ in times.items()} for at in (0, 1))
    for name in ways:
        print(f"{name:18} {wall[name]:6.0f} ms wall {cpu[name]:6.0f} ms CPU in new processes")
    print(f"The hook adds {wall['the hook'] - wall['the request alone']:.0f} ms of wall time.")
    print(f"It takes {cpu['the hook'] / cpu['an empty Python']:.1f} times the CPU time of an empty Python.")


if __name__ == "__main__":
    main()
