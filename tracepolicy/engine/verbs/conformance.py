"""This module judges `require_conformance`: arguments must fit the tool's schema and the model's proposal."""

import threading
from collections.abc import Callable
from functools import cache
from itertools import islice, takewhile
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from tracepolicy.engine.context import NO_OUTCOMES, OUTCOMES, RuleContext, RuleFailure
from tracepolicy.engine.evidence import EvidenceLine
from tracepolicy.model.content import canonical, decode_json, differing_fields, from_python
from tracepolicy.model.masks import MASKS
from tracepolicy.model.tokens import holds_token
from tracepolicy.policy.tools import Tool
from tracepolicy.scan.closed_schemas import closed_schema
from tracepolicy.sql.sorts import sorts_of
from tracepolicy.sql.truth import FALSE, TRUE
from tracepolicy.support.identity_cache import identity_cache

if TYPE_CHECKING:
    from jsonschema import ValidationError

_Validator = Callable[[str], tuple[list[EvidenceLine], bool]]
_MOST_ERRORS = 10
_ERRORS_TO_READ = 100  # each has a copy of its field's name, which may be long
_NAMING = ("required", "additionalProperties", "unevaluatedProperties", "dependentRequired")
# For each way to depart from a proposal, the finding's reason and detail.
_DEPARTURES = {
    "changed": ("changed", "though the model proposed another call"),
    "reused": ("reused", "again, though the model did not propose it again"),
    "none": ("unproposed", "though the model proposed no such call"),
}


def require_conformance(context: RuleContext) -> pl.DataFrame:
    spec = context.rule.require_conformance
    assert spec
    subjects, policy = context.reported_selection(), context.policy

    @cache
    def validator(name: str) -> _Validator | None:
        tool = policy.tool(name)
        if not spec.fits_schema or tool.args_schema is None:
            return None
        return context.space.shared((_validator, id(tool)), lambda: cache(_validator(tool)))

    if not spec.proposal:
        sorts = sorts_of(context.space)
        own = sorts.numbers[subjects.rows.at]
        has_schema = np.zeros(len(sorts.described), np.int8)
        for sort in np.bincount(own).nonzero()[0]:
            has_schema[sort] = TRUE if validator(sorts.described[sort][1]) else FALSE
        if not (subjects := subjects.narrowed(has_schema[own])):
            return NO_OUTCOMES
    read = ("seq", "tool", "args", "args_key", "proposal", "proposed_args", "proposed_by")
    calls = subjects.rows.frame(read).hstack([subjects.selected])
    rows: list[dict[str, Any]] = []
    for seq, tool, args, comparable, proposal, proposed, proposer, selected in calls.iter_rows():
        errors_in, row = validator(tool), {"seq": seq, "selected": selected}
        misfits, is_decided = errors_in(args) if errors_in and args else ([], True)
        departures = _departures(proposal, proposed, args) if spec.proposal else []
        if misfits:
            detail = "with arguments that do not fit its schema"
            rows.append(
                row | {"broken": True, "reason": "schema", "detail": detail, "evidence": _as_rows(misfits + departures)}
            )
        elif departures:
            reason, detail = _DEPARTURES[proposal]
            row |= {"broken": True, "reason": reason, "detail": detail}
            rows.append(row | {"evidence": _as_rows(departures), "related_seq": proposer, "on_absence": True})
        elif not is_decided:
            rows.append(row | {"unknown_reason": "unknown_value"})
        elif errors_in and (comparable is None or holds_token(comparable)):
            rows.append(row | {"unknown_reason": "args_masked" if args else None})
        elif spec.proposal and proposal == "copied":
            rows.append(row | {"unknown_reason": "args_omitted"})
        elif spec.proposal and proposal is None:
            rows.append(row | {"unknown_reason": "no_transcript" if comparable else "args_masked" if args else None})
    return pl.DataFrame([row | {"related_role": "before it"} for row in rows], schema=OUTCOMES) if rows else NO_OUTCOMES


def _as_rows(lines: list[EvidenceLine]) -> list[dict[str, Any]]:
    return [line._asdict() for line in lines]


def _is_hidden(value: Any) -> bool:
    return isinstance(value, str) and (value in MASKS or holds_token(value))


def _departures(proposal: str | None, proposed: str | None, args: str | None) -> list[EvidenceLine]:
    """Return the evidence of how a call departs from the model's proposal, which is empty if it does not."""
    if proposal == "none":
        return [EvidenceLine("the latest model output asks for no such call")]
    if proposal == "reused":
        return [EvidenceLine("an earlier call had already carried out the proposal")]
    if proposal != "changed":
        return []
    fields = differing_fields(decode_json(proposed), decode_json(args)) if proposed and args else []
    lines = [EvidenceLine(f"{name} differs from the proposal", "argument", name) for name in fields]
    return lines or [EvidenceLine("its call id was proposed for another tool")]


@identity_cache
def _validator(tool: Tool) -> _Validator:
    """Return a function that lists the ways in which arguments do not fit the tool's schema.

    The function also says whether it got to the end of the arguments.
    """
    from referencing.exceptions import Unresolvable

    from tracepolicy.scan.json_schema import SchemaCheck, TooCostly  # jsonschema is slow to import

    own = {key: value for key, value in from_python(tool.args_schema).items() if key != "$schema"}
    check = SchemaCheck(closed_schema({"properties": {}} | own))
    in_use = threading.Lock()

    def errors_in(args: str) -> tuple[list[EvidenceLine], bool]:
        lines, is_decided = list[EvidenceLine](), True
        try:
            errors = (error for error in check.errors(args) if not _is_hidden(error.instance))
            with in_use:
                lines.extend(map(_misfit, islice(errors, _ERRORS_TO_READ)))
        except (TooCostly, ArithmeticError):  # such as a number too large for `multipleOf`
            is_decided = False
        except (Unresolvable, RecursionError) as error:
            raise RuleFailure(f"a tool's schema cannot be applied: {error}") from error
        return sorted(lines, key=attrgetter("text"))[:_MOST_ERRORS], is_decided

    return errors_in


def _misfit(error: "ValidationError") -> EvidenceLine:
    # Most of the library's messages quote the value, which may be a secret. Those that only name keys are safe.
    is_safe = error.validator in _NAMING
    problem = error.message if is_safe else f"does not meet {error.validator}: {canonical(error.validator_value)}"
    text = f"{error.json_path.replace('$', 'args', 1)}: {problem}"
    keys = list(takewhile(lambda step: isinstance(step, str), error.absolute_path))  # a list is one field
    return EvidenceLine(text, "argument", ".".join(map(str, keys))) if keys else EvidenceLine(text)
