"""The chart against a real API server. There is no kubelet, so no pod runs."""

import json
import ssl
import subprocess
import urllib.error
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from deploy.container import DOCKER
from pysupport.certificates import Certificates
from pysupport.paths import need_program
from pysupport.processes import Process, clean_environment, free_port, wait_until

TOKEN = "a-token-for-this-test"
DEPLOYMENT = "/apis/apps/v1/namespaces/default/deployments/gruve"


class Cluster:
    def __init__(self, url: str, authority: Path, folder: Path) -> None:
        self._url, self._authority, self._folder = url, authority, folder
        https = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=authority))
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), https)

    def call(self, path: str, body: Any = None) -> Any:
        """Returns None if the server has no such thing, or does not answer."""
        headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
        data = None if body is None else json.dumps(body).encode()
        try:
            with self._opener.open(
                urllib.request.Request(self._url + path, data, headers)
            ) as reply:
                return json.load(reply)
        except urllib.error.HTTPError as error:
            assert body is None, error.read()
        except urllib.error.URLError:
            pass
        return None

    def helm(self, *words: str | Path) -> None:
        command = [need_program("helm"), *words, "--kube-apiserver", self._url]
        command += ["--kube-ca-file", self._authority, "--kube-token", TOKEN]
        home = {"HOME": str(self._folder), "KUBECONFIG": str(self._folder / "none")}
        result = subprocess.run(
            command, env=clean_environment() | home, capture_output=True, text=True, check=False
        )
        assert result.returncode == 0, result.stderr


@pytest.fixture
def cluster(certificates: Certificates, tmp_path: Path) -> Iterator[Cluster]:
    store, peer, port = f"http://127.0.0.1:{free_port()}", free_port(), free_port()
    etcd = [need_program("etcd"), "--data-dir", tmp_path / "etcd", "--listen-client-urls", store]
    etcd += ["--advertise-client-urls", store, "--listen-peer-urls", f"http://127.0.0.1:{peer}"]
    (tmp_path / "tokens").write_text(f"{TOKEN},admin,1,system:masters\n")
    flags = {
        "etcd-servers": store,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "endpoint-reconciler-type": "none",
        "secure-port": port,
        "tls-cert-file": certificates.server_cert,
        "tls-private-key-file": certificates.server_key,
        "token-auth-file": tmp_path / "tokens",
        "service-account-issuer": "https://127.0.0.1",
        "service-account-key-file": certificates.client_cert,
        "service-account-signing-key-file": certificates.client_key,
        "service-cluster-ip-range": "192.0.2.0/24",
        "disable-admission-plugins": "ServiceAccount",
    }
    server = [need_program("kube-apiserver"), *(f"--{k}={v}" for k, v in flags.items())]
    with Process(etcd), Process(server) as api:
        api.wait_for_log("Serving securely")
        started = Cluster(f"https://127.0.0.1:{port}", certificates.ca, tmp_path)
        wait_until(lambda: started.call("/api/v1/namespaces/default"), "the API server")
        yield started


def test_the_chart_installs_upgrades_and_rolls_back(cluster: Cluster) -> None:
    chart = DOCKER / "helm/gruve"
    cluster.helm("install", "gruve", chart)
    first = cluster.call(DEPLOYMENT)["spec"]
    assert first["replicas"] == 2
    assert cluster.call("/api/v1/namespaces/default/services/gruve-headless")

    values = "state.url=rediss://valkey:6379,state.tlsSecret=store,state.mutualTls=true"
    values += ",tls.secret=tls,tokens.secret.name=tokens,autoscaling.enabled=true"
    cluster.helm("upgrade", "gruve", chart, "--set", values)
    pod = cluster.call(DEPLOYMENT)["spec"]["template"]["spec"]
    assert "--state-tls-key=/secrets/state-tls/tls.key" in pod["containers"][0]["args"]
    autoscaler = "/apis/autoscaling/v2/namespaces/default/horizontalpodautoscalers/gruve"
    assert cluster.call(autoscaler)

    # The strictest Pod Security Standard admits the pod.
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    assert cluster.call("/api/v1/namespaces", {"metadata": {"name": "strict", "labels": labels}})
    assert cluster.call("/api/v1/namespaces/strict/pods", {"metadata": {"name": "a"}, "spec": pod})

    cluster.helm("rollback", "gruve", "1")
    assert cluster.call(DEPLOYMENT)["spec"] == first
    assert not cluster.call(autoscaler)
    cluster.helm("uninstall", "gruve")
    assert not cluster.call(DEPLOYMENT)
