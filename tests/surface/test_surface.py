"""The public surface is what the snapshot says, and the comparison notices each kind of removal."""

import inspect
import json
import subprocess
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import polars as pl
import pytest
import tracepolicy_exporters
import yaml

import tracepolicy
from tests.support import ROOT
from tests.surface import declarations, outputs, python_api, recording, sidecar, snapshot
from tracepolicy.cli import main
from tracepolicy.sdk import pytest_plugin
from tracepolicy.sidecar.config import Config


def test_the_surface_is_what_the_snapshot_says():
    line = [sys.executable, "-m", "tests.surface", "--print"]
    done = subprocess.run(line, cwd=ROOT, capture_output=True, text=True, check=False, timeout=600)
    assert done.returncode == 0, done.stderr
    if wrong := snapshot.differences(snapshot.read(), set(done.stdout.splitlines())):
        pytest.fail(wrong, pytrace=False)


def test_the_snapshot_is_sorted():
    assert snapshot.SNAPSHOT.read_text().splitlines() == sorted(snapshot.read())


def test_every_type_that_reaches_a_user_is_exported():
    public = {name: getattr(tracepolicy, name) for name in tracepolicy.__all__}
    assert python_api.unexported_types(public) == {}
    for name in ("Call", "Diagnostic", "Gap", "Place", "Problem", "Summary"):
        others = {key: value for key, value in public.items() if key != name}
        assert list(python_api.unexported_types(others)) == [f"tracepolicy.{name}"]


@pytest.fixture
def passes_after_update(tmp_path):
    """Pin `before`, run the update on `after`, and say whether the comparison then passes."""

    def passes(before, after):
        before, after, path = set(before), set(after), tmp_path / "surface.txt"
        path.write_text("".join(f"{fact}\n" for fact in before))
        assert snapshot.differences(snapshot.read(path), after), "the change was not noticed at all"
        snapshot.update(after, path)
        assert snapshot.read(path) >= before
        return not snapshot.differences(snapshot.read(path), after)

    return passes


def test_an_update_pins_nothing_while_a_fact_is_missing(tmp_path):
    path = tmp_path / "surface.txt"
    path.write_text("a\nb\n")
    assert snapshot.update({"a", "c"}, path) == set()
    assert snapshot.update({"a", "b", "c"}, path) == {"c"}
    assert path.read_text() == "a\nb\nc\n"


@pytest.mark.parametrize(
    ("changed", "is_compatible"),
    [
        (lambda a, b=1, *, c=2, d=3: None, True),
        (lambda a, b=1, d=3, *, c=2: None, True),
        (lambda a, b=1, c=2: None, True),
        (lambda a, b=1: None, False),
        (lambda a, b=1, *, renamed=2: None, False),
        (lambda a, d=3, b=1, *, c=2: None, False),
        (lambda a, *, b=1, c=2: None, False),
        (lambda a, /, b=1, *, c=2: None, False),
        (lambda a, b=1, *, c=2, d: None, False),
        (lambda a, b, *, c=2: None, False),
        (lambda a, b=5, *, c=2: None, False),
    ],
    ids=lambda value: str(inspect.signature(value)) if callable(value) else None,
)
def test_a_signature_may_only_gain_optional_parameters(changed, is_compatible, passes_after_update):
    before, after = (python_api.signature_facts("f", each) for each in (lambda a, b=1, *, c=2: None, changed))
    assert passes_after_update(before, after) == is_compatible


def names():
    return python_api.name_facts(["tracepolicy", "tracepolicy.model.decisions", "tracepolicy_exporters.base"])


def option(command, flag):
    return next(each for each in main.commands[command].params if flag in each.opts)


def without(items, item):
    return [each for each in items if each != item]


_REMOVALS = {
    "name": (names, lambda patch: patch.setattr(tracepolicy, "__all__", without(tracepolicy.__all__, "record_stop"))),
    "method": (names, lambda patch: patch.delattr(tracepolicy.Guard, "check")),
    "property": (names, lambda patch: patch.delattr(tracepolicy.GateReport, "versions")),
    "field": (names, lambda patch: patch.delitem(tracepolicy.Summary.__annotations__, "excepted")),
    "exporter's method": (names, lambda patch: patch.delattr(tracepolicy_exporters.Notifier, "again_in")),
    "pytest fixture": (
        lambda: python_api.pytest_facts(pytest_plugin),
        lambda patch: patch.delattr(pytest_plugin, "policy_audit"),
    ),
    "pytest option": (
        lambda: python_api.pytest_facts(pytest_plugin),
        lambda patch: patch.setattr(pytest_plugin, "pytest_addoption", Mock()),
    ),
    "command": (declarations.command_facts, lambda patch: patch.delitem(main.commands["targets"].commands, "reset")),
    "option": (
        declarations.command_facts,
        lambda patch: patch.setattr(
            main.commands["audit"], "params", without(main.commands["audit"].params, option("audit", "--all"))
        ),
    ),
    "short flag": (declarations.command_facts, lambda patch: patch.setattr(option("gate", "-p"), "opts", ["--policy"])),
    "choice": (
        declarations.command_facts,
        lambda patch: patch.setattr(option("audit", "--format").type, "choices", ("text", "json")),
    ),
    "default": (
        declarations.command_facts,
        lambda patch: patch.setattr(option("review", "--flagged"), "default", "6%"),
    ),
    "optional": (declarations.command_facts, lambda patch: patch.setattr(option("drift", "-p"), "required", True)),
    "variable": (declarations.command_facts, lambda patch: patch.setattr(option("audit", "--scratch"), "envvar", None)),
    "setting": (declarations.setting_facts, lambda patch: patch.delitem(Config.model_fields, "max_wait")),
    "target's setting": (
        declarations.setting_facts,
        lambda patch: patch.delitem(tracepolicy_exporters.kinds()["webhook"].load().model_fields, "secret"),
    ),
}


@pytest.mark.parametrize(("collect", "remove"), _REMOVALS.values(), ids=_REMOVALS)
def test_a_removal_from_the_package_fails_even_after_an_update(collect, remove, monkeypatch, passes_after_update):
    before = set(collect())
    assert before <= snapshot.read()
    remove(monkeypatch)
    assert not passes_after_update(before, collect())


def reported(form):
    return lambda text: outputs.output_facts("audit", form, text.encode())


def routes(text):
    return sidecar.route_facts(map(json.loads, text.splitlines()), {"listen": "host:1", "otlp_http": "host:2"})


def frame(text):
    return outputs.frame_facts("audit", SimpleNamespace(findings=pl.DataFrame(json.loads(text))))


_METRIC = '# TYPE tracepolicy_calls_total counter\ntracepolicy_calls_total{tool="a",outcome="ok"} 1\n'
_SCHEMA = (ROOT / "schemas" / "policy.schema.json").read_text()
# How facts are read from a text, the text, and an edit to it.
_EDITS = {
    "JSON key": (reported("json"), '{"findings": [{"evidence": [{"role": 1}]}]}', "role", "kind"),
    "CSV column": (reported("csv"), "id,rule\n1,a\n", ",rule", ""),
    "JUnit attribute": (reported("junit"), '<testsuite name="a" tests="1"/>', 'tests="1"', ""),
    "frame's column": (frame, '{"id": [1], "rule": [1]}', "rule", "name"),
    "column's type": (frame, '{"id": [1]}', "1", '"1"'),
    "route": (routes, '{"port": 1, "routes": ["GET /a", "GET /b"]}', ', "GET /b"', ""),
    "route's listener": (routes, '{"port": 1, "routes": ["GET /a"]}', "1", "2"),
    "gRPC method": (routes, '{"methods": ["/Logs/Export"]}', "Logs", "Traces"),
    "sidecar's variable": (routes, '{"variable": "TRACEPOLICY_SETTLE"}', "SETTLE", "WAIT"),
    "metric": (sidecar.metric_facts, _METRIC, "calls", "uses"),
    "metric's label": (sidecar.metric_facts, _METRIC, ',outcome="ok"', ""),
    "metric's type": (sidecar.metric_facts, _METRIC, "counter", "gauge"),
    "span attribute": (
        lambda text: recording.span_facts([SimpleNamespace(name="stop", attributes=json.loads(text))]),
        '{"tracepolicy.event": "stop", "tracepolicy.reason": "enough"}',
        "reason",
        "cause",
    ),
    "policy key": (lambda text: declarations.schema_facts("policy", json.loads(text)), _SCHEMA, '"within"', '"in"'),
    "policy value": (lambda text: declarations.schema_facts("policy", json.loads(text)), _SCHEMA, '"shadow"', '"dry"'),
    "pack rule": (lambda text: declarations.pack_facts("p", yaml.safe_load(text)), "rules: [{id: one}]", "one", "two"),
    "pack list": (
        lambda text: declarations.pack_facts("p", yaml.safe_load(text)),
        "{rules: [], lists: {hosts: []}}",
        "hosts",
        "sites",
    ),
    "finding id": (
        lambda text: outputs.finding_facts("sample", pl.DataFrame(json.loads(text))),
        '{"rule": ["r"], "span_id": ["s"], "id": ["abc"]}',
        "abc",
        "abd",
    ),
}


@pytest.mark.parametrize(("read", "text", "old", "new"), _EDITS.values(), ids=_EDITS)
def test_a_change_to_what_is_served_fails_even_after_an_update(read, text, old, new, passes_after_update):
    assert not passes_after_update(read(text), read(text.replace(old, new)))
