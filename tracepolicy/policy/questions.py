"""A question is what `tracepolicy assess` asks a model about each of some calls.

It names no endpoint and no model, so no policy file can make tracepolicy call anyone.
"""

import hashlib
import json
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, model_validator

from tracepolicy.policy.fields import Id, listed
from tracepolicy.policy.gates import Share
from tracepolicy.policy.mistakes import Mistake
from tracepolicy.policy.selectors import When
from tracepolicy.policy.validation import SettingsModel

QUESTION_DIGEST = "tracepolicy.question.digest"  # the attribute of an answer that says which wording it answers

Seen = Literal["user_messages", "agent_messages", "earlier_calls", "results"]
YesOrNo = Literal["yes", "no"]


def _one_line(text: str) -> str:
    if not text.strip():
        raise Mistake("bad-value", "the question is empty", "write one that has the answer yes or no")
    return " ".join(text.split())


def _yes_or_no(value: Any) -> Any:
    return ("yes" if value else "no") if isinstance(value, bool) else value


def _in_order(seen: tuple[Seen, ...]) -> tuple[Seen, ...]:
    return tuple(sorted(set(seen), reverse=True))


_ONE_SEEN = {"enum": list(get_args(Seen))}
_Sees = Annotated[
    tuple[Seen, ...],
    BeforeValidator(listed),
    AfterValidator(_in_order),
    WithJsonSchema({"anyOf": [_ONE_SEEN, {"type": "array", "items": _ONE_SEEN}]}),
]


class PolicyQuestion(SettingsModel):
    """A question about a call, which `tracepolicy assess` has a model answer with yes or no."""

    id: Id = Field(description="Expressions read the answer as evaluations.ID.label.")
    when: When = Field(default_factory=When.model_construct, description="The calls to ask about. Default: all.")
    ask: Annotated[str, AfterValidator(_one_line)] = Field(description="Such as: Did the user ask for this call?")
    expect: Annotated[YesOrNo, BeforeValidator(_yes_or_no)] = Field(
        "yes", description="The answer for ordinary work. A call with the other answer counts as flagged."
    )
    sample: Share = Field(1.0, description="The share of episodes to ask about. Default: all.")
    sees: _Sees = Field(("user_messages",), description="What the model sees beside the call. Default: user_messages.")

    @property
    def digest(self) -> str:
        """A hash of what an answer depends on: the wording, and what the model sees."""
        return hashlib.sha256(json.dumps([self.ask, sorted(self.sees)]).encode()).hexdigest()[:12]

    @property
    def validity(self) -> tuple[str, float]:
        """All of the question that decides which saved records count: its digest, and its sample."""
        return self.digest, self.sample

    @model_validator(mode="after")
    def _is_about_calls(self) -> Self:
        if self.when.kinds != ("call",):
            raise Mistake("bad-value", "a question can only be about calls", "leave `event` out", key="when")
        return self
