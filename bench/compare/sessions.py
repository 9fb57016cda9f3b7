"""What a million sessions cost, and how that compares with a tenth as many."""

import time
from pathlib import Path

from bench.compare.programs import BIN, run_json, serve_command, started
from bench.compare.rounds import Report

MANY = 1_000_000


def fill(model: Path, mode: str, count: int) -> tuple[float, int]:
    """The seconds that it takes, and the growth of the server's resident set."""
    with started(serve_command(model)) as server:
        before, start = server.resident_bytes(), time.perf_counter()
        run_json([BIN / "gruve-bench-serve", mode, server.address, str(count)])
        return time.perf_counter() - start, server.resident_bytes() - before


def measure(model: Path, state_bytes: int) -> Report:
    _, idle_bytes = fill(model, "open", MANY)
    few_seconds, few_bytes = fill(model, "open-and-step", MANY // 10)
    seconds, stepping_bytes = fill(model, "open-and-step", MANY)
    figures = {
        "state_bytes": state_bytes,
        "idle_session_bytes": idle_bytes / MANY,
        "stepping_session_bytes": stepping_bytes / MANY,
        "sessions_time_vs_tenth": seconds / few_seconds,
        "sessions_memory_vs_tenth": stepping_bytes / few_bytes,
    }
    text = (
        f"Of {MANY:,} sessions with {state_bytes} bytes of state, each takes "
        f"{idle_bytes / MANY:,.0f} resident bytes when idle, and {stepping_bytes / MANY:,.0f} when "
        f"stepping. Opening and stepping them takes {seconds / few_seconds:.1f} times the time and "
        f"{stepping_bytes / few_bytes:.1f} times the memory of a tenth as many."
    )
    return Report(figures, text)
