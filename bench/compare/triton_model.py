"""The benchmark's GRU for Triton's Python back end, which runs each batch in ONNX Runtime.

It keeps the states itself. Triton's implicit state would cost two more tensors a request.
"""

from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import triton_python_backend_utils as triton


class TritonPythonModel:
    def initialize(self, arguments: dict[str, str]) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        model = Path(arguments["model_repository"]) / arguments["model_version"] / "gru.onnx"
        self.session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        self.zeros = np.zeros(self.session.get_inputs()[1].shape[-1], np.float32)
        self.states: dict[int, Any] = {}

    def execute(self, requests: list[Any]) -> list[Any]:
        ids = [request.correlation_id() for request in requests]
        x = np.stack([request.inputs()[0].as_numpy() for request in requests], axis=1)
        h0 = np.stack([self.states.get(sequence, self.zeros) for sequence in ids])
        (hn,) = self.session.run(["hn"], {"x": x, "h0": h0[None]})
        responses = []
        for request, sequence, state in zip(requests, ids, hn[0], strict=True):
            self.states[sequence] = state
            if request.flags() & triton.TRITONSERVER_REQUEST_FLAG_SEQUENCE_END:
                del self.states[sequence]
            responses.append(triton.InferenceResponse([triton.Tensor("y", state[None])]))
        return responses
