"""Sends a case through KServe's client: kserve_infer.py ADDRESS MODEL INPUT.npz OUTPUT_FOLDER.

It is a program because KServe and tritonclient define the same protobuf names, and so cannot share
a process.
"""

import asyncio
import sys
from pathlib import Path

import numpy as np
from kserve import InferenceGRPCClient, InferInput, InferRequest


async def main(address: str, model: str, input_file: str, folder: str) -> None:
    arrays = dict(np.load(input_file))
    async with InferenceGRPCClient(address) as client:
        assert await client.is_server_live()
        assert await client.is_server_ready()
        assert await client.is_model_ready(model)
        for form in ("raw", "typed"):
            inputs = [
                InferInput(name, array.shape, "FP32", array if form == "raw" else list(array.flat))
                for name, array in arrays.items()
            ]
            response = await client.infer(InferRequest(model, inputs))
            outputs = {output.name: output.as_numpy() for output in response.outputs}
            np.savez(Path(folder) / form, **outputs)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
