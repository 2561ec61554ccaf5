"""Every report names the version, the policy's digest and its inputs, in every format that can hold them."""

import hashlib
import io
import json
from importlib.metadata import version

import click
import polars as pl
import pytest

from tests.sidecars import Stepped, stored_findings
from tests.support import call, cli, write_traces
from tracepolicy.cli import main
from tracepolicy.policy import load_policy
from tracepolicy.spans import descriptions

POLICY = "rules: [{id: never, when: {tool: pay}, forbid: true}]\ngates: [{id: few, max_violations: 0}]"
CASES = "given: {tools: {pay: {effect: write}}}\ncases: [{name: a, steps: [{call: pay, expect: {never: violation}}]}]"
ON_TRACES = ["-p", "policy.yaml", "traces.json"]
LINES = {
    "audit": ON_TRACES,
    "gate": [*ON_TRACES, "--scores", "scores.csv"],
    "replay": [*ON_TRACES, "--against", "old.yaml"],
    "drift": [*ON_TRACES, "--baseline", "baseline.json"],
    "review": ON_TRACES,
    "check": ON_TRACES,
    "mutate": ["policy.yaml", "--cases", "policy.cases.yaml"],
    "test": ["policy.yaml", "--cases", "policy.cases.yaml"],
    "findings": ["our-store"],
}
ONLY_A_TABLE = ("csv", "jsonl")


def forms(name):
    option = next(each for each in main.get_command(click.Context(main), name).params if "--format" in each.opts)
    return [each for each in option.type.choices if each not in ONLY_A_TABLE]


def sha256(data):
    return hashlib.sha256(data).hexdigest()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("provenance")
    write_traces(folder / "traces.json", call("pay", {}))
    (folder / "policy.yaml").write_text(POLICY)
    (folder / "policy.cases.yaml").write_text(CASES)
    (folder / "old.yaml").write_text("rules: [{id: other, forbid: true}]")
    (folder / "scores.csv").write_text("episode,score\nconv,1\n")
    cli("drift", "--save", folder / "baseline.json", folder / "traces.json")
    with Stepped(folder / "our-store", POLICY) as live:
        live.send(call("pay", {}))
        live.wait(3600)
    return folder


@pytest.mark.parametrize(("name", "form"), [(name, form) for name in LINES for form in forms(name)])
def test_a_report_names_what_it_was_made_from(name, form, folder, monkeypatch):
    monkeypatch.chdir(folder)
    done = cli(name, *LINES[name], "--format", form)
    assert done.exit_code != 2, done.output
    text = pl.read_parquet_metadata(io.BytesIO(done.stdout_bytes))["tracepolicy"] if form == "parquet" else done.stdout
    wanted = [version("tracepolicy"), stored_findings("our-store")["policy_digest"][0]]
    for path in (folder / word for word in LINES[name] if form != "ocsf" and word != "policy.yaml"):
        if path.name == "old.yaml":
            wanted.append(load_policy(path).source.digest)
        elif path.exists():
            wanted += [path.name, sha256(path.read_bytes())[:12]] if path.is_file() else [path.name]
    assert [each for each in wanted if each not in text] == []


def provenance(*arguments, **options):
    return json.loads(cli("audit", "--format", "json", *arguments, **options).stdout)["provenance"]


def test_a_folder_has_one_digest_and_the_period_is_named(tmp_path, monkeypatch):
    files = [tmp_path / name for name in ("a.json", "b.json")]
    for path in files:
        write_traces(path, call(path.name))
    said = provenance("--since", "2020-01-01T00:00Z", "--sample", "50%", tmp_path)
    digests = "".join(sorted(f"{sha256(path.read_bytes())}\n" for path in files))
    size = sum(path.stat().st_size for path in files)
    assert [(each["files"], each["bytes"], each["sha256"]) for each in said["inputs"]] == [
        (2, size, sha256(digests.encode()))
    ]
    assert (said["since"], said["until"], said["sample"]) == ("2020-01-01T00:00:00.000Z", None, 0.5)
    monkeypatch.setattr(descriptions, "MOST_HASHED_BYTES", size - 1)
    assert [(each["bytes"], each["sha256"]) for each in provenance(tmp_path)["inputs"]] == [(size, None)]


def test_standard_input_is_named_and_still_read_whole(folder):
    report = json.loads(cli("audit", "--format", "json", "-", stdin=(folder / "traces.json").read_bytes()).stdout)
    assert report["summary"]["calls"] == 1
    assert [(each["name"], each["bytes"]) for each in report["provenance"]["inputs"]] == [("standard input", None)]


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("clickhouse://me:hunter2@localhost:8123/otel?service=a", "clickhouse://localhost:8123/otel?service=a"),
        (
            "jaeger+https://localhost/trace/0123456789abcdef?key=hunter2",
            "jaeger+https://localhost/trace/0123456789abcdef",
        ),
        ("https://localhost/a.json?sig=hunter2&q=hunter2#hunter2", "https://localhost/a.json"),
        ("http://localhost:16686?service=a", "http://localhost:16686?service=a"),
        ("s3://key:hunter2@bucket/traces/", "s3://bucket/traces/"),
    ],
)
def test_a_query_is_named_without_its_credentials(url, name):
    (described,) = descriptions.describe_sources([(url, [])])
    assert (described.kind, described.name) == ("query", name)
    assert described.read_at
