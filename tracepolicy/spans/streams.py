"""This module reads the records of one file or object, and reports everything else in it as a problem or a note."""

import re
from collections.abc import Iterator
from typing import IO

from tracepolicy.model.errors import Problem
from tracepolicy.model.text import counted
from tracepolicy.spans import containers
from tracepolicy.spans.damage import Damage
from tracepolicy.spans.pieces import Foreign, LogLine, Member, UnfinishedLine
from tracepolicy.spans.runs.other_files import is_kept_beside_sessions
from tracepolicy.spans.units import BytesRead, Item, Note, PassedOver

_MOST_PROBLEMS_A_FILE = 20
_TRACE_FILE_NAME = re.compile(r"\.(pb|binpb|otlp|jsonl|ndjson)(\.|$)")
# Such files have braces, and may quote a span or a message, so their content cannot tell them from damaged traces.
_SOURCE_CODE_NAME = re.compile(
    r"(?i)\.(pyi?|ipynb|[cm]?[jt]sx?|vue|svelte|go|rs|java|kts?|scala|cs|c|cc|cpp|h|hpp|rb|php|swift|lua|proto|rego"
    r"|sh|bash|zsh|ps1|sql|tf|hcl|css|html?|ya?ml|toml)$"
)
_PROSE_NAME = re.compile(r"(?i)\.(mdx?|rst)$")  # it is read, since a trace may have been pasted into it


def read_stream(stream: IO[bytes], name: str, *, named: bool = True, depth: int = 0) -> Iterator[Item]:
    """Yield a stream's items. One with no traces is a problem if the user `named` it, and a note if it was found."""
    if not named and is_kept_beside_sessions(name):
        yield Note(PassedOver.of(name, "it is one of a coding agent's notes or saved outputs"))
        return
    if not named and _SOURCE_CODE_NAME.search(name):
        yield Note(PassedOver.of(name, "it is named as source code or configuration"))
        return
    faults: list[Problem] = []
    fault_count = log_lines = 0
    has_records = has_damage = False
    is_seekable = not depth and stream.seekable()
    for piece in containers.pieces(stream, name, depth):
        if isinstance(piece, Member):
            has_records = True  # each file in an archive reports its own problems
            yield from read_stream(piece.stream, piece.name, named=False, depth=piece.depth)
        elif isinstance(piece, LogLine):
            log_lines += 1
        elif isinstance(piece, UnfinishedLine):
            yield Note(f"{piece.place}: the last line is still being written, and was passed over")
        elif isinstance(piece, Damage | Foreign):
            has_damage |= isinstance(piece, Damage)
            fault_count += 1
            if len(faults) < _MOST_PROBLEMS_A_FILE:
                faults.append(Problem(piece.place, piece.cause))
        else:
            has_records = True
            yield piece
            if is_seekable:
                yield BytesRead(stream.tell())
    if not has_records and not named and _PROSE_NAME.search(name):
        yield Note(PassedOver.of(name, "it is a document that holds no traces"))
        return
    if not has_records and not has_damage:
        cause = faults[0].cause if faults else "only log lines" if log_lines else "it is empty"
        if (fault_count or log_lines) and (named or _TRACE_FILE_NAME.search(name)):
            hint = "; if it is a policy, pass it with --policy" if name.lower().endswith((".yaml", ".yml")) else ""
            yield Problem(faults[0].place if faults else name, f"not a trace file: {cause}{hint}")
        else:
            yield Note(PassedOver.of(name, cause))
        return
    yield from faults
    if fault_count > len(faults):
        yield Problem(name, counted(fault_count - len(faults), "more fault"))
    if log_lines:
        yield Note(f"{name}: {counted(log_lines, 'log line')} between the records passed over")
