"""Random state_dicts: a recurrent module alone, or among layers that a model.json lists."""

import argparse
import json
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import safetensors.torch
import torch
from case import Subject, Tensors, Traits
from torch import Tensor, nn
from torch_blocks import randomize, runner

VOCABULARY = 19
PLAIN_LAYERS = ["ReLU", "ELU", "GELU", "SiLU", "Tanh", "Sigmoid", "Dropout"]


def random_recurrent(random: Random, traits: Traits, width: int) -> nn.RNNBase:
    hidden, depth = random.randint(2, 40), random.randint(1, 3)
    kind = random.choice([nn.GRU, nn.LSTM, nn.RNN])
    settings: dict[str, Any] = {"bias": random.random() < 0.8}
    if kind is nn.LSTM and random.random() < 0.4:
        settings["proj_size"] = random.randint(1, hidden - 1)
    if kind is nn.RNN:
        settings["nonlinearity"] = random.choice(["tanh", "relu"])
    rnn: nn.RNNBase = kind(width, hidden, depth, bidirectional=random.random() < 0.25, **settings)
    traits.add(f"{rnn!r} {settings}", streams=not rnn.bidirectional)
    return rnn


def nonlinearity_of(rnn: nn.Module) -> dict[str, Any]:
    return {"nonlinearity": rnn.nonlinearity} if isinstance(rnn, nn.RNN | nn.RNNCell) else {}


def run_cell(cell: nn.Module, x: Tensor) -> tuple[Tensor, Tensor]:
    """Returns what a module of one layer would, with the hidden state as its only state."""
    state, frames = None, []
    for frame in x:
        state = cell(frame, state)
        frames.append(state[0] if isinstance(state, tuple) else state)
    return torch.stack(frames), frames[-1][None]


class Stack(nn.Module):
    """Runs a list of layers, which it makes along with their entries in model.json."""

    def __init__(self, random: Random, traits: Traits, width: int, *, tokens: bool) -> None:
        super().__init__()
        self.random, self.traits, self.width = random, traits, width
        self.batch_first = random.random() < 0.6
        self.steps: list[tuple[dict[str, Any], Any]] = []
        if tokens:
            self.add(nn.Embedding(VOCABULARY, width))
        for _ in range(random.randint(1, 2)):
            for _ in range(random.randint(0, 2)):
                self.add_any()
            self.add_recurrent()
        ending = random.choice(["LastStep", "FinalState", None])
        if ending:
            self.steps.append(({"type": ending}, None))
            traits.add(ending)
        traits.time_axes = dict.fromkeys(["x"] if ending else ["x", "y"], int(self.batch_first))
        if tokens and random.random() < 0.5:
            self.add(nn.Linear(self.width, width))
            self.add(decoder := nn.Linear(width, VOCABULARY))
            decoder.weight = self.steps[0][1].weight
            traits.add("tied to the embedding")
        else:
            self.add(nn.Linear(self.width, random.randint(2, 6)))
        self.add(random.choice([nn.Softmax(-1), nn.LogSoftmax(-1), nn.Tanh()]))

    def add(self, module: nn.Module, **settings: Any) -> None:
        entry = {"type": type(module).__name__.removesuffix("Cell"), **settings}
        if module.state_dict():
            entry["name"] = f"layer{len(self.steps)}"
            self.add_module(entry["name"], module)
        self.steps.append((entry, module))
        self.traits.add(str(entry))

    def add_recurrent(self) -> None:
        random = self.random
        if random.random() < 0.25:
            kind = random.choice([nn.GRUCell, nn.LSTMCell, nn.RNNCell])
            cell = kind(self.width, random.randint(2, 40), random.random() < 0.8)
            self.add(cell, **nonlinearity_of(cell))
            self.width = cell.hidden_size
        else:
            rnn = random_recurrent(random, self.traits, self.width)
            self.add(rnn, **nonlinearity_of(rnn))
            self.width = (rnn.proj_size or rnn.hidden_size) * (1 + rnn.bidirectional)

    def add_any(self) -> None:
        random, width = self.random, self.width
        match random.choice(["linear", "conv", "conv", "layer norm", "batch norm", "plain"]):
            case "linear":
                self.width = random.randint(2, 12)
                self.add(nn.Linear(width, self.width, bias=random.random() < 0.8))
                self.add(nn.LeakyReLU(0.2), negative_slope=0.2)
            case "conv":
                dilation, groups = random.randint(1, 2), random.choice([1, width])
                ahead = dilation if random.random() < 0.25 else 0
                conv = nn.Conv1d(width, width, 3, dilation=dilation, groups=groups)
                self.add(
                    conv, dilation=dilation, groups=groups, padding=[2 * dilation - ahead, ahead]
                )
                if ahead:
                    self.traits.add("a centred convolution", delays=True)
            case "layer norm":
                self.add(nn.LayerNorm(width, eps=1e-3), eps=1e-3)
            case "batch norm":
                self.add(nn.BatchNorm1d(width))
            case _:
                self.add(getattr(nn, random.choice(PLAIN_LAYERS))())

    def forward(self, x: Tensor) -> tuple[Tensor]:
        x = x.transpose(0, 1) if self.batch_first else x
        for entry, module in self.steps:
            match entry["type"]:
                case "GRU" | "LSTM" | "RNN":
                    is_cell = isinstance(module, nn.RNNCellBase)
                    x, state = run_cell(module, x) if is_cell else module(x)
                    hidden = state[0] if isinstance(state, tuple) else state
                    directions = 2 if getattr(module, "bidirectional", False) else 1
                    final_state = torch.cat([*hidden[-directions:]], -1)
                case "Conv1d" | "BatchNorm1d":
                    padded = nn.functional.pad(x.permute(1, 2, 0), entry.get("padding", [0, 0]))
                    x = module(padded).permute(2, 0, 1)
                case "LastStep":
                    x = x[-1]
                case "FinalState":
                    x = final_state
                case _:
                    x = module(x)
        return (x.transpose(0, 1) if self.batch_first and x.dim() == 3 else x,)


class BothStates(nn.Module):
    """An LSTM whose two states are separate inputs and outputs."""

    def __init__(self, lstm: nn.Module) -> None:
        super().__init__()
        self.lstm = lstm

    def forward(self, x: Tensor, h0: Tensor, c0: Tensor) -> tuple[Tensor, ...]:
        y, states = self.lstm(x, (h0, c0))
        return y, *states


def in_checkpoint(model: nn.Module, weights: dict[str, Any], random: Random) -> dict[str, Any]:
    """Puts `weights` beside what training scripts also keep."""
    copies = [nn.Parameter(parameter.detach().clone()) for parameter in model.parameters()]
    for parameter in copies:
        parameter.grad = torch.ones_like(parameter)
    optimizer = torch.optim.Adam(copies)
    optimizer.step()
    return {
        "epoch": 3,
        "args": argparse.Namespace(rate=0.1, data=Path("data")),
        "optimizer": optimizer.state_dict(),
        random.choice(["state_dict", "model_state_dict", "model", "net"]): weights,
        "loss": np.float32(0.25),
    }


def save_with_torch(model: nn.Module, random: Random, traits: Traits, folder: Path) -> None:
    prefix = random.choice(["", "", "module.", "_orig_mod.", "module._orig_mod."])
    state = model.state_dict(keep_vars=random.random() < 0.2)
    content: dict[str, Any] = {prefix + name: tensor for name, tensor in state.items()}
    if is_checkpoint := random.random() < 0.5:
        content = in_checkpoint(model, content, random)
    is_zip, protocol = random.random() < 0.65, random.choice([2, 2, 3, 4, 5])
    file = folder / random.choice(["model.pt", "model.pth", "model.ckpt"])
    torch.save(content, file, pickle_protocol=protocol, _use_new_zipfile_serialization=is_zip)
    traits.add(f"{file.name}: {prefix=} {is_checkpoint=} {is_zip=} {protocol=}")


def save_state_dict(
    model: nn.Module, random: Random, traits: Traits, folder: Path, *, pickled: bool
) -> None:
    """Leaves the model in float32, with the values that the file has."""
    model.to(random.choice([torch.float32] * 3 + [torch.float16, torch.bfloat16, torch.float64]))
    if pickled:
        save_with_torch(model, random, traits, folder)
    elif random.random() < 0.3:
        # NumPy has no bfloat16.
        np.savez(folder / "model.npz", **model.float().state_dict())
    else:
        safetensors.torch.save_model(model, folder / "model.safetensors")
    model.float()


def export_lone_module(random: Random, folder: Path, *, pickled: bool) -> Subject:
    traits = Traits(time_axes={"x": 0, "y": 0}, state={"h0": "hn"})
    rnn = randomize(random_recurrent(random, traits, random.randint(1, 20)))
    save_state_dict(rnn, random, traits, folder, pickled=pickled)
    if config := nonlinearity_of(rnn):
        (folder / "model.json").write_text(json.dumps(config))
    sizes = {"h0": rnn.proj_size or rnn.hidden_size}
    if isinstance(rnn, nn.LSTM):
        traits.state["c0"], sizes["c0"] = "cn", rnn.hidden_size

    def make_inputs(numbers: np.random.Generator, batch: int, frames: int) -> Tensors:
        states = rnn.num_layers * (1 + rnn.bidirectional)
        shapes = {name: (states, batch, size) for name, size in sizes.items()}
        shapes = {"x": (frames, batch, rnn.input_size), **shapes}
        return {name: numbers.standard_normal(shape, np.float32) for name, shape in shapes.items()}

    model = BothStates(rnn) if isinstance(rnn, nn.LSTM) else rnn
    return Subject(traits, make_inputs, runner(model, ["y", *traits.state.values()]))


def export_state_dict(random: Random, folder: Path, *, pickled: bool) -> Subject:
    """Saves with torch.save if `pickled`, and otherwise as .safetensors or .npz."""
    torch.manual_seed(random.getrandbits(32))
    if random.random() < 0.25:
        return export_lone_module(random, folder, pickled=pickled)
    traits, width, tokens = Traits(), random.randint(2, 12), random.random() < 0.3
    model = Stack(random, traits, width, tokens=tokens)
    for _, module in model.steps:
        if module is not None:
            randomize(module)
    save_state_dict(model, random, traits, folder, pickled=pickled)
    config = {"batch_first": model.batch_first, "layers": [entry for entry, _ in model.steps]}
    (folder / "model.json").write_text(json.dumps(config))

    def make_inputs(numbers: np.random.Generator, batch: int, frames: int) -> Tensors:
        shape = (batch, frames) if model.batch_first else (frames, batch)
        if tokens:
            return {"x": numbers.integers(VOCABULARY, size=shape)}
        return {"x": numbers.standard_normal((*shape, width), np.float32)}

    return Subject(traits, make_inputs, runner(model, ["y"]))
