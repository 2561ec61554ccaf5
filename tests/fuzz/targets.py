"""What is fuzzed. Each target takes any bytes, and raises only if tracepolicy is at fault."""

import io
import json
import re
import zlib
from contextlib import suppress
from functools import cache
from unittest import mock

import ada_url

from tests.fuzz import seeds
from tests.support import span_rows
from tracepolicy.engine import judge
from tracepolicy.events import Needs, build_events
from tracepolicy.model import content
from tracepolicy.model.errors import PolicyError
from tracepolicy.policy.expressions import Use, read_expression
from tracepolicy.policy.loader import parse_policy
from tracepolicy.policy.mistakes import Mistake
from tracepolicy.scan.addresses import host_of
from tracepolicy.scan.allowlist import Allowlist
from tracepolicy.scan.commands.calls import harms, setup_of
from tracepolicy.scan.destinations import KINDS_OF, destinations
from tracepolicy.scan.detectors import mask
from tracepolicy.scan.shell import commands
from tracepolicy.spans.reader import to_spans
from tracepolicy.spans.streams import read_stream
from tracepolicy.spans.table import SCHEMA
from tracepolicy.sql import database
from tracepolicy.sql.query import Query


def is_sampled(data, one_in):
    """Choose a fixed sample of the inputs to go on to the engine, which costs a hundred times a parse."""
    return zlib.crc32(data) % one_in == 0


@cache
def sample_policy():
    return parse_policy(seeds.POLICY)


@cache
def sample_rows():
    return span_rows(*seeds.SPANS)


@cache
def sample_events():
    return build_events(sample_rows(), sample_policy(), Needs()).table


def read(data):
    return to_spans(read_stream(io.BytesIO(data), "input"))


def judged(policy, rows):
    """The rules that could not be run. No name or value from the policy or the spans may have become SQL."""
    with mock.patch.object(database, "fetch", wraps=database.fetch) as fetch:
        failures = judge(policy, build_events(rows, policy)).failures
    assert not [each.args[1] for each in fetch.call_args_list if seeds.CANARY in each.args[1].lower()]
    return failures


def traces(data, one_in=40):
    """A file of any format is read or refused, and whatever was read can be judged."""
    spans = read(data)
    assert spans.rows.schema == SCHEMA
    if len(spans.rows) and is_sampled(data, one_in):
        assert not judged(sample_policy(), spans.rows)


def policy(data, one_in=4):
    """A policy is refused with a reason, or it runs. Returns whether it loaded."""
    try:
        loaded = parse_policy(data.decode(errors="replace"))
    except PolicyError as error:
        assert error.diagnostics and str(error)
        return False
    if is_sampled(data, one_in):
        failures = judged(loaded, sample_rows())
        # The author's own query, or a schema with a broken $ref, may fail on real events. That is reported.
        assert not [failures[r.id] for r in loaded.rules if r.id in failures and not (r.sql or r.require_conformance)]
    return True


def expression(data):
    """An expression is refused with a reason, or it runs; and none of its names or values becomes SQL."""
    text = data.decode(errors="replace")
    for kind in ("bool", "text"):
        try:
            loaded = read_expression(text, Use(kind, other=True), seeds.LISTS)
        except Mistake:
            continue
        query = Query()
        value = loaded.to_sql(query.bind, "e", other="e")
        assert seeds.CANARY not in (value.sql + value.absent).lower()
        with database.workspace(sample_events()) as space:
            rows = space.run(query, f"SELECT {value.sql} AS value, {value.absent} AS absent FROM events e").rows()
        assert all(absent is False or (absent and found is None) for found, absent in rows)
        return True
    return False


ALLOWLISTS = {
    "emails": Allowlist("emails", ["*@example.com"]),
    "hosts": Allowlist("hosts", ["example.com", "*.example.com", "10.0.0.0/8"]),
    "paths": Allowlist("paths", ["/work/**"], "/work"),
    "ids": Allowlist("ids", ["acc-*"]),
}


def destination(data):
    """Any text can be read as each kind of destination, as an allowlist's entry, and as arguments."""
    text = data.decode(errors="replace")
    parsed = content.parse(text)
    if parsed.state == "known" and isinstance(parsed.value, dict):
        assert content.canonical(content.decode_json(spelled := content.canonical(parsed.value))) == spelled
    value = content.before_the_cut(text) if parsed.state == "cut" else parsed.value
    for declared in (None, *({"to": kind} for kind in KINDS_OF)):
        for found in [*destinations({"to": text}, declared), *destinations(value, declared)]:
            if found.parsed and found.value is not None:
                ALLOWLISTS[found.kind].allows(found.value)
    for kind in ALLOWLISTS:
        with suppress(ValueError):
            Allowlist(kind, [text]).allows("example.com")
    commands(text)
    harms(json.dumps({"line": text}), setup_of({"line": "shell"}, {}), ["outside_files"], ["**"], "/work")
    mask(text)
    # Where we name a host, a browser's parser of the whole URL names the same one.
    if re.match(r"(?i)https?://[!-~]*\Z", text) and (host := host_of(text)) and ada_url.check_url(text):
        assert host == ada_url.URL(text).hostname.removesuffix(".").strip("[]")


TARGETS = {target.__name__: target for target in (traces, policy, expression, destination)}
