"""The parts of a request hold the same records as the whole, and values are counted without parsing."""

import json

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.encodings import protobuf
from tests.support import request, span, span_rows
from tracepolicy.spans import json_values, reader, splitting
from tracepolicy.spans.json_pieces import document_pieces
from tracepolicy.spans.pieces import ProtoPiece


@pytest.mark.parametrize("limit", [1, 700, 3000])
@pytest.mark.parametrize("is_json", [False, True])
def test_the_parts_have_the_rows_of_the_whole(monkeypatch, is_json, limit):
    monkeypatch.setattr(splitting, "SMALL_WEIGHT", limit)
    resources = [request(*(span(trace=n) for _ in range(12)), resource={"n": n})["resourceSpans"][0] for n in (1, 2)]
    resources[0]["scopeSpans"] += [{"scope": {"name": "other"}, "spans": [span(attributes={"long": "x" * 4000})]}, {}]
    whole = {"resourceSpans": resources}
    if is_json:
        parts = list(splitting.split_json(json.dumps(whole, indent=1).encode(), 1000))
        pieces = [piece for part in parts for piece in document_pieces(part, "test", 1)]
    else:
        parts = list(splitting.split_protobuf("span", protobuf(whole), 1000))
        pieces = [ProtoPiece("span", part, "test") for part in parts]
    assert len(parts) > 2
    assert pl.concat(batch.rows for batch in reader.decode(pieces)).equals(span_rows(whole))


def test_a_damaged_request_is_left_whole_for_the_decoder(monkeypatch):
    monkeypatch.setattr(splitting, "SMALL_WEIGHT", 1)
    cut, cut_json = protobuf(request(span(), span()))[:-3], json.dumps(request(span())).encode()[:-3]
    assert list(splitting.split_protobuf("span", cut, 1000)) == [cut]
    assert list(splitting.split_json(cut_json, 1000)) == [cut_json]


def items_in(value):
    inside = list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else None
    return 0 if inside is None else max(1, len(inside)) + sum(map(items_in, inside))


TEXTS = st.text('"\\,{}[]\na', max_size=6)


@settings(max_examples=60, deadline=None)
@given(st.recursive(TEXTS, lambda each: st.lists(each) | st.dictionaries(TEXTS, each), max_leaves=8), st.integers(1, 9))
def test_values_are_counted_whatever_the_strings_hold_and_wherever_a_block_ends(value, block):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_values, "_BLOCK", block)
        assert json_values.count_values(json.dumps(value).encode())[0] == items_in(value)
