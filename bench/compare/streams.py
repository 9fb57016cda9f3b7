"""Live streams on one core, paced in real time: how many, and how late their answers are."""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from bench.compare import audio
from bench.compare.programs import BIN, flags, link_model, run_json, serve_command, started
from bench.compare.rounds import LAST_CORE, OTHER_CORES, Figures, Report, number, on_cores, table

SECONDS = 2
# The points of a curve, as shares of the capacity.
LOADS = (0.1, 0.3, 0.5, 0.7, 0.85)


def paced_p99(step: Callable[[], object], calls_a_hop: int, hop_seconds: float) -> float:
    """Returns milliseconds from when a call was due. It never sleeps, which favours the peer."""
    latencies, start = [], time.perf_counter()
    for index in range(round(SECONDS / hop_seconds) * calls_a_hop):
        due = start + index * hop_seconds / calls_a_hop
        while time.perf_counter() < due:
            pass
        step()
        latencies.append(time.perf_counter() - due)
    return float(1e3 * np.percentile(latencies, 99))


def peer_curve(step: Callable[[], object], batch: int, hop_seconds: float) -> Figures:
    points: dict[int, float] = {}
    with on_cores(LAST_CORE):
        for calls in range(1, 1000):
            points[calls * batch] = paced_p99(step, calls, hop_seconds)
            # A lone slow trial may be noise, but a long backlog is not.
            if points[calls * batch] > 3e3 * hop_seconds:
                break
    kept_up = [streams for streams, p99 in points.items() if p99 < 1e3 * hop_seconds]
    return {"capacity": max(kept_up, default=0), "p99_ms": points}


def own_curve(case: str, folder: Path, batch: int, hop_seconds: float) -> Figures:
    hop = audio.read_pcm(case)[None, 16000 : 16000 + round(16000 * hop_seconds)]
    np.savez(folder / "hop.npz", audio=hop)
    options = {"per_message": batch, "input": folder / "hop.npz"}
    command = serve_command(link_model(audio.AUDIO_CASES / case, folder))
    with started(command, LAST_CORE) as server, on_cores(OTHER_CORES):
        search = flags(server=server.address, seconds=SECONDS, hop=hop_seconds, **options)
        found = run_json([BIN / "gruve", "bench", case, "--capacity", "--json", *search])
        points = {trial["streams"]: trial["p99_us"] / 1e3 for trial in found["trials"]}
        for streams in (round(share * found["capacity"]) + 1 for share in LOADS):
            load = server.load(
                case, SECONDS, sessions=streams, rate=streams / hop_seconds, **options
            )
            points[streams] = load["p99_us"] / 1e3
    return {"capacity": found["capacity"], "p99_ms": dict(sorted(points.items()))}


def measure(folder: Path, rounds: int) -> Report:
    sherpa, silero = audio.Sherpa(folder), audio.BatchedSilero()
    packet = audio.read_pcm("gtcrn")[16000:16256]
    packets = np.tile(audio.read_pcm("silero")[16000:16512], (audio.PER_MESSAGE, 1))
    rows: list[Figures] = [
        {
            "model": "GTCRN, from PCM to PCM",
            "hop_ms": 16,
            "peer": "sherpa-onnx",
            "ours": own_curve("gtcrn", folder, 16, 0.016),
            "theirs": peer_curve(lambda: sherpa.step(packet, 16000), 1, 0.016),
        },
        {
            "model": "Silero VAD, from PCM",
            "hop_ms": 32,
            "peer": "ONNX Runtime",
            "ours": own_curve("silero", folder, len(packets), 0.032),
            "theirs": peer_curve(lambda: silero.step(packets), len(packets), 0.032),
        },
    ]
    text = table(
        "The most streams on one core whose p99 stays under one hop. Only gruve is over gRPC.",
        ["Model", "Hop, ms", "gruve", "Peer", "Ratio"],
        [
            [
                row["model"],
                str(row["hop_ms"]),
                f"{row['ours']['capacity']:,}",
                f"{row['theirs']['capacity']} in {row['peer']}",
                number(row["ours"]["capacity"] / max(row["theirs"]["capacity"], 1)),
            ]
            for row in rows
        ],
    )
    return Report({"streams": rows}, text)
