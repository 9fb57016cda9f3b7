"""The shared cases through Triton's blocking and asyncio clients."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

import numpy as np
import pytest
import tritonclient.grpc.aio as triton_aio

from pysupport.cases import Case, case_names, load_case
from pysupport.processes import Server
from stock.triton import Stream, arrays_of, as_inputs, as_outputs, check_joined, steps_of


@pytest.mark.parametrize("name", case_names())
def test_blocking_client_gets_the_expected_values(cases_client: Any, name: str) -> None:
    case = load_case(name)
    case.check(arrays_of(cases_client.infer(name, as_inputs(case.inputs))))
    if not case.time_axes:
        return
    with Stream(cases_client) as stream:
        check_joined(case, stream.exchange(steps_of(case, 1)))
        check_joined(case, stream.exchange(steps_of(case, "by name", chunk=7)))
    check_joined(case, [cases_client.infer(**step) for step in steps_of(case, 2, chunk=16)])


async def infer_and_stream(address: str, case: Case) -> None:
    async def requests() -> AsyncIterator[dict[str, Any]]:
        for step in steps_of(case, 3, chunk=3):
            yield step

    async with triton_aio.InferenceServerClient(address) as client:
        case.check(arrays_of(await client.infer(case.name, as_inputs(case.inputs))))
        if case.time_axes:
            replies = [reply async for reply in client.stream_infer(requests())]
            assert [error for _, error in replies if error] == []
            check_joined(case, [result for result, _ in replies])


@pytest.mark.parametrize("name", case_names())
def test_asyncio_client_gets_the_expected_values(cases_server: Server, name: str) -> None:
    asyncio.run(infer_and_stream(cases_server.address, load_case(name)))


def test_state_is_hidden_in_a_sequence_unless_asked_for(cases_client: Any) -> None:
    case = load_case("torch-explicit-state")
    steps = steps_of(case, 4, chunk=10)
    steps[-1]["outputs"] = as_outputs("h_out", "mask")
    results = [cases_client.infer(**step) for step in steps]
    assert [list(arrays_of(result)) for result in results] == [
        ["mask"],
        ["mask"],
        ["h_out", "mask"],
    ]
    check_joined(case, results)
    np.testing.assert_allclose(
        results[-1].as_numpy("h_out"), case.expected["h_out"], case.rtol, case.atol
    )


def test_a_client_can_carry_the_state_itself(cases_client: Any) -> None:
    case = load_case("torch-explicit-state")
    state, results = case.inputs["h_in"], []
    for frames in np.split(case.inputs["x"], 5):
        results.append(cases_client.infer(case.name, as_inputs({"x": frames, "h_in": state})))
        state = results[-1].as_numpy("h_out")
    check_joined(case, results)


def test_state_is_refused_after_the_start(cases_client: Any) -> None:
    case = load_case("torch-explicit-state")
    steps = steps_of(case, 5, chunk=13)
    with Stream(cases_client) as stream:
        first, refused = stream.exchange([steps[0], steps[0] | {"sequence_start": False}])
        (last,) = stream.exchange([steps[1]])
    assert '"h_in" is state' in refused.message()
    check_joined(case, [first, last])


def test_a_model_is_described_with_and_without_its_state(cases_client: Any) -> None:
    name = load_case("torch-explicit-state").name
    whole = cases_client.get_model_config(name).config
    assert [(each.name, each.optional) for each in whole.input] == [("x", False), ("h_in", True)]
    assert [each.name for each in whole.output] == ["mask", "h_out"]
    assert not whole.HasField("sequence_batching")

    sequence = cases_client.get_model_config(f"{name}/sequence").config
    assert [each.name for each in (*sequence.input, *sequence.output)] == ["x", "mask"]
    assert sequence.sequence_batching.max_sequence_idle_microseconds == 600_000_000
    metadata = cases_client.get_model_metadata(f"{name}/sequence")
    assert [each.name for each in (*metadata.inputs, *metadata.outputs)] == ["x", "mask"]


def test_a_model_that_does_not_stream_has_no_sequences(cases_client: Any) -> None:
    case = load_case("weights-bidirectional")
    assert not cases_client.is_model_ready(f"{case.name}/sequence")
    with pytest.raises(Exception, match="does not stream"):
        cases_client.infer(case.name, as_inputs(case.inputs), sequence_id=1, sequence_start=True)
