"""Silero VAD over the WebSocket: its latency in real time, and its cost beside gRPC's."""

import asyncio
import gc
import json
import sys
import time
from pathlib import Path

import numpy as np
from websockets.asyncio.client import ClientConnection, connect

from bench.compare.audio import AUDIO_CASES, read_pcm
from bench.compare.programs import (
    BIN,
    Command,
    Server,
    free_address,
    link_model,
    run_json,
    serve_command,
    started,
)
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

STREAMS = 200
HOP = 512
HOP_SECONDS = 0.032
HOPS = 150
TARGET = "/v1/models/silero/stream?encoding=pcm16&sample_rate=16000"


async def run_paced(web_address: str) -> Figures:
    """Checks each answer. Latency counts from when a packet was due, so it includes the client."""
    packets = [hop.tobytes() for hop in read_pcm("silero")[: HOPS * HOP].reshape(HOPS, HOP)]
    expected = np.load(AUDIO_CASES / "silero/expected.npz")["output"].ravel()[:HOPS]
    latencies: list[float] = []

    async def stream(socket: ClientConnection, start: float) -> None:
        await socket.recv()
        speech = []
        for index, packet in enumerate(packets):
            due = start + index * HOP_SECONDS
            await asyncio.sleep(due - time.monotonic())
            await socket.send(packet)
            speech += json.loads(await socket.recv())["outputs"]["output"]
            latencies.append(time.monotonic() - due)
        await socket.close()
        if np.abs(np.ravel(speech) - expected).max() > 2e-4:
            sys.exit("a stream's answers differ from ONNX Runtime's")

    sockets = [await connect(f"ws://{web_address}{TARGET}", proxy=None) for _ in range(STREAMS)]
    first = time.monotonic() + 0.1
    starts = [first + HOP_SECONDS * index / STREAMS for index in range(STREAMS)]
    await asyncio.gather(*map(stream, sockets, starts))
    p50, p99 = 1e3 * np.percentile(latencies, [50, 99])
    return {"p50_ms": p50, "p99_ms": p99, "p99_vs_hop": p99 / (1e3 * HOP_SECONDS)}


def measure_paced(web_address: str) -> Figures:
    # A collection stops this client for 40 ms or more, which would count as the server's latency.
    gc.disable()
    try:
        return asyncio.run(run_paced(web_address))
    finally:
        gc.enable()


def measure_costs(server: Server, web_address: str, folder: Path) -> Figures:
    before = server.cpu_seconds()
    load: Command = [web_address, TARGET, folder / "hop.raw", str(STREAMS)]
    steps = run_json([BIN / "gruve-bench-serve", "sockets", *load])["steps"]
    figures = {"socket_us": 1e6 * (server.cpu_seconds() - before) / steps}
    for name, connections in (("grpc_each", STREAMS), ("grpc_shared", 1)):
        figures[f"{name}_us"] = server.step_microseconds(
            "silero",
            sessions=STREAMS,
            per_message=1,
            connections=connections,
            input=folder / "hop.npz",
        )
        figures[f"socket_vs_{name}"] = figures["socket_us"] / figures[f"{name}_us"]
    return figures


def measure(folder: Path, rounds: int) -> Report:
    hop, web_address = read_pcm("silero")[16000 : 16000 + HOP], free_address()
    np.savez(folder / "hop.npz", audio=hop[None])
    hop.tofile(folder / "hop.raw")
    command = serve_command(link_model(AUDIO_CASES / "silero", folder), web_listen=web_address)
    with started(command, LAST_CORE) as server, on_cores(OTHER_CORES):
        figures = medians(rounds, lambda: measure_costs(server, web_address, folder))
        figures |= medians(rounds, lambda: measure_paced(web_address))
    text = table(
        f"{STREAMS} streams of Silero on one core. In real time, an answer over the WebSocket "
        f"takes {figures['p50_ms']:.1f} ms at the median and {figures['p99_ms']:.1f} ms at p99, "
        f"which is {ratio(figures, 'p99_vs_hop')} of a hop. "
        "Flat out, a step in its own message costs the server:",
        ["Over", "CPU time, µs", "The WebSocket's share of that"],
        [
            ["A WebSocket for each stream", number(figures["socket_us"]), ""],
            *(
                [title, number(figures[f"{name}_us"]), ratio(figures, f"socket_vs_{name}")]
                for name, title in (
                    ("grpc_each", "gRPC, with a connection for each stream"),
                    ("grpc_shared", "gRPC, with one connection for all"),
                )
            ),
        ],
    )
    return Report({"web": figures}, text)
