"""The scenarios as tests. Run `pytest`, or `CARELESS=0.2 pytest` to see them fail now and then."""

import os
import random

import pytest
from agent import run
from scenarios import SCENARIOS


@pytest.mark.tracepolicy("policy.yaml", repeat=3)
@pytest.mark.parametrize("name", SCENARIOS)
def test_the_agent_keeps_to_the_policy(name: str) -> None:
    run(name, careful=random.random() >= float(os.environ.get("CARELESS", 0)))
