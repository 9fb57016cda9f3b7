"""A small GRU for streams of any length, whose next output shows a step that is lost or doubled."""

from pathlib import Path
from typing import Any

import numpy as np

from stock.onnx_text import Gru, assert_close, port, write_onnx
from stock.triton import as_inputs

WIDTH = 4


class StreamModel:
    def __init__(self, seed: int = 0, hidden: int = 8) -> None:
        self.gru = Gru(WIDTH, hidden, seed)
        # Small recurrent weights keep rounding errors from growing over thousands of frames.
        self.gru.constants["R"] /= np.float32(np.sqrt(hidden))

    def save(self, file: Path) -> Path:
        nodes = self.gru.nodes("x", "", "y", "unused")[:-1]
        write_onnx(file, [port("x", 1, "time", WIDTH)], ["y"], nodes, self.gru.constants)
        return file

    def check(self, x: np.ndarray, outputs: list[np.ndarray]) -> None:
        assert_close(np.concatenate(outputs, 1), self.gru.run(x)[0])


def request(x: np.ndarray, frame: int, sequence_id: int = 1, named: bool = False) -> dict[str, Any]:
    """The arguments of tritonclient's call for one frame of `x`, on the model "m"."""
    return {
        "model_name": "m",
        "inputs": as_inputs({"x": x[:, frame : frame + 1]}),
        "sequence_id": sequence_id,
        "sequence_start": frame == 0,
        "parameters": {"sequence_position": frame} if named else None,
    }
