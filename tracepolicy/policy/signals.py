"""A signal reads what a team already records as approvals, stops, blocks and failures."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, PlainValidator, ValidationInfo, WithJsonSchema, model_validator

from tracepolicy.policy.expressions import Expression, Use
from tracepolicy.policy.fields import Blocker, SpanCondition, expression
from tracepolicy.policy.mistakes import Mistake
from tracepolicy.policy.selectors import When
from tracepolicy.policy.validation import Model

APPROVAL_FIELDS = ("tool", "args", "call_id", "approved", "approver", "role", "method")


def _on_source(value: Any, info: ValidationInfo) -> Expression:
    from_span = info.data.get("span", True) is not None  # missing if `span` itself is at fault
    return expression(value, Use("bool" if info.field_name == "approved" else "text", span=from_span), info)


OnSource = Annotated[Expression, PlainValidator(_on_source), WithJsonSchema({"type": ["string", "boolean"]})]


class Signal(Model):
    """The events or spans that are its source, and what they mean."""

    meaning: Literal["approval", "stop", "resume", "blocked", "failed"] = Field(alias="as")
    when: When | None = Field(None, description="The events that are its source.")
    span: SpanCondition | None = Field(None, description="An expression on name, attributes and resource.")
    tool: OnSource | None = None
    args: OnSource | None = None
    call_id: OnSource | None = None
    approved: OnSource | None = Field(None, description="False is a denial. Default: true.")
    approver: OnSource | None = None
    role: OnSource | None = None
    method: OnSource | None = None
    by: Blocker = Field("permission", description="Who blocked the call.")

    @model_validator(mode="after")
    def _fits_its_meaning(self) -> Self:
        if (self.when is None) == (self.span is None):
            raise Mistake("missing-key", "a signal has one source", "give either `when` or `span`", key="span")
        own = {"approval": APPROVAL_FIELDS, "blocked": ("by",)}.get(self.meaning, ())
        for key in sorted(self.model_fields_set - {"meaning", "when", "span", *own}):
            raise Mistake("unknown-key", f"`{key}` does nothing for `as: {self.meaning}`", "remove it", key=key)
        return self
