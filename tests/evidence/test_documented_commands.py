"""The commands in the docs do what the docs say."""

import gzip
import json
from contextlib import closing

import pytest

from tests.clickhouse import Engine, serving
from tests.guides import walk
from tests.servers import library
from tests.support import ROOT


def test_the_auditors_guide(tmp_path, monkeypatch):
    library("chdb")
    lines = gzip.decompress((ROOT / "examples" / "handover" / "collector.jsonl.gz").read_bytes()).splitlines()
    with closing(Engine(tmp_path / "clickhouse")) as engine, serving(engine, login="auditor:hunter2") as server:
        engine.load("otel", list(map(json.loads, lines)))
        monkeypatch.setenv("CLICKHOUSE_USER", "auditor")
        monkeypatch.setenv("CLICKHOUSE_PASSWORD", "hunter2")
        monkeypatch.setenv("TRACES", f"clickhouse://{server.address}/otel?service=support-agent")
        assert walk(ROOT / "docs" / "guides" / "auditor.md", tmp_path) == 5
    report = (tmp_path / "report.html").read_text()
    for said in ("ASI09 is checked by", "(new.yaml), digest", "?service=support-agent", "2026-10-01T00:00:00"):
        assert said in report
    assert "hunter2" not in report
    assert "migrations-approved" in (tmp_path / "queue.csv").read_text()


@pytest.mark.parametrize("page", ["gates", "rates", "replay"])
def test_reference_page(tmp_path, page):
    assert walk(ROOT / "docs" / f"{page}.md", tmp_path)
