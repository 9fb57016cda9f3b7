"""Random PyTorch models that have been through the usual ONNX tools. ONNX Runtime answers."""

import logging
from collections.abc import Callable
from pathlib import Path
from random import Random

import numpy as np
import onnx
import onnxruntime
import torch
from case import Subject, Tensors, Traits
from onnxruntime import GraphOptimizationLevel, quantization
from onnxruntime.transformers.float16 import convert_float_to_float16
from torch_blocks import randomize
from torch_onnx import Network, free_axes, write_onnx

# Each rewrites the file in place, and notes in the traits what that changes.
Tool = Callable[[Random, Network, Traits, Path], None]


def session_of(
    file: Path, level: GraphOptimizationLevel, saved_as: str = ""
) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    options.graph_optimization_level = level
    options.optimized_model_filepath = saved_as
    return onnxruntime.InferenceSession(file, options)


def optimize(random: Random, _: Network, traits: Traits, file: Path) -> None:
    original = file.rename(file.with_name("original"))
    for name in ["ALL", "EXTENDED", "BASIC"][random.choice([0, 0, 1, 2]) :]:
        session_of(original, getattr(GraphOptimizationLevel, f"ORT_ENABLE_{name}"), str(file))
        # The highest level can lay a convolution out for this CPU, which gruve refuses.
        if all("nchwc" not in node.domain for node in onnx.load(file).graph.node):
            traits.add(f"optimized at {name}")
            break
    original.unlink()


def to_float16(random: Random, _: Network, traits: Traits, file: Path) -> None:
    keep_io_types = random.random() < 0.5
    traits.add(f"float16, {keep_io_types=}")
    traits.tolerance = 0.005
    onnx.save(convert_float_to_float16(onnx.load(file), keep_io_types=keep_io_types), file)


def quantizer_options(random: Random, traits: Traits) -> dict[str, object]:
    # A value on the edge of two levels may round either way, and later layers amplify that.
    traits.tolerance = 0.03
    # With weights of 8 full bits, ONNX Runtime's sums saturate on a CPU without VNNI.
    return {"per_channel": random.random() < 0.5, "reduce_range": True}


def quantize_dynamic(random: Random, _: Network, traits: Traits, file: Path) -> None:
    options = quantizer_options(random, traits)
    options["weight_type"] = quantization.QuantType[random.choice(["QInt8", "QUInt8"])]
    traits.add(f"quantize_dynamic {options}", streams=False)
    quantization.quantize_dynamic(file, file, **options)


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, model: Network) -> None:
        numbers = np.random.default_rng(0)
        self.samples = iter([model.make_inputs(numbers, 4, 30) for _ in range(3)])

    def get_next(self) -> Tensors | None:
        return next(self.samples, None)


def quantize_static(random: Random, model: Network, traits: Traits, file: Path) -> None:
    options = quantizer_options(random, traits)
    form, activations = random.choice(
        [("QDQ", "QInt8"), ("QDQ", "QUInt8"), ("QOperator", "QUInt8")]
    )
    options["quant_format"] = quantization.QuantFormat[form]
    options["activation_type"] = quantization.QuantType[activations]
    traits.add(f"quantize_static {options}")
    quantization.quantize_static(file, file, Calibration(model), **options)


def suits(model: Network, tool: Tool | None) -> bool:
    """Whether the answers can be compared, and it is known whether the result streams."""
    if tool is None:
        return True
    # Rounding can change a label. A quantizer may or may not round a state that is fed back, and
    # need not touch the frames of a model that starts with an embedding.
    return not (
        model.labels
        or (tool is quantize_static and model.start == "input")
        or (tool is quantize_dynamic and model.tokens)
    )


def onnx_runtime_runner(file: Path) -> Callable[[Tensors], Tensors]:
    """Runs the file as it is written. Half precision is float32 outside, as it is for gruve."""
    session = session_of(file, GraphOptimizationLevel.ORT_DISABLE_ALL)
    halves = {port.name for port in session.get_inputs() if port.type == "tensor(float16)"}
    names = [port.name for port in session.get_outputs()]

    def run(inputs: Tensors) -> Tensors:
        given = {k: v.astype(np.float16) if k in halves else v for k, v in inputs.items()}
        return {
            name: y.astype(np.float32) if y.dtype == np.float16 else y
            for name, y in zip(names, session.run(names, given), strict=True)
        }

    return run


def export_through_tools(random: Random, folder: Path) -> Subject:
    logging.disable(logging.WARNING)
    torch.manual_seed(random.getrandbits(32))
    tool: Tool | None = random.choice([None, to_float16, quantize_dynamic, quantize_static])
    while True:
        traits = Traits()
        flaw = random.choice([None, None, None, "after", "bidirectional"])
        model = Network(random, traits, flaw, dynamo=False)
        if suits(model, tool):
            break
    file = folder / "model.onnx"
    write_onnx(
        randomize(model),
        traits,
        file,
        dynamo=False,
        opset_version=random.choice([15, 17, 20]),
        dynamic_axes=free_axes(traits),
        export_modules_as_functions=tool is None and random.random() < 0.5,
    )
    if tool:
        tool(random, model, traits, file)
    if random.random() < 0.5:
        optimize(random, model, traits, file)
    return Subject(traits, model.make_inputs, onnx_runtime_runner(file))
