"""These passes read `gen_ai.evaluation.result` records, and give each event the evaluations that are about it.

An event's `evaluations` is null, or a JSON object that has for each name the `PARTS` that are known.
"""

import numpy as np
import polars as pl

from tracepolicy.events.build import Build
from tracepolicy.events.records import Records
from tracepolicy.events.schema import EVALUATIONS
from tracepolicy.events.tree import NONE, Rows, mask_of
from tracepolicy.model import attributes, evaluations
from tracepolicy.model.evaluations import ASSESS_SERVICE, PARTS, STATUSES
from tracepolicy.model.masks import NOT_NAMES
from tracepolicy.policy import Policy
from tracepolicy.policy.questions import QUESTION_DIGEST
from tracepolicy.sql.frames import no_values, set_where, with_series
from tracepolicy.support.sampling import draw

_READ = {
    "name": evaluations.NAME,
    "label": evaluations.LABEL,
    "score": evaluations.SCORE,
    "explanation": evaluations.EXPLANATION,
    "response": evaluations.RESPONSE_ID,
    "sampled": evaluations.SAMPLED,
    "error": attributes.ERROR_TYPE,
    "tool": attributes.TOOL,
    "call_id": attributes.CALL_ID,
    "wording": QUESTION_DIGEST,
}
_STRANDS_CASE = "gen_ai.evaluation.case.name"  # on the span of an evaluator, which lies beside the run that it scores
_STATUS = pl.Enum(STATUSES)
_OWN, _PROPOSER, _ENCLOSING = range(3)  # how far a record's span is from an event; each span further out adds one
_MOST_ENCLOSING = 32  # spans with evaluations above one event. With no limit, a chain of n would make n² pairs.


def is_evaluation(records: Records) -> pl.Series | None:
    """Tell which records are evaluations, or return None if none can be. Evaluators differ in what they call them."""
    names = records.attribute(evaluations.NAME)
    if names is None:
        return None
    return names.is_not_null() & ((records.rows["record"] != "span") | _attribute(records, _STRANDS_CASE).is_not_null())


def settings_of(policy: Policy) -> tuple[tuple[str, ...], dict[str, tuple[str, float]]]:
    """Return all of a policy that bears on which records count: its evaluators, and each question's `validity`."""
    return policy.trust.evaluators if policy.trust else (), {each.id: each.validity for each in policy.questions}


def set_evaluations_aside(build: Build) -> None:
    """Keep an evaluation from being taken for the call that it names, or from being suspected of it."""
    if (marked := is_evaluation(build.records)) is not None:
        facts = build.facts
        blanked = (set_where(marked, facts[name], None) for name in ("tool", "call_id", "decision", "blocked_by"))
        build.facts = with_series(facts, set_where(marked, facts["kind"], "ignored"), *blanked)


def attach_evaluations(build: Build) -> None:
    """Add the column `evaluations` to the events, if it is needed."""
    if not build.needs.evaluations:
        return
    column = no_values(len(build.events), EVALUATIONS["evaluations"])
    if (marked := is_evaluation(build.records)) is not None and marked.any() and len(build.events):
        answers = _with_targets(_answers(build, marked), build)
        found = _resolved(_nearest(answers, build))
        column = column.clone().scatter(found["seq"], found["evaluations"])
    build.events = with_series(build.events, evaluations=column)


def _attribute(records: Records, key: str) -> pl.Series:
    """Return an attribute's values, which are all null if no record has it."""
    found = records.attribute(key)
    return no_values(len(records), pl.String()) if found is None else found


def _answers(build: Build, marked: pl.Series) -> pl.DataFrame:
    """Return what each evaluation says, with its `status` and the row of its `span`."""
    records, (evaluators, questions) = build.records, settings_of(build.policy)
    wordings = {name: digest for name, (digest, _) in questions.items()}
    said = build.facts.select(
        "row", "episode", "trace_id", "span_id", "service", span=pl.Series(records.tree.parents)
    ).with_columns(**{name: _attribute(records, key) for name, key in _READ.items()})
    score = pl.col("score").replace({"true": "1", "false": "0"}).cast(pl.Float64, strict=False)
    is_outdated = pl.col("wording") != pl.col("name").replace_strict(wordings, default=None, return_dtype=pl.String)
    said = said.filter(marked & ~said.select(is_outdated.fill_null(False)).to_series()).with_columns(
        pl.col("label", "response", "tool", "call_id", "error").replace(NOT_NAMES, None),
        score=pl.when(score.is_finite()).then(score),
    )
    is_trusted = pl.col("service").is_in(evaluators) if evaluators else pl.lit(True)
    has_answer = pl.any_horizontal(pl.col("label", "score").is_not_null())
    status = (
        pl.when(~is_trusted.fill_null(False))
        .then(pl.lit("untrusted"))
        .when(has_answer & pl.col("error").is_null())
        .then(pl.lit("answered"))
        .when(pl.col("sampled").str.to_lowercase() == "false")
        .then(pl.lit("not_sampled"))
        .otherwise(pl.lit("failed"))
    )
    return said.with_columns(status=status.cast(_STATUS))


def _with_targets(answers: pl.DataFrame, build: Build) -> pl.DataFrame:
    """Return each answer once for each span that it is about, whose row is `target`.

    That is `NONE` for one that is about a whole trace. Azure's evaluators may name only the trace, and Strands' give
    its id as the response's.
    """
    records = build.records
    is_of_trace = pl.col("span_id").is_null() & pl.col("response").is_null() | (
        pl.col("response") == pl.col("trace_id")
    )
    answers = answers.with_columns(is_of_trace=is_of_trace.fill_null(False) & pl.col("trace_id").is_not_null())
    if answers["response"].count():
        responses = build.facts.select("episode", "trace_id", "record", responder="row").with_columns(
            response=_attribute(records, evaluations.RESPONSE_ID)
        )
        responses = responses.filter(record="span").drop("record").drop_nulls()
        # A response that the record's own span has needs no search, which matters where a mock repeats one id.
        own = responses.select("response", span="responder", is_own=True)
        answers = answers.join(own, ["response", "span"], "left")
        answers = answers.with_columns(response=pl.when(pl.col("is_own").is_null()).then("response"))
        # Partitions and a store's rounds hold whole traces and whole episodes, so the search goes no further.
        near = (answers.join(responses, [key, "response"])["row", "responder"] for key in ("trace_id", "episode"))
        answers = answers.join(pl.concat(near).unique(), "row", "left").with_columns(
            span=pl.coalesce("responder", "span")
        )
        is_loose = (pl.col("span") == NONE) & pl.col("response").is_not_null() & ~pl.col("is_of_trace")
        build.loose_evaluations = int(build.is_wanted.gather(answers.filter(is_loose)["row"]).sum())
    answers = answers.filter((pl.col("span") != NONE) | pl.col("is_of_trace"))
    return answers.with_columns(target=pl.when("is_of_trace").then(NONE).otherwise("span"))


def _standing_for(build: Build) -> Rows:
    """Return for each row that of the record which stands for it: itself, unless it was merged into another."""
    facts, rows = build.facts, np.arange(len(build.facts))
    if len(build.folded):
        spans = facts["trace_id", "span_id", "row"].filter(facts["record"] == "span")
        inner = spans.join(build.folded, ["trace_id", "span_id"], suffix="_outer")
        rows[inner["row"].to_numpy()] = inner["row_outer"].to_numpy()
    for merged, kept in build.merged_models:
        rows[merged] = kept
    return rows[rows]


def _nearest(answers: pl.DataFrame, build: Build) -> pl.DataFrame:
    """Return the answers that count for each event `seq`: for each name, those on the nearest span that has any."""
    events, standing = build.events, _standing_for(build)
    of_traces, answers = answers.filter("is_of_trace"), answers.filter(~pl.col("is_of_trace"))
    answers = answers.with_columns(target=pl.Series(standing[answers["target"].to_numpy()]))
    own = events.select("seq", "kind", "inferred", its_tool="tool", its_call_id="call_id", target="row", distance=_OWN)

    def at(rows: Rows, distance: int) -> pl.DataFrame:
        return own.with_columns(target=pl.Series(rows), distance=distance).filter(pl.Series(rows != NONE))

    rows = events["row"].to_numpy()
    places = [own, at(_proposers(events), _PROPOSER)]
    # What is said of one call is not said of the calls under it, so only a span that is no event passes an answer down.
    encloses = np.zeros(len(standing), bool)
    encloses[answers["target"].to_numpy()] = True
    encloses[rows[mask_of(events["kind"].is_in(["call", "model", "retrieval"]))]] = False
    outer = build.records.tree.above(encloses)
    while ((rows := np.append(outer, NONE)[rows]) != NONE).any() and len(places) < _ENCLOSING + _MOST_ENCLOSING:
        places.append(at(rows, _ENCLOSING + len(places)))
    in_traces = own.with_columns(events["trace_id"], distance=_ENCLOSING + len(places)).drop("target")
    pairs = pl.concat(
        [pl.concat(places).join(answers, "target"), in_traces.join(of_traces, "trace_id")], how="diagonal"
    )

    is_own_span = (pl.col("distance") == _OWN) & ~pl.col("inferred")
    names_a_call = pl.col("tool").is_not_null() | pl.col("call_id").is_not_null()
    agrees = (pl.col(name).is_null() | pl.col(name).eq_missing(pl.col(f"its_{name}")) for name in ("tool", "call_id"))
    is_about_it = (
        pl.when(names_a_call)
        .then((pl.col("kind") == "call") & (is_own_span | pl.all_horizontal(agrees)))
        .otherwise(is_own_span | (pl.col("distance") != _OWN))  # an inferred call only borrows a model call's span
    )
    # A record that is not trusted must not hide one that is.
    distance = pl.when(pl.col("status") == "untrusted").then(_ENCLOSING + len(places) + 1).otherwise("distance")
    pairs = _without_outgrown_samples(pairs.filter(is_about_it), build)
    return pairs.filter(distance == distance.min().over("seq", "name"))


def _without_outgrown_samples(pairs: pl.DataFrame, build: Build) -> pl.DataFrame:
    """Drop each record by which `assess` left out a call that is now in its question's sample."""
    shares = {name: share for name, (_, share) in settings_of(build.policy)[1].items()}
    is_left_out = (pl.col("status") == "not_sampled") & pl.col("service").eq_missing(ASSESS_SERVICE)
    pairs = pairs.with_columns(its_episode=build.events["episode"].gather(pairs["seq"]))
    draws = {episode: draw(episode) for episode in pairs.filter(is_left_out)["its_episode"].unique()}
    drawn = pl.col("its_episode").replace_strict(draws, default=1.0, return_dtype=pl.Float64)
    share = pl.col("name").replace_strict(shares, default=0.0, return_dtype=pl.Float64)
    return pairs.filter(~(is_left_out & (drawn < share)))


def _proposers(events: pl.DataFrame) -> Rows:
    """Return for each call the row of the model call that asked for it, or `NONE` if that asked for something else."""
    proposer = events.select(pl.col("row", "trace_id").gather(pl.col("proposed_by")))
    is_as_asked = events["proposal"].is_in(["same", "copied"]).fill_null(proposer["trace_id"] == events["trace_id"])
    return np.where(mask_of(is_as_asked), proposer["row"].fill_null(NONE).to_numpy(), NONE)


def _resolved(pairs: pl.DataFrame) -> pl.DataFrame:
    """Return each event's `evaluations`. A label or a score is known only if all the answers that have one agree."""
    is_answer = pl.col("status") == "answered"
    label, score, explanation = (pl.col(name).filter(is_answer).drop_nulls().unique().sort() for name in PARTS[:3])
    each = pairs.group_by("seq", "name").agg(pl.col("status").min(), label, score, explanation)
    differs = pl.any_horizontal(pl.col("label", "score").list.len() > 1)
    each = each.with_columns(
        *(pl.when(pl.col(name).list.len() == 1).then(pl.col(name).list.first()) for name in ("label", "score")),
        pl.when(pl.col("explanation").list.len() > 0).then(pl.col("explanation").list.join("\n")),
        status=pl.when(differs).then(pl.lit("conflicting")).otherwise(pl.col("status").cast(pl.String)),
    )
    key = pl.struct("name").struct.json_encode().str.strip_prefix('{"name":').str.strip_suffix("}")
    entries = each.sort("name").select("seq", entry=key + ":" + pl.struct(PARTS).struct.json_encode())
    return entries.group_by("seq").agg(evaluations="{" + pl.col("entry").str.join(",") + "}")


def part_of(events: pl.DataFrame, name: str, part: str) -> pl.Series:
    """Return one part of an evaluation for each event, as text. It is null where the part is unknown."""
    kind = pl.Struct({name: pl.Struct({part: pl.Float64 if part == "score" else pl.String})})
    return events["evaluations"].str.json_decode(kind).struct[0].struct[0].cast(pl.String)
