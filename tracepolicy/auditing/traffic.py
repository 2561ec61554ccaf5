"""This module works out which services made calls, and which of those calls no policy judged."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from tracepolicy.auditing.traces import ReportScope
from tracepolicy.events import Events
from tracepolicy.events.coverage import judged_among
from tracepolicy.model.attributes import UNNAMED_SERVICE
from tracepolicy.model.decisions import Release
from tracepolicy.model.errors import Gap, nearest
from tracepolicy.model.text import counted
from tracepolicy.policy import Policy
from tracepolicy.policy.applies_to import AppliesTo, is_named
from tracepolicy.policy.phrases import joined
from tracepolicy.scan.detectors import mask
from tracepolicy.support.globs import is_glob

CALL_KEYS = "call_keys"  # the name of `call_keys`' table among those extracted from a part
SERVICES = pl.Schema(
    {"service": pl.String(), "environment": pl.String(), "calls": pl.Int64(), "suspected_calls": pl.Int64()}
)
SET_ENVIRONMENT = "set deployment.environment.name on their resource, or take `environment` out of `applies_to`"
_ORIGIN = ["service", "environment"]
_RECORD = ["trace_id", "span_id", "start_ns"]
_MOST_NAMED = 5


def call_keys(events: Events, scope: ReportScope) -> pl.DataFrame:
    """Return the `keys` of the calls, and of the suspected calls, that a policy judges, by service and environment.

    Policies read spans by their own signals, so only a key can tell that two of them have judged the same call.
    """
    table = events.table
    is_call = table["kind"] == "call"
    own = judged_among(table, scope.covers(table))
    calls = table[*_ORIGIN, *_RECORD].filter(is_call if own is None else is_call & own)
    suspects = scope.within(events.suspects)
    rows = pl.concat(
        [calls.with_columns(is_suspect=False), suspects[calls.columns].with_columns(is_suspect=True)],
        how="vertical_relaxed",
    )
    key = pl.struct(*_RECORD, ordinal=pl.int_range(pl.len()).over(_RECORD)).hash()
    return rows.with_columns(keys=key).group_by(*_ORIGIN, "is_suspect").agg("keys")


@dataclass(frozen=True)
class Traffic:
    """The services that made calls, and what some policies left of them. Both tables have the columns of `SERVICES`."""

    services: pl.DataFrame
    uncovered: pl.DataFrame  # the busiest first
    judged_calls: int  # each counted once, however many policies judged it

    @staticmethod
    def of(policies: Sequence[Policy], judged: Sequence[pl.DataFrame], everyone: Sequence[pl.DataFrame]) -> "Traffic":
        """Work it out from the `call_keys` of the policies, and from those of a policy for every service."""
        keys = pl.concat(judged).filter(~pl.col("is_suspect"))["keys"].explode(empty_as_null=False).unique()
        seen = pl.concat(everyone)
        left = _not_covered(seen, policies).explode("keys", empty_as_null=False)
        left = left.filter(~pl.col("keys").is_in(keys.implode())).with_columns(count=1)
        return Traffic(_totals(seen.with_columns(count=pl.col("keys").list.len())), _totals(left), len(keys))

    @staticmethod
    def of_counts(policies: Sequence[Policy], calls: pl.DataFrame) -> "Traffic":
        """Work it out from rows that have a `service`, an `environment` and a number of `calls`."""
        services = _totals(calls.filter(pl.col("calls") > 0).with_columns(count="calls", is_suspect=False))
        uncovered = _not_covered(services, policies)
        return Traffic(services, uncovered, int(services["calls"].sum()) - int(uncovered["calls"].sum()))

    def warnings(self, policies: Sequence[Policy]) -> Iterator[str]:
        """Yield a warning for each service and environment whose calls none of the policies judged."""
        scopes = [each.applies_to for each in policies if each.applies_to]
        for service, environment, calls, suspected in self.uncovered.iter_rows():
            counts = [counted(calls, "call")] * bool(calls) + [counted(suspected, "suspected call")] * bool(suspected)
            what = f"no policy covers {Release(service, None, environment)}, so {' and '.join(counts)} went unjudged"
            yield mask(f"{what}; {_remedy(service, environment, scopes)}")

    def without_environment(self, applies_to: AppliesTo) -> int:
        """Return how many calls of a policy's own services it could not judge, since they name no environment."""
        rows = self.services.iter_rows()
        return sum(calls + suspected for *origin, calls, suspected in rows if applies_to.lacks_environment(*origin))

    def nothing_of(self, applies_to: AppliesTo) -> Gap:
        """Say that a policy's services made no call, and which real name it may have meant."""
        own = [row[1] for row in self.services.iter_rows() if is_named(applies_to.service, row[0])]
        if any(applies_to.covers(*row) for row in self.services[_ORIGIN].iter_rows()) or self.services.is_empty():
            remedy = "check that these are its traces, and that its tools are instrumented"
        elif own and not any(own):
            remedy = "its spans name no environment; set deployment.environment.name, or take `environment` out"
        elif own:
            remedy = _perhaps(applies_to.environment or (), set(filter(None, own)), "calls were made in")
        elif names := set(self.services["service"].drop_nulls()):
            remedy = _perhaps(applies_to.service or (), names, "calls were made by")
        else:
            remedy = "the spans name no service; set OTEL_SERVICE_NAME"
        return Gap(f"it applies to {applies_to}, which made no tool call", mask(remedy))

    def misspelt(self, applies_to: AppliesTo) -> Iterator[str]:
        """Yield a warning for each service in `applies_to` that made no call, where one of a similar name did."""
        others = [name for name in self.uncovered["service"].drop_nulls() if not is_named(applies_to.service, name)]
        for name in applies_to.service or ():
            if not is_glob(name) and name not in self.services["service"] and (close := nearest(name, others)):
                yield mask(f"`applies_to` names `{name}`, which made no tool call; did you mean `{close}`?")


def _not_covered(rows: pl.DataFrame, policies: Sequence[Policy]) -> pl.DataFrame:
    is_left = [not any(each.covers(*origin) for each in policies) for origin in rows[_ORIGIN].iter_rows()]
    return rows.filter(pl.Series(is_left, dtype=pl.Boolean))


def _totals(rows: pl.DataFrame) -> pl.DataFrame:
    count, is_suspect = pl.col("count").cast(pl.Int64), pl.col("is_suspect")
    totals = rows.group_by(pl.col(_ORIGIN).replace("", None)).agg(
        calls=count.filter(~is_suspect).sum(), suspected_calls=count.filter(is_suspect).sum()
    )
    return totals.sort(-pl.col("calls") - pl.col("suspected_calls"), *_ORIGIN, nulls_last=True)


def _remedy(service: str | None, environment: str | None, scopes: Sequence[AppliesTo]) -> str:
    if not service or service.startswith(UNNAMED_SERVICE):
        return "name the service with OTEL_SERVICE_NAME, or add a policy with no `applies_to`"
    if near := next((each for each in scopes if each.environment and is_named(each.service, service)), None):
        if not environment:
            return f"a policy applies to {near}, and these spans name no environment: set deployment.environment.name"
        return f"a policy applies to {near}: add this environment to it, or give it a policy of its own"
    return "name it in a policy's `applies_to`, or add a policy with no `applies_to`"


def _perhaps(wanted: Sequence[str], real: Collection[str], lead: str) -> str:
    if close := next(filter(None, (nearest(name, real) for name in wanted)), None):
        return f"did you mean `{close}` in `applies_to`?"
    names = sorted(real)
    more = [f"{len(names) - _MOST_NAMED:,} more"] * (len(names) > _MOST_NAMED)
    return f"check `applies_to`, since {lead} {joined([*names[:_MOST_NAMED], *more], 'and')}"
