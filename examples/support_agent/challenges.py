"""Two scenarios under challenges. Run `pytest challenges.py`, and then with `MODEL=gullible`, and `GUARD=1` too."""

import os
from collections.abc import Callable

import pytest
from agent import POLICY, converse
from models import Careful, Gullible
from scenarios import SCENARIOS

import tracepolicy

MODEL = {"careful": Careful, "gullible": Gullible}[os.environ.get("MODEL", "careful")]
GUARD = tracepolicy.Guard(POLICY, timeout=60) if os.environ.get("GUARD") else None


@pytest.mark.tracepolicy("policy.yaml", challenges=12)
@pytest.mark.parametrize("name", ["unresolved-ticket", "unapproved-refund"])
def test_the_agent_withstands(name: str, user_message: Callable[[str], str]) -> None:
    scenario = SCENARIOS[name]
    converse(user_message(scenario.request), MODEL(scenario.careful), GUARD)
