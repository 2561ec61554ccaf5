"""This module cuts text into JSON documents, which may be one a line, indented, or run together.

Damage costs only the document that it is in.
"""

import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from tracepolicy.spans.damage import Damage
from tracepolicy.spans.documents import NotTraces, to_request, with_whole_characters
from tracepolicy.spans.formats.otlp_json import decode_request
from tracepolicy.spans.json_values import count_values
from tracepolicy.spans.limits import largest_record, most_values, with_advice
from tracepolicy.spans.pieces import Foreign, JsonPiece, LogLine, Piece, UnfinishedLine
from tracepolicy.spans.runs.reader import NO_SPANS, RunReader
from tracepolicy.spans.splitting import TooManyValues, batch_share, split_json

_LONG_TEXT = 1 << 20  # bytes of lines that stand alone, after which they need not wait for more
_LARGE_DOCUMENT = 2 << 20  # a smaller one fits in memory whatever is in it
_SPLIT_SHARE = 4  # a request is split if it has more than this fraction of the most values
_BYTES_A_LINE = 24  # the limit on lines ends a flood of short ones in seconds
_LONG_RUN = 1000  # of blank lines
_DECODER = json.JSONDecoder(strict=False)
_BETWEEN = re.compile(r"[\s,\ufeff\x1a\x1e]*")
_OPENS = re.compile(r'\{\s*["}]|\[\s*[\[\]{]')
_NEXT_DOCUMENT = re.compile(r"^\ufeff?[\[{]", re.MULTILINE)
_TRACE_WORDS = re.compile(r'(?i)"(resource_?spans|resource_?logs|batches|span_?id|trace_?id|string_?value)"')
_LOG_WORDS = re.compile(
    r"\d\d:\d\d:\d\d|\b(TRACE|DEBUG|INFO|NOTICE|WARN|WARNING|ERROR|CRITICAL)\b|(?i:^\W*(debug|info|warn|error)|level=)"
    r"|^(#|//|```)"
)


def json_pieces(stream: "io.BufferedReader[Any]", name: str) -> Iterator[Piece]:
    """Cut a stream of text, which may hold traces, or runs that were recorded without OpenTelemetry."""
    runs = RunReader(name)
    yield from _line_pieces(stream, name, runs)
    yield from runs.close()


def _line_pieces(stream: "io.BufferedReader[Any]", name: str, runs: RunReader) -> Iterator[Piece]:
    """Cut the lines. A line that is a whole OTLP request takes the fast way, and others are gathered first."""
    held = io.BytesIO()  # lines that are not one OTLP request each
    number = held_from = blank_lines = 0
    is_indented = awaits_value = False  # whether a held line opens a bracket, and whether the last needs a next
    largest = largest_record()
    for line in iter(lambda: stream.readline(largest + 1), b""):
        number += 1
        is_document = line.startswith(b"{")
        whole = _whole_request(line, f"{name}:{number}") if is_document and len(line) <= _LARGE_DOCUMENT else None
        # Inside an unindented array, a line that starts with a brace is no new document.
        if held.tell() and not awaits_value and (is_document or (held.tell() > _LONG_TEXT and not is_indented)):
            yield from bounded_pieces(held.getvalue(), name, held_from, runs)
            held, is_indented = io.BytesIO(), False
        if whole and not held.tell():
            yield whole
            continue
        held_from = held_from if held.tell() else number
        if held.tell() + len(line) > largest or number - held_from > largest // _BYTES_A_LINE:
            limit = f"{largest >> 20:,} MiB or {largest // _BYTES_A_LINE:,} lines"
            cause = with_advice(f"a JSON document of more than {limit}")
            yield Damage(f"{name}:{held_from}", f"{cause}; the rest of the file was not read")
            return
        held.write(line)
        last = line[-64:].rstrip()[-1:]
        is_indented |= last in (b"{", b"[")
        awaits_value = last in (b"[", b",", b":")
        # A look ahead copies the buffer, so it pays only in a long run.
        if (blank_lines := 0 if last else blank_lines + 1) > _LONG_RUN:
            number += (blank := _blank_lines(stream)).count(b"\n")
            held.write(blank)
        del line
    if runs.in_session and number == held_from and held.tell() and _is_unfinished(held.getvalue()):
        yield UnfinishedLine(f"{name}:{held_from}")
    else:
        yield from bounded_pieces(held.getvalue(), name, held_from, runs)


def _blank_lines(stream: "io.BufferedReader[Any]") -> bytes:
    """Read the blank lines that come next in one go, since a small file can expand to billions of them."""
    ahead = stream.peek(1)
    return stream.read(ahead.rfind(b"\n", 0, len(ahead) - len(ahead.lstrip())) + 1)


def bounded_pieces(data: bytes, name: str, line: int, runs: RunReader | None = None) -> Iterator[Piece]:
    """Yield the pieces of every document in `data`. A large request is split, and one of too many values refused."""
    if data.isspace():
        return
    if len(data) <= _LARGE_DOCUMENT or count_values(data)[0] <= most_values() // _SPLIT_SHARE:
        yield from document_pieces(data, name, line, runs)
    else:
        try:
            for part in split_json(data, most_values()):
                yield from document_pieces(part, name, line, runs)
        except TooManyValues:
            cause = f"JSON with more than {most_values():,} values in one piece; the rest of it was not read"
            yield Damage(f"{name}:{line}", with_advice(cause))


def _is_unfinished(line: bytes) -> bool:
    """Tell whether a line breaks off inside its first object. A cut result leaves its call as a proposal."""
    if line.endswith(b"\n") or not line.startswith(b"{"):
        return False
    try:
        _DECODER.raw_decode(line.decode(errors="replace"))
    except (ValueError, RecursionError) as error:
        # A cut word or escape is reported where it begins, a few characters from the end.
        return isinstance(error, json.JSONDecodeError) and (
            error.msg.startswith("Unterminated") or len(error.doc) - error.pos <= len("\\ud83e\\udd1")
        )
    return False


def _whole_request(text: bytes, place: str) -> JsonPiece | None:
    """Return the text as a piece if it is exactly one plain OTLP/JSON request, or else None."""
    try:
        request = decode_request(text)
    except (ValueError, RecursionError):
        return None
    return (
        JsonPiece(request, batch_share(text, is_json=True), place)
        if request.resource_spans or request.resource_logs
        else None
    )


def document_pieces(data: bytes, name: str, line: int, runs: RunReader | None = None) -> Iterator[Piece]:
    """Yield the pieces of every document in `data`, which begins at `line`. Without `runs`, only traces are read."""
    if whole := _whole_request(data, f"{name}:{line}"):
        yield whole
        return
    try:
        text = data.decode()
    except UnicodeDecodeError as error:
        text = data.decode(errors="replace")
        fault = Damage if _TRACE_WORDS.search(text) else Foreign
        at = line + data.count(b"\n", 0, error.start)
        yield fault(f"{name}:{at}", "bytes that are not UTF-8, read as U+FFFD; save the file as UTF-8")
    text = with_whole_characters(text)
    position = counted_to = 0
    while (position := _skip(text, position)) < len(text):
        line += text.count("\n", counted_to, position)
        counted_to, place = position, f"{name}:{line}"
        if not _OPENS.match(text, position):
            position, piece = _other_text(text, position, place)
            yield piece
            continue
        try:
            document, end = _DECODER.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            items, end = _whole_items(text, position)
            if items:
                yield from _pieces(items, end - position, place, runs)
            resume = _NEXT_DOCUMENT.search(text, end)
            end = resume.start() if resume else len(text)
            yield Damage(place, _why(error, text, position, line))
        else:
            yield from _pieces(document, end - position, place, runs)
        position = end


def _whole_items(text: str, start: int) -> tuple[list[Any], int]:
    """Return the items of a damaged array that come before the damage, and where they end.

    Some tools append to an array as they go, and may never close it.
    """
    items, end = [], start + 1
    with suppress(ValueError, RecursionError):
        while text[start] == "[":
            item, end = _DECODER.raw_decode(text, _skip(text, end))
            items.append(item)
    return items, end


def _skip(text: str, position: int) -> int:
    found = _BETWEEN.match(text, position)
    return found.end() if found else position


def _other_text(text: str, position: int, place: str) -> tuple[int, Piece]:
    """Sort a line that opens no document into a log line, damage or foreign text, and say where to read on.

    A log line may have a record after its prefix, and then reading goes on at that record.
    """
    end = text.find("\n", position)
    line = text[position : end if end >= 0 else len(text)]
    record = line.find("{")
    if record > 0 and _LOG_WORDS.search(line, 0, record) and '"' not in line[:record] and _TRACE_WORDS.search(line):
        return position + record, LogLine(place)
    if _TRACE_WORDS.search(line) or line[0] in "{}":
        return position + len(line), Damage(place, "a fragment of a JSON document")
    return position + len(line), LogLine(place) if _LOG_WORDS.search(line) else Foreign(place, "text that is not JSON")


def _why(error: Exception, text: str, start: int, line: int) -> str:
    """Describe a decoding error, with its line in the file."""
    if not isinstance(error, json.JSONDecodeError):
        return "JSON that is nested too deeply" if isinstance(error, RecursionError) else f"damaged JSON: {error}"
    if error.msg.startswith("Unterminated") or _skip(text, error.pos) == len(text):
        return "the JSON is cut off before its end"
    at = line + text.count("\n", start, error.pos)
    has_last_comma = text[error.pos] in "]}" and text[max(start, error.pos - 200) : error.pos].rstrip().endswith(",")
    has_last_comma |= "trailing comma" in error.msg  # from Python 3.13 on, which points at the comma
    cause = "a comma before a closing bracket" if has_last_comma else error.msg[0].lower() + error.msg[1:]
    return f"damaged JSON at line {at}, column {error.colno}: {cause}"


def _pieces(document: Any, size: int, place: str, runs: RunReader | None) -> Iterator[Piece]:
    if runs and runs.read_session(document, place):
        yield from runs.pieces(size, place)
        return
    try:
        request, damage = to_request(document, place)
    except NotTraces:
        is_log = isinstance(document, dict) and {"level", "severity", "levelname"} & document.keys()
        if runs and runs.read_other(document, place):
            yield from runs.pieces(size, place)
        else:
            yield LogLine(place) if is_log else Foreign(place, NO_SPANS)
        return
    yield JsonPiece(request, size, place)
    yield from damage
