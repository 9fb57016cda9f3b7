"""The round trip of a lone stream, and how far long requests disturb streams."""

import json
import subprocess
from pathlib import Path

from bench.compare.programs import BIN, Command, Server, run_json, serve_command, started
from bench.compare.rounds import Figures, Report, medians, number, ratio, table


def measure_round_trip(server: Server) -> Figures:
    with started([BIN / "gruve-bench-serve", "echo-server"]) as echo:
        times = run_json([BIN / "gruve-bench-serve", "round-trips", server.address, echo.address])
    return times | {
        "stream_vs_echo": times["stream_us"] / times["echo_us"],
        "session_vs_echo": times["session_us"] / times["echo_us"],
    }


def measure_isolation(server: Server, load: Figures) -> Figures:
    alone = server.load("gru", 3, **load)["p99_us"]
    command: Command = [BIN / "gruve-bench-serve", "long-infers", server.address, "4"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as infers:
        beside = server.load("gru", 3, **load)["p99_us"]
        calls = json.loads(infers.communicate()[0])["calls"]
    return {
        "p99_alone_us": alone,
        "p99_beside_infer_us": beside,
        "long_infers_per_second": calls / 4,
        "p99_beside_vs_alone": beside / alone,
    }


def measure(model: Path, half_load: Figures, rounds: int) -> Report:
    with started(serve_command(model)) as server:
        figures = medians(rounds, lambda: measure_round_trip(server))
        figures |= medians(rounds, lambda: measure_isolation(server, half_load))

    def row(title: str, ours: str, theirs: str, beside: str, name: str) -> list[str]:
        other = f"{number(figures[theirs])} {beside}"
        return [title, number(figures[ours]), other, ratio(figures, name)]

    echo = ("echo_us", "for an empty gRPC echo")
    infers = f"{figures['long_infers_per_second']:.0f} Infer calls of 10,000 frames a second"
    rows = [
        row("Median round trip of a lone stream", "stream_us", *echo, "stream_vs_echo"),
        row("The same through a `Session` object", "session_us", *echo, "session_vs_echo"),
        row(
            f"p99 at half load, beside {infers}",
            "p99_beside_infer_us",
            "p99_alone_us",
            "without them",
            "p99_beside_vs_alone",
        ),
    ]
    return Report(
        figures, table("Latency in microseconds.", ["", "gruve", "Beside", "Ratio"], rows)
    )
