"""With a store and no other option, a Triton sequence keeps every step that was answered."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException

import gruve
from pysupport.fixtures import StartServer
from pysupport.paths import BIN
from pysupport.processes import Redis, Server, wait_until
from stock.long_streams import WIDTH, StreamModel, request
from stock.onnx_text import random

MODEL = StreamModel()
X = random(5, 1, 200, WIDTH)


@pytest.fixture
def models(tmp_path: Path) -> Path:
    return MODEL.save(tmp_path / "m.onnx")


def run(server: Server, first: int, stop: int, named: bool = False) -> list[np.ndarray]:
    with triton.InferenceServerClient(server.address) as client:
        steps = (request(X, frame, named=named) for frame in range(first, stop))
        return [client.infer(**step).as_numpy("y") for step in steps]


@pytest.mark.parametrize("store", ["folder", "redis"])
def test_a_kill_loses_no_answered_step(
    start_server: StartServer, redis: Redis, models: Path, tmp_path: Path, store: str
) -> None:
    state = redis.url if store == "redis" else tmp_path / "state"
    server = start_server("--state", state, models=models)
    outputs = []
    for first in range(0, 200, 40):
        outputs += run(server, first, first + 40)
        server.restart()
    MODEL.check(X, outputs)


def test_a_sequence_can_go_to_any_replica_at_any_step(
    start_server: StartServer, redis: Redis, models: Path
) -> None:
    replicas = [start_server("--state", redis.url, models=models) for _ in range(2)]
    outputs = []
    for turn, first in enumerate(range(0, 200, 10)):
        outputs += run(replicas[turn % 2], first, first + 10, named=first >= 100)
    MODEL.check(X, outputs)


def test_a_look_from_another_replica_takes_nothing(
    start_server: StartServer, redis: Redis, models: Path, tmp_path: Path
) -> None:
    flags = ("--state", redis.url, "--checkpoint-interval", "3600")
    owner, other = (start_server(*flags, models=models) for _ in range(2))
    with gruve.Client(owner.address) as client:
        session = client.open_session("m", "native")
        session.step(X[:, :7])
        outputs = run(owner, 0, 100)
        for words in (["show", "m", "1"], ["show", "m", "native"], ["export", "--output", "all"]):
            command = [BIN / "gruve", "sessions", *words, "--server", other.address]
            subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
        MODEL.check(X, outputs + run(owner, 100, 200))
        # A new client has no steps to replay, so it sees whether the owner still has them.
        with gruve.Client(owner.address) as fresh:
            assert fresh.attach_session("m", "native").position == 7


def test_a_step_sent_again_with_its_position_is_taken_once(
    start_server: StartServer, models: Path, tmp_path: Path
) -> None:
    server = start_server("--state", tmp_path / "state", models=models)
    outputs = run(server, 0, 20, named=True)
    server.restart()
    again = run(server, 19, 200, named=True)
    np.testing.assert_array_equal(again[0], outputs[-1])
    with pytest.raises(InferenceServerException, match=r"OUT_OF_RANGE.*position 200, not 30"):
        run(server, 30, 31, named=True)
    MODEL.check(X, outputs + again[1:])


def test_equal_steps_without_a_position_are_each_taken(
    start_server: StartServer, models: Path
) -> None:
    same = np.repeat(X[:, :1], 5, axis=1)
    with triton.InferenceServerClient(start_server(models=models).address) as client:
        steps = [request(same, frame) | {"request_id": str(frame > 0)} for frame in range(5)]
        MODEL.check(same, [client.infer(**step).as_numpy("y") for step in steps])


def await_store(server: Server) -> None:
    with gruve.Client(server.address, resume_timeout=60) as client:
        client.open_session("m").close()


@pytest.mark.parametrize("server_restarts", [False, True])
def test_a_sequence_fails_once_redis_has_gone_back_to_a_snapshot(
    start_server: StartServer, models: Path, tmp_path: Path, server_restarts: bool
) -> None:
    with Redis(tmp_path, "--appendonly", "no") as redis:
        server = start_server("--state", redis.url, models=models)
        run(server, 0, 10)
        redis.ask("SAVE")
        run(server, 10, 20)
        redis.restart()
        if server_restarts:
            server.restart()
        await_store(server)
        for _ in range(2):
            with pytest.raises(InferenceServerException, match=r"DATA_LOSS.*start the sequence"):
                run(server, 20, 21)
        MODEL.check(X, run(server, 0, 200))


@pytest.mark.parametrize("appendfsync", ["always", "everysec"])
def test_a_sequence_outlives_redis_only_if_each_write_was_synced(
    start_server: StartServer, models: Path, tmp_path: Path, appendfsync: str
) -> None:
    with Redis(tmp_path, "--appendfsync", appendfsync) as redis:
        server = start_server("--state", redis.url, models=models)
        outputs = run(server, 0, 20)
        redis.restart()
        await_store(server)
        if appendfsync == "always":
            MODEL.check(X, outputs + run(server, 20, 200))
            return
        assert "set appendfsync always" in server.log
        with pytest.raises(InferenceServerException, match="DATA_LOSS"):
            run(server, 20, 21)


def test_a_sequence_fails_on_a_promoted_redis_replica_that_is_behind(
    start_server: StartServer, redis: Redis, models: Path, tmp_path: Path
) -> None:
    redis.ask("CONFIG", "SET", "repl-diskless-sync-delay", "0")
    server = start_server("--state", redis.url, models=models)
    run(server, 0, 10)
    with Redis(tmp_path, "--replicaof", "127.0.0.1", str(redis.port)) as copy:
        wait_until(lambda: copy.ask("EXISTS", "gruve:session:0:m:1") == "1", "the copy")
        copy.ask("REPLICAOF", "NO", "ONE")
        run(server, 10, 20)
        with pytest.raises(InferenceServerException, match="DATA_LOSS"):
            run(start_server("--state", copy.url, models=models), 20, 21)


def test_a_step_with_its_position_may_follow_a_failure_that_the_replica_remembers(
    start_server: StartServer, models: Path, redis: Redis
) -> None:
    first, second = (start_server("--state", redis.url, models=models) for _ in range(2))
    outputs = run(first, 0, 3, named=True)
    redis.kill()
    with pytest.raises(InferenceServerException, match="UNAVAILABLE"):
        run(first, 3, 4, named=True)
    redis.restart()

    def go_on(server: Server, frame: int) -> list[np.ndarray]:
        try:
            outputs.extend(run(server, frame, frame + 1, named=True))
        except InferenceServerException as error:
            assert "UNAVAILABLE" in error.status(), error
        return outputs[frame:]

    wait_until(lambda: go_on(second, 3), "step 3")
    wait_until(lambda: go_on(first, 4), "step 4")
    MODEL.check(X[:, :5], outputs)
