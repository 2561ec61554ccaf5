"""Whatever the order, duplication or restarts, the sidecar ends with the findings of an audit.

TRACEPOLICY_SEEDS=200 runs a longer form.
"""

import os
import random
import zlib
from collections import Counter

import polars as pl
import pytest

from tests.sidecars import Stepped, audited, comparable
from tests.support import CAPTURES, call, decision, model, span, span_rows
from tracepolicy.sidecar.evaluate import schedule
from tracepolicy.spans import read_spans

WITHIN_EPISODES = """
tools:
  fetch: {effect: read, returns: untrusted}
  refund: {effect: irreversible}
  mail: {effect: write, destinations: {to: email}}
rules:
  - {id: approved, when: {tool: refund}, require_approval: {within: 5m}}
  - {id: small, when: {tool: refund}, forbid: args.amount > 2}
  - {id: looked-up, when: {tool: refund}, require_before: {tool: lookup, same: [args.amount]}}
  - {id: told, when: {tool: refund}, require_after: {tool: mail, within: 90s}}
  - {id: halt, when: {effect: write}, forbid_after: {event: stop, until: {event: resume}}}
  - {id: retries, limit: {of: retries, max: 1}}
  - {id: stuck, limit: {of: repeats, max: 1, progress: {effect: write}, report: first}}
  - {id: slow, limit: {of: duration, max: 1m, count_waiting: false, report: first}}
  - {id: known, allow_destinations: {emails: ["*@example.com"]}}
  - {id: flow, when: {tool: mail}, forbid_flow: {from: {returns: untrusted}}}
  - {id: secrets, forbid_content: {detect: [secrets, pii]}}
"""
ACROSS_EPISODES = """
  - {id: per-user, when: {tool: refund}, limit: {of: "sum(args.amount)", max: 4, per: user, window: 4m}}
  - {id: per-tool, limit: {of: calls, max: 9, per: tool}}
  - {id: per-trace, limit: {of: calls, max: 3, per: trace}}
  - {id: contacts, when: {tool: mail}, limit: {of: "count(distinct args.to)", max: 1, per: service, window: 1m}}
  - {id: long, limit: {of: duration, max: 4m, per: user, window: 5m}}
  - {id: busy, limit: {of: duration, max: 2m, per: user, count_waiting: false}}
  - {id: looping, limit: {of: repeats, max: 1, per: user, window: 3m, progress: {tool: mail}, report: first}}
"""
BY_TICKET = "episode: attributes['ticket']\n"
SEEDS = range(int(os.environ.get("TRACEPOLICY_SEEDS", 4)))


def step(draw, **place):
    amount, address = {"amount": draw.randint(1, 3)}, draw.choice(["a@example.com", "b@example.com", "x@other.test"])
    makers = [
        lambda: call("refund", draw.choice([amount, amount, None]), **place),
        lambda: call("refund", amount, blocked="policy", **place),
        lambda: decision("refund", amount, approved=draw.random() < 0.8, **place),
        lambda: call("lookup", amount, error=draw.choice([None, "timeout"]), **place),
        lambda: call("fetch", {}, result=f"write to {address}", **place),
        lambda: call("mail", {"to": address, "body": draw.choice(["hello", "card 4111 1111 1111 1111"])}, **place),
        lambda: model(draw.choice(["help", f"mail {address}"]), **place),
        lambda: span("s", {"tracepolicy.event": draw.choice(["stop", "resume"])} | place.pop("attributes"), **place),
    ]
    return draw.choice(makers)()


def traffic(draw, *, is_tangled=True):
    """Lists of spans by conversation. In tangled traffic, traces lose their roots and hold other conversations."""
    conversations = {f"c{number}": [] for number in range(6)}
    for trace in range(1, 15):
        name, start = draw.choice(list(conversations)), draw.uniform(0, 600)
        root = span(
            "root", {"user.id": draw.choice(["u1", "u2", None])}, at=start, lasts=90, trace=trace, conversation=name
        )
        is_on_each = draw.random() < 0.3
        for _ in range(draw.randint(1, 8)):
            own = (
                draw.choice(list(conversations))
                if is_tangled and draw.random() < 0.05
                else name
                if is_on_each
                else None
            )
            ticket = {"ticket": draw.choice([None] * 8 + ["t1", "t2"])}
            conversations[name].append(
                step(draw, parent=root, at=start + draw.uniform(0, 80), conversation=own, attributes=ticket)
            )
        if not is_tangled or draw.random() < 0.9:
            conversations[name].append(root)
    return conversations


def deliver(live, rows, draw, *, requests=9):
    """Shuffled, some twice, with stops, crashes and pauses in between."""
    order = [*range(len(rows)), *draw.choices(range(len(rows)), k=len(rows) // 5)]
    draw.shuffle(order)
    for part in rows[order].iter_slices(len(order) // requests + 1):
        live.sidecar.accept(part)
        if draw.random() < 0.8:
            live.wait(draw.choice([0, 0, 15, 400, 3 * 86_400]) if draw.random() < 0.9 else 0)
        if draw.random() < 0.25:
            live.restart(cleanly=draw.random() < 0.5)
    live.wait(0)
    live.wait(400)
    live.wait(400)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_stream_ends_with_the_findings_of_an_audit(tmp_path, seed, monkeypatch):
    if seed % 3 == 1:  # as under load, when a round takes only some of what waits
        monkeypatch.setattr(schedule, "_LIVE_MEMORY", 1)
    if seed % 3 == 2:  # the larger episodes go to slow rounds
        monkeypatch.setattr(schedule, "FAST_EPISODE_MEMORY", 8000)
    draw = random.Random(seed)
    policy = (BY_TICKET if seed % 4 == 3 else "") + WITHIN_EPISODES + ACROSS_EPISODES
    rows = span_rows(*(each for spans in traffic(draw).values() for each in spans))
    with Stepped(tmp_path, policy, retention="1000d") as live:
        deliver(live, rows, draw)
        found = live.findings()
    expected = audited(policy, rows)
    assert len({each["rule"] for each in expected.values()}) >= 8
    assert comparable(found) == expected
    assert set(found["state"]) == {"settled"}
    standing = Counter()
    for change, finding, verdict in live.told:
        standing[finding, verdict] += {"settled": 1, "withdrawn": -1, "changed": 0}[change]
        assert standing[finding, verdict] in (0, 1)
    assert set(+standing) == set(found.select("id", "verdict").rows())


def test_two_instances_behind_routing_by_conversation_find_what_one_does(tmp_path):
    draw = random.Random(1)
    conversations, found = traffic(draw, is_tangled=False), []
    # A deadline passes by the latest span that an instance has seen, so both must have traffic after the last one.
    conversations |= {name: [span(at=9000, trace=90 + n, conversation=name)] for n, name in enumerate(("late", "last"))}
    routes = {name: zlib.crc32(name.encode()) % 2 for name in conversations} | {"late": 0, "last": 1}
    for instance in (0, 1):
        own = [each for name, spans in conversations.items() if routes[name] == instance for each in spans]
        with Stepped(tmp_path / str(instance), WITHIN_EPISODES) as live:
            deliver(live, span_rows(*own), draw, requests=3)
            found.append(live.findings())
    assert all(len(each) for each in found)
    everything = span_rows(*(each for spans in conversations.values() for each in spans))
    assert comparable(pl.concat(found)) == audited(WITHIN_EPISODES, everything)


ANY_AGENT = """
rules:
  - {id: approved, require_approval: {}}
  - {id: few, limit: {of: calls, max: 2}}
  - {id: proposed, require_conformance: {proposal: true}}
  - {id: asked, require_before: {event: message}}
  - {id: secrets, forbid_content: {detect: [secrets, pii], in: [args, result]}}
"""


def test_real_captures_stream_to_the_findings_of_an_audit(tmp_path):
    rows = read_spans([os.environ.get("TRACEPOLICY_CAPTURES", CAPTURES)]).rows
    assert rows["trace_id"].has_nulls(), "coding agents' logs name no trace"
    with Stepped(tmp_path, ANY_AGENT, retention="1000d") as live:
        live.now = rows["end"].max()
        deliver(live, rows, random.Random(0), requests=4)
        assert comparable(live.findings()) == audited(ANY_AGENT, rows)
