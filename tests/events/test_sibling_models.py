"""A model call that two libraries recorded side by side counts once."""

import pytest

from tests.support import events_of, model, request


def recorded_by(library, *spans):
    made = request(*spans)
    made["resourceSpans"][0]["scopeSpans"][0]["scope"] = {"name": library}
    return made


@pytest.mark.parametrize(
    ("library", "tokens", "at", "count"),
    [("client", (30, 7), 1, 1), ("framework", (30, 7), 1, 2), ("client", (30, 8), 1, 2), ("client", (30, 7), 9, 2)],
    ids=["the same call", "one library", "other counts", "later"],
)
def test_two_spans_are_one_call_if_they_overlap_with_equal_counts_from_two_libraries(library, tokens, at, count):
    first, second = model(tokens=(30, 7), at=0, lasts=5), model("go", tokens=tokens, at=at, lasts=3)
    events = events_of(recorded_by("framework", first), recorded_by(library, second))
    assert len(events.filter(kind="model")) == count
    assert events.filter(kind="message")["text"].to_list() == ["go"]


def test_parallel_calls_with_equal_counts_each_count_once():
    outer, inner = ([model(tokens=(30, 7), at=at, lasts=5) for _ in range(3)] for at in (0, 1))
    events = events_of(recorded_by("framework", *outer), recorded_by("client", *inner))
    assert events["input_tokens"].sum() == 90
