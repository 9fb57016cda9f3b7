"""Audio models from PCM to their answers, over gRPC, beside peers that run in-process."""

import re
import subprocess
import time
import wave
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import sherpa_onnx

from bench.compare import runtimes
from bench.compare.programs import BIN, Command, link_model, serve_command, started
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

AUDIO_CASES = CASES.parent / "audio-cases"
SESSIONS = 128
PER_MESSAGE = 64
HOP_SECONDS = 0.016
# What sherpa-onnx's own copy of the file has.
SHERPA_METADATA = {
    "model_type": "gtcrn",
    "version": "1",
    "sample_rate": "16000",
    "n_fft": "512",
    "hop_length": "256",
    "window_length": "512",
    "window_type": "hann_sqrt",
    "conv_cache_shape": "2,1,16,16,33",
    "tra_cache_shape": "2,3,1,1,16",
    "inter_cache_shape": "2,1,33,16",
}


def read_pcm(case: str) -> np.ndarray[Any, Any]:
    with wave.open(str(AUDIO_CASES / case / "input.wav")) as file:
        return np.frombuffer(file.readframes(file.getnframes()), np.int16)


class Sherpa:
    """Its online denoiser, which takes one stream at a time."""

    def __init__(self, folder: Path) -> None:
        model = onnx.load(AUDIO_CASES / "gtcrn/model.onnx")
        onnx.helper.set_model_props(model, SHERPA_METADATA)
        onnx.save(model, folder / "sherpa.onnx")
        config = sherpa_onnx.OnlineSpeechDenoiserConfig()
        config.model.gtcrn.model = str(folder / "sherpa.onnx")
        config.model.num_threads = 1
        self._denoiser = sherpa_onnx.OnlineSpeechDenoiser(config)

    def step(self, packet: np.ndarray[Any, Any], rate: int) -> Any:
        return self._denoiser.run(packet / np.float32(32768), rate)

    def run(self, pcm: np.ndarray[Any, Any], rate: int) -> tuple[np.ndarray[Any, Any], float]:
        """Returns the clean samples, and the CPU time for each hop in µs."""
        hop = round(rate * HOP_SECONDS)
        packets = pcm[: len(pcm) // hop * hop].reshape(-1, hop)
        self._denoiser.reset()
        start = time.process_time()
        parts = [self.step(packet, rate) for packet in packets]
        microseconds = 1e6 * (time.process_time() - start) / len(packets)
        return np.concatenate([part.samples for part in parts]), microseconds


class BatchedSilero:
    """ONNX Runtime on a batch of streams, each with 64 samples of context before its hop."""

    def __init__(self) -> None:
        self._inputs = {
            "input": np.zeros((PER_MESSAGE, 576), np.float32),
            "state": np.zeros((2, PER_MESSAGE, 128), np.float32),
            "sr": np.asarray(16000),
        }
        model = AUDIO_CASES / "silero/model.onnx"
        self._session = runtimes.OnnxRuntime(model, self._inputs).session

    def step(self, packets: np.ndarray[Any, Any]) -> Any:
        blocks = self._inputs["input"]
        blocks[:, :64] = blocks[:, -64:]
        np.multiply(packets, np.float32(1 / 32768), out=blocks[:, 64:])
        speech, self._inputs["state"] = self._session.run(None, self._inputs)
        return speech


def time_silero(folder: Path, rounds: int) -> Figures:
    pcm, peer = read_pcm("silero"), BatchedSilero()
    hops = pcm[: len(pcm) // 512 * 512].reshape(-1, 1, 512).repeat(PER_MESSAGE, 1)
    theirs = np.concatenate([peer.step(packets)[0] for packets in hops])
    np.savez(folder / "hop.npz", audio=hops[40, :1])

    def measure_round() -> Figures:
        with on_cores(LAST_CORE):
            batch = runtimes.time_calls(lambda: peer.step(hops[40]), 1) / PER_MESSAGE
        with on_cores(OTHER_CORES):
            served = server.step_microseconds(
                "silero",
                sessions=4 * PER_MESSAGE,
                per_message=PER_MESSAGE,
                input=folder / "hop.npz",
            )
        return runtimes.beside_onnxruntime(served, batch)

    with started(serve_command(link_model(AUDIO_CASES / "silero", folder)), LAST_CORE) as server:
        answers = server.stream("silero", {"audio": pcm[None] / np.float32(32768)}, folder, 512)
        ours = answers["output"].ravel()[: len(theirs)]
        np.testing.assert_array_equal(ours > 0.5, theirs > 0.5)
        return {"blocks": len(theirs)} | medians(rounds, measure_round)


def audio_share(inputs: Path) -> float:
    """Returns the percentage of a batched step that is spent outside the model."""
    command: Command = [BIN / "gruve", "inspect", AUDIO_CASES / "gtcrn/model.onnx", "--profile"]
    shown = subprocess.check_output([*command, "--rows", "64", "--input", inputs], text=True)
    by_operator = shown.split("a step of one hop")[1].split("\n\n")[1]
    return sum(float(share) for share in re.findall(r"([\d.]+)% +Audio", by_operator))


def time_gtcrn(folder: Path, rounds: int) -> list[Figures]:
    pcm, sherpa = read_pcm("gtcrn"), Sherpa(folder)
    with started(serve_command(link_model(AUDIO_CASES / "gtcrn", folder)), LAST_CORE) as server:
        theirs, _ = sherpa.run(pcm, 16000)
        ours = server.stream("gtcrn", {"audio": pcm[None] / np.float32(32768)}, folder, 256)
        runtimes.check_agree({"audio": ours["audio"][0, : len(theirs)]}, {"audio": theirs}, 1e-4)

        def measure_rate(rate: int) -> Figures:
            hop = pcm[None, 16000 : 16000 + round(rate * HOP_SECONDS)]
            np.savez(folder / "hop.npz", audio=hop, sample_rate=[rate])

            def measure_round() -> Figures:
                with on_cores(LAST_CORE):
                    peer = sherpa.run(pcm[: 4 * rate], rate)[1]
                with on_cores(OTHER_CORES):
                    served = server.step_microseconds(
                        "gtcrn",
                        sessions=SESSIONS,
                        per_message=PER_MESSAGE,
                        input=folder / "hop.npz",
                    )
                return {"gruve_us": served, "sherpa_us": peer, "vs_sherpa": peer / served}

            share = audio_share(folder / "hop.npz")
            return {"rate": rate, "audio_percent": share} | medians(rounds, measure_round)

        return [measure_rate(rate) for rate in (16000, 8000, 48000)]


def measure(folder: Path, rounds: int) -> Report:
    rows = time_gtcrn(folder, rounds)
    text = table(
        f"GTCRN from 16-bit PCM to PCM, in CPU time for 16 ms. gruve serves {SESSIONS} sessions "
        f"over gRPC, at {PER_MESSAGE} a message. sherpa-onnx {sherpa_onnx.__version__} runs "
        "in-process.",
        [
            "Sample rate",
            "gruve, µs",
            "Streams a core",
            "Outside the model",
            "sherpa-onnx, µs",
            "Ratio",
        ],
        [
            [
                f"{row['rate']:,} Hz",
                number(row["gruve_us"]),
                number(1e6 * HOP_SECONDS / row["gruve_us"]),
                f"{row['audio_percent']:.1f}%",
                number(row["sherpa_us"]),
                ratio(row, "vs_sherpa"),
            ]
            for row in rows
        ],
    )
    silero = time_silero(folder, rounds)
    text += "\n\n" + table(
        f"Silero VAD from PCM, for 32 ms. Their decisions agree on all {silero['blocks']} blocks.",
        ["gruve over gRPC, µs", f"ONNX Runtime in batches of {PER_MESSAGE}, µs", "Ratio"],
        [
            [
                number(silero["gruve_us"]),
                number(silero["onnxruntime_us"]),
                ratio(silero, "vs_onnxruntime"),
            ]
        ],
    )
    return Report({"audio": rows, "silero": silero}, text)
