"""This module takes a Kubernetes workload back to the pod template of one of its earlier ReplicaSets.

Kubernetes has no call for this, and `kubectl rollout undo` is unsafe to repeat: a second undo brings the bad version
back. So a plan pins the revision to leave and the ReplicaSet to return to, and every write has a precondition.
"""

import json
import re
from abc import abstractmethod
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar
from urllib.parse import urlencode

from tracepolicy.model.decisions import Release
from tracepolicy.model.text import counted
from tracepolicy_exporters.base import Changer, History, Hold, Plan, Refused, Retry, Skip, Undone
from tracepolicy_exporters.internal import Obstructed, full
from tracepolicy_exporters.kubernetes_api import KubernetesClient, Name, Object, annotations_of

MARKER = "tracepolicy/rolled-back"  # a JSON list of versions, written with the rollback itself
_MOST_MARKED = 50
# The labels and annotations, and the field managers, by which a GitOps controller marks what it applies.
_GITOPS = {
    "Argo CD": {"argocd.argoproj.io/tracking-id", "argocd.argoproj.io/instance", "argocd-controller"},
    "Flux": {"kustomize.toolkit.fluxcd.io/name", "helm.toolkit.fluxcd.io/name"},
}


@dataclass(frozen=True)
class Revision:
    """One of a workload's ReplicaSets, with the version that its pods run."""

    number: int
    first: int  # its earliest number: a ReplicaSet gets a new one each time that it is returned to
    hash: str
    version: str | None
    template: Object  # less its hash label
    annotations: dict[str, str]
    pods: int  # that it has or is about to have, not counting those that are terminating
    available: int


class Workload(Changer, KubernetesClient):
    """The rollback that a Deployment and an Argo Rollout share."""

    kind: ClassVar[str]
    revision_key: ClassVar[str]
    hash_label: ClassVar[str]

    name: Name
    namespace: Name
    to_version: str | None = None

    @property
    @abstractmethod
    def path(self) -> str:
        """The path of the workload in the API."""

    @property
    def title(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"

    def lagging(self) -> Retry:
        """Return the error to raise while the workload's status is older than its spec."""
        return Retry(f"the controller has not caught up with {self.title}")

    def _require_version(self, revision: Revision) -> None:
        if revision.version is None:
            raise Refused(f"the pod template of {self.title} names no version; set `version_label`")

    def holder(self, workload: Object) -> tuple[str, Object]:
        """Return the path and the content of the object that has the pod template."""
        return self.path, workload

    def plan(self, release: Release, history: History) -> Plan:
        workload, revisions = self.look()
        self.require_running(release, workload, revisions, history)
        return self.plan_undo(workload, revisions, history)

    def require_running(self, release: Release, workload: Object, revisions: list[Revision], history: History) -> None:
        """Raise unless the workload's current revision runs the blamed version."""
        current = revisions[0]
        if release.service_version is None:
            raise Skip("the spans have no service.version, so it is not known which version is bad")
        self._require_version(current)
        if current.version != release.service_version:
            blamed = [each for each in revisions if each.version == release.service_version]
            if why := self.lingering(workload, blamed):
                raise Obstructed(f"{self.title} is being updated to {current.version}, and {why}")
            runs = f"{self.title} runs {current.version}, not {release.service_version}"
            # If spans have reported the current version, the blamed one is merely another workload's, or long gone.
            if not blamed and not full(history).has_seen(replace(release, service_version=current.version)):
                raise Obstructed(
                    f"{runs}, and no span has reported {current.version}; if the two are one version, "
                    "make service.version and the pod template spell it alike, or set `version_label`"
                )
            raise Hold(runs)

    def lingering(self, workload: Object, replaced: list[Revision]) -> str | None:
        """Say why a version's revisions go on serving during an update, if they are not about to stop."""
        pods, troubles = sum(each.pods for each in replaced if self.serves(workload, each)), _troubles(workload)
        return f"{replaced[0].version} still has {counted(pods, 'pod')}{troubles}" if pods and troubles else None

    def plan_undo(self, workload: Object, revisions: list[Revision], history: History) -> Plan:
        """Plan the return to an earlier version, unless this one was rolled back before or the workload is paused."""
        current, marked = revisions[0], _marked(self.holder(workload)[1])
        if current.version in marked:
            raise Refused(f"{current.version} was rolled back once, and someone has deployed it again")
        if workload["spec"].get("paused"):
            raise Obstructed(f"{self.title} is paused")
        target = self._target(revisions, {*marked, *self.bad_versions(history)})
        summary = f"roll back {self.title} from {current.version} to {target.version}"
        return Plan(summary, self.pins(workload, current) | {"to": target.hash, "to_version": target.version or ""})

    def bad_versions(self, history: History) -> set[str | None]:
        """Return this service's bad versions. A trigger may also blame other services and environments."""
        own = (self.service, self.environment)
        return {each.service_version for each in history.bad_releases() if (each.service, each.environment) == own}

    def pins(self, workload: Object, current: Revision) -> dict[str, str]:
        """Return what must still be true of the workload when a plan is applied."""
        return {"uid": workload["metadata"]["uid"], "revision": str(current.number), "version": current.version or ""}

    def _target(self, revisions: list[Revision], bad: Collection[str | None]) -> Revision:
        """Choose the newest revision of a version that came before the current one, or of `to_version`, and is not bad.

        The revision just before will not do: it may be the same version before a restart, or a later one that someone
        undid.
        """
        current = revisions[0]
        since = min(each.first for each in revisions if each.version == current.version)
        earlier = {each.version for each in revisions if each.first < since}
        allowed = ({self.to_version} if self.to_version else earlier) - {None, current.version, *bad}
        for revision in revisions[1:]:
            if revision.version in allowed:
                return revision
        wanted = f"revision of {self.to_version}" if self.to_version else "earlier version"
        raise Refused(f"{self.title} has no {wanted} that is not known to be bad")

    def apply(self, plan: Plan) -> None:
        workload = self.call("GET", self.path)
        path, holder = self.holder(workload)
        if plan.pins["version"] in _marked(holder):
            return
        revisions = self.revisions(workload)
        if revisions[0].hash == plan.pins["to"]:
            return
        self.require_unchanged(plan, workload, revisions[0])
        target = next((revision for revision in revisions if revision.hash == plan.pins["to"]), None)
        if target is None or workload["spec"].get("paused"):
            raise Hold(f"{self.title} was paused, or has lost the revision to go back to")
        self._write(path, holder, target, plan)

    def require_unchanged(self, plan: Plan, workload: Object, current: Revision) -> None:
        if not self.pins(workload, current).items() <= plan.pins.items():
            raise Hold(f"{self.title} has changed since this was decided")

    def _write(self, path: str, holder: Object, target: Revision, plan: Plan, query: str = "") -> None:
        marked = [*_marked(holder), plan.pins["version"]][-_MOST_MARKED:]
        ours = {MARKER: json.dumps(marked), "kubernetes.io/change-cause": f"tracepolicy: {plan.summary}"}
        kept = annotations_of(holder) | self.restored_annotations(target)
        patch = [
            {"op": "replace", "path": "/metadata/resourceVersion", "value": holder["metadata"]["resourceVersion"]},
            {"op": "replace", "path": "/spec/template", "value": target.template},
            {"op": "add", "path": "/metadata/annotations", "value": kept | ours},
        ]
        self.call("PATCH", path + query, patch, "application/json-patch+json")

    def restored_annotations(self, target: Revision) -> dict[str, str]:
        """Return the annotations that go back with the pod template."""
        return {}

    def confirm(self, plan: Plan, release: Release, history: History) -> None:
        """Return once the blamed version serves no more, and the one that takes over has all its pods available."""
        try:
            workload, revisions = self.look()
        except Hold as hold:
            raise Retry(str(hold)) from None
        bad = plan.pins["version"]
        successor = self.successor(plan, workload, revisions, history)
        if successor.version == bad:
            holder = self.holder(workload)[1]
            if self.version_in(holder["spec"]["template"]) not in (bad, None):
                raise self.lagging()
            cause = _gitops_of(holder) or "a person or a GitOps controller"
            raise Undone(f"{self.title} runs {bad} again, probably because of {cause}")
        if pods := sum(each.pods for each in revisions if each.version == bad and self.serves(workload, each)):
            raise Retry(f"{bad} still has {counted(pods, 'pod')}{_troubles(workload)}")
        if not is_planned(plan, successor):
            raise Skip(f"{self.title} has gone on to {successor.version}")
        if successor.available < (wanted := workload["spec"].get("replicas", 1)):
            raise Retry(
                f"{successor.version} has {successor.available} of {wanted} pods available{_troubles(workload)}"
            )

    def successor(self, plan: Plan, workload: Object, revisions: list[Revision], history: History) -> Revision:
        """Return the revision that the controller is moving the workload to."""
        return revisions[0]

    def serves(self, workload: Object, revision: Revision) -> bool:
        """Tell whether a revision's pods, if it has any, get work."""
        return True

    def warnings(self) -> Iterator[str]:
        workload = self.call("GET", self.path)
        if controller := _gitops_of(self.holder(workload)[1]):
            yield f"{controller} manages {self.title}, and undoes a rollback when it next syncs or heals drift"
        for owner in workload["metadata"].get("ownerReferences", ()):
            yield f"{self.title} belongs to the {owner['kind']} {owner['name']}, whose controller may undo a rollback"
        if workload["spec"].get("paused"):
            yield f"{self.title} is paused, so it is not rolled back"
        if workload["spec"].get("revisionHistoryLimit") == 0:
            yield f"{self.title} has a revisionHistoryLimit of 0, so it keeps no version to go back to"
        if self.to_version and all(each.version != self.to_version for each in self.revisions(workload)):
            yield f"{self.title} has no revision of {self.to_version}, its `to_version`, so a rollback would fail"

    def check(self) -> str:
        """Describe the workload's versions. If enabled, also try the write as a dry run, which checks our rights."""
        workload, (current, *earlier) = self.look()
        self._require_version(current)
        if self.enabled:  # a dry run needs no right to write
            self._write(*self.holder(workload), current, Plan("test", self.pins(workload, current)), "?dryRun=All")
        versions = dict.fromkeys(each.version for each in earlier if each.version not in (None, current.version))
        return f"{self.title} runs {current.version}; earlier versions: {', '.join(map(str, versions)) or 'none'}"

    def look(self) -> tuple[Object, list[Revision]]:
        """Fetch the workload and its revisions."""
        workload = self.call("GET", self.path)
        return workload, self.revisions(workload)

    def revisions(self, workload: Object) -> list[Revision]:
        """Return the workload's revisions from new to old, so the current one first. Raises while they are changing."""
        labels = (workload["spec"].get("selector") or {}).get("matchLabels") or {}
        query = urlencode({"labelSelector": ",".join(f"{key}={value}" for key, value in labels.items())})
        listed = self.call("GET", f"/apis/apps/v1/namespaces/{self.namespace}/replicasets?{query}")["items"]
        uid = workload["metadata"]["uid"]
        own = [each for each in listed if any(by["uid"] == uid for by in each["metadata"].get("ownerReferences", ()))]
        revisions = sorted(map(self._revision, own), key=lambda revision: revision.number, reverse=True)
        # A Rollout gives its observed generation as a text, and a Deployment as a number.
        observed = str(workload.get("status", {}).get("observedGeneration"))
        is_current = bool(revisions) and str(revisions[0].number) == annotations_of(workload).get(self.revision_key)
        if not is_current or observed != str(workload["metadata"]["generation"]):
            raise self.lagging()
        # Under the Recreate strategy, a new template gets no ReplicaSet until the old pods are gone.
        if not self.is_same(self.holder(workload)[1]["spec"]["template"], revisions[0].template):
            raise Hold(f"{self.title} has a newer pod template that has not started yet")
        return revisions

    def is_same(self, wanted: Object, running: Object) -> bool:
        """Tell whether the workload's pod template is the one that a ReplicaSet runs."""
        return wanted == running

    def _revision(self, replica_set: Object) -> Revision:
        template = replica_set["spec"]["template"]
        version, annotations = self.version_in(template), annotations_of(replica_set)
        pod_hash = template["metadata"].setdefault("labels", {}).pop(self.hash_label, "")
        number = int(annotations.get(self.revision_key, 0))
        first = min([number, *map(int, re.findall("[0-9]+", annotations.get(f"{self.revision_key}-history", "")))])
        status = replica_set.get("status", {})
        pods = max(replica_set["spec"].get("replicas", 0), status.get("replicas", 0))
        available = status.get("availableReplicas", 0)
        return Revision(number, first, pod_hash, version, template, annotations, pods, available)


def is_planned(plan: Plan, revision: Revision) -> bool:
    """Tell whether a revision is the one that a plan goes back to, or another of its version."""
    return revision.hash == plan.pins.get("to", plan.pins.get("abort")) or (
        revision.version is not None and revision.version == plan.pins.get("to_version")
    )


def _gitops_of(item: Object) -> str | None:
    """Return the name of the GitOps controller that applies an object, if it shows one."""
    managers = (each.get("manager") for each in item["metadata"].get("managedFields", ()))
    marks = {*annotations_of(item), *(item["metadata"].get("labels") or ()), *managers}
    return next((name for name, own in _GITOPS.items() if own & marks), None)


def _troubles(workload: Object) -> str:
    """Return what the controller says holds a workload up, to end a sentence with."""
    stuck = {("Progressing", "False"), ("ReplicaFailure", "True"), ("Paused", "True"), ("InvalidSpec", "True")}
    conditions = workload["status"].get("conditions") or ()
    return "".join(f" ({each.get('message')})" for each in conditions if (each["type"], each["status"]) in stuck)


def _marked(item: Object) -> list[str]:
    """Return the versions that an object's annotation says were rolled back."""
    try:
        return [str(version) for version in json.loads(annotations_of(item).get(MARKER, "[]"))]
    except (ValueError, TypeError):
        raise Refused(f"the annotation {MARKER} is not a JSON list of versions") from None
