"""Saves small models in the ways that torch.save is used, beside PyTorch's answers."""

import argparse
import collections
import copy
import dataclasses
import datetime
import io
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

FOLDER = Path(__file__).parent


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.rnn = nn.GRU(3, 2)
        self.fc = nn.Linear(2, 4)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.fc(self.rnn(x)[0])
        return y


@dataclasses.dataclass
class Settings:
    rate: float = 0.1


def save(name: str, content: Any, *, legacy: bool = False, protocol: int = 2) -> None:
    file = io.BytesIO()
    # The older format would otherwise hold the path and the source of each class of module.
    with mock.patch("torch.serialization.get_source_lines_and_file", return_value=([], 0, "")):
        torch.save(
            content, file, pickle_protocol=protocol, _use_new_zipfile_serialization=not legacy
        )
    (FOLDER / name).write_bytes(file.getvalue())


def save_answers(name: str, **tensors: Tensor) -> None:
    arrays: dict[str, Any] = {key: tensor.detach().numpy() for key, tensor in tensors.items()}
    np.savez(FOLDER / f"{name}_answers.npz", **arrays)


def views_of_one_storage(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Like the weights that cuDNN has flattened, but also transposed and with gaps."""
    flat, start, views = torch.randn(120), 3, {}
    for name, tensor in weights.items():
        span = tensor.numel() * (1 if tensor.dim() == 2 else 2)
        part = flat[start : start + span]
        views[name] = part.view(tensor.shape[::-1]).T if tensor.dim() == 2 else part[::2]
        views[name].copy_(tensor)
        start += span
    return views


def training_state(model: nn.Module) -> dict[str, Any]:
    """What training scripts keep beside the weights."""
    optimizer = torch.optim.Adam(copy.deepcopy(model).parameters())
    for parameter in optimizer.param_groups[0]["params"][:2]:
        parameter.grad = torch.ones_like(parameter)
    optimizer.step()
    return {
        "epoch": 2**70,
        "optimizer_states": [optimizer.state_dict()],
        "scheduler": torch.optim.lr_scheduler.MultiStepLR(optimizer, [3]).state_dict(),
        "criterion": nn.CrossEntropyLoss(torch.ones(4)).state_dict(),
        "args": argparse.Namespace(folder=Path("runs"), device=torch.device("cpu"), tags={"a"}),
        "hyper_parameters": Settings(),
        "callbacks": {Settings: {"best": torch.tensor(0.5), "day": datetime.date(2024, 1, 2)}},
        "history": collections.defaultdict(list, loss=[np.float64(0.5), -1, None, b"\xff"]),
        "mean": np.arange(3.0),
        "spectrum": torch.ones(2, dtype=torch.complex64),
    }


def tagger() -> None:
    model = Tagger()
    for parameter in model.parameters():
        # Every float type holds these values exactly, so that all files have the same answers.
        parameter.data = torch.randint(1, 64, parameter.shape) / 32 - 63 / 64
    x = torch.randn(9, 2, 3)
    save_answers("tagger", x=x, y=model(x))
    weights = model.state_dict()
    save("plain.pt", weights)
    save("legacy.pt", weights, legacy=True)
    types = [torch.float16, torch.bfloat16, torch.float64] * 2
    save("types.pt", {k: v.to(t) for (k, v), t in zip(weights.items(), types, strict=True)})
    parameters = copy.deepcopy(model).state_dict(keep_vars=True)
    parameters["fc.weight"].note = "a Parameter with an attribute"
    parameters["fc.bias"] = parameters["fc.bias"].detach()
    parameters["fc.bias"].note = "a Tensor with an attribute"
    save("parameters.pt", parameters)
    save("wrapped.pth", {f"module._orig_mod.{k}": v for k, v in weights.items()})
    with mock.patch("torch.serialization.location_tag", return_value="cuda:0"):
        save("views.pt", views_of_one_storage(weights))
        save("views_legacy.pt", views_of_one_storage(weights), legacy=True)
    state = training_state(model)
    save("lightning.ckpt", {**state, "state_dict": weights})
    save("nested_legacy.pth", [{"model_state_dict": weights}, state], legacy=True, protocol=5)
    save("two.pt", {"ema": Tagger().state_dict(), "best": {"model": weights}})
    save("parts.pt", {"rnn": model.rnn.state_dict(), "fc": model.fc.state_dict()})
    save("sparse.pt", {**weights, "fc.weight": weights["fc.weight"].to_sparse()})
    save("numpy_bias.pt", {**weights, "fc.bias": weights["fc.bias"].numpy()})
    save("whole.pt", model)
    save("whole_legacy.pt", {"net": model}, legacy=True)


def tied() -> None:
    model = nn.ModuleDict({"encoder": nn.Embedding(7, 2), "rnn": nn.GRU(2, 2)})
    model["decoder"] = nn.Linear(2, 7)
    model["decoder"].weight = model["encoder"].weight
    x = torch.randint(7, (9, 2))
    save_answers("tied", x=x, y=model["decoder"](model["rnn"](model["encoder"](x))[0]))
    save("tied.pt", model.state_dict())
    safetensors.torch.save_model(model, str(FOLDER / "tied.safetensors"))


def cells() -> None:
    x = torch.randn(9, 2, 3)
    lstm = nn.LSTM(3, 4, 2, bidirectional=True, proj_size=2)
    h0, c0 = torch.randn(4, 2, 2), torch.randn(4, 2, 4)
    y, (hn, cn) = lstm(x, (h0, c0))
    save("lstm.pt", lstm.state_dict())
    save_answers("lstm", x=x, h0=h0, c0=c0, y=y, hn=hn, cn=cn)

    relu, tanh = nn.RNN(3, 4, 2, nonlinearity="relu"), nn.RNN(3, 4, 2)
    tanh.load_state_dict(relu.state_dict())
    save("rnn.pt", relu.state_dict(), legacy=True)
    save_answers("rnn", x=x, relu=relu(x)[0], tanh=tanh(x)[0])

    a, b, c = nn.LSTMCell(3, 2), nn.RNNCell(2, 5, nonlinearity="relu"), nn.GRUCell(5, 4, bias=False)
    first, second, third = None, None, None
    for frame in x:
        first = a(frame, first)
        second = b(first[0], second)
        third = c(second, third)
    assert third is not None
    save("cells.pt", nn.ModuleDict({"a": a, "b": b, "c": c}).state_dict())
    save_answers("cells", x=x, y=third)


if __name__ == "__main__":
    torch.manual_seed(0)
    tagger()
    tied()
    cells()
