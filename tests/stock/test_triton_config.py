"""A model's config.pbtxt is applied, or refuses the model by name."""

import json
import shutil
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import tritonclient.grpc as triton
from google.protobuf import descriptor_pb2, descriptor_pool
from grpc_tools import protoc
from tritonclient.grpc import model_config_pb2
from tritonclient.utils import InferenceServerException

import gruve
from pysupport.cases import case_names
from pysupport.fixtures import StartServer
from pysupport.paths import BIN, ROOT, SHARED, need_shared
from pysupport.processes import Server, wait_until
from python.support import run_command
from stock.onnx_text import Gru, assert_close, node, port, random, write_onnx
from stock.test_other_clients import run_perf_analyzer
from stock.triton import Arrays, arrays_of, as_inputs, as_outputs

REPOSITORY = SHARED / "triton-repository"
QUICK_RELOAD = ("--reload-interval", "0.01")

GRU = Gru(4, 6)
X, H = port("x", "batch", "time", 4), port("h_in", "batch", 1, 6)
PORTS = """backend: "onnxruntime" max_batch_size: 8
    input { name: "x" data_type: TYPE_FP32 dims: [-1, 4] }
    output { name: "y" data_type: TYPE_FP32 dims: [-1, 6] }
"""
STATE = 'input_name: "h_in" output_name: "h_out" data_type: TYPE_FP32 dims: [1, 6]'
CHUNKS = [random(10 + index, 1, frames, 4) for index, frames in enumerate([3, 1, 70, 2])]


def sequence_config(state: str = "", more: str = "") -> str:
    return f"{PORTS} sequence_batching {{ state {{ {STATE} {state} }} {more} }}"


def initial_state(source: str) -> str:
    return f"initial_state {{ data_type: TYPE_FP32 dims: [1, 6] {source} }}"


def control(name: str, kind: str, values: str) -> str:
    return (
        f'control_input {{ name: "{name}" control {{ kind: CONTROL_SEQUENCE_{kind} {values} }} }}'
    )


def write_gru(folder: Path, config: str | None, file: str = "1/model.onnx", gru: Gru = GRU) -> None:
    nodes = gru.nodes("x", "h_in", "y", "h_out")
    write_onnx(folder / file, [X, H], ["y", "h_out"], nodes, gru.constants)
    if config is not None:
        (folder / "config.pbtxt").write_text(config)


def connect(server: Server) -> Any:
    return triton.InferenceServerClient(server.address)


def run_sequence(client: Any, model: str, steps: list[Arrays], **options: Any) -> list[Arrays]:
    options = {"sequence_id": 7} | options
    return [
        arrays_of(
            client.infer(
                model,
                as_inputs(step),
                sequence_start=index == 0,
                sequence_end=index == len(steps) - 1,
                **options,
            )
        )
        for index, step in enumerate(steps)
    ]


def run_chunks(client: Any, model: str = "m", **options: Any) -> np.ndarray:
    replies = run_sequence(client, model, [{"x": x} for x in CHUNKS], **options)
    return np.concatenate([reply["y"] for reply in replies], 1)


def whole(gru: Gru = GRU, h: np.ndarray | None = None) -> np.ndarray:
    return gru.run(np.concatenate(CHUNKS, 1), h)[0]


@pytest.mark.parametrize("name", case_names(REPOSITORY))
def test_a_shared_case_gives_its_calls_in_both_protocols(
    start_server: StartServer, name: str
) -> None:
    folder = need_shared(REPOSITORY / name)
    about = json.loads((folder / "case.json").read_text())
    inputs, expected = (dict(np.load(folder / f"calls_{f}.npz")) for f in ("input", "expected"))
    steps = [dict(zip(inputs, each, strict=True)) for each in zip(*inputs.values(), strict=True)]

    def check(replies: list[Arrays]) -> None:
        for output, values in expected.items():
            got = np.stack([reply[output] for reply in replies])
            assert got.shape == values.shape
            np.testing.assert_allclose(got, values, about["rtol"], about["atol"])

    server = start_server(models=REPOSITORY)
    with connect(server) as client:
        for _ in range(2):
            check(run_sequence(client, name, steps))
        with pytest.raises(InferenceServerException, match=r"INVALID_ARGUMENT.*sequence_id"):
            client.infer(name, as_inputs(steps[0]))
    with gruve.Client(server.address) as native, native.open_session(name) as session:
        check([native.infer(name, steps[0]), *[session.step(step) for step in steps][1:]])


def test_a_request_is_one_call_even_if_the_file_is_not_causal(
    start_server: StartServer, tmp_path: Path
) -> None:
    # As streams, these would look ahead or remember a frame. "skip" does not run on one frame.
    mean = [node("ReduceMean", "x", "mean", axes=[1]), node("Sub", "x,mean", "z")]
    pad = [node("Pad", "x,pads", "p"), node("Slice", "p,zero,last,one", "z")]
    skip = [node("Gather", "x,one", "second", axis=1), node("Sub", "x,second", "z")]
    causal = [
        node("Transpose", "x", "c", perm=[0, 2, 1]),
        node("AveragePool", "c", "a", kernel_shape=[2], pads=[1, 0], count_include_pad=1),
        node("Transpose", "a", "z", perm=[0, 2, 1]),
    ]

    def shifted(x: np.ndarray) -> np.ndarray:
        return np.pad(x, [(0, 0), (1, 0), (0, 0)])[:, :-1]

    models: dict[str, Any] = {
        "mean": (mean, lambda x: x - x.mean(1, keepdims=True)),
        "shift": (pad, shifted),
        "skip": (skip, lambda x: x - x[:, 1:2]),
        "pool": (causal, lambda x: (x + shifted(x)) / 2),
    }
    numbers = {"pads": [0, 1, 0, 0, 0, 0], "zero": [0], "last": [-1]}
    constants = GRU.constants | {name: np.array(value) for name, value in numbers.items()}
    for name, (front, _) in models.items():
        nodes = front + GRU.nodes("z", "h_in", "y", "h_out")
        write_onnx(tmp_path / name / "1/model.onnx", [X, H], ["y", "h_out"], nodes, constants)
        (tmp_path / name / "config.pbtxt").write_text(sequence_config())
    server = start_server(models=tmp_path)
    chunks = [x for x in CHUNKS if x.shape[1] > 1]
    for name, (_, front) in models.items():
        with connect(server) as client:
            replies = run_sequence(client, name, [{"x": x} for x in chunks])
        h = None
        for x, reply in zip(chunks, replies, strict=True):
            y, h = GRU.run(front(x), h)
            assert list(reply) == ["y"]
            assert_close(reply["y"], y)

        # The command may not cut what it sends.
        np.save(tmp_path / "x.npy", chunks[1])
        files = ["--input", str(tmp_path / "x.npy"), "--output", str(tmp_path / "y.npz")]
        command = [str(BIN / "gruve"), "stream", name, "--server", server.address, "--chunk", "7"]
        subprocess.run([*command, *files], check=True)
        assert_close(np.load(tmp_path / "y.npz")["y"], GRU.run(front(chunks[1]))[0])


@pytest.mark.parametrize("axes", [("batch", "time"), ("s0", "s1"), (1, "n"), ("s0", 1)])
def test_csv_rows_are_not_streamed_as_separate_calls(
    start_server: StartServer, tmp_path: Path, axes: tuple[int | str, int | str]
) -> None:
    time_first = axes[1] == 1
    nodes = [
        node("Transpose", "x", "b", perm=[1, 0, 2] if time_first else [0, 1, 2]),
        node("ReduceMean", "b", "mean", axes=[1]),
        node("Sub", "b,mean", "z"),
        *GRU.nodes("z", "h_in", "y", "h_out"),
    ]
    inputs = [port("x", *axes, 4), port("h_in", 1 if time_first else axes[0], 1, 6)]
    write_onnx(tmp_path / "models/m/1/model.onnx", inputs, ["y", "h_out"], nodes, GRU.constants)
    state = STATE.replace("[1, 6]", "[1, 1, 6]")
    (tmp_path / "models/m/config.pbtxt").write_text(f"sequence_batching {{ state {{ {state} }} }}")
    server = start_server(models=tmp_path / "models")
    x, rows, output = CHUNKS[0], tmp_path / "x.csv", tmp_path / "y.npz"
    np.savetxt(rows, x[0], delimiter=",")

    for source in (rows, "-"):
        result = run_command(server, "stream", "m", "--input", source, stdin=rows.read_text())
        assert (result.returncode, result.stdout) == (1, "")
        assert "CSV rows cannot be streamed: use an .npy file, or gruve infer" in result.stderr
    if axes != ("s0", "s1"):
        result = run_command(server, "infer", "m", "--input", rows, "--output", output)
        assert result.returncode == 0, result.stderr
        assert_close(np.load(output)["y"], GRU.run(x - x.mean(1, keepdims=True))[0])


@pytest.mark.parametrize(
    ("dtype", "values", "false", "true"),
    [
        ("float32", "fp32_false_true: [0.5, -2]", 0.5, -2),
        ("int32", "int32_false_true: [3, 9]", 3, 9),
        ("bool", "bool_false_true: [false, true]", 0, 1),
    ],
)
def test_control_inputs_are_filled_in(
    start_server: StartServer, tmp_path: Path, dtype: str, values: str, false: float, true: float
) -> None:
    flags = ["START", "READY", "END"]
    inputs = [X, H, *(port(flag, "batch", 1, dtype=dtype) for flag in flags)]
    inputs.append(port("ID", "batch", 1, dtype="uint64"))
    nodes = GRU.nodes("x", "h_in", "y", "h_out")
    nodes += [node("Cast", name, f"{name}_f", to=1) for name in [*flags, "ID"]]
    nodes.append(node("Concat", "START_f,READY_f,END_f,ID_f", "seen", axis=1))
    write_onnx(tmp_path / "m/1/model.onnx", inputs, ["y", "h_out", "seen"], nodes, GRU.constants)
    controls = [control(flag, flag, values) for flag in flags]
    controls.append(control("ID", "CORRID", "data_type: TYPE_UINT64"))
    config = sequence_config(more=" ".join(controls)) + ' output { name: "seen" dims: 4 }'
    (tmp_path / "m/config.pbtxt").write_text(config)
    server = start_server("--state", tmp_path / ".state", models=tmp_path)
    with connect(server) as client:
        assert [each.name for each in client.get_model_metadata("m").inputs] == ["x"]
        replies = run_sequence(client, "m", [{"x": x} for x in CHUNKS], sequence_id=41)
        assert_close(np.concatenate([reply["y"] for reply in replies], 1), whole())
        middle = [false, true, false, 41]
        seen = [[true, true, false, 41], middle, middle, [false, true, true, 41]]
        assert [reply["seen"][0].tolist() for reply in replies] == seen
        with pytest.raises(InferenceServerException, match='"ID" takes a number'):
            run_chunks(client, sequence_id="text")
        with pytest.raises(InferenceServerException, match='"START" is a control_input'):
            run_sequence(client, "m", [{"x": CHUNKS[0], "START": np.ones((1, 1), dtype)}])
        client.infer("m", as_inputs({"x": CHUNKS[0]}), sequence_id=5, sequence_start=True)
    with gruve.Client(server.address) as native, pytest.raises(Exception, match='"END"'):
        native.open_session("m").step({"x": CHUNKS[0]})

    # A sequence does not start a second time on another server.
    assert server.stop() == 0
    server.restart()
    with connect(server) as client:
        reply = client.infer("m", as_inputs({"x": CHUNKS[1]}), sequence_id=5)
    assert reply.as_numpy("seen").tolist() == [[false, true, false, 5]]


def test_edits_of_the_settings_are_loaded_and_keep_stored_sessions(
    start_server: StartServer, tmp_path: Path
) -> None:
    model = tmp_path / "models/m"
    write_gru(model, None)
    server = start_server(*QUICK_RELOAD, "--state", tmp_path / "state", models=model.parent)
    with gruve.Client(server.address) as native:
        fingerprint = native.describe_model("m").fingerprint
        native.open_session("m", "old").step(CHUNKS[0])

    def replace(file: str, data: bytes) -> None:
        loads = server.log.count("loaded model")
        (model / file).parent.mkdir(exist_ok=True)
        (model / ".next").write_bytes(data)
        (model / ".next").rename(model / file)
        wait_until(lambda: server.log.count("loaded model") > loads, "a reload")

    with connect(server) as client:
        idle = "max_sequence_idle_microseconds: 90000000"
        replace("config.pbtxt", sequence_config(initial_state("zero_data: true"), idle).encode())
        assert_close(run_chunks(client), whole())
        config = client.get_model_config("m").config
        assert config.sequence_batching.max_sequence_idle_microseconds == 90_000_000

        (model / "config.pbtxt").write_text(sequence_config(initial_state('data_file: "h"')))
        server.wait_for_log("no data_file.*still serving")
        for seed in (1, 2):
            replace("initial_state/h", random(seed, 6).tobytes())
            assert_close(run_chunks(client), whole(h=random(seed, 1, 1, 6)))
        replace("model.json", b'{"columns": ["a", "b", "c", "d"]}')

    assert server.stop() == 0
    server.restart()
    with gruve.Client(server.address) as native:
        assert native.describe_model("m").fingerprint == fingerprint
        assert_close(native.attach_session("m", "old").step(CHUNKS[1])["y"], whole()[:, 3:4])
        batch = random(3, 2, 5, 4)
        expected = GRU.run(batch, np.tile(random(2, 1, 1, 6), (2, 1, 1)))[0]
        assert_close(native.infer("m", batch)["y"], expected)


def test_a_sequence_expires_after_the_idle_time(start_server: StartServer, tmp_path: Path) -> None:
    write_gru(tmp_path / "m", sequence_config(more="max_sequence_idle_microseconds: 1000"))
    server = start_server(models=tmp_path)
    with connect(server) as client, gruve.Client(server.address) as native:
        client.infer("m", as_inputs({"x": CHUNKS[0]}), sequence_id=1, sequence_start=True)
        wait_until(lambda: not list(native.list_sessions()), "the sequence to expire")


def test_the_version_policy_selects_the_versions(start_server: StartServer, tmp_path: Path) -> None:
    grus = {str(version): Gru(4, 6, seed=10 * version) for version in (1, 2, 3)}
    for version, gru in grus.items():
        write_gru(tmp_path / "m", None, f"{version}/net.onnx", gru)
    write_gru(tmp_path / "m", None, "3/model.onnx")

    def set_policy(policy: str) -> None:
        more = f'default_model_filename: "net.onnx" version_policy {{ {policy} }}'
        (tmp_path / "m/config.pbtxt").write_text(sequence_config() + more)

    set_policy("all {}")
    with connect(start_server(*QUICK_RELOAD, models=tmp_path)) as client:

        def expect(*served: str) -> None:
            wait_until(lambda: client.get_model_metadata("m").versions == list(served), "versions")
            assert [each.version for each in client.get_model_repository_index().models] == [
                *served
            ]
            assert_close(run_chunks(client), whole(grus[served[-1]]))
            for version, gru in grus.items():
                assert client.is_model_ready("m", version) == (version in served)
                if version in served:
                    assert_close(run_chunks(client, model_version=version), whole(gru))

        assert client.get_model_metadata("m").versions == ["1", "2", "3"]
        expect("1", "2", "3")
        set_policy("latest { num_versions: 2 }")
        expect("2", "3")
        set_policy("specific { versions: [1, 2] }")
        expect("1", "2")
        shutil.rmtree(tmp_path / "m/2")
        expect("1")
        assert "names version 2" in client.get_model_repository_index().models[0].reason


def test_reshape_and_the_list_of_outputs_are_applied(
    start_server: StartServer, tmp_path: Path
) -> None:
    ports = """max_batch_size: 4
        input { name: "x" data_type: TYPE_FP32 dims: [-1, 2, 2] reshape { shape: [-1, 4] } }
        output { name: "y" data_type: TYPE_FP32 dims: [-1, 3, 2] reshape { shape: [-1, 6] } }"""
    write_gru(tmp_path / "m", ports)
    listed = f'{ports} output {{ name: "h_out" }} sequence_batching {{ state {{ {STATE} }} }}'
    write_gru(tmp_path / "listed", listed)
    x = random(1, 2, 5, 4)
    y, h = GRU.run(x)
    inputs = {"x": x.reshape(2, 5, 2, 2)}
    with connect(start_server(models=tmp_path)) as client:
        reply = arrays_of(client.infer("m", as_inputs(inputs)))
        assert list(reply) == ["y"]
        assert_close(reply["y"], y.reshape(2, 5, 3, 2))
        with pytest.raises(InferenceServerException, match='"h_out" is not among the outputs'):
            client.infer("m", as_inputs(inputs), outputs=as_outputs("h_out"))
        steps = [{"x": part} for part in np.split(inputs["x"], [2], 1)]
        for name in ("m", "listed"):
            last = run_sequence(client, name, steps)[-1]
            assert_close(last["y"], y[:, 2:].reshape(2, 3, 3, 2))
        assert_close(last["h_out"], h)

        config = client.get_model_config("m").config
        assert (config.max_batch_size, list(config.output[0].dims)) == (4, [-1, 3, 2])
        assert list(client.get_model_metadata("m").inputs[0].shape) == [-1, -1, 2, 2]


def test_fields_that_only_tune_triton_are_accepted(
    start_server: StartServer, tmp_path: Path
) -> None:
    tuning = """name: "m" platform: "onnxruntime_onnx"  # control_input
        instance_group [{ count: 2, kind: KIND_GPU, gpus: [0] }]
        dynamic_batching: { preferred_batch_size: [4, 8] max_queue_delay_microseconds: 100 }
        optimization { graph { level: 1 } execution_accelerators {
          cpu_execution_accelerator: [{ name: "openvino" }] } }
        parameters { key: "intra_op_thread_count" value: { string_value: "1" } }
        model_warmup [{ name: "w" inputs { key: "x" value { zero_data: true dims: [1, 4] } } }]
        response_cache { enable: true } model_transaction_policy { decoupled: false }"""
    write_gru(tmp_path / "m", "\ufeff" + (PORTS + tuning).replace("\n", "\r\n"))
    with connect(start_server(models=tmp_path)) as client:
        assert client.get_model_config("m").config.max_batch_size == 8
        reply = client.infer("m", as_inputs({"x": CHUNKS[0]}))
        assert_close(reply.as_numpy("y"), GRU.run(CHUNKS[0])[0])


REFUSALS = {
    'platform: "ensemble" ensemble_scheduling { step { model_name: "a" } }': "ensemble_scheduling",
    'backend: "python"': 'backend "python"',
    'platform: "pytorch_libtorch"': 'platform "pytorch_libtorch"',
    'batch_input { kind: BATCH_ELEMENT_COUNT target_name: "n" }': "batch_input",
    'input { name: "x" allow_ragged_batch: true }': "allow_ragged_batch",
    "model_transaction_policy { decoupled: true }": "decoupled",
    "sequence_batching { iterative_sequence: true }": "iterative_sequence",
    "\nmax_batch_sise: 8": "max_batch_sise",
    "sequence_batching {": "line 1",
    'input { name: "audio" }': 'no "audio"',
    'output { name: "logits" }': 'no "logits"',
    'input { name: "x" data_type: TYPE_FP16 }': "TYPE_FP16",
    'input { name: "x" dims: [-1, 4] }': "[batch,time,4]",
    'input { name: "x" dims: [-1, -1, 5] reshape { shape: [-1, -1, 4] } }': "reshape",
    "version_policy { specific { versions: 5 } }": "version 5",
    'default_model_filename: "../1/model.onnx"': "outside",
    'default_model_filename: "absent.onnx"': "absent.onnx",
    sequence_config(initial_state('data_file: "../config.pbtxt"')): "outside",
    sequence_config(initial_state('data_file: "short"')): 'data_file "short"',
    sequence_config(more=control("x", "START", "fp32_false_true: [0, 1]")): "twice",
    'sequence_batching { state { input_name: "h_in" output_name: "x" } }': 'no "x"',
}


def test_a_setting_that_is_not_applied_refuses_the_model_by_name(
    start_server: StartServer, tmp_path: Path
) -> None:
    write_gru(tmp_path / "00", "")
    (tmp_path / "00/initial_state").mkdir()
    (tmp_path / "00/initial_state/short").write_bytes(bytes(20))
    for index, config in enumerate(REFUSALS):
        shutil.copytree(tmp_path / "00", tmp_path / f"m{index}")
        (tmp_path / f"m{index}/config.pbtxt").write_text(config)
    # An ensemble has no file.
    (tmp_path / "m0/1/model.onnx").unlink()
    with connect(start_server(models=tmp_path)) as client:
        states = {each.name: each for each in client.get_model_repository_index().models}
    assert states["00"].state == "READY"
    for number, words in enumerate(REFUSALS.values()):
        assert states[f"m{number}"].state == "UNAVAILABLE", words
        assert words in states[f"m{number}"].reason


def test_perf_analyzer_takes_a_sequence_model_by_its_own_name(
    start_server: StartServer, tmp_path: Path
) -> None:
    write_gru(tmp_path / "models/m", sequence_config().replace("[-1, 4]", "[2, 4]"))
    server = start_server(models=tmp_path / "models")
    printed = run_perf_analyzer(server, tmp_path / "report.csv", "-m", "m", "--streaming")
    assert "Sequence count" in printed


def test_the_schema_has_just_tritons_names(tmp_path: Path) -> None:
    compiled = tmp_path / "descriptors"
    options = [f"-I{ROOT / 'proto'}", f"--descriptor_set_out={compiled}"]
    assert protoc.main(["protoc", *options, "inference/config_file.proto"]) == 0
    pool = descriptor_pool.DescriptorPool()
    pool.Add(descriptor_pb2.FileDescriptorSet.FromString(compiled.read_bytes()).file[0])

    def outline(message: Any) -> dict[str, Any]:
        return {
            field.name: (
                field.type,
                field.is_repeated,
                field.message_type and outline(field.message_type),
                field.enum_type and {each.name: each.number for each in field.enum_type.values},
            )
            for field in message.fields
        }

    ours = pool.FindMessageTypeByName("gruve.triton.Config")
    assert outline(ours) == outline(model_config_pb2.ModelConfig.DESCRIPTOR)
