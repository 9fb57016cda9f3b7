"""Triton, REST, WebSocket and native clients, on servers with only --state, through many faults.

GRUVE_FAULTS sets how many, and GRUVE_FAULT_SEED which.
"""

import asyncio
import contextlib
import http.client
import itertools
import json
import os
import signal
import subprocess
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import Empty
from random import Random
from typing import Any

import numpy as np
import pytest
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException

import gruve
from audio.support import save_settings
from pysupport.fixtures import StartServer
from pysupport.paths import BIN
from pysupport.processes import Redis, Server, clean_environment, wait_until
from python.support import Relay
from stock.long_streams import WIDTH, StreamModel, request
from stock.onnx_text import assert_close, random
from stock.session_kinds import KINDS, save_kinds
from stock.triton import Stream
from web.support import ResumingStream, infer_body, outputs_in

MODEL = StreamModel()
FAULTS = int(os.environ.get("GRUVE_FAULTS", "10"))
MAX_FRAMES = 2000 * FAULTS
TASKS = 200

# It takes a frame's number, and gives its output.
Step = Callable[[int], np.ndarray]


class TritonSequence:
    """As the manual says, gives each step its position, and resends it until it is answered."""

    def __init__(self, addresses: list[str], x: np.ndarray, sequence_id: int) -> None:
        self._addresses = itertools.islice(itertools.cycle(addresses), sequence_id, None)
        self._x = x
        self._id = sequence_id
        self._connection = contextlib.ExitStack()
        self._send: Callable[[dict[str, Any]], Any] | None = None
        self.resent = 0

    def _connect(self) -> Callable[[dict[str, Any]], Any]:
        # Otherwise gRPC shares connections between clients, and their waits after a failure too.
        own = [("grpc.use_local_subchannel_pool", 1)]
        client = triton.InferenceServerClient(next(self._addresses), channel_args=own)
        self._connection.enter_context(client)
        if self._id % 2 == 0:
            return lambda step: client.infer(**step, client_timeout=1)
        stream = self._connection.enter_context(Stream(client))
        return lambda step: stream.exchange([step], timeout=1)[0]

    def step(self, frame: int) -> np.ndarray:
        answers: list[Any] = []

        def attempt() -> list[Any]:
            self._send = self._send or self._connect()
            with contextlib.suppress(InferenceServerException, Empty):
                answer = self._send(request(self._x, frame, self._id, named=True))
                if not isinstance(answer, InferenceServerException):
                    answers.append(answer)
            if not answers:
                self.resent += 1
                self.close()
            return answers

        wait_until(attempt, f"step {frame} of sequence {self._id}")
        return answers[0].as_numpy("y")

    def close(self) -> None:
        self._send = None
        self._connection.close()


class RestSequence:
    """The same over HTTP, where a failure is an exception or a status."""

    def __init__(self, servers: list[Server], x: np.ndarray, sequence_id: str) -> None:
        self._addresses = itertools.cycle(server.web_address for server in servers)
        self._address, self._x, self._id = next(self._addresses), x, sequence_id

    def step(self, frame: int) -> np.ndarray:
        parameters = {"sequence_id": self._id, "sequence_start": frame == 0}
        body = infer_body(
            {"x": self._x[:, frame : frame + 1]}, sequence_position=frame, **parameters
        )
        answers: list[np.ndarray] = []

        def attempt() -> list[np.ndarray]:
            connection = http.client.HTTPConnection(self._address, timeout=1)
            with (
                contextlib.closing(connection),
                contextlib.suppress(OSError, http.client.HTTPException),
            ):
                connection.request("POST", "/v2/models/m/infer", json.dumps(body))
                if (response := connection.getresponse()).status == 200:
                    answers.append(outputs_in(json.load(response))["y"].astype(np.float32))
            if not answers:
                self._address = next(self._addresses)
            return answers

        wait_until(attempt, f"step {frame} of sequence {self._id}")
        return answers[0]


class AudioCall:
    """A WebSocket through a recurrent model. A step sends a few packets without waiting."""

    def __init__(self, servers: list[Server], seed: int) -> None:
        self._random, self._sent = np.random.default_rng(seed), b""
        self.stream = ResumingStream([server.web_address for server in servers], "audio", f"{seed}")

    @staticmethod
    def save_model(models: Path) -> None:
        StreamModel(hidden=WIDTH).save(models / "audio/model.onnx")
        audio = {"features": "samples", "size": WIDTH, "hop": WIDTH, "output": "y"}
        save_settings(models / "audio", {"sample_rate": 16000} | audio)

    def step(self, number: int) -> None:
        sizes = self._random.integers(1, 40, 3)
        packets = [self._random.integers(-9999, 9999, size, np.int16).tobytes() for size in sizes]
        self._sent += b"".join(packets)
        self.stream.send(packets)

    def check(self, undisturbed: gruve.Client) -> None:
        assert (
            self.stream.audio
            == undisturbed.open_session("audio").step(self._sent)["audio"].tobytes()
        )


class KindSession:
    """Steps two frames at a time, and finishes its sequence after every few steps."""

    STEPS = 6

    def __init__(self, client: gruve.Client, name: str, x: np.ndarray) -> None:
        self._session, self._name, self._x = client.open_session(name), name, x

    def step(self, number: int) -> np.ndarray | None:
        if number % self.STEPS == self.STEPS - 1:
            return self._session.finish().get("y")
        return self._session.step(self._x[:, number : number + 2])["y"]

    def check(self, outputs: list[np.ndarray], undisturbed: gruve.Client) -> None:
        again = KindSession(undisturbed, self._name, self._x)
        for number, output in enumerate(outputs):
            np.testing.assert_array_equal(output, again.step(number), strict=True)
        kind = KINDS[self._name]
        frames = np.concatenate([self._x[:, at : at + 2] for at in range(self.STEPS - 1)], 1)
        parts = [part for part in outputs[: self.STEPS] if part is not None]
        assert_close(np.concatenate(parts, kind.axis), kind.answer(frames))


@contextlib.contextmanager
def command_session(addresses: list[str], x: np.ndarray) -> Iterator[Step]:
    """`gruve stream`, which is built on the C++ client."""
    command = [BIN / "gruve", "stream", "m", "--server", ",".join(addresses)]
    command += ["--session", "command", "--resume-timeout", "60"]
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, bufsize=1, env=clean_environment(), **pipes) as child:

        def step(frame: int) -> np.ndarray:
            print(*x[0, frame], sep=",", file=child.stdin)
            return np.array([[child.stdout.readline().split(",")]], np.float32)

        yield step


@contextlib.contextmanager
def task_sessions(addresses: list[str], x: np.ndarray) -> Iterator[Step]:
    """One asyncio client with a task for each row of `x`. A step waits for all of their steps."""
    client = gruve.AsyncClient(addresses, resume_timeout=60)

    async def step(frame: int) -> np.ndarray:
        frames = x[:, None, frame : frame + 1]
        outputs = await asyncio.gather(*map(gruve.AsyncSession.step, group, frames))
        return np.concatenate([each["y"] for each in outputs])

    with asyncio.Runner() as runner:
        group = runner.run(client.open_sessions("m", len(x)))
        yield lambda frame: runner.get_loop().run_until_complete(step(frame))
        runner.run(client.close())


class Crowd:
    """Streams that each take a step every few milliseconds, in threads of their own."""

    def __init__(self, pool: ThreadPoolExecutor, steps: list[Step]) -> None:
        self.outputs: list[list[np.ndarray]] = [[] for _ in steps]
        self._stopping = threading.Event()
        self._runs = [
            pool.submit(self._run, *each) for each in zip(steps, self.outputs, strict=True)
        ]

    def _run(self, step: Step, outputs: list[np.ndarray]) -> None:
        while not self._stopping.wait(0.005):
            outputs.append(step(len(outputs)))

    def await_steps(self) -> None:
        """Waits until every stream has had answers to steps that it had not yet begun."""
        before = np.array([len(outputs) for outputs in self.outputs])

        def have_come() -> bool:
            assert not [run.exception() for run in self._runs if run.done()]
            return all(before + 3 < [len(outputs) for outputs in self.outputs])

        wait_until(have_come, "steps")

    def stop(self) -> None:
        self._stopping.set()
        for run in self._runs:
            run.result()


class Faults:
    def __init__(
        self, servers: list[Server], relays: list[Relay], redis: Redis, crowd: Crowd
    ) -> None:
        self._servers, self._relays, self._redis, self._crowd = servers, relays, redis, crowd
        self.random = Random(int(os.environ.get("GRUVE_FAULT_SEED", "1")))

    def kill(self) -> None:
        for server in self._in_any_order():
            server.restart()

    def lose_replies(self) -> None:
        """Cuts connections after their servers have taken a step."""
        for _ in range(3):
            for relay in self._relays:
                relay.lose_next_reply()
            self._crowd.await_steps()

    def restart_in_turn(self) -> None:
        for server in self._in_any_order():
            server.stop()
            server.restart()

    def pause(self) -> None:
        """The server wakes with old copies, and with old requests in its sockets."""
        server = self._in_any_order()[0]
        server.signal(signal.SIGSTOP)
        try:
            self._crowd.await_steps()
        finally:
            server.signal(signal.SIGCONT)

    def kill_redis(self) -> None:
        """A server dies meanwhile, with all that it could not save."""
        self._redis.kill()
        victim = self._in_any_order()[0]
        victim.kill()
        self._redis.restart()
        victim.restart()

    def _in_any_order(self) -> list[Server]:
        return self.random.sample(self._servers, len(self._servers))


@pytest.mark.parametrize("store", ["folder", "redis"])
def test_no_answered_step_is_lost_or_changed(
    start_server: StartServer, redis: Redis, tmp_path: Path, store: str
) -> None:
    models = save_kinds(MODEL.save(tmp_path / "models/m.onnx").parent)
    AudioCall.save_model(models)
    states = [redis.url] * 3 if store == "redis" else [tmp_path / "state"]
    servers = [start_server("--state", state, models=models, web=True) for state in states]
    inputs = [random(seed, 1, MAX_FRAMES, WIDTH) for seed in range(14)]
    with contextlib.ExitStack() as stack:
        relays = [stack.enter_context(contextlib.closing(Relay(server))) for server in servers]
        addresses = [relay.address for relay in relays]
        sequences = [TritonSequence(addresses, x, 1 + index) for index, x in enumerate(inputs[:8])]
        steps = [stack.enter_context(contextlib.closing(each)).step for each in sequences]
        client = stack.enter_context(gruve.Client(",".join(addresses), resume_timeout=60))
        for x in inputs[8:11]:
            session = client.open_session("m")
            steps.append(lambda frame, to=session, x=x: to.step(x[:, frame : frame + 1])["y"])
        steps.append(stack.enter_context(command_session(addresses, inputs[11])))
        steps += [RestSequence(servers, x, f"rest {i}").step for i, x in enumerate(inputs[12:])]
        of_kinds = [KindSession(client, name, x) for name in KINDS for x in inputs[:2]]
        calls = [AudioCall(servers, seed) for seed in range(4)]
        for call in calls:
            stack.callback(call.stream.close)
        steps += [each.step for each in (*of_kinds, *calls)]
        of_tasks = random(14, TASKS, MAX_FRAMES // 4, WIDTH)
        steps.append(stack.enter_context(task_sessions(addresses, of_tasks)))
        crowd = Crowd(stack.enter_context(ThreadPoolExecutor(len(steps))), steps)
        stack.callback(crowd.stop)

        faults = Faults(servers, relays, redis, crowd)
        kinds = [faults.kill, faults.lose_replies, faults.restart_in_turn]
        kinds += [faults.pause, faults.kill_redis] if store == "redis" else []
        schedule = list(itertools.islice(itertools.cycle(kinds), FAULTS))
        faults.random.shuffle(schedule)
        for fault in schedule:
            crowd.await_steps()
            fault()
        crowd.await_steps()

    for x, outputs in zip(inputs, crowd.outputs[:14], strict=True):
        MODEL.check(x[:, : len(outputs)], outputs)
    MODEL.check(of_tasks[:, : len(crowd.outputs[-1])], crowd.outputs[-1])
    with gruve.Client(start_server(models=models).address) as undisturbed:
        for session, outputs in zip(of_kinds, crowd.outputs[14:], strict=False):
            session.check(outputs, undisturbed)
        for call in calls:
            call.check(undisturbed)
    # Faults that met no step would prove nothing.
    resent = sum(sequence.resent for sequence in sequences)
    assert resent >= FAULTS and min(call.stream.connections for call in calls) > 1
    print(dict(Counter(fault.__name__ for fault in schedule)))
    print(f"Triton: {sum(map(len, crowd.outputs[:8]))} steps, and {resent} sent again")
    print(f"native, REST and WebSocket: {sum(map(len, crowd.outputs[8:-1]))} steps")
    print(f"WebSocket: {sum(call.stream.connections for call in calls)} connections")
    print(f"{TASKS} tasks: {TASKS * len(crowd.outputs[-1])} steps")
