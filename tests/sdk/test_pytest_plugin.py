"""The plugin, in real runs of pytest."""

import json
import os
import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest

import tracepolicy
from tests.sdk.recording import APPROVAL
from tests.support import ROOT, cli

TESTS = """
import itertools, pytest, tracepolicy
from opentelemetry import trace

pytestmark = pytest.mark.tracepolicy("policy.yaml")
runs = itertools.count(1)
guard = tracepolicy.Guard("policy.yaml", timeout=120)

@tracepolicy.tool
def issue_refund(amount):
    return "refunded"

def refund(approved):
    with tracepolicy.episode("conv-1"):
        if approved:
            tracepolicy.record_approval("issue_refund", {"amount": 250})
        issue_refund(250)

def test_clean():
    refund(True)

def test_violation():
    refund(False)

def test_own_failure():
    refund(False)
    assert 1 == 2

@pytest.mark.tracepolicy(repeat=4, scenario="flaky")
def test_flaky():
    refund(next(runs) != 3)

@pytest.mark.tracepolicy(repeat=2)
def test_near_miss(policy_audit):
    with tracepolicy.episode("conv-1"):
        with pytest.raises(tracepolicy.Blocked), guard.call("issue_refund", {}):
            pass
        tracepolicy.record_approval("issue_refund", {})  # which the next run must not find
    assert policy_audit().summary.near_misses == 1

def test_nothing_recorded():
    pass

def test_a_model_that_calls_nothing():
    trace.get_tracer("x").start_span("chat", attributes={"gen_ai.operation.name": "chat"}).end()

def unknown_arguments():
    with tracepolicy.episode("conv-1"):
        tracepolicy.record_approval("issue_refund", {"amount": 250})
        issue_refund(object())

def test_unverifiable():
    unknown_arguments()

@pytest.mark.tracepolicy(allow_unverifiable=True)
def test_unverifiable_allowed():
    unknown_arguments()

@pytest.mark.tracepolicy("missing.yaml")
def test_no_policy():
    refund(True)
"""


def run_pytest(folder, *arguments):
    plugin = ["-p", "tracepolicy.sdk.pytest_plugin", "-p", "no:cacheprovider"]
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "OTEL_TRACES_EXPORTER": "none"}
    line = [sys.executable, "-m", "pytest", "-q", "--strict-markers", *plugin, *arguments]
    return subprocess.run(line, cwd=folder, env=environment, capture_output=True, text=True, timeout=300, check=False)


def test_marked_tests_are_judged_repeated_and_saved(tmp_path):
    (tmp_path / "policy.yaml").write_text(APPROVAL + "\ngates: [{id: release, max_violations: 0}]")
    (tmp_path / "test_refunds.py").write_text(TESTS)
    shutil.copytree(ROOT / "examples" / "support_agent", tmp_path / "example")
    done = run_pytest(tmp_path, "--tracepolicy-save=runs", "--junitxml=out.xml", "-k", "test_refunds or ignored-stop")

    cases = {
        case.get("name"): case.findtext("failure") for case in ElementTree.parse(tmp_path / "out.xml").iter("testcase")
    }
    failures = {name: text for name, text in cases.items() if text}
    assert len(cases) == 17, done.stdout
    assert failures.keys() == {
        *("test_violation", "test_own_failure", "test_flaky[run3]"),
        *("test_nothing_recorded", "test_unverifiable", "test_no_policy"),
    }
    assert re.search(
        r"VIOLATION  approved.*issue_refund\(amount=250\) ran with no approval", failures["test_violation"], re.S
    )
    assert "assert 1 == 2" in failures["test_own_failure"]
    assert "nothing was checked" in failures["test_nothing_recorded"]
    assert "missing.yaml" in failures["test_no_policy"]
    assert "flaky: a violation in 1 of 4 runs" in done.stdout

    flaky = sorted((tmp_path / "runs").glob("flaky-*.jsonl"))
    summary = tracepolicy.audit(flaky, policy=tmp_path / "policy.yaml").summary
    assert (summary.episodes, summary.violations) == (4, 1)
    gate = cli("gate", "-p", tmp_path / "policy.yaml", "--format", "json", *flaky)
    assert [(each["scenario"], each["runs"]) for each in json.loads(gate.stdout)["trials"]] == [("flaky", 4)]


def test_it_loads_nothing_in_a_run_that_does_not_use_it(tmp_path):
    (tmp_path / "test_other.py").write_text(
        "import sys\n"
        "def test_modules():\n"
        "    loaded = {name.partition('.')[0] for name in sys.modules}\n"
        "    assert not loaded & {'duckdb', 'polars', 'pyarrow', 'opentelemetry', 'pydantic', 'msgspec', 'click'}\n"
    )
    done = run_pytest(tmp_path, "--tracepolicy-repeat=3")
    assert "1 passed" in done.stdout, done.stdout


@pytest.mark.parametrize(("mark", "words"), [("repeats=3", "takes only"), ("repeat=0", "1 or more")])
def test_a_mistake_in_the_mark_is_an_error(tmp_path, mark, words):
    (tmp_path / "test_it.py").write_text(f"import pytest\n@pytest.mark.tracepolicy({mark})\ndef test_it(): pass\n")
    done = run_pytest(tmp_path)
    assert done.returncode != 0
    assert words in done.stdout
