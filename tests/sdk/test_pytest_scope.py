"""A marked test is judged by a policy with `applies_to`, unless its spans say that they are another service's."""

import os
import subprocess
import sys

import pytest

POLICY = """
applies_to: {service: billing-*, environment: production}
rules: [{id: never, when: {tool: wipe}, forbid: true}]
"""
TESTS = """
import pytest, tracepolicy

@tracepolicy.tool
def wipe():
    return "wiped"

@pytest.mark.tracepolicy("policy.yaml")
def test_wiping():
    wipe()
"""


@pytest.mark.parametrize(("service", "said"), [("", "VIOLATION  never"), ("support", "No call was judged")])
def test_a_test_never_passes_for_being_out_of_scope(tmp_path, service, said):
    (tmp_path / "policy.yaml").write_text(POLICY)
    (tmp_path / "test_agent.py").write_text(TESTS)
    line, environment = [sys.executable, "-m", "pytest", "-q"], os.environ | {"OTEL_SERVICE_NAME": service}
    done = subprocess.run(line, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False, timeout=120)
    assert (done.returncode, said in done.stdout) == (1, True), done.stdout
