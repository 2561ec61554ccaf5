"""This module sets aside the turns of a model's input that come before the assistant's last one.

Each model call repeats its whole history, which makes up most of a trace, and nearly every pass reads only the end of
it. So an audit cuts each input as it is decoded. A digest takes the place of the old turns, so that equal inputs stay
equal. The old turns stay on their span under other keys, and share their memory with the inputs that repeat them.
`OldTurns` puts them back for a pass that needs them, so nothing is lost.
"""

import re
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import msgspec
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from tracepolicy.events.records import Records
from tracepolicy.events.transcripts.turns import ROLES
from tracepolicy.events.tree import Rows, mask_of
from tracepolicy.spans.table import attribute_lists
from tracepolicy.sql import ipc

# The attributes that hold a model's input as a JSON list. Some hold a tool's arguments on other spans, so they come
# with the attribute that marks a model call, and its values.
_LISTS: dict[str, tuple[str, tuple[str, ...]] | None] = {
    "gen_ai.input.messages": ("gen_ai.operation.name", ("chat", "generate_content", "text_completion")),
    "langfuse.observation.input": ("langfuse.observation.type", ("generation",)),
    "ai.prompt.messages": None,
}
_FLATTENED = ("llm.input_messages.", "gen_ai.prompt.")
_OLD, _DIGEST = "~", "~old turns"  # the first replaces the first letter of a key
_IN_LIST, _IN_FLATTENED = f'[{{"{_DIGEST}":"', f'{{"flattened":[{{"key":"0.{_DIGEST}","value":"'
_DIGITS = 16
_USERS = "|".join(name for name, role in ROLES.items() if role == "user")
_MAY_BE_USER = rf'(?i:{_USERS})[".]|\\u00[4-7]'  # the second is an escaped letter
_SHORTEST = 256  # bytes of old turns in a list; fewer are not worth setting aside
_VIEWS = pl.CompatLevel.newest()


class _Message(msgspec.Struct, gc=False):
    """The keys by which `turns.py` tells what an item of a list is."""

    role: Any = None
    event: msgspec.Raw = msgspec.Raw()
    flattened: msgspec.Raw = msgspec.Raw()


_decode_items = msgspec.json.Decoder(list[msgspec.Raw]).decode
_decode_message = msgspec.json.Decoder(_Message).decode


class _Added(NamedTuple):
    """New attributes that have one key."""

    key: str
    owners: Rows
    values: pl.Series


class _Attributes:
    """The attributes of some rows as flat columns, while they are being changed."""

    def __init__(self, lists: pl.Series) -> None:
        flat = pc.list_flatten(pa.chunked_array(lists))
        keys = pc.struct_field(flat, "key").dictionary_encode().combine_chunks()
        self.rows, self.names = len(lists), keys.dictionary.to_pylist()
        self._lists, self._flat = lists, flat
        self.codes = keys.indices.to_numpy().copy()
        self.is_kept = np.ones(len(self.codes), bool)
        self.added: list[_Added] = []

    @cached_property
    def owners(self) -> Rows:
        return np.repeat(np.arange(self.rows), self._lists.list.len().to_numpy())

    @cached_property
    def values(self) -> pl.Series:
        return pl.Series(pc.struct_field(self._flat, "value")).rechunk()

    def code(self, key: str) -> int:
        if key not in self.names:
            self.names.append(key)
        return int(self.names.index(key))

    def places_of(self, key: str) -> Rows:
        return np.flatnonzero(self.codes == self.code(key))

    def as_lists(self) -> pl.Series:
        """Return the column, which has each distinct value once, and nothing of the decoder's buffers."""
        kept, added = np.flatnonzero(self.is_kept), self.added
        distinct = self.values.gather(kept).to_arrow(compat_level=_VIEWS).dictionary_encode()
        values = pl.Series(distinct.dictionary).gather(pl.Series(distinct.indices))
        owners = np.concatenate([*(each.owners for each in added), self.owners[kept]])
        codes = np.concatenate([*(np.full(len(each.owners), self.code(each.key)) for each in added), self.codes[kept]])
        was_json = mask_of(pl.Series(pc.struct_field(self._flat, "is_json")))[kept]
        is_json = np.concatenate([np.zeros(len(owners) - len(kept), bool), was_json])
        order = np.argsort(owners, kind="stable")
        return attribute_lists(
            np.append(0, np.bincount(owners, minlength=self.rows).cumsum()),
            pl.Series(self.names).gather(codes[order]).to_arrow(compat_level=_VIEWS),
            pl.concat([*(each.values for each in added), values]).rechunk().gather(order).to_arrow(compat_level=_VIEWS),
            pa.array(is_json[order]),
        )


def with_old_turns_aside(rows: pl.DataFrame) -> pl.DataFrame:
    """Return rows of the span table with their inputs cut. Digests are comparable only within one process."""
    if not rows["attributes"].list.len().sum():
        return rows
    attributes = _Attributes(rows["attributes"])
    for key in [key for key in _LISTS if key in attributes.names]:
        _cut_lists(attributes, key)
    for prefix in _FLATTENED:
        _cut_flattened(attributes, prefix)
    if not attributes.added:
        return rows
    # Any column that points into the decoder's buffers would keep all of them in memory.
    others = ipc.unpack(ipc.pack(rows.drop("attributes")))
    return others.with_columns(attributes=attributes.as_lists()).select(rows.columns)


def _cut_lists(attributes: _Attributes, key: str) -> None:
    places = attributes.places_of(key)
    places = places[np.bincount(attributes.owners[places])[attributes.owners[places]] == 1]
    if mark := _LISTS[key]:
        marks = attributes.places_of(mark[0])
        marks = marks[mask_of(attributes.values.gather(marks).is_in(mark[1]))]
        places = places[np.isin(attributes.owners[places], attributes.owners[marks])]
    texts = attributes.values.gather(places).cast(pl.Binary).to_list()
    cuts = list(map(_last_assistant, texts))
    if not len(places := places[np.array(cuts, int) >= _SHORTEST]):
        return
    olds, news = zip(
        *((text[:cut], text[cut:]) for text, cut in zip(texts, cuts, strict=True) if cut >= _SHORTEST), strict=True
    )
    shared = _sharing_prefixes(olds)
    digests = [b"%016x" % each for each in shared.hash(hash(key) % 2**64).to_list()]
    start, owners = _IN_LIST.encode(), attributes.owners[places]
    inputs = [b'%b%b"},%b' % (start, digest, new) for digest, new in zip(digests, news, strict=True)]
    attributes.is_kept[places] = False
    attributes.added += [
        _Added(key, owners, pl.Series(inputs).cast(pl.String)),
        _Added(_OLD + key[1:], owners, shared),
        _Added(f"{_DIGEST} {key}", owners, pl.Series(digests).cast(pl.String)),
    ]


def _last_assistant(text: bytes | None) -> int:
    """Return where the assistant's last message begins in a sound JSON list, or 0 if a later item has no role."""
    if not text or len(text) < _SHORTEST:
        return 0
    end = len(text)
    try:
        for item in reversed(_decode_items(text)):
            message = _decode_message(item)
            if message.role is None or message.event or message.flattened:
                break
            if message.role == "assistant":
                return text.rindex(memoryview(item), 0, end)
            end -= len(item)
    except (ValueError, RecursionError):
        pass
    return 0


def _sharing_prefixes(texts: Sequence[bytes]) -> pl.Series:
    """Return texts of over 12 bytes as a column, in which one that begins another points into that one."""
    longest: list[bytes] = []
    within = [0] * len(texts)
    for at in sorted(range(len(texts)), key=texts.__getitem__, reverse=True):
        if not longest or not longest[-1].startswith(texts[at]):
            longest.append(texts[at])
        within[at] = len(longest) - 1
    # Arrow's view of a text is four numbers: its length, its first bytes, its buffer, and its offset in that.
    views = np.zeros((len(texts), 4), np.int32)
    views[:, 0] = list(map(len, texts))
    views[:, 1] = np.frombuffer(b"".join(text[:4] for text in texts), np.int32)
    views[:, 3] = np.array([0, *accumulate(map(len, longest))])[within]
    buffers = [None, pa.py_buffer(views), pa.py_buffer(b"".join(longest))]
    return pl.Series(pa.Array.from_buffers(pa.string_view(), len(texts), buffers))


def _cut_flattened(attributes: _Attributes, prefix: str) -> None:
    pattern = re.compile(rf"{re.escape(prefix)}([0-9]{{1,9}})\.(?:message\.)?(?:(role)|(.*(?:content|text))|.*)")
    keys = list(map(pattern.fullmatch, attributes.names))
    if not any(keys):
        return
    turn = np.array([int(key[1]) if key else -1 for key in keys])[attributes.codes]
    is_role, is_text = (np.array([bool(key and key[at]) for key in keys])[attributes.codes] for at in (2, 3))
    owners, roles = attributes.owners, np.flatnonzero(is_role)
    assistants = roles[mask_of(attributes.values.gather(roles) == "assistant")]
    last, end = np.zeros((2, attributes.rows), int)
    np.maximum.at(last, owners[assistants], turn[assistants])
    np.maximum.at(end, owners, turn)
    later_roles = np.bincount(owners[roles[turn[roles] > last[owners[roles]]]], minlength=attributes.rows)
    is_old = (turn >= 0) & (turn < np.where(later_roles == end - last, last, 0)[owners])
    # Where the texts were moved to a log record, `moved_content.py` needs every role to put them back.
    has_text = np.bincount(owners[is_old & is_text], minlength=attributes.rows) > 0
    if not len(old := np.flatnonzero(is_old & has_text[owners])):
        return
    of_keys = np.array([hash(name) for name in attributes.names]).view(np.uint64) | np.uint64(1)
    sums = np.zeros(attributes.rows, np.uint64)
    of_values = attributes.values.gather(old).hash(hash(prefix) % 2**64).to_numpy()
    np.add.at(sums, owners[old], of_values * of_keys[attributes.codes[old]])
    digests = pl.Series([f"{each:016x}" for each in sums[has_text].tolist()])
    attributes.added.append(_Added(f"{prefix}0.{_DIGEST}", np.flatnonzero(has_text), digests))
    attributes.codes[old] += len(attributes.names)
    attributes.names += [_OLD + name[1:] for name in attributes.names]


def is_cut(text: str | None) -> bool:
    """Tell whether the old turns of an input were set aside."""
    return text is not None and text.startswith((_IN_LIST, _IN_FLATTENED))


def lack_a_user(inputs: pl.Series) -> pl.Series:
    """Tell which inputs surely have no new turn of the user's. Each message of one that was cut names its role."""
    is_sure = inputs.str.starts_with(_IN_LIST) | inputs.str.starts_with(_IN_FLATTENED)
    return is_sure & ~inputs.str.contains(_MAY_BE_USER) if is_sure.any() else is_sure


class OldTurns:
    """The turns that were set aside in some records. It is false if there are none."""

    def __init__(self, records: Records) -> None:
        self._records = records
        keys = {name: f"{_DIGEST} {name}" for name in _LISTS} | {name: f"{name}0.{_DIGEST}" for name in _FLATTENED}
        self._digest_keys = {name: key for name, key in keys.items() if key in records.keys}

    def __bool__(self) -> bool:
        return bool(self._digest_keys)

    def whole(self, text: str | None) -> str | None:
        """Return an input as it was before it was cut."""
        if not self or text is None or not is_cut(text):
            return text
        head, _, latest = text.partition('"},')
        column, row = self._places.get(head[-_DIGITS:], (None, 0))
        if column is None or (old := column[row]) is None:
            return text
        return f"{old}{latest}" if text.startswith(_IN_LIST) else f"{old.removesuffix(']}')},{latest}"

    @cached_property
    def _places(self) -> dict[str, tuple[pl.Series | None, int]]:
        """The column and the row that have the turns of each digest."""
        places: dict[str, tuple[pl.Series | None, int]] = {}
        for name, key in self._digest_keys.items():
            find = self._records.attribute if name in _LISTS else self._records.flattened
            column = find(_OLD + name[1:])
            places |= {digest: (column, row) for row, _, digest in self._records.entries([key]).iter_rows()}
        return places
