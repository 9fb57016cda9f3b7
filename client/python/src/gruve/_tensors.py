"""Converts arrays to and from the protocol's tensors. Refuses values that do not fit."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gruve._errors import invalid, quoted

if TYPE_CHECKING:
    from gruve._info import ModelInfo

Array = NDArray[Any]
Arrays = dict[str, Array]
State = Mapping[str, ArrayLike]
# Arrays by name, or a model's only input.
Inputs = Mapping[str, ArrayLike] | ArrayLike

_FLOAT32: np.dtype[Any] = np.dtype("<f4")
_INT16: np.dtype[Any] = np.dtype("<i2")
DTYPES: dict[int, np.dtype[Any]] = {
    1: _FLOAT32,
    2: np.dtype("<i8"),
    3: np.dtype("<i4"),
    4: np.dtype("?"),
    5: np.dtype("<f8"),
    6: np.dtype("<f2"),
    8: _INT16,
    9: np.dtype("u1"),
}
TYPE_CODES = {dtype: code for code, dtype in DTYPES.items()}
_SAMPLE_INPUTS = ("audio", "mulaw", "alaw")


def _as_array(what: str, value: Any) -> Array:
    if type(value) is np.ndarray:
        return value
    if np.ma.is_masked(value):
        raise invalid(f"{what} has masked elements: fill them first")
    if hasattr(value, "detach") and hasattr(value, "cpu"):  # A tensor of PyTorch's.
        value = value.detach().cpu()
        if str(value.dtype).endswith("bfloat16"):  # NumPy lacks it.
            value = value.float()
    try:
        return np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise invalid(f"{what} is not an array of numbers: {error}") from None


def _convert(what: str, value: Any, dtype: np.dtype[Any] | None) -> Array:
    array = _as_array(what, value)
    if dtype is None:
        dtype = DTYPES[2] if array.dtype.kind in "iu" else _FLOAT32
    if array.dtype == dtype:
        return array
    if not np.can_cast(array.dtype, np.longdouble):
        raise invalid(f"{what} has type {array.dtype}, expected numbers of type {dtype}")
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
        # Allow rounding to a float, but not overflow or a changed integer.
        lost = np.isinf(converted) & ~np.isinf(array) if dtype.kind == "f" else converted != array
    if lost.any():
        raise invalid(f"{what} holds {np.extract(lost, array)[0]}, which does not fit {dtype}")
    return converted


def _convert_samples(name: str, value: Any) -> Array:
    """Integers keep their type, since it tells the server their scale."""
    what = f"input {quoted(name)}"
    if isinstance(value, bytes | bytearray):
        if name == "audio" and len(value) % 2:
            raise invalid(f"{what} has {len(value)} bytes, expected two for each 16-bit sample")
        value = np.frombuffer(value, _INT16 if name == "audio" else np.uint8)
    array = _as_array(what, value)
    if name != "audio":
        array = _convert(what, array, DTYPES[9])
    elif array.dtype.kind == "f" or array.dtype.name == "int16":
        array = _convert(what, array, _FLOAT32 if array.dtype.kind == "f" else _INT16)
    else:
        raise invalid(f"{what} has type {array.dtype}, expected floats from -1 to 1, or int16")
    return array


def rate_tensor(sample_rate: int | None) -> Arrays:
    if sample_rate is None:
        return {}
    return {"sample_rate": _convert("sample_rate", [sample_rate], DTYPES[2])}


def convert_weights(values: State) -> Arrays:
    return _convert_all("weight", values, {})


def _convert_all(kind: str, values: Inputs, dtypes: Mapping[str, np.dtype[Any]]) -> Arrays:
    if not isinstance(values, Mapping):
        names = ", ".join(map(quoted, dtypes)) or "unknown"
        raise invalid(f"expected a dict of arrays by name: the model's {kind}s are {names}")
    return {
        name: _convert(f"{kind} {quoted(name)}", value, dtypes.get(name))
        for name, value in values.items()
    }


class Converter:
    """Gives values the types that a model declares. Names and shapes are left for it to check."""

    def __init__(self, info: "ModelInfo | None" = None) -> None:
        inputs, state = (info.inputs, info.state) if info else ({}, {})
        self._inputs = {name: tensor.dtype for name, tensor in inputs.items()}
        self._state = {name: tensor.dtype for name, tensor in state.items()}
        self._samples = _SAMPLE_INPUTS if info and info.sample_rate else ()
        required = [name for name, t in inputs.items() if not t.optional and not t.is_state]
        only = required[0] if len(required) == 1 else None
        self._only_input = "audio" if self._samples else only

    def inputs(self, values: Inputs, sample_rate: int | None = None) -> Arrays:
        if self._only_input is not None and not isinstance(values, dict | Mapping):
            values = {self._only_input: values}
        if isinstance(values, dict) and sample_rate is None and self._have_types(values):
            return values
        samples: Arrays = {}
        if isinstance(values, Mapping):
            samples = {n: _convert_samples(n, values[n]) for n in self._samples if n in values}
            values = {name: value for name, value in values.items() if name not in samples}
        return _convert_all("input", values, self._inputs) | samples | rate_tensor(sample_rate)

    def state(self, values: State | None, sample_rate: int | None = None) -> Arrays:
        arrays = {} if values is None else _convert_all("state", values, self._state)
        return arrays | rate_tensor(sample_rate)

    def _have_types(self, values: Mapping[str, Any]) -> bool:
        """Returns whether nothing needs converting, as in most steps."""
        for name, value in values.items():
            if type(value) is not np.ndarray:
                return False
            is_pcm = name == "audio" and self._samples and value.dtype == _INT16
            if not is_pcm and (name not in self._inputs or value.dtype != self._inputs[name]):
                return False
        return True


def encode(arrays: Arrays) -> list[dict[str, Any]]:
    return [
        {"name": name, "type": TYPE_CODES[a.dtype], "dims": a.shape, "data": a.tobytes()}
        for name, a in arrays.items()
    ]


def split_frames(padded: Array, axis: int | None, counts: Iterable[int]) -> Array:
    """Returns an object for each row of a step's output, which has the row's real frames.

    It is None until an output without a time axis has an answer.
    """
    rows = np.full(len(padded), None)
    before = (slice(None),) * (axis or 0)
    for row, count in enumerate(counts):
        if axis is not None:
            rows[row] = padded[row][(*before, slice(count))].copy()
        elif count:
            rows[row] = padded[row, ...].copy()
    return rows


def decode_step(response: Any) -> Arrays:
    """Returns a step's outputs. If frame counts vary, each is what `split_frames` gives."""
    outputs = decode(response.outputs)
    for name, frames in zip(outputs, response.frame_counts, strict=False):
        axis = frames.axis if frames.HasField("axis") else None
        outputs[name] = split_frames(outputs[name], axis, frames.counts)
    return outputs


def decode_rows(response: Any, count: int) -> list[Arrays]:
    """Returns each row's own outputs, which do not keep the memory of the others."""
    rows: list[Arrays] = [{} for _ in range(count)]
    for name, array in decode_step(response).items():
        for row, outputs in enumerate(rows):
            value = array[row] if array.dtype == object else array[row, ...].copy()
            if value is not None:
                outputs[name] = value
    return rows


def decode(tensors: Iterable[Any]) -> Arrays:
    # The copy makes them writable.
    return {
        t.name: np.frombuffer(t.data, DTYPES[t.type]).reshape(tuple(t.dims)).copy() for t in tensors
    }
