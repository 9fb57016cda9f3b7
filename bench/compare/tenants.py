"""A live stream while another tenant takes all that it can, and while its own owner floods."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from bench.compare import abuse
from bench.compare.programs import BIN, Command, Server, flags, memory_bytes, serve_command, started
from bench.compare.rounds import (
    LAST_CORE,
    OTHER_CORES,
    Figures,
    Report,
    number,
    on_cores,
    ratio,
    summarize,
    table,
)
from bench.compare.samples import uniform, write_gru

ACTIONS = {
    "sessions": "Opens sessions without end, 65,536 a call",
    "streams": "Opens 20,000 idle streams on one connection",
    "unread": "Steps on 80 streams, and never reads",
    "connections": "Makes 10,100 connections, with no token",
    "requests": "Sends bursts of 100 requests of 20,000 frames",
}
GREEDY, MODEST = "a" * 32, "b" * 32
SECONDS = 5
SLEEP_SECONDS = 0.01
STALL_SECONDS = 0.02
MEMORY_CAP = 8 << 30
WIDE = 768


def write_models(folder: Path) -> Path:
    """The wide one has few inputs and outputs, so that one core can offer ten times its peak."""
    models = folder / "models"
    models.mkdir()
    write_gru(folder, abuse.INPUTS).rename(models / f"{abuse.MODEL}.onnx")
    shapes = {"gru.weight_ih_l0": (3 * WIDE, 8), "gru.weight_hh_l0": (3 * WIDE, WIDE)}
    shapes["fc.weight"] = (4, WIDE)
    weights = {name: uniform(1, *shape) / np.float32(WIDE**0.5) for name, shape in shapes.items()}
    (models / "wide").mkdir()
    np.savez(models / "wide/model.npz", allow_pickle=False, **weights)
    layers = [{"type": "GRU", "name": "gru"}, {"type": "Linear", "name": "fc"}]
    (models / "wide/model.json").write_text(json.dumps({"layers": layers}))
    return models


@contextmanager
def in_background(command: Command) -> Iterator["subprocess.Popen[bytes]"]:
    """It shares the live stream's client core, so it must give way to that client."""
    with (
        on_cores(OTHER_CORES),
        subprocess.Popen(["chrt", "--idle", "0", *command], stdout=subprocess.PIPE) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


def live_stream(server: Server, model: str, seconds: float, **options: object) -> Figures:
    with on_cores(OTHER_CORES):
        return server.load(model, seconds, sessions=1, rate=100, **options)


def longest_oversleep(core: int, seconds: float) -> float:
    """A thread that wakes late by far more than a time slice shows that its core was stopped."""
    os.sched_setaffinity(0, [core])
    times = [time.monotonic()]
    while times[-1] < times[0] + seconds:
        time.sleep(SLEEP_SECONDS)
        times.append(time.monotonic())
    return float(np.diff(times).max()) - SLEEP_SECONDS


def run_action(action: str, folder: Path) -> Figures:
    cores, token = os.sched_getaffinity(0), folder / "modest"
    serving = serve_command(folder / "models", token_file=folder / "tokens")
    with started(serving, LAST_CORE) as server, ThreadPoolExecutor(len(cores)) as pool:
        quiet = live_stream(server, abuse.MODEL, SECONDS / 2, token_file=token)
        command: Command = [sys.executable, "-m", abuse.__name__, action, server.address, GREEDY]
        with in_background(command) as greedy:
            oversleeps = pool.map(partial(longest_oversleep, seconds=SECONDS), cores)
            busy = live_stream(server, abuse.MODEL, SECONDS, token_file=token)
            # A client that comes now must find room too.
            live_stream(server, abuse.MODEL, 0.1, token_file=token)
            if greedy.poll() is not None:
                sys.exit(f"the action {action} failed")
    return {
        "quiet_ms": quiet["p99_us"] / 1e3,
        "busy_ms": busy["p99_us"] / 1e3,
        "busy_vs_quiet": busy["p99_us"] / quiet["p99_us"],
        "longest_ms": busy["max_us"] / 1e3,
        "stalled": max(oversleeps) > STALL_SECONDS,
    }


def measure_action(action: str, folder: Path, rounds: int) -> Figures:
    """A virtual machine's host may stop a core for 100 ms, so runs without that are also shown."""
    runs = [run_action(action, folder) for _ in range(2 * rounds)]
    steady = [run for run in runs if not run["stalled"]]
    return summarize(runs) | {
        "action": action,
        "longest_ms": max(run["longest_ms"] for run in runs),
        "steady_runs": f"{len(steady)} of {len(runs)}",
        "steady": summarize(steady) if steady else None,
    }


def measure_flood(models: Path) -> Figures:
    command: Command = ["prlimit", f"--data={MEMORY_CAP}", *serve_command(models)]
    with started(command, LAST_CORE) as server, ThreadPoolExecutor() as pool:
        with on_cores(OTHER_CORES):
            peak = server.load("wide", 3, sessions=1024, per_message=64)["steps_per_second"]
        # The flood first takes about eight seconds to open its sessions and step each once.
        live = pool.submit(live_stream, server, "wide", 30)
        time.sleep(1)
        options = {"sessions": round(8 * peak), "per_message": 64, "rate": 10 * peak, "seconds": 15}
        bench: Command = [BIN / "gruve", "bench", "wide", "--json", "--server", server.address]
        with in_background([*bench, *flags(**options)]) as process:
            flood = json.loads(process.communicate()[0])
        return {
            "flood_vs_peak": flood["steps_per_second"] / peak,
            "refused_steps": flood["errors"],
            "longest_ms": live.result()["max_us"] / 1e3,
            "resident_mib": memory_bytes(server.pid, "VmHWM") / 2**20,
        }


def measure(folder: Path, rounds: int) -> Report:
    models = write_models(folder)
    (folder / "tokens").write_text(f"greedy {GREEDY}\nmodest {MODEST}\n")
    (folder / "modest").write_text(MODEST)
    rows = [measure_action(action, folder, rounds) for action in ACTIONS]
    tenants = table(
        "One tenant's stream of 100 steps a second, while another does this. Times are in ms.",
        [
            "The other tenant",
            "Quiet p99",
            "p99",
            "Ratio",
            "Longest wait",
            "Steady runs",
            "Their ratio",
        ],
        [
            [
                ACTIONS[row["action"]],
                number(row["quiet_ms"]),
                number(row["busy_ms"]),
                ratio(row, "busy_vs_quiet"),
                number(row["longest_ms"]),
                row["steady_runs"],
                ratio(row["steady"], "busy_vs_quiet") if row["steady"] else "",
            ]
            for row in rows
        ],
    )
    floods = [measure_flood(models) for _ in range(rounds)]
    flood = summarize(floods)
    flood |= {name: max(each[name] for each in floods) for name in ("resident_mib", "longest_ms")}
    overload = table(
        f"Ten times the peak on offer, with default flags under a cap of {MEMORY_CAP >> 30} GiB.",
        ["Share of the peak kept", "Steps refused", "Peak MiB", "A live stream's longest wait, ms"],
        [
            [
                ratio(flood, "flood_vs_peak"),
                *(number(flood[name]) for name in ("refused_steps", "resident_mib", "longest_ms")),
            ]
        ],
    )
    return Report({"tenants": rows, "flood": flood}, f"{tenants}\n\n{overload}")
