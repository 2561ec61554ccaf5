"""This package loads YAML into a checked `Policy`."""

from tracepolicy.policy.loader import load_enforceable, load_policy
from tracepolicy.policy.models import Policy, Rule

__all__ = ["Policy", "Rule", "load_enforceable", "load_policy"]
