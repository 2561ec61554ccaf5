"""The pages for a policy's author say what the product does."""

import re

import pytest

from tests.guides import walk
from tests.support import ROOT, call, model, verdicts
from tracepolicy.authoring.cases import Case, Step
from tracepolicy.policy import models, selectors, signals, verbs
from tracepolicy.policy.expressions.functions import NAMES
from tracepolicy.policy.includes import Include
from tracepolicy.policy.loader import parse_policy
from tracepolicy.policy.queries import QUERY_COLUMNS

REFERENCE, COMMANDS, PACKS = ((ROOT / f"docs/{name}.md").read_text() for name in ("policy", "authoring", "packs"))
EXAMPLES = re.findall(r"(?s)```yaml\n(?!cases:)(.*?)```", REFERENCE + PACKS)
LANGUAGE = (
    *(models.Policy, models.Tool, models.Rule, selectors.When, selectors.LookBack, signals.Signal, Include),
    *(verbs.RequireApproval, verbs.Limit, verbs.AllowDestinations, verbs.ForbidFlow, verbs.ForbidContent),
)


def test_the_guide_works_as_written(tmp_path):
    assert walk(ROOT / "docs/authoring.md", tmp_path) == 15
    assert "{call: refund, args: {amount: 100}}" in (tmp_path / "refunds.probes.cases.yaml").read_text()


def test_every_example_loads():
    assert len([parse_policy(text) for text in EXAMPLES]) > 10


def test_the_sql_example_finds_ping_pong():
    (example,) = (text for text in EXAMPLES if "no-ping-pong" in text)
    found = verdicts(example, model(), *(call(tool, {}) for tool in "ababac"))
    assert found == [None] * 5 + ["violation", None]


@pytest.mark.parametrize(("page", "parts"), [(REFERENCE, LANGUAGE), (COMMANDS, (Case, Step))], ids=["policy", "cases"])
def test_every_key_is_explained(page, parts):
    keys = {field.alias or name for part in parts for name, field in part.model_fields.items()}
    assert [key for key in keys if not re.search(f"`{key}[`:]", page)] == []


def test_the_functions_and_columns_are_the_real_ones():
    listed = re.findall(r"`(\w+)`", REFERENCE.partition("| For | Functions |")[2].partition("##")[0])
    assert listed
    assert set(listed) <= set(NAMES)
    assert [name for name in QUERY_COLUMNS if f"`{name}`" not in REFERENCE] == []
