"""The public descriptions of models and sessions, and their conversion from messages."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gruve._tensors import DTYPES

# Keyed by the protocol's SessionKind.
_KINDS = {1: "frames", 2: "windows", 3: "calls"}


@dataclass(frozen=True)
class TensorInfo:
    dtype: np.dtype[Any]
    # None for an axis of free size, or for the whole shape if the file does not give its rank.
    shape: tuple[int | None, ...] | None
    time_axis: int | None
    optional: bool
    # Whether the tensor is state. `infer` takes or returns it, but in a session the server holds
    # it, and steps do not carry it.
    is_state: bool


@dataclass(frozen=True)
class ModelInfo:
    name: str
    version: int
    # Why it failed to load, or empty.
    error: str
    inputs: dict[str, TensorInfo]
    outputs: dict[str, TensorInfo]
    # The tensors of a session's state.
    state: dict[str, TensorInfo]
    streams: bool
    why_not_streaming: str
    fingerprint: str
    precision: str
    # The names of the features, in order, if model.json has "columns".
    columns: tuple[str, ...] = ()
    # "frames", "windows" or "calls", or empty if it does not stream.
    session_kind: str = ""
    # The frames in a window, or 0 for the other kinds.
    window: int = 0
    # For each output of a step, how many input frames its first frame waits for after the first.
    delays: dict[str, int] = field(default_factory=dict)
    # For an audio model: its own sample rate, and each output's hop and delay at that rate.
    sample_rate: int | None = None
    hop_seconds: dict[str, float] = field(default_factory=dict)
    delay_seconds: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class SessionInfo:
    model: str
    id: str
    position: int
    # None if the session is not stored: the server has no store, or it closes with its stream.
    durable_position: int | None
    idle_seconds: float
    model_version: int = 0
    # As ModelInfo.session_kind. It is empty in a listing.
    kind: str = ""
    # None unless the model takes audio, and in a listing.
    sample_rate: int | None = None


def _read_tensor(info: Any) -> TensorInfo:
    shape = tuple(axis.size if axis.size >= 0 else None for axis in info.axes)
    return TensorInfo(
        dtype=DTYPES.get(info.type, np.dtype("V")),
        shape=None if info.unknown_rank else shape,
        time_axis=info.time_axis if info.HasField("time_axis") else None,
        optional=info.optional,
        is_state=info.is_state,
    )


def read_model(info: Any) -> ModelInfo:
    return ModelInfo(
        name=info.name,
        version=info.version,
        error=info.error,
        inputs={tensor.name: _read_tensor(tensor) for tensor in info.inputs},
        outputs={tensor.name: _read_tensor(tensor) for tensor in info.outputs},
        state={tensor.name: _read_tensor(tensor) for tensor in info.state},
        streams=info.streams,
        why_not_streaming=info.why_not_streaming,
        fingerprint=info.fingerprint,
        precision=info.precision,
        columns=tuple(info.columns),
        session_kind=_KINDS.get(info.session.kind, ""),
        window=info.session.window,
        delays={timing.name: timing.delay for timing in info.session.outputs},
        sample_rate=info.audio.sample_rate or None,
        hop_seconds={timing.name: timing.hop_seconds for timing in info.audio.outputs},
        delay_seconds={timing.name: timing.delay_seconds for timing in info.audio.outputs},
    )


def read_session(info: Any) -> SessionInfo:
    durable = info.durable_position if info.HasField("durable_position") else None
    return SessionInfo(
        info.model,
        info.id,
        info.position,
        durable,
        info.idle_seconds,
        info.model_version,
        _KINDS.get(info.kind, ""),
        info.sample_rate or None,
    )
