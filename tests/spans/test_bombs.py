"""Input that expands past the memory limit is refused by name, before it is in memory."""

import bz2
import gzip
import io
import json
import lzma
import tarfile
import threading
import tracemalloc
import zipfile
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard

from tests.encodings import framed, protobuf
from tests.spans.test_files import DATA, read, tarred, tools
from tests.support import call, cli, request, span, span_rows
from tracepolicy.model.errors import InputError
from tracepolicy.spans import find_sources, limits, read_batches, read_spans
from tracepolicy.spans.wire import field_head

LIMIT, EXPANDED = 3 << 20, 48 << 20


@pytest.fixture(autouse=True)
def low_limit(monkeypatch):
    monkeypatch.setattr(limits, "_LEAST", LIMIT)
    with limits.reading_within(0):
        yield


@cache
def endless(start=b'{"a": "', filling=b"x"):
    return start + filling * (EXPANDED // len(filling))


def zipped(method, content):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method, compresslevel=1) as archive:
        archive.writestr("traces.json", content)
    return buffer.getvalue()


def long_tar_header():
    entry = tarfile.TarInfo("name")
    entry.type, entry.size = tarfile.GNUTYPE_LONGNAME, EXPANDED
    return zstandard.compress(entry.tobuf() + bytes(EXPANDED))


def wide_window():
    parameters = zstandard.ZstdCompressionParameters(window_log=30)
    packer = zstandard.ZstdCompressor(compression_params=parameters).compressobj()
    return packer.compress(endless(DATA, b" " * 999 + b"\n")) + packer.flush()


def one_huge_cell():
    pq.write_table(pa.table({"name": [endless().decode()]}), buffer := io.BytesIO(), compression="zstd")
    return buffer.getvalue()


def of_empty_attributes():
    message = b"\x4a\x00" * 10_000 + field_head(5, 1 << 20) + bytes(1 << 20)
    for number in (2, 2, 1):
        message = field_head(number, len(message)) + message
    return message


LARGE = "a JSON document of more than 3 MiB or 131,072 lines (a higher --memory-limit allows more)"
BOMBS = {
    "gzip": (lambda: gzip.compress(endless(), 1), LARGE),
    "zstd": (lambda: zstandard.compress(endless()), LARGE),
    "bzip2": (lambda: bz2.compress(b'{"a": "') + bz2.compress(b"x" * (1 << 20)) * 48, LARGE),
    "xz": (lambda: lzma.compress(endless(), preset=0), LARGE),
    "zip": (lambda: zipped(zipfile.ZIP_DEFLATED, endless()), LARGE),
    "zip with bzip2": (lambda: zipped(zipfile.ZIP_BZIP2, endless()), LARGE),
    "tar": (lambda: zstandard.compress(tarred(traces=endless())), LARGE),
    "tar header": (long_tar_header, "a header of 50,331,648 bytes"),
    "indented": (lambda: zstandard.compress(endless(b"[\n", b'  "' + b"x" * 500 + b'",\n')), LARGE),
    "blank lines": (lambda: zstandard.compress(endless(b"[\n", b"\n")), LARGE),
    "zstd window": (wide_window, "it needs a window of more than 6 MiB"),
    "xz window": (lambda: lzma.compress(DATA), "it needs a window of more than 6 MiB"),
    "empty objects": (lambda: b"[" + b"{}," * 900_000 + b"{}]", "values in one piece"),
    "empty attributes": (of_empty_attributes, "attributes and events"),
    "protobuf": (lambda: zstandard.compress(field_head(1, EXPANDED) + bytes(EXPANDED)), "record of more than 3 MiB"),
    "frame": (lambda: framed(zstandard.compress(endless())), "expands to a record of more than 3 MiB"),
    "zeros": (lambda: zstandard.compress(bytes(EXPANDED)), "a long run of zeros"),
    "CSV line": (lambda: zstandard.compress(endless(b"span_id,name\n", b",")), "a row of more than"),
    "CSV row": (lambda: zstandard.compress(endless(b"span_id,name\n", b'"\n' + b"x" * 99 + b'",')), "a row of more"),
    "Parquet": (one_huge_cell, "a row or a page of more than 3 MiB"),
}


@pytest.mark.parametrize("case", BOMBS)
def test_a_bomb_is_refused_before_it_is_in_memory(tmp_path, case):
    make, cause = BOMBS[case]
    (tmp_path / "traces").write_bytes(make())
    tracemalloc.start()
    try:
        problems = read_spans([tmp_path / "traces"]).problems
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert any(cause in each.cause for each in problems), problems
    assert peak < EXPANDED * 0.7


def test_the_limit_follows_the_memory_limit_and_other_files_are_judged(tmp_path):
    (tmp_path / "a.json.zst").write_bytes(BOMBS["zstd"][0]())
    (tmp_path / "b.json").write_text(json.dumps(request(call("wipe", {}))))
    (tmp_path / ".policy.yaml").write_text("rules: [{id: never, forbid: true}]")
    result = cli("audit", "-p", tmp_path / ".policy.yaml", "--memory-limit", "40MiB", tmp_path)
    said = " ".join(result.output.split())
    assert ("of more than 5 MiB" in said, "wipe(" in said, result.exit_code > 0) == (True, True, True)


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_the_rarer_kinds_of_zip_are_read_and_checked(tmp_path, method):
    packed = zipped(method, DATA)
    checksum = zipfile.crc32(DATA).to_bytes(4, "little")
    with limits.reading_within(10**9):
        assert (tools(spans := read(tmp_path, packed)), spans.problems) == ("abc", [])
        assert "checksum" in read(tmp_path, packed.replace(checksum, bytes(4))).problems[0].cause


def test_blank_lines_keep_their_numbers(tmp_path):
    (problem,) = read(tmp_path, DATA + b" \r\n" * 5000 + b"{oops").problems
    assert problem.place.endswith(":5004")


@pytest.mark.parametrize("use_dictionary", [True, False])
def test_a_text_that_parquet_keeps_once_is_not_expanded_for_all_rows_at_once(tmp_path, use_dictionary):
    rows = span_rows(span())[[0] * 100].with_columns(name=pl.lit("x" * (1 << 20)))
    pq.write_table(rows.to_arrow(), tmp_path / "traces", use_dictionary=use_dictionary, write_batch_size=1)
    batches = read_batches(find_sources([tmp_path / "traces"]))
    sizes = [len(batch.rows) for batch in batches if not batch.problems or pytest.fail(str(batch.problems))]
    assert (sum(sizes), max(sizes) <= 32) == (100, True)


@pytest.mark.parametrize("encode", [protobuf, lambda each: json.dumps(each).encode()])
def test_a_request_with_too_many_values_for_one_piece_is_read_in_parts(tmp_path, encode):
    spans = [span(attributes={f"key{n}": "x" * 50 for n in range(20)}) for _ in range(1100)]
    read_in_parts = read(tmp_path, encode(request(*spans)))
    assert (read_in_parts.problems, read_in_parts.rows.equals(span_rows(*spans))) == ([], True)


@pytest.mark.parametrize(("status", "cause"), [(200, "an answer of more than 3 MiB"), (500, "HTTP 500"), (302, "404")])
def test_a_query_api_cannot_send_a_bomb(status, cause):
    body = gzip.compress(endless(), 1)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(404 if self.path == "/moved" else status)
            for header in (("Content-Encoding", "gzip"), ("Content-Length", str(len(body))), ("Location", "/moved")):
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        tracemalloc.start()
        try:
            with pytest.raises(InputError, match=cause):
                find_sources([f"jaeger://127.0.0.1:{server.server_port}"])
            assert tracemalloc.get_traced_memory()[1] < EXPANDED * 0.7
        finally:
            tracemalloc.stop()
            server.shutdown()
