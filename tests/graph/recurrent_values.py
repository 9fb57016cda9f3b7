"""Prints the expected values of recurrent_operators_test.cc, from ONNX Runtime and PyTorch."""

from typing import Any

import numpy as np
import onnxruntime
import torch
from numpy.typing import NDArray
from onnx import TensorProto, helper

Array = NDArray[np.float32]
FRAMES, INPUTS, UNITS = 4, 2, 3


def wave(seed: int, *shape: int) -> Array:
    """The same values as Wave in the test."""
    angles = seed + 1.7 * np.arange(np.prod(shape))
    values: Array = (1.5 * np.sin(angles + np.cos(3 * angles))).astype(np.float32).reshape(shape)
    return values


def onnx_states(op: str, gates: int, peepholes: bool = False, **attributes: Any) -> list[Array]:
    feeds = {
        "X": wave(0, FRAMES, 1, INPUTS),
        "W": wave(1, 1, gates * UNITS, INPUTS),
        "R": wave(2, 1, gates * UNITS, UNITS),
        "B": wave(3, 1, 2 * gates * UNITS),
    }
    inputs = list(feeds)
    if peepholes:
        feeds |= {"initial_c": wave(6, 1, 1, UNITS), "P": wave(7, 1, 3 * UNITS)}
        inputs += ["", "", "initial_c", "P"]
    outputs = ["h", "c"] if op == "LSTM" else ["h"]
    graph = helper.make_graph(
        [helper.make_node(op, inputs, ["", *outputs], hidden_size=UNITS, **attributes)],
        op,
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in feeds],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=8)
    return list(onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds))


def projected_states(size: int) -> list[Array]:
    def reordered(values: Array) -> Array:
        i, o, f, c = np.split(values, 4)
        return np.concatenate([i, f, c, o])

    input_bias, hidden_bias = wave(3, 2, 4 * UNITS)
    weights = {
        "weight_ih_l0": reordered(wave(1, 4 * UNITS, INPUTS)),
        "weight_hh_l0": reordered(wave(2, 4 * UNITS, size)),
        "bias_ih_l0": reordered(input_bias),
        "bias_hh_l0": reordered(hidden_bias),
        "weight_hr_l0": wave(9, size, UNITS),
    }
    lstm = torch.nn.LSTM(INPUTS, UNITS, proj_size=size)
    lstm.load_state_dict({name: torch.from_numpy(values) for name, values in weights.items()})
    _, states = lstm(torch.from_numpy(wave(0, FRAMES, 1, INPUTS)))
    return [state.detach().numpy() for state in states]


if __name__ == "__main__":
    cases = {
        "peepholes": onnx_states("LSTM", 4, peepholes=True),
        "clip": onnx_states("LSTM", 4, peepholes=True, clip=0.3),
        "input_forget": onnx_states("LSTM", 4, peepholes=True, input_forget=1),
        "activations": onnx_states(
            "LSTM",
            4,
            activations=["HardSigmoid", "Softsign", "LeakyRelu"],
            activation_alpha=[0.3, 0.4],
            activation_beta=[0.6],
        ),
        "projection": projected_states(2),
        "rnn": onnx_states("RNN", 1, clip=2.0, activations=["Softsign", "Tanh"]),
    }
    for case, states in cases.items():
        print(case, ", ".join(f"{value:.6f}" for state in states for value in state.flat))
