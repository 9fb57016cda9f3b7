"""Compares each fused or quantised operator that the ONNX reader lowers with ONNX Runtime."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnxruntime
import pytest
from case import Array, Tensors
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from pysupport.paths import SHARED, need_shared
from server import Client, decode, encode, serve

NUMBERS = np.random.default_rng(0)
STANDARD = {
    *("ConvInteger", "DequantizeLinear", "MatMulInteger", "MaxPool", "Pad", "QLinearConv"),
    *("QLinearMatMul", "SimplifiedLayerNormalization"),
}


def floats(*shape: int, low: float = -1, high: float = 1) -> Array:
    return NUMBERS.uniform(low, high, shape).astype(np.float32)


def scales(*shape: int) -> Array:
    return floats(*shape, low=0.002, high=0.004)


def weights(*shape: int) -> Array:
    """They have 7 bits, since ONNX Runtime's sums of larger ones saturate on some CPUs."""
    return np.asarray(NUMBERS.integers(-63, 64, shape), np.int8)


def octets(*shape: int) -> Array:
    return np.asarray(NUMBERS.integers(256, size=shape), np.uint8)


def coding(dtype: type = np.uint8, scale: float = 0.0103) -> list[Array]:
    """A scale and a zero point."""
    return [np.array(scale, np.float32), np.array(121 if dtype is np.uint8 else -7, dtype)]


@dataclass
class Data:
    """An input of the model. With `levels`, the operator gets it quantised to that type."""

    array: Array
    levels: type | None = None


def coded(*shape: int, dtype: type = np.uint8) -> list[Any]:
    """A quantised input with its scale and zero point, as the QLinear operators take them."""
    return [Data(floats(*shape), dtype), *coding(dtype)]


def x(*shape: int) -> Data:
    return Data(floats(*shape))


@dataclass(eq=False)
class Form:
    model: onnx.ModelProto
    inputs: Tensors


def form(op: str, operands: list[Any], outputs: str = "y", **attributes: Any) -> Form:
    """A model of one operator. Its outputs, of which "_" is left out, are cast to float32."""
    nodes, constants, inputs, names = [], [], {}, []
    for index, operand in enumerate(operands):
        name = "" if operand is None else f"operand{index}"
        names.append(name)
        if isinstance(operand, Data) and operand.levels:
            given = [f"{name}_floats", f"{name}_scale", f"{name}_zero"]
            inputs[given[0]] = operand.array
            constants += map(numpy_helper.from_array, coding(operand.levels), given[1:])
            nodes.append(helper.make_node("QuantizeLinear", given, [name]))
        elif isinstance(operand, Data):
            inputs[name] = operand.array
        elif operand is not None:
            constants.append(numpy_helper.from_array(operand, name))
    is_standard = op in STANDARD and "channels_last" not in attributes
    results = ["" if name == "_" else f"{name}_raw" for name in outputs.split()]
    nodes.append(
        helper.make_node(
            op, names, results, domain="" if is_standard else "com.microsoft", **attributes
        )
    )
    kept = [name for name in outputs.split() if name != "_"]
    nodes += [helper.make_node("Cast", [f"{n}_raw"], [n], to=TensorProto.FLOAT) for n in kept]
    graph = helper.make_graph(
        nodes,
        op,
        [helper.make_tensor_value_info(n, TensorProto.FLOAT, v.shape) for n, v in inputs.items()],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in kept],
        constants,
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return Form(helper.make_model(graph, opset_imports=opsets, ir_version=10), inputs)


def quantized_lstm(directions: int, *channels: int) -> Form:
    def parameters() -> list[Array]:
        return [scales(directions, *channels), np.zeros((directions, *channels), np.int8)]

    matrices = [weights(directions, 6, 20), weights(directions, 5, 20), floats(directions, 40)]
    states = [x(directions, 2, 5), x(directions, 2, 5), floats(directions, 15)]
    return form(
        "DynamicQuantizeLSTM",
        [Data(4 * floats(7, 2, 6)), *matrices, None, *states, *parameters(), *parameters()],
        "y h c",
        hidden_size=5,
        direction="forward" if directions == 1 else "bidirectional",
    )


def few_bits(bits: int, *more: Array | None) -> Form:
    operands = [x(2, 3, 40), octets(5, 3, 2 * bits), scales(5, 3), *more]
    return form("MatMulNBits", operands, K=40, N=5, bits=bits, block_size=16)


def int32s(*shape: int) -> Array:
    return np.asarray(NUMBERS.integers(-9000, 9000, shape), np.int32)


def per_channel(channels: int, *shape: int) -> list[Array]:
    return [weights(*shape), scales(channels), np.zeros(channels, np.int8)]


FLOAT_FORMS = [
    form("FusedGemm", [x(3, 4), floats(5, 4), floats(5)], transB=1, activation="Relu"),
    form(
        "FusedGemm",
        [x(4, 3), floats(4, 5), floats(5)],
        transA=1,
        alpha=2.0,
        beta=0.5,
        activation="HardSigmoid",
        activation_alpha=0.3,
        activation_beta=0.4,
    ),
    form(
        "FusedConv",
        [x(2, 3, 9), floats(4, 3, 3), floats(4)],
        pads=[2, 0],
        activation="LeakyRelu",
        activation_params=[0.3],
    ),
    form(
        "FusedConv",
        [x(1, 2, 5, 6), floats(3, 2, 2, 2), floats(3), x(1, 3, 4, 5)],
        activation="Clip",
        activation_params=[-0.5, 0.7],
    ),
    form("FusedMatMul", [x(2, 3, 4), floats(5, 4)], transB=1, alpha=0.3),
    form("FusedMatMul", [x(3, 2, 6, 4), x(2, 6, 4, 5)], transBatchA=1),
    form("FusedMatMul", [x(4, 2, 3), x(5, 2, 4)], transA=1, transB=1, transBatchA=1, transBatchB=1),
    form("TransposeMatMul", [x(2, 4, 3), x(2, 4, 5)], transA=1),
    form("Gelu", [x(3, 7)]),
    form("BiasGelu", [x(3, 7), floats(7)]),
    form("FastGelu", [x(3, 7), floats(7, low=1, high=3)]),
    form("QuickGelu", [x(3, 7)]),
    form("QuickGelu", [x(3, 7)], alpha=1.0),
    form("SimplifiedLayerNormalization", [x(2, 3, 7), floats(7)], epsilon=0.1),
    form(
        "SkipLayerNormalization",
        [x(2, 3, 7), x(2, 3, 7), floats(7), floats(7), floats(7)],
        "y _ _ sum",
        epsilon=0.1,
    ),
    form("SkipLayerNormalization", [Data(floats(2, 3, 7) / 99), floats(3, 7) / 99, floats(7)]),
    form(
        "SkipSimplifiedLayerNormalization",
        [x(2, 3, 7), x(2, 3, 7), floats(7), floats(7)],
        "y _ _ sum",
    ),
    form("DequantizeLinear", [weights(3, 7), Data(scales(3, 3)), weights(3, 3)], block_size=3),
    form("MatMulInteger", [coded(2, 3, 20)[0], weights(20, 5), coding()[1], weights(5)]),
    form(
        "ConvInteger",
        [coded(1, 4, 9)[0], octets(6, 2, 3), coding()[1], octets()],
        group=2,
        pads=[2, 1],
    ),
    form("DynamicQuantizeMatMul", [x(2, 3, 20), weights(20, 5), scales(5), weights(5), floats(5)]),
    form("DynamicQuantizeMatMul", [x(3, 20), octets(20, 5), scales()]),
    form(
        "MatMulIntegerToFloat",
        [coded(3, 20)[0], weights(20, 5), scales(), scales(5), coding()[1], weights(5), floats(5)],
    ),
    form("QGemm", [*coded(3, 20), *per_channel(5, 20, 5), int32s(5)], alpha=0.5),
    form("MaxPool", [coded(1, 2, 9, dtype=np.int8)[0]], kernel_shape=[3], pads=[2, 0]),
    form("NhwcMaxPool", [coded(1, 5, 6, 2)[0]], kernel_shape=[2, 3]),
    form("Pad", [coded(2, 3)[0], np.array([0, 2, 0, 1]), octets()]),
    few_bits(4),
    few_bits(4, octets(5, 2), None, floats(5)),
    few_bits(4, floats(5, 3, low=0, high=15)),
    few_bits(8, octets(5, 3)),
]
# A result on the edge of two levels may be rounded to either.
LEVEL_FORMS = [
    form("QLinearMatMul", [*coded(2, 9, 20), *per_channel(5, 20, 5), *coding()]),
    form(
        "QLinearConv",
        [*coded(2, 3, 9), *per_channel(4, 4, 3, 3), *coding(), int32s(4)],
        pads=[2, 0],
    ),
    form(
        "QLinearConv",
        [*coded(1, 5, 6, 3), *per_channel(4, 4, 3, 2, 3), *coding(), int32s(4)],
        channels_last=1,
    ),
    form("QGemm", [*coded(9, 20), *per_channel(5, 5, 20), int32s(5), *coding()], transB=1),
    form("QLinearAdd", [weights(7), *coding(np.int8), *coded(9, 7, dtype=np.int8), scales() * 5]),
    form("QLinearMul", [*coded(9, 7), *coded(7), *coding()]),
    form("QLinearLeakyRelu", [*coded(9, 7), *coding(scale=0.0071)], alpha=0.3),
    form("QLinearSigmoid", [*coded(9, 7), *coding()]),
    form(
        "QLinearSoftmax", [*coded(9, 3, 4), np.array(1 / 256, np.float32), octets() // 9], opset=13
    ),
    form("QLinearAveragePool", [*coded(2, 9, 4), *coding()], kernel_shape=[3], channels_last=1),
    form("QLinearGlobalAveragePool", [*coded(4, 9, 5), *coding()]),
    form("QLinearWhere", [floats(9, 7) > 0, *coded(9, 7), *coded(9, 7), *coding(scale=0.0171)]),
    form("QLinearConcat", [*coding(scale=0.0171), *coded(9, 2), *coded(9, 3)], axis=1),
]
LSTM_FORMS = [quantized_lstm(1), quantized_lstm(2), quantized_lstm(2, 20)]
FORMS = {
    f"{index}-{one.model.graph.name}": one
    for index, one in enumerate(FLOAT_FORMS + LEVEL_FORMS + LSTM_FORMS)
}


@pytest.fixture(scope="module")
def client(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Client]:
    folder = tmp_path_factory.mktemp("operators")
    for label, one in FORMS.items():
        onnx.save(one.model, folder / f"{label}.onnx")
    with serve(request.config.getoption("server"), folder) as client:
        yield client


@pytest.mark.parametrize("label", FORMS)
def test_operator(label: str, client: Client) -> None:
    one = FORMS[label]
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    answers = onnxruntime.InferenceSession(one.model.SerializeToString(), options).run(
        None, one.inputs
    )
    outputs = decode(client.call("Infer", model=label, inputs=encode(one.inputs)).outputs)
    # Only ONNX Runtime rounds an LSTM's hidden state.
    atol = 1 if one in LEVEL_FORMS else 0.002 if one in LSTM_FORMS else 1e-5
    for got, expected in zip(outputs.values(), answers, strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-5, atol=atol, strict=True)
        if one in LEVEL_FORMS:
            assert np.mean(got == expected) > 0.9


def test_full_range_weights_do_not_saturate(pytestconfig: pytest.Config) -> None:
    """ONNX's reference implementation answers, since ONNX Runtime's answer depends on the CPU."""
    folder = need_shared(SHARED / "field-cases/quantize-dynamic")
    inputs = dict(np.load(folder / "input.npz"))
    (expected,) = ReferenceEvaluator(str(folder / "model.onnx")).run(None, inputs)
    with serve(pytestconfig.getoption("server"), folder / "model.onnx") as client:
        reply = client.call("Infer", model="model", inputs=encode(inputs))
    np.testing.assert_allclose(decode(reply.outputs)["y"], expected, atol=1e-5)
