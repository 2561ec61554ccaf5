"""The HTML report's list, chart and episodes, on a phone, on a desktop and on paper."""

import re
import time
from datetime import UTC, datetime

import pytest

from tests.reports.browser import (
    DESKTOP,
    PHONE,
    answer,
    chromium,
    clipped_texts,
    expect,
    fits_the_screen,
    printed,
    ready,
    squeezed_texts,
    visiting,
)
from tests.reports.samples import audit
from tests.sidecars import Stepped
from tests.support import EPOCH, SECOND, call, cli, decision, request, write_traces
from tracepolicy.auditing.stored import stored_audit
from tracepolicy.reports.html import Link, Site, episode_page
from tracepolicy.store.findings import read_findings
from tracepolicy.store.snapshot import Snapshot

LONG_RULE = "no-secret-may-leave-through-any-tool-that-writes-to-the-outside-world-for-any-reason"
SERVICE = "customer-support-agent-orchestrator-production-eu-west-1-canary"
UUID = "3f2b8c1e-7a4d-4e9b-b6a1-0c5d9e8f7a21"
TWINS = [f"tenant/acme/{'workflow-' * 8}{middle}/{'attempt-' * 8}" for middle in "ab"]
RUNBOOK = "Revoke the secret."
POLICY = f"""
name: support
rules:
  - {{id: {LONG_RULE}, severity: critical, when: {{tool: push}}, forbid: args.key = 'k', runbook: {RUNBOOK}}}
  - {{id: approved, when: {{tool: [push, refund]}}, require_approval: {{}}, runbook: {RUNBOOK}}}
  - {{id: few, severity: low, when: {{tool: poll}}, limit: {{of: calls, max: 5}}, runbook: {RUNBOOK}}}
  - {{id: lenient, when: {{tool: shout}}, forbid: true, report_as: near_miss, runbook: Tell its owner.}}
triggers: [{{id: page, do: [oncall]}}]
"""
ADVICE = {
    "unknown": "It is not known whether the rule was broken. To make it checkable: ",
    "blocked": "The call did not run, so there is nothing to undo.",
    "refused": "A person refused the call",
    "close": "The limit was not passed",
    "lenient": "Tell its owner.",
}
at_both_widths = pytest.mark.parametrize("viewport", [PHONE, DESKTOP], ids=["phone", "desktop"])


def traffic():
    episodes = {
        UUID: [(call, "push", {"key": "k"}, {})],
        **{name: [(call, "refund", {}, {})] for name in (*TWINS, *(f"run-{n}" for n in range(22)))},
        "long": [(call, "refund" if n == 50 else "look", {"n": n}, {"result": f"result {n}."}) for n in range(100)],
        "unknown": [(decision, "push", None, {"id": "c1"}), (call, "push", None, {"id": "c1"})],
        "blocked": [(call, "refund", {}, {"blocked": "policy"})],
        "refused": [(decision, "refund", {}, {"approved": False})],
        "close": [(call, "poll", {"n": n}, {}) for n in range(4)],
        "lenient": [(call, "shout", {}, {})],
    }
    spans = [
        make(tool, args, conversation=name, trace=number, at=300 * number + 2 * step, **more)
        for number, (name, steps) in enumerate(episodes.items(), 1)
        for step, (make, tool, args, more) in enumerate(steps)
    ]
    return request(*spans, resource={"service.name": SERVICE})


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    audit(folder, POLICY, traffic(), "-o", folder / "report.html")
    return (folder / "report.html").as_uri()


@at_both_widths
def test_long_names_leave_every_text_readable_and_every_id_distinct(browser, report, viewport):
    with visiting(browser, report, viewport=viewport) as page:
        shown = ready(page).locator(".episode-id").all_inner_texts()
        assert (shown[0], len(set(shown)), sum("…" in each for each in shown)) == (UUID, 9, 2)
        assert (squeezed_texts(page), clipped_texts(page, ".episode-id"), fits_the_screen(page)) == ([], [], True)
        for rule, other in ((LONG_RULE, "approved"), ("approved", LONG_RULE)):
            page.locator(".incident:visible", has=page.get_by_text(rule, exact=True)).first.click()
            expect(page.locator(".brief .title strong")).to_have_text(other)
            assert (squeezed_texts(page), fits_the_screen(page)) == ([], True)


@at_both_widths
def test_filters_add_up_in_the_address_and_an_episode_leads_back_to_them(browser, report, viewport):
    with visiting(browser, report, viewport=viewport) as page:
        page.get_by_label("Filter by rule").select_option("approved")
        page.get_by_label("Filter by verdict").select_option("Violation")
        page.get_by_label("Filter by service").select_option(SERVICE)
        page.get_by_role("button", name="Next").click()
        filtered = page.url
        assert filtered.endswith(f"#verdict=violation&rule=approved&service={SERVICE}&page=2")
        for link in ("#overview .incident", "#on-triggers a"):
            page.locator(link).first.click()
            expect(page.locator("#episode h1")).to_be_visible()
            page.reload()  # as whoever is sent the address would
            page.locator("#episode a.pill").first.click()
            page.get_by_role("link", name="Back to the report").click()
            expect(page.locator(".pager span")).to_have_text("Page 2 of 3")
            assert page.url == filtered

        page.goto(report + "#rule=renamed")
        expect(page.get_by_label("Filter by rule")).to_have_value("renamed")


def test_the_worst_rule_leads_however_often_another_was_broken(browser, report):
    with visiting(browser, report) as page:
        expect(page.locator(".verdict .lead")).to_contain_text(f"{LONG_RULE} (critical), broken in 1 of the 2 episodes")
        expect(page.locator(".rule-bar .name").first).to_have_text(LONG_RULE)
        expect(page.locator("#on-by-rule tr", has_text="approved")).to_contain_text("92.9% (26 of 28)")


def chart(page):
    """The times at the ends of the axis, and how far along it the last bar that has findings ends."""
    ends = [datetime.fromisoformat(each).replace(tzinfo=UTC) for each in page.locator(".axis span").all_inner_texts()]
    plot, bar = page.locator(".columns").bounding_box(), page.locator(".column .stack").last.bounding_box()
    return [each.timestamp() for each in ends], (bar["x"] + bar["width"] - plot["x"]) / plot["width"]


@at_both_widths
def test_the_chart_of_a_store_ends_now_and_not_at_the_last_finding(browser, tmp_path, viewport):
    now, hour = time.time_ns(), 3600
    ended = (now - EPOCH) // SECOND - 5 * hour
    policies = [POLICY.partition("triggers")[0], "name: other\nrules: [{id: never, when: {tool: wipe}, forbid: true}]"]
    with Stepped(tmp_path / "data", policies[: 1 + (viewport is PHONE)], now=now) as sidecar:
        sidecar.send(*(call("refund", {}, conversation=f"c{n}", trace=n + 1, at=ended - 60 * n) for n in range(80)))
    cli("findings", tmp_path / "data", "--since", "24h", "-o", tmp_path / "day.html")
    cli("findings", tmp_path / "data", "-o", tmp_path / "all.html")
    with visiting(browser, (tmp_path / "day.html").as_uri(), viewport=viewport) as page:
        (start, end), reach = chart(ready(page))
        assert now / SECOND - 60 <= end <= time.time()
        assert (end - start, reach) == (pytest.approx(24 * hour, abs=60), pytest.approx(19 / 24 + 0.02, abs=0.03))
        page.goto((tmp_path / "all.html").as_uri())
        (_, end), reach = chart(ready(page))
        assert (now / SECOND - 60 <= end <= time.time(), reach < 0.3) == (True, True)


def test_the_chart_of_a_file_covers_the_period_that_was_asked_for_or_else_the_traffic(browser, tmp_path):
    spans = [call("refund", {}, at=0), call("look", {}, at=36_000, conversation="clean", trace=2)]
    audit(tmp_path, POLICY, spans, "-o", tmp_path / "all.html")
    period = ("--since", "2026-09-21T13:07Z", "--until", "2026-09-21T17:07Z")
    audit(tmp_path, POLICY, spans, "-o", tmp_path / "some.html", *period)
    with visiting(browser, (tmp_path / "some.html").as_uri()) as page:
        expect(page.locator(".axis span")).to_have_text(["2026-09-21 13:07", "2026-09-21 17:07"])
        page.goto((tmp_path / "all.html").as_uri())
        assert chart(ready(page))[1] < 0.1


@at_both_widths
def test_only_a_violation_shows_the_runbook(browser, report, viewport):
    with visiting(browser, f"{report}#episode={UUID}", viewport=viewport) as page:
        expect(answer(page, "What to do")).to_contain_text(RUNBOOK)
        for episode, advice in ADVICE.items():
            page.goto(f"{report}#episode={episode}")
            expect(answer(page, "What to do")).to_contain_text(advice)
            assert RUNBOOK not in page.inner_text("main")


@pytest.mark.parametrize("form", ["text", "markdown", "junit"])
def test_no_other_format_gives_the_runbook_without_a_violation(tmp_path, form):
    traces = traffic()
    (scope,) = traces["resourceSpans"][0]["scopeSpans"]
    scope["spans"] = scope["spans"][-9:]
    written = audit(tmp_path, POLICY, traces, "--format", form).stdout
    assert all(re.search(rf"\b{episode}\b", written) for episode in ADVICE)
    assert RUNBOOK not in written
    if form == "text":
        assert all(advice.partition(". To make")[0] in written for advice in ADVICE.values())


def live_page(sidecar, file, finding, **more):
    with Snapshot(sidecar.data) as snapshot:
        audits = [stored_audit(snapshot, episodes=["conv"], policy=each) for each in sidecar.sidecar.policies]
        withdrawn = read_findings(snapshot.database, states=["withdrawn"], episode=["conv"])
        events, site = audits[0].events_of(["conv"]), Site([Link("Incidents", "./")])
        file.write_text(episode_page(audits, "conv", events, site, finding=finding, withdrawn=withdrawn, **more))
    return file.as_uri()


@at_both_widths
def test_a_finding_that_is_withdrawn_waiting_or_false_says_so_in_place_of_the_runbook(browser, tmp_path, viewport):
    with Stepped(tmp_path / "data", POLICY.partition("triggers")[0]) as sidecar:
        sidecar.send(call("push", {"key": "k"}, at=20))
        sidecar.wait(3600)
        ids = dict(sidecar.findings().select("rule", "id").rows())
        sidecar.send(decision("push", {"key": "k"}, at=10))
        standing = ids[LONG_RULE]
        cases = {
            "This finding was withdrawn": live_page(sidecar, tmp_path / "a.html", ids["approved"]),
            "no longer stands": live_page(sidecar, tmp_path / "b.html", "never-settled"),
            "has not settled": live_page(sidecar, tmp_path / "c.html", standing, waiting=[standing]),
            "marked as a false alarm": live_page(sidecar, tmp_path / "d.html", standing, false_alarms=[standing]),
        }
    with visiting(browser, cases["This finding was withdrawn"], viewport=viewport) as page:
        expect(page.locator(".verdict")).to_contain_text(re.compile("Withdrawn.*approved.*ran with no approval"))
        expect(page.locator(".brief .title strong")).to_have_text(LONG_RULE)
        for words, url in cases.items():
            page.goto(url)
            expect(page.locator(".answers")).to_contain_text(words)
            assert (RUNBOOK in page.inner_text("main"), fits_the_screen(page)) == (False, True)


def test_a_report_on_two_policies_marks_the_field_that_each_one_s_rule_tests(browser, tmp_path):
    for name in ("one", "two"):
        (tmp_path / f"{name}.yaml").write_text(f"rules: [{{id: same, forbid: args.{name} > 0, runbook: Ask {name}.}}]")
    traces = write_traces(tmp_path / "traces.json", call("push", {"one": 1, "two": 2}))
    cli("audit", "-p", tmp_path / "one.yaml", "-p", tmp_path / "two.yaml", "-o", tmp_path / "report.html", traces)
    with visiting(browser, (tmp_path / "report.html").as_uri()) as page:
        page.locator(".incident", has_text="two/same").click()
        expect(page.locator(".runbook")).to_have_text("Ask two.")
        expect(answer(page, "What ran").locator("mark")).to_have_text("2")


def test_two_policies_rules_of_one_id_each_keep_their_own_runbook(browser, tmp_path):
    policies = [f"name: {name}\nrules: [{{id: same, forbid: true, runbook: Ask {name}.}}]" for name in ("one", "two")]
    with Stepped(tmp_path / "data", policies) as sidecar:
        sidecar.send(call("push", {}))
        ids = dict(sidecar.findings().select("policy", "id").rows())
        url = live_page(sidecar, tmp_path / "page.html", ids["two"], back=Link("Back to the list", "./?rule=same"))
    with visiting(browser, url + "?back=rule%3Dsame") as page:
        expect(page.locator(".runbook")).to_have_text("Ask two.")
        expect(page.locator(".brief .tag").first).to_have_text("one")
        expect(page.locator(".brief a")).to_have_attribute(
            "href", f"episode?back=rule%3Dsame&id=conv&finding={ids['one']}"
        )
        expect(page.get_by_role("link", name="Back to the list")).to_have_attribute("href", "./?rule=same")


@at_both_widths
def test_paper_gets_every_row_with_the_filter_and_every_event_opened(browser, report, viewport):
    with visiting(browser, report + "#rule=approved&verdict=violation&page=2", viewport=viewport) as page:
        on_paper, _ = printed(ready(page))
        assert "filtered by verdict “violation”, rule “approved”" in on_paper
        assert len(set(re.findall(r"run-\d+", on_paper))) == 22
        expect(page.locator(".incident")).to_have_count(10)
        expect(page.locator(".pager span")).to_have_text("Page 2 of 3")

        page.goto(report + "#episode=long")
        expect(page.locator(".fold")).to_have_count(2)
        on_paper, sheets = printed(page)
        assert (len(re.findall(r"result \d+\.", on_paper)), sheets > 10) == (100, True)
        expect(page.locator(".fold")).to_have_count(2)
        expect(page.locator("details[open]")).to_have_count(1)

        page.goto(f"{report}#episode={UUID}")
        expect(page.locator(".brief")).to_be_visible()
        assert len(set(re.findall(r"finding [0-9a-f]{20}", printed(page)[0]))) == 2


def test_nothing_on_paper_is_cut_off(browser, report):
    with visiting(browser, report, viewport={"width": 720, "height": 1000}) as page:
        ready(page).emulate_media(media="print")
        expect(page.locator(".incident")).to_have_count(32)
        assert (clipped_texts(page, ".scroller, .message"), fits_the_screen(page)) == ([], True)
