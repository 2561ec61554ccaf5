"""This module carries out a plan: it asks several questions at a time, and saves each answer as it comes."""

import threading
from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from tracepolicy.assessing.answers import AnswersFile, SavedAnswer
from tracepolicy.assessing.endpoint import EndpointUnavailable, ModelEndpoint
from tracepolicy.assessing.planning import ALREADY, NOT_REACHED, NOT_SAMPLED, OVER_CAP, Outcomes, plan
from tracepolicy.assessing.prompts import messages_for
from tracepolicy.assessing.selecting import AnswerKey, CallQuestion
from tracepolicy.assessing.sending import AnswerSender
from tracepolicy.model.errors import Error
from tracepolicy.model.evaluations import ASSESS_SERVICE
from tracepolicy.policy import Policy, load_policy
from tracepolicy.policy.sets import load_policies

_FAILURES_IN_A_ROW = 5


def load_asking(references: Sequence[str]) -> list[Policy]:
    """Return the policies. Raises `Error` if none has questions, or if one would ignore the answers to its own.

    A policy without questions is kept, since its patterns are hidden from the model and its prices count.
    """
    policies = list(load_policies(references, load_policy))
    if not any(each.questions for each in policies):
        raise Error(f"{', '.join(references)}: there is nothing to ask; add `questions:`")
    for policy in policies:
        evaluators = policy.trust.evaluators if policy.trust else ()
        if policy.questions and evaluators and ASSESS_SERVICE not in evaluators:
            raise Error(f"{policy.source.name}: no answer would count; add {ASSESS_SERVICE} to `trust.evaluators`")
    return policies


@dataclass
class Assessment:
    """What became of some questions."""

    outcomes: Outcomes = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)  # by the type of an error, the first one's text
    unfinished: set[str] = field(default_factory=set)  # the episodes with a question that a later try may answer
    stopped_by: Error | None = None

    def count(self, outcome: str) -> int:
        return sum(count for (_, each), count in self.outcomes.items() if each == outcome)

    @property
    def unanswered(self) -> int:
        """The number of questions in the sample that have no answer."""
        return self.outcomes.total() - sum(map(self.count, ("yes", "no", ALREADY, NOT_SAMPLED)))


class Assessor:
    """An assessor asks what has no answer yet. It does not ask again about a call whose reply was no answer."""

    def __init__(
        self, endpoint: ModelEndpoint, saved: AnswersFile, sender: AnswerSender | None, concurrency: int
    ) -> None:
        self.endpoint, self.saved, self.sender, self._concurrency = endpoint, saved, sender, concurrency
        self._given_up: set[AnswerKey] = set()
        self._turn = threading.Lock()
        self._works, self._failures = False, 0

    def assess(
        self, questions: Iterable[CallQuestion], progress: Callable[[str, int, int], None] | None = None
    ) -> Assessment:
        """Ask the questions. After an interrupt it waits for the requests under way, which are paid for."""
        made = plan(questions, self.saved, self._given_up)
        done, queue, stop = Assessment(made.outcomes), deque(made.to_ask), threading.Event()
        self.saved.add(made.to_save)
        if self.sender:
            self.sender.send([*made.to_send, *made.to_save])

        def work(*, alone: bool = False) -> None:
            try:
                while not (stop.is_set() or (alone and self._works)) and (each := self._next(queue)):
                    self._ask(each, done, stop)
                    if progress:
                        with self._turn:
                            progress("Asking", len(made.to_ask) - len(queue), len(made.to_ask))
            except BaseException as error:
                stop.set()
                if not isinstance(error, Error):
                    raise
                done.stopped_by = done.stopped_by or error

        with ThreadPoolExecutor(self._concurrency, "assess") as pool:
            try:
                # One request at a time until the endpoint has shown that it works, so a wrong key costs one.
                pool.submit(work, alone=True).result()
                for worker in [pool.submit(work) for _ in range(min(self._concurrency, len(queue)))]:
                    worker.result()
            finally:
                stop.set()
        for each in queue:
            self._note(each, NOT_REACHED, done, is_temporary=True)
        return done

    def _next(self, queue: deque[CallQuestion]) -> CallQuestion | None:
        with self._turn:
            return queue.popleft() if queue else None

    def _ask(self, each: CallQuestion, done: Assessment, stop: threading.Event) -> None:
        reply, endpoint = None, self.endpoint
        try:
            reply = endpoint.ask(messages_for(each.question, each.record()), stop)
        except Error:
            stop.set()
            raise
        finally:
            if reply is None:
                self._note(
                    each, NOT_REACHED if stop.is_set() or endpoint.overrun else OVER_CAP, done, is_temporary=True
                )
        if reply:
            answer = SavedAnswer(each.key, reply.label, reply.error, reply.label and reply.text, endpoint.form.model)
            earlier = self.saved.get(each.key)
            if reply.label or not earlier or earlier.error != reply.error:
                self.saved.add([answer])
            self._note(each, str(reply.label or reply.error), done, is_temporary=reply.is_fault_of_server)
            with self._turn:
                self._works |= not reply.is_fault_of_server
                self._failures = self._failures + 1 if reply.is_fault_of_server else 0
                if reply.error:
                    done.examples.setdefault(reply.error, reply.text)
                if reply.error and not reply.is_fault_of_server:
                    self._given_up.add(each.key)
            if self.sender:
                self.sender.send([answer])
        if endpoint.overrun:
            raise endpoint.overrun
        if reply and reply.error and self._failures >= _FAILURES_IN_A_ROW:
            last = ": ".join(filter(None, [reply.error, reply.text]))
            raise EndpointUnavailable(f"{endpoint.address.url} failed on {self._failures} calls in a row ({last})")

    def _note(self, each: CallQuestion, outcome: str, done: Assessment, *, is_temporary: bool) -> None:
        with self._turn:
            done.outcomes[each.question.id, outcome] += 1
            if is_temporary:
                done.unfinished.add(each.call["episode"])
