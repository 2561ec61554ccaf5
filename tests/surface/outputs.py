"""These facts describe what programs read from commands and reports: keys, columns, finding ids and the digest."""

import csv
import io
import json
from pathlib import Path
from xml.etree import ElementTree

import polars as pl
from click.testing import CliRunner

import tracepolicy
from tracepolicy.cli import main

_CAPTURES = Path(__file__).parent.parent / "captures"
_GOLDEN_CAPTURES = ("claude-code/session", "codex/session", "gemini-cli/session", "langgraph-openinference/approval")
# The keys under these come from the traces or the case file, and not from tracepolicy.
_USERS_OWN = ("args", "result", "steps")
_TRACES = "traces.jsonl damaged.jsonl"
# Each command line, with its machine-readable formats. Lines of one command are merged.
_RUNS = {
    f"audit -p policy.yaml {_TRACES}": ("jsonl", "csv", "parquet", "sarif", "junit"),
    f"audit -p policy.yaml --by model --trials --scores scores.csv {_TRACES}": ("json", "csv"),
    "events traces.jsonl": ("jsonl",),
    f"check policy.yaml {_TRACES}": ("json",),
    "test small.yaml": ("junit",),
    "mutate small.yaml": ("json", "junit"),
    "mutate small.yaml traces.jsonl": ("json",),
    f"replay -p policy.yaml --against old.yaml --max-added 0 {_TRACES}": ("json",),
    f"gate -p policy.yaml --by model --scores scores.csv {_TRACES}": ("json", "junit"),
    f"review -p policy.yaml {_TRACES}": ("json", "csv"),
    f"review -p policy.yaml --labels labels.csv {_TRACES}": ("json", "csv"),
    "drift --baseline baseline.json after.jsonl damaged.jsonl": ("json",),
    "drift --baseline baseline.json rare.jsonl": ("json",),
}


def printed(*arguments):
    """Run a command in this process, and return the bytes of its standard output."""
    done = CliRunner().invoke(main, arguments, env={"TRACEPOLICY_DEBUG": "1"}, catch_exceptions=False)
    assert done.stdout_bytes, f"`tracepolicy {' '.join(arguments)}` printed nothing:\n{done.stderr}"
    return done.stdout_bytes


def facts():
    for line, formats in _RUNS.items():
        for form in formats:
            yield from output_facts(line.split()[0], form, printed(*line.split(), "--format", form))
    yield from _report_facts()
    for capture in _GOLDEN_CAPTURES:
        files = sorted(_CAPTURES.glob(f"{capture}.*"))
        yield from finding_facts(capture, tracepolicy.audit(files, policy="everything.yaml").findings)


def output_facts(command, form, data):
    subject = f"output {command} {form}"
    if form in ("json", "jsonl", "sarif"):
        for document in data.splitlines() if form == "jsonl" else [data]:
            yield from key_facts(subject, json.loads(document))
    elif form == "junit":
        for element in ElementTree.fromstring(data).iter():
            yield from (f"{subject} <{element.tag}> {name}".strip() for name in ("", *element.attrib))
    elif form == "csv":
        yield from (f"{subject} {name}" for name in next(csv.reader(io.StringIO(data.decode("utf-8-sig")))))
    else:
        yield from (f"{subject} {name}" for name in pl.read_parquet(data).columns)


def key_facts(subject, value, path=""):
    if isinstance(value, list):
        for item in value:
            yield from key_facts(subject, item, f"{path}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"{subject} {path}.{key}"
            if key not in _USERS_OWN:
                yield from key_facts(subject, item, f"{path}.{key}")


def _report_facts():
    traces, policy = "traces.jsonl", "policy.yaml"
    audit = tracepolicy.audit(traces, policy=policy, by="model", trials=True, scores="scores.csv")
    gate = tracepolicy.gate(traces, policy=policy)
    yield from frame_facts("audit", audit)
    yield from frame_facts("gate", gate)
    yield from frame_facts("replay", tracepolicy.replay(traces, policy=policy, against="old.yaml"))
    yield from frame_facts("review", tracepolicy.review(traces, policy=policy, labels="labels.csv"))
    yield from frame_facts("drift", tracepolicy.drift("after.jsonl", baseline="baseline.json"))
    yield from finding_facts("sample", audit.findings)
    yield f"digest of the sample policy is {gate.versions.filter(part='policy')['version'].item()}"


def frame_facts(function, report):
    for name in dir(report):
        if not name.startswith("_") and isinstance(frame := getattr(report, name), pl.DataFrame):
            for column, kind in frame.schema.items():
                yield f"frame {function}().{name} has {column}: {kind.base_type()}"


def finding_facts(source, findings):
    for rule, span, id in findings.select("rule", "span_id", "id").rows():
        yield f"finding in {source} of the rule {rule} on span {span} has the id {id}"
