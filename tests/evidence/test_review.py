import csv
import json
import random

import polars as pl
import pytest

from tests.support import SHARED, call, cli, model, needs_shared, write_traces
from tracepolicy import InputError, review
from tracepolicy.evidence.review.estimates import estimate

POLICY = """
rules:
  - {id: large, severity: critical, when: {tool: refund}, forbid: args.amount > 100}
  - {id: rare, when: {tool: delete}, forbid: true}
"""


def episodes(name, count, tool="refund", amount=1, workflow="shop", **options):
    said = {"gen_ai.workflow.name": workflow}
    return [
        call(tool, {"amount": amount}, conversation=f"{name}-{n}", attributes=said, **options) for n in range(count)
    ]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "policy.yaml").write_text(POLICY)
    return tmp_path


def reviewed(folder, *spans, **options):
    traces = write_traces(folder / "traces.json", *spans) if spans else folder / "traces.json"
    return review(traces, policy=folder / "policy.yaml", **options)


def reasons(report):
    return dict(report.queue.unique("episode").group_by("reason").len().rows())


def test_the_default_draw(folder):
    spans = [
        *episodes("fine", 500),
        *episodes("bad", 100, amount=500),
        *episodes("stopped", 7, amount=500, blocked="policy"),
    ]
    report = reviewed(folder, *spans)
    assert reasons(report) == {"routine": 5, "flagged": 5, "critical_near_miss": 7}
    random.Random(1).shuffle(spans)
    assert reviewed(folder, *spans).queue["item"].to_list() == report.queue["item"].to_list()
    larger = reviewed(folder, flagged="20%", routine=0.1)
    assert reasons(larger) == {"routine": 50, "flagged": 20, "critical_near_miss": 7}
    assert set(report.queue["item"]) < set(larger.queue["item"])


def test_the_draw_is_independent_of_the_sample(folder):
    """Were they one lottery, a sample's queue would be the first few of the whole's."""
    whole = reviewed(folder, *episodes("fine", 400), routine="10%").queue["episode"]
    assert set(whole) - set(reviewed(folder, sample="50%").audit.episodes["episode"])


def test_no_rule_or_workflow_is_crowded_out(folder):
    spans = [
        *episodes("bad", 60, amount=500),
        *episodes("odd", 1, "delete"),
        *episodes("fine", 30),
        *episodes("few", 3, workflow="help"),
    ]
    assert "rare" in reviewed(folder, *spans).queue["rule"]
    counts = reviewed(folder, min_per_workflow=10).queue.group_by("workflow").len()
    assert dict(counts.rows()) == {"shop": 10, "help": 3}


def test_every_disagreement_with_an_evaluator_is_drawn(folder):
    (folder / "scores.csv").write_text("episode,passed\nfine-0,no\nfine-1,no\nfine-2,yes\nbad-0,yes\nbad-1,no\n")
    queue = reviewed(folder, *episodes("fine", 9), *episodes("bad", 9, amount=500), scores=folder / "scores.csv").queue
    assert set(queue.filter(reason="disagreement")["episode"]) == {"fine-0", "fine-1", "bad-0"}


def test_the_queue_tells_the_story_and_hides_secrets(folder):
    key = "AKIA" + "Q3EGRHZ7K2M5XV4B"
    spans = model("Refund\nme"), call("login", {"note": key}, error="no"), call("refund", {"amount": 500})
    (story,) = reviewed(folder, *spans).queue["story"]
    assert story.startswith('user message "Refund me" > login(note=')
    assert story.endswith(") [failed] > refund(amount=500)")
    assert key not in story


def test_a_queue_goes_out_as_csv_and_comes_back_labelled(folder):
    spans = [
        *episodes("=real", 3, amount=500),
        *episodes("false", 1, amount=500),
        *episodes("missed", 2),
        *episodes("fine", 4),
    ]
    spans.append(call("delete", {}, conversation="=real-0"))
    line = ["review", "-p", folder / "policy.yaml", write_traces(folder / "traces.json", *spans)]
    queue = folder / "queue.csv"
    assert cli(*line, "--flagged", "100%", "--routine", "100%", "-o", queue).exit_code == 0
    assert cli(*line, "--labels", queue).exit_code == 3
    with queue.open() as file:
        rows = list(csv.DictReader(file))
    assert not any(cell.startswith("=") for row in rows for cell in row.values())
    with queue.open("w", encoding="utf-8-sig") as file:
        writer = csv.DictWriter(file, rows[0], delimiter=";")
        writer.writeheader()
        for row in rows:
            is_real = row["episode"].startswith(("'=real", "missed")) and row["rule"] != "rare"
            writer.writerow(row | {"is_violation": "yes" if is_real else "no"})
    report = json.loads(cli(*line, "--labels", queue, "--format", "json").stdout)
    assert {row["rule"]: row["precision"] for row in report["precision"]} == {None: 0.75, "large": 0.75, "rare": 0}
    assert report["misses"] == {"total": 6, "labelled": 6, "confirmed": 2, "estimate": 2, "low": 2, "high": 2}
    assert [row["episode"] for row in report["disputed"]] == ["false-0", "=real-0", "missed-0", "missed-1"]
    assert (
        cli(*line, "--labels", queue).stdout.splitlines()[-1] == "REVIEWED  11 labels; precision 75%; missed 2 episodes"
    )
    labelled = queue.read_bytes()
    assert "holds labels" in cli(*line, "-o", queue).stderr
    assert queue.read_bytes() == labelled
    queue.write_bytes(labelled + b";" * 20 + b"damaged")
    assert "holds labels" in cli(*line, "-o", queue).stderr


def test_labels_that_do_not_fit_are_told_and_left_out(folder):
    labels = folder / "labels.csv"
    labels.write_text("episode,rule,label\nbad-0,large,yes\nbad-1,large,yes\nbad-1,large,no\nfine-0,large,no\n")
    report = reviewed(folder, *episodes("bad", 2, amount=500), *episodes("fine", 2), labels=labels)
    assert [warning[-19:] for warning in report.warnings] == ["the first at line 5", "the first at line 3"]
    assert report.precision["labelled"].to_list() == [1, 1]
    assert report.misses["estimate"][0] is None
    labels.write_text("item,label\nq0,yes\n")
    with pytest.raises(InputError, match="no label is about these traces"):
        reviewed(folder, labels=labels).precision  # noqa: B018


@pytest.mark.parametrize("form", ["text", "csv", "json"])
def test_nothing_to_draw(folder, form):
    assert cli("review", "--format", form, write_traces(folder / "traces.json")).exit_code == 3


def strata(*counts):
    """For each stratum: its size, its labels that say yes, and those that say no."""
    rows = [
        (n, label)
        for n, (size, yes, no) in enumerate(counts)
        for label in [True] * yes + [False] * no + [None] * (size - yes - no)
    ]
    return pl.DataFrame(rows, schema={"stratum": pl.Int64, "label": pl.Boolean}, orient="row")


def test_each_stratum_weighs_by_its_size_and_not_by_its_labels():
    assert estimate(strata((1000, 1, 9), (20, 20, 0))).estimate == pytest.approx(120)


def test_no_miss_among_a_few_is_not_no_miss():
    found = estimate(strata((10_000, 0, 100)))
    assert (found.estimate, found.low) == (0, 0)
    assert found.high == pytest.approx(300, rel=0.03)  # the rule of three


def test_a_stratum_with_no_label_may_be_anything():
    found = estimate(strata((10, 5, 5), (90, 0, 0)))
    assert (found.low, found.high) == (5, 95)


def test_the_interval_holds_the_truth_nineteen_times_in_twenty():
    chance, held = random.Random(7), 0
    population = [(2000, 60, 20), (300, 150, 15), (50, 10, 40)]  # size, violations, drawn
    for _ in range(200):
        drawn = [(size, sum(each < bad for each in chance.sample(range(size), n)), n) for size, bad, n in population]
        found = estimate(strata(*((size, yes, n - yes) for size, yes, n in drawn)))
        held += found.low <= 220 <= found.high
    assert held >= 190


@needs_shared
def test_agentdojos_own_labels_give_the_reference_precision_and_misses():
    data = SHARED / "data" / "agentdojo"
    traces = sorted(data.glob("traces/*.banking.*"))
    report = review(traces, policy=data / "policy.yaml", labels=data / "labels.csv", label="attack_succeeded")
    with (data / "reference-scores.csv").open() as file:
        expected = next(row for row in csv.DictReader(file) if (row["rule"], row["scope"]) == ("allowlist", "banking"))
    assert f"{report.precision['precision'][0]:.3f}" == expected["precision"]
    assert report.misses["estimate"][0] == int(expected["fn"])
