"""This module reads the texts that `forbid_flow` looks for a call's values in: results, and what the user said."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from tracepolicy.engine.verbs.flow_words import WantedValues, may_have
from tracepolicy.model.content import before_the_cut, canonical, from_python
from tracepolicy.model.tokens import CONTEXT_TOKEN
from tracepolicy.scan.confirmation import confirms
from tracepolicy.sql.database import Workspace
from tracepolicy.sql.frames import first_known, is_known
from tracepolicy.sql.rows import Numbers, Rows
from tracepolicy.sql.selectors import Selection
from tracepolicy.sql.texts import QUOTED_MASK, matching_texts
from tracepolicy.sql.truth import FALSE, TRUE, as_truth
from tracepolicy.support import cutoffs

# Canonical JSON has few escapes, and each stands for a character that ends a word.
_ESCAPE = re.compile(r"\\(?:u00[0-9a-f]{2}|.)")


class FlowText(NamedTuple):
    """One text of an episode. They sort in the order of time."""

    end_ns: int
    seq: int
    episode_no: int
    is_sure: bool  # it surely is a source, or the user's word
    text: str


class Holders:
    """For each episode and value, the texts of one side that hold it, or may.

    Only the two earliest are kept, since the first may be the call itself. The value None stands for any.
    """

    def __init__(self) -> None:
        self._earliest: defaultdict[tuple[int, str | None, bool], list[tuple[int, int]]] = defaultdict(list)

    def add(self, episode_no: int, value: str | None, end_ns: int, seq: int, *, is_sure: bool = False) -> None:
        earliest = self._earliest[episode_no, value, is_sure]
        earliest[:] = sorted([*earliest, (end_ns, seq)])[:2]

    def add_for_any_value(self, rows: Rows) -> None:
        """Add texts that may hold anything."""
        if len(rows):
            columns = np.array([rows.numbers(name) for name in ("seq", "end_ns", "episode_no")])
            columns = columns[:, np.lexsort(columns)]
            is_early = np.concatenate([[True, True], columns[2, 2:] != columns[2, :-2]])[: len(rows)]
            for seq, end_ns, episode_no in columns[:, is_early].T.tolist():
                self.add(episode_no, None, end_ns, seq)

    def read(self, texts: Iterator[FlowText], wanted: Mapping[int, WantedValues], *, is_source: bool) -> None:
        for end_ns, seq, episode_no, is_sure, text in texts:
            for value in wanted[episode_no].held_by(text, is_source=is_source):
                self.add(episode_no, value, end_ns, seq, is_sure=is_sure)

    def before(self, episode_no: int, value: str | None, start_ns: int, own_seq: int) -> tuple[int | None, bool]:
        """Return the first text before a call that holds the value, and true; or else the first that may, and false."""
        for is_sure, values in ((True, [value]), (False, [value, None])):
            kept = (each for value in values for each in self._earliest.get((episode_no, value, is_sure), ()))
            if seqs := [seq for end_ns, seq in kept if end_ns <= start_ns and seq != own_seq]:
                return min(seqs), is_sure
        return None, False


def in_results(
    space: Workspace, sources: Selection, wanted: Mapping[int, WantedValues], *, tokens_hide: bool
) -> Holders:
    """Find the values in the results of the sources.

    `tokens_hide` is for values of any kind: a password that became a token here may stand bare in a later call.
    """
    holders, rows = Holders(), sources.rows
    hiding = f"{QUOTED_MASK}|{CONTEXT_TOKEN}" if tokens_hide else QUOTED_MASK
    is_whole = space.shared((hiding, rows.at.tobytes()), lambda: matching_texts(rows["result"], hiding) == FALSE)
    if (texts := rows["text"]).null_count() < len(rows):  # a source may be a message
        is_whole = is_whole | _are_whole(texts, tokens_hide)
    holders.add_for_any_value(rows.only(~is_whole))
    likely = sources.narrowed(_may_hold(first_known(rows["result"], texts), wanted))
    holders.read(results(likely), wanted, is_source=True)
    return holders


def _are_whole(messages: pl.Series, tokens_hide: bool) -> Numbers:
    return matching_texts(messages, CONTEXT_TOKEN) == FALSE if tokens_hide else is_known(messages).to_numpy()


def in_messages(messages: Rows, wanted: Mapping[int, WantedValues], *, tokens_hide: bool, confirmed: bool) -> Holders:
    """Find the values in what the user wrote. With `confirmed`, that includes what they agreed to, or may have."""
    holders, texts = Holders(), messages["text"]
    holders.add_for_any_value(messages.only(~_are_whole(texts, tokens_hide)))
    holders.read(said(messages.only(_may_hold(texts, wanted) != FALSE)), wanted, is_source=False)
    if confirmed:
        answers = messages.only(_may_hold(messages["shown"], wanted) != FALSE)
        for end_ns, seq, episode_no, certain, text, shown in _rows(answers, "certain", "text", "shown"):
            held = [None] if shown is None else wanted[episode_no].held_by(shown, is_source=False)
            if held and text is not None and (agrees := confirms(text, shown)) is not False:
                for value in held:
                    holders.add(episode_no, value, end_ns, seq, is_sure=bool(certain and agrees and value))
    return holders


def results(sources: Selection) -> Iterator[FlowText]:
    """Yield what can be read of each source's result, without its escapes."""
    rows = zip(_rows(sources.rows, "text", "result", "result_text"), (sources.truth == TRUE).tolist(), strict=True)
    for (end_ns, seq, episode_no, message, result, cut), is_sure in rows:
        if message is not None:
            yield FlowText(end_ns, seq, episode_no, is_sure, message)
        elif text := result or (cut and canonical(from_python(before_the_cut(cut, last_string=True)))):
            plain = _ESCAPE.sub(" ", text.replace(r"\\_", "_")) if "\\" in text else text
            yield FlowText(end_ns, seq, episode_no, is_sure, plain)


def said(messages: Rows) -> Iterator[FlowText]:
    return (FlowText(*row) for row in _rows(messages, "certain", "text") if row[-1] is not None)


def _rows(rows: Rows, *names: str) -> Iterator[tuple[Any, ...]]:
    return rows.frame(("end_ns", "seq", "episode_no", *names)).iter_rows()


def _may_hold(texts: pl.Series, wanted: Mapping[int, WantedValues]) -> Numbers:
    """Return a truth that is false for the texts which a quick search shows to hold no value."""
    words = {word for each in wanted.values() for word in each.rarest_words}
    if not words:
        return np.full(len(texts), FALSE)
    if len(texts) <= cutoffs.TEXTS_TO_READ_SINGLY:
        return np.full(len(texts), TRUE)
    return np.where(as_truth(may_have(texts, words)) == FALSE, FALSE, TRUE)
