"""The record of triggers: what was not delivered, the episodes of a page, and who may see which decision."""

import pytest
from tracepolicy_exporters import Refused
from tracepolicy_exporters.file import File

from tests.actions.acting import BAD_RELEASE, EACH_INCIDENT, RULES, Acting
from tests.reports.browser import DESKTOP, PHONE, chromium, expect, fits_the_screen, squeezed_texts, visiting
from tests.reports.test_live_pages import just_now
from tests.servers import wait_for
from tests.sidecars import serving
from tests.support import call, cli
from tracepolicy.auditing.stored import stored_audit
from tracepolicy.model.decisions import Release
from tracepolicy.reports import live, live_queue, paging
from tracepolicy.reports.text import document_lines
from tracepolicy.store import notifications, triage
from tracepolicy.store.outbox import Outbox
from tracepolicy.store.snapshot import Snapshot

STORMY = RULES + "triggers: [{id: page, do: [it], storm: {pages: 2, within: 10m}}]"
TEAMS = [f"name: {name}\napplies_to: {{service: {name}}}\n{EACH_INCIDENT}" for name in ("billing", "support")]


@pytest.fixture
def acting(tmp_path):
    return lambda policy=EACH_INCIDENT: Acting(tmp_path, policy, it={"file": {"path": str(tmp_path / "pages")}})


@pytest.fixture
def refusing(monkeypatch):
    """Runs a step while the target refuses everything."""

    def refuse(*_):
        raise Refused("the key was revoked")

    def run(step):
        with monkeypatch.context() as patch:
            patch.setattr(File, "send", refuse)
            step()

    return run


def document(sidecar, **options):
    with Snapshot(sidecar.data) as snapshot:
        return live.triggers_document(snapshot.database, sidecar.sidecar.policies, **options)


def text(sidecar, **options):
    return "\n".join(document_lines(document(sidecar, **options)))


def mark(sidecar, status, finding):
    with sidecar.store.transaction() as database:
        triage.triage(database, [finding], status, "on it", by="on-call", now=sidecar.now)
    sidecar.deliver(1)


def test_a_failure_outlasts_any_number_of_later_pages_until_a_person_has_its_page(acting, refusing):
    with acting() as sidecar:
        refusing(sidecar.episodes)
        failed, episode = sidecar.findings().select("id", "episode").row(0)
        sidecar.episodes(210)
        assert sidecar.statuses().count("delivered") >= 99

        shown = document(sidecar)
        assert (shown.verdict.text, shown.headline.split(";")[0]) == ("UNDELIVERED", "1 delivery failed")
        assert [cell.episode for cell in shown.sections[0].cells() if hasattr(cell, "episode")] == [episode]
        assert "it: failed (the key was revoked)" in text(sidecar)
        listed = cli("targets", "list", "--data", sidecar.data).stdout
        assert "0 pending, 1 FAILED" in listed
        assert "it: failed (the key was revoked): page firing: no-pay" in listed
        lines = cli("targets", "record", "--data", sidecar.data).stdout.splitlines()
        assert lines[-2] == "UNDELIVERED: 1 delivery failed"

        mark(sidecar, "acknowledged", failed)
        assert document(sidecar).verdict.text == "FIRED"
        assert "FAILED" not in cli("targets", "list", "--data", sidecar.data).stdout


def test_a_resolution_that_failed_stands_until_the_target_takes_another_delivery(acting, refusing):
    with acting() as sidecar:
        sidecar.episodes()
        refusing(lambda: mark(sidecar, "resolved", sidecar.findings()["id"].item()))
        assert document(sidecar).verdict.text == "UNDELIVERED"
        sidecar.episodes()
        assert document(sidecar).verdict.text == "FIRED"


@pytest.mark.parametrize("ending", ["made", "reset", "resolved"])
def test_a_change_that_failed_outlasts_an_acknowledgement(acting, ending):
    release = Release("agent", "2")
    with acting() as sidecar:
        sidecar.episodes()
        finding = sidecar.findings()["id"].item()
        with sidecar.store.transaction() as database:
            outbox, firing = Outbox(database, "rollback"), notifications.read_record(database)[0].decision
            outbox.ask_to_change(1, firing, release, is_enabled=True)
            outbox.finish(outbox.next_due(), "failed", "forbidden", sidecar.now)
        mark(sidecar, "acknowledged", finding)
        assert document(sidecar).verdict.text == "UNDELIVERED"
        with sidecar.store.transaction() as database:
            if ending == "made":
                Outbox(database, "rollback").note_change(release, sidecar.now)
            elif ending == "reset":
                assert Outbox(database, "rollback").reset("2") == [release]
        if ending == "resolved":
            mark(sidecar, "resolved", finding)
        assert document(sidecar).verdict.text == "FIRED"


@pytest.mark.parametrize(("policy", "on_it"), [(STORMY, 248), (BAD_RELEASE, 250)], ids=["storm", "threshold"])
def test_a_page_of_many_episodes_lists_each_once_and_each_leads_to_it(acting, policy, on_it):
    with acting(policy) as sidecar:
        for count in (1, 1, 1, 247):
            sidecar.episodes(count)
        links = [cell for section in document(sidecar).sections for cell in section.cells() if hasattr(cell, "href")]
        (link,) = set(links)
        assert link.text == f"All {on_it} episodes of this page"
        page, listed = link.href.removeprefix("triggers?page="), []
        for start in ("nonsense", "100", "9" * 9):
            part = document(sidecar, query={"page": page, "from": start}).sections[0]
            listed += [cell.episode for cell in part.cells() if hasattr(cell, "episode")]
        assert len(listed) == len(set(listed)) == on_it
        with Snapshot(sidecar.data) as snapshot:
            for episode in (listed[0], listed[-1]):
                action = live.actions_on(snapshot.database, episode)[-1]
                assert (action["episodes"], action["link"], len(action["findings"])) == (on_it, link.href, 1)
        assert document(sidecar, query={"page": "other"}).verdict.text == "NOT FOUND"


def test_decisions_name_their_policy_and_who_took_them(acting):
    with acting(TEAMS) as sidecar:
        sidecar.episodes(service="billing")
        sidecar.episodes(service="support")
        for status in ("acknowledged", "resolved"):
            mark(sidecar, status, sidecar.findings(policy=["billing"])["id"].item())
        headings = [each.text.text for each in document(sidecar).sections[-1].blocks[0]]
        assert [(each.partition(" at ")[0], each.partition("Z ")[2]) for each in headings] == [
            ("page was resolved by on-call", "(policy billing)"),
            ("page was acknowledged by on-call", "(policy billing)"),
            ("page fired", "(policy support)"),
            ("page fired", "(policy billing)"),
        ]
        assert "page resolved by on-call: " in cli("targets", "record", "--data", sidecar.data).stdout
        with Snapshot(sidecar.data) as snapshot:
            audits = [stored_audit(snapshot, policy=each) for each in sidecar.sidecar.policies]
        assert set(live_queue.queue_sheet(audits)["finding"]) == set(sidecar.findings()["id"])
        assert live_queue.queue_document(audits).headline == "2 items to label, from 2 of 2 episodes"


def test_a_reader_with_one_service_learns_nothing_of_another(acting, refusing):
    own = {"may_see": lambda service: service == "support"}
    together = "{id: many, do: [it], threshold: {episodes: 3, within: 10m, per: rule}}"
    with acting(RULES + f"triggers: [{{id: page, do: [it], storm: off}}, {together}]") as sidecar:
        sidecar.episodes(service="support")
        refusing(lambda: sidecar.episodes(2, service="billing"))
        with sidecar.store.transaction() as database:
            for service in ("billing", "support"):
                Outbox(database, "it").note_change(Release(service, "7"), sidecar.now)
            Outbox(database, "it").pause("billing is migrating", sidecar.now)
        whole, narrowed = text(sidecar), text(sidecar, **own)
        hidden = ["billing", "many", "UNDELIVERED", *sidecar.findings(service=["billing"])["episode"]]
        assert [(each in whole, each in narrowed) for each in hidden] == [(True, False)] * 5
        assert all(each in narrowed for each in ("support 7", "page fired", "paused", "1 decision"))
        for page in {each.decision.page for each in sidecar.record()[1:]}:
            assert document(sidecar, query={"page": page}, **own).verdict.text == "NOT FOUND"
        with Snapshot(sidecar.data) as snapshot:
            episode = sidecar.findings(service=["support"])["episode"].item()
            assert [len(live.actions_on(snapshot.database, episode, **each)) for each in ({}, own)] == [2, 1]


def test_the_link_in_a_storm_s_page_leads_to_all_its_episodes(tmp_path, monkeypatch):
    monkeypatch.setattr(paging, "_EPISODES_AT_ONCE", 4)
    sent = tmp_path / "pages"
    with serving(tmp_path, STORMY, targets={"it": {"file": {"path": str(sent)}}}) as served, chromium() as browser:
        served.send(*just_now([call("pay", {}, conversation=f"run-{n}", trace=n + 1, at=n) for n in range(8)]))
        storm = wait_for(lambda: sent.exists() and [each for each in sent.read_text().splitlines() if "join" in each])
        link = served.url + "/ui/episode" + storm[0].partition("/ui/episode")[2].partition('"')[0]
        for viewport in (PHONE, DESKTOP):
            with visiting(browser, link, viewport=viewport) as page:
                expect(page.locator(".siblings")).to_contain_text(
                    "This is one of 6 episodes on a page from the trigger page."
                )
                page.get_by_role("link", name="See them all").click()
                episodes = page.locator("#on-episodes-oldest-first a[href^=episode]")
                expect(episodes).to_have_text([f"run-{n}" for n in range(2, 6)])
                assert (squeezed_texts(page), fits_the_screen(page)) == ([], True)
                page.get_by_role("link", name="Next episodes").click()
                expect(episodes).to_have_text(["run-6", "run-7"])
                page.goto(served.url + "/ui/triggers")
                page.get_by_role("link", name="All 6 episodes of this page").click()
                expect(episodes).to_have_count(4)
