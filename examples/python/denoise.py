"""Takes the noise out of a WAV file, through a streaming model on a gruve server.

    pip install ./client/python soundfile soxr
    gruve-server --models gtcrn/ &
    python examples/python/denoise.py gtcrn noisy.wav clean.wav

The model takes a short-time spectrum, with real and imaginary parts on its last axis, and gives
the same without noise, as GTCRN does (https://github.com/Xiaobin-Rong/gtcrn). Its windows are the
square root of a Hann window, and overlap by half.
"""

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

import gruve

Array = NDArray[Any]


class Spectra:
    """Turns samples into the model's input, and its output back, for several channels at once."""

    def __init__(self, model: gruve.ModelInfo) -> None:
        inputs = [info for info in model.inputs.values() if not info.is_state]
        outputs = {name: info for name, info in model.outputs.items() if not info.is_state}
        if not model.streams:
            sys.exit(f'"{model.name}" does not stream: {model.error or model.why_not_streaming}')
        shape, time_axis = inputs[0].shape or (), inputs[0].time_axis or 0
        self.frame_shape = [size or 1 for axis, size in enumerate(shape) if axis != time_axis]
        sizes = [size for size in self.frame_shape if size != 1]
        if len(inputs) != 1 or len(outputs) != 1 or sizes[1:] != [2]:
            shapes = [info.shape for info in inputs]
            sys.exit(
                f'"{model.name}" takes {shapes} and gives {list(outputs)}, '
                "expected one spectrum each way, such as [1,bins,time,2]"
            )
        (self.output,) = outputs
        self.time_axis = 1 + time_axis  # After the axis of channels.
        self.hop = sizes[0] - 1
        # Periodic, so that the squares of overlapping windows add up to 1.
        self.window = np.sqrt(np.hanning(2 * self.hop + 1)[:-1])

    def analyse(self, samples: Array) -> Array:
        """Takes [channels, (frames + 1) * hop]."""
        windows = np.lib.stride_tricks.sliding_window_view(samples, 2 * self.hop, axis=1)
        spectrum = np.fft.rfft(windows[:, :: self.hop] * self.window)
        parts = np.stack([spectrum.real, spectrum.imag], axis=-1)
        return np.moveaxis(parts.reshape(*parts.shape[:2], *self.frame_shape), 1, self.time_axis)

    def synthesise(self, outputs: dict[str, Array]) -> Array:
        """Gives [channels, (frames + 1) * hop], whose ends add to those of its neighbours."""
        parts = np.moveaxis(outputs[self.output], self.time_axis, 1)
        channels, frames = parts.shape[:2]
        parts = parts.reshape(channels, frames, self.hop + 1, 2)
        windows = np.fft.irfft(parts[..., 0] + 1j * parts[..., 1]) * self.window
        samples = np.zeros((channels, frames + 1, self.hop))
        samples[:, :-1] += windows[..., : self.hop]
        samples[:, 1:] += windows[..., self.hop :]
        return samples.reshape(channels, -1)


def denoise(client: gruve.Client, model: str, noisy: Array, chunk: int) -> Array:
    """Streams [channels, samples], with a session for each channel and `chunk` frames a step."""
    spectra = Spectra(client.describe_model(model))
    hop, length = spectra.hop, noisy.shape[1]
    padded = np.pad(noisy, [(0, 0), (hop, hop + -length % hop)])
    clean = np.zeros_like(padded)
    with client.open_sessions(model, len(noisy)) as channels:
        for start in range(0, padded.shape[1] - hop, chunk * hop):
            part = np.s_[:, start : start + (chunk + 1) * hop]
            clean[part] += spectra.synthesise(channels.step(spectra.analyse(padded[part])))
    return clean[:, hop : hop + length]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("input", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--server", help="HOST:PORT; by default $GRUVE_SERVER or 127.0.0.1:8001")
    parser.add_argument("--rate", type=int, default=16000, help="the model's samples a second")
    parser.add_argument("--chunk", type=int, default=8, help="frames a step")
    arguments = parser.parse_args()
    if min(arguments.rate, arguments.chunk) < 1:
        parser.error("--rate and --chunk must be at least 1")
    if arguments.output.suffix[1:].upper() not in soundfile.available_formats():
        parser.error(f'"{arguments.output}" must end in a format, such as .wav')

    try:
        arguments.input.stat()  # libsndfile says only "System error".
        noisy, rate = soundfile.read(arguments.input, dtype="float32", always_2d=True)
        with gruve.Client(arguments.server) as client:
            samples = soxr.resample(noisy, rate, arguments.rate).T
            samples = denoise(client, arguments.model, samples, arguments.chunk)
        # Resampling there and back can lose the last few samples.
        samples = np.pad(samples, [(0, 0), (0, 2)])
        clean = soxr.resample(samples.T, arguments.rate, rate)[: len(noisy)]
        soundfile.write(arguments.output, clean.clip(-1, 1), rate)
    except (OSError, soundfile.SoundFileError, gruve.Error) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
