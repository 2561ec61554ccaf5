"""What on-call does in the console, in Chromium, on a phone and on a desktop."""

import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.reports.browser import (
    DESKTOP,
    PHONE,
    accessibility_faults,
    chromium,
    expect,
    fits_the_screen,
    ready,
    visiting,
)
from tests.reports.consoles import POLICIES, ago, bearer, company, form_token, morning, send, submit, token_of
from tests.reports.samples import FOREIGN, HOSTILE, MARKUP, hostile_policy
from tests.servers import wait_for
from tests.sidecars import serving
from tests.support import call, request
from tests.teams import of

both_widths = pytest.mark.parametrize("viewport", [PHONE, DESKTOP], ids=["phone", "desktop"])


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory):
    """A test that triages sends findings of its own, as the version `drill`."""
    with company(tmp_path_factory.mktemp("console"), morning()) as served:
        yield served


def drill(served, episode, *amounts):
    spans = [call("refund", {"amount": each}, **ago(30 - at, episode)) for at, each in enumerate(amounts)]
    send(served, of("support", *spans, version="drill"))


def statuses(served, episode):
    return served.judged(episode=[episode]).sort("time")["triage"].to_list()


def sign_in(page, token):
    page.get_by_label("Operator or read token").fill(token)
    page.get_by_role("button", name="Sign in").click()


def click(page, name, role="link"):
    page.get_by_role(role, name=name, exact=True).first.click()


@both_widths
def test_a_filter_lasts_through_signing_in_another_period_and_an_episode(browser, sidecar, viewport):
    link = f"{sidecar.url}/ui/?service_version=1.5.0"
    with visiting(browser, link, viewport=viewport, expected_faults=["401"]) as page:
        sign_in(page, token_of("auditor"))
        expect(page.locator("#list h2")).to_have_text("5 findings")
        page.get_by_text("Filter and group").click()
        page.get_by_role("combobox", name="Rule").select_option("known-recipients")
        assert fits_the_screen(page)
        click(page, "Apply", "button")
        click(page, "1h")
        expect(page).to_have_url(narrowed := f"{link}&rule=known-recipients&period=1h")
        page.locator(".finding").first.click()
        ready(page).locator("#episode").get_by_role("link", name="refund-approved").first.click()
        expect(page.locator("h1")).to_contain_text("refund(")
        page.locator(".back").click()
        expect(page).to_have_url(narrowed)
        page.locator(".chip", has_text="Rule").click()
        expect(page.locator("#list h2")).to_have_text("5 findings")


@both_widths
def test_the_chart_ends_now_and_a_print_has_the_whole_list(browser, sidecar, viewport):
    link = f"{sidecar.url}/ui/?service_version=1.4.0&period=24h"
    with visiting(browser, link, viewport=viewport, headers=bearer("ops")) as page:
        plot, last = page.locator(".timeline-bars").bounding_box(), page.locator(".timeline-bars a").last.bounding_box()
        assert (last["x"] + last["width"] - plot["x"]) / plot["width"] == pytest.approx(19 / 24, abs=0.025)
        expect(page.locator(".finding:visible")).to_have_count(50)
        page.emulate_media(media="print")
        expect(page.locator(".finding:visible")).to_have_count(80)
        assert re.search(r"Version\s+1.4.0\s+Period: 24h", page.inner_text(".narrowing"))
        expect(page.locator("button:visible")).to_have_count(0)

        page.emulate_media(media="screen")
        bar = page.locator(".timeline-bars a").first
        number = bar.locator("title").text_content().rpartition(" ")[2]
        bar.click()
        expect(page.locator(".chip")).to_contain_text(["1.4.0", "Time"])
        assert int(page.inner_text("#list h2").split()[0]) - int(number) in (0, 1)  # a link has whole seconds


@both_widths
def test_a_page_is_acknowledged_at_once_and_then_found_a_false_alarm(browser, sidecar, viewport):
    drill(sidecar, episode := f"paged-{viewport['width']}", 11, 12)
    sent = sidecar.data.parent / "pages.jsonl"
    link = wait_for(lambda: re.search(rf'http://[^"]*/ui/episode\?id={episode}[^"]*', sent.read_text()))[0]
    with visiting(browser, link, viewport=viewport, expected_faults=["401"]) as page:
        sign_in(page, token_of("ops"))
        button = ready(page).get_by_role("button", name="Acknowledge all 2")
        assert button.bounding_box()["y"] < viewport["height"] / 4
        button.click()
        expect(page.locator(".standing")).to_contain_text("acknowledged by ops")
        assert (page.url, statuses(sidecar, episode)) == (link, ["acknowledged"] * 2)

        ready(page).get_by_label("Apply to").select_option("ticked")
        page.get_by_label("Note").fill("Small refunds need no approval")
        page.get_by_label("Note").press("Enter")  # which chooses no status, so the note is still there
        click(page, "False alarm", "button")
        expect(page.get_by_role("group", name="The exception")).to_contain_text("Small refunds need no approval")
        expect(page.get_by_role("group", name="The test case")).to_contain_text("call: refund")
        expect(ready(page).get_by_role("heading", name="Triage", exact=True)).to_be_in_viewport()
        assert sorted(statuses(sidecar, episode)) == ["acknowledged", "false_alarm"]
        assert (fits_the_screen(page), accessibility_faults(page)) == (True, [])


@both_widths
def test_all_the_findings_of_a_page_are_resolved_from_its_own_address(browser, sidecar, viewport):
    drill(sidecar, episode := f"whole-{viewport['width']}", 21, 22)
    sent = sidecar.data.parent / "pages.jsonl"
    line = wait_for(lambda: next((each for each in sent.read_text().splitlines() if episode in each), None))
    link = f"{sidecar.url}/ui/triggers?page=" + re.search(r'"page": ?"(\w+)"', line)[1]
    with visiting(browser, link, viewport=viewport, headers=bearer("ops")) as page:
        assert (fits_the_screen(page), accessibility_faults(page)) == (True, [])
        click(page, "Resolve", "button")
        expect(page.locator("#triage .triaged")).to_contain_text("resolved")
        assert statuses(sidecar, episode) == ["resolved"] * 2


@both_widths
def test_several_findings_are_triaged_from_the_list_without_script(browser, sidecar, viewport):
    drill(sidecar, episode := f"several-{viewport['width']}", 1, 2, 3)
    link = f"{sidecar.url}/ui/?episode={episode}&sort=newest"
    with visiting(browser, link, viewport=viewport, headers=bearer("ops"), java_script_enabled=False) as page:
        for at in (0, 2):
            page.get_by_role("checkbox").nth(at).check()
        click(page, "Acknowledge", "button")
        expect(page.locator(".verdict")).to_contain_text("3 violations to resolve (2 acknowledged)")
        assert (page.url, statuses(sidecar, episode)) == (link, ["acknowledged", "open", "acknowledged"])
        page.get_by_label("Apply to").select_option("shown")
        click(page, "Resolve", "button")
        expect(page.locator(".finding .triaged")).to_have_text(["resolved"] * 3)
        page.locator(".finding").first.click()
        click(page, "Reopen", "button")
        expect(page.locator(".standing .triaged")).to_have_text("open")
        assert statuses(sidecar, episode) == ["open"] * 3


@both_widths
def test_an_episode_is_searched_for_and_silenced_and_the_log_has_it(browser, sidecar, viewport):
    drill(sidecar, episode := f"noisy-{viewport['width']}", 1)
    with visiting(
        browser, f"{sidecar.url}/ui/", viewport=viewport, headers=bearer("ops"), expected_faults=["400"]
    ) as page:
        click(page, "Episodes")
        page.get_by_role("searchbox").fill(episode[2:])
        click(page, "Search", "button")
        click(page, episode)
        click(ready(page), "in this episode")
        page.get_by_label("Reason").fill("The approver is away")
        for length in ("soon", "30m"):
            page.get_by_label("For", exact=True).fill(length)
            click(page, "Start silence", "button")
            expect(page.get_by_role("alert")).to_have_count(int(length == "soon"))
        silence = page.get_by_label("Active").locator("li", has_text=episode)
        expect(silence).to_contain_text(
            re.compile(r"rule refund-approved.*The approver is away.*ends\s+in 30m", re.DOTALL)
        )
        drill(sidecar, episode, 2)
        assert sidecar.judged(episode=[episode])["silence"].is_not_null().sum() == 1
        silence.get_by_role("button", name="End now").click()
        expect(page.get_by_label("Expired").locator("li", has_text=episode)).to_contain_text("ended by ops")
        assert fits_the_screen(page)
        click(page, "Log")
        expect(page.locator(".entries .title > b").first).to_have_text("silence ended")
        expect(page.locator(".entries li").nth(1)).to_contain_text("The approver is away")


@pytest.mark.parametrize(("viewport", "scheme"), [(PHONE, "dark"), (DESKTOP, "light")], ids=["phone", "desktop"])
def test_every_page_fits_and_is_accessible(browser, sidecar, viewport, scheme):
    with visiting(browser, f"{sidecar.url}/ui/", viewport=viewport, scheme=scheme, headers=bearer("ops")) as page:
        for at, link in enumerate(
            ("?service_version=1.5.0", "?group=rule", "episodes?q=47", "silences", "status", "log")
        ):
            page.goto(f"{sidecar.url}/ui/{link}")
            assert fits_the_screen(page), link
            if at % 2 == (scheme == "light"):  # axe takes a second, so each page gets it at one width
                assert accessibility_faults(page) == [], link
        for each in page.get_by_role("navigation", name="Pages").get_by_role("link").all():
            expect(each).to_be_in_viewport(ratio=1)


@both_widths
def test_where_reading_is_open_a_reader_signs_in_to_operate(browser, tmp_path, monkeypatch, viewport):
    monkeypatch.setenv("TRACEPOLICY_OPERATOR_TOKEN", token_of("ops"))
    with serving(tmp_path, POLICIES["support"].partition("triggers")[0]) as served:
        drill(served, "open", 1)
        with visiting(browser, f"{served.url}/ui/episode?id=open", viewport=viewport) as page:
            expect(ready(page).locator(".standing")).to_have_text("open")
            expect(page.get_by_role("button", name="Acknowledge")).to_have_count(0)
            click(page, "Sign in as an operator")
            sign_in(page, token_of("ops"))
            click(page, "Acknowledge", "button")
            expect(page.locator(".standing")).to_contain_text("acknowledged by operator")


@contextmanager
def other_site(markup):
    class Page(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(markup.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Page) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


@both_widths
def test_a_form_on_another_origin_changes_nothing(browser, sidecar, viewport):
    """Another port of the same host is the same site, so the browser does send the session's cookie."""
    drill(sidecar, episode := f"forged-{viewport['width']}", 1)
    fields = {"finding": sidecar.judged(episode=[episode])["id"][0], "status": "resolved"}
    fields |= {"rule": "forged", "for": "1h", "reason": "forged"}
    attempts = [("triage", ""), ("triage", form_token(sidecar, "ops")), ("silences", ""), ("sign-out", "")]
    forms = "".join(
        f'<form method="post" action="{sidecar.url}/ui/{action}"><button>Win</button>'
        + "".join(f'<input name="{name}" value="{value}">' for name, value in (fields | {"form_token": token}).items())
        + "</form>"
        for action, token in attempts
    )
    with (
        other_site(f'<link rel="icon" href="data:,">{forms}') as elsewhere,
        visiting(
            browser, f"{sidecar.url}/ui/silences", viewport=viewport, expected_faults=["401", "403", "404"]
        ) as page,
    ):
        sign_in(page, token_of("ops"))
        expect(page.locator(".who")).to_have_text("ops")
        for at in range(len(attempts)):
            page.goto(elsewhere)
            with page.expect_navigation() as answered:
                page.get_by_role("button").nth(at).click()
            assert answered.value.status == 403
        page.goto(f"{sidecar.url}/ui/silences")
        expect(page.locator(".who")).to_have_text("ops")
        expect(page.locator("main")).not_to_contain_text("forged")
    assert statuses(sidecar, episode) == ["open"]


def test_hostile_text_stays_text_and_can_still_be_followed(browser, tmp_path):
    resource = dict.fromkeys(("service.name", "service.version", "deployment.environment.name"), HOSTILE)
    hostile = request(call("refund", {"to": HOSTILE}, **ago(60, HOSTILE, HOSTILE)), resource=resource)
    with company(tmp_path, [hostile], {"hostile": hostile_policy()}) as served:
        (finding,) = served.judged()["id"]
        submit(served, "triage", finding=finding, status="false_alarm", note=HOSTILE)
        submit(served, "silences", user=HOSTILE, episode=HOSTILE, reason=HOSTILE, **{"for": "1h"})
        (tmp_path / "policies" / "broken.yaml").write_text(json.dumps({MARKUP: MARKUP}))
        served.server.reload()
        wait_for(lambda: served.server.policy_files.loaded.failures)
        links = ("", "?group=user", "episodes", f"episode?finding={finding}", "silences", "status", "log")
        with visiting(browser, served.url, headers=bearer("ops"), bypass_csp=True) as page:
            for link in links:
                page.goto(f"{served.url}/ui/{link}")
                shown = (ready(page) if page.locator("script").count() else page).inner_text("main")
                assert "</script><script>" in shown
                assert not re.search("[\x00-\x08\x0b-\x1f\x9b\u202e\u2028]", shown)
                assert (page.locator(FOREIGN).count(), page.evaluate("window.broken")) == (0, None)
                for viewport in (PHONE, DESKTOP):
                    page.set_viewport_size(viewport)
                    assert (link, fits_the_screen(page)) == (link, True)
            page.goto(f"{served.url}/ui/?group=service")
            page.locator(".groups a").click()
            expect(page.locator("#list h2")).to_have_text("1 finding")
