"""perf_analyzer, KServe's Python client and grpcurl."""

import base64
import csv
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from pysupport.cases import Case, link_models
from pysupport.fixtures import StartServer
from pysupport.paths import need_program
from pysupport.processes import TIMEOUT_SECONDS, Server, clean_environment


def run(*command: str | Path, env: dict[str, str] | None = None) -> str:
    done = subprocess.run(
        command,
        env=clean_environment() | (env or {}),
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_perf_analyzer(server: Server, report: Path, *options: str) -> str:
    program = Path(need_program("perf_analyzer"))
    # Where scripts/requirements/perf-analyzer.txt puts libcudart.
    libraries = program.resolve().parents[1].glob("**/nvidia/cuda_runtime/lib")
    # Short windows, and any three of them count as stable: this is no measurement.
    quick = ["--measurement-interval", "150", "--stability-percentage", "100000"]
    printed = run(
        *[program, "-i", "grpc", "-u", server.address, "-f", report, *quick, *options],
        env={"LD_LIBRARY_PATH": ":".join(map(str, libraries))},
    )
    with report.open() as rows:
        (row,) = csv.DictReader(rows)
    assert float(row["Inferences/Second"]) > 0
    assert "Successful request count" in printed
    return printed


@pytest.mark.parametrize(
    "options",
    [
        "-m digits --concurrency-range 2",
        "-m digits --streaming",
        "-m digits/sequence --concurrency-range 2 --sync",
        "-m digits/sequence --concurrency-range 4 --streaming",
        "-m digits/sequence --request-rate-range 500 --streaming",
    ],
)
def test_perf_analyzer_completes(start_server: StartServer, tmp_path: Path, options: str) -> None:
    shape = ["--shape", "pixels:1,1,8"]
    printed = run_perf_analyzer(start_server(), tmp_path / "report.csv", *shape, *options.split())
    assert ("Sequence count" in printed) == ("/sequence" in options)


@pytest.mark.parametrize(
    "options", ["-m weights-stack --shape h0:3,1,40", "-m weights-stack/sequence --streaming"]
)
def test_perf_analyzer_copes_with_state_inputs(
    start_server: StartServer, tmp_path: Path, options: str
) -> None:
    server = start_server(models=link_models(tmp_path / "models", "weights-stack"))
    run_perf_analyzer(server, tmp_path / "report.csv", "--shape", "x:1,1,11", *options.split())


def test_kserve_infers(digits_server: Server, image: Case, tmp_path: Path) -> None:
    np.savez(tmp_path / "input.npz", pixels=image.inputs["pixels"])
    program = Path(__file__).with_name("kserve_infer.py")
    run(sys.executable, program, digits_server.address, "digits", tmp_path / "input.npz", tmp_path)
    for form in ("raw", "typed"):
        image.check(np.load(tmp_path / f"{form}.npz"))


def test_grpcurl_lists_and_calls_both_services(digits_server: Server, image: Case) -> None:
    grpcurl = [need_program("grpcurl"), "-plaintext"]
    native, triton = "gruve.v1.Gruve", "inference.GRPCInferenceService"
    assert {native, triton} <= set(run(*grpcurl, digits_server.address, "list").split())
    assert f"{triton}.ModelInfer" in run(*grpcurl, digits_server.address, "list", triton).split()

    def call(method: str, request: dict[str, Any]) -> Any:
        return json.loads(run(*grpcurl, "-d", json.dumps(request), digits_server.address, method))

    def check(encoded: str) -> None:
        values = np.frombuffer(base64.b64decode(encoded), np.float32)
        image.check({"probabilities": values.reshape(1, 8, 10)})

    pixels = image.inputs["pixels"]
    data = base64.b64encode(pixels.tobytes()).decode()
    tensor = {"name": "pixels", "type": "DATA_TYPE_FLOAT32", "dims": pixels.shape, "data": data}
    check(call(f"{native}/Infer", {"model": "digits", "inputs": [tensor]})["outputs"][0]["data"])

    contents = {"fp32_contents": pixels.ravel().tolist()}
    typed = {"name": "pixels", "datatype": "FP32", "shape": pixels.shape, "contents": contents}
    reply = call(f"{triton}/ModelInfer", {"model_name": "digits", "inputs": [typed]})
    # The spelling depends on the versions of grpcurl and of protobuf.
    check((reply.get("raw_output_contents") or reply["rawOutputContents"])[0])
