"""No secret reaches the disk, a report, a log or a metric."""

import ast
import json
import logging
from urllib.parse import urlsplit

import polars as pl
import pytest
from google.protobuf.json_format import ParseDict
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from tests.sidecars import Stepped, everything_on_disk, serving
from tests.stored import episode_rows
from tests.support import call, cli, key_values, model, span, span_rows
from tracepolicy.redaction.otlp import redact_message
from tracepolicy.redaction.storage import StorageRedactor
from tracepolicy.scan.detectors import DETECTORS, detect, hits, mask
from tracepolicy.sidecar import logs
from tracepolicy.store.layout import StoreError
from tracepolicy.store.privacy import KEY_VARIABLE, redactor_of
from tracepolicy.store.snapshot import Snapshot
from tracepolicy.store.writer import Store

CARD, KEY = "4111111111111111", "AKIA" + "Q3EGRHZ7K2M5XV4B"
# For each of these detectors: a text around the value, and the value.
SAMPLES = {
    "private key": ("{}", "-----BEGIN PRIVATE" + " KEY-----\nMIIEvQIBADANBgkq\n-----END PRIVATE KEY-----"),
    "AWS access key": ("id {}.", KEY),
    "AWS secret key": ("[default]\naws_secret_access_key = {}", "wJalrXUtnFEMI/K7MDENG/" + "bPxRfiCYq3Zt8LmW0d"),
    "GitHub token": ("{}", "ghp_" + "a1B2" * 9),
    "GitLab token": ("{}", "glpat-" + "a1B2c" * 4),
    "Slack token": ("{}", "xoxb-" + "1734-kqzwmrtp"),
    "Slack webhook": ("https://hooks.slack.com/services/{}", "T012/B034/" + "a1B2c" * 5),
    "Stripe key": ("{}", "sk_live_" + "a1B2" * 5),
    "model provider key": ("{}", "sk-" + "proj-a1B2c3D4e5F6g7H8i9J0"),
    "Google key": ("https://example.com/?key={}&q=1", "AIza" + "a1B2c" * 7),
    "registry token": ("{}", "npm_" + "a1B2" * 9),
    "SendGrid key": ("{}", "SG." + "a1" * 11 + "." + "b2" * 21 + "c"),
    "Azure storage key": ("AccountKey={};", "a1" * 43 + "=="),
    "JSON web token": ("{}", "eyJhbGciOiJIUzI1NiJ9" + ".eyJzdWIiOiIxIn0.c2lnbmF0dXJl"),
    "bearer token": ("Bearer {}", "a1B2c3D4e5F6g7H8i9J0k1L2"),
    "password in a URL": ("postgres://app:{}@db.example.com:5432/main", "hunter2"),
    "card number": ("card {}, thanks", "4111 1111 1111 1111"),
    "bank account number": ("{}", "GB33BUKB20201555555555"),
    "US social security number": ("{}", "078-05-1120"),
    "UK national insurance number": ("{}", "AB123456C"),
    "Spanish identity number": ("{}", "12345678Z"),
    "Brazilian taxpayer number": ("{}", "529.982.247-25"),
}
REDACTOR = StorageRedactor(b"k" * 16, ["secrets", "pii", "accounts"])
SECRETS = "rules: [{id: secrets, forbid_content: {detect: [secrets, pii], in: [args, result]}}]"


def redacted(text, redactor=REDACTOR):
    return redactor.texts(pl.Series([text]))[0]


@pytest.mark.parametrize("kind", SAMPLES)
def test_a_token_keeps_its_kind_and_not_its_value(kind):
    around, value = SAMPLES[kind]
    text = around.format(value)
    result = redacted(text)
    assert value not in result
    assert detect(result, DETECTORS) == detect(text, DETECTORS) == [kind]
    assert redacted(result) == result
    assert kind == "bank account number" or mask(result) == mask(text)
    # However deeply it is escaped, it gets the same token.
    assert json.loads(json.loads(redacted(json.dumps([json.dumps({"v": text})])))[0]) == {"v": result}
    assert ast.literal_eval(redacted(repr({"v": text}))) == {"v": result}


def test_a_url_keeps_its_host_and_port():
    parts = urlsplit(redacted("postgres://app:p%40ss!w0rd@db.example.com:5432/main"))
    assert (parts.username, parts.hostname, parts.port, parts.path) == ("app", "db.example.com", 5432, "/main")
    assert parts.password.startswith("tp1_")


@pytest.mark.parametrize(
    "text",
    [
        f'{{"card": {CARD}, "more": "cut sho',
        f'{{"note": "the card is {CARD} and',
        '{"key": "\\u0041' + KEY[1:] + '"}',
        f'{{"{KEY}": 1}}',
        f"[INFO] it's {CARD}",
        'the tool said {"password": "hunter2"}',
        '{"api_key": "hunter2", "db": {"adminPassword": 1234567}}',
    ],
)
def test_odd_places_hide_nothing(text):
    assert not any(value in redacted(text) for value in (CARD, KEY[1:], "hunter2", "1234567"))


_TEXTS = st.lists(st.sampled_from([CARD, KEY, *"\"'\\{}[]:, \né😀", "password"]), max_size=6).map("".join)
_VALUES = st.recursive(
    _TEXTS | st.sampled_from([int(CARD), -int(CARD), 1.5, None]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_TEXTS, inner, max_size=3) | inner.map(json.dumps),
    max_leaves=8,
)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(_VALUES, st.booleans())
def test_json_stays_json_with_nothing_left_to_find(value, as_ascii):
    result = redacted(json.dumps([value], ensure_ascii=as_ascii))
    assert len(json.loads(result)) == 1
    assert redacted(result) == result
    assert hits(result, DETECTORS) == []


def test_destinations_stay_unless_the_operator_says_otherwise():
    text = "pay GB33BUKB20201555555555 and tell Ann@example.com"
    assert redacted(text, StorageRedactor(b"k" * 16, ["secrets", "pii"])) == text
    words = redacted(text, StorageRedactor(b"k" * 16, ["accounts", "emails"])).split()
    assert words[1].startswith("tp1_bank_account_number_")
    assert words[-1].startswith("tp1_email_")
    assert words[-1].endswith("@example.com")


def test_omitted_attributes_and_bodies_become_masks():
    log = {"timeUnixNano": "1", "eventName": "gen_ai.choice", "body": {"stringValue": "a private answer"}}
    logged = {"resourceLogs": [{"scopeLogs": [{"logRecords": [log, log | {"eventName": "other"}]}]}]}
    rows = span_rows(model("a private question"), call("t", {"n": 1}, result=7), logged)
    kept = StorageRedactor(b"k" * 16, [], ["gen_ai.input.*", "*.result", "gen_ai.choice"]).rows(rows)
    values = [{entry["key"]: entry["value"] for entry in entries} for entries in kept["attributes"].to_list()]
    assert values[0]["gen_ai.input.messages"] == values[1]["gen_ai.tool.call.result"] == "[REDACTED]"
    assert values[1]["gen_ai.tool.call.arguments"] == '{"n": 1}'
    assert kept["body"].to_list()[2:] == ["[REDACTED]", "a private answer"]


@pytest.mark.parametrize(
    ("event_name", "attribute", "is_omitted"),
    [
        ("private", None, True),
        ("other", {"stringValue": "private"}, True),
        ("private", {"stringValue": "other"}, False),
        ("private", {}, True),
        ("other", None, False),
    ],
)
def test_a_log_body_is_omitted_alike_in_the_store_and_when_forwarded(event_name, attribute, is_omitted):
    attributes = [] if attribute is None else [{"key": "event.name", "value": attribute}]
    log = {"timeUnixNano": "1", "eventName": event_name, "body": {"stringValue": "said"}, "attributes": attributes}
    logged = {"resourceLogs": [{"scopeLogs": [{"logRecords": [log]}]}]}
    redactor, message = StorageRedactor(b"k" * 16, [], ["private"]), ParseDict(logged, ExportLogsServiceRequest())
    redact_message(message, redactor)
    forwarded = message.resource_logs[0].scope_logs[0].log_records[0].body.string_value
    assert redactor.rows(span_rows(logged))["body"].item() == forwarded == ("[REDACTED]" if is_omitted else "said")


def test_nothing_sensitive_is_kept_or_shown_anywhere(tmp_path, caplog, receiver):
    receiver.status = 503  # so that the request stays in the queue
    event = {"name": f"saw {KEY}", "attributes": key_values({"card": int(CARD)})}
    link = {"traceId": "1" * 32, "spanId": "1" * 16, "attributes": key_values({"key": KEY})}
    own = {"db.password": "hunter2", "http.request.header.authorization": "Basic aHVudGVyMg==", f"named {KEY}": 1}
    leaky = call(f"pay {KEY}", {"card": int(CARD), "password": "hunter2"}, result=KEY, attributes=own, events=[event])
    spans = leaky | {"links": [link], "status": {"code": 2, "message": f"bad {KEY}"}}, span(conversation=CARD, trace=2)
    with caplog.at_level(logging.INFO), serving(tmp_path, SECRETS, forward=receiver.url) as live:
        live.send(*spans, resource={"service.version": KEY, "process.command_line": f"agent --key {KEY}"})
        assert live.judged()["verdict"].to_list() == ["violation"]
        paths = ("/metrics", "/api/v1/findings", "/api/v1/episodes", "/api/v1/episodes/conv/events")
        shown = [live.get(path).body for path in paths]
        seen = [everything_on_disk(live.data), *shown]
    seen += [everything_on_disk(live.data), caplog.text.encode(), cli("findings", live.data).output.encode()]
    assert all(b"pay " in each for each in (seen[0], seen[1], seen[-3], seen[-1]))
    assert not [value for value in (CARD, KEY, "hunter2", "aHVudGVyMg") for each in seen if value.encode() in each]


def test_logs_are_masked_too(capsys):
    root = logging.getLogger()
    handlers, level = root.handlers[:], root.level
    root.handlers.clear()
    try:
        logs.configure("json")
        logs.fault("failed", ValueError(f"on {KEY}"), detail=f"card {CARD}\x1b[2J")
    finally:
        root.handlers, root.level = handlers, level
    line = json.loads(capsys.readouterr().err)
    assert (line["level"], line["detail"]) == ("error", "card <card number>\x1b[2J")
    assert line["error"] == "ValueError: on <AWS access key>"


def stored_arguments(folder, **settings):
    with Stepped(folder, SECRETS, **settings) as live:
        live.send(call("pay", {"card": CARD}))
    with Snapshot(folder) as snapshot:
        return episode_rows(snapshot, ["conv"])["attributes"][0][-1]["value"]


def test_instances_that_share_a_key_make_the_same_tokens(tmp_path, monkeypatch):
    key = tmp_path / "key"
    key.write_text("0123456789abcdef\r\n", encoding="utf-16")
    from_file, own, other = (
        stored_arguments(tmp_path / "a", redaction_key_file=key),
        *(stored_arguments(tmp_path / name) for name in "bc"),
    )
    monkeypatch.setenv(KEY_VARIABLE, "0123456789abcdef")
    assert from_file == stored_arguments(tmp_path / "d")
    assert len({from_file, own, other}) == 3
    assert [path.parent.name for path in sorted(tmp_path.glob("*/*.key"))] == ["b", "c"]
    assert (tmp_path / "b" / "redaction.key").stat().st_mode & 0o777 == 0o600
    with Store(tmp_path / "b") as store, pytest.raises(StoreError, match="made with another key"):
        redactor_of(store)
