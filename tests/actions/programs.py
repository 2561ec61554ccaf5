"""These helpers run the real Prometheus, Alertmanager and Kubernetes control plane, on loopback."""

import json
import os
import ssl
import subprocess
from contextlib import ExitStack, contextmanager
from urllib.parse import urlencode

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.servers import free_port, program, running, wait_for
from tests.sidecars import fetch

_ADMIN = "admin-token"


def query(prometheus, expression):
    reply = fetch(f"{prometheus}/api/v1/query?{urlencode({'query': expression})}")
    assert reply.status == 200, f"{expression}: {reply.body}"
    return reply.json["data"]["result"]


@contextmanager
def _until_ready(name, folder, config, *options):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    address = f"127.0.0.1:{free_port()}"
    line = (program(name), "--config.file=config.json", f"--web.listen-address={address}", *options)
    with running(*line, folder=folder):
        wait_for(lambda: fetch(f"http://{address}/-/ready").status == 200, name)
        yield f"http://{address}"


def prometheus(folder, config):
    return _until_ready("prometheus", folder, config, "--storage.tsdb.path=data")


def alertmanager(folder, config):
    """Start Alertmanager with an empty cluster address, or it would gossip on every interface."""
    return _until_ready("prometheus-alertmanager", folder, config, "--storage.path=data", "--cluster.listen-address=")


class Cluster:
    """A control plane with no kubelet, so no pod ever runs."""

    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.url, self.ca_file = f"https://127.0.0.1:{self.port}", folder / "certs" / "apiserver.crt"
        self.environment = {"KUBECONFIG": str(folder / "kubeconfig"), "HOME": str(folder)}

    def fetch(self, method, path, body, headers):
        context = ssl.create_default_context(cafile=self.ca_file)
        return fetch(self.url + path, body, headers, method=method, context=context)

    def call(self, method, path, body=None):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {_ADMIN}", "Content-Type": kind}
        reply = self.fetch(method, path, body and json.dumps(body).encode(), headers)
        assert reply.status < 300, reply.body
        return reply.json

    def has(self, path):
        return self.fetch("GET", path, None, {"Authorization": f"Bearer {_ADMIN}"}).status == 200

    def run(self, name, *arguments, stdin=None):
        line, environment = [program(name), *map(str, arguments)], os.environ | self.environment
        done = subprocess.run(line, input=stdin, env=environment, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    def write_files(self):
        key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        )
        (self.folder / "accounts.key").write_bytes(key)
        (self.folder / "tokens.csv").write_text(f"{_ADMIN},admin,1,system:masters\n")
        kubeconfig = {
            "clusters": [{"name": "t", "cluster": {"server": self.url, "certificate-authority": str(self.ca_file)}}],
            "users": [{"name": "t", "user": {"token": _ADMIN}}],
            "contexts": [{"name": "t", "context": {"cluster": "t", "user": "t"}}],
            "current-context": "t",
        }
        (self.folder / "kubeconfig").write_text(json.dumps(kubeconfig))


@contextmanager
def kubernetes(folder):
    etcd, server, controllers = map(program, ("etcd", "kube-apiserver", "kube-controller-manager"))
    with ExitStack() as stack:
        clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        listening = (f"--listen-client-urls={clients}", f"--advertise-client-urls={clients}")
        stack.enter_context(running(etcd, "--data-dir=etcd", f"--listen-peer-urls={peers}", *listening, folder=folder))
        cluster = Cluster(folder)
        cluster.write_files()
        options = {
            "etcd-servers": clients,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "secure-port": cluster.port,
            "endpoint-reconciler-type": "none",
            "cert-dir": "certs",
            "token-auth-file": "tokens.csv",
            "authorization-mode": "RBAC",
            "service-account-key-file": "accounts.key",
            "service-account-signing-key-file": "accounts.key",
            "service-account-issuer": cluster.url,
            "service-cluster-ip-range": "10.0.0.0/24",
        }
        stack.enter_context(running(server, *(f"--{key}={value}" for key, value in options.items()), folder=folder))
        wait_for(lambda: cluster.has("/readyz"), "the API server", 240)
        chosen = ("--controllers=deployment,replicaset,serviceaccount", "--secure-port=0", "--leader-elect=false")
        stack.enter_context(running(controllers, "--kubeconfig=kubeconfig", *chosen, folder=folder))
        wait_for(lambda: cluster.has("/api/v1/namespaces/default/serviceaccounts/default"), "the controllers", 240)
        yield cluster
