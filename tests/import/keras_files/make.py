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
    arrays |= {str(index): answer for index, answer in enumerate(answers)}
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
        L.LSTM(1, name="memory"),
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
    # This release differs from the others only in how far masks travel.
    if VERSION == "3.16.0":
        save(masks, "keras")
        return
    save(masks, "h5" if VERSION.startswith("2") else "keras")
    save(nested, "keras", "h5")
    if VERSION.startswith("3"):
        save(causal, "keras")
        save(stateful, "h5")
        save_with_backslashes()
        save_wide()
        save_refused()


if __name__ == "__main__":
    main()
