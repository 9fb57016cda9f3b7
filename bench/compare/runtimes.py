"""The runtimes that are compared in-process, each on one thread and in float32."""

import json
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from bench.compare.programs import BIN, Command
from bench.compare.rounds import ALL_CORES, Figures, medians, on_cores
from bench.compare.samples import Arrays, gru_weights

TURN_SECONDS = 0.1
PEER_NAMES = {
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "torch": "PyTorch",
    "tract": "tract",
}


def peer_title(peer: str) -> str:
    return f"{PEER_NAMES[peer]} {version(peer)}"


class Runtime(ABC):
    """One model with one input."""

    outputs: Arrays

    @abstractmethod
    def microseconds(self, seconds: float = TURN_SECONDS) -> float:
        """The time that a call takes, over about `seconds` of them."""


def time_calls(call: Callable[[], object], seconds: float) -> float:
    call()
    calls = 0
    start = time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        call()
        calls += 1
    return 1e6 * elapsed / calls


class OnnxRuntime(Runtime):
    """With all graph optimisations, and buffers bound in advance. State left out is zero."""

    def __init__(self, model: Path, inputs: Arrays) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 3
        options.add_session_config_entry("session.set_denormal_as_zero", "1")
        self.session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        self.inputs = {
            port.name: inputs[port.name] if port.name in inputs else np.zeros(port.shape, "f4")
            for port in self.session.get_inputs()
        }
        names = [port.name for port in self.session.get_outputs()]
        self.outputs = dict(zip(names, self.session.run(names, self.inputs), strict=True))
        self.binding = self.session.io_binding()
        for name, array in self.inputs.items():
            self.binding.bind_cpu_input(name, array)
        for name, array in self.outputs.items():
            self.binding.bind_output(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)

    def microseconds(self, seconds: float = TURN_SECONDS) -> float:
        return time_calls(lambda: self.session.run_with_iobinding(self.binding), seconds)


class OpenVino(Runtime):
    """Compiled for the input's exact shapes, with the latency hint, and its tensors set once."""

    def __init__(self, model: Path, inputs: Arrays) -> None:
        import openvino

        core = openvino.Core()
        graph = core.read_model(model)
        graph.reshape({name: list(array.shape) for name, array in inputs.items()})
        settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": 1,
            "INFERENCE_PRECISION_HINT": "f32",
        }
        self.request = core.compile_model(graph, "CPU", settings).create_infer_request()
        results = self.request.infer(inputs)
        self.outputs = {name: array for port, array in results.items() for name in port.names}

    def microseconds(self, seconds: float = TURN_SECONDS) -> float:
        return time_calls(lambda: self.request.infer(share_outputs=True), seconds)


class Tract(Runtime):
    """Optimised for the input's exact shapes, with its inputs converted once."""

    def __init__(self, model: Path, inputs: Arrays) -> None:
        import tract

        graph = tract.onnx().load(str(model))
        arrays = [inputs[graph.input_name(index)] for index in range(graph.input_count())]
        for index, array in enumerate(arrays):
            graph.set_input_fact(index, ",".join([*map(str, array.shape), "f32"]))
        # tract would name an output after its node.
        names = [output.name for output in onnx.load(model).graph.output]
        for index in range(len(names)):
            graph.set_output_fact(index, None)
        self.runnable = graph.into_model().into_runnable()
        self.inputs = [tract.Tensor.from_numpy(array) for array in arrays]
        results = self.runnable.run(self.inputs)
        self.outputs = {name: value.to_numpy() for name, value in zip(names, results, strict=True)}

    def microseconds(self, seconds: float = TURN_SECONDS) -> float:
        return time_calls(lambda: self.runnable.run(self.inputs), seconds)


class TorchGru(Runtime):
    """torch.nn.GRU in inference mode, with the weights that `write_gru` writes."""

    def __init__(self, width: int, inputs: Arrays) -> None:
        import torch

        torch.set_num_threads(1)
        torch.set_flush_denormal(True)
        weights = gru_weights(width)
        parts = (weights["W"][0], weights["R"][0], *np.split(weights["B"][0], 2))
        self.gru = torch.nn.GRU(width, width).eval()
        for parameter, part in zip(self.gru.parameters(), parts, strict=True):
            z, r, n = np.split(part, 3)
            parameter.data.copy_(torch.from_numpy(np.concatenate([r, z, n])))
        self.inputs = [torch.from_numpy(inputs[name]) for name in ("x", "h0")]
        self.mode = torch.inference_mode
        with self.mode():
            y, hn = self.gru(*self.inputs)
        self.outputs = {"y": y.numpy()[:, None], "hn": hn.numpy()}

    def microseconds(self, seconds: float = TURN_SECONDS) -> float:
        with self.mode():
            return time_calls(lambda: self.gru(*self.inputs), seconds)


class Gruve(Runtime):
    """gruve-bench-models, which runs only while it is asked to."""

    def __init__(self, process: "subprocess.Popen[str]", output: Path) -> None:
        self.process = process
        self.facts = self._read()
        self.outputs = dict(np.load(output))

    def _read(self) -> Figures:
        assert self.process.stdout
        figures: Figures = json.loads(self.process.stdout.readline() or sys.exit(1))
        return figures

    def microseconds(self, seconds: float = TURN_SECONDS) -> float:
        print(seconds, file=self.process.stdin, flush=True)
        self.facts |= self._read()
        return float(1e6 * self.facts["seconds"] / self.facts["calls"])


@contextmanager
def gruve(
    model: Path, inputs: Arrays, folder: Path, *options: str, cores: slice = ALL_CORES
) -> Iterator[Gruve]:
    given, taken = folder / "in.npz", folder / "out.npz"
    np.savez(given, allow_pickle=False, **inputs)
    command: Command = [BIN / "gruve-bench-models", model, "--input", given, "--output", taken]
    pipe = subprocess.PIPE
    with on_cores(cores):
        process = subprocess.Popen([*command, *options], stdin=pipe, stdout=pipe, text=True)
    with process:
        yield Gruve(process, taken)


def beside_onnxruntime(gruve_us: float, onnxruntime_us: float) -> Figures:
    return {
        "gruve_us": gruve_us,
        "onnxruntime_us": onnxruntime_us,
        "vs_onnxruntime": onnxruntime_us / gruve_us,
    }


def check_agree(ours: Arrays, theirs: Arrays, tolerance: float) -> None:
    for name, array in ours.items():
        np.testing.assert_allclose(array, theirs[name], rtol=1e-4, atol=tolerance, err_msg=name)


def compare(ours: Runtime, peers: dict[str, Runtime], tolerance: float, rounds: int) -> Figures:
    """Gives `gruve_us`, and for each peer `PEER_us` and `vs_PEER`, which is above 1 for a win."""
    for peer in peers.values():
        check_agree(ours.outputs, peer.outputs, tolerance)

    def measure() -> Figures:
        figures = {"gruve_us": ours.microseconds()}
        for name, peer in peers.items():
            theirs = peer.microseconds()
            figures |= {f"{name}_us": theirs, f"vs_{name}": theirs / figures["gruve_us"]}
        return figures

    return medians(rounds, measure)
