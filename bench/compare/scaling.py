"""What a second thread gains, and what ten times the frames cost."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.compare import runtimes
from bench.compare.rounds import Figures, Report, medians, ratio, table
from bench.compare.samples import Arrays, gru_inputs, published_cases, write_gru

THREAD_SHAPES = ((128, 256, 20), (256, 32, 50), (512, 64, 25), (512, 1, 100))
STREAMS = 64
FEW_FRAMES = 10_000


def time_threads(model: Path, inputs: Arrays, folder: Path, rounds: int, *options: str) -> Figures:
    with (
        runtimes.gruve(model, inputs, folder, *options) as one,
        runtimes.gruve(model, inputs, folder, *options) as twin,
        runtimes.gruve(model, inputs, folder, *options, "--threads", "2") as two,
        ThreadPoolExecutor() as pool,
    ):
        runtimes.check_agree(one.outputs, two.outputs, 1e-5)

        def measure_round() -> Figures:
            alone, together = one.microseconds(), two.microseconds()
            # What the machine's second core is worth at this moment.
            apart = pool.map(runtimes.Gruve.microseconds, (one, twin))
            return {"vs_one": alone / together, "apart_vs_one": sum(alone / each for each in apart)}

        return medians(3 * rounds, measure_round)


def measure_threads(folder: Path, rounds: int) -> Report:
    if len(os.sched_getaffinity(0)) < 2:
        return Report({}, "There is one core, so two threads were not measured.")
    rows = [
        {"work": "GRU {}, {}, {}".format(*shape)}
        | time_threads(write_gru(folder, shape[0]), gru_inputs(*shape), folder, rounds)
        for shape in THREAD_SHAPES
    ]
    for case in published_cases():
        steps = ("--stream", "--rows", str(STREAMS)) if case.time_axes else ()
        work = f"{case.name}, {f'a step of {STREAMS} streams' if steps else 'whole input'}"
        rows.append({"work": work} | time_threads(case.model, case.inputs, folder, rounds, *steps))
    cells = [[row["work"], ratio(row, "vs_one"), ratio(row, "apart_vs_one")] for row in rows]
    title = "In-process throughput on two cores, over that on one."
    return Report(
        {"two_threads": rows},
        table(title, ["Work", "Two threads share each call", "Two processes, a call each"], cells),
    )


def measure_frames(folder: Path, rounds: int) -> Report:
    model = write_gru(folder, 128)
    with (
        runtimes.gruve(model, gru_inputs(128, 1, FEW_FRAMES), folder) as few,
        runtimes.gruve(model, gru_inputs(128, 1, 10 * FEW_FRAMES), folder) as many,
    ):
        figures = medians(
            rounds, lambda: {"frames_time_vs_tenth": many.microseconds(0.5) / few.microseconds(0.5)}
        )
        memory = many.facts["peak_resident_bytes"] / few.facts["peak_resident_bytes"]
    text = (
        f"{10 * FEW_FRAMES:,} frames of a 128-unit GRU take "
        f"{ratio(figures, 'frames_time_vs_tenth')} times as long as {FEW_FRAMES:,}, and "
        f"{memory:.1f} times the process's peak memory."
    )
    return Report(figures | {"frames_memory_vs_tenth": memory}, text)


def measure(folder: Path, rounds: int) -> Report:
    return measure_threads(folder, rounds) + measure_frames(folder, rounds)
