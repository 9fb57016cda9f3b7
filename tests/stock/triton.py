"""Short ways to say things to tritonclient.grpc."""

import queue
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import tritonclient.grpc as triton
from numpy.typing import NDArray
from tritonclient.utils import np_to_triton_dtype

from pysupport.cases import Case
from pysupport.processes import TIMEOUT_SECONDS

Arrays = dict[str, NDArray[Any]]


def as_inputs(arrays: Mapping[str, NDArray[Any]]) -> list[Any]:
    return [
        triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(
            array
        )
        for name, array in arrays.items()
    ]


def as_outputs(*names: str) -> list[Any]:
    return [triton.InferRequestedOutput(name) for name in names]


def arrays_of(result: Any) -> Arrays:
    return {output.name: result.as_numpy(output.name) for output in result.get_response().outputs}


def one_image(digits: Case, index: int) -> Case:
    inputs = {"pixels": digits.inputs["pixels"][index : index + 1]}
    expected = {"probabilities": digits.expected["probabilities"][index : index + 1]}
    return Case(digits.name, inputs, expected, digits.time_axes, digits.atol, digits.rtol)


def steps_of(case: Case, sequence_id: int | str, chunk: int = 1) -> list[dict[str, Any]]:
    """The arguments of each request of a sequence. Inputs without a time axis are its state."""
    timed = {name: axis for name, axis in case.time_axes.items() if name in case.inputs}
    frames = max(case.inputs[name].shape[axis] for name, axis in timed.items())
    steps = []
    for first in range(0, frames, chunk):
        part = range(first, min(first + chunk, frames))
        arrays = dict(case.inputs) if first == 0 else {}
        arrays |= {name: case.inputs[name].take(part, axis) for name, axis in timed.items()}
        steps.append(
            {
                "model_name": case.name,
                "inputs": as_inputs(arrays),
                "sequence_id": sequence_id,
                "sequence_start": first == 0,
                "sequence_end": part.stop == frames,
            }
        )
    return steps


def check_joined(case: Case, results: Sequence[Any]) -> None:
    """The replies of a sequence, joined in time, must be the case's expected outputs."""
    joined = {
        name: np.concatenate([result.as_numpy(name) for result in results], axis)
        for name, axis in case.time_axes.items()
        if name in case.expected
    }
    case.check(joined, streamed=True)


class Stream:
    """A client's stream, whose replies can be waited for. An error is given, not raised."""

    def __init__(self, client: Any, headers: Mapping[str, str] | None = None) -> None:
        self._client = client
        self._replies: queue.Queue[Any] = queue.Queue()
        client.start_stream(
            lambda result, error: self._replies.put(error or result), headers=headers
        )

    def exchange(
        self, requests: Sequence[Mapping[str, Any]], timeout: float = TIMEOUT_SECONDS
    ) -> list[Any]:
        """Sends them all without waiting, and then takes a reply for each."""
        for request in requests:
            self._client.async_stream_infer(**request)
        return [self._replies.get(timeout=timeout) for _ in requests]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.stop_stream(cancel_requests=True)
