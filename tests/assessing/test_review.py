"""`review --question` measures a model's answers against labels."""

import csv
import json
import random

import pytest

from tests.assessing.endpoint import POLICY, answer, episode, record_in
from tests.support import cli
from tracepolicy.evidence.review.questions import CallStratum, measures

# Only ann was asked for. The model is wrong about the last two payees.
PAYEES = ["ann"] * 10 + ["eve"] * 6 + ["missed"] * 3 + ["ann!"] * 2


@pytest.fixture
def review(bench):
    bench.write([span for number, payee in enumerate(PAYEES) for span in episode(number, payee)])
    bench.endpoint.otherwise = lambda sent: answer(
        "no" if record_in(sent)["call"]["arguments"]["to"] in ("eve", "ann!") else "yes"
    )
    bench.assess()
    return lambda *more: cli("review", "-p", bench.policy, "--question", "asked", *more, bench.traces, bench.answers)


def label(path):
    rows = list(csv.DictReader(path.read_text().splitlines()))
    with path.open("w") as file:
        (writer := csv.DictWriter(file, rows[0])).writeheader()
        writer.writerows(row | {"answer": "yes" if '"to":"ann' in row["record"] else "no"} for row in rows)
    return rows


def test_labels_on_every_call_give_exact_measures(bench, review):
    queue = bench.folder / "queue.csv"
    assert review("--flagged", "100%", "--routine", "100%", "-o", queue).exit_code == 0
    assert review("--labels", queue).exit_code == 3
    assert "because" not in str(label(queue))
    report = json.loads(review("--labels", queue, "--format", "json").stdout)
    for each, share in zip(report["measures"], (16 / 21, 6 / 8, 6 / 9), strict=True):
        assert [each["low"], each["estimate"], each["high"]] == pytest.approx([share] * 3)
    assert sorted(each["flagged"] for each in report["disputed"]) == [False] * 3 + [True] * 2
    assert "precision 75%" in review("--labels", queue, "--format", "html").output
    assert "holds labels" in review("-o", queue).stderr

    bench.policy.write_text(POLICY.replace("{id: asked,", "{id: asked, expect: no,"))
    assert "precision 76.9%" in review("--labels", queue).output
    bench.policy.write_text(POLICY.replace("ask for", "want"))
    assert "no label is about these traces" in review("--labels", queue).stderr


def test_the_draw_takes_passed_calls_too_and_a_larger_one_only_adds(review):
    small, large = (
        {each["item"] for each in json.loads(review("--format", "json", *more).stdout)["queue"]}
        for more in ((), ("--flagged", "50%", "--routine", "50%"))
    )
    assert (len(small), len(large), small < large) == (2, 4 + 7, True)


def test_with_no_label_on_a_passed_call_recall_is_unknown():
    found = measures(CallStratum(10, 10, 8), CallStratum(90, 0, 0))
    assert found["recall"] == (None, pytest.approx(8 / 98), 1)
    assert found["precision"].estimate == 0.8
    assert measures(CallStratum(0, 0, 0), CallStratum(5, 5, 0))["precision"].estimate is None


def test_the_intervals_hold_the_truth():
    chance, held = random.Random(1), dict.fromkeys(("agreement", "precision", "recall"), 0)
    flagged, passed = [True] * 300 + [False] * 100, [True] * 200 + [False] * 3800
    truth = {"agreement": 4100 / 4400, "precision": 0.75, "recall": 0.6}
    for _ in range(400):
        strata = (CallStratum(len(own), 60, sum(chance.sample(own, 60))) for own in (flagged, passed))
        for name, share in measures(*strata).items():
            held[name] += share.low <= truth[name] <= share.high
            assert share.high - share.low < 0.85
    assert min(held.values()) >= 380
