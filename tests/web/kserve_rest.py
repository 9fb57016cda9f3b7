"""Sends cases through KServe's REST client: kserve_rest.py URL OUTPUT_FOLDER CASE_FOLDER...

It is a program because KServe and tritonclient cannot share a process.
"""

import asyncio
import sys
from pathlib import Path

import numpy as np
from kserve import InferenceRESTClient, InferInput, InferRequest, RESTConfig
from kserve.utils.numpy_codec import from_np_dtype


async def main(url, folder, *cases):
    client = InferenceRESTClient(RESTConfig(protocol="v2"))
    assert await client.is_server_live(url)
    assert await client.is_server_ready(url)
    for case in map(Path, cases):
        assert await client.is_model_ready(url, case.name)
        for form in ("json", "binary"):
            inputs = []
            for name, array in np.load(case / "input.npz").items():
                inputs.append(InferInput(name, list(array.shape), from_np_dtype(array.dtype)))
                inputs[-1].set_data_from_numpy(array, binary_data=form == "binary")
            parameters = {"binary_data_output": form == "binary"}
            request = InferRequest(case.name, inputs, parameters=parameters)
            response = await client.infer(url, request, model_name=case.name)
            outputs = {output.name: output.as_numpy() for output in response.outputs}
            np.savez(Path(folder) / f"{case.name}-{form}", **outputs)
    await client.close()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
