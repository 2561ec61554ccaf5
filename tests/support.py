"""Short ways to write spans and to judge them."""

import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from tracepolicy.auditing.report import Report
from tracepolicy.auditing.running import audit_spans
from tracepolicy.cli import main
from tracepolicy.events import Needs, build_events
from tracepolicy.policy.loader import parse_policy
from tracepolicy.spans import Spans
from tracepolicy.spans.formats import otlp_json
from tracepolicy.spans.table import Batch

ROOT = Path(__file__).parent.parent
CAPTURES = ROOT / "tests" / "captures"
# Public data sets and outside checks, which the project does not carry.
SHARED = Path(os.environ.get("TRACEPOLICY_SHARED", ROOT.parent / "shared"))
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="no public data in ../shared or $TRACEPOLICY_SHARED")

SECOND = 10**9
EPOCH = 1_790_000_000 * SECOND
_numbers = itertools.count(1)


def any_value(value):
    match value:
        case bool():
            return {"boolValue": value}
        case int():
            return {"intValue": str(value)}
        case float():
            return {"doubleValue": value}
    return {"stringValue": value if isinstance(value, str) else json.dumps(value)}


def key_values(attributes):
    return [{"key": key, "value": any_value(value)} for key, value in attributes.items() if value is not None]


def span(name="span", attributes=(), *, at=None, lasts=1, parent=None, trace=1, conversation="conv", **fields):
    """An OTLP/JSON span. Without `at`, it starts 10 s after the last one that was made."""
    number = next(_numbers)
    start = EPOCH + round((10 * number if at is None else at) * SECOND)
    return {
        "traceId": parent["traceId"] if parent else f"{trace:032x}",
        "spanId": f"{number:016x}",
        "parentSpanId": parent["spanId"] if parent else "",
        "name": name,
        "startTimeUnixNano": str(start),
        "endTimeUnixNano": str(start + round(lasts * SECOND)),
        "attributes": key_values({"gen_ai.conversation.id": conversation, **dict(attributes)}),
        **fields,
    }


def call(tool, args=None, *, result=None, id=None, error=None, blocked=None, attributes=(), **options):
    own = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": tool,
        "gen_ai.tool.call.id": id,
        "gen_ai.tool.call.arguments": args,
        "gen_ai.tool.call.result": result,
        "tracepolicy.blocked_by": blocked,
    }
    status = {"status": {"code": 2, "message": error}} if error else {}
    return span(f"execute_tool {tool}", own | dict(attributes), **status, **options)


def decision(tool, args=None, *, approved=True, id=None, by=None, attributes=(), **options):
    own = {
        "tracepolicy.event": "approval",
        "tracepolicy.approval.decision": "approved" if approved else "denied",
        "tracepolicy.approval.approver": by,
        "gen_ai.tool.name": tool,
        "gen_ai.tool.call.id": id,
        "gen_ai.tool.call.arguments": args,
    }
    return span("approval", own | dict(attributes), **options)


def model(says=None, *, answers=None, proposes=None, tokens=(None, None), name="m", attributes=(), **options):
    """`proposes` is a list of (call id, tool, arguments). `answers` is what the agent wrote before `says`."""
    turns = [(role, text) for role, text in (("assistant", answers), ("user", says)) if text]
    given = [{"role": role, "parts": [{"type": "text", "content": text}]} for role, text in turns]
    parts = [{"type": "tool_call", "id": id, "name": tool, "arguments": args} for id, tool, args in proposes or ()]
    own = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": name,
        "gen_ai.input.messages": says and given,
        "gen_ai.output.messages": None if proposes is None else [{"role": "assistant", "parts": parts}],
        "gen_ai.usage.input_tokens": tokens[0],
        "gen_ai.usage.output_tokens": tokens[1],
    }
    return span(f"chat {name}", own | dict(attributes), **options)


def request(*spans, resource=None):
    attributes = key_values(resource or {"service.name": "agent"})
    return {"resourceSpans": [{"resource": {"attributes": attributes}, "scopeSpans": [{"spans": list(spans)}]}]}


def evaluation(about, name, label=None, *, score=None, service="judge", later=60, attributes=()):
    """A request with one `gen_ai.evaluation.result` log record. `about` is a span, or has just the ids to give it."""
    said = {"name": name, "score.label": label, "score.value": score}
    record = {
        "timeUnixNano": str(int(about.get("endTimeUnixNano", EPOCH)) + later * SECOND),
        "eventName": "gen_ai.evaluation.result",
        "attributes": key_values({f"gen_ai.evaluation.{key}": value for key, value in said.items()} | dict(attributes)),
    } | {key: about[key] for key in ("traceId", "spanId") if key in about}
    resource = {"attributes": key_values({"service.name": service})}
    return {"resourceLogs": [{"resource": resource, "scopeLogs": [{"logRecords": [record]}]}]}


def write_traces(path, *spans):
    path.write_text(json.dumps(request(*spans)) + "\n")
    return path


def span_rows(*items):
    """The span table of spans, or of whole requests."""
    loose = [item for item in items if "spanId" in item]
    requests = [request(*loose), *(item for item in items if "spanId" not in item)]
    decoded = [otlp_json.decode_request(json.dumps(each)) for each in requests]
    rows = Batch().rows
    for batch in otlp_json.to_batches(decoded, ["test"] * len(decoded)):
        assert not batch.problems
        rows = rows.vstack(batch.rows)
    return rows


def events_of(*spans, policy="version: 1"):
    return build_events(span_rows(*spans), parse_policy(policy), Needs()).table


def report_of(policy, *spans):
    """`policy` is YAML text."""
    return Report(audit_spans(Spans(span_rows(*spans)), parse_policy(policy)))


def verdicts(policy, *spans):
    """The verdict on each span, in the order given: None where there is no finding."""
    report = report_of(policy, *spans)
    assert not report.errors
    found = dict(report.findings.select("span_id", "verdict").rows())
    return [found.get(each["spanId"]) for each in spans if "spanId" in each]


def cli(*arguments, stdin=None):
    """Run a command in this process, which saves a second of start-up."""
    environment = {"TRACEPOLICY_DEBUG": "1"}
    return CliRunner().invoke(main, list(map(str, arguments)), input=stdin, env=environment, catch_exceptions=False)


def run(*arguments, **options):
    """Run a command as a process."""
    line = [sys.executable, "-m", "tracepolicy", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, check=False, timeout=120, **options)
