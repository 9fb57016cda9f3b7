"""Writes small ONNX files without the onnx package, and computes a GRU in float64 to check them."""

import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

TYPES = {"float32": 1, "int32": 6, "int64": 7, "bool": 9, "uint64": 13}


def port(name: str, *axes: int | str, dtype: str = "float32") -> str:
    dims = " ".join(
        f'dim {{ dim_param: "{axis}" }}'
        if isinstance(axis, str)
        else f"dim {{ dim_value: {axis} }}"
        for axis in axes
    )
    tensor = f"tensor_type {{ elem_type: {TYPES[dtype]} shape {{ {dims} }} }}"
    return f'{{ name: "{name}" type {{ {tensor} }} }}'


def node(op: str, inputs: str, outputs: str, **attributes: int | list[int]) -> str:
    """Names are separated by commas, and an empty one is left out."""
    parts = [f'op_type: "{op}" input: {inputs.split(",")} output: {outputs.split(",")}']
    for name, value in attributes.items():
        typed = f"type: INTS ints: {value}" if isinstance(value, list) else f"type: INT i: {value}"
        parts.append(f'attribute {{ name: "{name}" {typed} }}')
    return f"node {{ {' '.join(parts)} }}"


def constant(name: str, array: np.ndarray) -> str:
    data = "".join(f"\\{byte:03o}" for byte in array.tobytes())
    shape = f"dims: {list(array.shape)} data_type: {TYPES[array.dtype.name]}"
    return f'initializer {{ name: "{name}" {shape} raw_data: "{data}" }}'


def write_onnx(
    file: Path,
    inputs: Sequence[str],
    outputs: Sequence[str],
    nodes: Sequence[str],
    constants: Mapping[str, np.ndarray] | None = None,
) -> None:
    """`outputs` are just names. `nodes` may hold any other text of a GraphProto too."""
    parts = [*(f"input {each}" for each in inputs), *nodes]
    parts += [f"output {port(name)}" for name in outputs]
    parts += [constant(name, array) for name, array in (constants or {}).items()]
    text = f"ir_version: 8 opset_import {{ version: 17 }} graph {{ {' '.join(parts)} }}"
    command = ["protoc", "--encode=onnx.ModelProto", "-I/usr/include", "onnx/onnx.proto"]
    encoded = subprocess.run(command, input=text.encode(), capture_output=True, check=True)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(encoded.stdout)


def random(seed: int, *shape: int) -> np.ndarray:
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float32)


class Gru:
    """One forward layer from [batch,time,width], whose state is [batch,1,hidden]."""

    def __init__(self, width: int, hidden: int, seed: int = 0) -> None:
        self.hidden = hidden
        self.constants = {
            "W": random(seed, 1, 3 * hidden, width),
            "R": random(seed + 1, 1, 3 * hidden, hidden),
            "one": np.array([1]),
        }

    def nodes(self, x: str, h: str, y: str, h_out: str) -> list[str]:
        """With an empty `h`, it starts from zeros."""
        swap = [1, 0, 2]
        return [
            node("Transpose", x, "x_t", perm=swap),
            *([node("Transpose", h, "h_t", perm=swap)] if h else []),
            node("GRU", "x_t,W,R" + (",,,h_t" if h else ""), "y_d,h_n", hidden_size=self.hidden),
            node("Squeeze", "y_d,one", "y_t"),
            node("Transpose", "y_t", y, perm=swap),
            node("Transpose", "h_n", h_out, perm=swap),
        ]

    def run(self, x: np.ndarray, h: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        wz, wr, wn = np.split(self.constants["W"][0].astype(np.float64), 3)
        rz, rr, rn = np.split(self.constants["R"][0].astype(np.float64), 3)
        state = np.zeros((len(x), self.hidden)) if h is None else h[:, 0]
        frames = []
        for frame in x.transpose(1, 0, 2):
            z = 1 / (1 + np.exp(-(frame @ wz.T + state @ rz.T)))
            r = 1 / (1 + np.exp(-(frame @ wr.T + state @ rr.T)))
            state = (1 - z) * np.tanh(frame @ wn.T + (r * state) @ rn.T) + z * state
            frames.append(state)
        return np.stack(frames, 1), state[:, None]


def assert_close(got: np.ndarray, expected: np.ndarray) -> None:
    assert got.shape == expected.shape
    np.testing.assert_allclose(got, expected, rtol=1e-4, atol=2e-5)
