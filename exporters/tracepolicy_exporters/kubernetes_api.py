"""This module calls the Kubernetes API, and reads the version that a pod template runs."""

import json
import os
import re
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import unquote

from pydantic import AfterValidator

from tracepolicy.support.durations import SECOND
from tracepolicy.support.files import decode_text
from tracepolicy_exporters.base import Duration, Exporter, Refused, Retry
from tracepolicy_exporters.http import Url, is_temporary, request

Object = dict[str, Any]
_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


def _name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?", text):
        raise ValueError("the name of a Kubernetes object")
    return text


Name = Annotated[str, AfterValidator(_name)]


class KubernetesClient(Exporter):
    """The settings by which a target reaches the API server, and finds a pod template's version."""

    version_label: str | None = None
    server: Url | None = None
    token_file: Path = _ACCOUNT / "token"
    ca_file: Path | None = None
    timeout: Duration = 15 * SECOND

    def version_in(self, template: Object) -> str | None:
        labels: dict[str, str] = template["metadata"].get("labels") or {}
        return labels.get(self.version_label) if self.version_label else version_of(template)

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

    def call(self, method: str, path: str, body: object = None, content_type: str = "application/json") -> Object:
        """Call the Kubernetes API, and return the object that it answers with."""
        headers = {"Accept": "application/json", "Content-Type": content_type}
        server, ca_file = self._server()
        headers["Authorization"] = f"Bearer {self._token()}"
        data = None if body is None else json.dumps(body).encode()
        response = request(method, server + path, data, headers, timeout=self.timeout / SECOND, ca_file=ca_file)
        # 409: it changed since we read it, so the next attempt looks again.
        answer: Object = response.succeeded(is_retried=lambda status: status == 409 or is_temporary(status)).json()
        return answer

    def _server(self) -> tuple[str, Path | None]:
        if self.server:
            return self.server.get_secret_value().rstrip("/"), self.ca_file
        if not (host := os.environ.get("KUBERNETES_SERVICE_HOST")):
            raise Refused("this is not running in a pod; set `server`, `token_file` and `ca_file`")
        host, port = f"[{host}]" if ":" in host else host, os.environ.get("KUBERNETES_SERVICE_PORT", "443")
        return f"https://{host}:{port}", self.ca_file or _ACCOUNT / "ca.crt"


def annotations_of(item: Object) -> dict[str, str]:
    return item["metadata"].get("annotations") or {}


def version_of(template: Object) -> str | None:
    """Return the `service.version` that a template's pods most likely report."""
    containers = template["spec"]["containers"]
    settings = [each for container in containers for each in container.get("env", ())]
    resources = ",".join(each.get("value", "") for each in settings if each["name"] == "OTEL_RESOURCE_ATTRIBUTES")
    stated = re.search(r"(?:^|,)\s*service\.version=([^,$]+)(?:,|$)", resources)  # not a $(VARIABLE)
    tag = re.search(r":([\w.-]+)$", containers[0].get("image", "").partition("@")[0])
    return (
        (unquote(stated[1].strip()) if stated else None)
        or annotations_of(template).get("resource.opentelemetry.io/service.version")
        or template["metadata"].get("labels", {}).get("app.kubernetes.io/version")
        or (tag[1] if tag else None)
    )
