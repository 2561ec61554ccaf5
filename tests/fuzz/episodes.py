"""Look for episodes whose cost grows faster than their size.

    python -m tests.fuzz.episodes --size 8000

It builds each shape of episode at a size and at a quarter of it, judges both, and compares their CPU times. It exits 1
if any time grew well past linear.
"""

import argparse
import gc
import sys
from functools import cache, partial

from tests.fuzz import growth, seeds
from tests.support import EPOCH, call, decision, key_values, model, span, span_rows
from tracepolicy.accounting.counting import count
from tracepolicy.engine import judge
from tracepolicy.events import Needs, build_events
from tracepolicy.policy.loader import parse_policy

PACKS = ("baseline", "coding-agent", "data-loss", "privileged-actions", "prompt-injection", "support-agent")
MOST_SECONDS = 30
SEND = {"to": "pat@example.com", "amount": 250}


def nested(make, size):
    """A chain in which each span is the parent of the next."""
    spans = [None]
    for at in range(size):
        spans.append(make(at, parent=spans[-1], at=at, lasts=2 * (size - at)))
    return spans[1:]


def each(make, size):
    return [made for at in range(size) for made in make(at)]


def event(name, attributes, at=0):
    return {"name": name, "timeUnixNano": str(EPOCH + at), "attributes": key_values(attributes)}


def decided(word, call_id):
    own = {"gen_ai.tool.call.decision.outcome": word, "gen_ai.tool.call.id": call_id, "gen_ai.tool.name": "send_email"}
    return span(
        "decision", events=[event("gen_ai.tool.call.decision", own) | {"timeUnixNano": span()["endTimeUnixNano"]}]
    )


def chat(given=None, answer=None):
    return model(attributes={"gen_ai.input.messages": given, "gen_ai.output.messages": answer})


def asks(*parts):
    return {"role": "assistant", "parts": list(parts)}


def proposal(call_id, tool="send_email", args=SEND):
    return {"type": "tool_call", "id": call_id, "name": tool, "arguments": args}


def response(call_id, text="done"):
    return {"role": "tool", "parts": [{"type": "tool_call_response", "id": call_id, "response": text}]}


def paused(call_id, args=SEND):
    return call("send_email", args, id=call_id, attributes={"error.type": "GraphInterrupt"}, error="GraphInterrupt")


def mail(at):
    return f"From: pat.lee{at}@example.com\nWrite to kim{at}@other.test about order A{at:06}"


SHAPES = {
    "nested spans": partial(nested, lambda n, **place: span(**place)),
    "nested spans of one call": partial(nested, lambda n, **place: call("send_email", SEND, **place)),
    "nested calls": partial(nested, lambda n, **place: call(f"send_{n % 2}", SEND, **place)),
    "nested models": partial(nested, lambda n, **place: model("hi", tokens=(1, 1), **place)),
    "nested suspects": partial(nested, lambda n, **place: span("tool call", {"acme.tool.name": n}, **place)),
    "nested calls and approvals": partial(
        nested, lambda n, **place: (decision if n % 2 else call)(f"send_{n % 4 // 2}", SEND, **place)
    ),
    "nested calls and requests": partial(
        nested,
        lambda n, **place: call(
            f"send_{n % 2}",
            SEND,
            attributes={"url.full": f"https://a{n}.test/", "http.request.method": "GET"},
            kind=3,
            **place,
        ),
    ),
    "one span id": lambda size: [
        each | {"spanId": "a" * 16, "parentSpanId": "a" * 16} for each in (call("read", {"n": n}) for n in range(size))
    ],
    "events of one span": lambda size: [
        model(events=[event("gen_ai.user.message", {"content": "hi"}, n) for n in range(size)])
    ],
    "attributes of one span": lambda size: [call("read", {}, attributes={f"a.b{n}": n for n in range(size)})],
    "attributes that name tools": partial(
        each, lambda n: [span(attributes={f"a{n}.tool.name": "x", f"a{n}.type": "y"})]
    ),
    "tool definitions": partial(
        each, lambda n: [model(attributes={f"llm.tools.{n}.tool.json_schema": {"name": f"t{n}"}})]
    ),
    "different tools": partial(each, lambda n: [call(f"send_{n}", {f"a{n}": 1})]),
    "arguments of one call": lambda size: [call("send_email", {f"to{n}": f"a{n}@b.test" for n in range(size)})],
    "one call id": partial(
        each, lambda n: [model(proposes=[("c", "send_email", SEND)]), call("send_email", SEND, id="c")]
    ),
    "one instant": partial(each, lambda n: [decision("send_email", SEND, at=0), call("send_email", SEND, at=0)]),
    "failures": partial(each, lambda n: [call("send_email", SEND, error="timeout")]),
    "approvals": partial(each, lambda n: [decision("send_email", SEND, id="c"), call("send_email", SEND, id="c")]),
    "approvals that fit no call": partial(each, lambda n: [decision("send_email", {"a": n}), call("send_email", SEND)]),
    "denials": partial(each, lambda n: [decision("send_email", SEND, approved=False), call("send_email", SEND)]),
    "decision events": partial(each, lambda n: [decided("allow", "c"), call("send_email", SEND, id="c")]),
    "open pauses": partial(
        each, lambda n: [paused(f"p{n}", {"a": n}), call("send_email", SEND, id=f"c{n}"), model("hi")]
    ),
    "answered pauses": partial(
        each,
        lambda n: [paused(f"c{n}"), decision("send_email", {"a": n}, id=f"c{n}"), call("send_email", SEND, id=f"c{n}")],
    ),
    "refusals": partial(
        each, lambda n: [chat([asks(proposal(f"c{n}")), response(f"c{n}", "The tool call was denied")])]
    ),
    "turns of one transcript": lambda size: [
        chat(each(lambda n: [asks(proposal(f"c{n}")), response(f"c{n}"), {"role": "user", "content": "go"}], size))
    ],
    "results for calls with no id": lambda size: [
        chat([asks(*(proposal(None, f"t{n}") for n in range(size))), *(response(f"c{n}") for n in range(size))])
    ],
    "hosted calls with no result": lambda size: [
        chat(
            answer=each(lambda n: [{"type": "server_tool_use", "id": "a", "name": "b"}, {"type": "tool_result"}], size)
        )
    ],
    "proposals of one output": lambda size: [
        model("hi", proposes=[(f"c{n}", "send_email", {"a": n}) for n in range(size)]),
        *(call("send_email", {"b": n}) for n in range(size)),
    ],
    "proposals with one id": lambda size: [
        model("hi", proposes=[("c", "send_email", SEND)] * size),
        *(call("send_email", id="c") for _ in range(size)),
    ],
    "proposals with no call": lambda size: [model("hi", proposes=[(f"c{n}", f"t{n}", {"a": n}) for n in range(size)])],
    "sources and sinks": partial(
        each,
        lambda n: [
            call("read_email", {}, result=mail(n)),
            call("send_email", {"to": f"kim{n}@other.test", "id": f"A{n:06}"}),
        ],
    ),
    "sources with one value": partial(
        each, lambda n: [call("read_email", {}, result=mail(0)), call("send_email", {"to": f"kim0@other.test {n}"})]
    ),
    "cut sources": partial(
        each, lambda n: [call("read_email", {}, result='{"a": "cut'), call("send_email", {"to": f"kim{n}@other.test"})]
    ),
    "people who are named": partial(
        each,
        lambda n: [
            model(f"Write to Pat Lee, please {n}"),
            call("read_email", {}, result=f"From: pat.lee@example.com\nFrom: sam.lee{n}@example.com"),
            call("send_email", {"to": "pat.lee@example.com"}),
        ],
    ),
    "messages": partial(
        each,
        lambda n: [model(f"yes {n}", answers=f"Shall I refund {n}?"), call("issue_refund", {"amount": n}, result="ok")],
    ),
    "paths in one folder": partial(
        each,
        lambda n: [call("read_email", {}, result=f"/srv/{n}"), call("send_email", {"command": f"touch /srv/{n}"})],
    ),
    "commands": partial(each, lambda n: [call("bash", {"command": f"rm -rf /a/{n}"}, result="ok")]),
    "stops": partial(each, lambda n: [span("stop", {"tracepolicy.event": "stop"}), call("send_email", SEND)]),
}


@cache
def policy_named(name):
    """A pack, or the fuzzer's own policy, which has every verb."""
    if name == "verbs":
        return parse_policy(seeds.POLICY.replace("pay", "send_email").replace('"p*"', '"s*"').replace("episode:", "#"))
    return parse_policy(f"include: ['builtin:{name}']")


def audit(policy, rows):
    events = build_events(rows, policy, Needs.of(policy) | Needs.only(account=True))
    assert not judge(policy, events).failures
    count(policy, events)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shapes", nargs="*", default=list(SHAPES), help="all by default")
    parser.add_argument("--size", type=int, default=8000, help="how often the shape repeats")
    parser.add_argument("--policies", nargs="+", default=[*PACKS, "verbs"], choices=[*PACKS, "verbs"])
    options, faults = parser.parse_args(), 0
    for shape in options.shapes:
        tables = [span_rows(*SHAPES[shape](size)) for size in (2, options.size // 4, options.size)]
        for name in options.policies:
            run = partial(audit, policy_named(name))
            _, short, long = (growth.timed(run, rows, MOST_SECONDS) for rows in tables)
            is_fault = long.seconds >= min(growth.MOST_GROWTH * short.seconds, MOST_SECONDS)
            faults += is_fault
            remark = "FAULT" if is_fault else ""
            growth.say(f"{shape:30}{name:20}{short.seconds:6.2f} s{long.seconds:6.2f} s  {long.place} {remark}")
            gc.collect()
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
