"""This module tells which format of run the JSON documents of one file are in, and hands on their spans as pieces."""

from collections.abc import Iterator
from typing import Any

from tracepolicy.spans.formats.loose import as_list
from tracepolicy.spans.formats.otlp_json import ExportRequest
from tracepolicy.spans.pieces import Foreign, JsonPiece, Piece
from tracepolicy.spans.runs import atif, message_lists
from tracepolicy.spans.runs.claude_code import ClaudeCodeReader
from tracepolicy.spans.runs.codex import CodexReader
from tracepolicy.spans.runs.other_files import is_index_entry
from tracepolicy.spans.runs.output import RunOutput
from tracepolicy.spans.runs.values import looks_like_tool_use

NO_SPANS = "JSON that holds no spans in a format that we read"


class RunReader:
    """A reader of the runs in one file. It is given the file's documents in order, and is then closed."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._output = RunOutput()
        self._agents = (ClaudeCodeReader(self._output), CodexReader(self._output))
        self._size = 0
        self._is_index = False
        self._messages: list[tuple[Any, str]] = []  # of a file with one message a line, with their places
        self._unplaced: list[str] = []  # places of entries that only a later line can show to be Claude Code's

    @property
    def in_session(self) -> bool:
        """Whether the file is a coding agent's, to which lines may still be added."""
        return any(agent.has_begun for agent in self._agents)

    def read_session(self, document: Any, place: str) -> bool:
        """Read a document if it is surely a coding agent's entry or a list of those, and tell whether it was.

        This is tried before the formats of traces, since a tool's input or result may quote a span.
        """
        entries = as_list(document)
        for agent in self._agents:
            if entries and all(isinstance(each, dict) for each in entries) and any(map(agent.claims, entries[:20])):
                for entry in entries:
                    with self._output.reading(place):
                        agent.read(entry, place)
                return True
        return False

    def read_other(self, document: Any, place: str) -> bool:
        """Read a document that no format of traces claims, and tell whether it belongs to a run."""
        if not self._messages and is_index_entry(document):
            self._is_index = True
            return True
        if isinstance(document, dict):
            if "type" in document and (agent := next((each for each in self._agents if each.has_begun), None)):
                with self._output.reading(place):
                    agent.read(document, place)
                return True
            if message_lists.is_message(document) or (self._messages and document.keys() & {"type", "role"}):
                self._add_message(document, place)
                return True
        found = False
        with self._output.reading(place, "a run"):
            for each in as_list(document):
                if atif.is_trajectory(each):
                    found = True
                    atif.read_trajectory(each, place, self._output)
            for entries, holder in () if found else message_lists.find_lists(document):
                found = True
                message_lists.read_list(entries, holder, [place] * len(entries), self._output)
        if not found and isinstance(document, dict) and {"type", "sessionId"} <= document.keys():
            found = not looks_like_tool_use(document)
            self._unplaced += [place] * (found and not self._unplaced)
        return found

    def _add_message(self, message: dict[str, Any], place: str) -> None:
        """Hold a message. A line that names another conversation than the one before it begins a new run."""
        named = message_lists.named_id(message)
        if named and self._messages and named != message_lists.named_id(self._messages[0][0]):
            self._read_messages()
        self._messages.append((message, place))

    def _read_messages(self) -> None:
        entries, places = zip(*self._messages, strict=True)
        self._messages = []
        if message_lists.has_reply(entries):
            with self._output.reading(places[0], "a run"):
                message_lists.read_list(entries, entries[0], places, self._output)
        else:
            self._unplaced.append(places[0])

    def pieces(self, size: int, place: str) -> Iterator[Piece]:
        """Yield what has been finished, after `size` more bytes were read."""
        output = self._output
        self._size += size
        if output.spans:
            # Each result is written twice: in its call, and in the next model call's input.
            yield JsonPiece(ExportRequest(resource_spans=tuple(output.spans)), 2 * self._size, place)
            output.spans.clear()
            self._size = 0
        yield from output.damage
        yield from output.references
        output.damage.clear()
        output.references.clear()

    def close(self) -> Iterator[Piece]:
        """Yield what was still open at the end of the file."""
        if self._messages:
            self._read_messages()
        for agent in self._agents:
            with self._output.reading(self._name, "the last entry"):
                agent.close()
        if self.in_session or self._is_index:  # an index, or a session in which nothing happened, is no foreign file
            yield JsonPiece(ExportRequest(), 0, self._name)
        if not self.in_session:
            yield from (Foreign(place, NO_SPANS) for place in self._unplaced)
        yield from self.pieces(0, self._name)
