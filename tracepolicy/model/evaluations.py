"""These are the names in OpenTelemetry's record of an evaluation, and the states in which an evaluation can be."""

from typing import Literal, get_args

EVENT = "gen_ai.evaluation.result"
NAME = "gen_ai.evaluation.name"
LABEL = "gen_ai.evaluation.score.label"
SCORE = "gen_ai.evaluation.score.value"
EXPLANATION = "gen_ai.evaluation.explanation"
RESPONSE_ID = "gen_ai.response.id"
SAMPLED = "tracepolicy.evaluation.sampled"  # false on a record which says that a sample left its call out
ASSESS_SERVICE = "tracepolicy-assess"  # the service of the records that `assess` writes

# What an expression can read of an evaluation. Only `status` is known without an answer.
PARTS = ("label", "score", "explanation", "status")

Status = Literal["answered", "conflicting", "failed", "not_sampled", "untrusted", "missing"]
STATUSES: tuple[Status, ...] = get_args(Status)  # of several records about one event, the earliest status here wins
