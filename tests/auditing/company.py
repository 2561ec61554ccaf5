"""These helpers write a company's policies and traffic, for the tests of commands that take several policies."""

import json

from tests.support import call, cli
from tests.teams import new_trace, of

FORBID = "rules: [{id: never, when: {tool: wipe}, forbid: true}]"


def write_policies(folder, policies):
    for name, text in policies.items():
        (path := folder / f"{name}.yaml").parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return folder


def write_requests(path, requests):
    path.write_text("".join(json.dumps(each) + "\n" for each in requests))
    return path


def team(service, more="", rules=FORBID):
    return f"applies_to: {{service: {service}}}\n{rules}\n{more}"


def calls(service, tool, args=None, count=1, environment="production", **options):
    """Requests with a call each, in episodes of their own."""
    places = ({"trace": (trace := new_trace()), "conversation": f"c{trace}"} for _ in range(count))
    return [of(service, call(tool, args or {}, **place | options), environment=environment) for place in places]


def as_json(*arguments, **options):
    done = cli(*arguments, "--format", "json", **options)
    return json.loads(done.stdout) | {"status": done.exit_code}
