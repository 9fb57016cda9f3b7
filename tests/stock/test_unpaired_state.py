"""An input that may be fed back is never taken for data, nor a side input for state."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import gruve
from pysupport.fixtures import StartServer
from pysupport.paths import SHARED, need_shared
from stock.onnx_text import Gru, assert_close, node, port, random, write_onnx

FIELD_CASES = SHARED / "field-cases"
DOUBTFUL = sorted(
    file.parent.name
    for file in FIELD_CASES.glob("*/case.json")
    if json.loads(file.read_text()).get("may_ask_for_state")
)


@pytest.mark.parametrize("name", DOUBTFUL or ["absent"])
def test_a_shared_case_asks_for_the_state_that_makes_it_right(
    start_server: StartServer, tmp_path: Path, name: str
) -> None:
    case = need_shared(FIELD_CASES / name)
    about = json.loads((case / "case.json").read_text())
    inputs, expected = (dict(np.load(case / file)) for file in ("input.npz", "expected.npz"))
    (tmp_path / "m").mkdir()
    (tmp_path / "m/model.onnx").symlink_to(case.resolve() / "model.onnx")
    server = start_server(models=tmp_path)
    with gruve.Client(server.address) as client:
        request = re.search(r'\{"state".*\}\}', client.describe_model("m").why_not_streaming)
    if request:
        (tmp_path / "m/model.json").write_text(request[0])
        server.restart()
    frames = {each: inputs.pop(each) for each in about["stream"] if each in inputs}
    with gruve.Client(server.address) as client, client.open_session("m") as session:
        session.set_state(inputs)
        outputs = session.step(frames)
    for output in about["stream"].keys() & expected.keys():
        np.testing.assert_allclose(outputs[output], expected[output], about["rtol"], about["atol"])


def write_model(
    folder: Path, gru: Gru, inputs: list[str], front: list[str], back: list[str], *more: str
) -> None:
    """`front` computes the GRU's input, "z", and `back` follows it."""
    nodes = front + gru.nodes("z", "h", "y", "g") + back
    constants = gru.constants | {"last": np.array([-1])}
    ports = [*inputs, port("h", 1, 1, gru.hidden)]
    write_onnx(folder / "model.onnx", ports, ["y", "g", *more], nodes, constants)


FRAME, FRAMES, SIDE = port("x", 1, 1, 4), port("x", 1, "time", 4), port("a", 1, 1, 4)
ADD = [node("Add", "x,a", "z")]
JOIN = [node("Concat", "x,a", "z", axis=2)]


def test_each_form_of_feedback_asks_for_state(start_server: StartServer, tmp_path: Path) -> None:
    last_frame = [node("Gather", "x,last", "b", axis=1)]
    total = [node("Identity", "x", "z")], [node("Add", "a,g", "b")]
    write_model(tmp_path / "sum", Gru(4, 6), [FRAME, SIDE], ADD, [node("Neg", "z", "b")], "b")
    write_model(tmp_path / "first", Gru(4, 6), [SIDE, FRAME], ADD, [node("Neg", "z", "b")], "b")
    write_model(tmp_path / "square", Gru(4, 4), [FRAME, SIDE], ADD, [node("Neg", "z", "b")], "b")
    write_model(tmp_path / "frame", Gru(4, 6), [FRAME, SIDE], ADD, last_frame, "b")
    write_model(tmp_path / "chunk", Gru(4, 6), [FRAMES, SIDE], ADD, last_frame, "b")
    write_model(tmp_path / "total", Gru(4, 4), [FRAMES, SIDE], *total, "b")
    write_model(tmp_path / "answer", Gru(10, 6), [FRAME, port("a", 1, 1, 6)], JOIN, [])
    with gruve.Client(start_server(models=tmp_path).address) as client:
        for folder in tmp_path.iterdir():
            assert not client.describe_model(folder.name).streams, folder.name
            with pytest.raises(Exception, match=r'model\.json.*"state".*"h": "g"'):
                client.open_session(folder.name)


def test_side_inputs_still_stream(start_server: StartServer, tmp_path: Path) -> None:
    x, a = random(1, 1, 5, 4), random(2, 1, 5, 4)
    models = {
        "echo": (Gru(8, 4), [FRAME, SIDE], JOIN, a),
        "narrow": (Gru(6, 4), [FRAME, port("a", 1, 1, 2)], JOIN, a[..., :2]),
        "speaker": (Gru(4, 4), [FRAMES, SIDE], ADD, a[:, :1]),
        "declared": (Gru(7, 3), [FRAME, port("a", 1, 1, 3)], JOIN, a[..., :3]),
    }
    for name, (gru, inputs, front, _) in models.items():
        write_model(tmp_path / name, gru, inputs, front, [])
    (tmp_path / "declared/model.json").write_text('{"state": {"h": "g"}}')
    with gruve.Client(start_server(models=tmp_path).address) as client:
        for name, (gru, _, front, side) in models.items():
            z = x + side if front is ADD else np.concatenate([x, side], 2)
            with client.open_session(name) as session:
                assert_close(session.step({"x": x, "a": side})["y"], gru.run(z)[0])
