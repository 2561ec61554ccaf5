"""An episode that may have begun before what was fetched is a gap, and a short one is not."""

import json

import fsspec
import pytest

from tests.langfuse import PUBLIC_KEY, SECRET_KEY, Langfuse
from tests.spans.test_tempo import serving
from tests.support import call, cli, request, write_traces

HOUR = 3600
DAY = 24 * HOUR
SINCE = ("--since", "2026-09-21T14:13:20Z", "--until", "2026-10-21")
GAP = "1 long episode may have begun before 2026-09-20T14:13:20Z"


def calls(times):
    return [call("ping", {"n": at}, trace=number + 1, at=at, conversation="c") for number, at in enumerate(times)]


def cut(*arguments):
    report = json.loads(cli("audit", "--format", "json", *arguments).stdout)
    assert report["summary"]["calls"]
    return [gap["what"].partition(",")[0] for gap in report["gaps"] if "long episode" in gap["what"]]


def of_langfuse(times, options="", period=SINCE):
    other = call("ping", {}, trace=99, at=60, conversation="short")
    with serving(Langfuse([request(*calls(times), other)])) as address:
        return cut(*period, f"langfuse://{PUBLIC_KEY}:{SECRET_KEY}@{address}{options}")


@pytest.mark.parametrize(
    ("times", "is_cut"),
    [
        pytest.param([-3 * DAY, -20 * HOUR, HOUR], True, id="reaches the edge"),
        pytest.param([-5 * DAY, DAY, 6 * DAY], True, id="pauses for longer than the margin"),
        pytest.param([-HOUR, HOUR], False, id="crosses the start of the period"),
        pytest.param([15 * DAY, 18 * DAY], False, id="long, and far from the edge"),
        pytest.param([-23 * HOUR, -HOUR], False, id="wholly in the margin"),
    ],
)
def test_only_an_episode_that_is_long_for_its_distance_from_the_edge_is_a_gap(times, is_cut):
    assert of_langfuse(times) == [GAP] * is_cut


def test_there_is_no_gap_once_enough_is_read(tmp_path):
    times = [-3 * DAY, -20 * HOUR, HOUR]
    assert of_langfuse(times, "?margin=10d") == []
    assert of_langfuse(times, period=()) == []
    assert cut(*SINCE, write_traces(tmp_path / "t.json", *calls(times))) == []


@pytest.mark.parametrize(("folder", "gaps"), [("year=2026/month=09/day=21", [GAP]), ("undated", [])])
def test_a_bucket_has_an_edge_only_if_its_folders_are_dated(tmp_path, folder, gaps):
    store, root = fsspec.filesystem("memory"), f"/{tmp_path.name}"
    store.pipe_file(f"{root}/{folder}/traces.json", json.dumps(request(*calls([-20 * HOUR, HOUR]))).encode())
    try:
        assert cut(*SINCE, f"memory://{root}") == gaps
    finally:
        store.rm(root, recursive=True)
