"""Health, descriptions, statistics, model control, access and durability."""

import shutil
from pathlib import Path
from typing import Any

import pytest
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException

from pysupport.cases import Case
from pysupport.certificates import Certificates
from pysupport.fixtures import StartServer
from pysupport.paths import DIGITS
from pysupport.processes import Redis
from stock.triton import Stream, arrays_of, as_inputs, check_joined, steps_of


def test_the_server_and_its_models_are_described(client: Any) -> None:
    assert client.is_server_live()
    assert client.is_server_ready()
    assert {"sequence", "statistics"} <= set(client.get_server_metadata().extensions)
    assert client.is_model_ready("digits", "1")
    assert not client.is_model_ready("digits", "2")
    assert not client.is_model_ready("absent")
    assert client.get_model_metadata("digits", as_json=True) == {
        "name": "digits",
        "versions": ["1"],
        "platform": "gruve",
        "inputs": [{"name": "pixels", "datatype": "FP32", "shape": ["-1", "-1", "8"]}],
        "outputs": [{"name": "probabilities", "datatype": "FP32", "shape": ["-1", "-1", "10"]}],
    }


def test_statistics_count_requests_and_steps(start_server: StartServer, image: Case) -> None:
    with triton.InferenceServerClient(start_server().address) as client:
        client.infer("digits", as_inputs(image.inputs))
        for step in steps_of(image, 1):
            client.infer(**step)
        with pytest.raises(InferenceServerException):
            client.infer("digits", [])
        (statistics,) = client.get_inference_statistics().model_stats
    times = statistics.inference_stats
    assert (statistics.name, statistics.version) == ("digits", "1")
    assert (statistics.inference_count, statistics.execution_count) == (9, 9)
    assert (times.success.count, times.fail.count, times.queue.count) == (9, 1, 9)
    assert times.success.ns >= times.compute_infer.ns > 0


def add_version(folder: Path, version: int) -> None:
    (folder / f"digits/{version}").mkdir(parents=True)
    shutil.copy(DIGITS / "models/digits.onnx", folder / f"digits/{version}/model.onnx")


def test_models_load_and_unload_around_a_sequence(
    start_server: StartServer, image: Case, tmp_path: Path
) -> None:
    add_version(tmp_path, 1)
    (tmp_path / "digits/config.pbtxt").write_text('platform: "onnxruntime_onnx"\n')
    first, second, third = steps_of(image, 1, chunk=3)
    with triton.InferenceServerClient(start_server(models=tmp_path).address) as client:

        def index() -> list[tuple[str, str]]:
            return [(each.name, each.state) for each in client.get_model_repository_index().models]

        results = [client.infer(**first)]
        client.unload_model("digits")
        assert index() == [("digits", "UNAVAILABLE")]
        assert not client.is_model_ready("digits")
        results.append(client.infer(**second))

        add_version(tmp_path, 2)
        client.load_model("digits")
        assert index() == [("digits", "READY")]
        with pytest.raises(InferenceServerException, match="started on version 1, not 2"):
            client.infer(**third, model_version="2")
        results += [client.infer(**third), client.infer(**first)]
        assert [each.get_response().model_version for each in results] == ["1", "1", "1", "2"]
        check_joined(image, results[:3])

        with pytest.raises(InferenceServerException, match=r'UNIMPLEMENTED.*"config"'):
            client.load_model("digits", config="{}")
        with pytest.raises(InferenceServerException, match="NOT_FOUND"):
            client.load_model("absent")


def test_tls_and_tokens_guard_it(
    start_server: StartServer, certificates: Certificates, image: Case, tmp_path: Path
) -> None:
    tokens = [f"{name}-0123456789abcdef" for name in ("first", "second", "admin", "wrong")]
    mine, other, admin, wrong = ({"authorization": f"Bearer {token}"} for token in tokens)
    (tmp_path / "users").write_text(f"first {tokens[0]}\nsecond {tokens[1]}\n")
    (tmp_path / "admin").write_text(f"admin {tokens[2]}\n")
    flags = ["--token-file", tmp_path / "users", "--admin-token-file", tmp_path / "admin"]
    server = start_server(*certificates.server_flags(mutual=True), *flags)
    first, last = steps_of(image, 1, chunk=4)

    with triton.InferenceServerClient(
        server.address,
        ssl=True,
        root_certificates=certificates.ca,
        private_key=certificates.client_key,
        certificate_chain=certificates.client_cert,
    ) as client:
        assert client.is_server_ready()
        for headers in (None, wrong):
            with pytest.raises(InferenceServerException, match="UNAUTHENTICATED"):
                client.infer(**first, headers=headers)
        image.check(arrays_of(client.infer("digits", as_inputs(image.inputs), headers=mine)))

        with Stream(client, mine) as stream:
            results = stream.exchange([first])
            with pytest.raises(InferenceServerException, match="sequence_start"):
                client.infer(**last, headers=other)
            # The same id, but another sequence.
            client.infer(**last | {"sequence_start": True}, headers=other)
            check_joined(image, results + stream.exchange([last]))

        with pytest.raises(InferenceServerException, match="PERMISSION_DENIED"):
            client.unload_model("digits", headers=mine)
        client.unload_model("digits", headers=admin)
        assert not client.is_model_ready("digits", headers=mine)


def infer_at(address: str, steps: list[dict[str, Any]]) -> list[Any]:
    with triton.InferenceServerClient(address) as client:
        return [client.infer(**step) for step in steps]


def test_a_durable_sequence_survives_being_killed(
    start_server: StartServer, image: Case, tmp_path: Path
) -> None:
    # So rare a checkpoint leaves only the steps' own writes.
    server = start_server("--state", tmp_path, "--checkpoint-interval", "3600")
    results = []
    steps = steps_of(image, 1, chunk=3)
    for step in steps:
        results += infer_at(server.address, [step])
        server.restart()
    check_joined(image, results)
    with pytest.raises(InferenceServerException, match="sequence_start"):
        infer_at(server.address, steps[1:])


def test_a_durable_sequence_moves_between_replicas(
    start_server: StartServer, image: Case, redis: Redis
) -> None:
    replicas = [start_server("--state", redis.url) for _ in range(2)]
    results = []
    # The second time, each replica has seen the id end, or holds a copy that has since ended.
    for index, step in enumerate(2 * steps_of(image, 1)):
        results += infer_at(replicas[index % 2].address, [step])
    check_joined(image, results[:8])
    check_joined(image, results[8:])
