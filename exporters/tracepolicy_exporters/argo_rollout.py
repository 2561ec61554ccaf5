"""This exporter aborts an Argo Rollout, or undoes it once it is promoted, when an abort would only be cleared."""

from collections.abc import Iterator
from typing import ClassVar

from pydantic import Field

from tracepolicy.model.decisions import Release
from tracepolicy_exporters.base import History, Hold, Plan, Refused, Retry, Skip, Undone
from tracepolicy_exporters.kubernetes_api import Name, Object
from tracepolicy_exporters.workloads import Revision, Workload, is_planned


class ArgoRollout(Workload):
    kind: ClassVar[str] = "Rollout"
    revision_key: ClassVar[str] = "rollout.argoproj.io/revision"
    hash_label: ClassVar[str] = "rollouts-pod-template-hash"

    name: Name = Field(alias="rollout")
    promote_full: bool = True

    @property
    def path(self) -> str:
        return f"/apis/argoproj.io/v1alpha1/namespaces/{self.namespace}/rollouts/{self.name}"

    def holder(self, workload: Object) -> tuple[str, Object]:
        if not (reference := workload["spec"].get("workloadRef")):
            return self.path, workload
        if reference.get("kind") != "Deployment":
            raise Refused(f"{self.title} takes its pods from a {reference.get('kind')}, and not from a Deployment")
        path = f"/apis/apps/v1/namespaces/{self.namespace}/deployments/{reference['name']}"
        deployment = self.call("GET", path)
        if workload["status"].get("workloadObservedGeneration") != str(deployment["metadata"]["generation"]):
            raise self.lagging()
        return path, deployment

    def is_same(self, wanted: Object, running: Object) -> bool:
        """Compare only the images, since the API server fills in a ReplicaSet's defaults and not a Rollout's."""
        ours, theirs = ([each.get("image") for each in pods["spec"]["containers"]] for pods in (wanted, running))
        return ours == theirs

    def plan(self, release: Release, history: History) -> Plan:
        rollout, revisions = self.look()
        current = revisions[0]
        self.require_running(release, rollout, revisions, history)
        stable = next((each for each in revisions if each.hash == rollout["status"].get("stableRS")), None)
        if stable is None or stable is current:
            return self.plan_undo(rollout, revisions, history)
        if rollout["status"].get("abort"):
            raise Skip(f"{self.title} is aborted already")
        if stable.version in {current.version, *self.bad_versions(history)}:
            raise Refused(f"the stable version of {self.title}, {stable.version}, is known to be bad too")
        summary = f"abort {self.title}, so that {stable.version} takes over from {current.version}"
        return Plan(summary, self.pins(rollout, current) | {"abort": stable.hash, "to_version": stable.version or ""})

    def lingering(self, workload: Object, replaced: list[Revision]) -> str | None:
        """Go by the stable version, which has most of the traffic for as long as the steps take."""
        stable = next((each for each in replaced if each.hash == workload["status"].get("stableRS")), None)
        return f"{stable.version} is still the stable version" if stable else None

    def apply(self, plan: Plan) -> None:
        if "abort" not in plan.pins:
            super().apply(plan)
            return
        rollout, revisions = self.look()
        self.require_unchanged(plan, rollout, revisions[0])
        if rollout["status"].get("stableRS") != plan.pins["abort"]:
            raise Hold(f"{self.title} was promoted meanwhile")
        if not rollout["status"].get("abort"):
            self._set_status(rollout, "abort")

    def _set_status(self, rollout: Object, field: str) -> None:
        patch = {"metadata": {"resourceVersion": rollout["metadata"]["resourceVersion"]}, "status": {field: True}}
        self.call("PATCH", f"{self.path}/status", patch, "application/merge-patch+json")

    def successor(self, plan: Plan, workload: Object, revisions: list[Revision], history: History) -> Revision:
        current, status, bad = revisions[0], workload["status"], plan.pins["version"]
        stable = next((each for each in revisions if each.hash == status.get("stableRS")), current)
        if "abort" in plan.pins and current.version == bad and stable is not current:
            if not status.get("abort"):
                raise Undone(f"{self.title} was retried, so the canary of {bad} runs again")
            if not status.get("abortedAt"):
                raise Retry(f"the controller has not acted on the abort of {self.title}")
            return stable
        if current.version == bad or stable.version != bad:
            return current
        # The blamed version is still the stable one, and to Argo the way back is a canary like any other.
        if status.get("abort"):
            raise Refused(f"the update of {self.title} to {current.version} was aborted, so {bad} stays stable")
        is_ours = is_planned(plan, current) and current.number == int(plan.pins["revision"]) + 1
        # The controller clears promoteFull when it first sees a new template, so this cannot be part of `apply`.
        is_due = is_ours and status.get("currentPodHash") == current.hash and not status.get("promoteFull")
        if is_due and self.promote_full and self.enabled and not history.is_paused():
            self._set_status(workload, "promoteFull")
        doing = ": ".join(filter(None, (status.get("phase"), status.get("message"))))
        raise Retry(f"{bad} is still the stable version" + (f" ({doing})" if doing else ""))

    def serves(self, workload: Object, revision: Revision) -> bool:
        """Go by the traffic where Argo routes it, since it may keep pods that get none for as long as it is told to."""
        status, strategy = workload["status"], workload["spec"].get("strategy") or {}
        if "blueGreen" in strategy and (active := status.get("blueGreen", {}).get("activeSelector")):
            return bool(active == revision.hash)
        if weights := status.get("canary", {}).get("weights"):
            routes = (weights.get("canary", {}), weights.get("stable", {}), *weights.get("additional", ()))
            return any(each.get("podTemplateHash") == revision.hash and each.get("weight") for each in routes)
        return True

    def warnings(self) -> Iterator[str]:
        yield from super().warnings()
        if not self.promote_full and not self.call("GET", self.path)["spec"].get("rollbackWindow"):
            yield f"with no `promote_full` and no rollbackWindow, an undo of {self.title} waits at every step"

    def check(self) -> str:
        if self.enabled:
            self.call("PATCH", f"{self.path}/status?dryRun=All", {}, "application/merge-patch+json")
        return super().check()
