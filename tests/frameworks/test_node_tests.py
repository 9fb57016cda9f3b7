"""Runs the ONNX standard's operator tests, as the installed onnx package generates them.

import_test runs each one, alone and in a batch. With -s, this prints the counts of each operator.
"""

import os
import re
import subprocess
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases

from server import ROOT

NARROW_INTEGERS = (TensorProto.UINT8, TensorProto.INT8, TensorProto.UINT16, TensorProto.INT16)
# The rounding error of a transform grows with its largest result, and reaches those that are zero.
TRANSFORMS = {"DFT", "STFT"}
# What the standard's own runner allows an output of this type.
BFLOAT16_RTOL = 2**-6
# Whether these forms are supported depends on the input's shape, so they are refused as bad input.
REFUSED_AS_INVALID = {"test_constant_pad_negative_pads"}


def documented_operators() -> set[str]:
    """The operators in the first table of the manual's page."""
    page = (ROOT / "docs/operators.md").read_text()
    table = page[page.index("| Group |") :].partition("\n\n")[0]
    return {word for word in re.findall(r"\w+", table) if onnx.defs.has(word)}


def operators_of(graph: onnx.GraphProto) -> set[str]:
    nested = [a.g for node in graph.node for a in node.attribute if a.HasField("g")]
    return {node.op_type for node in graph.node}.union(*map(operators_of, nested))


def adapt_port(
    graph: onnx.GraphProto, port: onnx.ValueInfoProto, array: NDArray[Any], is_input: bool
) -> NDArray[Any]:
    """Gives a port a type that gruve serves, where that leaves the operator's test intact."""
    declared = port.type.tensor_type
    inner_type, inner_name = declared.elem_type, port.name
    if inner_type == TensorProto.DOUBLE and operators_of(graph) == {"CumSum"}:
        declared.elem_type = TensorProto.FLOAT
        return array.astype(np.float32)
    if inner_type not in NARROW_INTEGERS:
        return array
    declared.elem_type = TensorProto.INT32
    port.name += "_as_int32"
    if is_input:
        graph.node.insert(0, helper.make_node("Cast", [port.name], [inner_name], to=inner_type))
    else:
        graph.node.append(helper.make_node("Cast", [inner_name], [port.name], to=TensorProto.INT32))
    return array.astype(np.int32)


def write_node_test(case: Any, folder: Path) -> None:
    graph = case.model.graph
    data = folder / "test_data_set_0"
    data.mkdir(parents=True)
    inputs, outputs = case.data_sets[0]
    atol, rtol = case.atol, case.rtol
    if any(port.type.tensor_type.elem_type == TensorProto.BFLOAT16 for port in graph.output):
        rtol = max(rtol, BFLOAT16_RTOL)
    if operators_of(graph) & TRANSFORMS:
        atol = max(atol, 1e-6 * float(np.abs(outputs[0]).max()))
    for kind, ports, values in (("input", graph.input, inputs), ("output", graph.output, outputs)):
        for index, (port, value) in enumerate(zip(ports, values, strict=True)):
            array = numpy_helper.to_array(value) if isinstance(value, TensorProto) else value
            array = adapt_port(graph, port, np.asarray(array), kind == "input")
            onnx.save_tensor(numpy_helper.from_array(array, port.name), data / f"{kind}_{index}.pb")
    onnx.save(case.model, folder / "model.onnx")
    (folder / "tolerances.txt").write_text(f"{atol} {rtol}")


def write_node_tests(root: Path) -> dict[str, str]:
    """Writes the tests of one supported operator on tensors, and returns the operator of each."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases()
    supported = documented_operators()
    operators = {}
    for case in cases:
        graph = case.model.graph
        if (
            len(graph.node) == 1
            and "_expanded" not in case.name
            and operators_of(graph) <= supported
            and all(port.type.HasField("tensor_type") for port in [*graph.input, *graph.output])
        ):
            operators[case.name] = graph.node[0].op_type
            write_node_test(case, root / case.name)
    return operators


def test_each_passes_or_is_refused_by_name(request: pytest.FixtureRequest, tmp_path: Path) -> None:
    operators = write_node_tests(tmp_path)
    program = request.config.getoption("server").with_name("import_test")
    result = subprocess.run(
        [program, "--gtest_filter=OnnxNodeTests.*"],
        env={**os.environ, "GRUVE_NODE_TESTS": str(tmp_path)},
        stdout=subprocess.PIPE,
        text=True,
        check=False,
    )
    line = re.compile(r"^node test (\S+) (.*)\n", re.MULTILINE)
    assert result.returncode == 0, line.sub("", result.stdout)
    statuses = dict(line.findall(result.stdout))
    assert set(statuses) == set(operators)

    passed = Counter(operators[name] for name, status in statuses.items() if status == "OK")
    for operator, count in sorted(Counter(operators.values()).items()):
        print(f"{operator}: {passed[operator]} passed, {count - passed[operator]} refused")
    for name, status in sorted(statuses.items()):
        check = "passed" if status == "OK" else "refused by name"
        request.node.user_properties.append(("check", ("ONNX node tests", check)))
        if status != "OK":
            print(name, status)
            assert status.startswith("UNIMPLEMENTED") or name in REFUSED_AS_INVALID
    # The tests of Not have opset 1, which is refused.
    assert set(operators.values()) - set(passed) == {"Not"}
