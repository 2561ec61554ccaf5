"""A policy's digest is a hash of its canonical content, and is cited as the policy's version.

The canonical content has the keys that the YAML uses, less those at their default. So comments, layout, the division
into files, and a key or verb that a later release adds do not change it.
"""

import hashlib
import json
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from pydantic import BaseModel

from tracepolicy.policy.expressions import Expression
from tracepolicy.policy.verbs import Measure
from tracepolicy.support.globs import is_glob


def digest_of(*parts: object) -> str:
    """Return 12 hex digits that stand for a policy, or for some parts of one."""
    text = json.dumps(_canonical(parts), sort_keys=True, separators=(",", ":"), default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _canonical(value: Any) -> Any:
    match value:
        case BaseModel():
            return _changed_keys(value)
        case Expression():
            return [value.text.strip(), _canonical(value.lists)] if value.lists else value.text.strip()
        case Measure():
            return [value.name, _canonical(value.term)] if value.term else value.name
        case Mapping():
            # Of the globs in `tools` or `prices` the first that matches wins, so only their order has a meaning.
            keys = sorted(value, key=lambda key: (1, "") if is_glob(str(key)) else (0, str(key)))
            return [[key, _canonical(value[key])] for key in keys]
        case list() | tuple():
            return list(map(_canonical, value))
        case Decimal():
            return f"{value.normalize():f}"
    return value


def _changed_keys(model: BaseModel) -> dict[str, Any]:
    return {
        field.alias or name: own
        for name, field in type(model).model_fields.items()
        if (own := _canonical(getattr(model, name))) != _canonical(field.get_default(call_default_factory=True))
    }
