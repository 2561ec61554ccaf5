"""This module sums up, for the account of a run, what the events were built from and what gave no event."""

import polars as pl

from tracepolicy.events.build import Build
from tracepolicy.events.coverage import is_covered
from tracepolicy.events.transcripts.tool_definitions import DEFINITION_KEYS
from tracepolicy.spans.table import SOURCE
from tracepolicy.sql.frames import no_values, with_schema

# The spans and log records that were read, and the calls that were understood, from each source and service.
INPUTS = pl.Schema({"source": pl.String(), "service": pl.String(), "records": pl.Int64(), "calls": pl.Int64()})
_PLACE = ("episode", "trace_id", "span_id", "start_ns", "service", "service_version")
# A row for each suspected call. `signal` is a draft that would read its record, and is null for a model's proposal.
SUSPECTS = pl.Schema(
    {**dict.fromkeys((*_PLACE, "source", "tool", "name", "signal"), pl.String()), "start_ns": pl.Int64()}
)
# In place of a draft, a call whose record does not say which tool ran has this and its dialect's name.
UNNAMED = "unnamed: "
# The texts that define the tools which each episode's models were offered.
DEFINITIONS = pl.Schema({"episode": pl.String(), "text": pl.String()})


def inputs_of(build: Build) -> pl.DataFrame:
    """Return the table that `INPUTS` describes."""
    facts, events = build.facts, build.events
    own = pl.DataFrame([_sources(build), facts["service"]])
    read = own.filter(build.is_wanted & (facts["record"] != "event")).group_by("source", "service").len("records")
    calls = own[events["row"].filter(events["kind"] == "call")].group_by("source", "service").len("calls")
    both = pl.concat([read, calls], how="diagonal").group_by("source", "service").sum()
    return with_schema(both, INPUTS)


def suspects_of(build: Build) -> pl.DataFrame:
    """Return the table that `SUSPECTS` describes, for the policy's own services."""
    rows, applies_to = build.suspects["row"], build.policy.applies_to
    suspects = with_schema(build.facts[_PLACE][rows].hstack([_sources(build).gather(rows), *build.suspects]), SUSPECTS)
    return (
        suspects.filter(is_covered(build.facts["service", "environment"][rows], applies_to)) if applies_to else suspects
    )


def definitions_of(build: Build) -> pl.DataFrame:
    """Return the table that `DEFINITIONS` describes."""
    records, episodes = build.records, build.facts["episode"]
    if not (keys := list(filter(DEFINITION_KEYS.search, records.keys))):
        return DEFINITIONS.to_frame()
    found = records.entries(keys)
    return pl.DataFrame({"episode": episodes.gather(found["row"]), "text": found["value"]}).drop_nulls().unique()


def _sources(build: Build) -> pl.Series:
    rows = build.records.rows
    return rows[SOURCE] if SOURCE in rows else no_values(len(rows), pl.String()).alias(SOURCE)
