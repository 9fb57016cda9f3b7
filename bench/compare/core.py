"""One layer on the standard shapes, beside bare oneDNN and four runtimes."""

import functools
from pathlib import Path

from bench.compare import runtimes
from bench.compare.programs import BIN, run_json
from bench.compare.rounds import LAST_CORE, Figures, Report, number, on_cores, ratio, table
from bench.compare.samples import ROOT, gru_inputs, write_gru

# ./dev bench builds the same benchmark here with oneDNN 3, if it can install that.
ONEDNN_3_BIN = ROOT / "build-onednn3" / "bin"


@functools.cache
def time_engines(*shapes: str, programs: Path = BIN) -> Figures:
    with on_cores(LAST_CORE):
        return run_json([programs / "gruve-bench-core", "--json", *shapes])


def shape_name(row: Figures) -> str:
    return f"{row['size']}, {row['batch']}, {row['steps']}"


def time_runtimes(row: Figures, folder: Path, rounds: int) -> Figures:
    model = write_gru(folder, row["size"])
    inputs = gru_inputs(row["size"], row["batch"], row["steps"])
    with on_cores(LAST_CORE), runtimes.gruve(model, inputs, folder) as ours:
        peers = {
            "onnxruntime": runtimes.OnnxRuntime(model, inputs),
            "openvino": runtimes.OpenVino(model, inputs),
            "torch": runtimes.TorchGru(row["size"], inputs),
            "tract": runtimes.Tract(model, inputs),
        }
        return runtimes.compare(ours, peers, 1e-5, rounds)


def engines_table(cell: str, figures: Figures) -> str:
    return table(
        f"The {cell}'s engines, in microseconds a call, with {figures['instruction_set']} and "
        f"oneDNN {figures['onednn_version']}. `auto` is {figures['geomean_vs_onednn']:.2f} times "
        f"as fast as bare oneDNN by geometric mean, and {figures['worst_vs_onednn']:.2f} at worst.",
        ["Size, batch, steps", "Bare oneDNN", "`auto`", "Spread", "Ratio", "Of FMA peak"],
        [
            [
                shape_name(row),
                number(row["bare_onednn_us"]),
                number(row["auto_us"]),
                f"{row['auto_spread']:.0%}",
                number(row["vs_onednn"]),
                f"{row['share_of_peak']:.0%}",
            ]
            for row in figures["rows"]
        ],
    )


def measure(folder: Path, rounds: int, *shapes: str) -> Report:
    figures = time_engines(*shapes)
    rows = [row | time_runtimes(row, folder, rounds) for row in figures["rows"]]
    engines = [engines_table("GRU", figures), engines_table("LSTM", figures["lstm"])]
    if ONEDNN_3_BIN.exists():
        newer = time_engines(*shapes, programs=ONEDNN_3_BIN)
        engines += [engines_table("GRU", newer), engines_table("LSTM", newer["lstm"])]
        figures = figures | {"onednn_3": newer}
    peers = table(
        "The same GRU as a model: how many times as long each peer takes.",
        ["Size, batch, steps", "gruve, µs", *map(runtimes.peer_title, runtimes.PEER_NAMES)],
        [
            [shape_name(row), number(row["gruve_us"])]
            + [ratio(row, f"vs_{peer}") for peer in runtimes.PEER_NAMES]
            for row in rows
        ],
    )
    return Report(figures | {"rows": rows}, "\n\n".join([*engines, peers]))
