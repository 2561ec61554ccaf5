"""This module writes answers as `gen_ai.evaluation.result` log records in OTLP/JSON, and keeps a file of them."""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tracepolicy.assessing.journal import Journal
from tracepolicy.assessing.selecting import AnswerKey
from tracepolicy.model import attributes, evaluations
from tracepolicy.model.evaluations import ASSESS_SERVICE, STATUSES, Status
from tracepolicy.policy.questions import QUESTION_DIGEST

RECORDS_PER_REQUEST = 500
_MODEL = "tracepolicy.evaluation.model"  # `gen_ai.request.model` would read as the model that was evaluated
_TYPES = {str: "stringValue", bool: "boolValue", float: "doubleValue"}


@dataclass(frozen=True, slots=True)
class SavedAnswer:
    """One record. It has a `label`, or an `error`, or neither if the sample left its call out."""

    key: AnswerKey
    label: str | None = None
    error: str | None = None
    explanation: str | None = None
    model: str | None = None
    time: int = field(default_factory=time.time_ns)

    @property
    def status(self) -> Status:
        return "answered" if self.label else "failed" if self.error else "not_sampled"

    def as_record(self) -> dict[str, Any]:
        key = self.key
        values = {
            evaluations.NAME: key.name,
            evaluations.LABEL: self.label,
            evaluations.SCORE: float(self.label == "yes") if self.label else None,
            evaluations.EXPLANATION: self.explanation or None,
            attributes.ERROR_TYPE: self.error,
            evaluations.SAMPLED: False if self.status == "not_sampled" else None,
            attributes.TOOL: key.tool,
            attributes.CALL_ID: key.call_id,
            QUESTION_DIGEST: key.digest,
            _MODEL: self.model,
        }
        ids = {"traceId": key.trace_id, "spanId": key.span_id}
        return {"timeUnixNano": str(self.time), "eventName": evaluations.EVENT, **ids, "attributes": _pairs(values)}


def _pairs(values: dict[str, Any]) -> list[dict[str, Any]]:
    return [{"key": key, "value": {_TYPES[type(value)]: value}} for key, value in values.items() if value is not None]


def request_of(answers: Sequence[SavedAnswer]) -> dict[str, Any]:
    """Return an OTLP request that holds these records."""
    logs = {"scope": {"name": "tracepolicy.assess"}, "logRecords": [each.as_record() for each in answers]}
    resource = {"attributes": _pairs({"service.name": ASSESS_SERVICE})}
    return {"resourceLogs": [{"resource": resource, "scopeLogs": [logs]}]}


def _answers_in(request: Any) -> list[SavedAnswer]:
    scopes = (scope for resource in request["resourceLogs"] for scope in resource["scopeLogs"])
    return [_answer(record) for scope in scopes for record in scope["logRecords"]]


def _answer(record: Any) -> SavedAnswer:
    values = {each["key"]: dict(each["value"]).get("stringValue") for each in record["attributes"]}
    call = (record["traceId"], record["spanId"], values.get(attributes.TOOL), values.get(attributes.CALL_ID))
    said = map(values.get, (evaluations.LABEL, attributes.ERROR_TYPE, evaluations.EXPLANATION, _MODEL))
    key = AnswerKey(*call, str(values[evaluations.NAME]), values.get(QUESTION_DIGEST))
    label, error, explanation, model = said
    return SavedAnswer(key, label, error, explanation, model, int(record["timeUnixNano"]))


class AnswersFile:
    """The file of answers, with the record that counts for each key. Any thread may add to it."""

    def __init__(self, path: Path) -> None:
        self.journal = Journal(path, b'{"resourceLogs":[{"resource":')
        self._best: dict[AnswerKey, SavedAnswer] = {}
        self._turn = threading.Lock()

    def load(self) -> None:
        for answers in self.journal.read(_answers_in):
            self._note(answers)

    def get(self, key: AnswerKey) -> SavedAnswer | None:
        return self._best.get(key)

    def add(self, answers: Sequence[SavedAnswer]) -> None:
        for start in range(0, len(answers), RECORDS_PER_REQUEST):
            self.journal.append(request_of(answers[start : start + RECORDS_PER_REQUEST]))
        self._note(answers)

    def _note(self, answers: Sequence[SavedAnswer]) -> None:
        with self._turn:
            for answer in answers:
                known = self._best.get(answer.key, answer)
                if STATUSES.index(answer.status) <= STATUSES.index(known.status):
                    self._best[answer.key] = answer
