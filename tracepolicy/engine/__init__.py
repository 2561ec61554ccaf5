"""Events to findings. Every way of judging traces calls `judge`, so they cannot disagree."""

from tracepolicy.engine.evaluation import Judgement, judge

__all__ = ["Judgement", "judge"]
