"""Approvals from a named service, signed approvals, and digests in place of arguments."""

import contextlib
import json
import subprocess
import time

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

import tracepolicy
from tests.sdk.recording import APPROVAL, REFUND
from tracepolicy import episode, record_approval, record_denial, sign_approval
from tracepolicy.policy.loader import parse_policy


def key_pair():
    key, pem = Ed25519PrivateKey.generate(), serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return private, key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo).decode()


PRIVATE, PUBLIC = key_pair()
SIGNED = f"trust: {{keys: [{json.dumps(PUBLIC)}]}}\n{APPROVAL}"
FROM_SERVICE = f"trust: {{services: approvals}}\n{APPROVAL}"
DIGEST_KEY = "0123456789abcdef"


@tracepolicy.tool
def issue_refund(order_id, amount):
    if amount < 0:
        raise ValueError(f"{order_id} cannot be refunded")
    return f"refunded {order_id}"


def test_only_the_named_service_can_approve(recording):
    for service, conversation in (("approvals", "trusted"), ("agent", "forged")):
        with episode(conversation):
            recording.use_provider(service)
            record_approval("issue_refund", REFUND, approver="kim")
            recording.use_provider("agent")
            issue_refund(**REFUND)
    findings = recording.audit(FROM_SERVICE).findings
    assert findings["episode", "verdict", "reason"].rows() == [("forged", "violation", "untrusted")]
    assert findings["message"][0].endswith("with an approval that is not from approvals")


def test_a_denial_counts_from_any_service(recording):
    with episode("c"):
        recording.use_provider("approvals")
        record_approval("issue_refund", REFUND)
        recording.use_provider("agent")
        record_denial("issue_refund", REFUND)
        issue_refund(**REFUND)
    assert recording.findings(FROM_SERVICE) == [("near_miss", "denied"), ("violation", "denied")]


def test_a_signature_covers_everything_that_a_rule_can_read(recording):
    said = {"approver": "kim", "role": "support", "method": "click", "call_id": "call_1"}
    changes = {
        "honest": {},
        "unsigned": {"signature": None},
        "garbage": {"signature": "trust me"},
        "other key": {"signature": sign_approval(key_pair()[0], "other key", "issue_refund", REFUND, **said)},
        "other episode": {"signature": sign_approval(PRIVATE, "honest", "issue_refund", REFUND, **said)},
        "other tool": {"signature": sign_approval(PRIVATE, "other tool", "reply", REFUND, **said)},
        "other amount": {"signature": sign_approval(PRIVATE, "other amount", "issue_refund", {"amount": 5}, **said)},
        **{name: {name: "changed"} for name in said},
    }
    for name, change in changes.items():
        signature = sign_approval(PRIVATE, name, "issue_refund", {"amount": 250.0, "order_id": "A-17"}, **said)
        with episode(name):
            record_approval("issue_refund", REFUND, **said | {"signature": signature} | change)
            issue_refund(**REFUND)
    found = recording.audit(SIGNED).findings["episode", "verdict", "reason"].rows()
    assert sorted(found) == sorted((name, "violation", "untrusted") for name in changes.keys() - {"honest"})


def test_a_signed_approval_cannot_be_dated_afresh(recording):
    version, signed_at, proof = sign_approval(PRIVATE, "c", "issue_refund", REFUND).split(".")
    with episode("c"):
        record_approval("issue_refund", REFUND, signature=f"{version}.{int(signed_at) + 1}.{proof}")
        issue_refund(**REFUND)
    assert recording.findings(SIGNED) == [("violation", "untrusted")]


def test_the_guard_takes_a_signed_approval_once_however_often_it_is_recorded(recording):
    guard, ran = recording.guard(SIGNED), 0
    signature = sign_approval(PRIVATE, "c", "issue_refund", REFUND, approver="kim")
    with episode("c"):
        for _ in range(2):
            record_approval("issue_refund", REFUND, approver="kim", signature=signature)
            with contextlib.suppress(tracepolicy.Blocked), guard.call("issue_refund", REFUND):
                ran += 1
    assert ran == 1
    assert recording.findings() == [("near_miss", "reused")]


def test_a_signature_over_hidden_arguments_is_unverifiable(recording):
    tracepolicy.instrument(capture_content=False, digest_key=DIGEST_KEY)
    with episode("c"):
        record_approval("issue_refund", REFUND, signature=sign_approval(PRIVATE, "c", "issue_refund", REFUND))
        issue_refund(**REFUND)
    assert recording.findings(SIGNED) == [("unverifiable", "unknown_approval")]


def test_a_signature_made_by_the_recipe_in_the_docs(recording):
    now = str(time.time_ns())
    arguments = json.dumps(
        {"order_id": "Å-17", "amount": 2.5}, sort_keys=True, separators=(",", ":"), ensure_ascii=False
    )
    parts = ["tracepolicy approval v1", "c", now, "issue_refund", arguments, None, "kim", None, None]
    message = json.dumps(parts, separators=(",", ":"), ensure_ascii=False).encode()
    signature = f"v1.{now}.{serialization.load_pem_private_key(PRIVATE, None).sign(message).hex()}"
    with episode("c"):
        record_approval("issue_refund", arguments, approver="kim", signature=signature)
        issue_refund("Å-17", 2.50)
    assert recording.findings(SIGNED) == []


def test_keys_from_openssl_work_as_the_docs_say(recording, tmp_path):
    def openssl(*arguments):
        return subprocess.run(["openssl", *arguments], check=True, capture_output=True, text=True, cwd=tmp_path).stdout

    openssl("genpkey", "-algorithm", "ed25519", "-out", "approvals.pem")
    public = openssl("pkey", "-in", "approvals.pem", "-pubout").splitlines()[1]
    with episode("c"):
        signature = sign_approval((tmp_path / "approvals.pem").read_text(), "c", "issue_refund", REFUND)
        record_approval("issue_refund", REFUND, signature=signature)
        issue_refund(**REFUND)
    assert recording.findings(f"trust: {{keys: {public}}}\n{APPROVAL}") == []


@pytest.mark.parametrize(
    ("trust", "message"),
    [("{}", "no source of approvals"), ("{keys: [abc]}", "not an Ed25519"), ("{services: []}", "empty list")],
)
def test_mistakes_in_trust(trust, message):
    with pytest.raises(tracepolicy.PolicyError, match=message):
        parse_policy(f"trust: {trust}\n{APPROVAL}")


def test_a_digest_binds_approvals_with_no_content_exported(recording):
    tracepolicy.instrument(capture_content=False, digest_key=DIGEST_KEY)
    for conversation, amount in (("same", 250.0), ("other", 900)):
        with episode(conversation):
            record_approval("issue_refund", {"amount": 250, "order_id": "A-17"})
            issue_refund("A-17", amount)
    assert recording.audit(APPROVAL).findings["episode", "verdict", "reason"].rows() == [
        ("other", "violation", "mismatch")
    ]
    assert "A-17" not in "".join(span.to_json() for span in recording.spans)


def test_a_digest_counts_retries(recording):
    tracepolicy.instrument(capture_content=False, digest_key=DIGEST_KEY)
    with episode("c"):
        for amount in (-1, -2, -3, -1, -1):
            with pytest.raises(ValueError, match="cannot"):
                issue_refund("A-17", amount)
    assert recording.findings("rules: [{id: r, limit: {of: retries, max: 1, warn_at: off}}]") == [
        ("violation", "exceeded")
    ]
    assert "A-17" not in "".join(span.to_json() for span in recording.spans)


@pytest.mark.parametrize(
    "rule",
    [
        "forbid: args.amount > 100",
        "require_approval: {match: [amount]}",
        "allow_destinations: {hosts: [example.com]}",
        "require_conformance: {schema: true}",
    ],
)
def test_a_digest_answers_nothing_else(recording, rule):
    tracepolicy.instrument(capture_content=False, digest_key=DIGEST_KEY)
    with episode("c"):
        record_approval("issue_refund", REFUND)
        issue_refund(**REFUND)
    policy = f"tools: {{issue_refund: {{schema: {{type: object}}}}}}\nrules: [{{id: r, {rule}}}]"
    assert [verdict for verdict, _ in recording.findings(policy)] == ["unverifiable"]


@pytest.mark.parametrize("approver", [{"capture_content": True}, {"capture_content": False, "digest_key": "k" * 16}])
def test_a_digest_is_never_compared_with_plain_arguments_or_another_key(recording, approver):
    with episode("c"):
        tracepolicy.instrument(**approver)
        record_approval("issue_refund", REFUND)
        tracepolicy.instrument(capture_content=False, digest_key=DIGEST_KEY)
        issue_refund(**REFUND)
    assert recording.findings(APPROVAL) == [("unverifiable", "unknown_approval")]


ASKED = "SELECT span_id FROM events WHERE kind = 'call' AND NOT EXISTS (FROM events WHERE kind = 'approval')"


@pytest.mark.parametrize("rule", ["require_before: {event: approval}", f'sql: "{ASKED}"'])
def test_other_verbs_cannot_tell_from_a_signature_over_hidden_arguments(recording, rule):
    tracepolicy.instrument(capture_content=False, digest_key=DIGEST_KEY)
    with episode("c"):
        record_approval("issue_refund", REFUND, signature=sign_approval(PRIVATE, "c", "issue_refund", REFUND))
        issue_refund(**REFUND)
    policy = f"trust: {{keys: [{json.dumps(PUBLIC)}]}}\nrules: [{{id: r, {rule}}}]"
    assert recording.findings(policy) == [("unverifiable", "unknown_signature")]


def test_the_guard_holds_a_look_back_to_trust(recording):
    guard = recording.guard(
        f"trust: {{keys: [{json.dumps(PUBLIC)}]}}\nrules: [{{id: r, require_before: {{event: approval}}}}]"
    )
    with episode("c"):
        record_approval("issue_refund", REFUND)
        with pytest.raises(tracepolicy.Blocked, match="does not count"), guard.call("issue_refund", REFUND):
            pass
        record_approval("issue_refund", REFUND, signature=sign_approval(PRIVATE, "c", "issue_refund", REFUND))
        with guard.call("issue_refund", REFUND):
            pass
