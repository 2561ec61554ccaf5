"""A signal reads what a team already records as calls, approvals, stops, blocks and failures."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, PlainValidator, ValidationInfo, WithJsonSchema, model_validator

from tracepolicy.policy.expressions import Expression, Use
from tracepolicy.policy.fields import Blocker, SpanCondition, expression, without_evaluations
from tracepolicy.policy.mistakes import Mistake
from tracepolicy.policy.selectors import When
from tracepolicy.policy.validation import Model
from tracepolicy.policy.walk import parts

APPROVAL_FIELDS = ("tool", "args", "call_id", "approved", "approver", "role", "method")
CALL_FIELDS = ("tool", "args", "result", "call_id")


def _on_source(value: Any, info: ValidationInfo) -> Expression:
    from_span = info.data.get("span", True) is not None  # missing if `span` itself is at fault
    return expression(value, Use("bool" if info.field_name == "approved" else "text", span=from_span), info)


OnSource = Annotated[Expression, PlainValidator(_on_source), WithJsonSchema({"type": ["string", "boolean"]})]


class Signal(Model):
    """The events or spans that are its source, and what they mean."""

    meaning: Literal["approval", "stop", "resume", "blocked", "failed", "call", "ignore"] = Field(alias="as")
    when: When | None = Field(None, description="The events that are its source.")
    span: SpanCondition | None = Field(None, description="An expression on name, attributes and resource.")
    tool: OnSource | None = None
    args: OnSource | None = None
    result: OnSource | None = None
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
        for each in parts(self, Expression):
            without_evaluations(each, "a signal")
        own = {"approval": APPROVAL_FIELDS, "call": CALL_FIELDS, "blocked": ("by",)}.get(self.meaning, ())
        for key in sorted(self.model_fields_set - {"meaning", "when", "span", *own}):
            raise Mistake("unknown-key", f"`{key}` does nothing for `as: {self.meaning}`", "remove it", key=key)
        if self.meaning == "call" and self.span is None:
            hint = "write `span: attributes['span.type'] = 'tool'`, or the like"
            raise Mistake("unknown-key", "`as: call` reads spans, not events", hint, key="when")
        if self.meaning == "ignore" and self.when and self.when.model_fields_set != {"tool"}:
            hint = "write `when: {tool: NAME}`, or use `span`"
            raise Mistake("unknown-key", "`as: ignore` can select only by the tool's name", hint, key="when")
        return self
