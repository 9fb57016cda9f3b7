"""PyTorch models that treat time in their own way: unrolled, a frame a call, or packed."""

from pathlib import Path
from random import Random

import numpy as np
import torch
from case import Subject, Tensors, Traits
from torch import Tensor, nn
from torch_blocks import randomize, recurrent_layer, run_recurrent, runner, state_names

WIDTH = 6


def floats(numbers: np.random.Generator, *shape: int) -> np.ndarray:
    return numbers.uniform(-1, 1, shape).astype(np.float32)


class Unrolled(nn.Module):
    """A cell in a Python loop, with a scalar output beside the frames."""

    outputs = ("y", "energy")

    def __init__(self, random: Random, hidden: int, *, dynamo: bool) -> None:
        super().__init__()
        self.cell = random.choice([nn.GRUCell, nn.LSTMCell, nn.RNNCell])(WIDTH, hidden)
        layers = [f"unrolled {self.cell}"]
        self.traits = Traits(layers, time_axes={"x": 1}, fixed_frames=5, fixed_batch=2)
        self.free_axes: dict[str, dict[int, str]] = {}

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        state, frames = None, []
        for frame in x.unbind(1):
            state = self.cell(frame, state)
            frames.append(state[0] if isinstance(self.cell, nn.LSTMCell) else state)
        return torch.stack(frames, 1), frames[-1].pow(2).mean()

    def make_inputs(self, numbers: np.random.Generator, batch: int, frames: int) -> Tensors:
        return {"x": floats(numbers, batch, frames, WIDTH)}


class FrameByFrame(nn.Module):
    """Exported at one frame, with all its state as inputs. In PyTorch it takes any length."""

    def __init__(self, random: Random, hidden: int, *, dynamo: bool) -> None:
        super().__init__()
        self.conv = nn.Conv1d(WIDTH, 4, 3, dilation=2)
        self.rnn = recurrent_layer(
            random, dynamo=dynamo, input_size=4, hidden_size=hidden, num_layers=2, batch_first=True
        )
        state = {"cache": "cache_out", **state_names(self.rnn)}
        self.outputs = ("y", *state.values())
        layers = ["a frame a call", repr(self.rnn)]
        self.traits = Traits(layers, time_axes={"x": 1, "y": 1}, state=state, fixed_batch=1)
        self.free_axes: dict[str, dict[int, str]] = {}

    def forward(self, x: Tensor, cache: Tensor, *states: Tensor) -> tuple[Tensor, ...]:
        history = torch.cat([cache, x.transpose(1, 2)], 2)
        y, finals = run_recurrent(self.rnn, self.conv(history).relu().transpose(1, 2), states)
        return y, history[:, :, -4:], *finals

    def make_inputs(self, numbers: np.random.Generator, batch: int, frames: int) -> Tensors:
        return {
            "x": floats(numbers, batch, frames, WIDTH),
            "cache": floats(numbers, batch, WIDTH, 4),
            **{
                name: floats(numbers, 2, batch, self.rnn.hidden_size)
                for name in state_names(self.rnn)
            },
        }


class Packed(nn.Module):
    """Sequences of several lengths in one batch."""

    outputs = ("y", "last")

    def __init__(self, random: Random, hidden: int, *, dynamo: bool) -> None:
        super().__init__()
        self.rnn = recurrent_layer(
            random, dynamo=dynamo, input_size=WIDTH, hidden_size=hidden, bidirectional=True
        )
        self.is_sorted = random.random() < 0.5
        layers = [f"packed sequences, enforce_sorted={self.is_sorted}", repr(self.rnn)]
        self.traits = Traits(layers, ["bidirectional"])
        self.free_axes = {"x": {0: "time", 1: "batch"}, "lengths": {0: "batch"}}

    def forward(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, ...]:
        packed = nn.utils.rnn.pack_padded_sequence(x, lengths, enforce_sorted=self.is_sorted)
        y, finals = run_recurrent(self.rnn, packed)
        return nn.utils.rnn.pad_packed_sequence(y)[0], finals[-1]

    def make_inputs(self, numbers: np.random.Generator, batch: int, frames: int) -> Tensors:
        lengths = [frames, *sorted(numbers.integers(1, frames, batch - 1), reverse=True)]
        if not self.is_sorted:
            numbers.shuffle(lengths)
        return {"x": floats(numbers, frames, batch, WIDTH), "lengths": np.array(lengths)}


def export_habit(random: Random, folder: Path) -> Subject:
    torch.manual_seed(random.getrandbits(32))
    habit = random.choice([Unrolled, FrameByFrame, Packed])
    # The dynamo exporter cannot trace a packed sequence.
    dynamo = habit is not Packed and random.random() < 0.5
    model = randomize(habit(random, random.randint(1, 40), dynamo=dynamo))
    model.traits.add("dynamo" if dynamo else "TorchScript")
    frames = 1 if habit is FrameByFrame else 5
    example = model.make_inputs(np.random.default_rng(0), model.traits.fixed_batch or 2, frames)
    torch.onnx.export(
        model,
        tuple(map(torch.from_numpy, example.values())),
        folder / "model.onnx",
        input_names=list(example),
        output_names=list(model.outputs),
        dynamic_axes=model.free_axes or None,
        dynamo=dynamo,
        verbose=False,
    )
    return Subject(model.traits, model.make_inputs, runner(model, model.outputs))
