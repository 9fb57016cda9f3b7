"""Random PyTorch models, through either ONNX exporter."""

from collections.abc import Callable
from pathlib import Path
from random import Random

import numpy as np
import torch
from case import Subject, Tensors, Traits
from torch import Tensor, nn
from torch_blocks import (
    CAUSAL,
    DELAYED,
    NOT_CAUSAL,
    randomize,
    recurrent_layer,
    run_recurrent,
    runner,
    state_names,
)

VOCABULARY = 19

# From the frames [batch, time, width] and the recurrent layer's final state.
Pooling = Callable[[Tensor, Tensor], Tensor]
CAUSAL_POOLINGS: dict[str, Pooling] = {
    "every frame": lambda y, _: y,
    "last frame": lambda y, _: y[:, -1],
    "final state": lambda y, state: y[:, -1] + state[-1].sum(-1, keepdim=True),
}
OTHER_POOLINGS: dict[str, Pooling] = {
    "mean": lambda y, _: y.mean(1),
    "max": lambda y, _: y.max(1)[0],
    "attention": lambda y, _: (y * y[..., :1].softmax(1)).sum(1),
    "global pool": lambda y, _: nn.functional.adaptive_avg_pool1d(y.transpose(1, 2), 1).flatten(1),
    "first frame": lambda y, _: y[:, 0],
}
ENDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "logits": lambda y: y,
    "sigmoid": torch.sigmoid,
    "softmax": lambda y: y.softmax(-1),
    "log softmax": lambda y: y.log_softmax(-1),
    "sum": lambda y: y.sum(-1),
}


class Network(nn.Module):
    """Blocks, a recurrent layer, blocks and a head. `flaw` is what makes streaming it hard."""

    def __init__(self, random: Random, traits: Traits, flaw: str | None, *, dynamo: bool) -> None:
        super().__init__()
        self.features, width = random.randint(1, 12), random.choice([4, 6, 10, 16])
        self.tokens = random.random() < 0.2
        self.time_first = random.random() < 0.25
        self.entry = (
            nn.Embedding(VOCABULARY, width) if self.tokens else nn.Linear(self.features, width)
        )
        traits.add("embedding" if self.tokens else "linear")
        traits.time_axes["x"] = 0 if self.time_first else 1

        choices = [(1, 0), (0, 1), (1, 1), (2, 0), (2, 1)] if flaw == "delays" else [(0, 0), (1, 0)]
        delayed_counts = iter(random.choice(choices))

        def blocks(width: int, flawed: bool) -> nn.Module:
            names = random.sample(sorted(CAUSAL), random.randint(0, 2))
            names += [random.choice(sorted(NOT_CAUSAL))] if flawed else []
            if flaw in ("delays", "fixed length"):
                names += random.sample(sorted(DELAYED), next(delayed_counts))
            random.shuffle(names)
            for name in names:
                traits.add(name, streams=name not in NOT_CAUSAL, delays=name in DELAYED)
            return nn.Sequential(
                *((CAUSAL | DELAYED | NOT_CAUSAL)[name](random, width) for name in names)
            )

        self.before = blocks(width, flaw == "before")
        is_window = flaw == "fixed length"
        directions = 2 if flaw == "bidirectional" or (is_window and random.random() < 0.4) else 1
        hidden, depth = random.choice([2, 6, 8, 18, 34]), random.choice([1, 1, 2, 3])
        bias, batch_first = random.random() < 0.85, random.random() < 0.6
        self.rnn = recurrent_layer(
            random,
            dynamo=dynamo,
            input_size=width,
            hidden_size=hidden,
            num_layers=depth,
            bias=bias,
            batch_first=batch_first,
            bidirectional=directions == 2,
        )
        traits.add(repr(self.rnn), streams=directions == 1)
        traits.reads_backward = directions == 2
        self.start = random.choice(["default", "default", "zeros", "learned", "input"])
        self.initial = nn.ParameterList(
            torch.zeros(depth * directions, 1, hidden) for _ in state_names(self.rnn)
        )
        traits.add(f"{self.start} state")
        self.after = blocks(hidden * directions, flaw == "after")

        pools = flaw == "pooling" or (is_window and random.random() < 0.3)
        poolings = OTHER_POOLINGS if pools else CAUSAL_POOLINGS
        self.pooling = random.choice(sorted(poolings) + ["every frame"] * (not pools))
        self.head = nn.Linear(hidden * directions, random.randint(2, 7))
        self.ending = random.choice(sorted(ENDINGS))
        self.labels = random.random() < 0.15
        traits.add(self.pooling, streams=not pools)
        traits.add(self.ending)
        self.output_names = ["y"] + ["label"] * self.labels
        if self.pooling == "every frame":
            traits.time_axes |= dict.fromkeys(self.output_names, 1)
        if self.start == "input":
            traits.state |= state_names(self.rnn)
            self.output_names += traits.state.values()

    def forward(
        self, x: Tensor, h0: Tensor | None = None, c0: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        x = self.entry(x)
        x = self.before(x.transpose(0, 1) if self.time_first else x)
        states = [state for state in (h0, c0) if state is not None]
        if self.start == "zeros":
            states = [torch.zeros(one.shape[0], x.shape[0], one.shape[2]) for one in self.initial]
        if self.start == "learned":
            states = [one.expand(-1, x.shape[0], -1).contiguous() for one in self.initial]
        y, finals = run_recurrent(
            self.rnn, x if self.rnn.batch_first else x.transpose(0, 1), states
        )
        y = self.after(y if self.rnn.batch_first else y.transpose(0, 1))
        logits = self.head((CAUSAL_POOLINGS | OTHER_POOLINGS)[self.pooling](y, finals[-1]))
        outputs = {"y": ENDINGS[self.ending](logits), "label": logits.argmax(-1)}
        outputs |= zip(state_names(self.rnn).values(), finals, strict=True)
        return tuple(outputs[name] for name in self.output_names)

    def make_inputs(self, numbers: np.random.Generator, batch: int, frames: int) -> Tensors:
        shape = (frames, batch) if self.time_first else (batch, frames)
        x = numbers.standard_normal((*shape, self.features), np.float32)
        inputs = {"x": numbers.integers(VOCABULARY, size=shape) if self.tokens else x}
        if self.start == "input":
            layers, _, hidden = self.initial[0].shape
            for name in state_names(self.rnn):
                inputs[name] = numbers.uniform(-1, 1, (layers, batch, hidden)).astype(np.float32)
        return inputs


def free_axes(traits: Traits) -> dict[str, dict[int, str]]:
    time = traits.time_axes["x"]
    axes: dict[str, dict[int, str]] = {name: {} for name in ["x", *traits.state]}
    if not traits.fixed_frames:
        axes["x"][time] = "time"
    if not traits.fixed_batch:
        for name in axes:
            axes[name][1 - time if name == "x" else 1] = "batch"
    return axes


def write_onnx(model: Network, traits: Traits, file: Path, **options: object) -> None:
    traits.add(str(options))
    inputs = model.make_inputs(
        np.random.default_rng(0),
        traits.fixed_batch or 3,
        traits.fixed_frames or 14 + 25 * len(traits.delays),
    )
    torch.onnx.export(
        model,
        tuple(map(torch.from_numpy, inputs.values())),
        file,
        input_names=list(inputs),
        output_names=model.output_names,
        verbose=False,
        **options,
    )


def export_onnx(random: Random, folder: Path, *, dynamo: bool, late: bool = False) -> Subject:
    """A `late` model always has delays or a fixed length."""
    torch.manual_seed(random.getrandbits(32))
    traits = Traits()
    flaws = ["before", "before", "after", "after", "bidirectional", "pooling", "fixed length"]
    flaw = random.choice(flaws) if random.random() < 0.45 else None
    flaw = random.choice(["delays"] * 3 + ["fixed length"]) if late else flaw
    model = randomize(Network(random, traits, flaw, dynamo=dynamo))
    if flaw == "fixed length":
        traits.fixed_frames = random.randint(4, 9) + 10 * len(traits.delays)
        traits.add(flaw)
    if random.random() < 0.25:
        traits.fixed_batch = 1

    axes = free_axes(traits)
    options: dict[str, object]
    if dynamo:
        options = {
            "opset_version": random.choice([18, 20, 21, 23]),
            "external_data": random.random() < 0.5,
            "dynamic_shapes": [
                dict.fromkeys(free, torch.export.Dim.DYNAMIC) for free in axes.values()
            ],
        }
    else:
        # Older opsets lack Einsum, Range, and slices with a step.
        newer = {"einsum", "share of the length", "flip", "shuffle"} & set(traits.layers)
        newer |= set(traits.delays)
        options = {
            "opset_version": random.choice([9, 10, 11] * (not newer) + [12, 13, 14, 17, 18, 20]),
            "do_constant_folding": random.random() < 0.7,
            "keep_initializers_as_inputs": random.random() < 0.2,
            "dynamic_axes": axes,
        }
    write_onnx(model, traits, folder / "model.onnx", dynamo=dynamo, **options)
    return Subject(traits, model.make_inputs, runner(model, model.output_names))
