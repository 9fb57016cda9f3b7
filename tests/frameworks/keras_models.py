"""Random Keras models, saved by Keras 2 or 3 or converted by tf2onnx."""

from pathlib import Path
from random import Random
from types import ModuleType
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tf2onnx
import tf_keras
from case import Subject, Tensors, Traits

VOCABULARY = 19
ACTIVATIONS = ["relu", "tanh", "sigmoid", "hard_sigmoid", "elu", "selu", "softplus", "softsign"]
ACTIVATIONS += ["swish", "linear"]
MERGES = ["Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum", "Concatenate"]
CELLS = ["GRU", "GRU", "LSTM", "LSTM", "SimpleRNN"]


class Builder:
    """Applies layers to a symbolic tensor, and notes them."""

    def __init__(self, api: ModuleType, random: Random, *, masked: bool, for_onnx: bool) -> None:
        self.api, self.random, self.masked = api, random, masked
        self.sequential = random.random() < 0.4
        # tf2onnx cannot convert gelu, and Keras 3 cannot trace TimeDistributed at a free length.
        self.activations = ACTIVATIONS + ["gelu"] * (not for_onnx)
        self.distributes = api is tf_keras or not for_onnx
        self.for_onnx = for_onnx
        self.traits = Traits()
        self.layers: list[Any] = []

    def layer(
        self, kind: str, *args: Any, streams: bool = True, delays: bool = False, **options: Any
    ) -> Any:
        shown = [arg for arg in args if not isinstance(arg, self.api.layers.Layer | list)]
        self.traits.add(
            f"{kind} {shown or ''} {options or ''}".strip(), streams=streams, delays=delays
        )
        self.layers.append(getattr(self.api.layers, kind)(*args, **options))
        return self.layers[-1]

    def wrap(self, kind: str, *, streams: bool = True, **options: Any) -> Any:
        """Puts the last layer inside a wrapper."""
        return self.layer(kind, self.layers.pop(), streams=streams, **options)

    def dense(self, units: int) -> Any:
        activation = self.random.choice(self.activations)
        return self.layer("Dense", units, activation, use_bias=self.random.random() < 0.8)

    def conv(self, x: Any, **options: Any) -> Any:
        filters, kernel = self.random.choice([4, 6]), self.random.randint(2, 4)
        activation = self.random.choice(self.activations)
        return self.layer("Conv1D", filters, kernel, activation=activation, **options)(x)

    def causal_block(self, x: Any) -> Any:
        random, width = self.random, x.shape[-1]
        kinds = ["dense", "batch norm", "layer norm", "activation", "dropout"]
        kinds += ["distributed"] * self.distributes
        kinds += ["conv", "conv", "reshape"] * (not self.masked)
        kinds += ["merge", "merge"] * (not self.sequential)
        match random.choice(kinds):
            case "dense":
                return self.dense(random.randint(2, 12))(x)
            case "distributed":
                self.dense(random.randint(2, 12))
                return self.wrap("TimeDistributed")(x)
            case "batch norm":
                return self.layer("BatchNormalization", scale=random.random() < 0.7)(x)
            case "layer norm":
                return self.layer("LayerNormalization", center=random.random() < 0.7)(x)
            case "activation":
                kind, setting = random.choice(
                    [("ReLU", 1.5), ("LeakyReLU", 0.2), ("ELU", 0.7), ("Activation", "tanh")]
                )
                return self.layer(kind, setting)(x)
            case "dropout":
                kind = random.choice(["Dropout", "SpatialDropout1D", "GaussianNoise"])
                return self.layer(kind, 0.3)(x)
            case "conv":
                dilation = random.randint(1, 3)
                return self.conv(x, padding="causal", dilation_rate=dilation)
            case "reshape":
                x = self.layer("Reshape", (-1, 1, width))(x)
                return self.layer("Reshape", (-1, width))(x)
            case _:
                branch = self.dense(width)(x)
                return self.layer(random.choice(MERGES))([x, branch])

    def delayed_block(self, x: Any) -> Any:
        padding = self.random.choice(["same", "valid"])
        match self.random.choice(["conv", "strided conv", "MaxPooling1D", "AveragePooling1D"]):
            case "conv":
                return self.conv(x, delays=True, padding=padding)
            case "strided conv":
                return self.conv(x, delays=True, padding=padding, strides=2)
            case kind:
                size = self.random.randint(2, 3)
                return self.layer(kind, size, padding=padding, delays=True)(x)

    def blocks(self, x: Any) -> Any:
        for _ in range(self.random.randint(0, 2)):
            x = self.causal_block(x)
        return x

    def cell_options(self, kind: str) -> dict[str, Any]:
        random = self.random
        options = {
            "units": random.choice([2, 5, 8, 17, 33]),
            "activation": random.choice(["tanh"] * 4 + ["relu"]),
            "use_bias": random.random() < 0.85,
            "dropout": random.choice([0.0, 0.0, 0.2]),
        }
        if kind != "SimpleRNN":
            options["recurrent_activation"] = random.choice(["sigmoid"] * 3 + ["hard_sigmoid"])
        if kind == "GRU":
            options["reset_after"] = random.random() < 0.65
        return options

    def cell(self) -> Any:
        kind = self.random.choice(CELLS)
        self.layer(f"{kind}Cell", **self.cell_options(kind))
        return self.layers.pop()

    def recurrent(self, x: Any, flaw: str | None, *, sequences: bool) -> Any:
        random = self.random
        options: dict[str, Any] = {
            "return_sequences": sequences,
            "go_backwards": flaw == "backwards",
            "streams": flaw != "backwards",
        }
        match random.choice(["layer"] * 6 + ["cell", "list", "stack"]):
            case "layer":
                kind = random.choice(CELLS)
                layer = self.layer(kind, **self.cell_options(kind), **options)
            case "cell":
                layer = self.layer("RNN", self.cell(), **options)
            case form:
                cells = [self.cell() for _ in range(random.randint(2, 3))]
                stack = cells if form == "list" else self.api.layers.StackedRNNCells(cells)
                layer = self.layer("RNN", stack, **options)
                if self.for_onnx:
                    self.traits.known_gap = "a Loop with stacked cells"
        if flaw == "bidirectional":
            merge_mode = random.choice(["concat", "concat", "sum", "mul", "ave"])
            layer = self.wrap("Bidirectional", merge_mode=merge_mode, streams=False)
        return layer(x)

    def attention(self, x: Any) -> Any:
        random, width = self.random, x.shape[-1]
        value = self.dense(width)(x) if random.random() < 0.5 else x
        inputs = [x, value] + ([self.dense(width)(x)] if random.random() < 0.3 else [])
        keywords = {
            "use_causal_mask": random.random() < 0.4,
            "return_attention_scores": random.random() < 0.3,
        }
        self.traits.add(f"{len(inputs)} inputs {keywords}")
        options: dict[str, Any] = {"dropout": random.choice([0.0, 0.1]), "streams": False}
        kind = random.choice(["Attention", "AdditiveAttention", "MultiHeadAttention"])
        if kind == "MultiHeadAttention":
            options |= {"value_dim": random.choice([None, 3]), "use_bias": random.random() < 0.8}
            layer = self.layer(kind, random.randint(1, 3), random.randint(2, 5), **options)
            y = layer(*inputs, **keywords)
        else:
            if kind == "Attention":
                options["score_mode"] = random.choice(["dot", "dot", "concat"])
            y = self.layer(kind, random.random() < 0.5, **options)(inputs, **keywords)
        y = y[0] if keywords["return_attention_scores"] else y
        return self.layer(random.choice(["Add", "Concatenate"]))([x, y])

    def network(self, x: Any, flaw: str | None) -> Any:
        random = self.random
        if len(x.shape) == 2:
            x = self.layer("Embedding", VOCABULARY, random.randint(2, 9), mask_zero=self.masked)(x)
        elif self.masked:
            x = self.layer("Masking")(x)
        x = self.blocks(self.delayed_block(x) if flaw == "block" else x)
        if flaw == "attention" or random.random() < 0.3:
            x = self.blocks(self.recurrent(x, None, sequences=True))
        if flaw == "attention":
            x = self.attention(x)
        sequences = flaw in ("pooling", "fixed length") or random.random() < 0.6
        x = self.recurrent(x, flaw, sequences=sequences)
        if sequences:
            x = self.blocks(x)
        if flaw == "pooling":
            kinds = ["GlobalAveragePooling1D"] + ["GlobalMaxPooling1D"] * (not self.masked)
            x = self.layer(random.choice(kinds), streams=False)(x)
        if flaw == "fixed length":
            x = self.layer("Flatten", streams=False)(x)
        ending = random.choice(["linear", "sigmoid", "softmax"])
        return self.layer("Dense", random.randint(2, 6), ending)(x)


def randomize(model: Any, numbers: np.random.Generator) -> None:
    """Biases start at zero and norms as the identity, which would hide a misplaced tensor."""
    for weight in model.weights:
        shape = tuple(weight.shape)
        if "variance" in weight.name or "gamma" in weight.name:
            values = numbers.uniform(0.5, 1.5, shape)
        else:
            values = numbers.normal(0, np.prod(shape[:-1]) ** -0.5 if shape[1:] else 0.3, shape)
        weight.assign(values.astype(np.float32))


def export_keras(
    random: Random, folder: Path, *, version: int, extension: str, late: bool = False
) -> Subject:
    """A `late` model always has delays or a fixed length."""
    api = keras if version == 3 else tf_keras
    api.backend.clear_session()
    flaws = ["block", "bidirectional", "bidirectional", "backwards", "pooling", "fixed length"]
    flaws += ["attention"] * 3
    flaw = random.choice(flaws) if random.random() < 0.5 else None
    has_window = flaw == "fixed length" or (late and random.random() < 0.5)
    flaw = "block" if late and not has_window else flaw
    masked = flaw not in ("block", "fixed length") and random.random() < 0.3
    builder = Builder(api, random, masked=masked, for_onnx=extension == "onnx")
    builder.sequential &= flaw != "attention"
    traits = builder.traits
    traits.fixed_frames = random.randint(5, 12) if has_window else None
    tokens, features = random.random() < 0.25, random.randint(1, 9)
    shape = (traits.fixed_frames,) if tokens else (traits.fixed_frames, features)
    dtype = random.choice(["int32", "float32"]) if tokens else "float32"

    x = api.Input(shape, dtype=dtype)
    y = builder.network(x, flaw)
    if builder.sequential:
        model = api.Sequential([api.Input(shape, dtype=dtype), *builder.layers])
    else:
        model = api.Model(x, y)
    randomize(model, np.random.default_rng(random.getrandbits(32)))
    traits.time_axes = {"x": 1} | ({"y": 1} if len(y.shape) == 3 else {})

    file = folder / f"model.{extension}"
    if extension == "onnx":
        signature = [tf.TensorSpec((None, *shape), dtype, name="x")]
        function = tf.function(lambda x: {"y": model(x, training=False)}, input_signature=signature)
        opset = random.choice([13, 15, 17, 18])
        traits.add(f"opset {opset}")
        tf2onnx.convert.from_function(function, signature, opset=opset, output_path=str(file))
    else:
        if random.random() < 0.3:
            model.compile("adam", "mse")
        model.save(file)

    def make_inputs(numbers: np.random.Generator, batch: int, frames: int) -> Tensors:
        if tokens:
            x = numbers.integers(1, VOCABULARY, (batch, frames)).astype(dtype)
        else:
            x = numbers.standard_normal((batch, frames, features), np.float32)
        # Padding at the start, in the middle and at the end.
        if masked:
            x[numbers.random((batch, frames)) < 0.3] = 0
        return {"x": x}

    return Subject(traits, make_inputs, lambda inputs: {"y": model(inputs["x"]).numpy()})


def export_with_state(random: Random, folder: Path) -> Subject:
    """A functional model with several inputs and outputs, whose cell's state is among them."""
    api, extension = random.choice([keras, tf_keras]), random.choice(["keras", "h5"])
    api.backend.clear_session()
    builder = Builder(api, random, masked=False, for_onnx=False)
    traits = builder.traits
    traits.add(f"{api.__name__} {extension}")
    traits.time_axes = {"audio": 1, "gain": 1, "mask": 1}
    kind = random.choice(CELLS)
    traits.state = {"state": "state_out"} | ({"carry": "carry_out"} if kind == "LSTM" else {})
    hidden = random.randint(2, 40)
    audio, gain = api.Input((None, 5), name="audio"), api.Input((None, 1), name="gain")
    states = [api.Input((hidden,), name=name) for name in traits.state]

    x = builder.blocks(builder.layer("Concatenate")([audio, gain]))
    options = builder.cell_options(kind) | {"units": hidden}
    layer = builder.layer(kind, **options, return_sequences=True, return_state=True)
    y, *finals = layer(x, initial_state=states)
    outputs = {
        "mask": api.layers.Dense(5, "sigmoid", name="mask")(builder.blocks(y)),
        "score": api.layers.Dense(1, name="score")(finals[0]),
    }
    for name, final in zip(traits.state.values(), finals, strict=True):
        outputs[name] = api.layers.Activation("linear", name=name)(final)
    model = api.Model([audio, gain, *states], list(outputs.values()))
    randomize(model, np.random.default_rng(random.getrandbits(32)))
    model.save(folder / f"model.{extension}")

    def make_inputs(numbers: np.random.Generator, batch: int, frames: int) -> Tensors:
        shapes = {"audio": (frames, 5), "gain": (frames, 1)} | dict.fromkeys(
            traits.state, (hidden,)
        )
        return {k: numbers.standard_normal((batch, *v), np.float32) for k, v in shapes.items()}

    def run(inputs: Tensors) -> Tensors:
        answers = model([tf.constant(x) for x in inputs.values()])
        return {name: y.numpy() for name, y in zip(outputs, answers, strict=True)}

    return Subject(traits, make_inputs, run)
