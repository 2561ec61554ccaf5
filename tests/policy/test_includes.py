"""Packs and files that a policy includes, and the lists that are their parameters."""

from decimal import Decimal

import pytest

from tracepolicy.model.errors import PolicyError
from tracepolicy.policy import load_policy
from tracepolicy.policy.loader import parse_policy


def rules_of(text):
    return {rule.id: rule for rule in parse_policy(text).rules}


def test_one_rule_of_a_pack_is_switched_off_or_tuned():
    rules = rules_of("""
        include:
          - pack: builtin:baseline
            mode: shadow
            disable: [task-duration]
            tune: {call-limit: {limit: {max: 300}, mode: enforce}, identical-call-loop: {when: null}}
    """)
    assert "task-duration" not in rules
    assert (rules["call-limit"].limit.of.name, rules["call-limit"].limit.max) == ("calls", Decimal(300))
    assert (rules["call-limit"].mode, rules["retry-limit"].mode) == ("enforce", "shadow")
    assert rules["identical-call-loop"].when.where is None


def test_the_including_policys_lists_replace_a_packs():
    rules = rules_of("{include: builtin:coding-agent, lists: {workspace: [/app], writable_paths: [src/**]}}")
    spec = rules["writes-inside-workspace"].allow_destinations
    assert (spec.base, spec.paths) == ("/app", ("src/**",))


def test_a_list_whose_entries_are_all_commented_out_is_empty():
    rules = rules_of("lists:\n  ok:\n    # - a\nrules: [{id: r, allow_destinations: {ids: [{list: ok}, 007]}}]")
    assert rules["r"].allow_destinations.ids == ("007",)


def test_files_are_relative_to_their_includer_and_come_once(tmp_path):
    (tmp_path / "team").mkdir()
    (tmp_path / "team/common.yaml").write_text("{tools: {t: {effect: read}}, rules: [{id: common, forbid: true}]}")
    (tmp_path / "team/a.yaml").write_text("{include: common.yaml, trust: {services: gateway}, clock_skew: 1s}")
    (tmp_path / "p.yaml").write_text(
        "include: [team/a.yaml, team/common.yaml]\ntools: {t: {effect: write}}\nrules: [{id: own, forbid: true}]"
    )
    policy = load_policy(tmp_path / "p.yaml")
    assert [rule.id for rule in policy.rules] == ["common", "own"]
    assert (policy.tool("t").effect, policy.clock_skew, policy.trust.services) == ("write", 10**9, ("gateway",))


def test_a_circle_and_a_mistake_are_placed_in_the_included_file(tmp_path):
    (tmp_path / "a.yaml").write_text("include: b.yaml")
    (tmp_path / "b.yaml").write_text("include: a.yaml\nrulez: []")
    with pytest.raises(PolicyError) as caught:
        load_policy(tmp_path / "a.yaml")
    found = [(each.place.file, each.place.line, each.code) for each in caught.value.diagnostics]
    assert found == [(str(tmp_path / "b.yaml"), 1, "bad-include"), (str(tmp_path / "b.yaml"), 2, "unknown-key")]


@pytest.mark.parametrize("name", ["a" * 5000, '"a\\0b"'], ids=["too long", "with a NUL"])
def test_a_name_that_no_file_can_have_is_a_mistake_in_the_policy(name):
    with pytest.raises(PolicyError, match="there is no file"):
        parse_policy(f"include: {name}")
