"""This exporter aborts an Argo Rollout, or undoes it once it is promoted, when an abort would only be cleared."""

from typing import ClassVar

from pydantic import Field

from tracepolicy.model.decisions import Release
from tracepolicy_exporters.base import History, Hold, Plan, Refused, Retry, Skip
from tracepolicy_exporters.workloads import Name, Object, Workload


class ArgoRollout(Workload):
    kind: ClassVar[str] = "Rollout"
    revision_key: ClassVar[str] = "rollout.argoproj.io/revision"
    hash_label: ClassVar[str] = "rollouts-pod-template-hash"

    name: Name = Field(alias="rollout")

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
            raise Retry(f"the controller has not caught up with {self.title}")
        return path, deployment

    def is_same(self, wanted: Object, running: Object) -> bool:
        """Compare only the images, since the API server fills in a ReplicaSet's defaults and not a Rollout's."""
        ours, theirs = ([each.get("image") for each in pods["spec"]["containers"]] for pods in (wanted, running))
        return ours == theirs

    def plan(self, release: Release, history: History) -> Plan:
        rollout, revisions = self.look()
        current = revisions[0]
        self.require_running(release, current)
        stable = next((each for each in revisions if each.hash == rollout["status"].get("stableRS")), None)
        if stable is None or stable is current:
            return self.plan_undo(rollout, revisions, history)
        if rollout["status"].get("abort"):
            raise Skip(f"{self.title} is aborted already")
        if stable.version in {current.version, *self.bad_versions(history)}:
            raise Refused(f"the stable version of {self.title}, {stable.version}, is known to be bad too")
        summary = f"abort {self.title}, so that {stable.version} takes over from {current.version}"
        return Plan(summary, self.pins(rollout, current) | {"abort": stable.hash})

    def apply(self, plan: Plan) -> None:
        if "abort" not in plan.pins:
            super().apply(plan)
            return
        rollout, revisions = self.look()
        self.require_unchanged(plan, rollout, revisions[0])
        if rollout["status"].get("stableRS") != plan.pins["abort"]:
            raise Hold(f"{self.title} was promoted meanwhile")
        if not rollout["status"].get("abort"):
            patch = {"metadata": {"resourceVersion": rollout["metadata"]["resourceVersion"]}, "status": {"abort": True}}
            self.call("PATCH", f"{self.path}/status", patch, "application/merge-patch+json")

    def check(self) -> str:
        if self.enabled:
            self.call("PATCH", f"{self.path}/status?dryRun=All", {}, "application/merge-patch+json")
        return super().check()
