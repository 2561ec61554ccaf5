"""What is fuzzed. Each target takes any bytes, and raises only if tracepolicy is at fault."""

import io
import json
import re
import zlib
from contextlib import suppress
from functools import cache
from typing import get_args
from unittest import mock

import ada_url
import polars as pl

from tests.fuzz import seeds
from tests.support import call, model, span_rows
from tracepolicy.accounting.similarity import is_qualified, is_renaming
from tracepolicy.engine import judge
from tracepolicy.events import Needs, build_events
from tracepolicy.events.dialects import DIALECTS
from tracepolicy.events.dialects.base import CallContext
from tracepolicy.events.dialects.shared.reprs import from_repr
from tracepolicy.events.signal_drafts import draft_signal
from tracepolicy.events.transcripts.conversation import Conversation
from tracepolicy.events.transcripts.copied_text import SeenResults
from tracepolicy.events.transcripts.dspy_prompts import users_texts
from tracepolicy.events.transcripts.hosted_tools import hosted_calls
from tracepolicy.events.transcripts.matching import unmatched
from tracepolicy.events.transcripts.plain_text import RESULT
from tracepolicy.model import content
from tracepolicy.model.errors import PolicyError
from tracepolicy.policy.expressions import Use, read_expression
from tracepolicy.policy.loader import parse_policy
from tracepolicy.policy.mistakes import Mistake
from tracepolicy.redaction.display import DisplayRedactor
from tracepolicy.redaction.storage import StorageRedactor
from tracepolicy.redaction.tokenizer import Category
from tracepolicy.scan.addresses import host_of
from tracepolicy.scan.allowlist import Allowlist
from tracepolicy.scan.commands import inline_code
from tracepolicy.scan.commands.calls import files_read, harms, part, setup_of
from tracepolicy.scan.commands.effects import Effects
from tracepolicy.scan.commands.sql import note
from tracepolicy.scan.confirmation import asks_for
from tracepolicy.scan.destinations import KINDS_OF, WITH_COMMANDS, destinations
from tracepolicy.scan.detectors import mask
from tracepolicy.scan.notebooks import shell_script
from tracepolicy.scan.people import addresses_in, names_in
from tracepolicy.scan.shell import commands
from tracepolicy.scan.statements import statements
from tracepolicy.scan.tool_names import is_spelling_of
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
    with mock.patch.object(database, "can_prepare", wraps=database.can_prepare) as asked:
        failures = judge(policy, build_events(rows, policy)).failures
    assert not [each.args[0].sql for each in asked.call_args_list if seeds.CANARY in each.args[0].sql.lower()]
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
        space = database.Workspace(sample_events())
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


# Each of the next targets is one family of readers, so that a slow one is not hidden by the time of the others.


def address(data):
    """Any text can be read as each kind of destination but a shell line, and looked up in a list."""
    text = data.decode(errors="replace")
    for declared in (None, *({"to": kind} for kind in KINDS_OF if kind not in WITH_COMMANDS)):
        for found in destinations({"to": text, text: text}, declared):
            if found.parsed and found.value is not None and not ALLOWLISTS[found.kind].cannot_tell(found.value):
                ALLOWLISTS[found.kind].allows(found.value)
    list(addresses_in(text))
    shell_script(text)


def shell(data):
    """Any text can be followed as a shell line."""
    text = data.decode(errors="replace")
    args, setup = json.dumps({"line": text}), setup_of({"line": "shell"}, {})
    commands(text)
    harms(args, setup, ["outside_files"], ["**"], "/work")
    files_read(args, setup)
    part(args, setup, "hosts")


def sql(data):
    """Any text can be read as SQL that a command runs."""
    statements(text := data.decode(errors="replace"))
    note(text, Effects())


def code(data):
    """Any text can be read as a program that stands in a command."""
    for language in ("python", "other"):
        inline_code.read(language, data.decode(errors="replace"))


def prose(data):
    """Any text can be read as a user's message, and as a result that a message may repeat."""
    text = data.decode(errors="replace")
    asks_for(text, text, ["refund", "call off", "del*", "!do not refund", "退款"], ["en"])
    names_in(text)
    sources = SeenResults()
    sources.announce([text], [text])
    sources.add_result(text)
    sources.are_copied_in(text)


def name(data):
    """Any text can be the name of a tool, an argument or an attribute."""
    text = data.decode(errors="replace")
    for glob in ("send_email", "*send*", "*_*_user*"):
        is_spelling_of(glob, text)
    is_renaming("amount", text)
    is_qualified("send_email", text)
    draft_signal(text, {text: text, "span.type": text})


def value(data):
    """Any text can be a call's arguments or result, in each dialect."""
    text = data.decode(errors="replace")
    parsed = content.parse(text)
    content.before_the_cut(text, last_string=True)
    from_repr(text)
    with suppress(RecursionError):
        for read_args in {dialect.read_args for dialect in DIALECTS} - {None}:
            read_args(parsed, CallContext("pay", "c1", None))
        for read_result in {dialect.read_result for dialect in DIALECTS} - {None}:
            read_result(parsed)
        for reader in {reader for dialect in DIALECTS for reader in dialect.readers}:
            list(reader.read(text))


def transcript(data):
    """Any text can be a model's input and output."""
    text = data.decode(errors="replace")
    first = {"row": 0, "trace_id": "a", "start_ns": 0, "end_ns": 1, "output": text}
    conversation = Conversation()
    for each in (first, first | {"row": 1, "start_ns": 2, "end_ns": 3}):
        conversation.read(each, text)
    unmatched(conversation.proposals, [])
    hosted_calls(content.parse(text).value)
    users_texts(text)
    re.search(RESULT, text)


def redaction(data):
    """Any text can be redacted, to be stored and to be shown."""
    texts = pl.Series([data.decode(errors="replace")])
    storage_redactor().texts(texts)
    DisplayRedactor(parse_policy("version: 1")).values(texts)


@cache
def storage_redactor():
    return StorageRedactor(b"key", get_args(Category))


def judging(data):
    """Any text can stand in each place of an episode, which every verb then judges."""
    text = data.decode(errors="replace")
    rows = span_rows(
        model(text, answers=text, proposes=[("c1", "pay", text)], at=0),
        call("read", {"zq": text}, result=text, at=2),
        call("read", text, error=text, at=4),
        model(attributes={"gen_ai.input.messages": text, "gen_ai.output.messages": text}, at=6),
        call("pay", text, id="c1", at=8),
    )
    assert not judge(sample_policy(), build_events(rows, sample_policy())).failures


FILES = (traces, policy, expression)
TEXTS = (destination, address, shell, sql, code, prose, name, value, transcript, redaction, judging)
TARGETS = {target.__name__: target for target in (*FILES, *TEXTS)}
