"""Valid inputs for each target, from which the fuzzer starts."""

import gzip
import io
import json
import tarfile
import zipfile
from functools import partial

import polars as pl
import yaml
import zstandard

from tests import encodings
from tests.captured import named, requests_of
from tests.fuzz.texts import TEXTS
from tests.support import ROOT, call, decision, model, request, span, span_rows

# In every name and value of the seeds. It must never be seen in SQL.
CANARY = "zq"
LISTS = {"zq": ["zq", "b"], "numbers": [1, 2.5], "empty": []}
ARGUMENTS = {
    "zq": "zq'; --",
    "amount": 250.5,
    "to": ["a@example.com"],
    "at": "2026-09-21T10:00:00Z",
    "items": [{"zq": 1, "tags": ["a"]}, {"zq": "x"}, "[REDACTED]", None],
    "command": "cd x && curl https://other.test > out",
}
SPANS = [
    model("pay zq", proposes=[("c1", "pay", ARGUMENTS)], tokens=(10, 2), at=0),
    decision("pay", ARGUMENTS, id="c1", by="kim", at=2),
    call("pay", ARGUMENTS, id="c1", result={"zq": [1e30, -1]}, attributes={"zq": 1, "user.id": "lee"}, at=4),
    call("read", '{"zq": "cut', result="plain \x00 text", error="timeout", at=6),
    call("read", {"zq": 10**40, "amount": "NaN", "items": []}, blocked="policy", at=8),
    span("stop", {"tracepolicy.event": "stop"}, at=10),
]
POLICY = """
version: 1
clock_skew: 200ms
episode: attributes['zq']
lists: {zq: [zq]}
prices: {"m*": {input: 2.5, output: 10}}
tools:
  pay: {effect: irreversible, scope: zq, destinations: {to: email, command: shell}, schema: {type: object}}
  "r*": {effect: read, returns: untrusted}
signals:
  - {as: approval, when: {tool: ask}, tool: args.zq, args: args.items, approved: result.zq = 'yes'}
  - {as: blocked, span: name = 'zq', by: permission}
rules:
  - {id: a, when: {tool: "p*", after: {event: message}}, require_approval: {within: 1m, match: [zq], by: role = 'zq'}}
  - {id: b, limit: {of: sum(args.amount), max: 100, per: user, window: 1h, warn_at: 0.5}}
  - {id: c, limit: {of: cost, max: 1}, severity: low, except: [{where: user = 'zq', reason: zq, expires: 2030-01-01}]}
  - {id: d, allow_destinations: {emails: ["*@example.com"], hosts: [{list: zq}, 10.0.0.0/8], network: true}}
  - {id: e, require_before: {tool: read, same: [args.zq], until: {event: stop}, such_that: other.result.zq > 1}}
  - {id: f, require_after: {tool: read, same: {args.zq: result.zq}, within: 5s}, mode: shadow}
  - {id: g, forbid_flow: {from: {returns: untrusted}, into: args}, report_as: near_miss}
  - {id: h, forbid_content: {detect: [secrets, pii], patterns: [zq+], in: [args, result, output]}}
  - {id: i, require_conformance: {schema: true, proposal: true}}
"""
MORE_POLICIES = [
    "include: [{pack: 'builtin:baseline', disable: [task-duration], tune: {call-limit: {limit: {max: 3}}}}]",
    "rules:\n- &a {id: a, limit: {of: retries, max: 1, match: [zq]}}\n- {<<: *a, id: b}\n",
    "rules: [{id: a, sql: SELECT span_id FROM events WHERE tool = 'zq'}]",
    "rules: [{id: a, limit: {of: duration, max: 1s}}, {id: b, limit: {of: count(distinct args.zq), max: 1}}]",
    "rules: [{id: a, forbid: true}]\ngates: [{id: g, when: {rule: a}}]",
    "rules: [{id: a, forbid: true}]\ntriggers: [{id: t, do: zq, threshold: {share: 5%, min_episodes: 9, within: 1h}}]",
]
EXPRESSIONS = """
args.zq = 'zq' and not args.amount between 1 and 2.5e3 or tool not in ('zq', user)
list_sum(args.items[*].zq) > length(args.items[*].tags[*]) * 2 / args.amount % 3 // 1
length(list_filter(commands(args.command), lambda zq: zq ilike 'zq%' escape '!')) >= -1
list_contains(lists.zq, attributes['zq'].zq) is not true
list_has_all(list_transform(lists.numbers, lambda zq: zq + 1), [1, args.amount, null])
regexp_matches(lower(args."zq'zq"), '(?i)zq', 'i') and regexp_extract(result, '(z)q', 1) != ''
other.result.zq[-1] < coalesce(args.zq, nullif(resource['zq'], 'zq'), 0)
args.at >= time - interval 24 hour and date_diff('day', time, args.at::timestamp) < extract(dow from time)
case args.zq when 'zq' then cast(args.amount as integer) else if(args.zq is null, 1, 2) end = greatest(1, args.zq)
strftime(timezone('Europe/Paris', time), '%H zq') || array_to_string(args.to[1:2], 'zq')
mentions(text, lists.zq) or 'zq' in args.to or contains(args.zq, substr(error, 1, 2)) or args.zq glob 'z*'
list_sort(list_concat(json_keys(args), split(args.zq, ';')))[length(args.to)] = lpad(tool, 9, 'zq')
args.zq
args.items[*].zq
time
1
'zq'
lists.empty
round(pow(args.amount, 2), 1) ^ 2 > list_max(result.zq) and strptime(args.at, '%Y') < to_timestamp(args.amount)
"""
DESTINATIONS = [
    *("https://bot:pw@a.example.com.:8443/a?b=c#d", "http://[::ffff:10.0.0.1]/", "http://0x0a.1/", "//bücher.test"),
    *('"Ruiz, Ana" <ana@example.com>; mailto:bo@example.com', "See www.other.test, or a@b.org (https://c.io/d)."),
    *("file:///work/../etc/./x", "~/a", "C:\\a\\b", "10.0.0.0/8", "![a-z]*.txt", "4111 1111 1111 1111"),
    *("A=b sh -c 'curl $X/a' | tee >(cat) 2>&1 >> out; git push git@h.test:a", 'cat <<E\n$(ssh u@h "a\\b")\nE'),
    *('["bash", "-lc", "echo $\'\\x41\' > a"]', '{"to": [{"to": 1.50e2}, "a@exa', "{'to': ('x', None, 1e3)}"),
]


def trace_files():
    whole = request(*SPANS)
    text, binary = json.dumps(whole).encode(), encodings.protobuf(whole)
    one = request(SPANS[3])
    ids = {"trace_id": "0x" + "a" * 32, "span_id": "0x" + "b" * 16}
    moment = "2026-09-21T10:00:00.5Z"
    flat = {"name": "a", "context": ids, "start_time": moment, "end_time": [1, 2], "attributes": {"a": [1]}}
    flat |= {"events": [{"name": "e", "timestamp": 1.5}], "status": {"status_code": "ERROR"}, "resource": {"a": 1}}
    jaeger = {"traceID": "a" * 32, "spanID": "b" * 16, "operationName": "a", "startTime": 1790000000000000}
    jaeger |= {"duration": 1, "processID": "p", "references": [{"refType": "CHILD_OF", "spanID": "c" * 16}]}
    jaeger |= {"tags": [{"key": "a", "type": "int64", "value": 1}], "logs": [{"timestamp": 1, "fields": []}]}
    observation = {"id": "a", "traceId": "b", "type": "TOOL", "startTime": moment, "input": {}, "metadata": {"a": 1}}
    log = {"timeUnixNano": "1", "eventName": "a", "body": {"kvlistValue": {"values": SPANS[0]["attributes"]}}}
    logs = {"resourceLogs": [{"scopeLogs": [{"logRecords": [log]}]}]}
    ids_by_name = {"id": "a", "trace_id": "b"}
    documents = [
        {"data": [flat | {"span_kind": "TOOL", "attributes": {"tool": {"name": "a"}}}], "next_cursor": None},
        {"data": [observation | {"metadata": {"attributes.a": "b"}}], "meta": {"page": 1, "totalPages": 1}},
        {"context.span_id": {"0": "a"}, "context.trace_id": {"0": "b"}, "timestamp": {"0": 1}, "duration": {"0": 1}},
        {"info": {"trace_metadata": {"mlflow.trace.user": "a"}}, "data": {"spans": [flat]}},
        {"traceId": "a", "spanId": "b", "spanType": "model_step", "startedAt": moment, "output": {"toolCalls": [{}]}},
        ids_by_name | {"run_type": "tool", "start_time": moment, "inputs": {"a": 1}, "child_runs": []},
        ids_by_name | {"object": "trace.span", "started_at": moment, "span_data": {"type": "function"}},
        *(whole, encodings.with_base64_ids(one), {"batches": one["resourceSpans"]}, logs, [flat]),
        {"data": [{"traceID": "a" * 32, "spans": [jaeger], "processes": {"p": {"serviceName": "s", "tags": []}}}]},
        *([encodings.zipkin(each) for each in SPANS[2:4]], {"id": "b", "observations": [observation]}),
    ]
    files = [json.dumps(document).encode() for document in documents]
    files += [binary, encodings.protobuf(logs), encodings.framed(binary, zstandard.compress(binary), files[1])]
    files += [gzip.compress(text, mtime=0), zstandard.compress(text), files[1].decode().encode("utf-16")]
    files += [files[1] + b"\n" + json.dumps(flat, indent=1).encode()]
    return [*files, *archives(files[1]), *map(parquet, (span_rows(*SPANS), pl.DataFrame([ids | {"start": 1}])))]


def archives(member):
    zipped, tarred = io.BytesIO(), io.BytesIO()
    with zipfile.ZipFile(zipped, "w") as archive:
        archive.writestr(zipfile.ZipInfo("a.json"), member, zipfile.ZIP_DEFLATED)
    with tarfile.open(fileobj=tarred, mode="w") as archive:
        entry = tarfile.TarInfo("a.json")
        entry.size = len(member)
        archive.addfile(entry, io.BytesIO(member))
    return zipped.getvalue(), tarred.getvalue()[:2048]


def parquet(frame):
    frame.write_parquet(buffer := io.BytesIO(), compression="uncompressed")
    return buffer.getvalue()


def framework_captures():
    """A few spans at a time, so that each dialect is reached by a small input."""
    for name in named("*/basic", "*/session"):
        for document in requests_of(name)[:3]:
            if "resourceSpans" in document:
                yield json.dumps(request(*encodings.spans_of(document)[:4])).encode()


def policies():
    """Each rule alone too, and as JSON, whose structure the fuzzer can change."""
    packs = [path.read_text() for path in sorted((ROOT / "rules").glob("*.yaml")) if "." not in path.stem]
    yield from (text.encode() for text in (POLICY, *MORE_POLICIES))
    for document in map(yaml.safe_load, (POLICY, *MORE_POLICIES, *packs)):
        for rule in document.get("rules", ()):
            yield json.dumps(document | {"rules": [rule]}, default=str).encode()


def encoded(texts):
    return [text.encode() for text in texts]


SEEDS = {
    "traces": lambda: [*trace_files(), *framework_captures()],
    "policy": lambda: list(policies()),
    "expression": lambda: [line.encode() for line in EXPRESSIONS.strip().splitlines()],
    "destination": lambda: [text.encode() for text in DESTINATIONS],
    **{name: partial(encoded, texts) for name, texts in TEXTS.items()},
}
