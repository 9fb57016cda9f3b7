"""The models and inputs that are measured."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

ROOT = Path(__file__).resolve().parents[2]
CASES = ROOT.parent / "shared" / "cases"

Arrays = dict[str, NDArray[np.float32]]


def uniform(seed: int, *shape: int) -> NDArray[np.float32]:
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float32)


def gru_weights(width: int) -> Arrays:
    """As ONNX lays them out."""
    shapes = {"W": (1, 3 * width, width), "R": (1, 3 * width, width), "B": (1, 6 * width)}
    return {
        name: uniform(seed, *shape) / np.float32(width**0.5)
        for seed, (name, shape) in enumerate(shapes.items())
    }


def gru_inputs(width: int, batch: int, frames: int) -> Arrays:
    return {"x": uniform(10, frames, batch, width), "h0": uniform(11, 1, batch, width)}


def write_gru(folder: Path, width: int) -> Path:
    """A reset-after GRU named "gru", with as many inputs as units."""
    weights = [numpy_helper.from_array(array, name) for name, array in gru_weights(width).items()]

    def port(name: str, *shape: int | str) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [*shape, "batch", width])

    node = helper.make_node(
        "GRU", ["x", "W", "R", "B", "", "h0"], ["y", "hn"], hidden_size=width, linear_before_reset=1
    )
    inputs = [port("x", "time"), port("h0", 1)]
    outputs = [port("y", "time", 1), port("hn", 1)]
    graph = helper.make_graph([node], "gru", inputs, outputs, weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    path = folder / f"gru-{width}" / "gru.onnx"
    path.parent.mkdir(exist_ok=True)
    onnx.save(model, path)
    return path


@dataclass
class Case:
    """A published model, with an input that it was recorded on."""

    name: str
    model: Path
    inputs: Arrays
    # The time axis of each input and output that has one. Empty if the model does not stream.
    time_axes: dict[str, int]
    tolerance: float

    def one_frame(self) -> Arrays:
        return {
            name: array.take([0], self.time_axes[name]) if name in self.time_axes else array
            for name, array in self.inputs.items()
        }


def published_cases() -> list[Case]:
    cases = []
    for model in sorted(CASES.glob("real-*/model.onnx")):
        facts = json.loads((model.parent / "case.json").read_text())
        inputs = dict(np.load(model.parent / "input.npz"))
        cases.append(Case(model.parent.name, model, inputs, facts.get("stream", {}), facts["atol"]))
    if not cases:
        print(f"skipping the published models: there are none in {CASES}", file=sys.stderr)
    return cases
