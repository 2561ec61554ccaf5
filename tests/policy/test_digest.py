"""A policy's digest follows what the policy means, and nothing else."""

from typing import Annotated

import pytest
from pydantic import Field

from tracepolicy.policy import Policy, Rule, load_policy
from tracepolicy.policy.digest import digest_of
from tracepolicy.policy.loader import parse_policy
from tracepolicy.policy.models import VERBS

POLICY = """\
tools:
  refund: {effect: irreversible, scope: payments}
  send: {destinations: {"to[*]": email, "links[*]": url}}
  lookup: {schema: {patternProperties: {"a*": {const: []}, "b*": {}}}}
  "get_*": {effect: read}
  "*": {effect: write}
prices:
  "big-*": {input: 2.50, output: 10}
  "*": {input: 1, output: 1}
lists:
  staff: [ann, bob]
signals:
  - {as: approval, when: {tool: ask}}
rules:
  - id: approved
    when: {tool: refund, where: "args.amount > 100 and args.note != 'a b'"}
    require_approval: {within: 1h, by: approver in lists.staff}
  - {id: spend, limit: {of: sum(args.amount), max: 1000}}
  - {id: long, limit: {of: duration, max: 2h}}
  - {id: tokens, limit: {of: tokens, max: 5}}
  - {id: looked, require_before: {tool: lookup, same: {args.id: args.order, user: user}}}
  - {id: query, sql: select span_id from events}
triggers:
  - {id: page, do: pager}
gates:
  - {id: enough, min_episodes: 10}
  - {id: clean, when: {rule: spend}}
  - {id: rare, max_rate: 0.7%}
"""
EXACT = "  refund: {effect: irreversible, scope: payments}\n"
GLOBS = '  "get_*": {effect: read}\n', '  "*": {effect: write}\n'
PRICES = '  "big-*": {input: 2.50, output: 10}\n', '  "*": {input: 1, output: 1}\n'

SAME_MEANING = {
    "a comment": ("rules:\n", "# Ours.\nrules:  # all of them\n\n"),
    "block style": ("  - {id: page, do: pager}", "  - id: page\n    do:\n      - 'pager'"),
    "an expression over two lines": ("100 and", "100\\n   and"),
    "the order of keys": ("{effect: irreversible, scope: payments}", "{scope: payments, effect: irreversible}"),
    "the order of a schema's keys": ('"a*": {const: []}, "b*": {}', '"b*": {}, "a*": {const: []}'),
    "the order of destinations": ('"to[*]": email, "links[*]": url', '"links[*]": url, "to[*]": email'),
    "the order in same": ("args.id: args.order, user: user", "user: user, args.id: args.order"),
    "globs from a merge key": ("".join(GLOBS), '  <<: {"get_*": {effect: read}, "*": {effect: write}}\n'),
    "defaults of a policy": ("tools:\n", "version: 1\nname: policy\nclock_skew: 0s\ntools:\n"),
    "defaults of a rule": ("{id: spend,", "{id: spend, severity: high, mode: enforce, when: {},"),
    "defaults of a verb": ("max: 1000}", "max: 1000, warn_at: 0.80, per: episode}"),
    "the default kind of event": ("{tool: refund,", "{event: call, tool: refund,"),
    "the kind that a verb implies": ("{id: tokens,", "{id: tokens, when: {event: model},"),
    "the default kind of a look back": ("{tool: lookup,", "{event: [call], tool: lookup,"),
    "the default of a signal": ("{as: approval,", "{as: approval, approved: true,"),
    "defaults of a trigger": ("do: pager}", "do: pager, storm: {pages: 5}, max_age: 60m}"),
    "the default of a gate": ("{id: clean,", "{id: clean, max_violations: 0,"),
    "another unit": ("within: 1h", "within: 60m"),
    "another unit in a maximum": ("max: 2h", "max: 120m"),
    "a trailing zero": ("2.50", "2.5"),
    "a share as a fraction": ("0.7%", "0.007"),
}
OTHER_MEANING = {
    "the order of globs in tools": ("".join(GLOBS), "".join(reversed(GLOBS))),
    "the order of globs in prices": ("".join(PRICES), "".join(reversed(PRICES))),
    "an entry of a list": ("[ann, bob]", "[ann, eve]"),
    "an effect": ("effect: read", "effect: write"),
    "a mapping for a list in a schema": ("const: []", "const: {}"),
    "no destinations for undeclared ones": ("scope: payments}", "scope: payments, destinations: {}}"),
    "a duration": ("within: 1h", "within: 61m"),
    "a constant": ("> 100", "> 101"),
    "space inside quotes": ("'a b'", "'a  b'"),
    "what is summed": ("sum(args.amount)", "sum(args.fee)"),
    "no near miss": ("max: 1000}", "max: 1000, warn_at: off}"),
    "an empty match": ("within: 1h,", "within: 1h, match: [],"),
    "the verb": ("require_before", "forbid_after"),
    "the sides of same": ("args.id: args.order", "args.order: args.id"),
    "a rule's id": ("id: long", "id: slow"),
    "a rule's mode": ("{id: spend,", "{id: spend, mode: shadow,"),
    "an exception": ("{id: spend,", "{id: spend, except: [{where: user = 'ann', reason: trusted}],"),
    "a query on calls alone": ("{id: query,", "{id: query, when: {event: call},"),
    "a denial for an approval": ("{as: approval,", "{as: approval, approved: false,"),
    "no storm": ("do: pager}", "do: pager, storm: off}"),
    "a gate that now forbids violations": ("{id: enough,", "{id: enough, when: {verdict: violation},"),
}


def digest(text):
    return digest_of(parse_policy(text))


def edited(old, new):
    assert POLICY.count(old) == 1
    return POLICY.replace(old, new)


@pytest.mark.parametrize("edit", SAME_MEANING)
def test_another_spelling_has_the_same_digest(edit):
    assert digest(edited(*SAME_MEANING[edit])) == digest(POLICY)


@pytest.mark.parametrize("edit", OTHER_MEANING)
def test_another_meaning_has_another_digest(edit):
    assert digest(edited(*OTHER_MEANING[edit])) != digest(POLICY)


def test_the_place_of_an_exact_tool_name_does_not_count():
    assert digest(edited(EXACT, "").replace("prices:", f"{EXACT}prices:")) == digest(POLICY)


def test_the_end_of_a_comment_in_an_expression_counts():
    ended, unended = (f'rules: [{{id: a, forbid: "false -- why{end} or true"}}]' for end in ("\\n", ""))
    assert digest(ended) != digest(unended)


def test_a_rule_alone_has_a_digest_that_follows_the_lists_that_it_names():
    before, after = (parse_policy(text).rules for text in (POLICY, edited("[ann, bob]", "[ann]")))
    assert digest_of(before[0]) != digest_of(after[0])
    assert digest_of(before[1]) == digest_of(after[1])


def test_the_division_into_files_does_not_count(tmp_path):
    first, cut, rest = POLICY.partition("  - {id: long")
    (tmp_path / "first.yaml").write_text(first)
    (tmp_path / "policy.yaml").write_text(f"include: [first.yaml]\nrules:\n{cut}{rest}")
    assert digest_of(load_policy(tmp_path / "policy.yaml")) == digest(POLICY)


def test_a_key_or_a_verb_that_a_later_release_adds_does_not_count():
    class LaterRule(Rule):
        owner: str = "nobody"
        forbid_more: Annotated[int | None, VERBS["forbid"]] = None

    class LaterPolicy(Policy):
        rules: tuple[LaterRule, ...] = ()
        budgets: dict[str, int] = Field({})

    document = {"rules": [{"id": "a", "require_approval": {"within": "1h"}}]}
    assert digest_of(LaterPolicy.model_validate(document)) == digest_of(Policy.model_validate(document))
    document["rules"][0]["owner"] = "ann"
    assert digest_of(LaterPolicy.model_validate(document)) != digest("rules: [{id: a, require_approval: {within: 1h}}]")
