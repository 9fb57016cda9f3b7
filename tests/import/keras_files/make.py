"""Saves small models with the installed Keras, beside its answers for seeded inputs.

    python make.py keras      # Keras 3, on TensorFlow
    python make.py tf_keras   # Keras 2

Each version writes a folder of its own. In an .npz, inputs are named "in/NAME".
"""

import importlib
import io
import sys
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py  # type: ignore[import-untyped]
import numpy as np

keras: Any = importlib.import_module(sys.argv[1])
L = keras.layers
VERSION: str = keras.__version__
RELEASE = tuple(int(part) for part in VERSION.split(".")[:2])
FOLDER = Path(__file__).parent / VERSION
RANDOM = np.random.default_rng(0)

Example = tuple[Any, dict[str, Any]]


def frames(*shape: int) -> Any:
    return RANDOM.uniform(-1, 1, shape).astype(np.float32)


def gru(**settings: Any) -> Any:
    return L.GRU(2, return_sequences=True, **settings)


def masks() -> Example:
    tokens, start = keras.Input((None,), name="tokens"), keras.Input((2,), name="start")
    other = keras.Input((None, 2), name="other")
    a = L.Embedding(5, 2, mask_zero=True)(tokens)
    b = L.Masking(-1.0)(other)
    backward = L.GRU(2, go_backwards=True, reset_after=False)
    outputs = [
        gru()(gru(go_backwards=True)(a)),
        gru()(a, initial_state=start),
        L.GRU(2, zero_output_for_mask=True)(b),
        L.GlobalAveragePooling1D()(L.Bidirectional(gru(), merge_mode="ave")(a)),
        L.Bidirectional(L.GRU(2), backward_layer=backward, merge_mode="mul")(b),
        gru()(L.Concatenate()([L.Add()([a, b]), L.TimeDistributed(L.Dense(2))(b)])),
        L.Maximum()([L.Multiply()([a, b]), b]),
    ]
    padded = frames(3, 5, 2)
    padded[0, 3:] = padded[1, 1] = -1
    ids = np.array([[0, 1, 0, 4, 0], [2, 3, 1, 0, 0], [0] * 5], np.float32)
    inputs = {"tokens": ids, "start": frames(3, 2), "other": padded}
    return keras.Model([tokens, start, other], outputs), inputs


def nested() -> Example:
    inner = keras.Input((6, 3))
    normed = L.BatchNormalization()(L.Dense(3, trainable=False)(inner))
    block = keras.Model(inner, L.Dense(3, activation=L.LeakyReLU(0.1))(normed))
    per_frame = keras.Sequential(
        [keras.Input((3,)), L.Reshape((3, 1)), L.Conv1D(2, 2, padding="same"), L.Flatten()]
    )
    x = keras.Input((6, 3))
    twice = block(block(x))
    both = L.Bidirectional(gru(return_state=True), merge_mode=None, name="both")
    cell = L.RNN(L.GRUCell(3, recurrent_activation="hard_sigmoid", reset_after=False))
    pooled = L.MaxPooling1D(2)(L.ZeroPadding1D((1, 0))(L.PReLU(shared_axes=[1])(twice)))
    outputs = [
        *both(L.TimeDistributed(per_frame)(twice)),
        L.Softmax()(L.Dot((2, 1))([L.LayerNormalization()(pooled), cell(twice)])),
        block(x),
    ]
    return keras.Model(x, outputs), {"x": frames(2, 6, 3)}


def causal() -> Example:
    layers = [
        keras.Input((None, 2)),
        L.Conv1D(3, 3, padding="causal", dilation_rate=2, activation="relu"),
        L.Masking(),
        gru(),
        L.Dense(2, activation="swish"),
    ]
    x = frames(2, 20, 2)
    x[:, 8:] *= 9
    return keras.Sequential(layers), {"x": x}


def stateful() -> Example:
    """Declared for chunks of 4 frames. The answers are those of three calls in a row."""
    model = keras.Sequential([keras.Input((4, 2), batch_size=1), gru(stateful=True)])
    return model, {"x": frames(1, 12, 2)}


def padded_frames(*shape: int) -> Any:
    """Three sequences, with zeros for padding: at the end, at the start, and in the middle."""
    x = frames(3, *shape)
    x[0, -2:] = x[1, 0] = x[2, 2] = 0
    return x


def cells() -> Example:
    x = keras.Input((None, 2), name="x")
    h, c, other = (keras.Input((3,), name=name) for name in ("h", "c", "other"))
    masked = L.Masking()(x)
    everything = {"return_sequences": True, "return_state": True}
    both = L.Bidirectional(L.LSTM(3, recurrent_activation="hard_sigmoid", **everything))
    stack = L.RNN([L.LSTMCell(3), L.SimpleRNNCell(3, use_bias=False)], **everything)
    y, first, second = stack(masked, initial_state=[[h, c], other])
    outputs = [
        *both(masked, initial_state=[h, c, other, h]),
        *(y, *first, second),
        L.RNN([L.GRUCell(2), L.LSTMCell(3, "relu")], go_backwards=True)(masked),
        L.GlobalAveragePooling1D()(L.SimpleRNN(2, return_sequences=True)(masked)),
    ]
    inputs = {"x": padded_frames(5, 2)} | {name: frames(3, 3) for name in ("h", "c", "other")}
    return keras.Model([x, h, c, other], outputs), inputs


def attention() -> Example:
    x, memory = keras.Input((None, 2), name="x"), keras.Input((None, 2), name="memory")
    allowed = keras.Input((None, None), dtype="bool", name="allowed")
    a, b = L.Masking()(x), L.Masking()(memory)
    mean = L.GlobalAveragePooling1D()
    everything = {"use_causal_mask": True, "return_attention_scores": True}
    newest = {"use_gate": True, "sliding_window": 2} if RELEASE >= (3, 15) else {}
    cross = L.MultiHeadAttention(2, 3, 2, output_shape=(2, 2), use_bias=False)
    outputs = [
        *L.Attention(use_scale=True)([a, b], **everything),
        mean(L.Attention(use_scale=True, score_mode="concat")([a, memory, b])),
        L.AdditiveAttention()([x, b], use_causal_mask=True),
        *L.MultiHeadAttention(2, 3, **newest)(L.Dense(2)(a), L.Dense(2)(a), **everything),
        cross(key=L.Dense(1)(b), value=memory, query=x, attention_mask=allowed),
    ]
    # From Keras 3.8 on, the layers that run after this one find no mask on its input.
    shared = L.Dense(2)(a)
    attended = L.MultiHeadAttention(1, 2)(shared, shared)
    outputs += [
        L.GlobalAveragePooling1D()(L.Add()([shared, attended])),
        L.Concatenate()([L.GlobalAveragePooling1D()(y) for y in (L.ELU()(shared), attended)]),
        L.Concatenate()([L.GlobalAveragePooling1D()(y) for y in (attended, L.ELU()(shared))]),
    ]
    inputs = {"x": padded_frames(5, 2), "memory": padded_frames(4, 2)}
    inputs["allowed"] = frames(3, 5, 4) > -0.5
    return keras.Model([x, memory, allowed], outputs), inputs


def operations() -> Example:
    x = keras.Input((4, 2))
    if RELEASE[0] == 2:
        tf = importlib.import_module("tensorflow")
        tanh, softmax, total, join = tf.tanh, tf.nn.softmax, tf.reduce_sum, tf.concat
        scores = tf.matmul(x, tf.sigmoid(x), transpose_b=True)
    else:
        ops = keras.ops
        tanh, softmax, total, join = ops.tanh, ops.softmax, ops.sum, ops.concatenate
        scores = x @ L.Permute((2, 1))(ops.sigmoid(x))
    pooled = total(softmax(tanh(x), axis=1) * (softmax(scores) @ x + x), axis=1)
    grid = L.UpSampling1D(3)(x)[:, 2:9:2, :, None]
    outputs = [
        join([1.0 - pooled, x[:, -1] / 2.0, x[..., 0]], axis=-1),
        *L.MultiHeadAttention(2, 2)(grid, grid, return_attention_scores=True),
    ]
    return keras.Model(x, outputs), {"x": frames(2, 4, 2)}


def bfloat16() -> Example:
    """Looking rows up needs no arithmetic, so the answers are the weights themselves."""
    layers = [keras.Input((None,), dtype="int32"), L.Embedding(4, 3, dtype="bfloat16")]
    return keras.Sequential(layers), {"x": np.array([[3, 0, 2, 1]], np.int32)}


class PeepholeLSTMCell(L.LSTMCell):  # type: ignore[misc]
    """Has the weights and the equations of the class that TensorFlow once had."""

    __module__ = "keras.layers"

    def build(self, shape: Any) -> None:
        super().build(shape)
        self.peepholes = [self.add_weight(f"{gate}_peephole", (self.units,)) for gate in "ifo"]

    def _compute_carry_and_output_fused(self, sums: Any, carry: Any) -> tuple[Any, Any]:
        gate, (to_input, to_forget, to_output) = self.recurrent_activation, self.peepholes
        added = gate(sums[0] + to_input * carry) * self.activation(sums[2])
        carry = gate(sums[1] + to_forget * carry) * carry + added
        return carry, gate(sums[3] + to_output * carry)


def save_retired() -> None:
    """The CuDNN layers need a GPU. So the answers are those of the plain layers, into which Keras
    converts their weights as it loads them."""

    def make(lstm: Any, gru: Any) -> Any:
        x = keras.Input((None, 2))
        y = L.Bidirectional(lstm(3, return_sequences=True))(x)
        y = gru(2, return_sequences=True)(y)
        return keras.Model(x, L.RNN(PeepholeLSTMCell(3), return_sequences=True)(y))

    old = importlib.import_module("tf_keras.api._v1.keras.layers")
    model, plain = make(old.CuDNNLSTM, old.CuDNNGRU), make(L.LSTM, L.GRU)
    model.set_weights([frames(*weight.shape) for weight in model.weights])
    model.save(FOLDER / "retired.h5")
    plain.load_weights(FOLDER / "retired.h5")
    x = frames(2, 5, 2)
    np.savez(FOLDER / "retired.npz", **{"in/x": x, "0": plain(x)})


def save(make: Callable[[], Example], *extensions: str) -> None:
    model, inputs = make()
    for weight in model.weights:
        values = frames(*weight.shape)
        weight.assign(np.abs(values) + 0.5 if "variance" in weight.name else values)
    for extension in extensions:
        model.save(FOLDER / f"{make.__name__}.{extension}")

    given = list(inputs.values())
    if make is stateful:
        answers = [np.hstack([model(part) for part in np.hsplit(given[0], 3)])]
    else:
        answers = model(given if len(given) > 1 else given[0])
    answers = answers if isinstance(answers, list | tuple) else [answers]
    arrays = {f"in/{name}": array for name, array in inputs.items()}
    arrays |= {str(index): np.asarray(answer, np.float32) for index, answer in enumerate(answers)}
    np.savez(FOLDER / f"{make.__name__}.npz", **arrays)


def save_with_backslashes() -> None:
    """As Keras did on Windows, where it joined the names of groups like those of folders."""
    weights = io.BytesIO()
    with zipfile.ZipFile(FOLDER / "causal.keras") as source:
        entries = {name: source.read(name) for name in source.namelist()}
    with h5py.File(io.BytesIO(entries["model.weights.h5"])) as old, h5py.File(weights, "w") as new:
        paths: list[str] = []
        old.visit(paths.append)
        for path in filter(lambda path: path.endswith("/vars"), paths):
            old.copy(path, new.create_group(path.removesuffix("/vars").replace("/", "\\")))
    with zipfile.ZipFile(FOLDER / "windows.keras", "w") as target:
        for name, content in (entries | {"model.weights.h5": weights.getvalue()}).items():
            target.writestr(name, content)


def save_wide() -> None:
    """Its kernel is large enough to be the last thing in the file."""
    keras.Sequential([keras.Input((50,)), L.Dense(40, use_bias=False)]).save(FOLDER / "wide.h5")


def save_refused() -> None:
    layers = [
        keras.Input((4, 2)),
        L.Lambda(abs, output_shape=(4, 2), name="magnitude"),
        L.MaxPooling1D(data_format="channels_first", name="pool"),
        L.LSTM(1, activation="selu", name="memory"),
        type("Dense", (L.Identity,), {"__module__": "custom"})(name="impostor"),
    ]
    keras.Sequential(layers).save(FOLDER / "refused.keras")
    stateful()[0].save_weights(FOLDER / "only.weights.h5")
    with h5py.File(FOLDER / "link.h5", "w") as file:
        file["model_weights"] = h5py.ExternalLink("causal.h5", "/model_weights")
    with h5py.File(FOLDER / "external.h5", "w") as file:
        file.create_dataset("kernel", (4,), "f4", external=[("causal.npz", 0, 16)])
    with h5py.File(FOLDER / "huge.h5", "w") as file:
        file.create_dataset("kernel", (1 << 14, 1 << 15), "f4")


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    if VERSION == "3.16.0":
        for make in (masks, cells, attention, operations):
            save(make, "keras")
        save(bfloat16, "h5")
        return
    save(masks, "h5" if VERSION.startswith("2") else "keras")
    save(nested, "keras", "h5")
    if VERSION.startswith("3"):
        save(causal, "keras")
        save(stateful, "h5")
        save_with_backslashes()
        save_wide()
        save_refused()
        save(attention, "keras")
    else:
        for make in (cells, attention, operations):
            save(make, "h5")
        save_retired()


if __name__ == "__main__":
    main()
