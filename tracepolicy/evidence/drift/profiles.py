"""This module builds, saves and loads a profile: the number of episodes that show each feature of the traffic.

A feature is, for example, that a tool failed or had a certain argument. A profile holds names, and never values.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import msgspec
import polars as pl

from tracepolicy.auditing.parts import Part
from tracepolicy.evidence.metadata import Metadata
from tracepolicy.evidence.versions import observe_versions
from tracepolicy.model.content import decode_json
from tracepolicy.model.errors import InputError
from tracepolicy.support.files import decode_text

KEYS = ("feature", "of", "name")
EVERY_TOOL = ""
VERSIONED = ("model", "prompt", "tool_definitions")
_DEEPEST = 3
_MOST_FIELDS = 200
_MOST_ITEMS = 20
_FIELD_NAME = re.compile(r"[^\W\d][\w-]{0,63}")
_LOOKS_LIKE_AN_ID = re.compile(r"(\d.*){3}")


def observe_features(part: Part, metadata: Metadata) -> pl.DataFrame:
    """Return a row for each episode and each feature that it shows.

    A feature is `of` a tool or of a part of the release, and may have a `name`. It counts once in an episode, because
    an agent retries and loops, so its calls are not independent.
    """
    events = part.events.select("episode", "kind", "tool", "outcome", "decision", args="args_key")
    is_nameless = (pl.col("kind") == "call") & (pl.col("tool").fill_null(EVERY_TOOL) == EVERY_TOOL)
    events = events.with_columns(tool=pl.when(is_nameless).then(pl.lit("(no name)")).otherwise("tool"))
    calls, decisions = events.filter(kind="call"), events.filter(kind="approval").drop_nulls("tool")
    ran, denied = calls.filter(pl.col("outcome") != "blocked"), decisions.filter(decision="denied")
    approved = ran.join(decisions.filter(decision="approved"), on=["episode", "tool"], how="semi")
    of_tools = {
        "tried": pl.concat([calls, decisions]),
        "ran": ran,
        "failed": ran.filter(outcome="failed"),
        "approved": approved,
        "stopped": pl.concat([calls.filter(outcome="blocked"), denied]),
        "args_known": calls.drop_nulls("args"),
    }
    versions = observe_versions(part, metadata)["versions"].filter(pl.col("part").is_in(VERSIONED))

    def features(rows: pl.DataFrame, feature: str, of: pl.Expr, name: pl.Expr | None = None) -> pl.DataFrame:
        return rows.select(
            "episode", feature=pl.lit(feature), of=of, name=pl.lit("") if name is None else name
        ).unique()

    return pl.concat(
        [
            features(events, "episode", pl.lit("")),
            *(
                features(rows, name, of)
                for name, rows in of_tools.items()
                for of in (pl.col("tool"), pl.lit(EVERY_TOOL))
            ),
            features(_with_fields(of_tools["args_known"]), "field", pl.col("tool"), pl.col("field")),
            features(versions, "version_known", pl.col("part")),
            features(versions, "version", pl.col("part"), pl.col("version")),
        ]
    )


def count_features(features: pl.DataFrame) -> pl.DataFrame:
    """Count the episodes of each feature, or add up such counts. Each feature keeps one `episode` as an example."""
    if "episodes" not in features:
        features = features.with_columns(episodes=1)
    return features.group_by(KEYS).agg(pl.col("episodes").cast(pl.Int64).sum(), pl.col("episode").min()).sort(KEYS)


def observe_profile(part: Part) -> dict[str, pl.DataFrame]:
    """Return the profile of one part, as an audit's `extract` function."""
    return {"profile": count_features(observe_features(part, Metadata(part.events, part.rows)))}


def _with_fields(calls: pl.DataFrame) -> pl.DataFrame:
    distinct = calls["args"].unique()
    fields = [
        [field for _, field in zip(range(_MOST_FIELDS), _fields(decode_json(text), "", 0), strict=False)]
        for text in distinct
    ]
    shapes = pl.DataFrame({"args": distinct, "field": pl.Series(fields, dtype=pl.List(pl.String))})
    return calls.join(shapes.explode("field", empty_as_null=False, keep_nulls=False), on="args")


def _fields(value: Any, path: str, depth: int) -> Iterator[str]:
    """Yield each field with its type, such as `amount: number` and `to[]: text`. A null counts as absent."""
    if value is None:
        return
    if path:
        kinds = {bool: "boolean", str: "text", list: "list", dict: "object"}
        yield f"{path}: {kinds.get(type(value), 'number')}"
    if isinstance(value, list) and depth <= _DEEPEST:
        yield from dict.fromkeys(
            field for item in value[:_MOST_ITEMS] for field in _fields(item, f"{path}[]", depth + 1)
        )
    elif isinstance(value, dict) and depth < _DEEPEST:
        for key, item in value.items():
            # A key may be data, as in a map from addresses or ids to amounts.
            name = key if _FIELD_NAME.fullmatch(key) and not _LOOKS_LIKE_AN_ID.search(key) else "*"
            yield from _fields(item, f"{path}.{name}" if path else name, depth + 1)


class _Count(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    feature: str
    of: str
    name: str
    episodes: int


class _BaselineDocument(msgspec.Struct):
    tracepolicy_baseline: Literal[1]  # the format's version
    about: str
    features: list[_Count]


def baseline_text(profile: pl.DataFrame, about: str) -> str:
    """Write a profile as JSON, one feature a line in a fixed order, so that a new baseline reads well as a diff."""
    rows = b",\n".join(b"  " + msgspec.json.encode(row) for row in profile.select(*KEYS, "episodes").iter_rows())
    head = f'{{"tracepolicy_baseline": 1,\n "about": {msgspec.json.encode(about).decode()},\n'
    return f'{head} "features": [\n{rows.decode()}\n]}}\n'


def read_baseline(path: str | os.PathLike[str]) -> tuple[pl.DataFrame, str]:
    """Return a baseline's profile and its description. Raise `InputError` if the file cannot be used."""
    hint = "make one with `tracepolicy drift --save FILE TRACES`"
    try:
        data = Path(path).read_bytes()
        text = decode_text(data)
        file = msgspec.json.decode(text, type=_BaselineDocument)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; a baseline is one file: {hint}") from error
    except (UnicodeDecodeError, msgspec.DecodeError) as error:
        raise InputError(f"{path}: not a baseline that this version reads ({error}); {hint}") from error
    schema = {**dict.fromkeys(KEYS, pl.String()), "episodes": pl.Int64()}
    counts = [msgspec.structs.astuple(each) for each in file.features]
    if not all(0 < count[-1] < 2**53 for count in counts) or len({count[:-1] for count in counts}) < len(counts):
        raise InputError(f"{path}: a feature is listed twice, or its count is not a count; {hint}")
    return pl.DataFrame(counts, schema=schema, orient="row"), file.about
