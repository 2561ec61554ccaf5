"""Files as people really have them: packed, saved again, mixed with other things, or damaged."""

import bz2
import codecs
import gzip
import io
import json
import lzma
import pickle
import tarfile
import zipfile

import polars as pl
import pytest
import zstandard

from tests.captured import requests_of
from tests.encodings import framed, protobuf
from tests.support import call, cli, request, span, span_rows
from tracepolicy.model.errors import InputError
from tracepolicy.spans import find_sources, json_pieces, read_batches, read_spans, reader

REQUESTS = [request(call(tool, '{"to": "Zoë 🦊"}', result="done")) for tool in ("a", "b", "c")]
LINES = [json.dumps(each, ensure_ascii=False) for each in REQUESTS]
TEXT = "\n".join(LINES) + "\n"
DATA = TEXT.encode()
INDENTED = "\n".join(json.dumps(each, indent=2, ensure_ascii=False) for each in REQUESTS)
PROTOBUF = list(map(protobuf, REQUESTS))


def zipped(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(**members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def parquet(table):
    table.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


def read(folder, content, name="traces"):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_spans([folder / name])


def tools(spans):
    return "".join(name[-1] for name in spans.rows["name"])


SAVED = {
    "no last newline": TEXT.rstrip(),
    "CRLF": TEXT.replace("\n", "\r\n"),
    "CR": TEXT.replace("\n", "\r"),
    "blank lines": "\n\n" + TEXT.replace("\n", "\n \n\t\n"),
    "a byte-order mark": codecs.BOM_UTF8 + DATA,
    "files with marks, joined": "".join(f"\ufeff{line}\n" for line in LINES),
    "PowerShell's UTF-16": INDENTED.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 with no mark": TEXT.encode("utf-16-be"),
    "UTF-32": TEXT.encode("utf-32"),
    "indented": INDENTED,
    "run together": "".join(LINES),
    "an array, one item a line": "[\n" + ",\n".join(LINES) + "\n]",
    "log lines": "".join(f"2026-09-21T14:13:20Z INFO exported\n{line}\n" for line in LINES),
    "JSON log lines": "".join(f'{{"level":"info","msg":"exported"}}\n{line}\n' for line in LINES),
    "a log prefix": "".join(f"2026-09-21T14:13:20.123Z stdout F {line}\n" for line in LINES),
    "pasted from a page": f"// an export\n```json\n{INDENTED}\n```\n",
    "metrics in between": TEXT.replace("\n", '\n{"resourceMetrics":[{"scopeMetrics":[]}]}\n'),
    "protobuf": b"".join(PROTOBUF),
    "framed protobuf": framed(*PROTOBUF),
    "framed zstd protobuf": framed(*map(zstandard.compress, PROTOBUF)),
    "framed zstd JSON": framed(*(zstandard.compress(line.encode()) for line in LINES)),
    "a zstd stream of frames": zstandard.compress(framed(*PROTOBUF)),
    "gzip members": b"".join(gzip.compress(f"{line}\n".encode()) for line in LINES),
    "zstd frames": b"".join(zstandard.compress(f"{line}\n".encode()) for line in LINES),
    "bzip2": bz2.compress(DATA),
    "xz": lzma.compress(DATA, preset=0),
    "zip": zipped(**{"in/traces.gz": gzip.compress(DATA), "__MACOSX/._traces": b"\0\5\26\7", "notes": "Hello"}),
    "tar.gz": gzip.compress(tarred(one=PROTOBUF[0], two=PROTOBUF[1] + PROTOBUF[2])),
    "gzipped Parquet": gzip.compress(parquet(span_rows(*REQUESTS))),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_file_saved_another_way_gives_the_same_rows(content, tmp_path):
    spans = read(tmp_path, content)
    assert spans.problems == []
    assert spans.rows.equals(span_rows(*REQUESTS))


@pytest.mark.parametrize("name", ["claude-code/session.logs", "gemini-cli/session.logs", "strands/approval"])
def test_protobuf_and_json_give_the_same_rows_for_logs_and_events(name, tmp_path):
    requests = requests_of(name)
    order = ("start", "span_id", "record", "position", "body")
    assert read(tmp_path, framed(*map(protobuf, requests))).rows.sort(order).equals(span_rows(*requests).sort(order))


def with_span(**fields):
    return "\n".join([LINES[0], json.dumps(request(span() | fields)), LINES[2]])


DAMAGED = {
    "a last line cut off": (TEXT[:-40], "ab", "traces:3: the JSON is cut off before its end"),
    "a line cut in the middle": (f"{LINES[0]}\n{LINES[1][:70]}\n{LINES[2]}", "ac", "traces:2: "),
    "a file that begins inside a record": (TEXT[60:], "bc", "traces:1: "),
    "an array never closed": (json.dumps(REQUESTS, indent=2)[:-90], "ab", "traces:1: the JSON is cut off"),
    "garbage": (f"{LINES[0]}\nlorem ipsum\n{LINES[1]}", "ab", "traces:2: text that is not JSON"),
    "a last comma": (f"{LINES[0]}\n{LINES[1][:-1]},}}", "a", "a comma before a closing bracket"),
    "Windows-1252": (TEXT.replace(" 🦊", "").encode("cp1252"), "abc", "save the file as UTF-8"),
    "a short id": (with_span(spanId="abcd"), "ac", "traces:2: 1 span with a span id that is missing, zero or not"),
    "no time": (with_span(startTimeUnixNano="0"), "ac", "traces:2: 1 span with no time"),
    "a wrong type": (with_span(attributes=7), "ac", "traces:2: 1 record could not be read"),
    "an id as a float": (json.dumps([{"span_id": 1e19, "trace_id": 1e30, "name": "x"}]), "", "and so lost digits"),
    "a time that is none": ('{"span_id":1,"trace_id":1,"start_time":"09/21/26"}', "", "`09/21/26` is not a time"),
    "a string cut off": (json.dumps({"value": LINES[0][:80]}), "", "kept as a string is damaged"),
    "deep nesting": (LINES[0] + "\n" + "[" * 100_000, "a", "traces:2: JSON that is nested too deeply"),
    "protobuf cut off": (b"".join(PROTOBUF)[:-5], "ab", f"at byte {2 * len(PROTOBUF[0])}: the file ends inside"),
    "a frame cut off": (framed(*PROTOBUF)[:-5], "ab", "runs past the end of the file"),
    "a damaged frame": (framed(PROTOBUF[0], b"\x0a\x05\x12\x7f\x00", PROTOBUF[2]), "ac", "damaged OTLP protobuf"),
    "gzip cut off": (gzip.compress(DATA)[:-6], "abc", "the gzip data is damaged or cut off"),
    "zstd cut off": (zstandard.compress(DATA) + zstandard.compress(DATA)[:-9], "abc", "it ends inside a frame"),
    "zip cut off": (zipped(a=DATA)[:-30], "", "a zip archive that cannot be read"),
    "a damaged member": (zipped(a=LINES[0], b=LINES[1][:50]), "a", "traces/b:1: the JSON is cut off"),
    "Parquet cut off": (parquet(span_rows(*REQUESTS))[:-20], "", "damaged Parquet"),
    "another table": (parquet(pl.DataFrame({"score": [1]})), "", "a Parquet table that is not one of spans"),
    "7z": (b"7z\xbc\xaf\x27\x1c", "", "packed as 7z, which is not read; unpack it first"),
    "a policy": ("version: 1\nrules: []\n", "", "not a trace file: text that is not JSON"),
    "other JSON": ('{"name": "package"}', "", "not a trace file: JSON that holds no spans"),
}


@pytest.mark.parametrize(("content", "kept", "message"), DAMAGED.values(), ids=DAMAGED)
def test_damage_is_named_and_costs_only_its_own_record(content, kept, message, tmp_path):
    spans = read(tmp_path, content)
    assert tools(spans) == kept
    assert message in str(spans.problems[0])


def test_damage_never_exits_as_clean_and_nothing_understood_is_no_pass(tmp_path):
    (tmp_path / "policy.yaml").write_text("version: 1\nrules: [{id: no-z, when: {tool: z}, forbid: true}]")

    def status(content):
        return cli("audit", "-p", tmp_path / "policy.yaml", "-", stdin=content).exit_code

    assert [status(each) for each in (DATA, DATA[:-40], b"", json.dumps(request(span(conversation=None))))] == [
        0,
        2,
        3,
        3,
    ]


def test_too_many_layers_of_packing_are_refused_by_name(tmp_path):
    packed = DATA
    for _ in range(5):
        packed = gzip.compress(packed)
    assert "packed more than 4 times over" in read(tmp_path, packed).problems[0].cause


def test_a_long_log_with_a_record_on_each_line_is_not_one_record(tmp_path, monkeypatch):
    monkeypatch.setattr(json_pieces, "largest_record", lambda: 5000)
    monkeypatch.setattr(json_pieces, "_LONG_TEXT", 1000)
    spans = read(tmp_path, SAVED["a log prefix"] * 10)
    assert (tools(spans), spans.problems) == ("abc" * 10, [])


def test_a_flood_of_faults_is_summed_up(tmp_path):
    problems = read(tmp_path, TEXT + "lorem ipsum\n" * 500).problems
    assert (len(problems), problems[-1].cause) == (21, "480 more faults")


def test_a_folder_may_hold_rotated_files_and_other_things(tmp_path):
    files = {
        "data-2026-09-21T14-13-20.173.json": LINES[0].encode(),
        "data.json": LINES[1].encode(),
        "old/data.json.1.gz": gzip.compress(LINES[2].encode()),
        "README.md": b"Traces of the agent",
        "policy.yaml": b"version: 1",
        "package.json": b'{"name": "agent"}',
        "chart.png": b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR",
        "scores.xlsx": zipped(**{"[Content_Types].xml": "<Types/>"}),
        "empty.json": b"",
        ".git/objects": gzip.compress(DATA),
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    (tmp_path / "old" / "loop").symlink_to(tmp_path)

    spans = read_spans([tmp_path, tmp_path / "*.json", f"file://{tmp_path}/data.json"])

    assert (tools(spans), spans.problems, len(spans.notes)) == ("abc", [], 6)
    (tmp_path / "spans.jsonl").write_text("lorem ipsum")
    assert "not a trace file" in read_spans([tmp_path]).problems[0].cause


@pytest.mark.parametrize("start", ["file://", "FILE://", "file://localhost"])
def test_a_file_url_may_be_in_capitals_or_name_this_host(start, tmp_path):
    (tmp_path / "my traces").write_text(LINES[0])
    assert tools(read_spans([f"{start}{tmp_path}/my%20traces"])) == "a"


BESIDE_TRACES = {
    "agent.py": 'TOOLS = [\n    {"name": "pay", "strict": True},\n]\n',
    "examples.py": f"SPANS = [\n{LINES[1]}\n]\n",
    "agent.mjs": "export function pay() {\n  return 1;\n}\n",
    "report.html": '<script>\nshow({"span_id": 1});\n</script>\n',
    "README.md": "Run this:\n\n```js\nif (paid) {\n}\n```\n",
}


@pytest.mark.parametrize("name", BESIDE_TRACES)
def test_code_and_prose_beside_traces_are_passed_over_unless_they_are_named(name, tmp_path):
    (tmp_path / "traces.json").write_text(LINES[0])
    (tmp_path / name).write_text(BESIDE_TRACES[name])
    spans = read_spans([tmp_path])
    assert (tools(spans), spans.problems, [note.file for note in spans.notes]) == ("a", [], [str(tmp_path / name)])
    assert read_spans([tmp_path / name]).problems


@pytest.mark.parametrize(("name", "message"), [("absent", "no such file"), ("*.pb", "no such file"), (".", "no files")])
def test_a_name_that_matches_nothing_is_an_error(name, message, tmp_path):
    with pytest.raises(InputError, match=message):
        find_sources([tmp_path / name])


def test_units_travel_and_are_read_in_bounded_batches_with_progress(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "BATCH_BYTES", 2 * len(LINES[0]))
    (tmp_path / "traces").write_text(TEXT * 2)
    monkeypatch.chdir(tmp_path)
    units = pickle.dumps(find_sources(["traces"]))
    monkeypatch.chdir("/")
    shown = []

    batches = list(read_batches(pickle.loads(units), lambda *step: shown.append(step)))

    assert list(map(tools, batches)) == ["ab", "ca", "bc"]
    assert shown == sorted(shown)
    assert shown[-1] == (2 * len(DATA),) * 2


def test_half_a_character_in_a_request_that_is_kept_as_a_string(tmp_path):
    packed = json.dumps(request(call("a", {}), resource={"service.name": "cut \ud83d"}))
    assert read(tmp_path, json.dumps({"message": packed})).rows["resource"].to_list() == [
        '{"service.name":"cut \ufffd"}'
    ]


def test_an_encrypted_zip_archive_is_named_as_one(tmp_path):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("traces.jsonl", TEXT)
        archive.getinfo("traces.jsonl").flag_bits |= 1
    (problem,) = read(tmp_path, packed.getvalue()).problems
    assert problem.cause == "a zip archive that cannot be read: it is encrypted"
