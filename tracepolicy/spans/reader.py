"""Read files into the span table, many small requests at a time."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import polars as pl

from tracepolicy.model.errors import Problem
from tracepolicy.model.text import counted
from tracepolicy.spans import containers
from tracepolicy.spans.formats import otlp_json
from tracepolicy.spans.pieces import Damage, Foreign, JsonPiece, LogLine, Piece, ProtoPiece
from tracepolicy.spans.sources import File, Source, find_files
from tracepolicy.spans.table import Batch

Progress = Callable[[int, int], None]  # bytes read so far, and in all

_BATCH_BYTES = 8 << 20  # large enough to bury the fixed cost of a decode
_MOST_PROBLEMS_A_FILE = 20
_TRACE_FILE_NAME = re.compile(r"\.(pb|binpb|otlp|jsonl|ndjson)(\.|$)")


@dataclass
class Spans:
    rows: pl.DataFrame
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what was passed over because it is not traces


def read_spans(sources: Iterable[Source], progress: Progress | None = None) -> Spans:
    """Everything that can be read. What cannot is in `problems`."""
    spans = Spans(Batch().rows)
    batches = list(decode(_all_pieces(find_files(sources), spans, progress)))
    spans.problems += [problem for batch in batches for problem in batch.problems]
    spans.rows = pl.concat([spans.rows, *(batch.rows for batch in batches)])
    return spans


def decode(pieces: Iterable[ProtoPiece | JsonPiece]) -> Iterator[Batch]:
    held: list[ProtoPiece | JsonPiece] = []
    size = 0
    for piece in pieces:
        held.append(piece)
        size += piece.size if isinstance(piece, JsonPiece) else len(piece.request)
        if size >= _BATCH_BYTES:
            yield from _decode_together(held)
            held, size = [], 0
    yield from _decode_together(held)


def _decode_together(pieces: list[ProtoPiece | JsonPiece]) -> Iterator[Batch]:
    if documents := [piece for piece in pieces if isinstance(piece, JsonPiece)]:
        yield from otlp_json.to_batches([each.request for each in documents], [each.place for each in documents])
    for record in ("span", "log"):
        if requests := [piece for piece in pieces if isinstance(piece, ProtoPiece) and piece.record == record]:
            from tracepolicy.spans.formats import otlp_proto

            yield otlp_proto.decode(record, [each.request for each in requests], [each.place for each in requests])


def _all_pieces(files: list[File], spans: Spans, progress: Progress | None) -> Iterator[ProtoPiece | JsonPiece]:
    total, done = sum(file.size for file in files), 0
    for file in files:
        try:
            with file.open() as stream:
                for piece in _records(containers.pieces(stream, file.name), file, spans):
                    yield piece
                    if progress and stream.seekable():
                        progress(done + stream.tell(), total)
        except OSError as error:
            spans.problems.append(Problem(file.name, error.strerror or str(error)))
        done += file.size


def _records(pieces: Iterator[Piece], file: File, spans: Spans) -> Iterator[ProtoPiece | JsonPiece]:
    """Pass one file's records on, and account for everything else in it."""
    faults: list[Problem] = []
    fault_count = log_lines = 0
    has_records = has_damage = False
    for piece in pieces:
        if isinstance(piece, LogLine):
            log_lines += 1
        elif isinstance(piece, Damage | Foreign):
            has_damage |= isinstance(piece, Damage)
            fault_count += 1
            if len(faults) < _MOST_PROBLEMS_A_FILE:
                faults.append(Problem(piece.place, piece.cause))
        else:
            has_records = True
            yield piece
    if not has_records and not has_damage:
        cause = faults[0].cause if faults else "only log lines" if log_lines else "it is empty"
        if (fault_count or log_lines) and (file.named or _TRACE_FILE_NAME.search(file.name)):
            spans.problems.append(Problem(faults[0].place if faults else file.name, f"not a trace file: {cause}"))
        else:
            spans.notes.append(f"{file.name} was passed over: {cause}")
        return
    spans.problems += faults
    if fault_count > len(faults):
        spans.problems.append(Problem(file.name, f"{counted(fault_count - len(faults), 'more fault')}"))
    if log_lines:
        spans.notes.append(f"{file.name}: {counted(log_lines, 'log line')} between the records passed over")
