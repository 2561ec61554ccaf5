"""Compare the engine with the reference on generated policies and episodes.

python -m tests.reference.compare --episodes 100000
"""

import argparse
import json
import sys
from collections import Counter

import hypothesis

from tests.reference import episodes, evaluator
from tests.reference.policies import FIXED, VERBS, policies
from tests.support import EPOCH, SECOND, report_of, request

EPISODES_PER_POLICY = 100
RULES_PER_POLICY = 4


def by_engine(policy, deliveries):
    services = {service for service, _ in deliveries}
    requests = [
        request(*(span for service, span in deliveries if service == name), resource={"service.name": name})
        for name in sorted(services)
    ]
    report = report_of(json.dumps(policy), *requests)
    assert not report.errors, f"{report.errors} in {policy}"
    return report.findings.select("rule", "span_id", "verdict").rows()


def differences(policy, deliveries):
    """Return the findings that only the engine has, and those that only the reference has."""
    engine, reference = Counter(by_engine(policy, deliveries)), Counter(evaluator.judge(policy, deliveries))
    return sorted(engine - reference), sorted(reference - engine)


def smallest(policy, deliveries, finding):
    """Return one rule and few spans on which the two still differ."""
    rule_id, span_id, _ = finding
    policy = policy | {"rules": [rule for rule in policy["rules"] if rule["id"] == rule_id]}
    trace = next(int(span["traceId"], 16) for _, span in deliveries if span["spanId"] == span_id)
    for reach in (0, 1, 6):
        nearby = [each for each in deliveries if abs(int(each[1]["traceId"], 16) - trace) <= reach]
        if any(differences(policy, nearby)):
            break
    else:
        return policy, nearby
    for delivery in list(nearby):
        fewer = [each for each in nearby if each is not delivery]
        if fewer and any(differences(policy, fewer)):
            nearby = fewer
    for key in ("signals", "clock_skew"):
        simpler = {name: value for name, value in policy.items() if name != key}
        if key in policy and any(differences(simpler, nearby)):
            policy = simpler
    return policy, nearby


def described(policy, deliveries):
    lines = [json.dumps({key: value for key, value in policy.items() if key not in FIXED})]
    for service, span in sorted(deliveries, key=lambda each: int(each[1]["startTimeUnixNano"])):
        start, end = ((int(span[f"{side}TimeUnixNano"]) - EPOCH) // SECOND for side in ("start", "end"))
        values = [
            f"{each['key'].rpartition('.')[2]}={value}"
            for each in span["attributes"]
            for value in each["value"].values()
        ]
        where = f"{span['spanId'][:4]}<{span['parentSpanId'][:4]} {service} {start}..{end}s"
        lines.append(f"  {where} {span['name']} {' '.join(values)} {span.get('status', '')}")
    for side, findings in zip(("engine", "reference"), differences(policy, deliveries), strict=True):
        lines += [f"  only the {side}: {verdict} on {span_id[:4]}" for _, span_id, verdict in findings]
    return "\n".join(lines)


def compare(verbs, policy_count, seed, on_difference, on_progress=None):
    """Returns how many episodes were compared, and how many findings of each verdict the two agree on."""
    counts = Counter()

    # Hypothesis draws the policies. It does not shrink them, since each try would cost a run of the engine.
    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=policy_count,
        phases=[hypothesis.Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(policies(verbs, RULES_PER_POLICY))
    def check(policy):
        deliveries = episodes.generate(f"{seed} {verbs} {counts['episodes']}", EPISODES_PER_POLICY)
        engine, reference = Counter(by_engine(policy, deliveries)), Counter(evaluator.judge(policy, deliveries))
        counts["episodes"] += EPISODES_PER_POLICY
        if on_progress:
            on_progress(counts)
        counts.update(verdict for _, _, verdict in (engine & reference).elements())
        for finding in {each[0]: each for each in (engine - reference) + (reference - engine)}.values():
            counts["differences"] += 1
            on_difference(policy, deliveries, finding)

    check()
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--episodes", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--verbs", nargs="+", choices=VERBS, default=list(VERBS))
    parser.add_argument("--show", type=int, default=3, help="how many differences to shrink and print")
    options = parser.parse_args()
    shown = iter(range(options.show))

    def show(*difference):
        if next(shown, None) is not None:
            sys.stdout.write(described(*smallest(*difference)) + "\n\n")
            sys.stdout.flush()

    def progress(counts):
        if counts["episodes"] % 5000 == 0:
            sys.stderr.write(f"{counts['episodes']:,} episodes so far, {counts['differences']} differences\n")

    counts = compare(options.verbs, options.episodes // EPISODES_PER_POLICY, options.seed, show, progress)
    sys.stdout.write(", ".join(f"{counts[name]:,} {name}" for name in sorted({*counts, "differences"})) + "\n")
    return bool(counts["differences"])


if __name__ == "__main__":
    sys.exit(main())
