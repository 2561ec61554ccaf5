"""The API's routes for triage and silences."""

import json

import pytest

from tests.sidecars import everything_on_disk, fetch, serving
from tests.support import call, cli
from tests.teams import new_trace

OPERATOR, READER = ({"Authorization": f"Bearer {token}"} for token in ("operate-me", "read-me"))
SILENCE = {"rule": "no-pay", "for": "2h", "reason": "a drill"}


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sidecar")
    files = {f"{role}_token_file": folder / role for role in ("operator", "read")}
    for path, token in zip(files.values(), ("operate-me", "read-me"), strict=True):
        path.write_text(token)
    with serving(folder, "rules: [{id: no-pay, forbid: true}]", redact="secrets,emails", **files) as served:
        yield served


def post(sidecar, path, body, headers=OPERATOR):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    return fetch(f"{sidecar.url}/api/v1/{path}", data, {"Content-Type": "application/json", **headers})


def violation(sidecar, user="someone"):
    sidecar.send(made := call("pay", {}, trace=new_trace(), conversation=None, attributes={"user.id": user}))
    return sidecar.judged().filter(span_id=made["spanId"]).row(0, named=True)


def test_a_finding_shows_its_triage_and_comes_again_to_whoever_follows_findings(sidecar):
    finding = violation(sidecar)
    path, said = f"findings/{finding['id']}/triage", {"status": "false_alarm", "note": "a test card"}
    assert [post(sidecar, path, said, each).status for each in ({}, READER, OPERATOR, OPERATOR)] == [401, 403, 200, 200]
    (shown,) = sidecar.get(f"/api/v1/findings?triage=false_alarm&after={finding['revision']}", READER).json["findings"]
    assert shown["triage"].items() >= (said | {"by": "operator"}).items()
    logged = sidecar.get(f"/api/v1/log?subject={finding['id']}", READER).json["entries"]
    assert [(each["who"], each["detail"]["status"]) for each in logged] == [("operator", "false_alarm")]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({}, "`status` is missing"),
        ({"status": "false-alarm"}, "false_alarm"),
        ({"status": 1}, "`status` must be a text"),
        ({"status": "open", "notes": ""}, "`note`"),
        ({"status": "open", "note": "x" * 2001}, "2,001 characters"),
        ([], "JSON object"),
        (b'{"status": "open", "note": "\\ud800"}', "JSON object"),
    ],
)
def test_a_bad_triage_is_refused_with_its_cause(sidecar, body, words):
    reply = post(sidecar, "findings/any/triage", body)
    assert (reply.status, words in reply.json["error"]) == (400, True)


def test_triage_of_no_finding_is_not_found(sidecar):
    assert post(sidecar, "findings/any/triage", {"status": "resolved"}).status == 404


@pytest.mark.parametrize("body", [SILENCE, {"matchers": {"rule": "no-pay"}, "for": "2h", "reason": "a drill"}])
def test_a_silence_starts_matches_and_ends(sidecar, body):
    assert post(sidecar, "silences", body, READER).status == 403
    made = post(sidecar, "silences", body).json
    assert made.pop("warnings") == []
    assert sidecar.get("/api/v1/silences", READER).json == {"silences": [made]}
    assert violation(sidecar)["silence"] == made["id"]
    ended = fetch(f"{sidecar.url}/api/v1/silences/{made['id']}", headers=OPERATOR, method="DELETE").json
    assert (ended["state"], ended["ended_by"], violation(sidecar)["silence"]) == ("expired", "operator", None)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        *(({"for": each}, "`for` must be") for each in (None, 7200, "0s", "91d", "soon")),
        *(({"reason": each}, "`reason` must") for each in (None, " ", 5)),
        *(({"rule": each}, "`rule` must be") for each in (None, "", [], {"a": 1}, True)),
        ({"rule": "*"}, "narrows it"),
        ({"servce": "a"}, "`service`"),
        ({"matchers": {"rule": "b"}}, "given twice"),
    ],
)
def test_a_bad_silence_is_refused_with_its_cause(sidecar, change, words):
    reply = post(sidecar, "silences", SILENCE | change)
    assert (reply.status, words in reply.json["error"]) == (400, True)


@pytest.mark.parametrize("way", ["api", "command"])
def test_a_silence_matches_a_user_whose_id_is_redacted_and_does_not_store_it(sidecar, way):
    user = f"by.{way}@example.com"
    if way == "api":
        made = post(sidecar, "silences", {"user": user, "for": "1h", "reason": "a tester"}).json
    else:
        line = (
            "silence",
            "add",
            sidecar.data,
            f"user={user}",
            "--for",
            "1h",
            "--reason",
            "a tester",
            "--format",
            "json",
        )
        made = json.loads(cli(*line).stdout)
    assert violation(sidecar, user)["silence"] == made["id"]
    assert user.encode() not in everything_on_disk(sidecar.data)
    cli("silence", "end", sidecar.data, made["id"])


def test_a_silence_that_can_match_nothing_is_refused_or_warned_of(sidecar):
    def start(**matchers):
        return post(sidecar, "silences", {"for": "1m", "reason": "a drill", **matchers})

    assert "did you mean `high`" in start(severity="hgih").json["error"]
    assert "narrows it" in start(rule="?*").json["error"]
    assert start(rule="no-*", service="elsewhere").json["warnings"] == []
    warning = "no rule in force is called `no-pya`; did you mean `no-pay`?"
    assert start(rule="no-pya").json["warnings"] == [warning]
    assert warning in sidecar.get("/ui/silences", READER).body.decode()
    assert warning in cli("silence", "add", sidecar.server.config.data, "rule=no-pya", "--for=1m", "--reason=x").stdout
