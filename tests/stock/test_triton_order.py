"""A step gives the right answer or an error, whatever became of the steps before it."""

import contextlib
import queue
import signal
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
from tritonclient.grpc import service_pb2
from tritonclient.utils import InferenceServerException

from pysupport.fixtures import StartServer
from pysupport.processes import TIMEOUT_SECONDS, Redis, Server, wait_until
from stock.onnx_text import Gru, assert_close, port, random, write_onnx
from stock.triton import Stream, as_inputs

WIDTH, HIDDEN = 128, 128
GRU = Gru(WIDTH, HIDDEN)
for weights in ("W", "R"):
    GRU.constants[weights] /= 10  # Larger weights would make it chaotic.

SERVICE = "/inference.GRPCInferenceService"

Request = dict[str, Any]


@pytest.fixture(scope="module")
def models(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("models")
    inputs = [port("x", "batch", "time", WIDTH)]
    write_onnx(folder / "gru.onnx", inputs, ["y"], GRU.nodes("x", "", "y", "h"), GRU.constants)
    return folder


class Steps:
    """A sequence of random steps with these numbers of frames, and NumPy's answers to them."""

    def __init__(self, frames: Sequence[int], seed: int = 10, sequence_id: int = 1) -> None:
        x = random(seed, 1, sum(frames), WIDTH)
        cuts = np.cumsum(frames)[:-1]
        self.expected = np.split(GRU.run(x)[0], cuts, axis=1)
        self.requests: list[Request] = [
            {
                "model_name": "gru",
                "inputs": as_inputs({"x": part}),
                "sequence_id": sequence_id,
                "sequence_start": index == 0,
            }
            for index, part in enumerate(np.split(x, cuts, axis=1))
        ]

    def check(self, replies: Sequence[Any], first: int = 0) -> None:
        for index, reply in enumerate(replies, first):
            assert not is_error(reply), f"step {index}: {reply}"
            assert_close(reply.as_numpy("y"), self.expected[index])

    def check_until_error(self, replies: Sequence[Any]) -> int:
        """The replies must be right up to an error, and then all be errors. Counts the right."""
        answered = sum(not is_error(reply) for reply in replies)
        self.check(replies[:answered])
        return answered


def is_error(reply: Any) -> bool:
    return isinstance(reply, InferenceServerException)


@contextlib.contextmanager
def connect(address: str) -> Iterator[Any]:
    with triton.InferenceServerClient(address) as client:
        assert client.is_server_ready()
        yield client


def begin(client: Any, requests: Sequence[Request]) -> list[queue.Queue[Any]]:
    """Begins a unary call for each, without waiting."""
    calls: list[queue.Queue[Any]] = [queue.Queue() for _ in requests]
    for request, call in zip(requests, calls, strict=True):
        client.async_infer(
            callback=lambda result, error, to=call: to.put(error or result), **request
        )
    return calls


def replies_to(calls: Sequence[queue.Queue[Any]]) -> list[Any]:
    return [call.get(timeout=TIMEOUT_SECONDS) for call in calls]


class Overlapping:
    """Like a Stream, but by unary calls."""

    def __init__(self, client: Any) -> None:
        self._client = client

    def exchange(self, requests: Sequence[Request]) -> list[Any]:
        return replies_to(begin(self._client, requests))


@contextlib.contextmanager
def open_route(address: str, route: str) -> Iterator[Stream | Overlapping]:
    with connect(address) as client:
        if route == "unary":
            yield Overlapping(client)
        else:
            with Stream(client) as stream:
                yield stream


both_routes = pytest.mark.parametrize("route", ["stream", "unary"])


@contextlib.contextmanager
def paused(server: Server) -> Iterator[None]:
    server.signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.signal(signal.SIGCONT)


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("frames", [[900, 1] * 12, [64, 64, 1] * 84], ids=["900 frames", "32 KiB"])
def test_a_short_step_does_not_overtake_a_long_one(
    start_server: StartServer, models: Path, threads: int, frames: list[int]
) -> None:
    server = start_server("--threads", threads, models=models)
    steps = Steps(frames)
    for pause in (contextlib.nullcontext, paused) * 2:
        # Flow control cuts the long requests into pieces, most of all on a new connection.
        with connect(server.address) as client:
            with pause(server):
                calls = begin(client, steps.requests)
            steps.check(replies_to(calls))


@pytest.mark.parametrize("count", [399, 2000])
def test_steps_keep_their_order_when_many_calls_are_waiting(
    start_server: StartServer, models: Path, count: int
) -> None:
    server = start_server("--threads", 4, models=models)
    steps = Steps([1] * count)
    with connect(server.address) as client:
        for _ in range(4000 // count):
            with paused(server):
                calls = begin(client, steps.requests)
            steps.check(replies_to(calls))


def test_sequences_and_whole_requests_share_a_connection(
    start_server: StartServer, models: Path
) -> None:
    server = start_server("--threads", 4, models=models)
    sequences = [Steps([600, 1, 70, 2] * 2, 20 + index, 1 + index) for index in range(4)]
    whole = {"model_name": "gru", "inputs": sequences[0].requests[0]["inputs"]}
    turns = zip(*(steps.requests for steps in sequences), strict=True)
    with open_route(server.address, "unary") as calls:
        replies = calls.exchange([request for turn in turns for request in (*turn, whole)])
    for index, steps in enumerate(sequences):
        steps.check(replies[index::5])
    for reply in replies[4::5]:
        sequences[0].check([reply])


def test_steps_that_waited_for_the_connection_do_not_run_shuffled(
    start_server: StartServer, models: Path
) -> None:
    server = start_server(models=models)
    for attempt in range(30):
        steps = Steps([1, 1, 1], sequence_id=1 + attempt)
        with triton.InferenceServerClient(server.address) as client:
            with paused(server):
                calls = begin(client, steps.requests)
            steps.check_until_error(replies_to(calls))
            steps.check(replies_to(begin(client, steps.requests)))


def test_different_sequences_may_wait_for_the_connection_together(
    start_server: StartServer, models: Path
) -> None:
    server = start_server(models=models)
    sequences = [Steps([1], 30 + index, 1 + index) for index in range(20)]
    with triton.InferenceServerClient(server.address) as client:
        with paused(server):
            calls = begin(client, [steps.requests[0] for steps in sequences])
        for steps, reply in zip(sequences, replies_to(calls), strict=True):
            steps.check([reply])


def serialized(request: Request) -> bytes:
    """What tritonclient would send for the first input of this request."""
    (x,) = request["inputs"]
    message = service_pb2.ModelInferRequest(
        model_name="gru", inputs=[x._get_tensor()], raw_input_contents=[x._get_content()]
    )
    if "sequence_id" in request:
        message.parameters["sequence_id"].int64_param = request["sequence_id"]
        message.parameters["sequence_start"].bool_param = request["sequence_start"]
    return bytes(message.SerializeToString())


SMALL_QUEUE = ("--max-queued-mib", 4)


@contextlib.contextmanager
def crowded(server: Server) -> Iterator[None]:
    """Leaves 1.4 MiB of SMALL_QUEUE free, by not reading two long replies."""
    with grpc.insecure_channel(server.address, [("grpc.http2.bdp_probe", 0)]) as channel:
        calls = []
        for frames in (3000, 2300):
            whole = {"inputs": as_inputs({"x": np.zeros((1, frames, WIDTH), np.float32)})}
            calls.append(channel.unary_stream(f"{SERVICE}/ModelInfer")(serialized(whole)))
            calls[-1].initial_metadata()
        yield


def send_until_answered(calls: Stream | Overlapping, request: Request) -> Any:
    replies: list[Any] = []

    def is_answered() -> bool:
        replies.extend(calls.exchange([request]))
        return not is_error(replies[-1])

    wait_until(is_answered, "the step to be taken")
    return replies[-1]


def assert_behind_refusal(replies: Sequence[Any]) -> None:
    for reply in replies:
        assert is_error(reply), "a step ran without the one before it"
        assert 'an earlier request of sequence "1" failed' in reply.message()


@both_routes
@pytest.mark.parametrize("frames", [3000, 1700], ids=["no room for it", "none for its reply"])
def test_steps_fail_until_one_refused_for_load_is_sent_again(
    start_server: StartServer, models: Path, route: str, frames: int
) -> None:
    server = start_server(*SMALL_QUEUE, models=models)
    steps, other = Steps([2, frames, 1, 1]), Steps([1, 1], seed=11, sequence_id=2)
    with open_route(server.address, route) as calls:
        with crowded(server):
            start, refused, *behind = calls.exchange(steps.requests)
        steps.check([start])
        assert refused.message().endswith("try again")
        assert_behind_refusal(behind)
        assert_behind_refusal(calls.exchange(steps.requests[2:3]))
        other.check(calls.exchange(other.requests))

        again = send_until_answered(calls, steps.requests[1])
        steps.check([again, *calls.exchange(steps.requests[2:])], first=1)


@both_routes
def test_a_new_start_lifts_a_refusal(start_server: StartServer, models: Path, route: str) -> None:
    server = start_server(*SMALL_QUEUE, models=models)
    steps, afresh = Steps([2, 3000, 1]), Steps([1, 1], seed=11)
    with open_route(server.address, route) as calls, crowded(server):
        replies = calls.exchange(steps.requests + afresh.requests)
    assert steps.check_until_error(replies[:3]) == 1
    afresh.check(replies[3:])


@both_routes
@pytest.mark.parametrize("fault", ["load", "shape", "version", "parameter"])
def test_a_refused_start_does_not_leave_the_earlier_sequence_to_go_on(
    start_server: StartServer, models: Path, route: str, fault: str
) -> None:
    server = start_server(*SMALL_QUEUE, models=models)
    earlier, steps = Steps([5], seed=11), Steps([3000 if fault == "load" else 1, 1])
    faults: dict[str, Request] = {
        "load": {},
        "shape": {"inputs": as_inputs({"x": random(0, 1, 1, 3)})},
        "version": {"model_version": "2"},
        "parameter": {"parameters": {"unknown": 1}},
    }
    start, step = steps.requests
    with open_route(server.address, route) as calls:
        earlier.check(calls.exchange(earlier.requests))
        with crowded(server):
            assert is_error(*calls.exchange([start | faults[fault]]))
        assert_behind_refusal(calls.exchange([step]))
        steps.check([send_until_answered(calls, start), *calls.exchange([step])])


@both_routes
def test_steps_on_their_way_behind_a_malformed_one_fail(
    start_server: StartServer, models: Path, route: str
) -> None:
    server = start_server(models=models)
    steps = Steps([1, 1, 1, 1])
    steps.requests[1]["inputs"] = as_inputs({"x": random(0, 1, 1, 3)})
    with open_route(server.address, route) as calls:
        assert steps.check_until_error(calls.exchange(steps.requests)) == 1


def test_a_step_on_its_way_does_not_pass_for_the_refused_one(
    start_server: StartServer, models: Path, redis: Redis
) -> None:
    server = start_server("--state", redis.url, "--durable-steps", models=models)
    start, silence = Steps([1, 1]).requests
    with open_route(server.address, "stream") as stream:
        stream.exchange([start])
        redis.kill()
        refused, *behind = stream.exchange([silence] * 5)
    assert "state store" in refused.message()
    assert_behind_refusal(behind)


def test_calls_past_the_limit_on_calls_leave_no_gap(
    start_server: StartServer, models: Path
) -> None:
    server = start_server("--max-streams", 8, "--threads", 2, models=models)
    steps = Steps([600, 1, 1] * 20)
    with open_route(server.address, "unary") as calls:
        replies: list[Any] = []
        rounds = 0
        while len(replies) < len(steps.requests):
            replies += calls.exchange(steps.requests[len(replies) :])
            del replies[steps.check_until_error(replies) :]
            rounds += 1
            assert rounds < 100
    assert rounds > 1


@both_routes
@pytest.mark.parametrize("refused", [0, 1], ids=["start", "step"])
def test_steps_fail_until_one_refused_for_the_store_is_sent_again(
    start_server: StartServer, models: Path, redis: Redis, route: str, refused: int
) -> None:
    server = start_server("--state", redis.url, "--durable-steps", models=models)
    earlier, steps = Steps([5], seed=11), Steps([1, 1, 1, 1])
    with open_route(server.address, route) as calls:
        earlier.check(calls.exchange(earlier.requests))
        steps.check(calls.exchange(steps.requests[:refused]))
        redis.kill()
        (error,) = calls.exchange([steps.requests[refused]])
        assert "state store" in error.message()
        redis.restart()
        server.wait_for_log("the state store works again")

        assert_behind_refusal(calls.exchange(steps.requests[refused + 1 :]))
        steps.check(calls.exchange(steps.requests[refused:]), first=refused)


def test_a_refusal_lapses_once_the_sequence_has_gone_on_at_another_replica(
    start_server: StartServer, models: Path, redis: Redis
) -> None:
    flags = ("--state", redis.url, "--durable-steps", *SMALL_QUEUE)
    here, there = (start_server(*flags, models=models) for _ in range(2))
    steps = Steps([1, 3000, 1])
    with open_route(here.address, "unary") as calls, connect(there.address) as elsewhere:
        with crowded(here):
            assert steps.check_until_error(calls.exchange(steps.requests)) == 1
        assert_behind_refusal(calls.exchange(steps.requests[2:]))
        moved = elsewhere.infer(**steps.requests[1])
        steps.check([moved, *calls.exchange(steps.requests[2:])], first=1)


@contextlib.contextmanager
def stalled_call(channel: grpc.Channel) -> Iterator[Any]:
    """A ModelInfer call that has begun, but whose request does not come."""
    released = threading.Event()

    def requests() -> Iterator[bytes]:
        released.wait(TIMEOUT_SECONDS)
        yield from ()

    try:
        yield channel.stream_unary(f"{SERVICE}/ModelInfer").future(requests())
    finally:
        released.set()


@pytest.mark.parametrize("ending", ["cancelled", "timed out"])
def test_steps_behind_a_call_that_never_arrived_fail(
    start_server: StartServer, models: Path, ending: str
) -> None:
    server = start_server(models=models)
    start, step = (serialized(request) for request in Steps([1, 1]).requests)
    with grpc.insecure_channel(server.address) as channel:
        infer = channel.unary_unary(f"{SERVICE}/ModelInfer")
        infer(start)
        with stalled_call(channel) as stalled:
            behind = infer.future(step, timeout=TIMEOUT_SECONDS)
            # A request without a sequence is not held up.
            infer(serialized({"inputs": Steps([1]).requests[0]["inputs"]}))
            if ending == "cancelled":
                stalled.cancel()
            assert behind.code() == grpc.StatusCode.ABORTED
            assert "ended before its request was read" in behind.details()
        # The client knows that the lost call was no step of this sequence.
        answer = triton.InferResult(service_pb2.ModelInferResponse.FromString(infer(step)))
    Steps([1, 1]).check([answer], first=1)


@pytest.mark.parametrize(
    "fault", [{"client_timeout": 0.2}, {"compression_algorithm": "gzip"}], ids=["deadline", "gzip"]
)
def test_steps_behind_one_that_grpc_ended_fail(
    start_server: StartServer, models: Path, fault: Request
) -> None:
    server = start_server(models=models)
    steps = Steps([1, 1, 1, 1])
    steps.requests[1] |= fault
    with connect(server.address) as client:
        start = client.infer(**steps.requests[0])
        with paused(server):
            ended, *behind = begin(client, steps.requests[1:])
            if "client_timeout" in fault:
                ended.put(*replies_to([ended]))
        replies = replies_to([ended, *behind])
    assert is_error(replies[0])
    # A step whose client has given up may yet have run, and then those behind it are right.
    if not all(is_error(reply) for reply in replies):
        steps.check(replies[1:], first=2)
    steps.check([start])
