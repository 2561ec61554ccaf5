"""However the input is cut, an audit gives what it gives in one piece."""

import gc
import json
import shutil
from pathlib import Path

import polars as pl
import pytest

import tracepolicy
from tests.auditing import tangled
from tests.stored import add_rows
from tests.support import EPOCH, SECOND, call, cli, model, run, span_rows, write_traces
from tracepolicy.auditing.partitions import cache, shuffle, workers
from tracepolicy.auditing.report import Report
from tracepolicy.auditing.running import audit_traces
from tracepolicy.auditing.traces import Traces
from tracepolicy.policy import load_policy
from tracepolicy.store.writer import Store
from tracepolicy.support import cutoffs

TINY = 600_000  # bytes, which hold some dozens of spans


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return tangled.write(tmp_path_factory.mktemp("tangled"))


@pytest.fixture(scope="module")
def whole(files):
    done = audit_traces(Traces([files[0]]), load_policy(files[1]))
    assert set(done.findings["rule"]) >= {"approved", "stopped", "receipt", "spending", "busy-trace", "long-day"}
    assert done.summary.excepted
    assert done.warnings
    return done


def test_what_is_kept_of_a_part_does_not_hold_its_spans_in_memory(tmp_path):
    def held(table):
        return table.to_arrow(compat_level=pl.CompatLevel.newest()).get_total_buffer_size()

    spans = [call("wipe", {}, result=f"{n}" * 20_000, conversation=f"a long name {n}", trace=n + 1) for n in range(60)]
    (policy := tmp_path / "policy.yaml").write_text("rules: [{id: never, forbid: true}]")
    traces = write_traces(tmp_path / "traces.jsonl", *spans)
    cut = audit_traces(Traces([traces], memory_limit=8_000_000), load_policy(policy))
    assert (len(cut.findings), len(cut.results) > 1) == (60, True)
    assert held(cut.findings) + held(cut.episodes) < traces.stat().st_size / 10
    assert not any(len(each.judgement.findings) for each in cut.results)


def test_partitions_change_nothing(files, whole, tmp_path):
    cut = audit_traces(Traces([files[0]], memory_limit=TINY, scratch=str(tmp_path)), whole.policy)
    assert len(cut.results) > 2
    assert tangled.everything(Report(cut)) == tangled.everything(Report(whole))

    # A finding still leads to its event, though that is numbered within another part.
    findings = cut.findings.filter(pl.col("episode").is_in(["e3", "e20"]))
    events = findings.join(cut.raw_events_of(["e3", "e20"]), on=["episode", "seq"])
    assert len(events) == len(findings) > 0
    assert events["span_id"].equals(events["span_id_right"])

    assert list(tmp_path.iterdir())
    del cut
    gc.collect()
    assert not list(tmp_path.iterdir())


def test_a_slice_that_is_too_large_is_cut_again_and_a_scope_is_kept(files, whole, monkeypatch):
    monkeypatch.setattr(shuffle, "_MOST_SLICES", 2)
    scope = {"since": EPOCH + 200 * SECOND, "until": EPOCH + 800 * SECOND, "sample": 0.7}
    one, cut = (
        audit_traces(Traces([files[0]], **scope, **more), whole.policy) for more in ({}, {"memory_limit": TINY})
    )
    assert tangled.everything(Report(cut)) == tangled.everything(Report(one))
    assert set() < set(one.findings["id"]) < set(whole.findings["id"])


def test_a_process_for_each_core_changes_nothing(files, whole, monkeypatch):
    monkeypatch.setattr(workers, "_LEAST_FOR_A_WORKER", TINY)
    monkeypatch.setattr(workers, "_WORTH_PROCESSES", 0)
    monkeypatch.setattr(workers, "_cores", lambda: 2)
    monkeypatch.setattr("tracepolicy.auditing.partitions.runner.judge_part", None)  # so that none runs in this process
    cut = audit_traces(Traces([files[0]], memory_limit=2 * TINY), whole.policy)
    assert tangled.everything(Report(cut)) == tangled.everything(Report(whole))


def test_a_table_that_is_read_in_place_changes_nothing(files, whole, monkeypatch):
    monkeypatch.setattr(cutoffs, "ROWS_FOR_PREPARED_PLANS", 0)
    assert tangled.everything(tracepolicy.audit(files[0], policy=files[1])) == tangled.everything(Report(whole))


def test_a_policys_own_episodes_are_kept_whole(files, tmp_path):
    (tmp_path / "p.yaml").write_text("episode: user\nrules: [{id: few, limit: {of: calls, max: 9}}]")
    one, cut = (tracepolicy.audit(files[0], policy=tmp_path / "p.yaml", memory_limit=n) for n in ("1GB", TINY))
    assert one.summary.violations
    assert tangled.everything(cut) == tangled.everything(one)


def test_an_episode_that_no_span_is_in_is_refused_and_not_split(tmp_path):
    (tmp_path / "p.yaml").write_text("episode: text\nrules: [{id: a, when: {event: message}, forbid: true}]")
    write_traces(tmp_path / "t.json", *(model(f"hello {n}", trace=n, conversation=f"c{n}") for n in range(1, 200)))
    with pytest.raises(tracepolicy.Error, match="raise --memory-limit"):
        tracepolicy.audit(tmp_path / "t.json", policy=tmp_path / "p.yaml", memory_limit=TINY)


def test_standard_input_goes_through_partitions_and_damage_is_reported(tmp_path):
    lines = [json.dumps(each) for each in tangled.requests(12)]
    done = run(
        "events", "--format=jsonl", "--memory-limit=300kB", "-", input="\n".join([*lines, '{"resourceSpans": ['])
    )
    assert (done.returncode, f"line {len(lines) + 1}" in done.stderr.replace(":", " line ")) == (2, True)
    times = [json.loads(line)["time"] for line in done.stdout.splitlines()]
    assert len(times) > 30
    assert times == sorted(times)


def test_a_scratch_folder_that_is_not_there_is_named(files, tmp_path):
    done = cli("audit", "--memory-limit", TINY, "--scratch", tmp_path / "none", files[0])
    assert done.exit_code == 2
    assert f"{tmp_path / 'none'}: partitions cannot be kept here" in done.stderr


def stored(folder, requests):
    with Store(folder) as store:
        for at in range(0, len(requests), 2):
            add_rows(store, [span_rows(*requests[at : at + 2])])
    return folder


def test_a_stores_cache_changes_nothing_as_the_store_grows(files, whole, tmp_path, monkeypatch):
    requests = [json.loads(path.read_text()) for path in sorted(files[0].iterdir())]
    tracepolicy.audit(stored(tmp_path / "store", requests[:3]), policy=files[1])
    store, expected = stored(tmp_path / "store", requests[3:]), tangled.everything(Report(whole))
    assert tangled.everything(tracepolicy.audit(store, policy=files[1])) == expected

    with monkeypatch.context() as patched:
        patched.setattr(cache, "_rows", None)  # so that no file of spans is read
        again = audit_traces(Traces([store]), whole.policy)
    assert sum(map(len, map(pl.read_parquet, store.glob("cache/*/*/table.parquet")))) > 20
    assert tangled.everything(Report(again)) == expected

    for path in store.glob("cache/*/*/*.parquet"):
        path.write_bytes(path.read_bytes()[:100])
    assert tangled.everything(tracepolicy.audit(store, policy=files[1])) == expected


@pytest.mark.parametrize(
    ("changed", "entries"),
    [("scan/shell.py", 2), ("redaction/storage.py", 2), ("new/table.json", 2), ("scan/__pycache__/shell.pyc", 1)],
)
def test_a_change_anywhere_in_the_package_starts_a_new_cache(tmp_path, monkeypatch, changed, entries):
    package = tmp_path / "package"
    shutil.copytree(Path(tracepolicy.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(cache, "_PACKAGE", package)
    monkeypatch.setattr(cache, "_code_version", cache._code_version.__wrapped__)  # as in a new process each time
    with Store(tmp_path / "store") as store:
        add_rows(store, [span_rows(call("pay", {}))])

    tracepolicy.audit(tmp_path / "store")
    (package / changed).parent.mkdir(exist_ok=True)
    (package / changed).write_text("changed")
    tracepolicy.audit(tmp_path / "store")
    assert len(list(tmp_path.glob("store/cache/*/*/table.parquet"))) == entries


def test_cached_events_take_the_inventory_of_the_policy_at_hand(tmp_path):
    with Store(tmp_path / "store") as store:
        add_rows(store, [span_rows(call("pay", {}))])
    for effect, violations in (("write", 1), ("read", 0)):
        text = f"tools: {{pay: {{effect: {effect}}}}}\nrules: [{{id: a, when: {{effect: write}}, forbid: true}}]"
        (tmp_path / "p.yaml").write_text(text)
        assert tracepolicy.audit(tmp_path / "store", policy=tmp_path / "p.yaml").summary.violations == violations


def test_the_cache_follows_the_programs_that_a_signal_reads(tmp_path):
    with Store(tmp_path / "store") as store:
        add_rows(store, [span_rows(call("sh", {"command": "acme --to STOP"}, at=0), call("pay", {}, at=10))])
    for program, violations in (("{}", 0), ("{writes: --to}", 1)):
        (tmp_path / "p.yaml").write_text(
            f"programs: {{acme: {program}}}\n"
            "signals: [{as: stop, when: {tool: sh, where: length(shell.writes) > 0}}]\n"
            "rules: [{id: a, when: {tool: pay}, forbid_after: {event: stop}}]"
        )
        assert tracepolicy.audit(tmp_path / "store", policy=tmp_path / "p.yaml").summary.violations == violations


def test_a_damaged_file_of_a_store_is_reported_and_the_rest_is_judged(files, tmp_path):
    store = stored(tmp_path / "store", tangled.requests())
    (damaged := min(store.glob("spans/*.parquet"))).write_bytes(b"PAR1")
    report = tracepolicy.audit(store, policy=files[1])
    assert [error.place for error in report.errors] == [str(damaged)]
    assert report.summary.violations
