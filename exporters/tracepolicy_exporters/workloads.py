"""This module takes a Kubernetes workload back to the pod template of one of its earlier ReplicaSets.

Kubernetes has no call for this, and `kubectl rollout undo` is unsafe to repeat: a second undo brings the bad version
back. So a plan pins the revision to leave and the ReplicaSet to return to, and every write has a precondition.
"""

import json
import os
import re
from abc import abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar
from urllib.parse import unquote, urlencode

from pydantic import AfterValidator

from tracepolicy.model.decisions import Release
from tracepolicy.support.files import decode_text
from tracepolicy_exporters.base import Changer, Duration, History, Hold, Plan, Refused, Retry, Skip
from tracepolicy_exporters.http import Url, is_passing, request

Object = dict[str, Any]
MARKER = "tracepolicy/rolled-back"  # a JSON list of versions, written with the rollback itself
_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_MOST_MARKED = 50


def _name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?", text):
        raise ValueError("the name of a Kubernetes object")
    return text


Name = Annotated[str, AfterValidator(_name)]


@dataclass(frozen=True)
class Revision:
    """One of a workload's ReplicaSets, with the version that its pods run."""

    number: int
    first: int  # its earliest number: a ReplicaSet gets a new one each time that it is returned to
    hash: str
    version: str | None
    template: Object  # less its hash label


class Workload(Changer):
    """The rollback that a Deployment and an Argo Rollout share."""

    kind: ClassVar[str]
    revision_key: ClassVar[str]
    hash_label: ClassVar[str]

    name: Name
    namespace: Name
    version_label: str | None = None
    to_version: str | None = None
    server: Url | None = None
    token_file: Path = _ACCOUNT / "token"
    ca_file: Path | None = None
    timeout: Duration = 15 * 10**9

    @property
    @abstractmethod
    def path(self) -> str:
        """The path of the workload in the API."""

    @property
    def title(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"

    def secrets(self) -> list[str]:
        try:
            return [*super().secrets(), self._token()]
        except Retry:
            return super().secrets()

    def _token(self) -> str:
        """Read the service account's token. It is not cached, since the kubelet rotates it."""
        try:
            data = self.token_file.read_bytes()
        except OSError as error:
            raise Retry(f"{self.token_file}: {error.strerror}") from None
        token = decode_text(data, "replace").strip()
        if not re.fullmatch(r"[!-~]+", token):
            raise Retry(f"{self.token_file} holds no token")
        return token

    def holder(self, workload: Object) -> tuple[str, Object]:
        """Return the path and the content of the object that has the pod template."""
        return self.path, workload

    def plan(self, release: Release, history: History) -> Plan:
        workload, revisions = self.look()
        self.require_running(release, revisions[0])
        return self.plan_undo(workload, revisions, history)

    def require_running(self, release: Release, current: Revision) -> None:
        """Raise unless the workload's current revision runs the blamed version."""
        if release.service_version is None:
            raise Skip("the spans have no service.version, so it is not known which version is bad")
        if current.version is None:
            raise Refused(f"the pod template of {self.title} names no version; set `version_label`")
        if current.version != release.service_version:
            raise Hold(f"{self.title} runs {current.version}, not {release.service_version}")

    def plan_undo(self, workload: Object, revisions: list[Revision], history: History) -> Plan:
        """Plan the return to an earlier version, unless this one was rolled back before or the workload is paused."""
        current, marked = revisions[0], _marked(self.holder(workload)[1])
        if current.version in marked:
            raise Skip(f"{current.version} was rolled back once, and someone has deployed it again")
        if workload["spec"].get("paused"):
            raise Hold(f"{self.title} is paused")
        target = self._target(revisions, {*marked, *self.bad_versions(history)})
        summary = f"roll back {self.title} from {current.version} to {target.version}"
        return Plan(summary, self.pins(workload, current) | {"to": target.hash})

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
        patch = [
            {"op": "replace", "path": "/metadata/resourceVersion", "value": holder["metadata"]["resourceVersion"]},
            {"op": "replace", "path": "/spec/template", "value": target.template},
            {"op": "add", "path": "/metadata/annotations", "value": _annotations(holder) | ours},
        ]
        self.call("PATCH", path + query, patch, "application/json-patch+json")

    def check(self) -> str:
        """Describe the workload's versions. If enabled, also try the write as a dry run, which checks our rights."""
        workload, (current, *earlier) = self.look()
        if current.version is None:
            raise Refused(f"the pod template of {self.title} names no version; set `version_label`")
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
        is_observed = str(workload.get("status", {}).get("observedGeneration")) == str(
            workload["metadata"]["generation"]
        )
        if (
            not revisions
            or not is_observed
            or str(revisions[0].number) != _annotations(workload).get(self.revision_key)
        ):
            raise Retry(f"the controller has not caught up with {self.title}")
        # Under the Recreate strategy, a new template gets no ReplicaSet until the old pods are gone.
        if not self.is_same(self.holder(workload)[1]["spec"]["template"], revisions[0].template):
            raise Hold(f"{self.title} has a newer pod template that has not started yet")
        return revisions

    def is_same(self, wanted: Object, running: Object) -> bool:
        """Tell whether the workload's pod template is the one that a ReplicaSet runs."""
        return wanted == running

    def _revision(self, replica_set: Object) -> Revision:
        template = replica_set["spec"]["template"]
        labels = template["metadata"].setdefault("labels", {})
        version = labels.get(self.version_label) if self.version_label else version_of(template)
        number = int(_annotations(replica_set).get(self.revision_key, 0))
        before = re.findall("[0-9]+", _annotations(replica_set).get(f"{self.revision_key}-history", ""))
        return Revision(number, min([number, *map(int, before)]), labels.pop(self.hash_label, ""), version, template)

    def call(self, method: str, path: str, body: object = None, content_type: str = "application/json") -> Object:
        """Call the Kubernetes API, and return the object that it answers with."""
        headers = {"Accept": "application/json", "Content-Type": content_type}
        server, ca_file = self._server()
        headers["Authorization"] = f"Bearer {self._token()}"
        data = None if body is None else json.dumps(body).encode()
        response = request(method, server + path, data, headers, timeout=self.timeout / 1e9, ca_file=ca_file)
        # 409: it changed since we read it, so the next attempt looks again.
        answer: Object = response.succeeded(may_pass=lambda status: status == 409 or is_passing(status)).json()
        return answer

    def _server(self) -> tuple[str, Path | None]:
        if self.server:
            return self.server.get_secret_value().rstrip("/"), self.ca_file
        if not (host := os.environ.get("KUBERNETES_SERVICE_HOST")):
            raise Refused("this is not running in a pod; set `server`, `token_file` and `ca_file`")
        host, port = f"[{host}]" if ":" in host else host, os.environ.get("KUBERNETES_SERVICE_PORT", "443")
        return f"https://{host}:{port}", self.ca_file or _ACCOUNT / "ca.crt"


def _annotations(item: Object) -> dict[str, str]:
    return item["metadata"].get("annotations") or {}


def _marked(item: Object) -> list[str]:
    """Return the versions that an object's annotation says were rolled back."""
    try:
        return [str(version) for version in json.loads(_annotations(item).get(MARKER, "[]"))]
    except (ValueError, TypeError):
        raise Refused(f"the annotation {MARKER} is not a JSON list of versions") from None


def version_of(template: Object) -> str | None:
    """Return the `service.version` that a template's pods most likely report."""
    containers = template["spec"]["containers"]
    settings = [each for container in containers for each in container.get("env", ())]
    resources = ",".join(each.get("value", "") for each in settings if each["name"] == "OTEL_RESOURCE_ATTRIBUTES")
    stated = re.search(r"(?:^|,)\s*service\.version=([^,$]+)(?:,|$)", resources)  # not a $(VARIABLE)
    tag = re.search(r":([\w.-]+)$", containers[0].get("image", "").partition("@")[0])
    return (
        (unquote(stated[1].strip()) if stated else None)
        or _annotations(template).get("resource.opentelemetry.io/service.version")
        or template["metadata"].get("labels", {}).get("app.kubernetes.io/version")
        or (tag[1] if tag else None)
    )
