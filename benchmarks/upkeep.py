"""Measure how long the store's upkeep holds the thread that judges, and how much memory it takes.

    python -m benchmarks.upkeep [--seconds 120] [--retention-size 40MB]

A sidecar with no network gets large results and plain log lines, 1 MB and 1,000 lines for each second of its clock.
The clock then runs on with a trickle, so that small files are merged. Linux only.
"""

import argparse
import json
import random
import re
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

from tracepolicy.support.allocators import share_arenas

share_arenas()

from tests.sidecars import Stepped  # noqa: E402
from tests.support import call  # noqa: E402
from tests.traceless import line, line_rows  # noqa: E402
from tracepolicy.sidecar.maintenance import Maintenance  # noqa: E402
from tracepolicy.store import index, segments  # noqa: E402

POLICY = "rules: [{id: no-wipe, when: {tool: wipe}, forbid: true}]"
NOISE = random.Random(0)
WORDS = [NOISE.randbytes(NOISE.randint(1, 5)).hex() for _ in range(5000)]
COSTS: dict[str, list[tuple[float, int]]] = defaultdict(list)


def megabytes(name: str) -> int:
    found = re.search(rf"{name}:\s+(\d+)", Path("/proc/self/status").read_text())
    assert found
    return int(found[1]) // 1000


def measured(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Return the function, with the CPU time and the rise in memory of each call noted under this name."""

    def measuring(*arguments: Any, **options: Any) -> Any:
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        memory, started = megabytes("VmRSS"), time.process_time()
        result = function(*arguments, **options)
        COSTS[name].append((time.process_time() - started, megabytes("VmHWM") - memory))
        return result

    return measuring


def send(live: Stepped, second: int, results: int, lines: int) -> None:
    traces = range(10 * second + 1, 10 * second + 1 + results)
    texts = (" ".join(NOISE.choices(WORDS, k=14_300)) for _ in traces)
    live.accept(
        *(call("read", {}, result=text, trace=n, conversation=f"c{n}") for n, text in zip(traces, texts, strict=True))
    )
    logged = (line(" ".join(NOISE.choices(WORDS, k=28)), at=second + n / lines) for n in range(lines))
    live.sidecar.accept(line_rows(*logged))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=120)
    parser.add_argument("--retention-size", default="40MB")
    options = parser.parse_args()
    Maintenance.run = measured("all upkeep after one round", Maintenance.run)
    with (
        tempfile.TemporaryDirectory() as name,
        Stepped(Path(name), POLICY, retention_size=options.retention_size, redact=[]) as live,
    ):
        for second in range(options.seconds):
            send(live, second, 10, 1000)
            live.wait(1)
        with live.store.reading() as database:
            path = Path(name, "spans", index.files(database)[-1].name)
        whole = measured("read a file", segments.read_file)(path)
        for trace in whole["trace_id"].drop_nulls().unique().head(10):
            measured("read one trace of it", segments.read_file)(path, [trace])
        del whole
        for second in range(options.seconds, options.seconds + 30):
            send(live, second, 10, 2000)
            live.wait(301)
    for what, costs in COSTS.items():
        times = [seconds for seconds, _ in costs]
        most = {"most CPU-s": round(max(times), 3), "most MB": max(memory for _, memory in costs)}
        print(json.dumps({"what": what, "times": len(costs), "median CPU-s": round(median(times), 3), **most}))


if __name__ == "__main__":
    main()
