"""What a million sessions cost, and how that compares with a tenth as many."""

import time
from pathlib import Path

from bench.compare.programs import BIN, run_json, serve_command, started
from bench.compare.rounds import Figures, Report, medians, ratio

MANY = 1_000_000


def fill(model: Path, mode: str, count: int) -> tuple[float, int]:
    """The seconds that it takes, and the growth of the server's resident set."""
    with started(serve_command(model)) as server:
        before, start = server.resident_bytes(), time.perf_counter()
        run_json([BIN / "gruve-bench-serve", mode, server.address, str(count)])
        return time.perf_counter() - start, server.resident_bytes() - before


def measure(model: Path, state_bytes: int, rounds: int) -> Report:
    def measure_round() -> Figures:
        few_seconds, few_bytes = fill(model, "open-and-step", MANY // 10)
        seconds, many_bytes = fill(model, "open-and-step", MANY)
        return {
            "stepping_session_bytes": many_bytes / MANY,
            "sessions_time_vs_tenth": seconds / few_seconds,
            "sessions_memory_vs_tenth": many_bytes / few_bytes,
        }

    idle = fill(model, "open", MANY)[1] / MANY
    figures = medians(rounds, measure_round)
    text = (
        f"Of {MANY:,} sessions with {state_bytes} bytes of state, each takes {idle:,.0f} resident "
        f"bytes when idle, and {figures['stepping_session_bytes']:,.0f} when stepping. Opening and "
        f"stepping them takes {ratio(figures, 'sessions_time_vs_tenth')} times as long as a tenth "
        f"as many, and {figures['sessions_memory_vs_tenth']:.1f} times the memory."
    )
    return Report(figures | {"state_bytes": state_bytes, "idle_session_bytes": idle}, text)
