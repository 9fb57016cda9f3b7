import asyncio
import logging
import random
import re
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import gruve
from gruve._replicas import score
from gruve._router import Router
from pysupport.cases import Case
from pysupport.fixtures import StartServer
from pysupport.paths import BIN
from pysupport.processes import TIMEOUT_SECONDS, Redis, Server, free_port
from python.support import Digits, refused

# No checkpoint comes by itself, so what survives a kill is the client's doing.
LAZY = ("--checkpoint-interval", "3600")


@pytest.fixture
def stream(digits: Case) -> Digits:
    return Digits(digits)


@pytest.fixture
def replicas(start_server: StartServer, redis: Redis) -> list[Server]:
    return [start_server("--state", redis.url, *LAZY) for _ in range(2)]


def addresses(servers: list[Server]) -> list[str]:
    return [server.address for server in servers]


def home(servers: list[Server], session_id: str) -> Server:
    return max(servers, key=lambda server: score(server.address, "digits", session_id))


def ids_at(server: Server) -> set[str]:
    with gruve.Client(server.address) as client:
        return {info.id for info in client.list_sessions()}


def test_scores_are_those_of_the_cpp_client() -> None:
    assert score("127.0.0.1:8001", "vad", "kitchen") == 0x5A6F1E5E4F5E1276
    assert score("[::1]:8001", "gru", "") == 0x381790B142B5E7D4
    assert score("gruve-0.gruve:8001", "vad", "küche") == 0xB071296C67C8303A


def test_sessions_spread_over_the_servers_that_answer(
    start_server: StartServer, stream: Digits, digits: Case
) -> None:
    servers = [start_server(), start_server()]
    with gruve.Client([*addresses(servers), f"127.0.0.1:{free_port()}"]) as client:
        for _ in range(3):
            digits.check(client.infer("digits", digits.inputs))
        group = client.open_sessions("digits", 60)
        stream.step(group, 0, 8)
    for server in servers:
        assert ids_at(server) == {s.id for s in group if home(servers, s.id) is server}


def test_a_name_stands_for_its_addresses(
    start_server: StartServer, stream: Digits, monkeypatch: pytest.MonkeyPatch
) -> None:
    server = start_server()
    answers = [["127.0.0.2"], ["127.0.0.2", "127.0.0.1"]]

    def resolve(host: str, port: str, **_: Any) -> list[Any]:
        assert host == "gruve.test"
        found = answers.pop(0) if len(answers) > 1 else answers[0]
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (ip, int(port))) for ip in found]

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    with gruve.Client(f"dns:///gruve.test:{server.port}") as client:
        with refused("UNAVAILABLE", "127.0.0.2"):
            client.list_models()
        stream.step(client.open_sessions("digits", 20), 0, 8)


def test_a_session_waits_for_the_only_server_that_has_it(
    start_server: StartServer, stream: Digits, tmp_path: Path
) -> None:
    servers = [start_server("--state", tmp_path / name, *LAZY) for name in "ab"]
    with gruve.Client(addresses(servers), resume_timeout=0.2) as client:
        session = client.open_session("digits")
        stream.step(session, 0, 4)
        home(servers, session.id).kill()
        with refused("UNAVAILABLE", home(servers, session.id).address):
            session.step(stream.frames(4, 5))
        home(servers, session.id).restart()
        while True:  # Until gRPC connects again.
            try:
                stream.step(session, 4, 5)
                break
            except gruve.Error as error:
                assert error.code == "UNAVAILABLE"
        stream.step(session, 5, 8)


@pytest.mark.parametrize("shared", [False, True])
def test_only_a_shared_store_can_deny_a_session_whose_replica_is_away(
    start_server: StartServer, redis: Redis, shared: bool
) -> None:
    servers = [start_server(*(["--state", redis.url] if shared else [])) for _ in range(2)]
    home(servers, "s").kill()
    code = "NOT_FOUND" if shared else "UNAVAILABLE"
    with gruve.Client(addresses(servers)) as client, refused(code, "session|server"):
        client.attach_session("digits", "s")


def test_steps_that_another_client_took_are_made_durable_too(
    start_server: StartServer, stream: Digits, tmp_path: Path
) -> None:
    server = start_server("--state", tmp_path, *LAZY)
    with gruve.Client(server.address) as one:
        first = one.open_session("digits", "s")
        stream.step(first, 0, 2)
        with gruve.Client(server.address) as two:
            second = two.attach_session("digits", "s")
            second.checkpoint()
            assert one.list_sessions()[0].durable_position == 2
            stream.step(first, 2, 4)
            second.sync()
        assert one.list_sessions()[0].durable_position == 4


def test_kept_steps_are_replayed_after_a_kill(
    start_server: StartServer, stream: Digits, tmp_path: Path
) -> None:
    server = start_server("--state", tmp_path, *LAZY)
    with gruve.Client(server.address) as client, client.open_sessions("digits", 20) as group:
        buffer = stream.frames(0, 2, 20).copy()
        stream.check(group.step(buffer), 0, 2)
        buffer[:] = 0  # What was kept must be a copy.
        gruve.SessionGroup(group[:10]).checkpoint()
        stream.step(group, 2, 4)
        for frame in (4, 6):
            server.restart()
            stream.step(group, frame, frame + 2)


@pytest.mark.parametrize("action", ["get_state", "fork", "export", "sync", "leave", "disconnect"])
def test_nothing_is_taken_from_a_server_that_is_behind(
    start_server: StartServer, stream: Digits, tmp_path: Path, action: str
) -> None:
    server = start_server("--state", tmp_path, *LAZY)
    with gruve.Client(server.address) as client:
        session = client.open_session("digits", "mic", keep_open=True)
        stream.step(session, 0, 4)
        server.restart()
        if action == "get_state":
            session = client.open_session("digits", state=session.get_state())
        elif action == "fork":
            session = session.fork()
        elif action == "export":
            other = gruve.Client(start_server().address)
            other.import_sessions([session.export()])
            session = other.attach_session("digits", "mic")
        elif action == "sync":
            session.sync()
        else:
            if action == "leave":
                session.__exit__(None, None, None)
            else:
                del session
                client.close()
            server.restart()
            session = gruve.Client(server.address).attach_session("digits", "mic")
        stream.step(session, 4, 8)


def test_a_lost_step_that_was_not_kept_is_an_error(
    start_server: StartServer, stream: Digits, tmp_path: Path
) -> None:
    server = start_server("--state", tmp_path, *LAZY)
    with gruve.Client(server.address) as first, gruve.Client(server.address) as second:
        stream.step(first.open_session("digits", "mic"), 0, 4)
        session = second.attach_session("digits", "mic")
        server.restart()
        with refused("DATA_LOSS", "does not have the steps in between"):
            session.step(stream.frames(4, 5))
        with refused("DATA_LOSS", "no longer at position 4"):
            session.checkpoint()
        first.close()  # It has the steps, and replays them.
        stream.step(session, 4, 8)


@pytest.mark.parametrize("checkpoint", [False, True])
def test_nothing_is_replayed_on_top_of_another_clients_steps(
    start_server: StartServer, stream: Digits, tmp_path: Path, checkpoint: bool
) -> None:
    server = start_server("--state", tmp_path, *LAZY)
    with gruve.Client(server.address) as first, first.open_session("digits", "mic") as session:
        stream.step(session, 0, 4)
        server.restart()
        with gruve.Client(server.address) as second:
            second.attach_session("digits", "mic").step(stream.frames(6, 8))
        with refused("OUT_OF_RANGE", "position 2"):
            session.checkpoint() if checkpoint else session.step(stream.frames(4, 5))


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGTERM, signal.SIGSTOP])
def test_sessions_move_to_another_replica(
    replicas: list[Server], stream: Digits, fault: signal.Signals
) -> None:
    with gruve.Client(addresses(replicas)) as client, client.open_sessions("digits", 40) as group:
        stream.step(group, 0, 3)
        replicas[0].signal(fault)
        stream.step(group, 3, 5)
        if fault == signal.SIGSTOP:
            replicas[0].signal(signal.SIGCONT)  # It wakes with old copies.
        else:
            replicas[0].restart()
        replicas[1].kill()
        stream.step(group, 5, 8)


def test_faults_at_any_moment_change_no_output(
    start_server: StartServer, redis: Redis, stream: Digits
) -> None:
    servers = [start_server("--state", redis.url, "--checkpoint-interval", "0.02") for _ in "abc"]
    victims: list[Server | Redis] = [*servers, redis]
    choose = random.Random(0)
    passes = threading.Semaphore(0)

    def cause_faults() -> None:
        for _ in range(8):
            assert passes.acquire(timeout=TIMEOUT_SECONDS)
            victim = choose.choice(victims)
            if isinstance(victim, Server) and choose.random() < 0.3:
                assert victim.stop() == 0
            victim.restart()

    with gruve.Client(addresses(servers)) as client, ThreadPoolExecutor(1) as pool:
        group = client.open_sessions("digits", 30)
        faults = pool.submit(cause_faults)
        while not faults.done():
            stream.step(group, 0, 4)
            passes.release()
            stream.step(group, 4, 8)
            for session in group:
                session.reset()
        faults.result()


def test_asyncio_fails_over_too(replicas: list[Server], stream: Digits) -> None:
    async def main() -> None:
        async with (
            gruve.AsyncClient(addresses(replicas)) as client,
            await client.open_sessions("digits", 20) as group,
        ):
            for frame in range(8):
                if frame == 4:
                    replicas[0].kill()
                steps = stream.frames(frame, frame + 1, 20)
                stream.check(await group.step(steps), frame, frame + 1)

    asyncio.run(main())


def test_a_full_replay_buffer_is_reported_and_waits(
    start_server: StartServer, redis: Redis, stream: Digits, monkeypatch: pytest.MonkeyPatch
) -> None:
    reports: list[str] = []
    reported = threading.Event()

    def note(record: logging.LogRecord) -> bool:
        reports.append(record.getMessage())
        reported.set()
        return False

    monkeypatch.setattr(logging.getLogger("gruve"), "filters", [note])
    server = start_server("--state", redis.url, *LAZY)
    # Room for three steps.
    with gruve.Client(server.address, replay_bytes=900) as client, ThreadPoolExecutor(1) as pool:
        session = client.open_session("digits", "mic")
        stream.step(session, 0, 4)
        assert reports == []
        redis.kill()
        steps = pool.submit(stream.step, session, 4, 8)
        try:
            assert reported.wait(TIMEOUT_SECONDS)
            assert session.position == 6 and not steps.done()
        finally:
            redis.restart()
        steps.result()
    assert len(reports) == 1 and '"mic"' in reports[0] and "replay buffer" in reports[0]


def test_a_session_is_not_called_durable_while_the_store_is_down(
    start_server: StartServer, redis: Redis, stream: Digits
) -> None:
    client = gruve.Client(start_server("--state", redis.url, *LAZY).address, resume_timeout=0.1)
    with refused("UNAVAILABLE", "store"), client.open_session("digits", keep_open=True) as session:
        redis.kill()
        stream.step(session, 0, 4)
    with refused("UNAVAILABLE", "store"):
        client.close()


def test_a_durable_step_waits_for_the_store(
    start_server: StartServer, redis: Redis, stream: Digits
) -> None:
    server = start_server("--state", redis.url, "--durable-steps")
    with gruve.Client(server.address) as client, client.open_session("digits") as session:
        stream.step(session, 0, 4)
        redis.restart()
        stream.step(session, 4, 8)


def test_a_damaged_record_is_refused_alone(start_server: StartServer, stream: Digits) -> None:
    with gruve.Client(start_server().address) as old, gruve.Client(start_server().address) as new:
        group = old.open_sessions("digits", ["a", "b", "c"])
        stream.step(group, 0, 4)
        records = group.export()
        with pytest.raises(gruve.GroupError, match="DATA_LOSS") as caught:
            new.import_sessions([*records[:2], records[2][:-1]])
        assert list(caught.value.errors) == [2]
        stream.step(gruve.SessionGroup(new.attach_session("digits", name) for name in "ab"), 4, 8)


def test_imported_sessions_go_to_their_own_replicas(start_server: StartServer) -> None:
    ids = [f"mic-{number}-é" for number in range(20)]
    servers = [start_server(), start_server()]
    with gruve.Client(start_server().address) as old, gruve.Client(addresses(servers)) as new:
        records = old.open_sessions("digits", ids).export()
        new.import_sessions(records)
        for server in servers:
            assert ids_at(server) == {each for each in ids if home(servers, each) is server}
        with pytest.raises(gruve.GroupError, match="ALREADY_EXISTS") as caught:
            new.import_sessions([*records, b"GRVS"])
        assert len(caught.value.errors) == len(ids) + 1


def test_sync_keeps_the_steps_of_a_server_that_is_lost_meanwhile(
    start_server: StartServer, stream: Digits, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    server = start_server("--state", tmp_path, *LAZY)
    ask = Router.ask

    async def ask_after_a_crash(*arguments: Any) -> Any:
        server.restart()
        return await ask(*arguments)

    with gruve.Client(server.address) as client, client.open_session("digits") as session:
        stream.step(session, 0, 4)
        monkeypatch.setattr(Router, "ask", ask_after_a_crash)
        session.sync()
        stream.step(session, 4, 8)


def test_a_row_of_another_version_can_be_repeated_apart(
    start_server: StartServer, tmp_path: Path
) -> None:
    servers = []
    for units in (5, 6):
        (tmp_path / str(units)).mkdir()
        weights = np.random.default_rng(units).random((3 * units, 4 + units), "f")
        np.savez(
            tmp_path / f"{units}/m.npz", weight_ih_l0=weights[:, :4], weight_hh_l0=weights[:, 4:]
        )
        servers.append(start_server(models=tmp_path / str(units)))
    frames = np.ones((40, 1, 1, 4), "f")
    with gruve.Client(addresses(servers)) as client, client.open_sessions("m", 40) as group:
        with pytest.raises(gruve.GroupError, match=r"PARTIAL.*different versions") as caught:
            group.step(frames)
        rest = list(caught.value.errors)
        gruve.SessionGroup(group[index] for index in rest).step(frames[rest])
        assert {info.position for info in client.list_sessions()} == {1}


def test_a_step_stays_in_doubt_if_its_server_comes_back_full(
    start_server: StartServer, stream: Digits, monkeypatch: pytest.MonkeyPatch
) -> None:
    lost = [gruve.Error("UNAVAILABLE", "the connection broke")]

    async def send(*_: Any) -> list[gruve.Error]:
        return [lost.pop() if lost else gruve.Error("RESOURCE_EXHAUSTED", "full", "OVERLOADED")]

    with gruve.Client(start_server().address, resume_timeout=0.5) as client:
        session = client.open_session("digits")
        monkeypatch.setattr(Router, "send", send)
        with refused("UNAVAILABLE", "an answer was lost"):
            session.step(stream.frames(0, 1))


def test_a_session_knows_its_durable_position(replicas: list[Server], stream: Digits) -> None:
    with gruve.Client(addresses(replicas)) as client, client.open_session("digits") as session:
        stream.step(session, 0, 4)
        before = session.durable_position
        session.checkpoint()
        assert (before, session.durable_position) == (0, 4)


@pytest.mark.parametrize("ending", ["interrupted", "stdout"])
def test_the_command_saves_its_session_when_it_is_cut_off(
    start_server: StartServer, tmp_path: Path, ending: str
) -> None:
    server = start_server("--state", tmp_path, *LAZY)
    command: list[str | Path] = [BIN / "gruve", "stream", "digits", "--session", "mic"]
    command += ["--server", server.address]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, bufsize=0, stdin=pipe, stdout=pipe, stderr=pipe) as piped:
        assert piped.stdin and piped.stdout and piped.stderr
        row = b"0,0,8,16,16,12,0,0\n"
        piped.stdin.write(row)
        piped.stdout.readline()
        if ending == "stdout":
            piped.stdout.close()
            piped.stdin.write(row)
        else:
            piped.terminate()
        assert piped.wait(TIMEOUT_SECONDS) == 1
        position = 2 if ending == "stdout" else 1
        assert re.search(f"{ending}.* stands at position {position}", piped.stderr.read().decode())
    server.restart()
    with gruve.Client(server.address) as client:
        assert client.attach_session("digits", "mic").position == position


def test_the_command_continues_a_session(
    replicas: list[Server], stream: Digits, tmp_path: Path
) -> None:
    servers = ",".join(addresses(replicas))
    with gruve.Client(servers) as client:
        stream.step(client.open_session("digits", "mic"), 0, 4)
    home(replicas, "mic").kill()
    np.save(tmp_path / "in.npy", stream.frames(4, 8))
    command = [str(BIN / "gruve"), "stream", "digits", "--server", servers, "--session", "mic"]
    subprocess.run([*command, "--input", "in.npy", "--output", "out.npy"], cwd=tmp_path, check=True)
    stream.check({"probabilities": np.load(tmp_path / "out.npy")}, 4, 8)
