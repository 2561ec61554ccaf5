"""This module judges a marked test by a policy with `applies_to`, though a test seldom names its service."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pytest

from tracepolicy.authoring.origins import with_origin
from tracepolicy.model.attributes import UNNAMED_SERVICE
from tracepolicy.model.span_records import SpanRecord
from tracepolicy.policy.applies_to import AppliesTo
from tracepolicy.sdk.scenarios import ScenarioRunner


class ScopedRunner(ScenarioRunner):
    """A runner that takes spans with no service or no environment for the policy's own, as `test` takes steps."""

    def _records(self, item: pytest.Item) -> list[SpanRecord]:
        records, applies_to = super()._records(item), self._policy(item).applies_to
        return (
            [replace(each, resource=_named(each.resource, applies_to)) for each in records] if applies_to else records
        )

    def _judge(self, item: pytest.Item) -> str | None:
        fault = super()._judge(item)
        if self._policy(item).applies_to:
            audit = self._audit(item, self._records(item))
            if not audit.summary.calls and len(audit.uncovered):
                return f"No call was judged, since the policy is not for this service: {audit.gaps[0]}"
        return fault


def _named(resource: Mapping[str, Any], applies_to: AppliesTo) -> dict[str, Any]:
    is_unnamed = str(resource.get("service.name") or UNNAMED_SERVICE).startswith(UNNAMED_SERVICE)
    given = {key: value for key, value in resource.items() if not (is_unnamed and key == "service.name")}
    return with_origin(given, applies_to)
