"""This exporter rolls a Kubernetes Deployment back."""

from typing import ClassVar

from pydantic import Field

from tracepolicy_exporters.workloads import Name, Workload


class Kubernetes(Workload):
    kind: ClassVar[str] = "Deployment"
    revision_key: ClassVar[str] = "deployment.kubernetes.io/revision"
    hash_label: ClassVar[str] = "pod-template-hash"

    name: Name = Field(alias="deployment")

    @property
    def path(self) -> str:
        return f"/apis/apps/v1/namespaces/{self.namespace}/deployments/{self.name}"
