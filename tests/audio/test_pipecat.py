"""The examples for Pipecat, in real pipelines."""

import asyncio
import runpy

import numpy as np
import pytest
import soxr
from pipecat.audio.vad.silero import SileroVADAnalyzer
from pipecat.audio.vad.vad_analyzer import VADParams, VADState
from pipecat.frames.frames import (
    FilterEnableFrame,
    InputAudioRawFrame,
    VADUserStartedSpeakingFrame,
)
from pipecat.processors.audio.vad_processor import VADProcessor
from pipecat.tests.utils import SleepFrame, run_test
from pipecat.transports.base_input import BaseInputTransport
from pipecat.transports.base_transport import TransportParams

import gruve
from audio.support import case_expected, case_file, case_input
from pysupport.paths import ROOT

EXAMPLE = runpy.run_path(str(ROOT / "examples/python/pipecat_gruve.py"))
GruveFilter, GruveVADAnalyzer = EXAMPLE["GruveFilter"], EXAMPLE["GruveVADAnalyzer"]


@pytest.fixture(params=["local", "remote"])
def model_of(request, client):
    if request.param == "remote":
        return client.model
    return lambda name: gruve.load(case_file(name, "model.onnx").parent)


def packets(pcm, size=320):
    return [pcm[start : start + size].tobytes() for start in range(0, len(pcm), size)]


class Microphone(BaseInputTransport):
    """Hears the packets as soon as it starts, and holds the pipeline until they have passed."""

    def __init__(self, audio, params):
        super().__init__(params)
        self._audio = audio

    async def start(self, frame):
        await super().start(frame)
        await self.set_transport_ready(frame)
        for packet in self._audio:
            await self.push_audio_frame(InputAudioRawFrame(packet, 16000, 1))
        await self._audio_in_queue.join()


def test_a_transport_gives_clean_audio(model_of):
    noisy = case_input("gtcrn", "int16")[0]
    params = TransportParams(
        audio_in_enabled=True,
        audio_in_sample_rate=16000,
        audio_in_filter=GruveFilter(model_of("gtcrn")),
    )
    microphone = Microphone(packets(noisy), params)
    frames, _ = asyncio.run(run_test(microphone, frames_to_send=[], expected_down_frames=None))
    audio = b"".join(frame.audio for frame in frames if isinstance(frame, InputAudioRawFrame))
    clean = np.frombuffer(audio, np.int16) / 32768
    assert len(noisy) - 512 <= len(clean) <= len(noisy)
    np.testing.assert_allclose(clean, case_expected("gtcrn")["audio"][0, : len(clean)], atol=3e-4)


def test_turning_the_filter_off_loses_no_sample(model_of):
    noisy = case_input("gtcrn", "int16")[0, :9600]

    async def main():
        noise_filter, given = GruveFilter(model_of("gtcrn")), b""
        await noise_filter.start(16000)
        for index, packet in enumerate(packets(noisy)):
            await noise_filter.process_frame(FilterEnableFrame(index // 5 % 2 == 0))
            given += await noise_filter.filter(packet)
        await noise_filter.stop()
        return np.frombuffer(given, np.int16)

    given = asyncio.run(main())
    assert len(given) == len(noisy)
    np.testing.assert_array_equal(given[-1600:], noisy[-1600:])
    assert (given[:1600] != noisy[:1600]).any()


def states_of(analyzer, pcm, rate):
    async def main():
        analyzer.set_sample_rate(rate)
        states = [await analyzer.analyze_audio(packet) for packet in packets(pcm, rate // 50)]
        await analyzer.cleanup()
        return np.array([state in (VADState.SPEAKING, VADState.STOPPING) for state in states])

    return asyncio.run(main())


@pytest.mark.parametrize("rate", [16000, 48000])
def test_the_detector_agrees_with_pipecats_own(model_of, rate):
    pcm, params = case_input("silero", "int16")[0], VADParams(min_volume=0)
    theirs = states_of(SileroVADAnalyzer(params=params), pcm, 16000)
    analyzer = GruveVADAnalyzer(model_of("silero"), params=params)
    ours = states_of(analyzer, soxr.resample(pcm, 16000, rate) if rate != 16000 else pcm, rate)
    assert 0.1 < theirs.mean() < 0.95
    assert (ours == theirs).mean() > 0.9


def test_a_pipeline_hears_the_user_start(model_of):
    frames = [InputAudioRawFrame(p, 16000, 1) for p in packets(case_input("silero", "int16")[0])]
    analyzer = GruveVADAnalyzer(model_of("silero"), params=VADParams(min_volume=0))
    down, _ = asyncio.run(
        run_test(VADProcessor(vad_analyzer=analyzer), frames_to_send=[*frames, SleepFrame(0)])
    )
    assert any(isinstance(frame, VADUserStartedSpeakingFrame) for frame in down)
