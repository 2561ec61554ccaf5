"""Log records that name no trace: what one more costs, and that the sidecar reads them as an audit does."""

import json

import pytest

from tests.sidecars import Stepped, audited, comparable, stored_rows
from tests.stored import add_rows
from tests.support import EPOCH, SECOND, call, cli
from tests.traceless import line, line_rows, store_as_in_format_2
from tracepolicy.sidecar.evaluate import views
from tracepolicy.store import log_lines
from tracepolicy.store.writer import Store

POLICY = "rules: [{id: approved, when: {tool: refund}, require_approval: {}}]\n"
SIGNALS = """
signals:
  - {as: call, span: "body = 'ran'", tool: "attributes['what']", args: "'{}'"}
  - {as: approval, span: "body = 'allowed'", tool: "attributes['what']", args: "'{}'"}
"""
BY_JOB = "episode: attributes['job']\n"


@pytest.fixture(autouse=True)
def small_groups(monkeypatch):
    monkeypatch.setattr(log_lines, "GROUP_MEMORY", 20_000)


@pytest.fixture
def judged_rows(monkeypatch):
    """The number of rows in each table that a round builds events from."""
    sizes, build = [], views.build_events
    monkeypatch.setattr(views, "build_events", lambda rows, *a, **k: sizes.append(len(rows)) or build(rows, *a, **k))
    return sizes


def chatter(count, first=0, step=0.001, **attributes):
    return [line(f"GET /orders/{n}", attributes, at=n * step) for n in range(first, first + count)]


def send(live, *lines):
    live.sidecar.accept(line_rows(*lines))
    return live.wait(1)


def rows_in_sqlite(live):
    with live.store.reading() as database:
        tables = [name for (name,) in database.execute("SELECT name FROM sqlite_schema WHERE type = 'table'")]
        return sum(database.execute(f"SELECT count(*) FROM {name}").fetchone()[0] for name in tables)


def account(*arguments):
    found = json.loads(cli(*arguments, "--format", "json").stdout)["account"]["sources"]
    return tuple(sum(each[name] for each in found) for name in ("records", "suspected_calls"))


def accounts_agree(live):
    (policy := live.data.parent / "policy.yaml").write_text(live.policy)
    assert account("findings", live.data) == account("audit", "-p", policy, live.data)
    return account("findings", live.data)


@pytest.mark.parametrize(
    ("policy", "step"), [(POLICY, 0), (POLICY, 60), (POLICY + SIGNALS + BY_JOB, 0.001)], ids=["stuck", "sparse", "jobs"]
)
def test_one_more_line_is_judged_with_one_group_and_lines_take_few_rows(tmp_path, judged_rows, policy, step):
    with Stepped(tmp_path, policy) as live:
        for first in (0, 1000):
            lines = [
                line(f"GET /{n}", {"user.id": f"u{n}", "job": "j"}, at=n * step) for n in range(first, first + 1000)
            ]
            send(live, *lines, line("ran", {"what": "lookup", "job": "j"}, at=first))
        judged_rows.clear()
        send(live, line("one more", {"job": "j"}), line("ran", {"what": "lookup", "job": "j"}, at=5))
        assert 0 < max(judged_rows) < 60
        assert rows_in_sqlite(live) < 300


def test_lines_that_come_one_at_a_time_share_a_group(tmp_path):
    with Stepped(tmp_path, POLICY) as live:
        for each in chatter(5):
            live.sidecar.accept(line_rows(each))
        with live.store.reading() as database:
            assert len(log_lines.groups(database)) == 1


def test_a_line_that_is_delivered_again_counts_once(tmp_path):
    with Stepped(tmp_path / "data", POLICY) as live:
        send(live, *chatter(100))
        live.restart(cleanly=True)
        send(live, *chatter(100, first=70), *chatter(5))
        assert accounts_agree(live) == (170, 0)
    with Store(tmp_path / "data") as store:
        assert add_rows(store, [line_rows(*chatter(180))]) == 10


@pytest.mark.parametrize("policy", [POLICY + SIGNALS, POLICY + SIGNALS + BY_JOB], ids=["signals", "episode"])
def test_lines_that_a_policy_reads_are_judged_as_in_an_audit(tmp_path, policy):
    def ran(job, at):
        return line("ran", {"what": "refund", "job": job}, at=at)

    with Stepped(tmp_path / "data", policy) as live:
        send(live, line("allowed", {"what": "refund", "job": "a"}, at=1), *chatter(100))
        send(live, ran("a", 2), *chatter(100, first=100))
        send(live, ran("a", 2), ran("b", 3), line("done", {"tool": "refund", "call_id": "1", "job": "b"}, at=4))
        assert comparable(live.findings()) == audited(policy, stored_rows(live.data))
        assert live.findings()["time"].dt.epoch("ns").to_list() == [EPOCH + 3 * SECOND]
        assert accounts_agree(live) == (204, 0)


def test_a_new_signal_reads_the_lines_that_came_just_before_it(tmp_path):
    with Stepped(tmp_path, POLICY + BY_JOB) as live:
        send(live, line("allowed", {"what": "refund", "job": "a"}), *chatter(100))
        live.policy += SIGNALS
        live.restart()
        live.accept(call("refund", {}, at=5, attributes={"job": "a"}))
        assert live.wait(60) == []


def test_the_one_trace_of_an_earlier_format_grows_no_further(tmp_path, judged_rows):
    with Stepped(tmp_path / "data", POLICY + SIGNALS) as live:
        old = line_rows(line("allowed", {"what": "refund"}), *chatter(200))
        store_as_in_format_2(live, old)
        judged_rows.clear()
        send(live, line("one more"))
        assert judged_rows == [1]
        assert send(live, line("ran", {"what": "refund"}, at=5)) == []
    with Store(tmp_path / "data") as store:
        assert add_rows(store, [old]) == 0
