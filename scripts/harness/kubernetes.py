"""Kubernetes' API server on loopback, to validate manifests. It has no nodes and runs no pods."""

import re
import ssl
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Self

import httpx

from scripts.harness.install import find_kubernetes_program, find_program
from scripts.harness.servers import HOST, Process, find_free_port

_TOKEN = "administrator"


def build_manifests(directory: Path) -> list[str]:
    """Return the YAML documents that Kustomize builds from `directory`."""
    command = [find_kubernetes_program("kustomize"), "build", directory]
    return subprocess.check_output(command, text=True).split("\n---\n")


class ApiServer(Process):
    """`kube-apiserver` and its etcd. `client` is authenticated as an administrator."""

    def __init__(self, directory: Path) -> None:
        etcd_url, peer_url = (f"http://{HOST}:{find_free_port()}" for _ in range(2))
        etcd_command = [
            find_kubernetes_program("etcd"),
            f"--listen-client-urls={etcd_url}",
            f"--advertise-client-urls={etcd_url}",
            f"--listen-peer-urls={peer_url}",
        ]
        self._etcd = Process(directory / "etcd", etcd_command, environment={})
        port = find_free_port()
        command = [
            find_kubernetes_program("kube-apiserver"),
            f"--etcd-servers={etcd_url}",
            f"--bind-address={HOST}",
            f"--advertise-address={HOST}",
            f"--secure-port={port}",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--tls-cert-file=cert.pem",
            "--tls-private-key-file=key.pem",
            "--token-auth-file=tokens.csv",
            "--service-account-issuer=test",
            "--service-account-key-file=key.pem",
            "--service-account-signing-key-file=key.pem",
        ]
        super().__init__(directory, command, environment={})
        (directory / "tokens.csv").write_text(f"{_TOKEN},administrator,1,system:masters\n")
        certificate_command = [find_program("openssl"), "req", "-x509", "-newkey", "rsa:2048"]
        certificate_command += ["-nodes", "-keyout", "key.pem", "-out", "cert.pem"]
        certificate_command += ["-subj", "/CN=test", "-addext", f"subjectAltName=IP:{HOST}"]
        subprocess.run(certificate_command, cwd=directory, check=True, capture_output=True)
        self.client = httpx.Client(
            base_url=f"https://{HOST}:{port}",
            headers={"Authorization": f"Bearer {_TOKEN}"},
            verify=ssl.create_default_context(cafile=directory / "cert.pem"),
            timeout=60,
            trust_env=False,
        )

    def is_ready(self) -> bool:
        with suppress(httpx.TransportError):
            return self.client.get("/readyz").is_success
        return False

    def create_namespace(self, name: str) -> None:
        """Create the namespace `name`, which warns of violations of the restricted pod standard."""
        metadata = {"name": name, "labels": {"pod-security.kubernetes.io/warn": "restricted"}}
        self.client.post("/api/v1/namespaces", json={"metadata": metadata}).raise_for_status()

    def validate_manifest(self, manifest: str, namespace: str) -> httpx.Response:
        """Create the YAML `manifest` in `namespace` as a dry run, rejecting unknown fields."""
        fields = dict(re.findall(r"^(apiVersion|kind): (\S+)", manifest, re.MULTILINE))
        root = "api" if fields["apiVersion"] == "v1" else "apis"
        return self.client.post(
            f"/{root}/{fields['apiVersion']}/namespaces/{namespace}/{fields['kind'].lower()}s",
            params={"dryRun": "All", "fieldValidation": "Strict"},
            headers={"Content-Type": "application/yaml"},
            content=manifest,
        )

    def __enter__(self) -> Self:
        self._etcd.start()
        try:
            return self.start()
        except BaseException:
            self._etcd.kill()
            raise

    def __exit__(self, *_: object) -> None:
        self.client.close()
        self.kill()
        self._etcd.kill()
