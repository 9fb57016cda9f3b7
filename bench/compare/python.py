"""What a user's own Python program gets, beside ONNX Runtime in the same process."""

import asyncio
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import gruve
from bench.compare import runtimes
from bench.compare.programs import Server, link_model, serve_command, started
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
from bench.compare.samples import CASES, Arrays

GTCRN = CASES / "real-gtcrn"
SILERO = CASES.parent / "field-cases/real-silero"
HOP_SECONDS = 0.016
SECONDS = 1.5
ORT_FRAMES = 300


class Frames:
    """A case's recorded inputs, one call of the file each, for as long as they are asked for."""

    def __init__(self, case: Path) -> None:
        self.case = case
        if case == GTCRN:
            spectra = np.load(case / "input.npz")["mix"]
            frames = [{"mix": part.copy()} for part in np.split(spectra, spectra.shape[2], 2)]
        else:
            calls = dict(np.load(case / "calls_input.npz"))
            count = len(calls["input"])
            frames = [{n: np.asarray(a[i]) for n, a in calls.items()} for i in range(count)]
        self._frames: list[Arrays] = frames

    def __getitem__(self, index: int) -> Arrays:
        return self._frames[index % len(self._frames)]


class OnnxStream:
    """One stream as the models' authors run it: each call's state goes into the next."""

    def __init__(self, frames: Frames) -> None:
        first = frames[0] | {"state": np.zeros((2, 1, 128), np.float32)}
        runtime = runtimes.OnnxRuntime(frames.case / "model.onnx", first)
        self._session = runtime.session
        self._state = {n: a for n, a in runtime.inputs.items() if n not in frames[0]}
        self.output = next(iter(runtime.outputs))

    def step(self, inputs: Arrays) -> Arrays:
        output, *state = self._session.run(None, inputs | self._state)
        self._state = dict(zip(self._state, state, strict=True))
        return {self.output: output}


def cpu_microseconds(step: Callable[[Arrays], object], frames: Frames, count: int) -> float:
    start = time.process_time()
    for index in range(count):
        step(frames[index])
    return 1e6 * (time.process_time() - start) / count


def check_streams_agree(session: gruve.Session, frames: Frames) -> None:
    peer = OnnxStream(frames)
    for index in range(20):
        theirs = peer.step(frames[index])
        runtimes.check_agree({peer.output: session.step(frames[index])[peer.output]}, theirs, 1e-3)


def time_in_process(case: Path, rounds: int) -> Figures:
    frames = Frames(case)
    session, peer = gruve.load(case).open_session(), OnnxStream(frames)
    check_streams_agree(session, frames)

    def measure_round() -> Figures:
        with on_cores(LAST_CORE):
            theirs = cpu_microseconds(peer.step, frames, ORT_FRAMES)
            ours = cpu_microseconds(session.step, frames, 8 * ORT_FRAMES)
        return runtimes.beside_onnxruntime(ours, theirs)

    return {"work": f"{case.name}, one stream in-process"} | medians(rounds, measure_round)


async def run_tasks(server: Server, frames: Frames, tasks: int, paced: bool) -> Figures:
    """A task for each stream. Paced streams start at times that are spread over one hop."""
    latencies: list[float] = []

    async def stream(session: gruve.AsyncSession, due: float) -> None:
        while due < end:
            if paced:
                await asyncio.sleep(due - time.monotonic())
            await session.step(frames[session.position])
            now = time.monotonic()
            latencies.append(now - due)
            due = due + HOP_SECONDS if paced else now

    async with (
        gruve.AsyncClient(server.address) as client,
        await client.open_sessions(GTCRN.name, tasks) as group,
    ):
        await asyncio.gather(*(session.step(frames[0]) for session in group))
        client_start, server_start = time.process_time(), server.cpu_seconds()
        start = time.monotonic()
        end = start + SECONDS
        offset = HOP_SECONDS / tasks if paced else 0
        await asyncio.gather(*(stream(s, start + i * offset) for i, s in enumerate(group)))
        return {
            "client_us": 1e6 * (time.process_time() - client_start) / len(latencies),
            "server_us": 1e6 * (server.cpu_seconds() - server_start) / len(latencies),
            "p50_ms": 1e3 * statistics.median(latencies),
        }


def time_tasks(server: Server, rounds: int, tasks: int, paced: bool) -> Figures:
    frames = Frames(GTCRN)
    peer = OnnxStream(frames)

    def measure_round() -> Figures:
        with on_cores(LAST_CORE):
            theirs = cpu_microseconds(peer.step, frames, ORT_FRAMES)
        with on_cores(OTHER_CORES):
            figures: dict[str, Any] = asyncio.run(run_tasks(server, frames, tasks, paced))
        ours = figures["client_us"] + figures["server_us"]
        return figures | runtimes.beside_onnxruntime(ours, theirs)

    pace = "in real time" if paced else "flat out"
    work = f"{GTCRN.name}, {tasks} task{'s' * (tasks > 1)} {pace}"
    return {"work": work} | medians(rounds, measure_round)


def measure(folder: Path, rounds: int) -> Report:
    rows = [time_in_process(case, rounds) for case in (SILERO, GTCRN)]
    with started(serve_command(link_model(GTCRN, folder)), LAST_CORE) as server:
        with gruve.Client(server.address) as client, client.open_session(GTCRN.name) as session:
            check_streams_agree(session, Frames(GTCRN))
        loads = [(64, False), (48, True), (1, False)]
        rows += [time_tasks(server, rounds, tasks, paced) for tasks, paced in loads]
    text = table(
        "CPU time for a step from Python, in µs. With tasks, that of gruve is the client's and the "
        "server's together.",
        ["Work", "gruve", "Of which the client", "Median wait, ms", "ONNX Runtime", "Ratio"],
        [
            [
                row["work"],
                number(row["gruve_us"]),
                *(number(row[name]) if name in row else "" for name in ("client_us", "p50_ms")),
                number(row["onnxruntime_us"]),
                ratio(row, "vs_onnxruntime"),
            ]
            for row in rows
        ],
    )
    return Report({"python": rows}, text)
