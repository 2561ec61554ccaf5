"""Two includes that disagree get a warning, and those that are meant to be combined get none."""

from itertools import permutations
from pathlib import Path

import pytest

from tracepolicy.policy import load_policy
from tracepolicy.policy.disagreements import in_words
from tracepolicy.policy.includes import pack_names


@pytest.fixture
def warnings_of(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(policy, **files):
        for name, text in {"policy": policy, **files}.items():
            Path(f"{name}.yaml").write_text(text)
        return list(map(in_words, load_policy("policy.yaml").source.warnings))

    return load


DIFFERENT = {
    "the list `ok`": ("lists: {ok: [a]}", "lists: {ok: []}"),
    "the tool `pay`": ("tools: {pay: {effect: read}}", "tools: {pay: {effect: irreversible}}"),
    "the tool `pay_out`": ("tools: {pay_out: {effect: read}}", "tools: {pay_*: {effect: irreversible}}"),
    "the tool `pay_*`": ("tools: {'*': {effect: read}}", "tools: {pay_*: {effect: irreversible}}"),
    "the price of `m`": ("prices: {m: {input: 1, output: 1}}", "prices: {m: {input: 1, output: 2}}"),
    "`trust`": ("trust: {services: [a]}", "trust: {services: [b]}"),
    "`episode`": ("episode: user", "episode: tenant"),
    "`clock_skew`": ("clock_skew: 1s", "clock_skew: 2s"),
    "`applies_to`": ("applies_to: {service: a}", "applies_to: {service: b}"),
}


@pytest.mark.parametrize("what", DIFFERENT)
def test_a_warning_names_both_places_at_any_depth(warnings_of, what):
    a, b = DIFFERENT[what]
    for policy in ("include: [a.yaml, b.yaml]", "include: [both.yaml]", "include: [a.yaml, deep.yaml]"):
        (warning,) = warnings_of(policy, a=a, b=b, both="include: [a.yaml, b.yaml]", deep="include: [b.yaml]")
        assert warning.startswith("b.yaml:1:")
        assert f"disagree on {what}: the one at a.yaml:1:" in warning


@pytest.mark.parametrize("what", DIFFERENT)
def test_an_entry_of_the_including_file_settles_it(warnings_of, what):
    a, b = DIFFERENT[what]
    own = a if what != "the tool `pay_*`" else b
    assert warnings_of(f"include: [both.yaml]\n{own}", a=a, b=b, both="include: [a.yaml, b.yaml]") == []
    assert warnings_of("include: [both.yaml]", both=f"include: [a.yaml, b.yaml]\n{own}") == []


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("lists: {ok: [a, b]}", "lists: {ok: [b, a]}"),
        ("lists: {ok: }", "lists: {ok: []}"),
        ("clock_skew: 60s", "clock_skew: 1m"),
        ("trust: {services: a}", "trust: {services: [a]}"),
        ("prices: {m: {input: 1, output: 2}}", "prices: {m: {output: 2.0, input: 1}}"),
        ("tools: {pay: {effect: read}}", "tools: {'*': {effect: write}}"),
        ("lists: {allowed_hosts: [example.com]}", "include: [builtin:data-loss]"),
        ("include: [builtin:baseline]\nlists: {polling_tools: [nap]}", "include: [builtin:baseline]"),
    ],
)
def test_what_is_meant_to_be_combined_gets_no_warning(warnings_of, a, b):
    assert warnings_of("include: [a.yaml, b.yaml]", a=a, b=b) == []


def test_a_file_that_comes_after_the_pack_that_it_fills_in_is_told_to_come_first(warnings_of):
    (warning,) = warnings_of("include: [builtin:data-loss, own.yaml]", own="lists: {allowed_hosts: [example.com]}")
    assert "include own.yaml before builtin:data-loss" in warning
    assert load_policy("policy.yaml").lists["allowed_hosts"] == ()


def test_the_packs_agree_with_each_other(warnings_of):
    for names in (pack_names(), pack_names()[::-1]):
        assert warnings_of(f"include: [{', '.join(f'builtin:{name}' for name in names)}]") == []


def test_two_teams_that_override_one_pack_differently_disagree_once(warnings_of):
    teams = {name: f"include: [builtin:baseline]\nlists: {{polling_tools: [{name}]}}" for name in "ab"}
    for first, second in permutations(teams):
        (warning,) = warnings_of(f"include: [{first}.yaml, {second}.yaml]", **teams)
        assert warning.startswith(f"{second}.yaml:2:")
