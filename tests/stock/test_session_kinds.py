"""Each kind of session, through the Python client, the command and Triton's protocol."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton

import gruve
from gruve._messages import METHODS, path_of
from pysupport.cases import case_names
from pysupport.paths import SHARED, need_shared
from python.support import refused, run_command
from stock.long_streams import WIDTH
from stock.onnx_text import Gru, assert_close, node, port, random, write_onnx
from stock.session_kinds import KINDS, WINDOW, save_kinds
from stock.triton import as_inputs

FIELD_CASES = SHARED / "field-cases"
X = random(1, 1, 22, WIDTH)


@pytest.fixture
def server(start_server, tmp_path):
    return start_server(models=save_kinds(tmp_path / "models"))


@pytest.fixture
def native(server):
    with gruve.Client(server.address) as client:
        yield client


def check_joined(name, x, parts):
    assert_close(np.concatenate(parts, KINDS[name].axis), KINDS[name].answer(x))


def test_a_model_and_a_session_show_their_kind(native, server):
    described = {name: native.describe_model(name) for name in KINDS}
    assert [each.session_kind for each in described.values()] == ["frames", "windows", "calls"]
    assert [each.delays for each in described.values()] == [{"y": 2}, {"y": WINDOW - 1}, {}]
    info = native.open_session("windows", "a").describe()
    assert (info.kind, info.model_version) == ("windows", 1)
    assert (
        "windows" in run_command(server, "sessions", "show", "windows", "a").stdout.split("Kind")[1]
    )
    assert "delay 2  1 out for 2 in" in run_command(server, "inspect", "delayed").stdout


@pytest.mark.parametrize("name", ["delayed", "windows"])
def test_rows_of_one_message_give_their_own_numbers_of_frames(native, name):
    group = native.open_sessions(name, 4)
    streams = [random(row, 1, 12 + row, WIDTH) for row in range(4)]
    parts = [[] for _ in group]
    for row in range(1, 4):
        parts[row].append(group[row].step(streams[row][:, :row])["y"])
    counts = set()
    for at in range(0, 12, 3):
        rows = group.step(
            np.stack([x[:, row + at : row + at + 3] for row, x in enumerate(streams)])
        )["y"]
        counts.add(len({y.shape for y in rows}))
        for row, y in enumerate(rows):
            parts[row].append(y)
    assert max(counts) > 1
    for x, own, last in zip(streams, parts, group.finish()["y"], strict=True):
        check_joined(name, x, [*own, last])


@pytest.mark.parametrize("name", KINDS)
def test_a_finished_session_takes_another_sequence(native, name):
    session = native.open_session(name)
    for x in (X, X[:, ::-1]):
        parts = [session.step(x[:, at : at + 2])["y"] for at in range(0, 22, 2)]
        check_joined(name, x, [*parts, *session.finish().values()])
    assert session.position == (24 if name == "calls" else 46)


def test_asyncio_finishes_too(server):
    async def run():
        async with gruve.AsyncClient(server.address) as client:
            session = await client.attach_or_open_session("delayed", "a")
            return [(await session.step(X))["y"], (await session.finish())["y"]]

    check_joined("delayed", X, asyncio.run(run()))


@pytest.mark.parametrize("name", KINDS)
def test_a_step_of_the_wrong_shape_leaves_its_session_as_it_was(native, name):
    session = native.open_session(name)
    parts = []
    for at in range(0, 22, 2):
        with refused("INVALID_ARGUMENT", '"x"'):
            session.step(X[:, :2, :3])
        parts.append(session.step(X[:, at : at + 2])["y"])
    check_joined(name, X, [*parts, *session.finish().values()])


def test_a_client_that_reads_no_counts_is_refused_and_a_finish_can_be_repeated(server):
    def call(method, **fields):
        request, response = METHODS[method]
        stub = channel.unary_unary(path_of(method), request.SerializeToString, response.FromString)
        return stub(request(model="delayed", **fields))

    with grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel:
        row = {"ids": ["a"], "generations": call("OpenSessions", ids=["a"]).generations}
        inputs = [{"name": "x", "type": 1, "dims": (1, *X.shape), "data": X.tobytes()}]
        with pytest.raises(grpc.RpcError, match="accepts_frame_counts"):
            call("Step", **row, positions=[0], inputs=inputs)
        row["accepts_frame_counts"] = True
        assert list(call("Step", **row, positions=[0], inputs=inputs).frame_counts[0].counts) == [
            10
        ]
        first, again = (call("Step", **row, positions=[22], finish=True) for _ in range(2))
        assert first == again
        assert (list(first.positions), list(first.frame_counts[0].counts)) == ([23], [1])
        one_frame = [{**inputs[0], "dims": (1, 1, 1, WIDTH), "data": X[:, :1].tobytes()}]
        other = call("Step", **row, positions=[22], inputs=one_frame)
        assert "took other input" in other.errors[0].message


@pytest.mark.parametrize("name", KINDS)
def test_a_triton_sequence_gets_its_last_frames_at_its_end(server, name):
    with triton.InferenceServerClient(server.address) as client:
        steps = [
            client.infer(
                name,
                as_inputs({"x": X[:, at : at + 2]}),
                sequence_id=1,
                sequence_start=at == 0,
                sequence_end=at == 20,
            )
            for at in range(0, 22, 2)
        ]
    check_joined(name, X, [step.as_numpy("y") for step in steps])


def test_infer_takes_a_batch_of_windows(native):
    windows = np.concatenate([X[:, at : at + WINDOW] for at in range(18)])
    assert_close(native.infer("windows", windows)["y"], KINDS["windows"].answer(X)[:, 0])


def test_the_command_finishes_a_named_session_only_when_asked(server, native, tmp_path):
    def stream(x, *options):
        np.save(tmp_path / "x.npy", x)
        files = ["--input", tmp_path / "x.npy", "--output", tmp_path / "y.npy"]
        result = run_command(server, "stream", "delayed", *files, "--session", "a", *options)
        assert result.returncode == 0, result.stderr
        return np.load(tmp_path / "y.npy")

    check_joined("delayed", X, [stream(X[:, :9]), stream(X[:, 9:], "--finish", "--chunk", "4")])
    assert not native.list_sessions()


def test_rows_on_stdin_are_all_answered_by_the_end(server):
    rows = "".join(",".join(map(str, frame)) + "\n" for frame in X[0])
    printed = run_command(server, "stream", "delayed", stdin=rows).stdout.splitlines()
    check_joined("delayed", X, [np.loadtxt(printed, delimiter=",")[None]])


def test_callers_that_race_to_attach_or_open_get_one_session(native):
    with ThreadPoolExecutor(8) as pool:
        sessions = list(pool.map(lambda _: native.attach_or_open_session("delayed", "a"), range(8)))
    assert len({session._session.generation for session in sessions}) == 1
    sessions[0].step(X)
    assert native.attach_or_open_session("delayed", "a").position == 22
    sessions[0].close()
    assert native.attach_or_open_session("delayed", "a").position == 0
    with refused("NOT_FOUND", '"absent"'):
        native.attach_or_open_session("absent", "a")


@pytest.mark.parametrize("length", ["time", WINDOW])
def test_a_forecast_feeds_answers_back_and_leaves_the_session(start_server, tmp_path, length):
    gru = Gru(WIDTH, WIDTH)
    nodes = gru.nodes("x", "", "y", "unused")[:-1]
    write_onnx(tmp_path / "m.onnx", [port("x", 1, length, WIDTH)], ["y"], nodes, gru.constants)
    x = X[:, :8]
    for _ in range(6):
        x = np.concatenate([x, gru.run(x if length == "time" else x[:, -WINDOW:])[0][:, -1:]], 1)
    server = start_server("--state", tmp_path / "state", models=tmp_path / "m.onnx")
    with gruve.Client(server.address) as client:
        session = client.open_session("m")
        session.step(X[:, :7])
        before = session.get_state()
        # The server loses the step, so the client has to replay it first.
        server.restart()
        assert_close(session.forecast(X[:, 7:8], 6)["y"][:, 0, -1], x[0, 8:])
        np.testing.assert_equal(session.get_state(), before)
        assert session.describe().position == 7
        with refused("INVALID_ARGUMENT", "NaN"):
            session.forecast(X[:, 7:8] * np.nan, 1)
        with refused("INVALID_ARGUMENT", "expected 1 to 65536"):
            session.forecast(X[:, 7:8], 0)


def test_a_forecast_that_cannot_be_made_says_why(native):
    with refused("FAILED_PRECONDITION", "stride"):
        native.open_session("delayed").forecast(X[:, :1], 3)
    with refused("INVALID_ARGUMENT", 'cannot feed input "x"'):
        native.open_session("windows").forecast(X[:, :1], 3)


def has_session_files(name):
    return (
        any((FIELD_CASES / name / file).exists() for file in ("calls_input.npz", "long_input.npz"))
        or name == "absent"
        or "delayed" in (FIELD_CASES / name / "case.json").read_text()
    )


@pytest.mark.parametrize("name", filter(has_session_files, case_names(FIELD_CASES)))
def test_the_command_streams_a_field_case(start_server, tmp_path, name):
    case = need_shared(FIELD_CASES / name)
    about = json.loads((case / "case.json").read_text())
    prefix = "calls_" if "calls" in about else "long_" if "window" in about else ""
    (tmp_path / "models").mkdir()
    (tmp_path / "models" / name).symlink_to(case.resolve())
    server = start_server(models=tmp_path / "models")
    files = ["--input", case / f"{prefix}input.npz", "--output", tmp_path / "out.npz"]
    for chunk in ("1", "7", "1000"):
        result = run_command(server, "stream", name, *files, "--chunk", chunk)
        assert result.returncode == 0, result.stderr
        got = np.load(tmp_path / "out.npz")
        for output, expected in np.load(case / f"{prefix}expected.npz").items():
            np.testing.assert_allclose(
                got[output], expected, about["rtol"], about["atol"], strict=True
            )


def test_rows_of_one_message_take_their_own_branches(start_server, tmp_path):
    case = need_shared(FIELD_CASES / "rate-switch")
    server = start_server(models=case / "model.onnx")
    first = {name: calls[0] for name, calls in np.load(case / "calls_input.npz").items()}
    rows = [first, first | {"sr": first["sr"] // 2}]
    with gruve.Client(server.address) as client:
        together = client.open_sessions("model", 2).step(
            {name: np.stack([row[name] for row in rows]) for name in first}
        )
        for name, got in together.items():
            assert not np.allclose(got[0], got[1])
            np.testing.assert_allclose(
                got, [client.infer("model", row)[name] for row in rows], atol=1e-6
            )


def test_constants_fix_the_input_that_picks_a_branch(start_server, tmp_path):
    case = need_shared(FIELD_CASES / "real-silero")
    calls, expected = (np.load(case / f"calls_{part}.npz") for part in ("input", "expected"))
    settings = {"fixed": {"sr": int(calls["sr"][0])}, "fraction": {"sr": 0.5}, "typo": {"rate": 1}}
    for name, constants in settings.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "model.onnx").symlink_to((case / "model.onnx").resolve())
        (tmp_path / name / "model.json").write_text(json.dumps({"constants": constants}))
    with gruve.Client(start_server(models=tmp_path).address) as client:
        session = client.open_session("fixed")
        answers = [session.step(block)["output"] for block in calls["input"]]
        np.testing.assert_allclose(answers, expected["output"], atol=1e-4)
        assert "int64 cannot hold" in client.describe_model("fraction").error
        assert '"rate": it is not an input' in client.describe_model("typo").error


def test_an_imported_session_with_free_axes_finishes_at_once(start_server, tmp_path):
    kernel = random(2, 1, 1, 3, 1)
    inputs = [port("x", "batch", 1, "time", "bins")]
    write_onnx(
        tmp_path / "m/model.onnx",
        inputs,
        ["y"],
        [node("Conv", "x,K", "y", pads=[1, 0, 1, 0])],
        {"K": kernel},
    )
    (tmp_path / "m/model.json").write_text('{"time_axis": {"x": 2}}')
    x = random(3, 2, 1, 6, 5)
    with gruve.Client(start_server(models=tmp_path).address) as client:
        with client.open_session("m", "a") as session:
            session.step(x)
            record, state = session.export(), session.get_state()
        client.import_sessions([record])
        for restored in (client.attach_session("m", "a"), client.open_session("m", state=state)):
            last = np.einsum("bctf,t->bcf", x[:, :, -2:], kernel.ravel()[:2])
            assert_close(restored.finish()["y"], last[:, :, None])


def test_windows_keep_their_timestamps_after_a_finish(server, native):
    session = native.open_session("windows", "a")
    session.step(X)
    session.finish()
    rows = "time,a,b,c,d\n" + "".join(f"09:{minute:02},1,2,3,4\n" for minute in range(7))
    result = run_command(
        server,
        "stream",
        "windows",
        "--session",
        "a",
        "--columns",
        "a,b,c,d",
        "--chunk",
        "7",
        stdin=rows,
    )
    assert [line[:5] for line in result.stdout.splitlines()] == ["09:04", "09:05", "09:06"]


def test_a_forecast_that_the_command_refuses_takes_no_step(server, native):
    result = run_command(
        server, "stream", "windows", "--session", "a", "--forecast", "2", stdin="1,2,3,4\n" * 9
    )
    assert "cannot feed" in result.stderr
    assert native.attach_session("windows", "a").position == 0
