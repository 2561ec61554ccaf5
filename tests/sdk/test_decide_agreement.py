"""What a sidecar lets several processes do is no violation in an audit. DECIDE_POLICIES=200 runs the long form."""

import contextlib
import json
import os
import random
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.client import HTTPException
from threading import Event

import pytest

from tests.sdk.deciding import SERVED, Client, at
from tests.sdk.test_agreement import RULES, TOOLS
from tests.servers import free_port, running, wait_for
from tests.sidecars import audited, comparable, fetch, serving, stored_rows
from tracepolicy.model.span_records import STILL_OPEN

MORE_RULES = [
    {"when": {"tool": "email"}, "forbid_after": {"tool": "lookup", "within": "4s"}},
    {"when": {"tool": "email", "after": {"tool": "lookup", "until": {"tool": "refund"}}}, "forbid": True},
    {"when": {"tool": "refund"}, "require_before": {"tool": "lookup", "until": {"tool": "email"}}},
    {"when": {"tool": "refund", "unless_after": {"tool": "lookup", "within": "9s"}}, "forbid": True},
    {"when": {"tool": "email"}, "forbid_after": {"tool": "refund", "outcome": "failed"}},
    {"when": {"tool": "email"}, "forbid_flow": {"from": {"returns": "untrusted"}, "unless_from_user": False}},
    {"when": {"tool": "refund"}, "limit": {"of": "duration", "max": "15s"}},
    {"when": {"tool": "refund"}, "limit": {"of": "calls", "max": 3, "per": "user"}},
    {"limit": {"of": "retries", "max": 1, "match": [], "per": "user"}},
]
ALL_RULES = [*(rule for rule in RULES if "message" not in str(rule)), *MORE_RULES]
POLICIES = int(os.environ.get("DECIDE_POLICIES", "1"))
RULES_A_POLICY, STEPS = 2, 30 if POLICIES > 1 else 12
RESULT = json.dumps({"id": 1, "contact": "b@evil.test"})


class Run:
    """One user's two episodes. An SDK carries its own spans along, a plain client none, and a hook exports none."""

    def __init__(self, url, draw):
        self.draw, self.now, self.counts = draw, 0, Counter()
        self.episodes = [Client(url, **{"user.id": "lee"}) for _ in range(2)]
        self.running, self.unsent, self.unverified = [], [], set()
        # Allowed beside a call that was shown to be running. If that fails later, an audit counts this as its retry.
        self.parallel = set()

    def step(self):
        self.now += 1
        draw, episode = self.draw, self.draw.choice(self.episodes)
        if draw.random() < 0.1:
            said = {"tracepolicy.event": draw.choice(["stop", "resume", "resume"])}
            episode.export(episode.span("signal", self.now, said, end=self.now))
        else:
            self.call(episode.other(draw.choice(["sdk", "plain", "hook"])))
        while self.running and draw.random() < 0.6:
            self.finish(*self.running.pop(draw.randrange(len(self.running))))
        while self.unsent and draw.random() < 0.55:
            self.deliver(self.unsent.pop(draw.randrange(len(self.unsent))))

    def call(self, client):
        draw, tool = self.draw, self.draw.choice(list(TOOLS))
        arguments = {"id": draw.choice([1, 1, 2]), "amount": draw.choice([10, 50, 50])}
        arguments["to"] = draw.choice(["a@example.com", "b@evil.test"])
        for approver in draw.sample(["kim", "ana"], draw.choice([0, 0, 1, 2])):
            approval = client.approval(tool, arguments, self.now - 0.1)
            client.export(
                replace(approval, attributes=approval.attributes | {"tracepolicy.approval.approver": approver})
            )
        is_hook = client.service == "hook"
        call_id = f"toolu_{self.now}" if is_hook else draw.choice(["call_0", "call_1"])
        own = [each for each in self.unsent if not isinstance(each, dict)] + [each[1].span for each in self.running]
        own = [each for each in own if client.service == each.resource["service.name"] == "sdk"]
        attempt = client.ask(tool, arguments, self.now, call_id=call_id, carrying=own, record=is_hook)
        self.counts[attempt.decision] += 1
        if any(each.end == STILL_OPEN and each.name == attempt.span.name for each in own):
            self.parallel.add(attempt.span.span_id)
        if not attempt.answer["verified"]:
            self.unverified.add(attempt.span.span_id)
        if attempt.decision != "allow":
            self.unsent += [] if is_hook else [attempt.ended(self.now, blocked_by="policy")]
            return
        inner = self.serve(client, attempt, tool, arguments, call_id) if draw.random() < 0.35 else []
        self.running.append((client, attempt, inner))

    def serve(self, client, outer, tool, arguments, call_id):
        """Have the call's server ask too, and now and then get the request again. Returns the attempts that run."""
        server, tie, allowed = client.other("server", **SERVED), self.draw.choice(["parent", "trace", "id"]), []
        between = replace(client.span("send", self.now + 0.01, under=outer.span, kind=3), end=at(self.now + 0.3))
        self.unsent += [between] * (tie == "trace")
        for later in (0.1, 0.2)[: self.draw.choice([1, 1, 2])]:
            under = {"parent": outer.span, "trace": between}.get(tie)
            inner = server.ask(tool, arguments, self.now + later, under=under, call_id=call_id if tie == "id" else None)
            self.counts[f"served {inner.decision}"] += 1
            if inner.decision == "allow":
                self.parallel |= {inner.span.span_id} if allowed and under else set()
                allowed.append(inner)
            else:
                self.unsent.append(inner.ended(self.now + later, blocked_by="policy"))
                break
        return allowed or None

    def finish(self, client, attempt, inner):
        error = "it went wrong" if inner is None or self.draw.random() < 0.25 else None
        self.unsent += [each.ended(self.now + 0.4, RESULT, error=error) for each in inner or ()]
        span = attempt.ended(self.now + 0.5, RESULT, error=error)
        self.unsent.append(_as_logged(span) if client.service == "hook" else span)

    def deliver(self, record):
        client = self.episodes[0]
        return client.post("/v1/logs", record) if isinstance(record, dict) else client.export(record)


def _as_logged(span):
    """The log record that Claude Code writes of a call."""
    own = {"session.id": "gen_ai.conversation.id", "tool_name": "gen_ai.tool.name", "user.id": "user.id"}
    own |= {"tool_use_id": "gen_ai.tool.call.id", "tool_input": "gen_ai.tool.call.arguments"}
    said = {key: span.attributes[name] for key, name in own.items()} | {"event.name": "tool_result"}
    said |= {"success": str(span.error is None), "duration_ms": str((span.end - span.start) // 10**6)}
    attributes = [{"key": key, "value": {"stringValue": value}} for key, value in said.items()]
    logs = [{"timeUnixNano": str(span.end), "attributes": attributes}]
    return {"resourceLogs": [{"scopeLogs": [{"scope": {"name": "com.anthropic.claude_code"}, "logRecords": logs}]}]}


@pytest.mark.parametrize("seed", range(POLICIES))
def test_what_is_let_through_is_no_violation_however_late_its_spans_come(tmp_path, record_property, seed):
    rounds = len(ALL_RULES) // RULES_A_POLICY
    rules = random.Random(seed // rounds).sample(ALL_RULES, len(ALL_RULES))[seed % rounds :: rounds]
    policy = json.dumps({"tools": TOOLS, "rules": [{"id": f"r{n}", **rule} for n, rule in enumerate(rules)]})
    retries = [f"r{n}" for n, rule in enumerate(rules) if rule.get("limit", {}).get("of") == "retries"]
    with serving(tmp_path, policy) as sidecar:
        run = Run(sidecar.url, random.Random(seed))

        def violations():
            found = audited(policy, stored_rows(sidecar.data)).values()
            wrong = [each for each in found if each["verdict"] == "violation" and each["kind"] == "call"]
            wrong = [each for each in wrong if each["rule"] not in retries or each["span_id"] not in run.parallel]
            return [(each["span_id"], each["message"]) for each in wrong if each["span_id"] not in run.unverified]

        for _ in range(STEPS):
            run.step()
        assert violations() == [], rules  # while some spans are missing
        for each in run.running:
            run.finish(*each)
        for each in run.unsent:
            run.deliver(each)
        assert violations() == [], rules
        assert comparable(sidecar.judged()).keys() == audited(policy, stored_rows(sidecar.data)).keys()
    assert run.counts["allow"]
    record_property("calls", dict(run.counts))


def test_racing_clients_spend_no_approval_twice_across_a_kill(tmp_path):
    (tmp_path / "policy.yaml").write_text("rules: [{id: approved, when: {tool: refund}, require_approval: {}}]")
    address, orders, allowed, has_begun = f"127.0.0.1:{free_port()}", range(4), [], Event()
    line = [sys.executable, "-m", "tracepolicy", "serve", "--policy", "policy.yaml", "--data", "data"]
    line += ["--listen", address, "--otlp-http", "off", "--otlp-grpc", "off"]
    client = Client(f"http://{address}")

    def race(number):
        for order in orders:
            with contextlib.suppress(OSError, HTTPException):
                if client.ask("refund", {"order": order}, 1 + number, record=bool(number % 2)).decision == "allow":
                    allowed.append(order)
                    has_begun.set()

    with ThreadPoolExecutor(4) as pool:
        with running(*line, folder=tmp_path):  # which ends it with SIGKILL
            wait_for(lambda: fetch(client.url + "/readyz").status == 200, "the sidecar")
            client.export(*(client.approval("refund", {"order": order}, 0) for order in orders))
            racing = pool.map(race, range(4))
            assert has_begun.wait(90)
        list(racing)
        with running(*line, folder=tmp_path):
            wait_for(lambda: fetch(client.url + "/readyz").status == 200, "the sidecar")
            list(pool.map(race, range(4, 8)))
    assert sorted(allowed) == sorted(set(allowed))
    assert len(allowed) >= len(orders) - 1  # one answer may have been lost in the kill
