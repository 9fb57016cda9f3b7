"""An ONNX file and its data file, when one is finished later than the other."""

from pathlib import Path

import numpy as np
import pytest

import gruve
from pysupport.fixtures import StartServer
from pysupport.processes import wait_until
from stock.onnx_text import node, port, random, write_onnx

WEIGHTS = random(1, 64)


@pytest.mark.parametrize(("filler", "waits"), [(0, False), (7, True)])
def test_a_data_file_that_is_finished_later_is_loaded(
    start_server: StartServer, tmp_path: Path, filler: float, waits: bool
) -> None:
    weights = """initializer { name: "w" data_type: 1 dims: 64 data_location: EXTERNAL
                               external_data { key: "location" value: "data" } }"""
    nodes = [weights, node("Add", "x,w", "y")]
    write_onnx(tmp_path / "m/model.onnx", [port("x", 64)], ["y"], nodes)
    # Too little is missing for a reader to tell.
    unfinished = WEIGHTS.copy()
    unfinished[-3:] = filler
    (tmp_path / "m/data").write_bytes(unfinished.tobytes())
    server = start_server("--reload-interval", "0.01", models=tmp_path)
    with gruve.Client(server.address) as client:
        assert np.array_equal(client.infer("m", np.zeros(64))["y"], unfinished)
        with (tmp_path / "m/data").open("r+b") as data:
            data.write(WEIGHTS.tobytes())
        wait_until(lambda: np.array_equal(client.infer("m", np.zeros(64))["y"], WEIGHTS), "a load")
    server.wait_for_log(r"loaded model(.|\n)*loaded model")
    assert ("has been replaced, but not" in server.log) == waits
