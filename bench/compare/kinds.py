"""Sessions of calls and of windows, beside the same work done in batches without sessions."""

from pathlib import Path

import numpy as np

from bench.compare import runtimes
from bench.compare.programs import link_model, serve_command, started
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
from bench.compare.samples import CASES

FIELD_CASES = CASES.parent / "field-cases"
SESSIONS = 256
PEER_BATCH = 64
WINDOW_MODELS = [
    FIELD_CASES / "window-keras",
    CASES / "real-traffic-flow",
    CASES / "real-emg",
]


def time_silero(folder: Path, rounds: int) -> Figures:
    case = FIELD_CASES / "real-silero"
    models = link_model(case, folder)
    block = {name: calls[0] for name, calls in np.load(case / "calls_input.npz").items()}
    batch = {
        "input": block["input"].repeat(PEER_BATCH, 0),
        "state": np.zeros((2, PEER_BATCH, 128), np.float32),
        "sr": np.asarray(block["sr"]),
    }
    peer = runtimes.OnnxRuntime(case / "model.onnx", batch)

    def measure_round() -> Figures:
        with on_cores(LAST_CORE):
            theirs = peer.microseconds(1) / PEER_BATCH
        with on_cores(OTHER_CORES):
            load = server.load(
                case.name, 1, sessions=SESSIONS, per_message=PEER_BATCH, input=folder / "in.npz"
            )
        ours = 1e6 / load["steps_per_second"]
        return {"session_us": ours, "batch_us": theirs, "vs_batch": theirs / ours}

    with started(serve_command(models), LAST_CORE) as server:
        answer = server.stream(case.name, block, folder)["output"]
        runtimes.check_agree({"output": answer}, {"output": peer.outputs["output"][:1]}, 1e-4)
        return medians(rounds, measure_round)


def time_windows(case: Path, folder: Path, rounds: int) -> Figures:
    """Both sides run in-process, so that only the cost of the model and its state is compared."""
    model = next(file for file in case.glob("model.*") if file.suffix != ".json")
    window = {name: batch[:1] for name, batch in np.load(case / "input.npz").items()}
    rows = ("--rows", str(SESSIONS))
    with (
        runtimes.gruve(model, window, folder, *rows, cores=LAST_CORE) as whole,
        runtimes.gruve(model, window, folder, *rows, "--stream", cores=LAST_CORE) as sessions,
    ):
        runtimes.check_agree(sessions.outputs, whole.outputs, 1e-5)

        def measure_round() -> Figures:
            ours, theirs = (each.microseconds(0.5) / SESSIONS for each in (sessions, whole))
            return {"session_us": ours, "batch_us": theirs, "vs_batch": theirs / ours}

        return medians(rounds, measure_round)


def measure(folder: Path, rounds: int) -> Report:
    rows: list[Figures] = [{"work": "real-silero, a block"} | time_silero(folder, rounds)]
    rows += [
        {"work": f"{case.name}, a window"} | time_windows(case, folder, rounds)
        for case in WINDOW_MODELS
    ]
    text = table(
        f"{SESSIONS} sessions. Silero is served over gRPC, beside ONNX Runtime in-process at a "
        f"batch of {PEER_BATCH}. Windows run in-process, beside gruve's Infer on a batch of them.",
        ["Work", "In a session, µs", "In a batch, µs", "Ratio"],
        [
            [
                row["work"],
                number(row["session_us"]),
                number(row["batch_us"]),
                ratio(row, "vs_batch"),
            ]
            for row in rows
        ],
    )
    return Report({"session_kinds": rows}, text)
