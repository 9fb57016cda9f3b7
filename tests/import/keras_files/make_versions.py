"""Saves one model whose outputs each depend on a rule that changed between releases of Keras.

    python make_versions.py keras              # Keras 3, or the standalone Keras 2
    python make_versions.py tensorflow.keras   # TensorFlow's own Keras 2

Run it with a release from each side of a boundary in core/import/keras/version.h. The oldest need
Python 3.7. Each release writes a folder of its own, with its answers for seeded inputs.
"""

from __future__ import annotations

import importlib
import sys
from pathlib import Path
from typing import Any

import numpy as np

keras: Any = importlib.import_module(sys.argv[1])
L = keras.layers
RELEASE = tuple(int(part) for part in keras.__version__.split(".")[:2])
FOLDER = Path(__file__).parent / keras.__version__
RANDOM = np.random.RandomState(0)


def frames(*shape: int) -> Any:
    return RANDOM.uniform(-1, 1, shape).astype(np.float32)


def gru(**settings: Any) -> Any:
    return L.GRU(2, return_sequences=True, **settings)


def mean(x: Any) -> Any:
    """Shows the mask of `x`, since it leaves masked frames out."""
    return L.GlobalAveragePooling1D()(x)


def keras_2_outputs(a: Any, b: Any) -> list[Any]:
    return [
        L.Bidirectional(gru())(a),
        L.Bidirectional(gru(reset_after=False, recurrent_activation="hard_sigmoid"))(b),
        gru()(a, initial_state=mean(b)),
        mean(L.ReLU(negative_slope=0.5)(a)),
        mean(L.Add()([a, b])),
    ]


def keras_3_outputs(a: Any, b: Any, x: Any) -> list[Any]:
    given = keras.ops.not_equal(x[:, :, 0], -1.0)
    tiny = L.Rescaling(1e-8)(x)
    outputs = [
        mean(L.Add()([a, b])),
        L.Multiply()([a, b]),
        L.Maximum()([a, b]),
        mean(gru()(x, mask=given)),
        L.Softmax(axis=0)(x[:, :, 1], mask=given),
        L.UnitNormalization()(tiny),
        L.Dot(2, normalize=True)([tiny, x]),
    ]
    # Each of these fails in Keras itself on the other side of the boundary.
    if RELEASE < (3, 4):
        return [*outputs, mean(L.Concatenate()([a, b])), mean(L.Concatenate(axis=1)([a, b]))]
    frame = keras.Input((2,))
    gate = keras.Model(frame, L.Multiply()([L.Dense(2)(frame), frame]))
    return [*outputs, L.TimeDistributed(gate)(a)]


def main() -> None:
    tokens, x = keras.Input((5,), name="tokens"), keras.Input((5, 2), name="x")
    a, b = L.Embedding(5, 2, mask_zero=True)(tokens), L.Masking(-1.0)(x)
    is_keras_2 = RELEASE[0] == 2
    model = keras.Model(
        [tokens, x], keras_2_outputs(a, b) if is_keras_2 else keras_3_outputs(a, b, x)
    )
    model.set_weights([frames(*weight.shape) for weight in model.get_weights()])
    FOLDER.mkdir(exist_ok=True)
    model.save(str(FOLDER / ("rules.h5" if is_keras_2 else "rules.keras")))

    padded = frames(3, 5, 2)
    padded[0, 3:] = padded[:, 1] = -1
    ids = np.array([[0, 1, 2, 4, 0], [2, 3, 1, 0, 0], [1, 0, 0, 2, 2]], np.float32)
    arrays = {"in/tokens": ids, "in/x": padded}
    answers = model.predict([ids, padded], verbose=0) if is_keras_2 else model([ids, padded])
    arrays.update({str(index): answer for index, answer in enumerate(answers)})
    np.savez(FOLDER / "rules.npz", **arrays)  # type: ignore[arg-type]


if __name__ == "__main__":
    main()
