"""What a state store costs in throughput, and how far its checkpoints lag."""

import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path

from bench.compare.programs import Command, free_address, serve_command, started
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
from bench.compare.samples import write_gru

# The seconds for each number of sessions. They must span several checkpoints.
SECONDS = {10_000: 4, 100_000: 20}
STORES = ("SQLite", "Redis")
LAG_METRIC = "gruve_store_checkpoint_lag_seconds"


@contextmanager
def redis(folder: str) -> Iterator[str]:
    address = free_address()
    command: Command = ["redis-server", "--bind", "127.0.0.1", "--port", address.split(":")[1]]
    command += ["--dir", folder, "--appendonly", "yes", "--save", ""]
    with on_cores(OTHER_CORES):
        process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    with process:
        try:
            next(line for line in process.stdout or () if "Ready to accept" in line)
            yield f"redis://{address}"
        finally:
            process.kill()


def measure_store(model: Path, store: str, sessions: int) -> Figures:
    """On a fresh server, and a fresh store unless `store` is empty."""
    http = free_address()
    with (
        tempfile.TemporaryDirectory() as folder,
        redis(folder) if store == "Redis" else nullcontext(folder) as place,
    ):
        options = {"state": place} if store else {}
        with started(serve_command(model, http_listen=http, **options), LAST_CORE) as server:
            with on_cores(OTHER_CORES), ThreadPoolExecutor() as pool:
                load = pool.submit(
                    server.load, "gru", SECONDS[sessions], sessions=sessions, per_message=256
                )
                lags = [0.0]
                while not load.done():
                    time.sleep(0.5)
                    lags.append(read_lag(http))
            return {"steps": load.result()["steps_per_second"], "lag_seconds": max(lags)}


def read_lag(http: str) -> float:
    with urllib.request.urlopen(f"http://{http}/metrics") as response:
        lines = response.read().decode().splitlines()
    return next((float(line.split()[1]) for line in lines if line.startswith(LAG_METRIC)), 0)


def measure_sessions(model: Path, sessions: int, rounds: int) -> Figures:
    def measure_round() -> Figures:
        figures = {"steps": measure_store(model, "", sessions)["steps"]}
        for store in STORES:
            stored = measure_store(model, store, sessions)
            figures[f"{store}_vs_none"] = stored["steps"] / figures["steps"]
            figures[f"{store}_lag_seconds"] = stored["lag_seconds"]
        return figures

    return {"sessions": sessions} | medians(rounds, measure_round)


def measure(folder: Path, rounds: int) -> Report:
    model = write_gru(folder, 128)
    rows = [measure_sessions(model, sessions, rounds) for sessions in SECONDS]
    cells = [
        [
            f"{row['sessions']:,} in {store}",
            number(row["steps"]),
            ratio(row, f"{store}_vs_none"),
            number(row[f"{store}_lag_seconds"]),
        ]
        for row in rows
        for store in STORES
    ]
    title = "Active sessions of the 128-unit GRU, with default checkpoints."
    headings = ["Sessions", "Steps a second with no store", "Share kept", "Worst lag, s"]
    return Report({"stores": rows}, table(title, headings, cells))
