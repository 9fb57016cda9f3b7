"""The Triton server of the nvidia-pytriton package, and NVIDIA's load generator for it.

That build has only the Python back end, so ONNX Runtime is called from there.
"""

import csv
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import tritonclient.grpc as client
from numpy.typing import NDArray

from bench.compare.programs import Command, Server, flags, free_address
from bench.compare.rounds import LAST_CORE, on_cores
from bench.compare.samples import ROOT

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
ENVIRONMENT = ROOT / ".venv-triton"
PACKAGES = ENVIRONMENT / "lib" / f"python{PYTHON}" / "site-packages"
HOME = PACKAGES / "pytriton" / "tritonserver"
PATIENCE_SECONDS = 60

CONFIG = """
backend: "python"
max_batch_size: {batch}
input [{{ name: "x" data_type: TYPE_FP32 dims: [{width}] }}]
output [{{ name: "y" data_type: TYPE_FP32 dims: [{width}] }}]
instance_group [{{ count: 1 kind: KIND_CPU }}]
sequence_batching {{
  max_sequence_idle_microseconds: 60000000
  oldest {{ max_candidate_sequences: {candidates} }}
}}
"""


def write_repository(folder: Path, model: Path, width: int, sessions: int, batch: int) -> Path:
    home = folder / "triton" / "gru"
    (home / "1").mkdir(parents=True)
    shutil.copy(model, home / "1" / "gru.onnx")
    shutil.copy(Path(__file__).with_name("triton_model.py"), home / "1" / "model.py")
    (home / "config.pbtxt").write_text(
        CONFIG.format(batch=batch, width=width, candidates=2 * sessions)
    )
    backend = folder / "backends" / "python"
    backend.mkdir(parents=True)
    for part in ("backends/python", f"python_backend_stubs/{PYTHON}"):
        for file in (HOME / part).iterdir():
            (backend / file.name).symlink_to(file)
    return home.parent


def is_ready(address: str) -> bool:
    try:
        socket.create_connection(("127.0.0.1", int(address.split(":")[1]))).close()
        with client.InferenceServerClient(address) as connection:
            return bool(connection.is_model_ready("gru"))
    except (ConnectionError, client.InferenceServerException):
        return False


@contextmanager
def ready(command: Command, address: str, **environment: str) -> Iterator[Server]:
    """Starts either server on one core, and waits until the protocol says that "gru" is ready."""
    with on_cores(LAST_CORE):
        quiet = subprocess.DEVNULL
        process = subprocess.Popen(
            command, env=os.environ | environment, stderr=quiet, stdout=quiet
        )
    try:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not is_ready(address):
            if process.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"this did not become ready: {' '.join(map(str, command))}")
            time.sleep(0.001)
        yield Server(address, process.pid)
    finally:
        process.terminate()
        process.wait()


@contextmanager
def started(repository: Path) -> Iterator[Server]:
    address = free_address()
    regions = f"gruve-bench-{os.getpid()}-"
    options = flags(
        model_repository=repository,
        backend_directory=repository.parent / "backends",
        backend_config=f"python,shm-region-prefix-name={regions}",
        pinned_memory_pool_byte_size=0,
        grpc_address="127.0.0.1",
        grpc_port=address.split(":")[1],
        allow_http="false",
        allow_metrics="false",
        exit_timeout_secs=0,
    )
    command = [HOME / "bin" / "tritonserver", *options]
    # The back end finds its packages by the first Python on the path.
    path = f"{ENVIRONMENT}/bin{os.pathsep}{os.environ['PATH']}"
    try:
        with ready(command, address, PATH=path, OMP_NUM_THREADS="1") as server:
            yield server
    finally:
        # It leaves these behind if it is stopped with sequences open.
        for region in Path("/dev/shm").glob(f"{regions}*"):
            region.unlink(missing_ok=True)


def stream(server: Server, frames: NDArray[np.float32]) -> NDArray[np.float32]:
    """The outputs for one sequence of frames [time, 1, width]."""
    outputs = []
    with client.InferenceServerClient(server.address) as connection:
        for index, frame in enumerate(frames):
            x = client.InferInput("x", frame.shape, "FP32").set_data_from_numpy(frame)
            ends = {"sequence_start": index == 0, "sequence_end": index == len(frames) - 1}
            outputs.append(connection.infer("gru", [x], sequence_id=1, **ends).as_numpy("y"))
    return np.stack(outputs)


def steps_per_second(
    server: Server, model: str, shape: str, sessions: int, folder: Path, *mode: str
) -> float:
    """Closed-loop sequences, as perf_analyzer counts them. 0 if the server crashes."""
    report = folder / "perf_analyzer.csv"
    options = flags(
        shape=f"x:{shape}",
        concurrency_range=sessions,
        sequence_length=1_000_000,
        max_threads=2,
        input_data="zero",
        measurement_interval=1000,
        stability_percentage=999,
    )
    command: Command = [ENVIRONMENT / "bin" / "perf_analyzer", "-m", model, "-f", report]
    command += ["-i", "grpc", "-u", server.address, "--async", *mode, *options]
    libraries = {"LD_LIBRARY_PATH": str(PACKAGES / "nvidia" / "cuda_runtime" / "lib")}
    with subprocess.Popen(command, env=libraries, stdout=subprocess.DEVNULL) as load:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while load.poll() is None and server.is_alive() and time.monotonic() < deadline:
            time.sleep(0.1)
        load.kill()
    if not server.is_alive():
        print(f"the server crashed under perf_analyzer {' '.join(mode)}", file=sys.stderr)
        return 0
    if load.returncode:
        sys.exit("perf_analyzer failed, or did not finish")
    with report.open() as rows:
        return float(next(csv.DictReader(rows))["Inferences/Second"])
