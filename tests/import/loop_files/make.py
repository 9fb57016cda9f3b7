"""Converts small Keras models by tf2onnx, in the ways that leave a Loop.

Beside each NAME.onnx it writes NAME.npz, with an input "x" and ONNX Runtime's answer "y". The name
starts with the operator that the Loop should become. Run it in this folder.
"""

import tempfile
from pathlib import Path
from typing import Any

import keras
import numpy as np
import onnx
import onnxruntime
import tensorflow as tf
import tf2onnx
import tf_keras

NUMBERS = np.random.default_rng(0)
FRAMES, FEATURES, UNITS = 9, 4, 3


def weights(*shape: int) -> Any:
    return NUMBERS.uniform(-0.6, 0.6, shape).astype(np.float32)


def sequential(package: Any, layers: list[Any], batch: int | None, frames: int | None) -> Any:
    model = package.Sequential([package.Input((frames, FEATURES), batch_size=batch), *layers])
    model.set_weights([weights(*given.shape) for given in model.get_weights()])
    return model


def from_keras(package: Any, *layers: Any) -> onnx.ModelProto:
    model = sequential(package, list(layers), None, None)
    signature = [tf.TensorSpec((None, None, FEATURES), name="x")]
    return tf2onnx.convert.from_function(tf.function(lambda x: model(x)), signature, opset=15)[0]


def from_tflite(layer: Any, batch: int | None) -> onnx.ModelProto:
    model = sequential(tf_keras, [layer], batch, FRAMES)
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter._experimental_default_to_single_batch_in_tensor_list_ops = True
    with tempfile.NamedTemporaryFile(suffix=".tflite") as file:
        Path(file.name).write_bytes(converter.convert())
        return tf2onnx.convert.from_tflite(file.name, opset=13)[0]


def from_frozen_graph() -> onnx.ModelProto:
    """A GRU with dropout and no activation, built as Keras 2.1 built it on TensorFlow 1."""
    v1 = tf.compat.v1
    v1.disable_control_flow_v2()
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, (None, FRAMES, FEATURES), name="x")
        training = v1.placeholder_with_default(False, (), name="keras_learning_phase")
        frames = tf.transpose(x, (1, 0, 2))
        count = tf.shape(frames)[0]
        ones = tf.ones_like(frames[0])
        factors = v1.cond(training, lambda: tf.nn.dropout(ones, 0.2), lambda: ones)
        inputs = tf.TensorArray(tf.float32, count).unstack(frames)

        def step(time: Any, outputs: Any, h: Any) -> tuple[Any, Any, Any]:
            frame = inputs.read(time) * factors

            def linear(state: Any) -> Any:
                of_frame = frame @ weights(FEATURES, UNITS) + weights(UNITS)
                return of_frame + state @ weights(UNITS, UNITS)

            z, r = (tf.clip_by_value(0.2 * linear(h) + 0.5, 0.0, 1.0) for _ in range(2))
            h = z * h + (1 - z) * linear(r * h)
            return time + 1, outputs.write(time, h), h

        zeros = tf.tile(tf.reduce_sum(tf.zeros_like(x), (1, 2))[:, None], [1, UNITS])
        start = (0, tf.TensorArray(tf.float32, count), zeros)
        time, outputs, _ = v1.while_loop(
            lambda time, *_: time < count, step, start, maximum_iterations=FRAMES
        )
        tf.identity(outputs.read(time - 1), name="y")
    names = {"input_names": ["x:0"], "output_names": ["y:0"]}
    return tf2onnx.convert.from_graph_def(graph.as_graph_def(), opset=13, **names)[0]


def shorten_names(graph: onnx.GraphProto, names: dict[str, str]) -> None:
    """Most of a converted file is names and shapes, which play no part here."""

    def short(name: str) -> str:
        return names.setdefault(name, f"v{len(names)}")

    del graph.value_info[:]
    for named in (*graph.input, *graph.initializer, *graph.output):
        named.name = short(named.name)
    for node in graph.node:
        node.name = ""
        node.input[:] = map(short, node.input)
        node.output[:] = map(short, node.output)
        for attribute in node.attribute:
            if attribute.HasField("g"):
                shorten_names(attribute.g, names)


def save(name: str, model: onnx.ModelProto, batch: int = 2) -> None:
    shorten_names(model.graph, {"": "", model.graph.input[0].name: "x"})
    model.graph.doc_string = ""
    x = 3 * weights(batch, FRAMES, FEATURES)
    # Masking skips these frames.
    x[0, [0, 4, FRAMES - 1]] = 0
    [y] = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    onnx.save(model, f"{name}.onnx")
    np.savez(f"{name}.npz", x=x, y=y)


def main() -> None:
    hard = {"recurrent_activation": "hard_sigmoid", "implementation": 1}
    for version, package in (("keras2", tf_keras), ("keras3", keras)):
        layers = package.layers
        lstm = layers.LSTM(UNITS, use_bias=False, recurrent_dropout=0.1, **hard)
        save(f"LSTM_{version}_hard_streams", from_keras(package, lstm))
        lstm = layers.LSTM(UNITS, return_sequences=True)
        save(f"LSTM_{version}_masked_streams", from_keras(package, layers.Masking(), lstm))
        rnn = layers.Bidirectional(layers.SimpleRNN(UNITS, "relu", return_sequences=True))
        save(f"RNN_{version}_masked_both_ways", from_keras(package, layers.Masking(), rnn))

    # Mycroft Precise's wake words are such GRUs.
    def precise(**options: Any) -> Any:
        return tf_keras.layers.GRU(UNITS, activation="linear", dropout=0.2, **options)

    for kind, batch in (("free", None), ("fixed", 1)):
        save(f"GRU_tflite_{kind}_all", from_tflite(precise(return_sequences=True), batch), 1)
        save(f"GRU_tflite_{kind}_last", from_tflite(precise(reset_after=False, **hard), batch), 1)
    save("GRU_tensorflow1", from_frozen_graph())


if __name__ == "__main__":
    main()
