"""Models with inputs, and the outputs that their own frameworks gave."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pysupport.paths import DIGITS, SHARED, need_shared

CASES = SHARED / "cases"


@dataclass(frozen=True)
class Case:
    name: str
    inputs: dict[str, NDArray[Any]]
    expected: dict[str, NDArray[Any]]
    # The time axis of each tensor that streams. Empty if the case is for whole sequences only.
    time_axes: dict[str, int]
    atol: float
    rtol: float

    def check(self, outputs: Mapping[str, NDArray[Any]], streamed: bool = False) -> None:
        """Compares every expected output or, if `streamed`, those that have a time axis."""
        names = [name for name in self.expected if not streamed or name in self.time_axes]
        assert names
        for name in names:
            assert outputs[name].shape == self.expected[name].shape, name
            np.testing.assert_allclose(
                outputs[name], self.expected[name], self.rtol, self.atol, err_msg=name
            )


def case_names(folder: Path = CASES) -> list[str]:
    """Lists the cases in `folder`. With none, gives "absent", which `need_shared` then reports."""
    return sorted(file.parent.name for file in folder.glob("*/case.json")) or ["absent"]


def load_case(name: str) -> Case:
    """Reads a shared case in place."""
    folder = need_shared(CASES / name)
    about = json.loads((folder / "case.json").read_text())
    inputs, expected = (dict(np.load(folder / file)) for file in ("input.npz", "expected.npz"))
    return Case(name, inputs, expected, about.get("stream", {}), about["atol"], about["rtol"])


def digits_case() -> Case:
    """The sample model, which every checkout has: 300 images [300,8,8], and PyTorch's answers."""
    inputs = {"pixels": np.load(DIGITS / "data/held_out.npy")}
    expected = {"probabilities": np.load(DIGITS / "data/held_out_pytorch.npy")}
    return Case("digits", inputs, expected, {"pixels": 1, "probabilities": 1}, 2e-5, 1e-4)


def link_models(folder: Path, *names: str) -> Path:
    """Makes `folder` a models folder with just these cases, which starts sooner than all."""
    folder.mkdir(exist_ok=True)
    for name in names:
        if name == "digits":
            (folder / "digits.onnx").symlink_to(DIGITS / "models/digits.onnx")
        else:
            load_case(name)
            (folder / name).symlink_to(CASES.resolve() / name)
    return folder
