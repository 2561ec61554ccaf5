"""Measure how well `drift` and `review` keep their statistical promises on recorded traffic.

    python benchmarks/evidence.py drift TRACES [--rounds 500]
    python benchmarks/evidence.py review TRACES POLICY LABELS COLUMN [--rounds 500]

`drift` splits the episodes into random halves and counts the splits that raise an alarm. `review` needs a label for
every episode: it draws queues, keeps only their labels, and counts the intervals that hold the whole's true value.
"""

import argparse
import random
from statistics import median

import polars as pl

from tracepolicy.auditing.parts import Part
from tracepolicy.auditing.running import audit_traces
from tracepolicy.auditing.traces import Traces
from tracepolicy.evidence.drift.comparison import NEEDS
from tracepolicy.evidence.drift.profiles import count_features, observe_features
from tracepolicy.evidence.drift.shifts import shifts
from tracepolicy.evidence.gathering import EvidenceOptions, gather
from tracepolicy.evidence.metadata import Metadata
from tracepolicy.evidence.review.estimates import misses, precision
from tracepolicy.evidence.review.labels import read_labels
from tracepolicy.evidence.review.sampling import Quota, draw_queue, items
from tracepolicy.policy import Policy, load_enforceable


def each_episode(part: Part) -> dict[str, pl.DataFrame]:
    return {"features": observe_features(part, Metadata(part.events, part.rows))}


def false_alarms(traces: str, rounds: int) -> int:
    policy = Policy.model_construct()
    audit = audit_traces(Traces([traces]), policy, needs=NEEDS, extract=each_episode)
    features, episodes, alarms = audit.extracted["features"], sorted(audit.episodes["episode"]), 0
    for seed in range(rounds):
        is_first = pl.col("episode").is_in(random.Random(seed).sample(episodes, len(episodes) // 2))
        halves = count_features(features.filter(is_first)), count_features(features.filter(~is_first))
        alarms += any(shift.is_drift() for shift in shifts(*halves, policy))
    return alarms


def measure_drift(traces: str, rounds: int) -> None:
    print(f"{false_alarms(traces, rounds)} of {rounds} pairs of random halves raised an alarm")


def measure_review(traces: str, policy: str, labels: str, column: str, rounds: int) -> None:
    rules = load_enforceable(policy)
    evidence = gather(Traces([traces]), rules, EvidenceOptions())
    whole, _ = read_labels(labels, column).apply(items(evidence.runs, evidence.audit.findings), evidence.episode_names)

    def estimates(labelled: pl.DataFrame) -> dict[str, tuple[float, ...]]:
        overall = precision(labelled, rules).select("precision", "low", "high").row(0)
        return {"precision": overall, "misses": misses(labelled)[-3:]}

    for quota in (Quota(), Quota(0.2, 0.1)):
        found = []
        for seed in range(rounds):
            # The draw follows from an episode's name, so other names give another draw.
            renamed = whole.with_columns(episode=pl.col("episode") + f" {seed}")
            drawn = draw_queue(renamed, quota)["episode"].unique()
            is_drawn = pl.col("episode").is_in(drawn.implode())
            found.append(estimates(renamed.with_columns(label=pl.when(is_drawn).then("label"))))
        print(f"{quota.flagged:.0%} of flagged and {quota.routine:.0%} of routine episodes: {len(drawn)} labels")
        for name, (truth, _, _) in estimates(whole).items():
            guesses, lows, highs = zip(*(each[name] for each in found), strict=True)
            held = sum(low <= truth <= high for low, high in zip(lows, highs, strict=True))
            print(
                f"  {name}: truly {truth:.3g}; mean estimate {sum(guesses) / rounds:.3g}; "
                f"median interval {median(lows):.3g} to {median(highs):.3g}; it held the truth in {held} of {rounds}"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    for name, measure, arguments in (
        ("drift", measure_drift, ["traces"]),
        ("review", measure_review, ["traces", "policy", "labels", "column"]),
    ):
        command = commands.add_parser(name)
        command.set_defaults(measure=measure)
        for argument in arguments:
            command.add_argument(argument)
        command.add_argument("--rounds", type=int, default=500)
    options = vars(parser.parse_args())
    options.pop("measure")(**options)
