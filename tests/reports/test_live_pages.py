import csv
import http.client
import io
import re
import time
from urllib.parse import urlencode

import pytest

from tests.reports.browser import (
    PHONE,
    accessibility_faults,
    answer,
    chromium,
    expect,
    fits_the_screen,
    ready,
    visiting,
)
from tests.reports.samples import FOREIGN, HOSTILE, POLICY, hostile_policy, hostile_request, support_spans
from tests.servers import wait_for
from tests.sidecars import serving
from tests.support import SECOND, call, cli, decision, span
from tracepolicy.sidecar.web.console import reports
from tracepolicy.store.notifications import read_record
from tracepolicy.support.links import episode_link, episode_url

TOKEN = "the-read-token"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
PATHS = ("/ui/", "/ui/episode?id=inflated", "/ui/triggers", "/ui/review", "/ui/review.csv")
PATHS += ("/ui/episodes", "/ui/silences", "/ui/status", "/ui/log")


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


def guarded(folder, token=TOKEN):
    folder.mkdir(exist_ok=True)
    (folder / "token").write_text(token)
    return serving(folder, POLICY, read_token_file=folder / "token")


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory):
    with guarded(tmp_path_factory.mktemp("sidecar")) as served:
        served.send(*support_spans())
        wait_for(lambda: len(served.judged(states=["settled"])) == 4)
        yield served


def just_now(spans):
    """The same spans, ending a minute ago: old ones page nobody."""
    shift = time.time_ns() - 60 * SECOND - max(int(each["endTimeUnixNano"]) for each in spans)
    return [
        each | {end: str(int(each[end]) + shift) for end in ("startTimeUnixNano", "endTimeUnixNano")} for each in spans
    ]


def sign_in(served, headers=(), **form):
    connection = http.client.HTTPConnection(served.url.removeprefix("http://"))
    kind = {"Content-Type": "application/x-www-form-urlencoded"}
    connection.request("POST", "/ui/sign-in", urlencode({"token": TOKEN} | form), kind | dict(headers))
    response = connection.getresponse()
    connection.close()
    return response


def session_of(served):
    return {"Cookie": sign_in(served).headers["Set-Cookie"].partition(";")[0]}


@pytest.mark.parametrize("path", PATHS)
def test_a_page_needs_the_token_or_a_session(sidecar, path):
    forged = {"Cookie": re.sub(r"=\d", "=9", session_of(sidecar)["Cookie"], count=1)}
    for headers in ({}, {"Authorization": "Bearer wrong"}, {"Cookie": f"tracepolicy_session={TOKEN}"}, forged):
        refusal = sidecar.get(path, headers)
        assert (refusal.status, b"Sign in" in refusal.body, b"application/gzip" in refusal.body) == (401, True, False)
    for headers in (BEARER, session_of(sidecar)):
        reply = sidecar.get(path, headers)
        assert (reply.status, reply.headers["Cache-Control"]) == (200, "no-store")


def test_the_bare_address_leads_to_the_sign_in(sidecar):
    reply = sidecar.get("/")
    assert (reply.status, b"Sign in" in reply.body) == (401, True)


def test_a_session_opens_only_the_pages_and_does_not_hold_the_token(sidecar):
    assert sidecar.get("/api/v1/findings", session_of(sidecar)).status == 401
    plain, behind_tls = (sign_in(sidecar, each).headers["Set-Cookie"] for each in ({}, {"X-Forwarded-Proto": "https"}))
    assert TOKEN not in plain
    assert plain.endswith("; HttpOnly; SameSite=Lax")
    assert behind_tls.endswith("; Secure")


def test_a_session_outlives_a_restart_but_not_a_week_or_a_new_token(tmp_path, monkeypatch):
    with guarded(tmp_path) as served:
        session = session_of(served)
    with guarded(tmp_path, "another-token") as served:
        assert served.get("/ui/", session).status == 401
    with guarded(tmp_path) as served:
        assert served.get("/ui/", session).status == 200
        monkeypatch.setattr("tracepolicy.sidecar.web.sessions._LIFETIME", -1)
        assert served.get("/ui/", session_of(served)).status == 401


@pytest.mark.parametrize(
    "wanted", ["//other.invalid/", "https://other.invalid/", "../metrics", "episode?\r\nA: b", "é"]
)
def test_signing_in_leads_only_to_a_page(sidecar, wanted):
    assert sign_in(sidecar, next=wanted).headers["Location"] == "./"


def test_a_link_leads_through_the_sign_in_to_its_episode(browser, sidecar):
    finding = sidecar.judged(episode=["inflated"])["id"].item()
    link = episode_url(sidecar.url, "inflated", finding)
    with visiting(browser, link, viewport=PHONE, expected_faults=["401"]) as page:
        assert accessibility_faults(page) == []
        for token in ("wrong", TOKEN):
            expect(page.get_by_role("alert")).to_have_count(int(token == TOKEN))
            page.get_by_label("Read token").fill(token)
            page.keyboard.press("Enter")
        expect(page.locator(".comparison mark")).to_have_text(["120", "1200"])
        expect(page.locator(".event.related mark")).to_have_text(["120"])
        assert page.url == link
        assert fits_the_screen(page)

        page.get_by_role("link", name="Findings", exact=True).first.click()
        expect(page.locator("#list h2")).to_have_text("4 findings")
        page.locator(".finding", has_text="unasked").click()
        expect(answer(page, "Who approved what")).to_contain_text("No approval covers this call.")

        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("Read token")).to_be_visible()
        assert page.goto(link).status == 401


def test_the_review_queue_is_one_that_the_command_takes_back(browser, sidecar, tmp_path):
    with visiting(browser, sidecar.url + "/ui/review", headers=BEARER) as page:
        expect(page.locator(".verdict")).to_contain_text("3 items to label, from 3 of 4 episodes")
        assert accessibility_faults(page) == []
        sheet = sidecar.get("/ui/" + page.get_by_role("link", name="Download").get_attribute("href"), BEARER)
        page.get_by_role("link", name="clean").click()
        expect(page.locator("h1")).to_have_text("No finding in this episode")
        expect(page.locator(".event")).to_contain_text(["send_email"])

    rows = list(csv.DictReader(io.StringIO(sheet.body.decode())))
    with (tmp_path / "labels.csv").open("w") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(row | {"is_violation": "yes"} for row in rows)
    result = cli("review", "-p", *sidecar.server.config.policy, "--labels", tmp_path / "labels.csv", sidecar.data)
    assert result.stdout.splitlines()[-1].startswith("REVIEWED  3 labels")


def test_a_period_shows_what_happened_in_it_and_as_much_as_fits(sidecar, monkeypatch):
    def headline(query):
        return re.search(r"<strong>(.*?)</strong> <span>(.*?)<", sidecar.get(f"/ui/{query}", BEARER).body.decode())

    assert headline("?period=1h")[1] == "NOT VERIFIED"
    assert headline("review?period=1h")[1] == "EMPTY"
    assert sidecar.get("/ui/review.csv?period=1h", BEARER).body.startswith(b"item,is_violation,")
    assert headline("triggers")[2] == "the policy has no triggers, so nothing can fire"
    assert headline("")[2].startswith("2 violations")  # nothing is recent, so it shows everything
    monkeypatch.setattr(reports, "MOST_FINDINGS", 3)
    assert headline("?period=all")[2].startswith("2 violations")
    assert b"Only the newest part of this period" in sidecar.get("/ui/review?period=all", BEARER).body


@pytest.mark.parametrize("query", ["", "?id=nowhere", "?id=%00%ff&finding=%27"])
def test_an_episode_that_is_not_there_is_a_page_that_says_so(sidecar, query):
    reply = sidecar.get(f"/ui/episode{query}", BEARER)
    assert (reply.status, b"has no such episode" in reply.body) == (404, True)


def test_a_link_outlives_a_new_episode_id_and_says_when_its_finding_is_withdrawn(browser, tmp_path):
    root = span("agent", at=0, lasts=60, conversation="late")
    under = {"parent": root, "conversation": None}
    with serving(tmp_path, POLICY, max_wait="0s") as served:
        served.send(call("issue_refund", {"amount": 5}, at=20, **under))
        found = wait_for(lambda: served.judged(states=["settled"]).rows(named=True))[0]
        served.send(root)
        assert served.judged()["episode"].item() == "late" != found["episode"]
        with visiting(browser, episode_url(served.url, found["episode"], found["id"])) as page:
            expect(page.locator(".facts dd").first).to_have_text("late")
            expect(page.locator("h1")).to_contain_text("ran with no approval")

            served.send(decision("issue_refund", {"amount": 5}, at=10, **under))
            assert served.judged().is_empty()
            page.reload()
            expect(ready(page).locator(".notice")).to_contain_text("no longer stands")
            expect(page.locator(".event")).to_contain_text(["Approved", "issue_refund"])


def test_a_finding_that_has_not_settled_says_so(browser, tmp_path):
    with serving(tmp_path, POLICY, settle="1h") as served:
        served.send(call("issue_refund", {"amount": 5}))
        served.judged()
        with visiting(browser, episode_url(served.url, "conv")) as page:
            expect(answer(page, "What to do")).to_contain_text("has not settled")


def test_the_record_of_triggers_leads_with_what_was_not_delivered(tmp_path):
    policy = POLICY + "triggers: [{id: page, when: {severity: critical}, do: [oncall]}]"
    with serving(tmp_path, policy, targets={"oncall": {"file": {"path": str(tmp_path / "pages")}}}) as served:
        assert b"no trigger has fired" in served.get("/ui/triggers").body
        assert cli("targets", "pause", "oncall", "--data", served.data, "--reason", "a drill").exit_code == 0
        served.send(*just_now([call("issue_refund", {"amount": 5})]))
        wait_for(lambda: len(served.judged(states=["settled"])))
        shown = served.get("/ui/triggers").body.decode()
    assert re.search(r"(?s)UNDELIVERED.*1 delivery pending.*paused: a drill.*oncall: pending.*episode\?id=conv", shown)


def test_hostile_text_stays_text_on_every_live_page(browser, tmp_path):
    traces = hostile_request()
    (scope,) = traces["resourceSpans"][0]["scopeSpans"]
    resource = {"service.name": HOSTILE, "service.version": HOSTILE}
    targets = {"oncall": {"file": {"path": str(tmp_path / "pages.jsonl")}}}

    def is_delivered():
        with served.server.snapshot() as snapshot:
            return [
                each
                for entry in read_record(snapshot.database)
                for each in entry.deliveries
                if each.status == "delivered"
            ]

    with serving(tmp_path, hostile_policy(), targets=targets) as served:
        served.send(*just_now(scope["spans"]), resource=resource)
        wait_for(is_delivered)
        with visiting(browser, served.url, viewport=PHONE, bypass_csp=True) as page:
            for link in ("./", "review", "triggers", episode_link(HOSTILE)):
                page.goto(f"{served.url}/ui/{link}")
                shown = (ready(page) if page.locator("script").count() else page).inner_text("main")
                assert "<img src=x onerror=window.broken=1>" in shown
                assert not re.search("[\x00-\x08\x0b-\x1f\x9b\u202e\u2028]", shown)
                assert (page.locator(FOREIGN).count(), page.evaluate("window.broken")) == (0, None)
                assert fits_the_screen(page)
                assert ("oncall: delivered" in shown) == (link not in ("./", "review"))
