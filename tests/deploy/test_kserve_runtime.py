import functools
import json
import re
import subprocess
import sys
from typing import Any

import kubernetes_validate
import pytest
import yaml

import gruve
from deploy.container import DOCKER, Container
from pysupport.cases import Case
from pysupport.paths import DIGITS
from web.support import ask, infer_body, outputs_in

RUNTIME, REST_RUNTIME, SERVICE = (
    yaml.safe_load((DOCKER / "kserve" / name).read_text())
    for name in ("runtime.yaml", "runtime-rest.yaml", "service.yaml")
)


@functools.cache
def kserve_types() -> Any:
    """Each class's fields. KServe cannot be imported beside tritonclient, so a child reads them."""
    program = """
import json, kserve.models
print(json.dumps({
    name: {key: kind.openapi_types[field] for field, key in kind.attribute_map.items()}
    for name, kind in vars(kserve.models).items() if hasattr(kind, "attribute_map")
}))"""
    return json.loads(subprocess.check_output([sys.executable, "-c", program]))


def check(value: Any, kind: str) -> None:
    """Compares a manifest with the classes that KServe generates from its API."""
    if item := re.fullmatch(r"list\[(.*)\]", kind):
        assert isinstance(value, list)
        for each in value:
            check(each, item[1])
    elif kind in ("str", "bool", "int"):
        assert type(value).__name__ == kind, value
    elif kind.startswith(("V1alpha1", "V1beta1")):  # The others are Kubernetes' own.
        types = kserve_types()[kind]
        for key, inner in value.items():
            assert key in types, f"{kind} has no field {key}"
            check(inner, types[key])


def test_the_manifests_fit_kserves_api() -> None:
    check(RUNTIME, "V1alpha1ServingRuntime")
    check(REST_RUNTIME, "V1alpha1ServingRuntime")
    check(SERVICE, "V1beta1InferenceService")
    with pytest.raises(AssertionError, match="no field protocols"):
        check({"spec": {"protocols": []}}, "V1alpha1ServingRuntime")
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "gruve"}}
    pod_spec = {"containers": RUNTIME["spec"]["containers"]}
    kubernetes_validate.validate(pod | {"spec": pod_spec}, "1.34", strict=True)

    model = SERVICE["spec"]["predictor"]["model"]
    assert model["runtime"] == RUNTIME["metadata"]["name"]
    assert model["protocolVersion"] in RUNTIME["spec"]["protocolVersions"]


def test_the_runtime_serves_what_kserve_mounts(digits: Case) -> None:
    (container,) = RUNTIME["spec"]["containers"]
    with (
        Container(container["args"], {}, {"/mnt/models": DIGITS / "models"}) as server,
        gruve.Client(server.address) as client,
    ):
        digits.check(client.infer("digits", digits.inputs))


def test_the_rest_runtime_serves_its_port_and_its_probe(digits: Case) -> None:
    (container,) = REST_RUNTIME["spec"]["containers"]
    probe = container["readinessProbe"]["httpGet"]
    assert container["ports"][0]["containerPort"] == probe["port"] == 8000
    with Container(container["args"], {}, {"/mnt/models": DIGITS / "models"}) as server:
        assert ask(server, probe["path"]).status == 200
        reply = ask(server, "/v2/models/digits/infer", infer_body(digits.inputs))
        digits.check(outputs_in(reply.json()))
