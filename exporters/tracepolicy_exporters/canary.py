"""This module gives the verdict on a canary, which Argo Rollouts and Flagger each ask for in their own way."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from tracepolicy.model.decisions import Release
from tracepolicy_exporters.base import Answer, Duration, History, Plan, Polled, Question, Skip

Verdict = Literal["pass", "fail", "insufficient_data"]


class Canary(Polled):
    """A polled target that fails a blamed version, and passes another once enough of its episodes are judged."""

    verbs: ClassVar[tuple[str, ...]]

    min_episodes: Annotated[int, Field(ge=1)] = 20
    cooldown: Duration = 0  # failing one canary is no reason to pass the next

    def plan(self, release: Release, history: History) -> Plan:
        if release.service_version is None:
            raise Skip("the spans have no service.version")
        return Plan(f"fail the canary of {release}")

    def apply(self, plan: Plan) -> None:
        """Do nothing, since the controller acts when it next asks."""

    def check(self) -> str:
        return f"answers for {self.service} when it is asked: {', '.join(self.verbs)}"

    def status(self, verb: str, verdict: Verdict) -> int:
        """Return the HTTP status that gives this verdict to the controller."""
        return 200

    def answer(self, question: Question, history: History) -> Answer:
        """Give the verdict on a version. It holds nothing from a trace: controllers copy it into Kubernetes events."""
        if question.verb not in self.verbs:
            return Answer(404, {"error": f"ask for one of: {', '.join(self.verbs)}"})
        if not (version := question.values.get("version")):
            return Answer(400, {"error": "give the canary's service.version as `version`"})
        release = Release(self.service, version, self.environment)
        episodes = history.judged_episodes(release, self.min_episodes)
        verdict: Verdict = "pass" if episodes >= self.min_episodes else "insufficient_data"
        if release in history.bad_releases():
            # A pause hands the decision to a person. It does not make the release good.
            verdict = "insufficient_data" if history.is_paused() else "fail"
        body = {"verdict": verdict, "episodes": episodes, "min_episodes": self.min_episodes}
        if not self.enabled:
            return Answer(self.status(question.verb, "pass"), body | {"verdict": "pass", "dry_run": verdict})
        return Answer(self.status(question.verb, verdict), body)
