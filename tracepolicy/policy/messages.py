"""A rule's `message` words its findings. It is a text with expressions in braces."""

import re
from typing import Annotated, Any

from pydantic import PlainValidator, ValidationInfo, WithJsonSchema

from tracepolicy.policy.expressions import Expression, Use
from tracepolicy.policy.expressions.values import SHOWN
from tracepolicy.policy.fields import context_of, expression
from tracepolicy.policy.mistakes import Mistake
from tracepolicy.scan.detectors.names import is_password_name

# A brace inside an expression's quotes, as in a regular expression, does not end the expression.
_PIECE = re.compile(r"(?P<words>[^{}]+)|(?P<doubled>\{\{|\}\})|\{(?P<value>(?:'[^']*'|[^{}'])*)\}|[{}]")


def _pieces(text: Any, info: ValidationInfo) -> tuple[str | Expression, ...]:
    if not isinstance(text, str) or not text.strip():
        hint = "write one, such as `it refunds {args.amount}`, in quotes if it starts with a brace"
        raise Mistake("wrong-type", "a message is a text", hint)
    pieces: list[str | Expression] = []
    for found in _PIECE.finditer(text.strip()):
        if found["words"]:
            pieces.append(re.sub(r"\s+", " ", found["words"]))
        elif found["doubled"]:
            pieces.append(found["doubled"][0])
        elif found["value"] is not None:
            pieces.append(_value(found["value"], text in context_of(info).pack_texts, info))
        else:
            raise Mistake("bad-value", "a brace has no partner", "write {{ or }} for a brace itself", near=found[0])
    return tuple(pieces)


def _value(text: str, is_from_pack: bool, info: ValidationInfo) -> Expression:
    value = expression(text, Use(SHOWN), info, is_from_pack=is_from_pack)
    # Such a value is hidden because of its field's name, which it would not have in a message.
    names = (name for path in value.fields for name in path[1:])
    if secrets := sorted(name for name in names if is_password_name(name.rpartition(".")[2])):
        raise Mistake(
            "bad-value", f"a message cannot show `{secrets[0]}`, which is a secret", "leave it out", near=text
        )
    return value


Message = Annotated[tuple[str | Expression, ...], PlainValidator(_pieces), WithJsonSchema({"type": "string"})]
