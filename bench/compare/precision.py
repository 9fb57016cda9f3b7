"""What bf16 and int8 gain in speed, and what they cost in accuracy."""

from pathlib import Path

import numpy as np

from bench.compare import core, runtimes
from bench.compare.programs import serve_command, started
from bench.compare.rounds import LAST_CORE, Figures, Report, medians, number, ratio, table
from bench.compare.samples import Arrays, Case, published_cases, uniform, write_gru

REDUCED = ("bf16", "int8")
FRAMES = 100_000
WINDOW = 1_000


def measure_engines() -> Report:
    rows = core.time_engines()["rows"]
    cells = [
        [core.shape_name(row), *(number(row[f"{name}_vs_f32"]) for name in REDUCED)] for row in rows
    ]
    title = "One GRU layer: speed over that in f32."
    return Report({"precision_rows": rows}, table(title, ["Size, batch, steps", *REDUCED], cells))


def compare_case(case: Case, name: str, folder: Path, rounds: int) -> Figures:
    options = ("--stream",) if case.time_axes else ()
    run = (case.model, case.inputs, folder)
    with (
        runtimes.gruve(*run, *options, cores=LAST_CORE) as exact,
        runtimes.gruve(*run, *options, "--precision", name, cores=LAST_CORE) as reduced,
    ):
        figures = medians(rounds, lambda: {"vs_f32": exact.microseconds() / reduced.microseconds()})
    output = next(iter(case.time_axes.keys() & exact.outputs.keys() or exact.outputs))
    ours, theirs = reduced.outputs[output], exact.outputs[output]
    figures["error"] = float(np.abs(ours - theirs).max() / np.abs(theirs).max())
    if (case.model.parent / "labels.npy").exists():
        changed = int((ours.argmax(-1) != theirs.argmax(-1)).sum())
        figures["changed_predictions"] = f"{changed} of {len(ours)}"
    return {"model": case.name, "precision": name} | figures


def measure_models(cases: list[Case], folder: Path, rounds: int) -> Report:
    rows = [compare_case(case, name, folder, rounds) for case in cases for name in REDUCED]
    cells = [
        [
            f"{row['model']}, {row['precision']}",
            ratio(row, "vs_f32"),
            f"{row['error']:.1e}",
            row.get("changed_predictions", ""),
        ]
        for row in rows
    ]
    title = "Whole models. The error is the largest difference from f32, over the largest output."
    headings = ["Model", "Speed over f32", "Error", "Predictions changed"]
    return Report({"precision_models": rows}, table(title, headings, cells))


def drift(title: str, model: Path, inputs: Arrays, output: str, folder: Path) -> list[Figures]:
    """The largest difference from ONNX Runtime at each end of a long stream, along axis 0."""
    expected = runtimes.OnnxRuntime(model, inputs).outputs[output]
    rows = []
    for name in ("f32", *REDUCED):
        with started(serve_command(model, precision=name)) as server:
            got = server.stream(model.stem, inputs, folder, chunk=100)[output]
        error = np.abs(got - expected) / np.abs(expected).max()
        ends = {"first": float(error[:WINDOW].max()), "last": float(error[-WINDOW:].max())}
        rows.append({"model": title, "precision": name} | ends)
    return rows


def measure_drift(cases: list[Case], folder: Path) -> Report:
    noise = {"x": uniform(1, FRAMES, 1, 128), "h0": np.zeros((1, 1, 128), np.float32)}
    rows = drift("A random 128-unit GRU", write_gru(folder, 128), noise, "y", folder)
    for case in cases:
        if set(case.time_axes.values()) == {0}:
            looped = {
                name: np.resize(array, (FRAMES, *array.shape[1:]))
                for name, array in case.inputs.items()
                if name in case.time_axes
            }
            (output,) = case.time_axes.keys() - looped.keys()
            rows += drift(case.name, case.model, case.inputs | looped, output, folder)
    cells = [
        [f"{row['model']}, {row['precision']}", f"{row['first']:.1e}", f"{row['last']:.1e}"]
        for row in rows
    ]
    title = f"A session of {FRAMES:,} frames: the error against ONNX Runtime, scaled likewise."
    headings = ["Model", f"First {WINDOW:,} frames", f"Last {WINDOW:,}"]
    return Report({"precision_drift": rows}, table(title, headings, cells))


def measure(folder: Path, rounds: int) -> Report:
    cases = published_cases()
    return measure_engines() + measure_models(cases, folder, rounds) + measure_drift(cases, folder)
