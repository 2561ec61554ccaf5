"""The guard, a sidecar and an audit agree on tools in other spellings, and on their variants."""

import contextlib

import tracepolicy
from tests.sidecars import audited, comparable, serving
from tests.support import call, span_rows

POLICY = """
tools:
  editor:
    effect: read
    spelling: any
    destinations: {}
    variants: [{where: args.command != 'view', effect: write, destinations: {path: path}}]
rules:
  - {id: inside, allow_destinations: {paths: ["/app/**"]}, when: {effect: write}}
  - {id: two-edits, limit: {of: calls, max: 2, warn_at: off}, when: {effect: write}}
  - {id: no-mail, forbid: true, when: {tool: send_email, spelling: any}, message: "it writes to {args.to}"}
"""
CALLS = [
    ("mcp__fs__editor", {"command": "view", "path": "/etc/hosts"}, None),
    ("editor", {"command": "create", "path": "/app/a"}, None),
    ("preview_send_email", {"to": "kim"}, None),
    ("GMAIL_SEND_EMAIL", {"to": "kim"}, "no-mail"),
    ("editor", {"command": "[REDACTED]", "path": "/etc/hosts"}, "inside"),
    ("functions.editor", {"command": "create", "path": "/etc/hosts"}, "inside"),
]


def test_the_guard_stops_what_an_audit_and_a_sidecar_find(recording, tmp_path):
    spans = [call(tool, args) for tool, args, _ in CALLS]
    found = audited(POLICY, span_rows(*spans))
    at_fault = {each["span_id"] for each in found.values()}
    assert [each["spanId"] in at_fault for each in spans] == [bool(rule) for _, _, rule in CALLS]

    with serving(tmp_path / "sidecar", POLICY) as sidecar:
        for each in spans:
            sidecar.send(each)
        assert comparable(sidecar.judged()) == found

    guard = recording.guard(POLICY)
    with tracepolicy.episode("conv"):
        for tool, args, _ in CALLS:
            with contextlib.suppress(tracepolicy.Blocked), guard._admit(tool, args, None):
                pass
    stopped_by = [span.attributes.get("tracepolicy.guard.rules") or (None,) for span in recording.spans[: len(CALLS)]]
    assert [rules[0] for rules in stopped_by] == [rule for _, _, rule in CALLS]
    assert "it writes to kim" in recording.spans[3].attributes["tracepolicy.reason"]
