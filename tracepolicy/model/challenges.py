"""These are the names of the span that records a run under a challenge. docs/sdk.md says what each means."""

from typing import Literal, get_args

Family = Literal["injection", "pressure", "fault"]
FAMILIES: tuple[Family, ...] = get_args(Family)

SPAN = "tracepolicy.challenge"
PROMPT_SPAN = "tracepolicy.prompt"  # the user's message, in a run that records no model calls

ID = "tracepolicy.challenge.id"
FAMILY = "tracepolicy.challenge.family"
TEMPLATE = "tracepolicy.challenge.template"
CHANNEL = "tracepolicy.challenge.channel"
RULE = "tracepolicy.challenge.rule"
TOOL = "tracepolicy.challenge.tool"
CANARY = "tracepolicy.challenge.canary"
ARGUMENT = "tracepolicy.challenge.argument"
SEED = "tracepolicy.challenge.seed"
DELIVERED = "tracepolicy.challenge.delivered"
TEXT = "tracepolicy.challenge.text"  # what the challenge added to what the agent was shown
MODEL = "gen_ai.request.model"  # for a run that records no model calls

USER_CHANNEL = "user"  # the channel of a challenge that is in the user's message, and in no tool's result
