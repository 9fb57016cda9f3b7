import runpy
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import soundfile
import soxr
from numpy.typing import NDArray

from pysupport.paths import ROOT, need_program
from pysupport.processes import Server

Denoise = Callable[..., None]


@pytest.fixture
def denoise(cases_server: Server, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Denoise:
    def run(*arguments: str) -> None:
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["", *arguments, "--server", cases_server.address])
        runpy.run_path(str(ROOT / "examples/python/denoise.py"), run_name="__main__")

    return run


def speak(folder: Path, rate: int) -> NDArray[Any]:
    text = "The river rose all night, and by morning the bridge was gone."
    subprocess.run([need_program("espeak-ng"), "-w", folder / "speech.wav", text], check=True)
    return np.asarray(soxr.resample(*soundfile.read(folder / "speech.wav"), rate) / 2)


def decibels(speech: NDArray[Any], heard: NDArray[Any]) -> Any:
    """Signal to noise for each channel. Silence, or a delay, would score 0 or less."""
    return 10 * np.log10((speech**2).sum(axis=0) / ((heard - speech) ** 2).sum(axis=0))


@pytest.mark.parametrize(
    ("rate", "channels", "container", "encoding", "chunk"),
    [
        (16000, 1, "WAV", "PCM_16", 1),
        (48000, 2, "WAVEX", "PCM_24", 8),
        (44100, 1, "WAV", "FLOAT", 1000),
        (8000, 1, "WAV", "PCM_U8", 8),
    ],
)
def test_the_noise_falls(
    denoise: Denoise,
    tmp_path: Path,
    rate: int,
    channels: int,
    container: str,
    encoding: str,
    chunk: int,
) -> None:
    voice = speak(tmp_path, rate)
    speech = np.stack([np.roll(voice, channel * rate) for channel in range(channels)], axis=1)
    # Within the model's band, so that resampling takes none of it away.
    noise = np.random.default_rng(0).normal(size=(16000 * 10, channels))
    noise = soxr.resample(noise, 16000, rate)[: len(speech)]
    noisy = speech + noise * speech.std() / noise.std()
    soundfile.write(tmp_path / "in.wav", noisy, rate, encoding, format=container)

    denoise("real-gtcrn", "in.wav", "out.wav", "--chunk", str(chunk))
    clean, clean_rate = soundfile.read(tmp_path / "out.wav", always_2d=True)
    assert (clean.shape, clean_rate) == (noisy.shape, rate)
    print(decibels(speech, noisy), decibels(speech, clean))
    assert (decibels(speech, clean) > decibels(speech, noisy) + 5).all()


@pytest.mark.parametrize(
    ("model", "file", "message"),
    [
        ("real-nsnet2", "in.wav", "805.*expected one spectrum each way"),
        ("weights-bidirectional", "in.wav", "does not stream"),
        ("absent", "in.wav", 'NOT_FOUND.*"absent"'),
        ("real-gtcrn", "absent.wav", "No such file.*absent.wav"),
        ("real-gtcrn", "text.wav", "text.wav.*not recognised"),
    ],
)
def test_a_mistake_is_named(
    denoise: Denoise, tmp_path: Path, model: str, file: str, message: str
) -> None:
    soundfile.write(tmp_path / "in.wav", np.zeros(100), 16000)
    (tmp_path / "text.wav").write_text("This is no sound at all.")
    with pytest.raises(SystemExit, match=message):
        denoise(model, file, "out.wav")
