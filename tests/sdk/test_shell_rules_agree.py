"""The guard, a sidecar and an audit agree on what commands do, with a policy's own programs too."""

import contextlib

import tracepolicy
from tests.sidecars import audited, comparable, serving
from tests.support import call, span_rows

POLICY = """
include: [{pack: builtin:coding-agent, disable: [production-only-when-asked]}]
lists: {workspace: [/home/kim/shop]}
programs:
  acme: {commands: {purge: {harm: {database_contents: purges a tenant}}, export: {writes: --to}}}
"""
LINES = {
    "cd build && rm -rf *": None,
    "cd ~ && rm -rf Documents": "no-destructive-commands",
    "rm -rf $X": "no-destructive-commands",
    "acme purge 7": "no-destructive-commands",
    "acme export --to /srv/a": "writes-inside-workspace",
    "git commit -m 'cat .env; git push -f'": None,
    "git push -f": "no-force-push",
    "cat .env": "no-credential-files",
    "AWS_PROFILE=prod aws s3 ls": "staging-before-production",
}


def test_the_guard_stops_what_an_audit_and_a_sidecar_find(recording, tmp_path):
    spans = [call("Bash", {"command": line}) for line in LINES]
    found = audited(POLICY, span_rows(*spans))
    rules = {each["span_id"]: each["rule"] for each in found.values()}
    assert [rules.get(each["spanId"]) for each in spans] == list(LINES.values())

    with serving(tmp_path / "sidecar", POLICY) as sidecar:
        for each in spans:
            sidecar.send(each)
        assert comparable(sidecar.judged()) == found

    guard = recording.guard(POLICY)
    with tracepolicy.episode("conv"):
        for line in LINES:
            with contextlib.suppress(tracepolicy.Blocked), guard._admit("Bash", {"command": line}, None):
                pass
    stopped_by = [span.attributes.get("tracepolicy.guard.rules") or (None,) for span in recording.spans[: len(LINES)]]
    assert [rules[0] for rules in stopped_by] == list(LINES.values())
