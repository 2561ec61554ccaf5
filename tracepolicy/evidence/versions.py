"""This module finds which versions of the service, harness, model, prompt and tools each episode ran on."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import cache
from typing import get_args

import polars as pl

from tracepolicy.auditing.parts import Part
from tracepolicy.evidence.metadata import Metadata
from tracepolicy.model.tokens import ANY_TOKEN
from tracepolicy.policy import Policy
from tracepolicy.policy.digest import digest_of
from tracepolicy.policy.gates import VERSIONED, Versioned
from tracepolicy.redaction.display import DisplayRedactor
from tracepolicy.redaction.storage import StorageRedactor
from tracepolicy.redaction.tokenizer import Category
from tracepolicy.support.globs import matches

Pin = Mapping[Versioned, Sequence[str]]
# Many prompts state the date and time, which does not make them a new version.
_MOMENT = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?)?"


def observe_versions(part: Part, metadata: Metadata) -> dict[str, pl.DataFrame]:
    """Return each `episode`'s `version` of each `part`, and the service or agent that it is `of`.

    The events must have transcripts.
    """
    events, found = part.events, []
    for name in VERSIONED:
        version = (
            events[name]
            if name in events
            else metadata.stated_version(name).fill_null(_digests(metadata.content(name)))
        )
        owner = "service" if name in ("service_version", "harness") else "agent"
        # Only model calls show the model, the prompt and the tool definitions.
        shows_it = True if owner == "service" else pl.col("kind") == "model"
        rows = events.select("episode", "kind", part=pl.lit(name), of=owner, version=version).filter(shows_it)
        found.append(rows.drop("kind").drop_nulls("version").unique())
    versions = pl.concat(found)
    return {
        "versions": versions.with_columns(map(DisplayRedactor(part.policy).texts, versions.select("of", "version")))
    }


@cache
def _strictest_redactor() -> StorageRedactor:
    return StorageRedactor(bytes(32), get_args(Category), ())


def _digests(texts: pl.Series) -> pl.Series:
    """Hash each text, to stand for its version.

    What a store may redact is left out first, so that a stored text and its original get the same hash.
    """
    distinct = texts.drop_nulls().unique()
    if distinct.is_empty():
        return texts
    lasting = _strictest_redactor().texts(distinct).str.replace_all(f"{ANY_TOKEN}|{_MOMENT}", "")
    digests = [f"sha256:{hashlib.sha256(text.encode()).hexdigest()[:12]}" for text in lasting]
    return texts.replace_strict(distinct, digests, default=None)


def versions(observed: pl.DataFrame, episodes: int, policy: Policy) -> pl.DataFrame:
    """Return a row for each version, and one with no `version` for the episodes that do not show a part's.

    Two agents may each have a prompt, so a part is `mixed` only where one agent or service has several versions.
    """
    tables = []
    for name in VERSIONED:
        own = observed.filter(part=name)
        counts = (
            own.with_columns(mixed=pl.col("version").n_unique().over("of") > 1)
            .group_by("part", "version")
            .agg(
                pl.col("of").drop_nulls().unique().sort(),
                episodes=pl.col("episode").n_unique(),
                mixed=pl.col("mixed").any(),
            )
        )
        tables.append(counts.sort("episodes", "version", descending=[True, False]))
        if lacking := episodes - own["episode"].n_unique():
            tables.append(pl.DataFrame({"part": name, "episodes": lacking, "mixed": False}))
    of_policy = {
        "part": "policy",
        "of": [[policy.name]],
        "version": digest_of(policy),
        "episodes": episodes,
        "mixed": False,
    }
    return pl.concat([*tables, pl.DataFrame(of_policy)], how="diagonal_relaxed").cast({"episodes": pl.Int64})


def pinned(observed: pl.DataFrame, pin: Pin) -> pl.DataFrame:
    """Return the episodes that show a pinned version of every pinned part, and whether they show `only` those."""
    own = observed.filter(pl.col("part").is_in(list(pin)))
    distinct = own.select("part", "version").unique()
    fits = [any(matches(glob, version) for glob in pin[part]) for part, version in distinct.iter_rows()]
    judged = own.join(distinct.with_columns(fits=pl.Series(fits, dtype=pl.Boolean)), on=["part", "version"])
    episodes = judged.group_by("episode").agg(parts=pl.col("part").filter("fits").n_unique(), only=pl.col("fits").all())
    return episodes.filter(parts=len(pin)).drop("parts")
