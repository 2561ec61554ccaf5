"""A rule's `message` words its findings, and no finding or report quotes a pack's SQL."""

import html
import json
import re

import pytest

from tests.support import call, report_of
from tracepolicy.auditing.report import Report
from tracepolicy.auditing.running import audit_spans
from tracepolicy.authoring.case_files import case_paths
from tracepolicy.authoring.case_spans import span_table
from tracepolicy.authoring.suites import load_suite
from tracepolicy.model.errors import PolicyError
from tracepolicy.policy import english
from tracepolicy.policy.expressions import Expression
from tracepolicy.policy.includes import pack_names
from tracepolicy.policy.loader import parse_policy
from tracepolicy.policy.walk import parts
from tracepolicy.reports.formats import WRITERS, Extras
from tracepolicy.spans import Spans

TOKEN = "ghp_" + "u7Kq2mXw9Rb4Tz6Lc1Vn8Hd3Js5Fy0PaGe2W"


def policy(message, verb="forbid: true"):
    return f"rules:\n  - id: r\n    message: {json.dumps(message)}\n    {verb}"


def said(message, args):
    return report_of(policy(message), call("t", args)).findings["message"].item().partition(") ran")[2]


@pytest.mark.parametrize(
    ("message", "args", "expected"),
    [
        ("it is too much", {}, ": it is too much"),
        ("it pays {args.n * 2} to {args.to}", {"n": 2.5, "to": "Kim"}, ": it pays 5 to Kim"),
        ("it deletes {args.paths}", {"paths": ["a", "b", "a", "c"]}, ": it deletes a, b and c"),
        ("{list_filter(args.n, lambda n: n > 1)}", {"n": [1, 2, 3]}, ": 2 and 3"),
        ("{args.n}", {"n": list(range(9))}, ": 0, 1, 2, 3, 4 and 4 others"),
        ("{{{regexp_extract(args.a, 'x{2}')}}}", {"a": "axxx"}, ": {xx}"),
        ("{args.a}", {"a": "{args.b} '); drop table events", "b": 1}, ": {args.b} '); drop table events"),
        ("{args.a}", {"a": "[not json"}, ": [not json"),
        ("it deletes {args.paths}", {}, " though it is forbidden"),
        ("it deletes {args.paths}", {"paths": []}, " though it is forbidden"),
        ("it deletes {args.paths}", None, " though it is forbidden"),
    ],
)
def test_a_message_shows_values_of_the_call(message, args, expected):
    assert said(message, args) == expected


@pytest.mark.parametrize("args", [{"a": TOKEN}, {"a": [TOKEN]}, {"a": {"password": "hunter22"}}])
def test_a_value_is_redacted(args):
    text = said("it sends {args.a}", args)
    assert text.startswith(": it sends ")
    assert TOKEN not in text
    assert "hunter22" not in text


def test_each_finding_gets_its_own_values_and_keeps_its_id():
    spans = [call("t", {"n": 9}), call("t", {"n": 1}), call("t", {"n": 7}, blocked="policy"), call("t")]
    worded = report_of(policy("{args.n} is too many, says {result}", "forbid: args.n > 5"), *spans).findings
    assert worded["message"][1].endswith("its arguments were not captured")
    worded = report_of(policy("{args.n} is too many", "forbid: args.n > 5"), *spans).findings
    plain = report_of("rules: [{id: r, forbid: args.n > 5}]", *spans).findings
    assert worded.drop("message", "policy_digest").equals(plain.drop("message", "policy_digest"))
    assert worded["message"].to_list() == [
        "t(n=9) ran: 9 is too many",
        "t(?) ran, but cannot be judged: its arguments were not captured",
        "t(n=7) was blocked by policy, or it would have run: 7 is too many",
    ]


def test_a_limit_that_is_only_close_keeps_its_own_words():
    limited = policy("it is one too many", "limit: {of: calls, max: 2, warn_at: 1}")
    over, close = report_of(limited, *(call("t", {}) for _ in range(3))).findings["message"]
    assert over == "t() ran: it is one too many"
    assert "close to the limit" in close


@pytest.mark.parametrize(
    ("message", "complaint"),
    [("a { b", "no partner"), ("{}", "expression is needed"), ("{arg.a}", "arg"), ("{args.password}", "a secret")],
)
def test_a_faulty_message_is_refused(message, complaint):
    with pytest.raises(PolicyError, match=complaint):
        parse_policy(policy(message))


def test_an_expression_that_a_user_tunes_into_a_pack_is_quoted():
    tuned = "include: [{pack: builtin:data-loss, tune: {own-tenant-arguments: {forbid: args.n > 5, message: null}}}]"
    assert report_of(tuned, call("t", {"n": 9})).findings["message"].item().endswith("forbidden when args.n > 5")


@pytest.mark.parametrize("pack", [f"builtin:{name}" for name in pack_names()])
def test_no_finding_or_report_holds_an_expression_of_a_pack(pack):
    for suite in (load_suite(pack, path) for path in case_paths(pack)):
        audit = audit_spans(Spans(span_table(dict(enumerate(suite.cases)))), suite.policy)
        findings = Report(audit).findings
        assert len(findings)
        texts = {"findings": str(findings.rows()), "rules": " ".join(map(english.read_back, suite.policy.rules))}
        for name, write in WRITERS.items():
            pieces = write(audit, Extras(everything=True))
            texts[name] = "".join(each if isinstance(each, str) else each.decode(errors="ignore") for each in pieces)
        # Formats escape in their own ways, so only letters and digits are compared.
        queries = {_letters(str(each)): each for each in parts(suite.policy, Expression) if not each.is_quoted}
        for name, text in texts.items():
            plain = _letters(html.unescape(re.sub(r"\\(n|u\w{4})", "", text)))
            assert [str(each) for key, each in queries.items() if key in plain and len(key) > 20] == [], name
        assert all(each.is_from_pack or str(each) in ("true", "false") for each in parts(suite.policy, Expression))


def _letters(text):
    return "".join(filter(str.isalnum, text))
