"""`--retention-size` holds for the folder on disk, whatever grows in it, and the least worth keeping goes first."""

import json
import random

import pytest

from tests.actions.acting import Acting
from tests.sidecars import Stepped, protobuf, stored_rows
from tests.support import call, cli, request, span, span_rows
from tracepolicy.store import old_files, reservations
from tracepolicy.store.layout import RESERVE
from tracepolicy.store.snapshot import Snapshot
from tracepolicy.store.writer import Store

SIZE = 1_500_000
SETTINGS = {"retention_size": SIZE, "redact": []}  # to scan noise for secrets takes long
POLICY = "rules: [{id: no-pay, when: {tool: pay}, forbid: true}]\n"
NOISE = random.Random(0)


class Small(Acting):
    """A sidecar with a small store, and a webhook to which nothing is delivered."""

    def __init__(self, folder, trigger, *, updates=False):
        targets = {"it": {"webhook": {"url": "http://127.0.0.1/never-called", "updates": updates}}}
        Stepped.__init__(self, folder, f"{POLICY}triggers: [{trigger}]", targets=targets, **SETTINGS)

    def flood(self, batches):
        for _ in range(batches):
            self.judge(*(self.span(args={"note": noise(200)}) for _ in range(100)))
            self.wait(1)
            assert on_disk(self.data) <= SIZE


def noise(size):
    return NOISE.randbytes(size // 2).hex()


def on_disk(folder):
    return sum(path.stat().st_blocks * 512 for path in folder.rglob("*") if path.name != RESERVE)


def dropped(live, what):
    return live.metric("retention_dropped_total", what=what)


def count(live, rows):
    with live.store.reading() as database:
        return database.execute(f"SELECT count(*) FROM {rows}").fetchone()[0]


def problems(folder):
    return [each["cause"] for each in json.loads(cli("findings", folder, "--format", "json").stdout)["errors"]]


@pytest.mark.parametrize("updates", [False, True])
def test_a_storm_loses_its_old_updates_and_neither_its_page_nor_the_latest_spans(tmp_path, updates):
    with Small(tmp_path, "{id: t, do: [it]}", updates=updates) as live:
        live.flood(7)
        assert dropped(live, "updates" if updates else "decisions") > 0
        assert (dropped(live, "pages"), problems(tmp_path)) == (0, [])
        assert len(stored_rows(tmp_path)) >= 100
        firing = [each for each in live.record(limit=1000) if each.decision.state == "firing"]
        assert [each.deliveries[0].status for each in firing] == ["pending"] * 6


def test_undelivered_pages_go_last_oldest_first_and_are_reported(tmp_path, caplog):
    with Small(tmp_path, "{id: t, do: [it], storm: off}") as live:
        live.flood(5)
        waiting = count(live, "deliveries WHERE status = 'pending'")
        assert (waiting > 50, waiting + dropped(live, "pages")) == (True, 500)
        assert (count(live, "traces"), count(live, "deliveries WHERE number > 450")) == (0, 50)
        assert any("before they were delivered" in cause for cause in problems(tmp_path))
        assert "retention dropped what was still to be" in caplog.text
        live.wait(31 * 86_400)
        assert problems(tmp_path) == []


def test_forwards_give_way_to_the_latest_history(tmp_path):
    with Stepped(tmp_path, POLICY, **SETTINGS) as live:
        for n in range(1, 17):
            document = request(span(attributes={"text": noise(200_000)}, trace=n))
            live.sidecar.accept(span_rows(document), [("span", protobuf(document))])
            live.wait(1)
            assert on_disk(tmp_path) <= SIZE
        assert count(live, "forwards") + dropped(live, "forwards") == 16
        assert count(live, "forwards") > count(live, "traces") > 0


def test_reservations_and_the_cache_are_cut_back(tmp_path):
    with Stepped(tmp_path, POLICY, **SETTINGS) as live:
        with live.store.transaction() as database:
            for n in range(30):
                rows = span_rows(span(attributes={"text": noise(100_000)}))
                reservations.add(database, (f"{n:032x}", f"{n:016x}"), "conv", None, rows, live.now - 1)
        live.accept(span())
        live.wait(301)
        assert (on_disk(tmp_path) <= SIZE, dropped(live, "reservations") > 0) == (True, True)
        with Snapshot(tmp_path) as reader:
            (cache := reader.units()[0].cache).mkdir(parents=True)
            (cache / "events").write_text(noise(SIZE))
        live.wait(60)
        live.wait(0)
        assert (on_disk(tmp_path) <= SIZE, len(stored_rows(tmp_path))) == (True, 1)


def test_the_old_findings_of_an_endless_trace_go(tmp_path):
    with Stepped(tmp_path, POLICY, **SETTINGS) as live:
        for _ in range(8):
            live.send(*(call("pay", {"note": noise(1000)}) for _ in range(100)))
            live.wait(1)
            assert on_disk(tmp_path) <= SIZE
        assert (len(live.findings()) >= 100, {change for change, *_ in live.told}) == (True, {"settled"})


def test_spans_that_wait_to_be_judged_go_too_and_are_no_pass(tmp_path, monkeypatch):
    with Stepped(tmp_path, POLICY, **SETTINGS) as live:
        with monkeypatch.context() as stalled:
            stalled.setattr(live.sidecar._lanes, "run", lambda *_: False)
            for n in range(1, 17):
                live.send(span(attributes={"text": noise(200_000)}, trace=n))
            assert on_disk(tmp_path) <= SIZE
        live.wait(1)
        assert count(live, "traces") + dropped(live, "unjudged_traces") == 16
    assert cli("findings", tmp_path).exit_code == 2
    assert "before they had their verdicts" in problems(tmp_path)[0]


@pytest.mark.parametrize("then", ["restart", "forget"])
def test_a_file_that_has_begun_to_go_is_not_left_behind(tmp_path, monkeypatch, then):
    monkeypatch.setattr(old_files, "_TRACES_AT_ONCE", 2)
    with Stepped(tmp_path, POLICY) as live:
        live.send(*(span(trace=n, conversation=f"c{n}") for n in range(1, 8)))
    with Store(tmp_path) as store, store.transaction() as database:
        assert old_files.drop_some(database, old_files.oldest(database)) == (0, False)
    if then == "forget":
        cli("forget", tmp_path, "--episode", "c1")
    else:
        with Stepped(tmp_path, POLICY) as live:
            live.wait(0)
    assert list(tmp_path.glob("spans/*")) == []
