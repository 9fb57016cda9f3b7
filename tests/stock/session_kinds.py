"""A small model for each kind of session, with what it must answer, computed in float64."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from stock.long_streams import WIDTH, StreamModel
from stock.onnx_text import node, port, random, write_onnx

WINDOW = 5
GRU = StreamModel().gru
KERNEL = random(7, WIDTH, WIDTH, 5)
SWAP = [0, 2, 1]


@dataclass
class Kind:
    inputs: list[str]
    outputs: list[str]
    nodes: list[str]
    # From a whole stream [1,time,WIDTH], gives a session's joined output "y".
    answer: Callable[[np.ndarray], np.ndarray]
    # The axis along which steps are joined.
    axis: int

    def save(self, file: Path) -> None:
        constants = GRU.constants | {"K": KERNEL}
        write_onnx(file, self.inputs, self.outputs, self.nodes, constants)


def delayed_answer(x):
    padded = np.pad(x, ((0, 0), (2, 2), (0, 0))).astype(np.float64)
    starts = range(0, x.shape[1], 2)
    frames = [np.einsum("bki,oik->bo", padded[:, at : at + 5], KERNEL) for at in starts]
    return GRU.run(np.stack(frames, 1))[0]


def windows_answer(x):
    starts = range(x.shape[1] - WINDOW + 1)
    answers = [GRU.run(x[:, at : at + WINDOW])[0] for at in starts]
    return np.array(answers).reshape(-1, 1, WINDOW, GRU.hidden)


def calls_answer(x):
    """Each call has two frames, whose mean is taken away."""
    pairs = x.reshape(1, -1, 2, WIDTH)
    return GRU.run((pairs - pairs.mean(2, keepdims=True)).reshape(x.shape))[0]


KINDS = {
    # It looks two frames ahead, and halves the rate.
    "delayed": Kind(
        [port("x", 1, "time", WIDTH)],
        ["y"],
        [
            node("Transpose", "x", "channels", perm=SWAP),
            node("Conv", "channels,K", "halved", pads=[2, 2], strides=[2]),
            node("Transpose", "halved", "frames", perm=SWAP),
            *GRU.nodes("frames", "", "y", "unused")[:-1],
        ],
        delayed_answer,
        axis=1,
    ),
    "windows": Kind(
        [port("x", 1, WINDOW, WIDTH)],
        ["y"],
        GRU.nodes("x", "", "y", "unused")[:-1],
        windows_answer,
        axis=0,
    ),
    "calls": Kind(
        [port("x", 1, 2, WIDTH), port("h", 1, 1, GRU.hidden)],
        ["y", "h_out"],
        [
            node("ReduceMean", "x", "mean", axes=[1]),
            node("Sub", "x,mean", "centred"),
            *GRU.nodes("centred", "h", "y", "h_out"),
        ],
        calls_answer,
        axis=1,
    ),
}


def save_kinds(folder: Path) -> Path:
    for name, kind in KINDS.items():
        kind.save(folder / f"{name}.onnx")
    return folder
