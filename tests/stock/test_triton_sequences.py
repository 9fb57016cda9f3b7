"""What Triton promises of sequences and streams."""

import asyncio
import itertools
import queue
import signal
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import tritonclient.grpc as triton
import tritonclient.grpc.aio as triton_aio
from tritonclient.utils import InferenceServerException

from pysupport.cases import Case
from pysupport.fixtures import StartServer
from pysupport.processes import TIMEOUT_SECONDS, Redis, Server
from stock.triton import Stream, arrays_of, as_inputs, as_outputs, check_joined, one_image, steps_of


def assert_not_started(client: Any, step: dict[str, Any]) -> None:
    with pytest.raises(InferenceServerException, match=r"INVALID_ARGUMENT.*sequence_start"):
        client.infer(**step)


def test_a_sequence_lasts_from_its_start_to_its_end(client: Any, image: Case) -> None:
    steps = steps_of(image, 10)
    assert_not_started(client, steps[1])
    check_joined(image, [client.infer(**step) for step in steps])
    assert_not_started(client, steps[1])


def test_a_repeated_start_restarts(client: Any, image: Case) -> None:
    steps = steps_of(image, 11)
    check_joined(image, [client.infer(**step) for step in steps[:3] + steps][3:])


def test_a_failed_request_leaves_the_sequence_as_it_was(client: Any, image: Case) -> None:
    steps = steps_of(image, 12, chunk=4)
    results = [client.infer(**steps[0])]
    wrong = {"inputs": as_inputs({"pixels": np.zeros((1, 1, 9), np.float32)})}
    for ends in (False, True):
        with pytest.raises(InferenceServerException, match=r"\[1,1,9\]"):
            client.infer(**steps[1] | wrong | {"sequence_end": ends})
    check_joined(image, [*results, client.infer(**steps[1])])


def test_a_request_without_frames_can_end_a_sequence(client: Any, image: Case) -> None:
    steps = steps_of(image, 13)
    client.infer(**steps[0])
    empty = {"inputs": as_inputs({"pixels": np.zeros((1, 0, 8), np.float32)})}
    assert arrays_of(client.infer(**steps[-1] | empty)) == {}
    assert_not_started(client, steps[1])


def test_state_that_is_asked_for_counts_against_the_limit_on_replies(
    start_server: StartServer, tmp_path: Path
) -> None:
    random = np.random.default_rng(1)
    weights: dict[str, Any] = {
        f"weight_{side}_l{layer}": random.random((96, 1 if (side, layer) == ("ih", 0) else 32), "f")
        for layer in range(8)
        for side in ("ih", "hh")
    }
    np.savez(tmp_path / "deep.npz", **weights)
    server = start_server("--max-queued-mib", 1, models=tmp_path)
    with triton.InferenceServerClient(server.address) as client:

        def step(frames: int, output: str, start: bool = False) -> Any:
            inputs = as_inputs({"x": np.ones((frames, 2048, 1), np.float32)})
            outputs = as_outputs(output)
            return client.infer(
                "deep", inputs, outputs=outputs, sequence_id=1, sequence_start=start
            )

        # The state takes 2 MiB, and a frame's output an eighth of that.
        step(1, "y", start=True)
        for frames in (0, 1):
            with pytest.raises(InferenceServerException, match="RESOURCE_EXHAUSTED"):
                step(frames, "hn")
        assert step(1, "y").as_numpy("y").shape == (1, 2048, 32)


def test_a_sequence_moves_whole_while_its_server_waits_to_stop(
    start_server: StartServer, redis: Redis, image: Case
) -> None:
    flags = ("--state", redis.url, "--checkpoint-interval", "3600", "--drain-delay", "1000")
    leaving, staying = start_server(*flags), start_server(*flags)
    before, during, after = steps_of(image, 1, chunk=3)
    with triton.InferenceServerClient(leaving.address) as client:
        results = [client.infer(**before)]
        leaving.signal(signal.SIGTERM)
        leaving.wait_for_log("shutting down")
        results.append(client.infer(**during))
    with triton.InferenceServerClient(staying.address) as client:
        check_joined(image, [*results, client.infer(**after)])


def test_the_sequence_name_is_the_same_model(client: Any, image: Case) -> None:
    first, last = steps_of(image, 14, chunk=4)
    results = [client.infer(**first | {"model_name": "digits/sequence"}), client.infer(**last)]
    check_joined(image, results)
    with pytest.raises(InferenceServerException, match="needs a sequence_id"):
        client.infer("digits/sequence", as_inputs(image.inputs))


def test_an_id_can_be_used_again_without_waiting(client: Any, digits: Case) -> None:
    images = [one_image(digits, index) for index in range(40)]
    with Stream(client) as stream:
        results = stream.exchange([step for each in images for step in steps_of(each, 15, 2)])
    for index, each in enumerate(images):
        check_joined(each, results[4 * index : 4 * index + 4])


def test_replies_keep_the_order_of_requests(client: Any, digits: Case, image: Case) -> None:
    # The first is long enough to leave the worker, and the errors need no computing at all.
    long = as_inputs({"pixels": np.tile(digits.inputs["pixels"], (1, 16, 1))})
    requests: list[dict[str, Any]] = [{"model_name": "digits", "inputs": long}]
    for step in steps_of(image, 16):
        requests += [step, {"model_name": "absent", "inputs": []}]
    with Stream(client) as stream:
        replies = stream.exchange(
            [request | {"request_id": str(index)} for index, request in enumerate(requests)]
        )
    answered = [replies[0], *replies[1::2]]
    assert [int(reply.get_response().id) for reply in answered] == [0, *range(1, 17, 2)]
    assert all('no model "absent"' in reply.message() for reply in replies[2::2])
    assert replies[0].get_response().parameters["triton_final_response"].bool_param
    check_joined(image, replies[1::2])


def test_unary_steps_that_overlap_run_in_order(start_server: StartServer, digits: Case) -> None:
    with triton.InferenceServerClient(start_server("--threads", "4").address) as client:
        assert client.is_server_ready()  # Calls that wait for a connection leave in any order.
        for index in range(40):
            image = one_image(digits, index)
            replies: list[queue.Queue[Any]] = []
            for step in steps_of(image, 1):
                replies.append(queue.Queue())
                client.async_infer(
                    callback=lambda result, error, to=replies[-1]: to.put(error or result), **step
                )
            check_joined(image, [reply.get(timeout=TIMEOUT_SECONDS) for reply in replies])


def test_a_header_makes_an_error_end_the_stream(client: Any, image: Case) -> None:
    steps = steps_of(image, 17)
    with Stream(client, {"triton_grpc_error": "true"}) as stream:
        answer, error = stream.exchange([steps[0], steps[1] | {"sequence_id": 18}])
    assert answer.as_numpy("probabilities").shape == (1, 1, 10)
    assert error.status() == "StatusCode.INVALID_ARGUMENT"


async def stream_at_once(server: Server, steps: list[dict[str, Any]]) -> list[Any]:
    """The server is paused until all have been written, so that it finds them waiting."""

    async def requests() -> AsyncIterator[dict[str, Any]]:
        server.signal(signal.SIGSTOP)
        for step in steps:
            yield step
        server.signal(signal.SIGCONT)

    async with triton_aio.InferenceServerClient(server.address) as client:
        assert await client.is_server_ready()
        return [error or result async for result, error in client.stream_infer(requests())]


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_non_finite_input_stays_in_its_own_sequence(
    start_server: StartServer, digits: Case, poison: float
) -> None:
    images = [one_image(digits, index) for index in range(24)]
    for spoilt in images[1::2]:
        spoilt.inputs["pixels"] = spoilt.inputs["pixels"].copy()
        spoilt.inputs["pixels"][0, 2] = poison
    sequences = [steps_of(each, 1 + index) for index, each in enumerate(images)]

    server = start_server()
    steps = list(itertools.chain(*zip(*sequences, strict=True)))
    results = asyncio.run(asyncio.wait_for(stream_at_once(server, steps), TIMEOUT_SECONDS))
    with triton.InferenceServerClient(server.address) as client:
        statistics = client.get_inference_statistics("digits").model_stats[0]
        again = [client.infer(**step) for step in steps_of(images[0], 2)]

    # Clean and spoilt steps alternate, so these batches held both.
    assert statistics.inference_count > statistics.execution_count > 0
    for index, each in enumerate(images):
        own = results[index :: len(images)]
        if index % 2 == 0:
            check_joined(each, own)
            continue
        got = np.concatenate([result.as_numpy("probabilities") for result in own], 1)
        expected = each.expected["probabilities"]
        np.testing.assert_allclose(got[:, :2], expected[:, :2], each.rtol, each.atol)
        assert np.isnan(got[:, 2:]).all()
    check_joined(images[0], again)
