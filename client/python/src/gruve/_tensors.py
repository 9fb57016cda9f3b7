"""Converts arrays to and from the protocol's tensors. Refuses values that do not fit."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gruve._errors import invalid, quoted
from gruve._messages import Fields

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


def convert_inputs(values: Inputs, model_info: Any, sample_rate: int | None = None) -> Arrays:
    """Works like `convert`, for the inputs of the model that a ModelInfo message describes."""
    samples: Arrays = {}
    if model_info.HasField("audio"):
        others = dict(values) if isinstance(values, Mapping) else {"audio": values}
        for name in others.keys() & {"audio", "mulaw", "alaw"}:
            samples[name] = _convert_samples(name, others.pop(name))
        values = others
    arrays = convert("input", values, model_info.inputs) | samples
    return arrays | rate_tensor(sample_rate)


def rate_tensor(sample_rate: int | None) -> Arrays:
    if sample_rate is None:
        return {}
    return {"sample_rate": _convert("sample_rate", [sample_rate], DTYPES[2])}


def convert(kind: str, values: Inputs, declared: Sequence[Any]) -> Arrays:
    """Converts each value to the type that its TensorInfo in `declared` has.

    Names and shapes are left for the server to check.
    """
    if not isinstance(values, Mapping):
        required = [info.name for info in declared if not info.optional and not info.is_state]
        if len(required) != 1:
            names = ", ".join(quoted(info.name) for info in declared) or "unknown"
            raise invalid(f"expected a dict of arrays by name: the model's {kind}s are {names}")
        values = {required[0]: values}
    dtypes = {info.name: DTYPES.get(info.type) for info in declared}
    return {
        name: _convert(f"{kind} {quoted(name)}", value, dtypes.get(name))
        for name, value in values.items()
    }


def encode(arrays: Arrays) -> list[Fields]:
    return [
        {"name": name, "type": TYPE_CODES[a.dtype], "dims": a.shape, "data": a.tobytes()}
        for name, a in arrays.items()
    ]


def decode_step(response: Any) -> Arrays:
    """Returns a step's outputs. If frame counts vary, each is an array of one object for each row.

    Such an object has the row's real frames. It is None until an output without a time axis has an
    answer.
    """
    outputs = decode(response.outputs)
    for name, frames in zip(outputs, response.frame_counts, strict=False):
        padded, rows = outputs[name], np.full(len(frames.counts), None)
        for row, count in enumerate(frames.counts):
            if frames.HasField("axis"):
                rows[row] = padded[row].take(np.arange(count), frames.axis)
            elif count:
                rows[row] = padded[row, ...]
        outputs[name] = rows
    return outputs


def only_row(outputs: Arrays) -> Arrays:
    """Returns the outputs of a step that has one row."""
    rows = {name: a[0] if a.dtype == object else a[0, ...] for name, a in outputs.items()}
    return {name: row for name, row in rows.items() if row is not None}


def decode(tensors: Iterable[Any]) -> Arrays:
    # The copy makes them writable.
    return {
        t.name: np.frombuffer(t.data, DTYPES[t.type]).reshape(tuple(t.dims)).copy() for t in tensors
    }
