"""Cleans a mono 16-bit WAV file as a live call would, and prints the times of its speech.

It needs the chain of docs/audio.md, and matplotlib for --picture:

    python examples/python/denoise.py voice/call noisy.wav clean.wav --picture result.png
"""

import argparse
import wave
from typing import Any

import numpy as np
from numpy.typing import NDArray

import gruve

SPEECH = "speech.output"
PACKET_SECONDS = 0.02


def run_call(chain: gruve.Model, pcm: bytes, rate: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Returns the clean samples, and the probability of speech in each block."""
    size = 2 * round(rate * PACKET_SECONDS)
    with chain.open_session(sample_rate=rate) as session:
        parts = [session.step(pcm[start : start + size]) for start in range(0, len(pcm), size)]
        parts.append(session.finish())
    clean = np.concatenate([part["audio"][0] for part in parts])
    return clean, np.concatenate([part[SPEECH].ravel() for part in parts])


def draw(
    file: str, noisy: NDArray[Any], clean: NDArray[Any], rate: int, speech: NDArray[Any], hop: float
) -> None:
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(3, sharex=True, figsize=(9, 5), layout="constrained")
    for axis, title, samples in zip(axes, ("Noisy", "Clean"), (noisy, clean), strict=False):
        axis.specgram(
            samples + 0.01, NFFT=512, Fs=rate, noverlap=256, cmap="magma", vmin=-20, vmax=55
        )
        axis.set_ylabel(f"{title}, Hz")
    axes[2].stairs(speech, hop * np.arange(len(speech) + 1), fill=True)
    axes[2].set(xlabel="Seconds", ylabel="Probability of speech", xlim=(0, len(noisy) / rate))
    figure.savefig(file, dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chain", help="its folder")
    parser.add_argument("noisy")
    parser.add_argument("clean")
    parser.add_argument("--picture", help="also draw the result into this file")
    arguments = parser.parse_args()

    with wave.open(arguments.noisy) as file:
        form, pcm = file.getparams(), file.readframes(file.getnframes())
    if (form.nchannels, form.sampwidth) != (1, 2) or not pcm:
        parser.error("expected a mono file with 16-bit samples")
    chain = gruve.load(arguments.chain)
    hop = chain.describe().hop_seconds[SPEECH]
    clean, speech = run_call(chain, pcm, form.framerate)
    with wave.open(arguments.clean, "wb") as written:
        written.setparams(form)
        written.writeframes(clean.tobytes())

    edges = np.flatnonzero(np.diff(speech >= 0.5, prepend=False, append=False))
    for start, end in hop * edges.reshape(-1, 2):
        print(f"speech from {start:.2f} to {end:.2f} s")
    if arguments.picture:
        draw(arguments.picture, np.frombuffer(pcm, np.int16), clean, form.framerate, speech, hop)


if __name__ == "__main__":
    main()
