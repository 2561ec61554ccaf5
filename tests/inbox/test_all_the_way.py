"""A refund is held by a real sidecar, approved in Chromium on a phone's screen, and runs once."""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.client import HTTPException
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.callers import ask, bearer, secret
from tests.inbox.asking import POLICY, REFUND, answer, decide, inbox, opened, proposal, write_tokens
from tests.reports.browser import (
    DESKTOP,
    PHONE,
    accessibility_faults,
    chromium,
    clipped_texts,
    expect,
    fits_the_screen,
    visiting,
)
from tests.servers import free_port, running, wait_for
from tests.sidecars import fetch
from tests.support import cli

AGENT = """
import json, sys, tracepolicy
from opentelemetry import trace

tracepolicy.instrument()

def attempt(amount, wait):
    guard = tracepolicy.Guard(sys.argv[1], wait=wait, timeout=90)
    try:
        with guard.call("issue_refund", {"order_id": "A-17", "amount": amount}):
            return f"refunded {amount}"
    except tracepolicy.Blocked as blocked:
        return f"{blocked.ruling.decision} {amount}"

@tracepolicy.tool
def lookup_order(order_id):
    return {"total": 250, "status": "delivered damaged"}

said = [{"role": "user", "parts": [{"type": "text", "content": "My teapot came in pieces. Please refund order A-17."}]}]
with tracepolicy.episode("conv-1", user="lee"):
    guard = tracepolicy.Guard(sys.argv[1])
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.input.messages": json.dumps(said)}
    trace.get_tracer("agent").start_span("chat", attributes=attributes).end()
    lookup_order("A-17")
    outcomes = [attempt(250, 300), attempt(250, 0), attempt(260, 0)]
open("outcomes.json", "w").write(json.dumps(outcomes))
"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


def keep_picture(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        for label, size in (("desktop", DESKTOP), ("phone", PHONE)):
            page.set_viewport_size(size)
            page.screenshot(path=Path(folder, f"{name}-{label}.png"), full_page=True)


@contextmanager
def sidecar(folder, live):
    line = ["serve", "--config", "sidecar.yaml", "--listen", live.url.removeprefix("http://")]
    with running(sys.executable, "-m", "tracepolicy", *line, folder=folder) as process:
        wait_for(lambda: fetch(live.url + "/readyz").status == 200, "the sidecar to start")
        yield process


def sign_in(page, name):
    page.get_by_label("Token").fill(secret(name))
    page.get_by_role("button", name="Sign in").click()


def notifications(folder):
    return [json.loads(line)["data"] for line in (folder / "pages.jsonl").read_text().splitlines()]


def test_a_refund_is_held_approved_and_runs_once_and_no_crash_spends_an_approval_twice(tmp_path, browser):
    live, otlp = SimpleNamespace(url=f"http://127.0.0.1:{free_port()}"), f"127.0.0.1:{free_port()}"
    settings = {"policy": "policy.yaml", "data": "data", "otlp_http": otlp, "otlp_grpc": "off"}
    settings |= {"tokens_file": write_tokens(tmp_path).name, "targets": {"log": {"file": {"path": "pages.jsonl"}}}}
    for name, text in {
        "policy.yaml": POLICY,
        "agent.py": AGENT,
        "sidecar.yaml": json.dumps(settings),
        "pages.jsonl": "",
    }.items():
        (tmp_path / name).write_text(text)
    environment = {
        "OTEL_SERVICE_NAME": "shop",
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{otlp}",
        "OTEL_EXPORTER_OTLP_HEADERS": f"Authorization=Bearer%20{secret('agent')}",
        "TRACEPOLICY_SEND_TOKEN": secret("agent"),
    }
    with sidecar(tmp_path, live) as process:
        with running(sys.executable, "agent.py", live.url, folder=tmp_path, env=environment) as agent:
            (page_sent,) = wait_for(lambda: notifications(tmp_path), "the approver to be told")
            with visiting(browser, page_sent["link"], viewport=PHONE, expected_faults=["401", "403"]) as page:
                sign_in(page, "lee")
                page.get_by_role("button", name="Approve").click()
                expect(page.get_by_role("alert")).to_contain_text("You are lee")
                keep_picture(page, "refused")
                assert agent.poll() is None

                page.context.clear_cookies()
                page.goto(page_sent["link"])
                sign_in(page, "kim")
                expect(page.get_by_label("The action")).to_contain_text("A-17")
                for words in ("250", "Irreversible", "payments", "cannot be taken back", "teapot", "delivered damaged"):
                    assert words in page.inner_text("main")
                assert fits_the_screen(page) and accessibility_faults(page) == []
                keep_picture(page, "waiting")
                page.get_by_role("button", name="Approve").click()
                expect(page.get_by_label("Status")).to_contain_text("APPROVED")
                assert agent.wait(90) == 0
                keep_picture(page, "approved")
                page.get_by_role("link", name="All approvals").click()
                expect(page.get_by_label("Waiting").get_by_role("link")).to_have_count(2)
                assert fits_the_screen(page)
                keep_picture(page, "list")
        outcomes = json.loads((tmp_path / "outcomes.json").read_text())
        assert outcomes == ["refunded 250", "needs_approval 250", "needs_approval 260"]
        closing = wait_for(lambda: [each for each in notifications(tmp_path) if each["state"] == "resolved"])
        assert [(each["page"], each["by"]) for each in closing] == [(page_sent["page"], "kim")]

        # The process dies with one request waiting, one approved, one spent, and one that clients are racing for.
        names = {each: opened(live, proposal(each)) for each in ("waiting", "approved", "spent", "raced")}
        assert [answer(live, "kim", names[each]).status for each in ("approved", "spent", "raced")] == [200] * 3
        assert decide(live, proposal("spent"))["decision"] == "allow"

        def race(body):
            with suppress(OSError, HTTPException):
                if decide(live, body)["decision"] == "allow":
                    process.kill()
                    return True
            return False

        with ThreadPoolExecutor(4) as pool:
            assert sum(pool.map(race, [proposal("raced") for _ in range(4)])) == 1

    with sidecar(tmp_path, live):
        assert answer(live, "kim", names["waiting"]).status == 200
        bodies = [proposal(each) for each in names for _ in range(2)]
        with ThreadPoolExecutor(4) as pool:
            rulings = list(pool.map(lambda body: decide(live, body)["decision"], bodies))
        assert [body["episode"] for body, each in zip(bodies, rulings, strict=True) if each == "allow"] == [
            "waiting",
            "approved",
        ]
    audit = json.loads(cli("audit", "-p", tmp_path / "policy.yaml", "--format", "json", tmp_path / "data").stdout)
    assert [each["verdict"] for each in audit["findings"]] == ["near_miss"] * 2


def test_hostile_arguments_hide_nothing_and_can_be_changed_or_denied(tmp_path, browser):
    key = "ghp_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7bC0eF3hJ6"
    hostile = REFUND | {
        "<b>note</b>": "<script>alert(1)</script></textarea>",
        "to": "pay\u202egpj.exe\u200b\U000e0041 p\u0430ypal.com",
        "memo": "fine" + "\n" * 500 + " " * 500 + "and all the rest",
        "long": "x" * 1500 + "END",
        "auth": key,
    }
    with inbox(tmp_path) as live:
        name = opened(live, proposal("hostile", arguments=hostile))
        url = f"{live.url}/ui/approval?id={name}"
        form, kind = f"id={name}&decision=approved".encode(), {"Content-Type": "application/x-www-form-urlencoded"}
        assert fetch(f"{live.url}/ui/approval", form, bearer("kim") | kind).status == 403
        assert ask(live, "billing", "GET", f"/ui/approval?id={name}").status == 404
        assert b"<textarea" not in ask(live, "reader-only", "GET", f"/ui/approval?id={name}").body
        with visiting(
            browser, url, viewport=PHONE, scheme="dark", headers=bearer("kim"), expected_faults=["400"]
        ) as page:
            text = page.get_by_label("The action").inner_text()
            for words in (
                "<script>alert(1)",
                "<b>note</b>",
                "U+202E",
                "U+200B",
                "U+E0041",
                "U+0430",
                "all the rest",
                "xEND",
            ):
                assert words in text
            assert key not in page.content() and "hidden as a secret" in text and text.count("\n") < 60
            assert fits_the_screen(page) and clipped_texts(page, ".arguments dd") == []
            keep_picture(page, "hostile")
            page.get_by_text("Change the arguments").click()
            draft = (box := page.locator("[name=arguments]")).input_value()
            box.fill(draft.replace("250", "two"))
            page.get_by_role("button", name="Approve").click()
            expect(page.get_by_role("alert")).to_contain_text("not JSON")
            assert "two" in box.input_value()
            box.fill(draft.replace("250", "25"))
            page.get_by_role("button", name="Approve").click()
            expect(page.get_by_label("Status")).to_contain_text("APPROVED")
            assert decide(live, proposal("hostile", arguments=hostile))["approval"]["arguments"] == hostile | {
                "amount": 25
            }

            page.goto(f"{live.url}/ui/approval?id={opened(live, proposal('refused'))}")
            page.get_by_label("Reason").fill("ask for a photo first")
            page.get_by_role("button", name="Deny").click()
            expect(page.get_by_label("Status")).to_contain_text("DENIED")
            assert decide(live, proposal("refused"))["reason"].endswith("ask for a photo first")
