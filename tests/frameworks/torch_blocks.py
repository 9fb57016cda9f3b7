"""Layers that go around a recurrent layer of PyTorch. Each takes and gives [batch, time, width]."""

from collections.abc import Callable, Sequence
from random import Random
from typing import Any

import torch
from case import Tensors
from torch import Tensor, nn
from torch.nn import functional


class Block(nn.Module):
    """A function of its input and its parts, which keeps the width."""

    def __init__(self, function: Callable[..., Tensor], *parts: nn.Module) -> None:
        super().__init__()
        self.function = function
        self.parts = nn.ModuleList(parts)

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x, *self.parts)


Maker = Callable[[Random, int], nn.Module]


def channels_first(*layers: nn.Module) -> nn.Module:
    return Block(lambda x, inner: inner(x.transpose(1, 2)).transpose(1, 2), nn.Sequential(*layers))


def activation(random: Random) -> nn.Module:
    plain = [nn.ReLU, nn.LeakyReLU, nn.PReLU, nn.Sigmoid, nn.Tanh, nn.GELU, nn.ELU, nn.Softplus]
    return random.choice([*plain, nn.Hardsigmoid, nn.ReLU6, nn.SiLU, lambda: nn.GELU("tanh")])()


def convolution(random: Random, width: int, kernel: int, **options: object) -> nn.Module:
    groups = random.choice([1, 1, 2, width])
    return nn.Conv1d(width, width, kernel, groups=groups, bias=random.random() < 0.8, **options)


def padded_conv(random: Random, width: int) -> nn.Module:
    kernel, dilation = random.randint(2, 4), random.randint(1, 3)
    pad = nn.ConstantPad1d(((kernel - 1) * dilation, 0), 0.0)
    conv = convolution(random, width, kernel, dilation=dilation)
    return channels_first(pad, conv, nn.BatchNorm1d(width), activation(random))


def chomped_conv(random: Random, width: int) -> nn.Module:
    kernel, dilation = random.randint(2, 4), random.randint(1, 3)
    reach = (kernel - 1) * dilation
    conv = convolution(random, width, kernel, dilation=dilation, padding=reach)
    return channels_first(conv, Block(lambda x: x[:, :, :-reach]), activation(random))


def chomped_transposed_conv(random: Random, width: int) -> nn.Module:
    conv = nn.ConvTranspose1d(width, width, 3, groups=random.choice([1, 2]))
    return channels_first(conv, Block(lambda x: x[:, :, :-2]))


def spectral_conv(random: Random, width: int) -> nn.Module:
    """Halves the frequencies and restores them, looking one frame back."""
    layers = nn.Sequential(
        nn.ZeroPad2d((0, 0, 1, 0)),
        nn.Conv2d(1, 4, (2, 3), stride=(1, 2), padding=(0, 1)),
        nn.BatchNorm2d(4),
        nn.PReLU(4),
        nn.ConvTranspose2d(4, 2, (1, 2), stride=(1, 2), groups=random.choice([1, 2])),
    )
    return Block(lambda x, inner: inner(x.unsqueeze(1)).mean(1), layers)


def frequency_rnn(random: Random, width: int) -> nn.Module:
    """Runs both ways, but across each frame."""

    def across(x: Tensor, rnn: nn.Module) -> Tensor:
        return rnn(x.reshape(-1, width // 2, 2))[0].reshape(x.shape)

    cell = random.choice([nn.GRU, nn.LSTM])
    return Block(across, cell(2, 1, batch_first=True, bidirectional=True))


def recurrent_layer(random: Random, *, dynamo: bool, **options: object) -> nn.Module:
    """A GRU, an LSTM or a simple RNN, as the exporter allows.

    The dynamo exporter cannot write a simple RNN of free length. Neither exporter can write an LSTM
    with proj_size: TorchScript's refuses it, and dynamo's writes a file without the projection.
    """
    cell = random.choice([nn.GRU, nn.GRU, nn.LSTM, nn.LSTM] + [nn.RNN] * (not dynamo))
    if cell is nn.RNN:
        options["nonlinearity"] = random.choice(["tanh", "relu"])
    return cell(**options)


def state_names(layer: nn.Module) -> dict[str, str]:
    """Names for the first states of a recurrent layer, and for the final ones."""
    return {"h0": "hn", "c0": "cn"} if isinstance(layer, nn.LSTM) else {"h0": "hn"}


def run_recurrent(
    layer: nn.Module, x: object, states: Sequence[Tensor] = ()
) -> tuple[Any, tuple[Tensor, ...]]:
    """Calls any recurrent layer, with its states in a sequence. Without them, they are zeros."""
    if isinstance(layer, nn.LSTM):
        y, finals = layer(x, tuple(states) or None)
        return y, tuple(finals)
    y, final = layer(x, *states)
    return y, (final,)


def gate(x: Tensor, linear: nn.Linear) -> Tensor:
    value, opening = linear(x).chunk(2, -1)
    return value * opening.sigmoid()


def shuffle(x: Tensor) -> Tensor:
    return torch.cat([x[..., 1::2], -x[..., ::2]], -1)


def einsum(x: Tensor, linear: nn.Linear) -> Tensor:
    return torch.einsum("bti,oi->bto", x, linear.weight)


def max_pool(size: int, stride: int) -> nn.Module:
    """The dynamo exporter fixes the length of a MaxPool1d, but not of this."""
    return Block(lambda x: functional.max_pool2d(x[..., None], (size, 1), (stride, 1))[..., 0])


def assigned_shift(x: Tensor) -> Tensor:
    shifted = torch.zeros_like(x)
    shifted[:, 1:] = x[:, :-1]
    return x + shifted


def two_convs_one_cut(random: Random, width: int) -> nn.Module:
    first, second = (convolution(random, width, 3, padding=2) for _ in range(2))
    return channels_first(first, nn.Tanh(), second, Block(lambda x: x[:, :, :-4]))


def centred_conv(random: Random, width: int) -> nn.Module:
    kernel, dilation = random.choice([3, 3, 5]), random.randint(1, 2)
    mode = random.choice(["zeros"] * 4 + ["replicate", "reflect"])
    options = {"dilation": dilation, "padding": kernel // 2 * dilation, "padding_mode": mode}
    return channels_first(convolution(random, width, kernel, **options))


def strided_conv(random: Random, width: int) -> nn.Module:
    kernel, stride = random.randint(1, 5), random.randint(2, 3)
    padding = random.choice([0, kernel // 2])
    return channels_first(convolution(random, width, kernel, stride=stride, padding=padding))


def upsampling(random: Random, width: int) -> nn.Module:
    kernel, stride, padding = random.choice([(4, 2, 1), (2, 2, 0), (3, 2, 0), (5, 3, 1), (3, 1, 1)])
    return channels_first(nn.ConvTranspose1d(width, width, kernel, stride, padding))


def skip_over_delay(random: Random, width: int) -> nn.Module:
    branches = centred_conv(random, width), centred_conv(random, width), padded_conv(random, width)
    return Block(lambda x, a, b, c: x + a(b(x).tanh()) * c(x).sigmoid(), *branches)


def skip_over_stride(random: Random, width: int) -> nn.Module:
    """As in a U-Net, whose way up is cut to the length of the skip."""
    stride = random.randint(2, 3)
    down = convolution(random, width, 3, stride=stride, padding=1)
    up = nn.ConvTranspose1d(width, width, stride + random.randint(0, 2), stride)
    return Block(
        lambda x, inner: x + inner(x)[:, : x.shape[1]], channels_first(down, nn.Tanh(), up)
    )


def plain(function: Callable[[Tensor], Tensor]) -> Maker:
    return lambda _, __: Block(function)


CAUSAL: dict[str, Maker] = {
    "linear": lambda random, width: nn.Sequential(nn.Linear(width, width), activation(random)),
    "residual": lambda _, width: Block(lambda x, f: x + f(x).relu(), nn.Linear(width, width)),
    "gate": lambda _, width: Block(gate, nn.Linear(width, 2 * width)),
    "einsum": lambda _, width: Block(einsum, nn.Linear(width, width, bias=False)),
    "layer norm": lambda _, width: nn.LayerNorm(width),
    "batch norm": lambda _, width: channels_first(nn.BatchNorm1d(width)),
    "dropout": lambda _, __: nn.Dropout(0.3),
    "pointwise conv": lambda random, width: channels_first(convolution(random, width, 1)),
    "padded conv": padded_conv,
    "chomped conv": chomped_conv,
    "chomped transposed conv": chomped_transposed_conv,
    "spectral conv": spectral_conv,
    "frequency RNN": frequency_rnn,
    "running max": lambda _, __: channels_first(nn.ConstantPad1d((2, 0), 0.0), max_pool(3, 1)),
    "shuffle": plain(shuffle),
    "difference": plain(lambda x: x - functional.pad(x, (0, 0, 1, 0))[:, :-1]),
    "log power": plain(lambda x: (x.pow(2) + 0.1).sqrt().log().clamp(-1.0, 1.0)),
    "unit peak": plain(lambda x: x / (x.abs().max(-1, keepdim=True)[0] + 1)),
    "where": plain(lambda x: torch.where((x < 0) & (x > -9), x.exp() - 1, x)),
    "min and max": plain(lambda x: torch.max(torch.min(x, x.tanh()), x - 1)),
    "tile": lambda _, width: Block(lambda x: x + x[..., : width // 2].repeat(1, 1, 2)),
}

# Each looks ahead by some frames, changes their rate, or needs to know where the sequence starts.
DELAYED: dict[str, Maker] = {
    "centred conv": centred_conv,
    "valid conv": lambda random, width: channels_first(convolution(random, width, 3)),
    "strided conv": strided_conv,
    "upsampling": upsampling,
    "max pool": lambda _, __: channels_first(max_pool(2, 2)),
    "average pool": lambda _, __: channels_first(nn.AvgPool1d(3, 1, 1)),
    "strided average": lambda _, __: channels_first(nn.AvgPool1d(3, 2, 1, count_include_pad=False)),
    "look ahead": plain(lambda x: x + functional.pad(x, (0, 0, 0, 1))[:, 1:]),
    "every other frame": plain(lambda x: x[:, ::2]),
    "repeated frames": lambda _, __: channels_first(nn.Upsample(scale_factor=2)),
    "skip over a delay": skip_over_delay,
    "skip over a stride": skip_over_stride,
    "shift by cat": plain(lambda x: x + torch.cat([torch.zeros_like(x[:, :1]), x[:, :-1]], 1)),
    "assignment to a slice": plain(assigned_shift),
    "two convs, one cut": two_convs_one_cut,
    "running sum": plain(lambda x: (x.cumsum(1) / 8).tanh()),
}

# Each needs the whole sequence.
NOT_CAUSAL: dict[str, Maker] = {
    # It has no effect on ordinary input, so only a proof can find it.
    "clamp to the peak": plain(lambda x: torch.max(x, x.max(1, keepdim=True)[0] - 80)),
    "mean removal": plain(lambda x: x - x.mean(1, keepdim=True)),
    "softmax over time": plain(lambda x: x * x.softmax(1)),
    "relative to the end": plain(lambda x: x - x[:, -1:]),
    "flip": plain(lambda x: x.flip(1)),
    "share of the length": plain(lambda x: x + torch.arange(x.shape[1])[:, None] / x.shape[1]),
}


def randomize(model: nn.Module) -> nn.Module:
    """Norms start as the identity, which would hide a misplaced tensor."""
    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            if name.endswith("running_var"):
                tensor.uniform_(0.5, 1.5)
            elif tensor.is_floating_point():
                tensor.add_(torch.randn_like(tensor), alpha=0.15)
        # A simple RNN has no gates, so larger weights would amplify its rounding errors.
        for layer in model.modules():
            for name, tensor in layer.named_parameters(recurse=False):
                if isinstance(layer, nn.RNN | nn.RNNCell) and name.startswith("weight_hh"):
                    tensor.mul_(0.9 / max(0.9, torch.linalg.matrix_norm(tensor, 2)))
    return model.eval()


def runner(model: nn.Module, output_names: Sequence[str]) -> Callable[[Tensors], Tensors]:
    def run(inputs: Tensors) -> Tensors:
        with torch.no_grad():
            outputs = model(*map(torch.from_numpy, inputs.values()))
        return {name: y.numpy() for name, y in zip(output_names, outputs, strict=True)}

    return run
