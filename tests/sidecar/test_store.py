"""The data folder: who may write it, how it is read, merged and expired."""

import json
import random
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import polars as pl
import pyarrow.parquet
import pytest

from tests.sidecars import Stepped, serving, stored_rows
from tests.stored import add_rows
from tests.support import call, cli, decision, span, span_rows
from tracepolicy.policy import load_policy
from tracepolicy.policy.digest import digest_of
from tracepolicy.store import merging, segments
from tracepolicy.store.dictionary_encoded import DictionaryEncoded
from tracepolicy.store.layout import DATABASE, StoreBusy, StoreError
from tracepolicy.store.migrations import FORMAT_VERSION
from tracepolicy.store.snapshot import Snapshot
from tracepolicy.store.writer import Store

POLICY = "rules: [{id: approved, when: {tool: refund}, require_approval: {}}]"
DAY = 86_400
FORMAT_1 = Path(__file__).parent / "format-1"


def span_ids(folder):
    return sorted(stored_rows(folder)["span_id"])


def reported(*arguments):
    result = cli(*arguments, "--format", "json")
    return result.exit_code, json.loads(result.stdout)


def refund(name, trace, **options):
    return call("refund", {"for": f"order of {name}"}, conversation=name, trace=trace, **options)


def test_audit_events_findings_and_replay_read_a_running_sidecars_folder(tmp_path):
    with serving(tmp_path, POLICY) as live:
        twice = refund("a", 1)
        live.send(twice, twice, call("lookup", {}, trace=2))
        live.judged()
        _, audit = reported("audit", "-p", tmp_path / "policy.yaml", live.data)
        status, found = reported("findings", live.data)
        assert (status, len(found["findings"])) == (1, 1)
        assert found["findings"][0]["policy_digest"] == digest_of(load_policy(tmp_path / "policy.yaml"))
        assert found["findings"][0].items() >= audit["findings"][0].items()
        assert found["summary"] == audit["summary"]
        assert len(cli("events", "--format", "jsonl", live.data).stdout.splitlines()) == 2
        (lenient := tmp_path / "lenient.yaml").write_text(POLICY.replace("refund", "wire"))
        replayed = cli("replay", "-p", tmp_path / "policy.yaml", "--against", lenient, "--max-added", "0", live.data)
        assert (replayed.exit_code, "refund" in replayed.stdout) == (1, True)
        with pytest.raises(StoreBusy, match="another tracepolicy process is writing"):
            Store(live.data)


def test_findings_narrows_and_needs_no_policy_file(tmp_path):
    with serving(tmp_path, POLICY) as live:
        live.send(refund("a", 1, at=0), refund("b", 2, at=7200))
    (tmp_path / "policy.yaml").unlink()
    for options, episodes in ((["--episode", "b"], ["b"]), (["--until", "2026-09-21T15:00Z"], ["a"]), ([], ["a", "b"])):
        assert [each["episode"] for each in reported("findings", live.data, *options)[1]["findings"]] == episodes
    assert "order of a" in cli("findings", live.data, "--format", "html").stdout
    assert cli("findings", live.data, "--episode", "c").exit_code == 2


def test_spans_that_nobody_has_judged_are_no_pass(tmp_path):
    with Stepped(tmp_path, POLICY) as live:
        live.send(call("lookup", {}))
    assert reported("findings", tmp_path)[0] == 0
    with Store(tmp_path) as store:
        rows = span_rows(refund("a", 2))
        assert (add_rows(store, [rows]), add_rows(store, [rows])) == (1, 0)
    status, found = reported("findings", tmp_path)
    assert (status, found["store"]["unjudged_traces"]) == (3, 1)
    assert '<error message="1 trace still to be judged"' in cli("findings", tmp_path, "--format", "junit").stdout
    with Stepped(tmp_path, POLICY) as live:
        assert len(live.wait(0)) == 1


def test_folders_that_are_no_store_of_ours_are_refused(tmp_path):
    (tmp_path / "spans").mkdir()
    (tmp_path / "spans" / "mine.parquet").touch()
    with pytest.raises(StoreError, match="a folder of its own"):
        Store(tmp_path)
    assert "not a store" in cli("findings", tmp_path).stderr
    (tmp_path / DATABASE).write_text("not a database, though it is long enough to be taken for one")
    for opener in (Store, Snapshot):
        with pytest.raises(StoreError, match="not a database"):
            opener(tmp_path)
    Store(tmp_path / "new").close()
    with closing(sqlite3.connect(tmp_path / "new" / DATABASE)) as database:
        database.execute(f"PRAGMA user_version = {FORMAT_VERSION + 1}")
    for opener in (Store, Snapshot):
        with pytest.raises(StoreError, match=f"has format {FORMAT_VERSION + 1}.*upgrade"):
            opener(tmp_path / "new")


def test_a_store_of_format_1_is_read_and_carried_on(tmp_path):
    """Its sidecar was killed: an approval is in a file, a settled finding in SQLite, and a refund in the tail."""
    folder = shutil.copytree(FORMAT_1, tmp_path / "data")
    _, found = reported("findings", folder)
    assert [(each["rule"], each["episode"]) for each in found["findings"]] == [("approved", "careless")]
    assert len(span_ids(folder)) == 3
    with Stepped(folder, POLICY) as live:
        live.send(call("refund", {"card": "4111111111111111"}, at=30, trace=4, conversation="careful"))
        live.wait(60)
        # The new refund used the old approval, whose card number is a token.
        assert sorted(live.findings()["episode"]) == ["careless", "late"]
        assert len(live.told) == 1


def test_an_episode_that_resumes_after_days_is_judged_with_its_history(tmp_path, monkeypatch):
    monkeypatch.setattr(segments, "ROW_GROUP_MEMORY", 4000)
    with Stepped(tmp_path, POLICY) as live:
        live.send(*(decision("refund", {"n": n}, trace=n, conversation=f"c{n}") for n in range(1, 30)))
        live.wait(DAY)
        live.wait(DAY)
        resumed = [call("refund", {"n": n + (n == 9)}, trace=100 + n, conversation=f"c{n}") for n in (1, 9, 17, 29)]
        live.send(*resumed)
        assert live.findings().select("episode", "reason").rows() == [("c9", "mismatch")]


def test_compaction_merges_files_and_a_reader_keeps_those_it_has(tmp_path):
    spans = [span(trace=n % 3 + 1) for n in range(8)]
    with Stepped(tmp_path, POLICY) as live:
        for each in spans[:-1]:
            live.accept(each)
            live.wait(301)
        with Snapshot(tmp_path) as reader:
            units = reader.units()
            units[0].cache.mkdir(parents=True)
            live.accept(spans[-1])
            live.wait(301)
            assert (len(units), sum(len(rows) for unit in units for rows in unit.read())) == (7, 7)
        live.wait(60)
        assert (len(list(tmp_path.glob("spans/*"))), list(tmp_path.glob("cache/*"))) == (1, [])
    assert span_ids(tmp_path) == [each["spanId"] for each in spans]


def test_a_merge_takes_one_part_in_a_turn_and_loses_nothing_to_a_restart(tmp_path, monkeypatch):
    spans = [span(attributes={"text": "x" * 3000}, trace=n % 3 + 1) for n in range(8)]
    with Stepped(tmp_path, POLICY) as live:
        for each in spans:
            live.accept(each)
            live.restart(cleanly=True)
        monkeypatch.setattr(merging, "PART_MEMORY", 9000)
        reads, read_file = [], merging.read_file
        monkeypatch.setattr(merging, "read_file", lambda path: reads.append(path) or read_file(path))
        live.sidecar.step()
        assert len(reads) == 2
        live.restart()
        live.wait(0)
        (merged,) = tmp_path.glob("spans/*")
    assert span_ids(tmp_path) == [each["spanId"] for each in spans]
    assert sorted(segments.read_file(merged, [f"{1:032x}"])["span_id"]) == [each["spanId"] for each in spans[::3]]


def test_one_trace_is_read_from_a_file_of_large_rows_without_the_others(tmp_path, monkeypatch):
    spans = [span(attributes={"text": "x" * (100_000 if n > 500 else 1)}, trace=n) for n in range(1, 601)]
    rows = segments.with_trace_keys(span_rows(*spans)).with_columns(batch=pl.lit(1, pl.Int64))
    path = tmp_path / segments.write_file(tmp_path, rows, (1, 1), (0, 0)).name
    assert segments.read_file(path).equals(rows)
    decoded, read = [], pyarrow.parquet.ParquetFile.read_row_group
    monkeypatch.setattr(
        pyarrow.parquet.ParquetFile, "read_row_group", lambda *a, **k: decoded.append(read(*a, **k)) or decoded[-1]
    )
    assert segments.read_file(path, [f"{550:032x}"]).equals(rows[549])
    assert sum(group.nbytes for group in decoded) < 2_500_000


def test_retention_goes_by_arrival_and_takes_everything_with_it(tmp_path):
    with Stepped(tmp_path, POLICY, retention="7d") as live:
        live.send(refund("old", 1))
        live.wait(5 * DAY)
        next_year, long_ago = refund("future", 2, at=400 * DAY), refund("past", 3, at=-400 * DAY)
        live.send(next_year, long_ago)
        assert len(live.wait(DAY)) == 3
        assert len(live.wait(2 * DAY)) == 2
        assert span_ids(tmp_path) == [next_year["spanId"], long_ago["spanId"]]
        assert live.wait(5 * DAY) == []
        with live.store.reading() as database:
            tables = ("files", "tail", "traces", "links", "hints", "users", "episodes", "findings", "limit_groups")
            assert [name for name in tables if database.execute(f"SELECT 1 FROM {name}").fetchall()] == []
    assert list(tmp_path.glob("spans/*")) == []


def test_retention_by_size_drops_the_oldest(tmp_path):
    noise = random.Random(0)
    spans = [span(attributes={"text": noise.randbytes(200_000).hex()}, trace=n) for n in range(1, 9)]
    with Stepped(tmp_path, POLICY, retention_size="1200kB", redact=[]) as live:
        for each in spans:
            live.accept(each)
            live.wait(301)
            live.wait(1)
        assert live.metric("store_bytes") <= 1_200_000
    kept = span_ids(tmp_path)
    assert 2 <= len(kept) <= 4
    assert kept == [each["spanId"] for each in spans[-len(kept) :]]


def test_an_episode_whose_beginning_has_expired_counts_as_incomplete(tmp_path):
    with Stepped(tmp_path, POLICY, retention="7d") as live:
        live.send(decision("refund", {}, trace=1))
        live.wait(5 * DAY)
        live.send(call("lookup", {}, trace=2))
        live.wait(3 * DAY)
        live.send(call("refund", {}, trace=3))
        assert live.findings()["incomplete"].to_list() == [True]


def test_a_damaged_file_is_reported_and_costs_only_its_own_episodes(tmp_path):
    with Stepped(tmp_path, POLICY) as live:
        for n in range(1, 10):
            live.accept(refund(f"c{n}", n))
            live.wait(301)
            if n == 1:
                next(tmp_path.glob("spans/*")).write_bytes(b"PAR1 and no more")
                live.restart()
        live.send(refund("c1", 20), refund("new", 21))
        live.wait(60)
        assert "new" in live.findings()["episode"]
        assert len(list(tmp_path.glob("spans/*"))) < 5, "the others are still merged"
    assert any("cannot be read" in each["cause"] for each in reported("findings", tmp_path)[1]["errors"])
    assert any("cannot be read" in each["cause"] for each in reported("audit", tmp_path)[1]["errors"])


def test_dictionary_encoded_rows_come_back_as_they_were():
    event = {"name": "", "attributes": [{"key": "empty"}]}
    spans = call("a", {"é": 1}, events=[event]), span(conversation=None, trace=2), call("b", error="x" * 99, trace=3)
    rows = segments.with_trace_keys(span_rows(*spans)).with_columns(batch=pl.lit(1, pl.Int64))
    parts = [DictionaryEncoded(rows[:2]), DictionaryEncoded(rows[2:])]
    assert DictionaryEncoded.expand(parts).equals(rows)
    assert DictionaryEncoded.expand(parts, {f"{2:032x}", "unknown"}).equals(rows[1])


def test_an_id_may_hold_any_character(tmp_path):
    name = "a\0b\uffff0'\"%"
    with Stepped(tmp_path, POLICY) as live:
        live.send(decision("refund", {}, conversation=name))
        assert live.send(call("refund", {}, conversation=name, trace=2)) == []
