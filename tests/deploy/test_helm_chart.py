import functools
import json
import shutil
import signal
import subprocess
from pathlib import Path
from typing import Any

import kubernetes_validate
import pytest
import yaml

import gruve
from deploy.container import DOCKER, DRAIN_SECONDS, Container
from pysupport.cases import Case
from pysupport.certificates import Certificates
from pysupport.paths import DIGITS, need_program
from pysupport.processes import Redis
from python.support import Digits, refused

KUBERNETES = "1.34"
VALUES: dict[str, dict[str, Any]] = {
    "defaults": {},
    "small": {"replicas": 1, "disruptionBudget": {"enabled": False}, "drainDelaySeconds": 0},
    "everything": {
        "image": {"repository": "localhost/gruve", "tag": "x", "pullSecrets": [{"name": "pull"}]},
        "models": {"volume": {"persistentVolumeClaim": {"claimName": "models"}}},
        "state": {
            "url": "redis://valkey:6379",
            "passwordSecret": {"name": "valkey"},
            "durableSteps": True,
        },
        "tls": {"secret": "certificate", "mutual": True},
        "tokens": {"secret": {"name": "access"}, "adminSecret": {"name": "access", "key": "admin"}},
        "maxStateMib": 1_000_000,  # Helm would print it as 1e+06.
        "drainDelaySeconds": 45,
        "extraArgs": ["--threads=1"],
        "service": {"type": "LoadBalancer", "annotations": {"a": "b"}},
        "disruptionBudget": {"maxUnavailable": "25%"},
        "autoscaling": {"enabled": True},
        "podAnnotations": {"prometheus.io/scrape": "false"},
        "podLabels": {"team": "speech"},
        "nodeSelector": {"pool": "cpu"},
        "tolerations": [{"key": "spot", "operator": "Exists"}],
    },
}


def helm(*command: str, values: dict[str, Any]) -> subprocess.CompletedProcess[str]:
    chart = [str(DOCKER / "helm/gruve"), "--kube-version", KUBERNETES, "--values", "-"]
    arguments = [need_program("helm"), *command, *chart]
    return subprocess.run(arguments, input=json.dumps(values), capture_output=True, text=True)


@functools.cache
def render(name: str) -> list[Any]:
    result = helm("template", "speech", values=VALUES[name])
    assert result.returncode == 0, result.stderr
    return list(yaml.safe_load_all(result.stdout))


def of_kind(name: str, kind: str) -> list[Any]:
    return [manifest for manifest in render(name) if manifest["kind"] == kind]


@pytest.mark.parametrize("name", VALUES)
def test_the_manifests_fit_kubernetes_schemas(name: str) -> None:
    lint = helm("lint", "--strict", values=VALUES[name])
    assert lint.returncode == 0, lint.stdout
    for manifest in render(name):
        kubernetes_validate.validate(manifest, KUBERNETES, strict=True)


def test_the_schemas_catch_a_misspelt_field() -> None:
    (deployment,) = of_kind("defaults", "Deployment")
    misspelt = json.loads(json.dumps(deployment).replace("readinessProbe", "readynessProbe"))
    with pytest.raises(kubernetes_validate.ValidationError, match="readynessProbe"):
        kubernetes_validate.validate(misspelt, KUBERNETES, strict=True)


@pytest.mark.parametrize("name", VALUES)
def test_the_manifests_agree_with_each_other(name: str) -> None:
    (deployment,) = of_kind(name, "Deployment")
    pod = deployment["spec"]["template"]
    (container,) = pod["spec"]["containers"]
    services, budgets = of_kind(name, "Service"), of_kind(name, "PodDisruptionBudget")
    selectors = [service["spec"]["selector"] for service in services]
    selectors += [each["spec"]["selector"]["matchLabels"] for each in (deployment, *budgets)]
    assert all(selector.items() <= pod["metadata"]["labels"].items() for selector in selectors)
    assert [service["spec"].get("clusterIP") for service in services] == [None, "None"]
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    assert all(ports[p["targetPort"]] == p["port"] for s in services for p in s["spec"]["ports"])
    assert len(budgets) == (name != "small")

    scaled = [s["spec"]["scaleTargetRef"]["name"] for s in of_kind(name, "HorizontalPodAutoscaler")]
    assert scaled == ([] if "replicas" in deployment["spec"] else [deployment["metadata"]["name"]])

    delay = next(int(a.partition("=")[2]) for a in container["args"] if "--drain-delay" in a)
    assert pod["spec"]["terminationGracePeriodSeconds"] > delay + DRAIN_SECONDS


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"replica": 3}, "replica"),
        ({"state": {"url": "/state"}}, "must start with redis://"),
        ({"state": {"url": "redis://:secret@valkey:6379"}}, "holds a password"),
        ({"state": {"durableSteps": True}}, "need state.url"),
        ({"tls": {"mutual": True}}, "needs tls.secret"),
    ],
)
def test_wrong_values_are_refused(values: dict[str, Any], message: str) -> None:
    result = helm("template", "speech", values=values)
    assert result.returncode != 0 and message in result.stderr


def test_the_pod_serves_and_drains(
    tmp_path: Path, certificates: Certificates, digits: Case
) -> None:
    secrets = {name: tmp_path / name for name in ("valkey", "certificate", "access")}
    for folder in secrets.values():
        folder.mkdir()
    (tmp_path / "valkey/password").write_text("store-password")
    (tmp_path / "access/tokens").write_text("ana user-0123456789a")
    (tmp_path / "access/admin").write_text("ops admin-0123456789")
    shutil.copy(certificates.server_cert, tmp_path / "certificate/tls.crt")
    shutil.copy(certificates.server_key, tmp_path / "certificate/tls.key")
    shutil.copy(certificates.ca, tmp_path / "certificate/ca.crt")

    pod = of_kind("everything", "Deployment")[0]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    volumes = {
        v["name"]: secrets[v["secret"]["secretName"]] if "secret" in v else DIGITS / "models"
        for v in pod["volumes"]
    }
    # The root is read-only, and a model from the state store is unpacked into /tmp.
    assert container["volumeMounts"].pop(0) == {"name": "tmp", "mountPath": "/tmp"}
    places = {mount["mountPath"]: volumes[mount["name"]] for mount in container["volumeMounts"]}
    startup, ready, live = (
        container[f"{probe}Probe"]["httpGet"]["path"]
        for probe in ("startup", "readiness", "liveness")
    )
    tls: dict[str, Any] = {
        "tls_ca": certificates.ca,
        "tls_cert": certificates.client_cert,
        "tls_key": certificates.client_key,
    }
    with (
        Redis(tmp_path, "--requirepass", "store-password") as store,
        Container(container["args"], {}, places | {"redis://valkey:6379": store.url}) as server,
        gruve.Client(server.address, token="user-0123456789a", **tls) as client,
    ):
        assert [server.probe(path) for path in (startup, ready, live)] == [200, 200, 200]
        session = client.open_session("digits")
        Digits(digits).step(session, 0, 4)
        assert [info.durable_position for info in client.list_sessions()] == [4]
        with refused("UNAUTHENTICATED", "token"):
            gruve.Client(server.address, token="wrong-0123456789", **tls).list_models()

        server.signal(signal.SIGTERM)
        server.wait_for_log("shutting down")
        assert (server.probe(ready), server.probe(live)) == (503, 200)
        Digits(digits).step(session, 4, 8)
        assert server.stop() == 0
