import csv
import io
import json
import os
import re
import stat
from html.parser import HTMLParser

import polars as pl
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from tests.reports.samples import (
    FORBID_ALL,
    HOSTILE,
    MARKUP,
    POLICY,
    SECRET,
    audit,
    hostile_policy,
    hostile_request,
    support_spans,
)
from tests.servers import library
from tests.support import call, cli
from tracepolicy.cli.output import FORMATS, write_data
from tracepolicy.model.text import printable
from tracepolicy.reports import sarif, tables
from tracepolicy.reports.document import Document, Item, Section, Table, Toned
from tracepolicy.reports.markdown import markdown

SPANS = support_spans()


def test_every_table_format_holds_the_same_findings(tmp_path):
    written = {form: audit(tmp_path, POLICY, SPANS, "--format", form) for form in ("json", "jsonl", "csv", "parquet")}

    findings = json.loads(written["json"].stdout)["findings"]
    assert [each["verdict"] for each in findings] == ["violation", "violation", "unverifiable", "near_miss"]
    assert list(map(json.loads, written["jsonl"].stdout.splitlines())) == findings

    rows = list(csv.DictReader(io.StringIO(written["csv"].stdout)))
    assert list(rows[0]) == list(findings[0])
    assert [(row["id"], row["message"], row["time"]) for row in rows] == [
        (each["id"], each["message"], each["time"]) for each in findings
    ]
    assert rows[0]["evidence"].endswith("by finance-desk | amount: approved 120, called with 1200")

    file = pyarrow.parquet.ParquetFile(io.BytesIO(written["parquet"].stdout_bytes))
    table = file.read()
    assert table.column_names == list(findings[0])
    assert table["evidence"].to_pylist() == [each["evidence"] for each in findings]
    assert str(table.schema.field("time").type) == "timestamp[ns, tz=UTC]"
    assert json.loads(file.metadata.metadata[b"tracepolicy"])["summary"]["violations"] == 2
    assert {result.exit_code for result in written.values()} == {1}


@pytest.mark.parametrize("form", FORMATS)
def test_no_format_passes_for_clean_when_nothing_was_judged(tmp_path, form):
    result = audit(tmp_path, POLICY, [], "--format", form)
    assert result.exit_code == 3
    assert b"the input holds no spans" in result.stdout_bytes + result.stderr_bytes


@pytest.mark.parametrize("form", sorted(set(FORMATS) - {"parquet", "html"}))
def test_no_format_holds_a_control_character_or_a_secret(tmp_path, form):
    traces = hostile_request()
    traces["resourceSpans"][0]["scopeSpans"][0]["spans"].append(call("push", {"note": f"use {SECRET}"}))

    audit(tmp_path, hostile_policy(), traces, "--format", form, "-o", tmp_path / "report")

    text = (tmp_path / "report").read_bytes().decode()
    assert "push(note=" in text
    assert not re.search(f"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e\u2028]|{SECRET}", text)


def test_json_keeps_the_text_as_it_was(tmp_path):
    (finding,) = json.loads(audit(tmp_path, hostile_policy(), hostile_request(), "--format", "json").stdout)["findings"]
    assert finding["episode"] == finding["tool"] == HOSTILE


def test_json_gains_what_would_have_fired_and_the_breakdown(tmp_path):
    policy = POLICY + "triggers: [{id: page, when: {severity: critical}, do: [oncall]}]"
    report = json.loads(audit(tmp_path, policy, SPANS, "--format", "json", "--by", "tool").stdout)
    rows = csv.DictReader(io.StringIO(audit(tmp_path, policy, SPANS, "--format", "csv", "--by", "tool").stdout))

    assert [each["trigger"] for each in report["pages"]] == ["page", "page"]
    assert {row["tool"]: row["violations"] for row in report["breakdown"]} == {"issue_refund": 2, "send_email": 0}
    assert {row["tool"]: row["violations"] for row in rows} == {"issue_refund": "2", "send_email": "0"}


class TestOutput:
    @pytest.mark.parametrize(
        ("name", "start"),
        [("a.HTML", "<!doctype"), ("a.md", "## "), ("a.xml", "<?xml"), ("a.sarif.json", '{"$schema"'), ("a", "VIOL")],
    )
    def test_the_suffix_names_the_format(self, tmp_path, name, start):
        result = audit(tmp_path, POLICY, SPANS, "-o", tmp_path / name)
        assert (tmp_path / name).read_text().startswith(start)
        assert (result.exit_code, result.stdout) == (1, "")
        assert result.stderr.startswith("FAILED  2 violations")

    def test_an_unknown_suffix_needs_a_format(self, tmp_path):
        refused = audit(tmp_path, POLICY, SPANS, "-o", tmp_path / "a.xlsx")
        assert (refused.exit_code, "writes no .xlsx" in refused.stderr, (tmp_path / "a.xlsx").exists()) == (
            2,
            True,
            False,
        )
        assert audit(tmp_path, POLICY, SPANS, "-o", tmp_path / "a.out", "--format", "text").exit_code == 1

    def test_a_missing_folder_is_refused_before_any_work(self, tmp_path):
        result = cli("audit", "-o", tmp_path / "no" / "a.html", tmp_path / "no-traces")
        assert (result.exit_code, "there is no folder" in result.stderr) == (2, True)

    def test_a_report_never_replaces_what_it_was_made_from(self, tmp_path):
        for name in ("traces.json", "policy.yaml"):
            result = audit(tmp_path, POLICY, SPANS, "-o", tmp_path / name)
            assert (result.exit_code, "is also an input" in result.stderr) == (2, True)
        assert (tmp_path / "policy.yaml").read_text() == POLICY
        assert "resourceSpans" in (tmp_path / "traces.json").read_text()

    def test_a_run_that_fails_leaves_the_old_report_whole(self, tmp_path):
        def pieces():
            yield "half"
            raise OSError(28, "No space left on device")

        (tmp_path / "report").write_text("old")
        with pytest.raises(OSError, match=r"No space left.*report'"):
            write_data(pieces(), tmp_path / "report")
        assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("report", "old")]

    def test_a_private_file_stays_private_and_a_link_stays_a_link(self, tmp_path):
        (tmp_path / "report").touch(0o600)
        (tmp_path / "latest").symlink_to("report")
        write_data(["new"], tmp_path / "latest")
        assert (tmp_path / "report").read_text() == "new"
        assert stat.S_IMODE((tmp_path / "report").stat().st_mode) == 0o600

    def test_a_pipe_is_written_to_and_not_replaced(self, tmp_path):
        os.mkfifo(tmp_path / "pipe")
        with os.fdopen(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)) as reader:
            write_data(["new"], tmp_path / "pipe")
            assert reader.read() == "new"


class TestCsv:
    @pytest.mark.parametrize(
        "text", ["=1+1", "+1", "-1+1", "@SUM(1)", " =1", "\t=1", "\r=1", "\uff1d1", "a;=1", 'a;"=1']
    )
    @pytest.mark.parametrize("separator", ",;")
    def test_no_cell_is_a_formula_whatever_the_spreadsheet_splits_on(self, text, separator):
        written = "".join(tables.csv(pl.DataFrame({"first": ["x"], text: [text]})))
        cells = [cell for row in csv.reader(io.StringIO(written), delimiter=separator) for cell in row]
        assert len(written.splitlines()) == 2
        assert not [cell for cell in cells if cell.lstrip(' "').startswith(tuple("=+-@\uff1d"))]

    def test_other_cells_are_left_alone(self):
        rows = pl.DataFrame({"text": ['a="b", c', "é ✓", None], "number": [-1, 2, None]})
        assert pl.read_csv("".join(tables.csv(rows)).encode()).equals(rows)

    def test_no_findings_still_have_a_header(self, tmp_path):
        assert audit(tmp_path, POLICY, [], "--format", "csv").stdout.startswith("id,rule,verdict,")


class Rendered(HTMLParser):
    """Markdown as a reader gets it: its elements, its text, and the text outside code spans."""

    def __init__(self, pieces):
        super().__init__()
        self.tags, self.text, self.prose, self._in_code = [], "", "", False
        self.feed(MarkdownIt().enable(["table", "strikethrough"]).render("".join(pieces)))

    def handle_starttag(self, tag, attrs):
        self._in_code = tag == "code"
        self.tags += [] if self._in_code else [tag]

    def handle_endtag(self, tag):
        self._in_code = False

    def handle_data(self, data):
        self.text += data
        self.prose += " " if self._in_code else data


class TestMarkdown:
    def test_it_leads_with_the_verdict_and_lists_every_rule(self, tmp_path):
        text = audit(tmp_path, POLICY, SPANS, "--format", "markdown").stdout
        assert text.startswith(
            "## Audit of support\n\n**FAILED**: 2 violations, 1 near miss, 1 unverifiable in 5 calls"
        )
        assert "| refund-approved | critical | **2** | 0 | 0 | 2 | 100% (2 of 2) |\n" in text
        assert "| never-fires | low | 0 | 0 | 0 | 0 | 0 of 4 |\n" in text
        assert "amount: approved 120, called with 1200 | inflated | 1 |" in text
        assert "### Could not be checked" in text

    @staticmethod
    def rendered(text):
        blocks = [text, Table([text, "b"], [[text, Toned("violation", text)]]), [Item(text, [text])]]
        return Rendered(markdown(Document(text, Toned("good", "PASSED"), text, [Section(text, blocks)])))

    @settings(max_examples=120, deadline=None, derandomize=True)
    @given(st.lists(st.sampled_from([*"\\`*_[]()<>&|~$#!-+=.:@a1 \n", "www.", "://", MARKUP]), max_size=8).map("".join))
    def test_any_text_stays_text(self, text):
        shown = printable(text).strip()
        if shown:
            page = self.rendered(text)
            assert [tag for tag in page.tags if tag != "strong"] == [
                tag for tag in self.rendered("plain").tags if tag != "strong"
            ]
            assert page.text.count(shown) >= 9
            assert not re.search(r"@|://|www\.|#\d", page.prose)

    def test_it_fits_a_pull_request_comment(self, tmp_path):
        policy = "rules:\n" + "".join(f"- {{id: r{n}, allow_destinations: {{hosts: []}}}}\n" for n in range(6))
        urls = [f"https://{'a' * 60}.{'b' * 60}.{n}.invalid/" for n in range(40)]
        spans = [call("get", {"urls": urls}, conversation=f"c{n}", trace=n + 1) for n in range(6)]
        text = audit(tmp_path, policy, spans, "--format", "markdown").stdout
        assert "11 more incidents not shown" in text
        assert len(text) < 65_536


class TestJunit:
    @staticmethod
    def outcomes(result):
        (suite,) = library("junitparser").JUnitXml.fromstring(result.stdout_bytes)
        found = {case.name: [type(each).__name__ for each in case.result] for case in suite}
        counts = [sum(each == [kind] for each in found.values()) for kind in ("Failure", "Error", "Skipped")]
        assert [suite.tests, suite.failures, suite.errors, suite.skipped] == [len(found), *counts]
        assert bool(suite.failures or suite.errors) == (result.exit_code != 0)
        return list(found.values())

    @pytest.mark.parametrize(
        ("policy", "traces", "outcomes"),
        [
            (POLICY, SPANS, [["Failure"], ["Error"], [], []]),
            (POLICY, [], [["Skipped"], ["Skipped"], ["Skipped"], ["Error"]]),
            ("rules: [{id: r, forbid: true, mode: shadow}]", SPANS, [["Skipped"], []]),
            ("rules: [{id: r, forbid: true, report_as: near_miss}]", SPANS, [[], []]),
            ("rules: [{id: r, sql: 'select span_id from events where tool::int = 1'}]", SPANS, [["Error"], []]),
            (hostile_policy(), hostile_request(), [["Failure"], []]),
        ],
        ids=["mixed", "no calls", "shadow", "near miss", "rule cannot run", "hostile"],
    )
    def test_there_is_a_case_for_each_rule_and_one_for_the_input(self, tmp_path, policy, traces, outcomes):
        assert self.outcomes(audit(tmp_path, policy, traces, "--format", "junit")) == outcomes

    def test_a_failure_holds_its_evidence(self, tmp_path):
        text = audit(tmp_path, POLICY, SPANS, "--format", "junit").stdout
        assert '<failure message="2 violations, 0 near misses, 0 unverifiable in 4 episodes">' in text
        assert "amount: approved 120, called with 1200" in text


class TestSarif:
    @staticmethod
    def run_of(folder, policy, traces, *options):
        (run,) = json.loads(audit(folder, policy, traces, "--format", "sarif", *options).stdout)["runs"]
        return run

    @staticmethod
    def place(result):
        location = result["locations"][0]["physicalLocation"]
        return location["artifactLocation"]["uri"], location["region"]["startLine"]

    def test_results_point_at_their_rule_in_the_repository(self, tmp_path):
        (tmp_path / ".git").mkdir()
        (folder := tmp_path / "our policies").mkdir()
        run = self.run_of(folder, POLICY, SPANS)

        assert [rule["id"] for rule in run["tool"]["driver"]["rules"]] == [
            *("refund-approved", "known-destinations", "never-fires")
        ]
        assert [(each["level"], *self.place(each)) for each in run["results"]] == [
            (level, "our%20policies/policy.yaml", line)
            for level, line in [("error", 6), ("error", 6), ("warning", 12), ("note", 12)]
        ]
        findings = json.loads(audit(folder, POLICY, SPANS, "--format", "json").stdout)["findings"]
        prints = [each["partialFingerprints"]["primaryLocationLineHash"] for each in run["results"]]
        assert prints == [each["id"] for each in findings]

    def test_a_pack_s_rule_points_at_the_policy_that_includes_it(self, tmp_path):
        (tmp_path / ".git").mkdir()  # paths start at the nearest repository, which might otherwise lie above
        run = self.run_of(tmp_path, "include: [builtin:baseline]", [call("push", {"note": SECRET}, result="ok")])
        assert {self.place(each) for each in run["results"]} == {("policy.yaml", 1)}

    def test_a_trace_makes_no_link_and_no_placeholder(self, tmp_path):
        (result,) = self.run_of(tmp_path, hostile_policy(), hostile_request())["results"]
        assert r"{{0}} \[a\](https://example.invalid/)" in result["message"]["text"]
        assert not re.search(r"[][{}]", re.sub(r"\\.|\{\{|\}\}", "", result["message"]["text"]))

    def test_a_run_that_judged_nothing_says_that_it_failed(self, tmp_path):
        runs = [self.run_of(tmp_path, POLICY, traces) for traces in ([], SPANS)]
        assert [run["invocations"][0]["executionSuccessful"] for run in runs] == [False, True]

    def test_it_keeps_the_worst_within_the_host_s_limit(self, tmp_path, monkeypatch):
        monkeypatch.setattr(sarif, "_MOST_RESULTS", 3)
        cut, whole = (self.run_of(tmp_path, FORBID_ALL, SPANS, *options) for options in ([], ["--all"]))
        assert cut["results"] == whole["results"][:3]
        assert "2 more findings left out" in cut["invocations"][0]["toolExecutionNotifications"][-1]["message"]["text"]
