"""The messages themselves: their fields, and what is wrong or unsupported in them."""

from collections.abc import Callable, Iterator
from typing import Any

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
from google.protobuf import descriptor_pb2, descriptor_pool
from grpc_tools import protoc
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException

from pysupport.cases import Case, load_case
from pysupport.paths import ROOT
from pysupport.processes import Server
from stock.triton import arrays_of, as_inputs


def describe_field(field: Any) -> tuple[Any, ...]:
    kind = field.message_type or field.enum_type
    oneof = field.containing_oneof
    # Triton's ModelConfig has alternatives to sequence_batching, and gruve's has none.
    in_oneof = oneof is not None and oneof.name != "scheduling_choice"
    return field.number, field.type, field.is_repeated, kind and kind.full_name, in_oneof


def test_every_name_and_number_is_tritons(tmp_path: Any) -> None:
    compiled = tmp_path / "descriptors"
    options = [f"-I{ROOT / 'proto'}", f"--descriptor_set_out={compiled}"]
    assert protoc.main(["protoc", *options, "inference/inference.proto"]) == 0
    pool = descriptor_pool.DescriptorPool()
    pool.Add(descriptor_pb2.FileDescriptorSet.FromString(compiled.read_bytes()).file[0])
    ours = pool.FindFileByName("inference/inference.proto")
    theirs = service_pb2.DESCRIPTOR.pool

    messages = [each for each in ours.message_types_by_name.values() if each.name != "Refused"]
    for message in messages:
        messages += message.nested_types
        fields = theirs.FindMessageTypeByName(message.full_name).fields_by_name
        for field in message.fields:
            assert describe_field(field) == describe_field(fields[field.name]), field.full_name
    assert len(messages) > 30
    for enum in ours.enum_types_by_name.values():
        values = theirs.FindEnumTypeByName(enum.full_name).values_by_name
        assert all(value.number == values[value.name].number for value in enum.values)

    service = ours.services_by_name["GRPCInferenceService"]
    methods = theirs.FindServiceByName(service.full_name).methods_by_name
    assert set(service.methods_by_name) == set(methods)
    for method in service.methods:
        other = methods[method.name]
        assert method.client_streaming == other.client_streaming
        assert method.server_streaming == other.server_streaming
        if method.input_type.name != "Refused":
            assert method.input_type.full_name == other.input_type.full_name
            assert method.output_type.full_name == other.output_type.full_name


@pytest.fixture
def stub(digits_server: Server) -> Iterator[Any]:
    with grpc.insecure_channel(digits_server.address) as channel:
        yield service_pb2_grpc.GRPCInferenceServiceStub(channel)


def typed_request(case: Case) -> Any:
    fields = {"float32": "fp32_contents", "int64": "int64_contents", "int32": "int_contents"}
    request = service_pb2.ModelInferRequest(model_name=case.name)
    for name, array in case.inputs.items():
        request.inputs.add(
            name=name,
            datatype=triton.np_to_triton_dtype(array.dtype),
            shape=array.shape,
            contents={fields[array.dtype.name]: array.ravel().tolist()},
        )
    return request


@pytest.mark.parametrize("name", ["op-ragged", "torch-text-classifier"])
def test_typed_integers_and_floats_are_read(cases_server: Server, name: str) -> None:
    case = load_case(name)
    with grpc.insecure_channel(cases_server.address) as channel:
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        case.check(arrays_of(triton.InferResult(stub.ModelInfer(typed_request(case)))))


def test_hints_are_tolerated_and_the_id_is_echoed(client: Any, image: Case) -> None:
    result = client.infer(
        "digits", as_inputs(image.inputs), "1", request_id="r-7", priority=2, timeout=10**7
    )
    image.check(arrays_of(result))
    response = result.get_response()
    assert (response.model_name, response.model_version, response.id) == ("digits", "1", "r-7")


def merged(**fields: Any) -> Callable[[Any], None]:
    return lambda request: request.MergeFrom(service_pb2.ModelInferRequest(**fields))


def in_input(**fields: Any) -> Callable[[Any], None]:
    part = service_pb2.ModelInferRequest.InferInputTensor(**fields)
    return lambda request: request.inputs[0].MergeFrom(part)


def parameter(name: str, **value: Any) -> dict[str, Any]:
    return {"parameters": {name: service_pb2.InferParameter(**value)}}


OUTPUT = {"name": "probabilities"}
INVALID, UNSUPPORTED = grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.UNIMPLEMENTED
FAULTS = [
    (merged(model_name="absent"), grpc.StatusCode.NOT_FOUND, '"absent"'),
    (merged(model_version="2"), grpc.StatusCode.NOT_FOUND, "version 2"),
    (merged(model_version="latest"), INVALID, '"latest"'),
    (merged(id="x" * 5000), INVALID, "5000 bytes"),
    (merged(raw_input_contents=[bytes(256)]), INVALID, "raw_input_contents too"),
    (merged(raw_input_contents=[b"", b""]), INVALID, "1 inputs and 2 raw"),
    (merged(outputs=[{"name": "logits"}]), INVALID, 'no output "logits"'),
    (merged(outputs=[OUTPUT, OUTPUT]), INVALID, "twice"),
    (merged(**parameter("sequence_ID", int64_param=1)), UNSUPPORTED, '"sequence_ID"'),
    (merged(**parameter("sequence_id", double_param=1)), INVALID, '"sequence_id"'),
    (merged(**parameter("sequence_start", string_param="true")), INVALID, "bool"),
    (merged(**parameter("sequence_end", bool_param=True)), INVALID, "sequence_id is missing"),
    (
        merged(outputs=[OUTPUT | parameter("classification", int64_param=3)]),
        UNSUPPORTED,
        '"classification"',
    ),
    (in_input(**parameter("shared_memory_region", string_param="r")), UNSUPPORTED, "shared memory"),
    (in_input(name="image"), INVALID, 'no input "image"'),
    (in_input(datatype="FP16"), INVALID, '"FP16"'),
    (in_input(shape=[2]), INVALID, "64 elements in fp32_contents, expected 128"),
    (in_input(shape=[-1]), INVALID, "-1"),
    (in_input(contents={"fp64_contents": [1]}), INVALID, "other than fp32_contents"),
]


@pytest.mark.parametrize(("spoil", "code", "words"), FAULTS, ids=[each[2] for each in FAULTS])
def test_a_fault_is_refused_by_name(
    stub: Any, image: Case, spoil: Callable[[Any], None], code: Any, words: str
) -> None:
    request = typed_request(image)
    spoil(request)
    with pytest.raises(grpc.RpcError) as refusal:
        stub.ModelInfer(request)
    assert refusal.value.code() == code
    assert words in refusal.value.details()

    refused, answered = stub.ModelStreamInfer(iter([request, typed_request(image)]))
    assert words in refused.error_message
    image.check(arrays_of(triton.InferResult(answered.infer_response)))


def test_absent_extensions_are_refused_by_name(client: Any) -> None:
    with pytest.raises(InferenceServerException, match=r"UNIMPLEMENTED.*shared memory"):
        client.register_system_shared_memory("region", "/key", 64)
    with pytest.raises(InferenceServerException, match=r"UNIMPLEMENTED.*TraceSetting"):
        client.get_trace_settings()


def test_raw_bytes_must_fill_the_shape(client: Any) -> None:
    inputs = as_inputs({"pixels": np.zeros((1, 7, 8), np.float32)})
    inputs[0].set_shape([1, 8, 8])
    with pytest.raises(InferenceServerException, match=r'INVALID_ARGUMENT.*"pixels".*224'):
        client.infer("digits", inputs)
