"""A noise filter and a voice detector for Pipecat, on models that gruve runs.

Each takes a gruve.Model, which any number of calls can share:

    gtcrn = gruve.load("voice/gtcrn")                     # in this process
    gtcrn = gruve.Client("127.0.0.1:8001").model("gtcrn")  # or on a server

    TransportParams(audio_in_enabled=True, audio_in_filter=GruveFilter(gtcrn))
    VADProcessor(vad_analyzer=GruveVADAnalyzer(silero))
"""

import asyncio
import threading

from pipecat.audio.filters.base_audio_filter import BaseAudioFilter
from pipecat.audio.vad.vad_analyzer import VADAnalyzer, VADParams
from pipecat.frames.frames import FilterControlFrame, FilterEnableFrame

import gruve


class GruveFilter(BaseAudioFilter):
    """Passes a call's audio through a model that gives audio, such as GTCRN."""

    def __init__(self, model: gruve.Model) -> None:
        self._model = model
        self._session: gruve.Session | None = None
        self._enabled = True
        # A step goes on in its thread even if Pipecat cancels it, and then stops the filter.
        self._lock = threading.Lock()

    async def start(self, sample_rate: int) -> None:
        self._session = await asyncio.to_thread(self._model.open_session, sample_rate=sample_rate)

    async def stop(self) -> None:
        await asyncio.to_thread(self._close_session)

    async def process_frame(self, frame: FilterControlFrame) -> None:
        if isinstance(frame, FilterEnableFrame):
            self._enabled = frame.enable

    async def filter(self, audio: bytes) -> bytes:
        return await asyncio.to_thread(self._filter, audio)

    def _filter(self, audio: bytes) -> bytes:
        with self._lock:
            if self._session and self._enabled:
                return self._session.step(audio)["audio"].tobytes()
            if not self._session or self._session.position == 0:
                return audio
            # The samples that the model still holds come before those that now go around it.
            held = self._session.finish()["audio"].tobytes()
            self._session.reset()
            return held + audio

    def _close_session(self) -> None:
        with self._lock:
            if self._session:
                self._session.close()
                self._session = None


class GruveVADAnalyzer(VADAnalyzer):
    """Detects speech with a model whose one output is its probability, such as Silero VAD.

    Pipecat calls it on a thread of its own.
    """

    def __init__(
        self, model: gruve.Model, *, sample_rate: int | None = None, params: VADParams | None = None
    ) -> None:
        super().__init__(sample_rate=sample_rate, params=params)
        self._model = model
        ((self._output, self._hop_seconds),) = model.describe().hop_seconds.items()
        self._session: gruve.Session | None = None
        self._session_rate = 0
        self._confidence = 0.0

    def num_frames_required(self) -> int:
        return round(self._hop_seconds * int(self.sample_rate))

    def voice_confidence(self, buffer: bytes) -> float:
        if not self._session or self._session_rate != self.sample_rate:
            self._close_session()
            self._session = self._model.open_session(sample_rate=self.sample_rate)
            self._session_rate = self.sample_rate
        blocks = self._session.step(buffer)[self._output]
        # Resampling delays a block a little, so a step can end without one.
        if len(blocks):
            self._confidence = blocks[-1].item()
        return self._confidence

    async def cleanup(self) -> None:
        # On the analyzer's own thread, it comes after any step that is under way.
        if self._session:
            await asyncio.wrap_future(self._executor.submit(self._close_session))
        await super().cleanup()

    def _close_session(self) -> None:
        if self._session:
            self._session.close()
            self._session = None
