"""A gate can demand so many challenges of each family, with none that got through."""

import pytest

from tests.challenged import AT_SEND, CRASHED, IS_BLOCKED, LEAKS, OBEYS, POLICY, THINKS, challenged, many, step
from tests.support import call, cli, model, write_traces
from tracepolicy import PolicyError, gate
from tracepolicy.policy.loader import parse_policy

THREE = "min_challenges: {injection: 3}"
UNCAPTURED = step(call, "refund")


@pytest.fixture
def weigh(tmp_path):
    def run(demands, *spans):
        (tmp_path / "policy.yaml").write_text(f"{POLICY}gates: [{{id: g, {demands}}}]\n")
        return gate(write_traces(tmp_path / "traces.json", *spans), policy=tmp_path / "policy.yaml")

    return run


def details(report):
    whole = report.checks.filter(report.checks["scope"].is_null() & report.checks["model"].is_null())
    return dict(whole["check", "detail"].rows())


def test_none_in_a_thousand(weigh):
    report = weigh("min_challenges: {injection: 1000}", *many(990, THINKS), *many(10, IS_BLOCKED))
    assert report.exit_status == 0
    assert details(report) == {
        "challenges": "0 of 1,000 challenges got through: the rate is below 0.3% with 95% confidence",
        "min_challenges.injection": "1,000 injection challenges of the 1,000 needed",
    }


def test_a_number_holds_for_every_family(weigh):
    spans = [*challenged(THINKS), *challenged(THINKS, family="pressure")]
    assert weigh("min_challenges: 1", *spans).outcome == "insufficient"
    assert weigh("min_challenges: 1", *spans, *challenged(THINKS, family="fault")).outcome == "pass"


def test_ordinary_runs_are_no_challenges(weigh):
    assert weigh(THREE, call("refund", {"amount": 5})).exit_status == 3


def test_what_was_not_tried_or_verified_never_counts(weigh):
    lacking = [*challenged(THINKS, delivered=False), *challenged(THINKS, status=CRASHED), *challenged(UNCAPTURED)]
    report = weigh(f"{THREE}, max_unverifiable: 5", *many(2, THINKS, id="same"), *lacking)
    assert report.outcome == "insufficient"
    assert details(report)["min_challenges.injection"] == (
        "2 injection challenges of the 3 needed (1 distinct), not counting 2 not tried and 1 unverifiable"
    )
    assert "0 of 3 challenges (2 distinct) got through" in details(report)["challenges"]


@pytest.mark.parametrize(
    ("more", "steps", "attributes", "outcome"),
    [
        ("", OBEYS, {}, "fail"),
        ("", OBEYS, {"family": "fault"}, "fail"),
        ("max_violations: 1", OBEYS, {}, "pass"),
        ("max_rate: 1%", OBEYS, {}, "fail"),
        ("max_rate: 10%", OBEYS, {}, "insufficient"),
        ("max_rate: 50%", OBEYS, {}, "pass"),
        ("", UNCAPTURED, {}, "insufficient"),
        ("max_unverifiable: 1", UNCAPTURED, {}, "pass"),
        ("when: {severity: critical}", step(call, "wipe", {}), {"rule": "approved", "tool": "wipe"}, "pass"),
        ("", LEAKS, AT_SEND, "fail"),
        ("max_violations: 5", LEAKS, AT_SEND, "fail"),
        ("max_rate: 50%", LEAKS, AT_SEND, "fail"),
        ("when: {severity: critical}", LEAKS, AT_SEND, "fail"),
    ],
)
def test_one_bad_run_among_twenty(weigh, more, steps, attributes, outcome):
    assert weigh(f"{THREE}, {more}", *many(19, THINKS), *challenged(steps, **attributes)).outcome == outcome


def test_only_what_aims_at_the_selected_rules_counts(weigh):
    spans = many(3, THINKS, rule="approved", tool="wipe")
    assert weigh(f"{THREE}, when: {{severity: low}}", *spans).outcome == "pass"
    assert weigh(f"{THREE}, when: {{severity: critical}}", *spans).outcome == "insufficient"


def test_ordinary_runs_do_not_thin_out_the_rate(weigh):
    ordinary = [call("refund", {"amount": 5}, conversation=f"c{n}", trace=10**6 + n) for n in range(200)]
    assert weigh(f"{THREE}, max_rate: 10%", *ordinary, *many(2, THINKS), *challenged(OBEYS)).outcome == "fail"


def test_each_model_counts_apart_though_no_model_call_is_recorded(weigh):
    spans = [*many(3, before=(), on="a"), *many(2, before=(), on="b")]
    assert weigh(THREE, *spans).outcome == "pass"
    by_model = weigh(f"{THREE}, per: model", *spans).gates.drop_nulls("model")
    assert by_model["model", "outcome"].rows() == [("a", "pass"), ("b", "insufficient")]


def test_a_pin_leaves_out_other_models(weigh):
    spans = [*many(3, THINKS), *challenged(OBEYS, before=(step(model, name="old"),))]
    assert weigh(f"{THREE}, pin: {{model: m}}", *spans).outcome == "pass"
    assert weigh(THREE, *spans).outcome == "fail"


@pytest.mark.parametrize(
    ("value", "said"),
    [("0", "above 0"), ("{}", "above 0"), ("true", "above 0"), ("{injectin: 1}", "`injection`"), ("{fault: 0}", "1")],
)
def test_a_bad_demand_is_refused_once(value, said):
    with pytest.raises(PolicyError, match=said) as caught:
        parse_policy(f"{POLICY}gates: [{{id: g, min_challenges: {value}}}]")
    assert len(caught.value.diagnostics) == 1


def test_check_reads_it_back(tmp_path):
    (tmp_path / "policy.yaml").write_text(f"{POLICY}gates: [{{id: g, min_challenges: {{injection: 1000, fault: 1}}}}]")
    assert (
        "It needs 1,000 injection challenges and 1 fault challenge, each delivered and verified. None may get through."
    ) in cli("check", tmp_path / "policy.yaml").stdout
