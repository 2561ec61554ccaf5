"""Every pass leaves the facts and the events in the shape that `events/schema.py` declares."""

import polars as pl
import pytest

from tests.captured import named, requests_of
from tests.support import call, span, span_rows
from tracepolicy.events import Needs, pipeline, schema
from tracepolicy.events.build import Build
from tracepolicy.events.records import Records
from tracepolicy.policy.loader import parse_policy

POLICY = parse_policy("""
episode: attributes['ticket']
signals: [{as: stop, span: "name = 'halt'"}, {as: failed, when: {where: result.status = 'error'}}]
""")
DECIDED = {"gen_ai.tool.call.decision.outcome": "deny", "gen_ai.tool.name": "wipe"}
INPUTS = {
    "nothing": span_rows,
    "signals and decision events": lambda: span_rows(call("a", {}), span("halt"), span("decision", DECIDED)),
    "every capture": lambda: span_rows(*requests_of(*named("*/approval", "*/session", "*/nocontent"))),
}


def columns(frame):
    return {name: kind for name, kind in frame.schema.items() if name != "attributes"}


@pytest.mark.parametrize("needs", [Needs(), Needs.only(attributes=True)], ids=["all", "least"])
@pytest.mark.parametrize("rows", INPUTS.values(), ids=INPUTS)
def test_no_pass_adds_a_column_or_a_kind_that_is_not_declared(rows, needs):
    build = Build(records := Records(rows()), POLICY, needs, is_wanted=pl.Series([True] * len(records), dtype=bool))
    for run_pass in (*pipeline.FACT_PASSES, *pipeline.EVENT_PASSES):
        run_pass(build)
        assert schema.FACTS.items() <= columns(build.facts).items() <= (schema.FACTS | schema.RAW_FACTS).items()
        assert set(build.facts["kind"]) <= {None, *schema.EVENT_KINDS, *schema.RECORD_KINDS}
    assert columns(build.facts) == dict(schema.FACTS)
    assert columns(build.events) == dict(
        schema.EVENTS | schema.DERIVED | (schema.EVALUATIONS if needs.evaluations else {})
    )
    assert set(build.events["kind"]) <= set(schema.EVENT_KINDS)
