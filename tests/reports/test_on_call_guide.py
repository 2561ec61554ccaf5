import re

from tests.guides import walk
from tests.reports.browser import PHONE, chromium, expect, fits_the_screen, ready, visiting
from tests.servers import free_port, wait_for
from tests.sidecars import fetch
from tests.support import ROOT

GUIDE = ROOT / "docs" / "guides" / "on-call.md"


def test_the_link_in_a_page_tells_what_the_guide_says(tmp_path):
    listen, pages, opened = free_port(), tmp_path / "pages.jsonl", []
    promised = re.findall(r"^\| ([\w ]+) \| `(.*)` \|$", GUIDE.read_text(), re.MULTILINE)

    def is_on_record():
        token = {"Authorization": f"Bearer {(tmp_path / 'read-token').read_text().strip()}"}
        return b"oncall: delivered" in fetch(f"http://127.0.0.1:{listen}/ui/triggers", headers=token).body

    def open_on_a_phone(link):
        with chromium() as browser, visiting(browser, link, viewport=PHONE, expected_faults=["401"]) as page:
            page.get_by_label("Read token").fill((tmp_path / "read-token").read_text().strip())
            page.get_by_role("button", name="Sign in").click()
            assert fits_the_screen(ready(page))
            for part, text in promised:
                heading = page.get_by_role("heading", name=part)
                place = page.locator("h1") if part == "The heading" else page.locator("section", has=heading)
                expect(place).to_contain_text(text)
            # The three answers are on the first two screens.
            assert page.locator(".runbook").bounding_box()["y"] < 2 * PHONE["height"]
            page.get_by_role("link", name="Triggers").click()
            expect(page.locator("main")).to_contain_text("page-critical fired")
        opened.append(link)

    def after(command):
        if "serve" in command:
            wait_for(lambda: fetch(f"http://127.0.0.1:{listen}/readyz").status == 200, "the sidecar")
        elif "agent.py" in command:
            wait_for(is_on_record, "the page")
        elif command.startswith("grep"):
            open_on_a_phone(re.search(r'http://[^"]*/ui/episode[^"]*', pages.read_text())[0])

    walk(GUIDE, tmp_path, replacing={"9464": listen, "4318": free_port()}, after=after)

    assert (len(promised), len(opened)) == (6, 1)
    assert "timelines-0" in (tmp_path / "incident.html").read_text()
