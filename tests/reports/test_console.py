"""What the console's pages show, and to whom. `test_console_flows.py` has what people do there in a browser."""

import csv
import html
import io
import re
from datetime import UTC, datetime, timedelta
from urllib.parse import quote

import pytest

from tests.planted import unpacked
from tests.reports.consoles import (
    HOUR,
    POLICIES,
    TOKENS,
    UUID,
    ago,
    bearer,
    company,
    form_token,
    morning,
    post,
    send,
    source,
    submit,
    text,
    words,
)
from tests.reports.samples import SECRET
from tests.servers import wait_for
from tests.sidecars import serving
from tests.support import call, decision, span
from tests.teams import TEAMS, of
from tracepolicy.reports.html.filters import short
from tracepolicy.sidecar.evaluate.threshold_watch import THRESHOLDS
from tracepolicy.sidecar.web.console import findings
from tracepolicy.store import problems

CARD = "4111111111111111"


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory):
    """No test changes it."""
    tokenized = of("support", call("search", {}, **ago(40, "by-card", CARD)), version="1.5.0")
    with company(tmp_path_factory.mktemp("console"), [*morning(), tokenized]) as served:
        (acknowledged,) = served.judged(service=["billing-eu"])["id"]
        submit(served, "triage", finding=acknowledged, status="acknowledged", note="billing is on it")
        submit(served, "triage", finding=served.judged(rule=["no-shell"])["id"][0], status="resolved", note="support's")
        submit(served, "silences", service="support", reason="support is migrating", **{"for": "1h"})
        submit(served, "silences", service="billing", reason="a billing drill", **{"for": "1h"})
        yield served


def listed(markup):
    """The ids of the findings that a list shows on the screen."""
    rows = re.findall(r'(?s)<li class="([^"]*)">.*?&amp;finding=(\w+)', markup)
    return [finding for classes, finding in rows if "print-only" not in classes]


def link(markup, name):
    return html.unescape(re.search(rf'href="([^"]*)"[^>]*>(?:<b>)?{name}<', markup)[1]).removeprefix("./")


@pytest.mark.parametrize(
    "among",
    [
        {"service": ["billing", "billing-eu"]},
        {"service_version": ["1.5.0"]},
        {"environment": ["staging"]},
        {"policy": ["company"]},
        {"rule": ["known-recipients"], "verdict": ["unverifiable"]},
        {"severity": ["medium"]},
        {"triage": ["acknowledged"]},
        {"episode": ["4711"]},
        {"user": ["kim@example.com"]},
    ],
    ids=lambda among: "+".join(among),
)
def test_a_filter_lists_what_the_store_has(sidecar, among):
    query = "&".join(f"{name}={value}" for name, values in among.items() for value in values)
    expected = sidecar.judged(**among)["id"]
    assert 0 < len(expected) < 10
    assert sorted(listed(source(sidecar, f"?{query}"))) == sorted(expected)


def test_time_is_a_period_or_a_range(sidecar):
    def hours_ago(number):
        return f"{datetime.now(UTC) - timedelta(hours=number):%Y-%m-%dT%H:%M}"

    assert len(listed(source(sidecar, "?period=1h"))) == 6
    between = source(sidecar, f"?since={hours_ago(3)}&until={hours_ago(1)}")
    assert listed(between) == sidecar.judged(service=["billing-eu"])["id"].to_list()
    assert ">now<" not in between


@pytest.mark.parametrize("order", ["worst", "newest"])
def test_the_pages_of_a_list_have_each_finding_once_and_in_order(sidecar, order):
    first = source(sidecar, f"?sort={order}")
    second = source(sidecar, link(first, "Next"))
    ids, stored = listed(first) + listed(second), {each["id"]: each for each in sidecar.judged().rows(named=True)}
    assert (len(listed(first)), sorted(ids), ">Next<" in second) == (50, sorted(stored), False)
    assert listed(source(sidecar, f"?sort={order}&page=99")) == listed(second)
    assert listed(source(sidecar, link(first, "All on one page"))) == ids
    if order == "newest":
        assert [stored[each]["time"] for each in ids] == sorted(
            (each["time"] for each in stored.values()), reverse=True
        )
    else:
        last = [(stored[each]["severity"], stored[each]["verdict"], stored[each]["triage"]) for each in ids[-4:]]
        assert last == [
            ("high", "violation", "acknowledged"),
            ("medium", "violation", "open"),
            ("medium", "unverifiable", "open"),
            ("low", "violation", "resolved"),
        ]


@pytest.mark.parametrize("by", ["service", "service_version", "environment", "rule", "severity", "triage", "state"])
def test_each_group_leads_to_as_many_findings_as_it_counts(sidecar, by):
    rows = re.findall(r'(?s)<li>.*?href="\./([^"]*)".*?</li>', markup := source(sidecar, f"?group={by}"))
    counts = [sum(map(int, re.findall(r": (\d+)<", row))) for row in re.findall(r"(?s)<li>.*?</li>", markup)]
    assert sum(counts) == 87
    assert [len(listed(source(sidecar, f"{html.unescape(row)}&rows=all"))) for row in rows] == counts


@pytest.mark.parametrize(
    ("page", "cause"),
    [
        ("?verdict=violaton", "did you mean `violation`?"),
        ("?group=body", "`group` cannot be `body`"),
        ("?since=yesterday", "`yesterday` is not a time"),
        ("?since=2026-02-01&until=2026-01-01", "must be earlier"),
        ("?page=-1", "`page` must be a whole number"),
        ("log?before=" + "9" * 30, "`before` must be a whole number"),
        ("episodes?q=" + "x" * 2001, "may have 2,000 characters"),
    ],
    ids=range(7),
)
def test_a_bad_address_is_refused_with_its_cause(sidecar, page, cause):
    assert cause in text(sidecar, page, status=400)


@pytest.mark.parametrize("query", ["since=0001-01-01&until=9999-01-01", "until=1970-01-01", "since=9999-01-01"])
def test_any_range_has_a_chart(sidecar, query):
    assert ("87 findings" in text(sidecar, f"?{query}")) == ("0001" in query)


def test_a_misspelt_filter_is_named_and_odd_text_stays_text(sidecar):
    assert "There is no filter `servce`, so it narrows nothing; did you mean `service`?" in text(sidecar, "?servce=a")
    for odd in ("%27%20OR%201=1--", "%00%ff", "%25", "_"):
        assert listed(source(sidecar, f"?rule={odd}&user={odd}")) == []
        assert "No episode matches" in text(sidecar, f"episodes?q={odd}")


def test_a_list_too_long_to_print_whole_says_so(sidecar, monkeypatch):
    monkeypatch.setattr(findings, "_PRINTED_WHOLE", 60)
    assert "This has only findings 1 to 50 of 87" in text(sidecar, "")
    assert "This has only" not in text(sidecar, "?rows=all")


def test_shortened_ids_differ_wherever_the_ids_do():
    names = [f"{'a' * at}b{'a' * (80 - at)}" for at in range(81)]
    assert (len(set(map(short, names))), max(len(short(name)) for name in names), short(UUID)) == (81, 44, UUID)


def test_search_finds_episodes_with_or_without_findings(sidecar):
    def found(wanted, who="ops"):
        return re.findall(r'href="episode\?id=([^"]*)"', source(sidecar, f"episodes?q={quote(wanted)}", who))

    finding = sidecar.judged(episode=[UUID]).row(0, named=True)
    for wanted in (UUID, "944B-E07", finding["trace_id"], finding["id"], " kim@example.com "):
        assert found(wanted) == [UUID]
    assert found("lee") == ["all-is-well"]
    assert found("ticket-7") == [f"ticket-{n}" for n in (7, *range(70, 80))]
    assert (found(CARD), CARD in source(sidecar, "episodes")) == (["by-card"], False)
    assert (len(found("")), found("nobody")) == (50, [])
    assert "ticket-79" in text(sidecar, link(source(sidecar, "episodes"), "Next"))
    assert (found("payer", "billing-ops"), found("support-user", "billing-ops")) == (["4711"], [])


def test_an_uncovered_episode_does_not_look_clean(sidecar):
    assert "stranger Not covered" in text(sidecar, "episodes?q=unjudged")
    assert "No policy covers" in text(sidecar, "episode?id=unjudged")


def test_an_episode_is_shown_through_one_policy_with_links_to_the_others(sidecar):
    def events(page):
        return set(re.findall(rb'"tool":"(\w+)"', unpacked(source(sidecar, page).encode())))

    shared = source(sidecar, "episode?id=4711")
    assert events("episode?id=4711") == {b"charge"}
    assert events(link(shared, r"support \(1\)")) == {b"mail"}
    (shell,) = sidecar.judged(rule=["no-shell"])["id"]
    assert "Each call to shell is forbidden" in unpacked(source(sidecar, f"episode?finding={shell}").encode()).decode()


def test_an_episode_that_a_policy_names_in_its_own_way_is_found(tmp_path):
    with company(tmp_path, [of("research", call("search", {}, **ago(60, "7")))], TEAMS) as served:
        assert b'"search"' in unpacked(source(served, link(source(served, "episodes"), "job/7")).encode())


SCOPED_PAGES = [
    *("", "?period=all&rows=all", "?group=service", "?group=user", "?group=policy", "?state=withdrawn&state=settled"),
    *("episodes", "episodes?q=47", "episode?id=4711", "silences", "status", "log", "triggers", "review", "review.csv"),
]


@pytest.mark.parametrize("page", SCOPED_PAGES)
def test_a_token_for_some_services_sees_nothing_of_the_others(sidecar, page):
    def shown(who):
        markup = re.sub(r"(?s)<(style|script type=\"module\")>.*?</(style|script)>", "", source(sidecar, page, who))
        return unpacked(markup.encode()).decode()

    others = r"support|stranger|ticket-|refund|known-recipients|kim@|1\.5\.0|\bmail\b|7c9e6679"
    assert re.search(others, shown("auditor"))
    assert re.findall(others, shown("billing-ops")) == []
    assert "billing" in words(shown("billing-ops")) or page in (
        "?group=user",
        "review",
        "review.csv",
        "episode?id=4711",
    )


def test_a_token_for_some_services_cannot_ask_for_the_others(sidecar):
    finding = sidecar.judged(episode=[UUID])["id"][0]
    assert "2 findings" in text(sidecar, "", "billing-ops")
    assert listed(source(sidecar, "?service=support", "billing-ops")) == []
    for page in (f"episode?id={UUID}", f"episode?finding={finding}", f"episode?id={UUID}&policy=company"):
        assert text(sidecar, page, "billing-ops", 404) == text(sidecar, "episode?id=nowhere", "billing-ops", 404)
    assert b'"mail"' not in unpacked(source(sidecar, "episode?id=4711&policy=support", "billing-ops").encode())
    theirs = re.findall(r'name="id" value="(\w+)"', source(sidecar, "silences"))[0]
    refusals = [
        submit(sidecar, "triage", "billing-ops", finding=finding, status="resolved"),
        submit(sidecar, "triage", "billing-ops", finding=finding, status="resolved", which="incident", through=999),
        submit(sidecar, "end-silence", "billing-ops", id=theirs),
        submit(sidecar, "silences", "billing-ops", service="support", reason="x", **{"for": "1h"}),
    ]
    assert [each.status for each in refusals] == [404, 404, 404, 400]
    assert len(sidecar.judged(triage=["open"])) == 85


def test_the_review_queue_covers_every_policy_or_one(sidecar):
    def rules(query):
        return {row["rule"] for row in csv.DictReader(io.StringIO(source(sidecar, f"review.csv{query}")))} - {""}

    assert rules("") >= {"refund-approved", "small-charges", "no-shell"}
    assert "unjudged" not in source(sidecar, "review.csv")
    assert rules("?policy=billing") == {"small-charges"}
    assert "page-billing fired" in text(sidecar, "triggers")


def test_a_form_needs_an_operator_and_that_operators_own_page(sidecar):
    form = {"finding": sidecar.judged(triage=["open"])["id"][0], "status": "resolved", "note": "worth keeping"}
    own = form | {"form_token": form_token(sidecar, "ops")}
    attempts = [
        (form, bearer("ops"), 403),
        (form | {"form_token": form_token(sidecar, "billing-ops")}, bearer("ops"), 403),
        (own, bearer("ops") | {"Sec-Fetch-Site": "same-site"}, 403),
        (own, bearer("auditor"), 403),
        (own, {}, 401),
        (own | {"status": "fixed"}, bearer("ops"), 400),
        (own | {"finding": []}, bearer("ops"), 400),
        (own | {"which": "incident", "through": "x"}, bearer("ops"), 400),
        (own | {"note": "x" * 600_000}, bearer("ops"), 413),
    ]
    replies = [post(sidecar, "triage", sent, headers) for sent, headers, _ in attempts]
    assert [reply.status for reply in replies] == [status for *_, status in attempts]
    assert b"worth keeping" in replies[0].body
    assert len(sidecar.judged(triage=["open"])) == 85
    for page in ("", f"episode?id={UUID}", "silences"):
        markup = source(sidecar, page, "auditor")
        assert ('name="form_token"' in markup, "Sign in as an operator" in markup) == (False, True)


def test_an_action_on_an_incident_spares_what_came_later_or_was_closed(tmp_path):
    def refund(seconds):
        return of("support", call("refund", {"amount": seconds}, **ago(seconds, "busy")))

    with company(tmp_path, [refund(90), refund(80)]) as served:
        first, second = served.judged().sort("time")["id"]
        through = re.search(r'name="through" value="(\d+)"', source(served, "episode?id=busy"))[1]
        submit(served, "triage", finding=first, status="false_alarm")
        submit(served, "silences", rule="refund-approved", reason="known", **{"for": "1h"})
        send(served, refund(70))
        done = submit(
            served, "triage", which="incident", finding=second, through=through, status="acknowledged", next="//a"
        )
        assert (done.status, done.headers["Location"]) == (303, "./")
        stored = served.judged().sort("time")
        assert stored["triage"].to_list() == ["false_alarm", "acknowledged", "open"]
        assert listed(source(served, "?state=silenced")) == [stored["id"][2]]


def test_a_withdrawn_finding_is_listed_only_on_request_and_has_no_buttons(tmp_path):
    refund, approval = call("refund", {}, **ago(60, "late")), decision("refund", {}, **ago(70, "late"))
    with company(tmp_path, [of("support", refund)]) as served:
        (finding,) = served.judged()["id"]
        send(served, of("support", approval))
        assert (listed(source(served, "")), listed(source(served, "?state=withdrawn"))) == ([], [finding])
        assert "NOTHING TO RESOLVE" in text(served, "?state=withdrawn")
        assert 'name="form_token"' not in source(served, f"episode?finding={finding}")
        assert submit(served, "triage", finding=finding, status="resolved").status == 409


def test_a_new_sidecar_says_where_to_send_and_an_empty_list_is_no_pass(tmp_path):
    def verdict(query="", who="ops"):
        return words(re.search(r'(?s)<section class="verdict.*?</section>', source(served, query, who))[0])

    with company(tmp_path, []) as served:
        for page in ("", "status"):
            assert "WAITING no span has arrived yet" in (shown := text(served, page))
            assert f"OTEL_EXPORTER_OTLP_ENDPOINT={served.otlp}" in shown
        send(served, of("billing", call("charge", {"amount": 1}, **ago(2 * HOUR, "small"))))
        assert verdict() == "NO FINDINGS no finding in this period"
        for query in ("?period=1h", "?service=support"):
            assert re.match("NOT VERIFIED .* no call was judged in this period", verdict(query))

        send(served, of("stranger", call("search", {}, **ago(60, "a")), environment="lab"))
        assert re.match("NOT VERIFIED .* 1 agent that no policy covers. See the status page", verdict())
        assert verdict(who="billing-ops").startswith("NO FINDINGS")

        with served.server.store.transaction() as database:
            problems.note(database, "support's request", "it is cut short", None, served.server.store.clock())
        assert "1 error" in verdict(who="billing-ops")
        assert "support's request it is cut short (1 time)" in text(served, "status")
        assert "support" not in text(served, "status", "billing-ops")


def test_traces_that_await_judging_are_no_pass(tmp_path, monkeypatch):
    with company(tmp_path, [of("billing", call("charge", {"amount": 1}, **ago(60, "small")))]) as served:
        with served.server.store.transaction() as database:
            monkeypatch.setattr(served.server.sidecar, "step", lambda: False)
            database.execute("UPDATE traces SET dirty = 1")
        assert re.search("NOT VERIFIED .* 1 trace still to be judged", text(served, ""))
        monkeypatch.undo()


def test_the_status_page_gives_each_gap_its_remedy(tmp_path):
    blind = POLICIES["billing"].replace("args.amount <= 100", "args.amuont IS NULL")
    thin = POLICIES["support"].replace("storm: off", "threshold: {episodes: 500, within: 1m}")
    unread = span("run", {"tool_name": "wire", "tool_input": "{}"}, at=ago(60, "")["at"], trace=99)
    with company(
        tmp_path, [*morning(), of("billing", unread)], POLICIES | {"billing": blind, "support": thin}
    ) as served:
        served.server.app[THRESHOLDS].refresh()
        shown = text(served, "status")
        assert re.search("stranger lab Not covered last span .*? no policy covers it To mend: add it", shown)
        assert "approvals tools no calls, so it needs no policy" in shown
        assert "known-recipients could not check 1 event: args omitted To mend: content capture is on" in shown
        assert re.search("billing production judged by .*? wire.*? To mend: .* Policy billing", shown)
        assert re.search("Policy billing .*?amuont.*? To mend: ", shown)
        assert "the trigger `page` has a threshold that is out of reach" in shown
        assert "Each call to refund needs an approval of its exact arguments" in shown
        assert all(policy.source.digest in shown for policy in served.server.policies)
        assert re.search("NOT VERIFIED .* 1 blind rule; suspected calls", text(served, "?service=billing"))


def test_a_page_that_reached_nobody_is_on_the_status_page(tmp_path):
    with company(tmp_path, morning()) as served:
        with served.server.store.transaction() as database:
            database.execute("UPDATE deliveries SET status = 'failed', due_ns = NULL")
        assert "did not reach it; see Triggers" in text(served, "status")


def test_failed_reloads_are_on_the_status_page_and_changes_in_the_log(tmp_path):
    with company(tmp_path, []) as served:
        folder = tmp_path / "policies"
        (folder / "support.yaml").write_text(POLICIES["support"].replace("runbook", "runbok"))
        (folder / "new.yaml").write_text(f"rules: [{{id: x, token: {SECRET}}}]")
        (folder / "billing.yaml").write_text(POLICIES["billing"].replace("100", "150"))
        served.server.reload()
        wait_for(
            lambda: (
                len(served.server.policy_files.loaded.failures) == 2 and "policy changed billing" in text(served, "log")
            )
        )
        shown = text(served, "status")
        assert re.search("support.yaml The last good version of support is in force: .* did you mean `runbook`", shown)
        assert ("new.yaml No version of it is in force" in shown, SECRET in shown) == (True, False)
        assert "2 policy files that failed to load" in text(served, "")
        assert "Failed reloads" not in text(served, "status", "billing-ops")
        assert re.search(r"-rules: .*<= 100.* \+rules: .*<= 150", text(served, "log?action=policy_changed"))


def test_a_sidecar_with_no_operator_says_how_to_get_one(tmp_path):
    with serving(tmp_path, POLICIES["support"]) as served:
        assert "start the sidecar with TRACEPOLICY_OPERATOR_TOKEN" in words(served.get("/ui/silences").body.decode())


def test_another_services_approval_is_not_quoted_to_a_token_that_lacks_that_service(tmp_path):
    approval = of("approvals", decision("refund", {"amount": 5, "ledger": "hidden-ledger"}, **ago(70, "differs")))
    tokens = TOKENS | {"support-reader": {"role": "read", "services": "support"}}
    with company(
        tmp_path, [approval, of("support", call("refund", {"amount": 5}, **ago(60, "differs")))], tokens=tokens
    ) as served:
        for page in ("", "episode?id=differs", "review.csv"):
            whole, own = (unpacked(source(served, page, who).encode()) for who in ("ops", "support-reader"))
            assert (page, b"ledger" in whole, b"ledger" in own) == (page, True, False)


@pytest.mark.parametrize("user", [CARD, SECRET], ids=["card", "secret"])
def test_a_filter_on_a_user_whose_id_is_redacted_lasts_through_links(tmp_path, user):
    with company(
        tmp_path, [of("support", call("refund", {}, **ago(60, "a", user)), call("shell", {}, **ago(60, "b")))]
    ) as served:
        filtered = source(served, f"?user={user}")
        assert user not in filtered
        assert (
            listed(filtered)
            == listed(source(served, link(filtered, "1h")))
            == served.judged(episode=["a"])["id"].to_list()
        )
        groups = re.findall(r'href="\./([^"]*)"><b>', source(served, "?group=user"))
        assert [len(listed(source(served, html.unescape(each)))) for each in groups] == [1, 1]
