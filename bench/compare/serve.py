"""Live streams of a 128-unit GRU: beside Triton, beside the work in-process, and at start-up."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from bench.compare import latency, runtimes, sessions, triton
from bench.compare.programs import Server, free_address, memory_bytes, serve_command, started
from bench.compare.rounds import (
    LAST_CORE,
    OTHER_CORES,
    Figures,
    Report,
    medians,
    number,
    on_cores,
    ratio,
    table,
)
from bench.compare.samples import gru_inputs, write_gru

WIDTH = 128
SESSIONS = 1024
PER_MESSAGE = 256
# perf_analyzer drives each server by unary calls and by streams, and the faster counts.
MODES = ((), ("--streaming",))


def check_outputs(model: Path, ours: Server, theirs: Server, folder: Path) -> None:
    inputs = gru_inputs(WIDTH, 1, 20)
    inputs["h0"][:] = 0
    expected = runtimes.OnnxRuntime(model, inputs).outputs
    runtimes.check_agree({"y": ours.stream("gru", inputs, folder)["y"]}, expected, 1e-5)
    runtimes.check_agree({"y": triton.stream(theirs, inputs["x"])[:, None]}, expected, 1e-5)


def measure_throughput(model: Path, repository: Path, folder: Path, rounds: int) -> Report:
    def time_triton(*mode: str) -> float:
        # Afresh, since perf_analyzer leaves sequences open, and they would use up Triton's slots.
        with triton.started(repository) as theirs:
            check_outputs(model, ours, theirs, folder)
            with on_cores(OTHER_CORES):
                return triton.steps_per_second(theirs, "gru", str(WIDTH), SESSIONS, folder, *mode)

    def measure_round() -> Figures:
        with on_cores(LAST_CORE):
            onnxruntime = 1e6 * PER_MESSAGE / peer.microseconds(0.5)
        base = max(time_triton(*mode) for mode in MODES)
        in_process = 1e6 * PER_MESSAGE / steps.microseconds(1)
        with on_cores(OTHER_CORES):
            packed, single = (
                ours.load("gru", 2, sessions=SESSIONS, per_message=count)["steps_per_second"]
                for count in (PER_MESSAGE, 1)
            )
            stock = max(
                triton.steps_per_second(
                    ours, "gru/sequence", f"1,1,{WIDTH}", SESSIONS, folder, *mode
                )
                for mode in MODES
            )
        return {
            "steps_per_second": packed,
            "single_steps_per_second": single,
            "perf_analyzer_steps_per_second": stock,
            "triton_steps_per_second": base,
            "in_process_steps_per_second": in_process,
            "onnxruntime_steps_per_second": onnxruntime,
            "served_vs_triton": packed / base,
            "single_vs_triton": single / base,
            "perf_analyzer_vs_triton": stock / base,
            "served_vs_in_process": packed / in_process,
            "served_vs_onnxruntime": packed / onnxruntime,
        }

    peer = runtimes.OnnxRuntime(model, gru_inputs(WIDTH, PER_MESSAGE, 1))
    options = ("--stream", "--rows", str(PER_MESSAGE))
    with (
        started(serve_command(model), LAST_CORE) as ours,
        runtimes.gruve(model, gru_inputs(WIDTH, 1, 20), folder, *options, cores=LAST_CORE) as steps,
    ):
        figures = medians(rounds, measure_round)

    def row(work: str, our_rate: str, beside: str, their_rate: str, name: str) -> list[str]:
        ours, theirs = (number(figures[f"{r}steps_per_second"]) for r in (our_rate, their_rate))
        return [work, ours, f"{theirs} {beside}", ratio(figures, name)]

    packed = f"{PER_MESSAGE} steps a message"
    rows = [
        row(packed, "", "on Triton", "triton_", "served_vs_triton"),
        row(packed, "", "in gruve, in-process", "in_process_", "served_vs_in_process"),
        row(packed, "", "in ONNX Runtime, in-process", "onnxruntime_", "served_vs_onnxruntime"),
        row("One step a message", "single_", "on Triton", "triton_", "single_vs_triton"),
        row("perf_analyzer", "perf_analyzer_", "on Triton", "triton_", "perf_analyzer_vs_triton"),
    ]
    title = f"Steps a second of {SESSIONS:,} sessions, with each server on one core."
    return Report(figures, table(title, ["Client", "gruve", "Beside", "Ratio"], rows))


def family_bytes(pid: int, field: str) -> int:
    """The proportional set of a process and its children, so that shared pages count once."""
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for tasks in lists for child in tasks.read_text().split()]
    return memory_bytes(pid, field) + sum(family_bytes(child, field) for child in children)


def measure_start(model: Path, repository: Path, rounds: int) -> Report:
    titles = {
        "ready_ms": "From start to ready, ms",
        "idle_mib": "Idle memory, MiB",
        "anonymous_mib": "Of that, what is not a mapped file",
    }

    def start_gruve() -> AbstractContextManager[Server]:
        address = free_address()
        return triton.ready(serve_command(model, listen=address), address)

    def footprint(start: Callable[[], AbstractContextManager[Server]]) -> list[float]:
        before = time.perf_counter()
        with start() as server:
            milliseconds = 1e3 * (time.perf_counter() - before)
            time.sleep(1)
            sizes = (family_bytes(server.pid, field) / 2**20 for field in ("Pss", "Pss_Anon"))
            return [milliseconds, *sizes]

    def measure_round() -> Figures:
        ours, theirs = footprint(start_gruve), footprint(lambda: triton.started(repository))
        figures: Figures = {}
        for name, our, their in zip(titles, ours, theirs, strict=True):
            figures |= {name: our, f"triton_{name}": their, f"triton_vs_{name}": their / our}
        return figures

    figures = medians(rounds, measure_round)
    rows = [
        [
            title,
            number(figures[name]),
            number(figures[f"triton_{name}"]),
            ratio(figures, f"triton_vs_{name}"),
        ]
        for name, title in titles.items()
    ]
    return Report(figures, table("With that one model.", ["", "gruve", "Triton", "Ratio"], rows))


def measure(folder: Path, rounds: int) -> Report:
    model = write_gru(folder, WIDTH)
    repository = triton.write_repository(folder, model, WIDTH, SESSIONS, PER_MESSAGE)
    report = measure_throughput(model, repository, folder, rounds)
    report += measure_start(model, repository, rounds)
    load = {"sessions": SESSIONS, "per_message": PER_MESSAGE}
    half_load = load | {"rate": round(report.figures["steps_per_second"] / 2)}
    return (
        report
        + latency.measure(model, half_load, rounds)
        + sessions.measure(model, 4 * WIDTH, rounds)
    )
