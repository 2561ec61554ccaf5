"""Real Chromium, with every request and every fault of a page on record."""

import contextlib
import re

from tests.servers import library, program

PHONE, DESKTOP = {"width": 360, "height": 740}, {"width": 1280, "height": 800}
_QUIET = (
    *("--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"),
    *(
        "--no-first-run",
        "--disable-gpu",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ),
)
_PATIENCE = 90_000  # milliseconds. It only ends a hang: it is no test of speed.


@contextlib.contextmanager
def chromium():
    """For a fixture of one module: while it is open, Playwright's event loop keeps `asyncio.run` from working."""
    executable, playwright = program("chromium"), library("playwright.sync_api")
    playwright.expect.set_options(timeout=_PATIENCE)
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=executable, args=list(_QUIET))
        yield browser
        browser.close()


@contextlib.contextmanager
def _new_page(browser, options):
    """A tab costs half as much as a window, so visits that need no options of their own share one."""
    if options:
        with browser.new_context(**options) as context:
            yield context.new_page()
    else:
        if not browser.contexts:
            browser.new_context().new_page()  # keeps the window open
        browser.contexts[0].clear_cookies()
        with browser.contexts[0].new_page() as page:
            yield page


@contextlib.contextmanager
def visiting(browser, url, *, viewport=DESKTOP, scheme="light", headers=(), expected_faults=(), **options):
    """Fails if a page loads anything, throws, opens a dialog, or breaks its own content policy."""
    with _new_page(browser, options) as page:
        loads, faults = [], []
        page.set_default_timeout(_PATIENCE)
        page.set_viewport_size(viewport)
        page.emulate_media(color_scheme=scheme)
        page.set_extra_http_headers(dict(headers))
        page.on(
            "request",
            lambda each: each.is_navigation_request() or each.url.startswith("blob:") or loads.append(each.url),
        )
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda message: faults.append(message.text))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.goto(url)
        yield page
        assert loads == []
        assert [fault for fault in faults if not any(text in fault for text in expected_faults)] == []


def expect(locator):
    return library("playwright.sync_api").expect(locator)


def answer(page, question):
    """One part of an episode's page."""
    return page.locator(".answer", has=page.get_by_role("heading", name=question))


def ready(page):
    page.wait_for_selector("body[data-ready]")
    return page


def fits_the_screen(page):
    return page.evaluate("document.documentElement.scrollWidth <= document.documentElement.clientWidth")


def accessibility_faults(page):
    """What axe finds, contrast included."""
    results = library("axe_playwright_python.sync_playwright").Axe().run(page).response
    return [(rule["id"], [node["html"][:100] for node in rule["nodes"][:3]]) for rule in results["violations"]]


def covered_links(page):
    """The links in tables whose first line lies under something else when a scroll brings them to the top."""
    return page.evaluate("""() => [...document.querySelectorAll("table a")].filter((link) => {
        link.scrollIntoView({block: "start", inline: "start"});
        const line = link.getClientRects()[0];
        return !link.contains(document.elementFromPoint(line.left + 2, line.top + line.height / 2));
    }).map((link) => link.textContent.slice(0, 40))""")


def squeezed_texts(page):
    """The texts that wrap at fewer than eight characters a line, or have no room at all."""
    return page.evaluate("""() => {
        const walker = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT), found = [];
        while (walker.nextNode()) {
            const node = walker.currentNode, range = new Range(), text = node.data.trim();
            range.selectNodeContents(node);
            const lines = new Set([...range.getClientRects()].map((each) => Math.round(each.top))).size;
            if (node.parentElement.checkVisibility() && lines > 2 && text.length / lines < 8) found.push(text);
        }
        return found;
    }""")


def clipped_texts(page, selector):
    """The texts of these elements that are partly hidden, as by an ellipsis or a scroll bar."""
    return page.locator(selector).evaluate_all("""(all) => all.filter((each) => each.checkVisibility() && (
        each.scrollWidth > each.clientWidth + 1 || each.scrollHeight > each.clientHeight + 1
    )).map((each) => each.textContent.slice(0, 60))""")


def printed(page):
    """The page's text as Chromium begins to print it, and the number of sheets, which shows that none was cut off."""
    page.evaluate("addEventListener('beforeprint', () => window.onPaper = document.querySelector('main').innerText)")
    sheets = len(re.findall(rb"/Type\s*/Page\b", page.pdf()))
    return page.evaluate("window.onPaper"), sheets
