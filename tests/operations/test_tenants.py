"""What one owner does must leave room for another, and the admin can clear up after it."""

import contextlib
import json
import resource
import socket
import subprocess
import threading
from collections.abc import Iterator
from pathlib import Path

import grpc
import numpy as np
import pytest

import gruve
from gruve._messages import make_request, path_of
from pysupport.cases import Case
from pysupport.fixtures import StartServer
from pysupport.paths import BIN
from pysupport.processes import TIMEOUT_SECONDS, Redis, Server, clean_environment, wait_until
from python.support import Digits, refused
from stock.onnx_text import node, port, write_onnx

GREEDY, MODEST, ADMIN = (letter * 32 for letter in "abc")


@pytest.fixture
def tokens(tmp_path: Path) -> list[str | Path]:
    (tmp_path / "tokens").write_text(f"greedy {GREEDY}\nmodest {MODEST}\n")
    (tmp_path / "admin").write_text(f"root {ADMIN}\n")
    return ["--token-file", tmp_path / "tokens", "--admin-token-file", tmp_path / "admin"]


def sessions(server: Server, token: str, *words: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [BIN / "gruve", "sessions", *words, "--server", server.address],
        env=clean_environment() | {"GRUVE_TOKEN": token},
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
        check=False,
    )


def check_modest_is_served(server: Server, digits: Case) -> None:
    with gruve.Client(server.address, token=MODEST, resume_timeout=0) as client:
        Digits(digits).step(client.open_sessions("digits", 4), 0, 8)


def open_until_refused(server: Server, cause: str, at_once: int) -> int:
    with gruve.Client(server.address, token=GREEDY) as client:
        opened = 0
        with refused("RESOURCE_EXHAUSTED", cause):
            while opened < 100_000:
                group = client.open_sessions("digits", at_once, idle_timeout=1e9, keep_open=True)
                group.step(np.zeros((at_once, 1, 1, 8), np.float32))
                opened += at_once
        return opened


@contextlib.contextmanager
def channel_to(server: Server) -> Iterator[grpc.Channel]:
    own = [("grpc.use_local_subchannel_pool", 1)]
    with grpc.insecure_channel(server.address, own) as channel:
        yield channel


def test_sessions_are_shared(
    start_server: StartServer, tokens: list[str | Path], digits: Case
) -> None:
    server = start_server(*tokens, "--max-sessions", "400")
    assert open_until_refused(server, "its share of the server's limit of 400 sessions", 10) == 300
    check_modest_is_served(server, digits)


def test_the_store_is_shared(
    start_server: StartServer, tokens: list[str | Path], redis: Redis, digits: Case
) -> None:
    used = int(redis.ask("INFO", "memory").split("used_memory:")[1].split()[0])
    redis.ask("CONFIG", "SET", "maxmemory", str(used + (8 << 20)))
    server = start_server(*tokens, "--state", redis.url)
    assert open_until_refused(server, "its share of the state store", 100) > 2000
    check_modest_is_served(server, digits)
    assert "it is full" not in server.log


def test_tombstones_count_towards_a_share_of_the_store(
    start_server: StartServer, tokens: list[str | Path], redis: Redis, digits: Case
) -> None:
    used = int(redis.ask("INFO", "memory").split("used_memory:")[1].split()[0])
    redis.ask("CONFIG", "SET", "maxmemory", str(used + (4 << 20)))
    server = start_server(*tokens, "--state", redis.url)
    with (
        gruve.Client(server.address, token=GREEDY) as client,
        refused("RESOURCE_EXHAUSTED", "its share of the state store"),
    ):
        for turn in range(2000):
            client.open_sessions("digits", [f"{turn}-{row:0100}" for row in range(50)]).close()
    check_modest_is_served(server, digits)
    assert "it is full" not in server.log


def test_far_more_sessions_than_fit_in_memory_close_at_once(
    start_server: StartServer, tokens: list[str | Path], tmp_path: Path
) -> None:
    server = start_server(*tokens, "--state", tmp_path / "state", "--max-sessions", "100")
    with gruve.Client(server.address, token=GREEDY) as client:
        for _ in range(10):
            client.open_sessions("digits", 1000, keep_open=True)
        closing = sessions(server, ADMIN, "close", "digits", "--all", "--owner", "greedy")
        assert (closing.stderr, client.list_sessions()) == ("", [])


@pytest.mark.parametrize("stored", [False, True])
def test_the_admin_lists_and_closes_anyones_sessions(
    start_server: StartServer, tokens: list[str | Path], tmp_path: Path, stored: bool
) -> None:
    server = start_server(*tokens, *(["--state", tmp_path / "state"] if stored else []))
    for token, ids in ((GREEDY, "abc"), (MODEST, "a")):
        for session_id in ids:
            assert sessions(server, token, "open", "digits", session_id).returncode == 0

    def listed(*words: str) -> list[tuple[str, str]]:
        listing = json.loads(sessions(server, ADMIN, "list", "--json", *words).stdout)
        return [(each["owner"], each["id"]) for each in listing]

    assert listed("--all-owners") == [("greedy", id_) for id_ in "abc"] + [("modest", "a")]
    assert listed("digits", "--owner", "modest") == [("modest", "a")]
    assert 'owner "modset"' in sessions(server, ADMIN, "list", "--owner", "modset").stderr
    for words in (["list", "--all-owners"], ["close", "digits", "a", "--owner", "modest"]):
        assert "need the admin token" in sessions(server, GREEDY, *words).stderr
    assert sessions(server, ADMIN, "close", "digits", "b", "--owner", "greedy").returncode == 0

    # An owner whose token is gone has only its number, and still answers to its name.
    (tmp_path / "tokens").write_text(f"modest {MODEST}\n")
    server.wait_for_log("the tokens have changed")
    number = listed("--owner", "greedy")[0][0]
    assert listed("--owner", number) == [(number, "a"), (number, "c")] and number[:2] == "0x"
    assert sessions(server, ADMIN, "close", "digits", "--all", "--owner", number).returncode == 0
    assert listed("--all-owners") == [("modest", "a")]


def test_idle_streams_are_shared(
    start_server: StartServer, tokens: list[str | Path], digits: Case
) -> None:
    server, ended = start_server(*tokens, "--max-streams", "40"), threading.Event()

    def nothing() -> Iterator[bytes]:
        ended.wait()
        yield from ()

    with channel_to(server) as channel, contextlib.ExitStack() as stack:
        stack.callback(ended.set)
        start = channel.stream_stream(path_of("Stream"))
        metadata = [("authorization", f"Bearer {GREEDY}")]
        calls = [start(nothing(), metadata=metadata) for _ in range(50)]
        wait_until(lambda: sum(call.done() for call in calls) == 20, "refusals")
        assert all("its share" in call.details() for call in calls if call.done())
        check_modest_is_served(server, digits)


def test_connections_without_a_token_give_way(
    start_server: StartServer, tokens: list[str | Path], digits: Case
) -> None:
    server = start_server(*tokens, "--max-connections", "20", web=True)
    with gruve.Client(server.address, token=MODEST, resume_timeout=0) as client:
        session = client.open_session("digits")
        with contextlib.ExitStack() as stack:
            for address in [server.address, server.web_address] * 100:
                host, port = address.split(":")
                stack.enter_context(socket.create_connection((host, int(port))))
            check_modest_is_served(server, digits)
            Digits(digits).step(session, 0, 8)


def test_connections_are_shared(
    start_server: StartServer, tokens: list[str | Path], digits: Case
) -> None:
    server, request = (
        start_server(*tokens, "--max-connections", "20"),
        make_request("ListModels", {}),
    )
    with contextlib.ExitStack() as stack:
        served = 0
        for _ in range(30):
            call = stack.enter_context(channel_to(server)).unary_unary(path_of("ListModels"))
            try:
                call(request.SerializeToString(), metadata=[("authorization", f"Bearer {GREEDY}")])
                served += 1
            except grpc.RpcError as error:
                assert "its share" in error.details()
        assert served == 15
        check_modest_is_served(server, digits)


def test_default_limits_follow_the_memory_limit() -> None:
    command = ["prlimit", f"--data={1200 << 20}", BIN / "gruve-server", "--help"]
    text = " ".join(subprocess.check_output(command, text=True).split())
    for flag, value in (("queued-mib", 300), ("working-mib", 300), ("state-mib", 100)):
        assert text.split(f"--max-{flag}")[1].split("[")[1].startswith(f"{value}]")


def limit_memory(server: Server, spare_mib: int) -> None:
    status = Path(f"/proc/{server.pid}/status").read_text()
    limit = (int(status.split("VmData:")[1].split()[0]) << 10) + (spare_mib << 20)
    resource.prlimit(server.pid, resource.RLIMIT_DATA, (limit, resource.RLIM_INFINITY))


def test_a_failed_allocation_is_a_refusal(start_server: StartServer, digits: Case) -> None:
    server = start_server("--max-queued-mib", "4096", "--max-working-mib", "4096")
    with gruve.Client(server.address) as client:
        digits.check(client.infer("digits", digits.inputs))
        # There is room to receive and parse the request, but not for its reply too.
        limit_memory(server, spare_mib=330)
        with refused("RESOURCE_EXHAUSTED", "not enough memory"):
            client.infer("digits", np.zeros((1, 4_000_000, 8), np.float32))
        digits.check(client.infer("digits", digits.inputs))


def test_a_step_without_memory_for_its_state_changes_nothing(
    start_server: StartServer, tmp_path: Path
) -> None:
    """The model sums its inputs, in 48 MiB of state."""
    nodes = [node("Add", "h,x", "h_out"), node("ReduceMax", "h_out", "y", axes=[1])]
    ports = [port("x", 1, 1), port("h", 1, 12 << 20)]
    write_onnx(tmp_path / "sum/model.onnx", ports, ["y", "h_out"], nodes)
    (tmp_path / "sum/model.json").write_text('{"state": {"h": "h_out"}}')
    server = start_server(models=tmp_path)
    with gruve.Client(server.address) as client, client.open_session("sum") as session:
        one = np.ones((1, 1), np.float32)
        assert session.step(one)["y"] == 1
        # The worker frees the step's working memory before it takes another call.
        session.describe()
        limit_memory(server, spare_mib=24)
        with refused("RESOURCE_EXHAUSTED", "not enough memory"):
            session.step(5 * one)
        limit_memory(server, spare_mib=1024)
        assert session.step(2 * one)["y"] == 3
