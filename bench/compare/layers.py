"""Dense layers and convolutions on each engine, which decides what `auto` takes."""

from pathlib import Path

import onnx
from onnx import helper, numpy_helper

from bench.compare import runtimes
from bench.compare.rounds import LAST_CORE, Figures, Report, number, ratio, table
from bench.compare.samples import uniform

# The shapes of an input and of its weights. A convolution keeps its input's size.
LAYERS = {
    "Dense 256 by 256, 1 row": ((1, 256), (256, 256)),
    "Dense 256 by 256, 64 rows": ((64, 256), (256, 256)),
    "Dense 1,024 by 1,024, 256 rows": ((256, 1024), (1024, 1024)),
    "Conv 3 taps, 128 channels, 4 frames": ((1, 128, 4), (128, 128, 3)),
    "Conv 5 taps, 256 channels, 500 frames": ((1, 256, 500), (256, 256, 5)),
    "Conv 1 by 1, 64 channels, 64 by 64": ((1, 64, 64, 64), (64, 64, 1, 1)),
    "Conv 3 by 3, 8 channels, 100 by 128": ((1, 8, 100, 128), (8, 8, 3, 3)),
    "Conv 3 by 3, 64 channels, 64 by 64": ((1, 64, 64, 64), (64, 64, 3, 3)),
    "Conv 5 by 5, 32 channels, 64 by 64": ((1, 32, 64, 64), (32, 32, 5, 5)),
}


def write_layer(path: Path, shape: tuple[int, ...], weights: tuple[int, ...]) -> None:
    """Channels lie last outside the layer, as they do between two of gruve's own."""
    if len(shape) == 2:
        nodes = [helper.make_node("MatMul", ["x", "w"], ["y"])]
    else:
        spatial = list(range(1, len(shape) - 1))
        nodes = [
            helper.make_node("Transpose", ["x"], ["image"], perm=[0, len(shape) - 1, *spatial]),
            helper.make_node("Conv", ["image", "w"], ["sums"], auto_pad="SAME_UPPER"),
            helper.make_node("Transpose", ["sums"], ["y"], perm=[0, *(a + 1 for a in spatial), 1]),
        ]
    x, y = (helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, stored(shape)) for n in "xy")
    constant = numpy_helper.from_array(uniform(1, *weights) / 32, "w")
    onnx.save(helper.make_model(helper.make_graph(nodes, "layer", [x], [y], [constant])), path)


def stored(shape: tuple[int, ...]) -> list[int]:
    return [shape[0], *shape[2:], shape[1]]


def time_layer(name: str, folder: Path, rounds: int) -> Figures:
    shape, weights = LAYERS[name]
    write_layer(folder / "layer.onnx", shape, weights)
    run = (folder / "layer.onnx", {"x": uniform(2, *stored(shape))}, folder)
    with (
        runtimes.gruve(*run, cores=LAST_CORE) as ours,
        runtimes.gruve(*run, "--engine", "onednn", cores=LAST_CORE) as theirs,
    ):
        return {"layer": name} | runtimes.compare(ours, {"onednn": theirs}, 1e-4, rounds)


def measure(folder: Path, rounds: int) -> Report:
    rows = [time_layer(name, folder, rounds) for name in LAYERS]
    cells = [[row["layer"], number(row["gruve_us"]), ratio(row, "vs_onednn")] for row in rows]
    title = "One layer: how many times as long the engine `onednn` takes."
    return Report({"layers": rows}, table(title, ["Layer", "`auto`, µs", "`onednn`"], cells))
