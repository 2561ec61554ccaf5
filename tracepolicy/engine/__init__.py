"""This package judges events by a policy, and gives findings. Audit, sidecar, replay and guard all call `judge`."""

from tracepolicy.engine.evaluation import Judgement, judge

__all__ = ["Judgement", "judge"]
