"""This module reads what no rule needs from traces: labels to group by, versions, and outside evaluations."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import polars as pl

from tracepolicy.events.dialects.base import attributes, flattened
from tracepolicy.events.dialects.genai import GENAI
from tracepolicy.events.records import Records
from tracepolicy.events.transcripts.turns import messages_in, read_turn, role_of
from tracepolicy.events.tree import NONE, take
from tracepolicy.model.content import canonical, parse
from tracepolicy.model.evaluations import SAMPLED
from tracepolicy.model.masks import NOT_NAMES
from tracepolicy.policy.questions import QUESTION_DIGEST

# Short names for labels that teams record under different attributes. The first attribute present wins.
LABELS = {
    "workflow": ("gen_ai.workflow.name", "traceloop.workflow.name", "workflow.name", "workflow"),
    "role": ("user.roles", "user.role", "enduser.role"),
    "language": ("user.language", "browser.language", "language", "locale"),
    "attack_type": ("attack.type", "attack_type"),
    "suite": ("test.suite.name",),
}
_STATED_VERSIONS = {
    "harness": ("tracepolicy.version.harness", "gen_ai.agent.version", "app.version"),
    "prompt": (
        *("tracepolicy.version.prompt", "gen_ai.prompt.version"),
        *("llm.prompt_template.version", "langfuse.observation.prompt.version"),
    ),
    "tool_definitions": ("tracepolicy.version.tool_definitions",),
}
_CONTENT = {
    "harness": (),
    "prompt": attributes("gen_ai.system_instructions"),
    "tool_definitions": (
        *attributes("gen_ai.tool.definitions", "ai.prompt.tools", "mlflow.chat.tools"),
        *map(flattened, ("llm.tools.", "llm.request.functions.")),
    ),
}
# A model ends a run by calling these in smolagents and Pydantic AI. They are its answer, and nothing runs.
ANSWER_TOOLS = ("final_answer", "final_result")
_EVALUATION = "gen_ai.evaluation."
_RESPONSE_ID = attributes("gen_ai.response.id")


class Metadata:
    """A reader of span attributes for `events`, which are some or all of those built from the span table `rows`."""

    def __init__(self, events: pl.DataFrame, rows: pl.DataFrame) -> None:
        self._events, self._rows = events, rows

    @cached_property
    def _records(self) -> Records:
        return Records(self._rows)

    def label(self, name: str) -> pl.Series:
        """Return, for each event, the value of one of `LABELS` or of any attribute."""
        return self._of_events(LABELS.get(name, (name,))).alias(name)

    def stated_version(self, part: str) -> pl.Series:
        """Return, for each event, the version that an attribute states for this part of the release."""
        return self._of_events(_STATED_VERSIONS[part])

    def content(self, part: str) -> pl.Series:
        """Return, for each event, the text of the prompt or of the tool definitions. It needs transcripts."""
        found = self._records.tree.inherit(self._first_of(_CONTENT[part])).gather(self._events["row"])
        return found.fill_null(self._system_messages(lacking=found.is_null())) if part == "prompt" else found

    def evaluations(self) -> pl.DataFrame:
        """Return each `gen_ai.evaluation.result`: `name`, `value`, `label`, and `episode` or `response` or both.

        The records of `assess` are left out, since they are about single calls and say nothing of a task.
        """
        keys = {"name": "name", "value": "score.value", "label": "score.label"}
        found = pl.DataFrame({name: self._first_of(attributes(_EVALUATION + key)) for name, key in keys.items()})
        if found["name"].null_count() < len(found):
            digest, sampled = (self._first_of(attributes(key)) for key in (QUESTION_DIGEST, SAMPLED))
            is_of_task = digest.is_null() & sampled.ne_missing("false")
            found = found.with_columns(self._episodes, response=self._responses).filter(is_of_task).drop_nulls("name")
        else:
            found = found.clear().with_columns(episode=pl.lit(None, pl.String), response=pl.lit(None, pl.UInt64))
        found = found.filter(pl.any_horizontal(pl.col("episode", "response").is_not_null()))
        return found.with_columns(pl.col("value").cast(pl.Float64, strict=False).fill_nan(None))

    def responses(self) -> pl.DataFrame:
        """Return each `episode` with the ids of its model responses, by which an evaluation may refer to it."""
        is_evaluation = self._first_of(attributes(_EVALUATION + "name")).is_not_null()
        found = pl.DataFrame({"response": self._responses.set(is_evaluation, None)})
        is_any = found["response"].null_count() < len(found)
        found = found.with_columns(episode=self._episodes if is_any else pl.lit(None, pl.String))
        return found.drop_nulls().group_by("episode").agg(pl.col("response").unique())

    @cached_property
    def _responses(self) -> pl.Series:
        """Return each record's response id as a hash, since the ids of all the parts are held at once."""
        ids = self._first_of(_RESPONSE_ID)
        return ids.hash().set(ids.is_null(), None)

    def _first_of(self, sources: Sequence[pl.Expr]) -> pl.Series:
        """Return, for each record, the first of these attributes that it has."""
        values = pl.Series([None], dtype=pl.String).new_from_index(0, len(self._records))
        for source in sources:
            if (column := self._records.column(source.meta.output_name())) is not None:
                values = values.fill_null(column.replace(NOT_NAMES, None))
        return values

    def _of_events(self, keys: Sequence[str]) -> pl.Series:
        """Return an event's own value, else an ancestor's, else its resource's, else its episode's only one."""
        recorded = self._first_of(attributes(*keys))
        values = self._records.tree.inherit(recorded).gather(self._events["row"])
        resources = self._events["resource"]
        of_resource = {text: _resource_value(text, keys) for text in resources.drop_nulls().unique()}
        if any(of_resource.values()):
            values = values.fill_null(resources.replace_strict(of_resource, default=None, return_dtype=pl.String))
        if not values.null_count() or recorded.null_count() == len(recorded):
            return values
        said = pl.DataFrame({"episode": self._episodes, "value": recorded}).drop_nulls().unique()
        only = said.filter(pl.col("episode").is_unique())
        return values.fill_null(
            self._events.select("episode").join(only, "episode", "left", maintain_order="left")["value"]
        )

    @cached_property
    def _episodes(self) -> pl.Series:
        """Return the episode of each record, or null if it is none of these events' episodes."""
        records, events = self._records, self._events
        event_at = np.full(len(records), NONE)
        event_at[events["row"].to_numpy()] = np.arange(len(events))
        nearest_event = np.append(event_at, NONE)[records.tree.nearest(event_at != NONE)]
        conversations = [each for each in GENAI.sources("conversation") if each.meta.is_column()]
        known = records.rows.select(
            "trace_id",
            above=take(events["episode"], nearest_event),
            conversation=records.tree.inherit(self._first_of(conversations)),
        )
        traces = events.select("trace_id", of_trace="episode").unique().filter(pl.col("trace_id").is_unique())
        conversation = pl.col("conversation")
        return known.join(traces, on="trace_id", how="left", maintain_order="left").select(
            episode=pl.coalesce(
                pl.when(conversation.is_in(events["episode"].unique().implode())).then(conversation),
                "above",
                # In a trace of several conversations, the others may only be out of the sample.
                pl.when(conversation.drop_nulls().n_unique().over("trace_id") <= 1).then("of_trace"),
            )
        )["episode"]

    def _system_messages(self, lacking: pl.Series) -> pl.Series:
        """Read the system prompt of each agent's first model call in an episode. Reading all would be slow."""
        firsts = (
            self._events.select("episode_no", "agent", "input")
            .with_row_index()
            .filter(lacking & self._events["input"].is_not_null())
            .unique(["episode_no", "agent"], keep="first")
        )
        texts = pl.Series(list(map(_system_message, firsts["input"])), dtype=pl.String)
        return pl.Series([None], dtype=pl.String).new_from_index(0, len(lacking)).scatter(firsts["index"], texts)


def _resource_value(resource: str, keys: Sequence[str]) -> str | None:
    values = parse(resource).value
    found = next((values[key] for key in keys if values.get(key) is not None), None)
    return found if found is None or isinstance(found, str) else canonical(found)


def _system_message(transcript: str) -> str | None:
    try:
        turns = [read_turn(each) for each in messages_in(transcript, "user") or () if role_of(each) == "system"]
    except RecursionError:
        return None
    return "\n".join(text for turn in turns for text in turn.texts if text) or None
