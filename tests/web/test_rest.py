"""KServe's REST protocol, through stock clients."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException

import gruve
from pysupport.cases import CASES, case_names, load_case
from pysupport.paths import DIGITS
from pysupport.processes import clean_environment
from stock.long_streams import WIDTH, StreamModel
from stock.onnx_text import node, port, random, write_onnx
from stock.triton import as_inputs, check_joined, one_image, steps_of
from web.support import ask, curl, infer_body, outputs_in, raw_socket, reply_on

INFER = "/v2/models/digits/infer"
FRAME = {"name": "pixels", "datatype": "FP32", "shape": [1, 1, 8], "data": [0] * 8}


def over_http(inputs, binary):
    """Takes the inputs that the gRPC client has made."""
    converted = []
    for each in inputs:
        dtype = tritonclient.utils.triton_to_np_dtype(each.datatype())
        array = np.frombuffer(each._get_content(), dtype).reshape(each.shape())
        given = triton.InferInput(each.name(), list(each.shape()), each.datatype())
        converted.append(given.set_data_from_numpy(array, binary_data=binary))
    return converted


@pytest.fixture
def client(digits_server):
    with triton.InferenceServerClient(digits_server.web_address) as connected:
        yield connected


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("name", case_names())
def test_tritons_client_gets_the_expected_values(cases_server, name, binary):
    case = load_case(name)
    with triton.InferenceServerClient(cases_server.web_address) as client:
        outputs = [triton.InferRequestedOutput(each, binary_data=binary) for each in case.expected]
        result = client.infer(name, over_http(as_inputs(case.inputs), binary), outputs=outputs)
        case.check({each: result.as_numpy(each) for each in case.expected})
        if not case.time_axes:
            return
        timed = [each for each in outputs if each.name() in case.time_axes]
        steps = steps_of(case, 11 if binary else "in json", chunk=7)
        results = [
            client.infer(**step | {"inputs": over_http(step["inputs"], binary), "outputs": timed})
            for step in steps
        ]
        check_joined(case, results)


@pytest.mark.parametrize("name", case_names())
def test_curl_gets_the_expected_values_from_nested_lists(cases_server, name):
    case = load_case(name)
    body = json.dumps(infer_body(case.inputs, nested=True)).encode()
    url = f"http://{cases_server.web_address}/v2/models/{name}/infer"
    case.check(outputs_in(json.loads(curl("--data-binary", "@-", url, stdin=body))))


def test_kserves_client_gets_the_expected_values(cases_server, tmp_path):
    command = [sys.executable, Path(__file__).with_name("kserve_rest.py")]
    command += [f"http://{cases_server.web_address}", tmp_path, *(CASES / n for n in case_names())]
    subprocess.run(command, env=clean_environment(), check=True)
    for name in case_names():
        for form in ("json", "binary"):
            load_case(name).check(np.load(tmp_path / f"{name}-{form}.npz"))


def test_descriptions_are_those_of_grpc(client, digits_server):
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("digits") and client.is_model_ready("digits", "1")
    assert not client.is_model_ready("digits", "2") and not client.is_model_ready("absent")
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    with tritonclient.grpc.InferenceServerClient(digits_server.address) as other:
        for name in ("digits", "digits/sequence"):
            ours, theirs = client.get_model_metadata(name), other.get_model_metadata(name)
            assert [(i["name"], i["datatype"], i["shape"]) for i in ours["inputs"]] == [
                (i.name, i.datatype, list(i.shape)) for i in theirs.inputs
            ]
    assert client.get_model_config("digits")["input"][0]["dims"] == [-1, -1, 8]
    assert "sequence_batching" in client.get_model_config("digits/sequence")


def test_the_repository_calls_and_statistics(start_server):
    server = start_server(web=True)
    with triton.InferenceServerClient(server.web_address) as client:
        ask(server, INFER, {"inputs": [FRAME]})
        for name in ("", "digits"):
            (statistics,) = client.get_inference_statistics(name)["model_stats"]
            assert statistics["inference_stats"]["success"]["count"] == 1
        client.unload_model("digits")
        assert [each["state"] for each in client.get_model_repository_index()] == ["UNAVAILABLE"]
        assert ask(server, "/v2/repository/index", {"ready": True}).json() == []
        client.load_model("digits")
        assert client.is_model_ready("digits")
        with pytest.raises(InferenceServerException, match='"config" is not supported'):
            client.load_model("digits", config="{}")
        with pytest.raises(InferenceServerException, match="no shared memory"):
            client.get_system_shared_memory_status()


def test_a_sequence_is_a_session_that_grpc_can_continue(digits_server, digits):
    case, pixels = one_image(digits, 3), digits.inputs["pixels"][3:4]
    start = infer_body({"pixels": pixels[:, :5]}, sequence_id="shared", sequence_start=True)
    first = outputs_in(ask(digits_server, INFER, start).json())["probabilities"]
    with gruve.Client(digits_server.address) as client:
        session = client.attach_session("digits", "shared")
        second = session.step(pixels[:, 5:])["probabilities"]
        session.close()
    case.check({"probabilities": np.concatenate([first, second], 1)})


def test_steps_that_overlap_on_two_connections_do_not_run_in_just_any_order(
    start_server, redis, tmp_path
):
    server = start_server(
        "--state", redis.url, models=StreamModel().save(tmp_path / "m.onnx"), web=True
    )
    frame = {"x": random(1, 1, 1, WIDTH)}
    start = infer_body(frame, sequence_id=1, sequence_start=True)
    assert ask(server, "/v2/models/m/infer", start).status == 200
    body = json.dumps(infer_body(frame, sequence_id=1))
    request = f"POST /v2/models/m/infer HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    redis.signal(signal.SIGSTOP)
    with raw_socket(server) as one, raw_socket(server) as two:
        one.sendall(request.encode())
        two.sendall(request.encode())
        ask(server, "/v2")  # The one worker has then read both.
        redis.signal(signal.SIGCONT)
        taken, refused = sorted(map(reply_on, (one, two)), key=lambda reply: reply.status)
    assert taken.status == 200
    refused.check_error(409, "overlapped on different connections")


def test_values_that_json_lacks_are_not_misread(start_server, tmp_path):
    write_onnx(tmp_path / "m.onnx", [port("x", 3), port("d", 3)], ["y"], [node("Div", "x,d", "y")])
    arrays = {"x": np.array([1, -1, 0], np.float32), "d": np.zeros(3, np.float32)}
    reply = ask(start_server(models=tmp_path, web=True), "/v2/models/m/infer", infer_body(arrays))
    assert reply.json()["outputs"][0]["data"] == [np.inf, -np.inf, None]


def one_input(**changes):
    return json.dumps({"inputs": [FRAME | changes]}).encode()


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "malformed"),
        (one_input()[:-1], "unexpected end of input"),
        (one_input() + b"x", "malformed"),
        (b"\xff\xfe{}", "malformed"),
        (b"[]", "expected an object"),
        (b"{}", '"inputs" is missing'),
        (b'{"instances": []}', 'the key "instances"'),
        (b'{"inputs": [], "inputs": []}', "twice"),
        (b'{"inputs": ' + b"[" * 100_000, "nested more than 16"),
        (b'{"inputs": [{"data": ' + b"[" * 100_000, "nested more than 8"),
        (b'{"inputs": [' + b"0," * 100_000, "more than 65536 values"),
        (one_input(data=[float("nan")] * 8), "malformed"),
        (one_input(data=[0] * 7), "7 elements, expected 8"),
        (one_input(data=[[0] * 5, [0] * 3]), "differ in length"),
        (one_input(data=[0, [0] * 7]), "differ in length or depth"),
        (one_input(data=[[0] * 7, 0]), "differ in length or depth"),
        (one_input(data=[[0] * 2] * 8, shape=[1, 2, 8]), "nested as [8,2]"),
        (one_input(data=["0"] * 8), "holds string"),
        (one_input(data=[None] * 8), "holds null"),
        (one_input(data=[True] * 8), "true or false"),
        (one_input(data=[1e39] * 8), "holds 1e+39"),
        (one_input(data=[0.5] * 8, datatype="INT32"), "holds 0.5"),
        (one_input(shape=[1, 2, 4]), "has shape [1,2,4]"),
        (one_input(shape=[1, -1, 8]), "whole numbers"),
        (one_input(datatype="FP16"), '"FP16"'),
        (one_input(name="<b>"), '"<b>"'),
        (one_input(parameters={"binary_data_size": 32}), "both"),
        ({"inputs": [FRAME], "parameters": {"sequence_ID": 1}}, '"sequence_ID"'),
        ({"inputs": [FRAME], "outputs": [{"name": "scores"}]}, 'no output "scores"'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_body_names_its_cause(digits_server, body, cause):
    ask(digits_server, INFER, body).check_error(400, cause)


def test_binary_data_must_fit_its_sizes(digits_server):
    head = json.dumps({"inputs": [FRAME | {"parameters": {"binary_data_size": 32}}]})
    head = head.replace('"data": [0, 0, 0, 0, 0, 0, 0, 0], ', "").encode()
    for count, length, cause in [
        (31, len(head), "up to the 31 bytes"),
        (33, len(head), "1 bytes after"),
        (32, 9999, "at most the body's"),
        (32, 0, "raw bytes"),
    ]:
        headers = {"Inference-Header-Content-Length": length}
        ask(digits_server, INFER, head + bytes(count), headers).check_error(400, cause)


def test_a_wrong_url_names_its_cause(digits_server):
    ask(digits_server, "/v2/models/vad/infer", {"inputs": []}).check_error(404, '"vad"')
    ask(digits_server, "/v3").check_error(404, "/openapi.yaml")
    ask(digits_server, INFER).check_error(405, "takes POST")
    ask(digits_server, "/v2/models/%ff").check_error(400, "not printable UTF-8")
    ask(digits_server, "/v2/models/%f").check_error(400, "hexadecimal")
    ask(digits_server, "/v2?token=x").check_error(400, 'parameter "token"')


def test_schemathesis_finds_no_server_error(start_server, tmp_path):
    server = start_server(models=DIGITS / "models", web=True)
    url = f"http://{server.web_address}"
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{url}/openapi.yaml"]
    command += ["--url", url, "--seed", "1", "--max-examples", "25", "--workers", "1"]
    checks = "not_a_server_error,content_type_conformance,response_schema_conformance"
    # Unloading the model would leave the other operations nothing to run.
    command += ["--checks", checks, "--exclude-operation-id", "unloadModel"]
    result = subprocess.run(
        command, cwd=tmp_path, env=clean_environment(), capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout[-5000:] + result.stderr
    assert ask(server, "/v2/health/ready").json() == {"ready": True}
