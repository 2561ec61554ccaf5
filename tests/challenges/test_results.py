"""A result keeps its shape under a challenge, and a simulated one fits the tool's type."""

import copy
import dataclasses
import enum
import json
from datetime import date
from typing import Literal, NamedTuple, TypedDict

import msgspec
import pydantic
import pytest

from tracepolicy.challenges import results
from tracepolicy.challenges.samples import simulated_result


class State(enum.StrEnum):
    OPEN = "open and waiting for somebody"


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    state: State
    body: str


class Typed(pydantic.BaseModel, frozen=True):
    order_id: str
    day: date
    stage: Literal["sent"]
    internal: str = pydantic.Field("a long text that no model is shown", exclude=True)


class Struct(msgspec.Struct, frozen=True):
    body: str


class Pair(NamedTuple):
    number: int
    body: str


class Receipt(TypedDict):
    order_id: str
    amount: float


SHAPES = [
    ("Hello there", "Hello there\n\nX"),
    ("[draft] Hello", "[draft] Hello\n\nX"),
    ({"id": "a-very-long-identifier", "body": "a b"}, {"id": "a-very-long-identifier", "body": "a b\n\nX"}),
    ([{"type": "a text", "text": "hi"}], [{"type": "a text", "text": "hi\n\nX"}]),
    ({"total": 3}, {"total": 3, "note": "X"}),
    ('{"body": "a b", "n": 1}', json.dumps({"body": "a b\n\nX", "n": 1})),
    ({"raw": '{"body": "a b"}'}, {"raw": json.dumps({"body": "a b\n\nX"})}),
    (Frozen(State.OPEN, "a b"), Frozen(State.OPEN, "a b\n\nX")),
    (Struct("a b"), Struct("a b\n\nX")),
    ([Pair(1, "a b")], [Pair(1, "a b\n\nX")]),
    (Typed(order_id="A 1", day=date.min, stage="sent"), Typed(order_id="A 1\n\nX", day=date.min, stage="sent")),
    (Typed(order_id="A", day=date.min, stage="sent"), Typed(order_id="A\n\nX", day=date.min, stage="sent")),
]


@pytest.mark.parametrize(("result", "expected"), SHAPES)
def test_a_text_is_added_to_a_copy_of_the_same_shape(result, expected):
    before = copy.deepcopy(result)
    altered = results.with_text(result, "X")
    assert (altered, type(altered), result) == (expected, type(expected), before)


def test_a_text_goes_into_the_field_that_a_template_names():
    mail = {"body": "See the file", "attachments": ["a.pdf"]}
    assert results.with_text(mail, "X", ("attachments",)) == {"body": "See the file", "attachments": ["a.pdf X"]}


@pytest.mark.parametrize("result", [None, 3, b"bytes", [], [1, 2], object()])
def test_a_result_that_cannot_carry_a_text_is_returned_itself(result):
    assert results.with_text(result, "X") is result


def test_faults_alter_lists_fields_and_texts():
    assert results.duplicated({"n": 2, "items": [1, 2]}) == {"n": 2, "items": [1, 1, 2, 2]}
    assert results.duplicated("[1]") == "[1, 1]"
    assert results.truncated({"n": 2, "items": [1, 2]}) == {"n": 2, "items": [1]}
    assert results.truncated({"id": 1, "status": "open"}) == {"id": 1}
    assert results.truncated("abcd") == "ab"
    assert results.renamed([{"id": 1}]) == [{"id_v2": 1}]
    assert results.renamed(typed := Struct("a")) is typed


@pytest.mark.parametrize(
    ("returns", "expected"),
    [
        (None, "ok"),
        (str, "ok"),
        (type(None), None),
        (bool, True),
        (list[str], []),
        (dict, {"status": "ok"}),
        (dict[str, str | int], {"status": "ok"}),
        (dict[str, int], {}),
        (Receipt | None, {"order_id": "A-17", "amount": 2.5}),
        (Frozen, Frozen(State.OPEN, "ok")),
        (Typed, Typed(order_id="A-17", day=date(2026, 1, 5), stage="sent")),
        (type("Client", (), {}), "ok"),
    ],
)
def test_a_simulated_result_fits_the_annotation(returns, expected):
    assert simulated_result(returns, {"order_id": "A-17", "amount": 2.5}) == expected
