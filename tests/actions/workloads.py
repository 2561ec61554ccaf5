"""An agent's Deployment or Rollout on a real API server, and a target for it under the chart's own rights."""

import itertools
import json

import yaml

from tests.servers import wait_for
from tests.support import ROOT

CHART = ROOT / "deploy" / "helm" / "tracepolicy"
_namespaces = itertools.count()


def template(version, **labels):
    return {
        "metadata": {"labels": {"app": "agent", **labels}},
        "spec": {"containers": [{"name": "agent", "image": f"registry.example.com:5000/agent:{version}"}]},
    }


class Workload:
    def __init__(self, cluster, folder, kind, key):
        self.cluster, self.folder, self.kind, self.key = cluster, folder, kind, key
        self.namespace = f"test-{next(_namespaces)}"
        self.apps = f"/apis/apps/v1/namespaces/{self.namespace}"
        cluster.call("POST", "/api/v1/namespaces", {"metadata": {"name": self.namespace}})

    def target(self, **settings):
        """The first call grants the rights that the chart gives such a target."""
        own = {self.key: "agent", "namespace": self.namespace, "service": "agent", "enabled": True, "cooldown": "0s"}
        own |= {
            "server": self.cluster.url,
            "ca_file": str(self.cluster.ca_file),
            "token_file": str(self.folder / "token"),
        }
        rbac, target = settings.pop("rbac", {}), {self.kind: own | settings}
        if not (self.folder / "token").exists():
            self._grant({"config": {"targets": {"it": target}}, "rbac": rbac})
        return target

    def _grant(self, values):
        line = ("template", "tp", CHART, "-n", self.namespace, "-s", "templates/rbac.yaml", "-f", "-")
        paths = {"Role": "roles", "RoleBinding": "rolebindings"}
        accounts = f"/api/v1/namespaces/{self.namespace}/serviceaccounts"
        for item in yaml.safe_load_all(self.cluster.run("helm", *line, stdin=json.dumps(values))):
            path = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{self.namespace}/{paths.get(item['kind'])}"
            self.cluster.call("POST", path if item["kind"] in paths else accounts, item)
        self.token = self.cluster.call("POST", f"{accounts}/tp/token", {"spec": {}})["status"]["token"]
        (self.folder / "token").write_text(self.token)
        wait_for(lambda: self.status_for_target("GET", f"{self.apps}/replicasets") == 200, "the Role")

    def status_for_target(self, method, path):
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/merge-patch+json"}
        return self.cluster.fetch(method, path, b"{}" if method == "PATCH" else None, headers).status

    def get(self):
        return self.cluster.call("GET", self.path)

    @property
    def version(self):
        return self.get()["spec"]["template"]["spec"]["containers"][0]["image"].rpartition(":")[2]


class Deployment(Workload):
    def __init__(self, cluster, folder, first, *later):
        super().__init__(cluster, folder, "kubernetes", "deployment")
        self.path = f"{self.apps}/deployments/agent"
        spec = {"replicas": 0, "selector": {"matchLabels": {"app": "agent"}}, "revisionHistoryLimit": 20}
        item = {"metadata": {"name": "agent"}, "spec": spec | {"template": template(first)}}
        cluster.call("POST", f"{self.apps}/deployments", item)
        self.observed()
        for version in later:
            self.deploy(version)

    def deploy(self, version, **labels):
        self.patch({"spec": {"template": template(version, **labels)}})

    def patch(self, change):
        self.cluster.call("PATCH", self.path, change)
        self.observed()

    def observed(self):
        return observed_revision(self.cluster, self.namespace, "agent")


def observed_revision(cluster, namespace, name):
    """A Deployment's revision, once its controller has caught up with it."""
    apps = f"/apis/apps/v1/namespaces/{namespace}"

    def revision():
        item = cluster.call("GET", f"{apps}/deployments/{name}")
        newest = max(map(_revision, cluster.call("GET", f"{apps}/replicasets")["items"]), default=0)
        is_observed = item["status"].get("observedGeneration") == item["metadata"]["generation"]
        return is_observed and _revision(item) == newest and newest

    return wait_for(revision, "the Deployment's controller")


def _revision(item):
    return int(item["metadata"].get("annotations", {}).get("deployment.kubernetes.io/revision", 0))


class Rollout(Workload):
    """Argo's controller is not here, so this writes what it would: ReplicaSets for versions 1 and 2, and a status."""

    def __init__(self, cluster, folder, *, stable, by_reference=False):
        super().__init__(cluster, folder, "argo_rollout", "rollout")
        rollouts = f"/apis/argoproj.io/v1alpha1/namespaces/{self.namespace}/rollouts"
        self.path, self.deployment = f"{rollouts}/agent", f"{self.apps}/deployments/pods"
        if not cluster.has(rollouts):
            cluster.call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", _DEFINITION)
            wait_for(lambda: cluster.has(rollouts), "the definition")
        spec = {"selector": {"matchLabels": {"app": "agent"}}, "template": template("2")}
        status = {"observedGeneration": "1", "stableRS": f"hash{stable}", "currentPodHash": "hash2"}
        if by_reference:  # paused, so that its own controller leaves it alone
            pods = {"metadata": {"name": "pods"}, "spec": spec | {"replicas": 0, "paused": True}}
            cluster.call("POST", f"{self.apps}/deployments", pods)
            spec = {"workloadRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "pods"}}
            status["workloadObservedGeneration"] = "1"
        kind = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout"}
        made = cluster.call("POST", rollouts, {**kind, "metadata": _metadata("agent", "2"), "spec": spec})
        owner = {**kind, "name": "agent", "uid": made["metadata"]["uid"], "controller": True}
        for version in "12":
            pods = template(version, **{"rollouts-pod-template-hash": f"hash{version}"})
            labels = pods["metadata"]["labels"]
            metadata = _metadata(f"agent-{version}", version) | {"ownerReferences": [owner], "labels": labels}
            spec = {"replicas": 0, "selector": {"matchLabels": labels}, "template": pods}
            cluster.call("POST", f"{self.apps}/replicasets", {"metadata": metadata, "spec": spec})
        cluster.call("PATCH", f"{self.path}/status", {"status": status})


def _metadata(name, revision):
    return {"name": name, "annotations": {"rollout.argoproj.io/revision": revision}}


_ANYTHING = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
_DEFINITION = {
    "metadata": {"name": "rollouts.argoproj.io"},
    "spec": {
        "group": "argoproj.io",
        "scope": "Namespaced",
        "names": {"plural": "rollouts", "kind": "Rollout"},
        "versions": [
            {"name": "v1alpha1", "served": True, "storage": True, "schema": _ANYTHING, "subresources": {"status": {}}}
        ],
    },
}
