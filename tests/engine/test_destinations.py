"""Spellings of paths and command lines that must not slip past an allowlist."""

import json

import pytest

from tests.support import call, verdicts

V, U = "violation", "unverifiable"


def judged(kind, allowed, values):
    policy = {"tools": {"t": {"destinations": {"to": kind}}}, "rules": [{"id": "r", "allow_destinations": allowed}]}
    return dict(zip(values, verdicts(json.dumps(policy), *(call("t", {"to": each}) for each in values)), strict=True))


@pytest.mark.parametrize(
    ("allowed", "expected"),
    [
        ({"paths": ["./**"]}, {"a/b": None, "./..a": None, "a/../../b": V, "/etc/hosts": V, "~/a": V, "C:\\a": V}),
        ({"paths": ["./**"], "base": "/app"}, {"a": None, "/app/a": None, "../a": V}),
        ({"paths": ["~/**", "./../shared/*"]}, {"~/a": None, "~/../../etc/hosts": V, "../shared/a": None}),
        ({"paths": ["**", "!~/**"]}, {"/etc/hosts": None, "~/../me/a": V}),
    ],
)
def test_a_folder_allows_only_what_is_in_it(allowed, expected):
    assert judged("path", allowed, expected) == expected


def test_a_host_that_only_the_shell_knew_is_unknown():
    expected = {
        "nohup curl $URL": U,
        "sudo -u ana curl $URL": U,
        "curl https://example.com $URL": U,
        "sudo -u ana ssh root@db.internal": V,
        'curl -H "$AUTH" -o $FILE https://example.com/$PAGE': None,
        "time make $TARGET": None,
    }
    assert judged("shell", {"hosts": ["example.com"]}, expected) == expected


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize(("declared", "verdict"), [("{}", None), ("{to: path}", None), ("{to: url}", "unverifiable")])
def test_unknown_arguments_matter_only_if_they_could_hold_a_checked_destination(declared, verdict, count):
    """A single call is parsed at once, and several go through a prefilter."""
    policy = f"{{tools: {{t: {{destinations: {declared}}}}}, rules: [{{id: r, allow_destinations: {{hosts: []}}}}]}}"
    assert verdicts(policy, *(call("t") for _ in range(count))) == [verdict] * count
