"""An episode that is under way when the sidecar is upgraded goes on as if one version had seen all of it."""

import json
import shutil

import pytest

from tests.guides import walk
from tests.servers import wait_for
from tests.sidecar.test_formats import FORMAT_VERSION, STORES, format_of
from tests.sidecar.test_history import acting, another_span, change, refund, states
from tests.sidecars import Stepped, fetch, serving, stored_findings, stored_rows
from tests.support import EPOCH, ROOT, SECOND, call, decision, verdicts
from tracepolicy.store import judging_queue, policies
from tracepolicy.store.snapshot import Snapshot

# The earlier version of these tests redacts nothing, which stands for one that did not know this kind of value.
LOGIN = {"user": "ann", "token": "Zx81kQpw7Lm2Vt9Rb4Ny"}
APPROVED = "rules: [{id: approved, when: {tool: login}, require_approval: {}}]"


@pytest.fixture
def upgrade(monkeypatch):
    return lambda: monkeypatch.setattr(policies, "_VERSION", "99.0")


@pytest.mark.parametrize("has_digests", [True, False], ids=["a later format", "format 1"])
def test_a_late_approval_that_is_the_first_span_after_it_resolves_the_page(tmp_path, upgrade, has_digests):
    with acting(tmp_path) as live:
        made, approval = refund(live)
        live.judge(made)
        with live.store.transaction() as database:
            database.execute("UPDATE findings SET rule_digest = iif(?, rule_digest, NULL)", [has_digests])
        upgrade()
        live.restart()
        live.restart()  # the mark outlasts the process that made it
        live.judge(approval)
        assert (live.findings(states=())["state"].to_list(), states(live)) == (["withdrawn"], ["firing", "resolved"])


def test_a_rule_that_is_loosened_with_it_resolves_nothing(tmp_path, upgrade):
    with acting(tmp_path) as live:
        live.judge(refund(live)[0])
        upgrade()
        change(live, "effect: write}, require", "effect: write, where: args.amount > 500}, require", restart=True)
        another_span(live)
        assert (live.findings(states=())["state"].to_list(), states(live)) == (["settled"], ["firing"])


def test_an_approval_that_was_stored_in_the_clear_covers_one_call_whose_value_is_now_a_token(tmp_path, upgrade):
    ran = call("login", LOGIN, conversation="over", trace=2, at=9)
    with Stepped(tmp_path, APPROVED, redact="none") as live:
        live.send(decision("login", LOGIN), decision("login", LOGIN, conversation="over", trace=2, at=0), ran)
    before = stored_rows(tmp_path)
    upgrade()
    with Stepped(tmp_path, APPROVED) as live:
        live.send(call("login", LOGIN), ran)  # a sender repeats what it had in flight
        assert live.wait(60) == []
        live.send(call("login", LOGIN), call("login", LOGIN | {"token": "Yw70jPov6Kl1Us8Qa3Mx"}))
        assert live.wait(60) == [("settled", "violation")] * 2
    assert stored_rows(tmp_path).head(len(before)).equals(before)


def test_the_guard_counts_approvals_and_reservations_that_were_stored_in_the_clear(tmp_path, upgrade):
    def decide(live, episode, number):
        body = {"tool": "login", "arguments": LOGIN, "episode": episode}
        body |= {"trace_id": f"{number:032x}", "span_id": f"{number:016x}"}
        reply = fetch(live.url + "/api/v1/decide", json.dumps(body).encode(), {"Content-Type": "application/json"})
        return reply.json["decision"]

    policy = "rules: [{id: approved, when: {tool: login}, require_approval: {within: 1h}}]"
    with serving(tmp_path, policy, redact="none") as live:
        at = (live.server.store.clock() - EPOCH) // SECOND - 9
        live.send(*(decision("login", LOGIN, conversation=name, trace=n, at=at) for n, name in enumerate("ab", 1)))
        assert decide(live, "a", 11) == "allow"
    upgrade()
    with serving(tmp_path, policy) as live:
        rulings = [decide(live, episode, number) for number, episode in enumerate("abb", 12)]
    assert rulings == ["needs_approval", "allow", "needs_approval"]


@pytest.mark.parametrize("settings", ["{}", "{match: [password]}"])
def test_an_approval_covers_a_call_whose_value_is_now_taken_for_another_kind(settings):
    def login(kind, digest):
        return {"password": f"tp1_{kind}_{digest * 20}"}

    approval = decision("login", login("secret", "a"))
    calls = [call("login", login("secret_setting", digest)) for digest in "ba"]
    assert verdicts(APPROVED.replace("{}", settings), approval, *calls) == [None, "violation", None]


def test_the_guide_works_on_a_store_of_the_first_release(tmp_path):
    data = shutil.copytree(STORES / "format-1" / "data", tmp_path / "data")
    shutil.copy(STORES / "policy.yaml", tmp_path)
    # The store gets older every day, and none of it may expire.
    (tmp_path / "sidecar.yaml").write_text((STORES / "sidecar.yaml").read_text() + "retention: 36500d\n")
    before, paged = stored_findings(data), tmp_path / "log.jsonl"

    def wait_for_the_sidecar(command):
        if command.endswith("&"):
            wait_for(lambda: format_of(data) == FORMAT_VERSION and has_judged_again(), "the upgrade")

    def has_judged_again():
        with Snapshot(data) as snapshot:
            return not policies.is_new_version(snapshot.database) and not judging_queue.length(snapshot.database)

    assert walk(ROOT / "docs" / "upgrading.md", tmp_path, after=wait_for_the_sidecar) == 6
    assert format_of(tmp_path / "data-0.1") == 1
    assert sorted(stored_findings(data)["id", "verdict"].rows()) == sorted(before["id", "verdict"].rows())
    # Only the finding that was still waiting may page, and it does so for the first time.
    lines = paged.read_text().splitlines() if paged.exists() else []
    assert {each["episode"] for line in lines for each in json.loads(line)["data"]["findings"]} <= {"careless"}
