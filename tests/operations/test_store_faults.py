"""A store that is full, or is not what it seems, loses nothing and recovers by itself."""

import itertools
import subprocess
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pytest

import gruve
from pysupport.fixtures import StartServer
from pysupport.paths import BIN, DIGITS, need_program
from pysupport.processes import TIMEOUT_SECONDS, Process, Redis, wait_until

HIDDEN = 256
STATE = {"h0": np.full((1, 16, HIDDEN), 0.5, np.float32)}


@pytest.fixture
def models(tmp_path: Path) -> Path:
    """A GRU whose sessions, given STATE, take 16 KiB each."""
    shapes = {"weight_ih_l0": (3 * HIDDEN, 1), "weight_hh_l0": (3 * HIDDEN, HIDDEN)}
    weights = {name: np.full(shape, 0.01, np.float32) for name, shape in shapes.items()}
    np.savez(tmp_path / "m.npz", **weights)
    return tmp_path / "m.npz"


@pytest.fixture
def small_volume(tmp_path: Path) -> Iterator[list[str]]:
    """Mounts 32 MiB at tmp_path/volume, for programs that start with the words that it gives."""
    (tmp_path / "volume").mkdir()
    mount = [need_program("unshare"), "-rm", "sh", "-c"]
    script = "mount -t tmpfs -o size=32m none volume"
    if subprocess.run([*mount, script], cwd=tmp_path, capture_output=True).returncode != 0:
        pytest.skip("this user may not mount a file system")
    with Process([*mount, f"{script} && echo mounted && exec sleep 600"], cwd=tmp_path) as holder:
        holder.wait_for_log("mounted")
        yield [need_program("nsenter"), "-t", str(holder.pid), "-U", "-m", "--preserve-credentials"]


def try_to_open(client: gruve.Client, ids: list[str], idle_timeout: float = 600) -> bool:
    try:
        client.open_sessions("m", ids, state=STATE, idle_timeout=idle_timeout, keep_open=True)
    except gruve.Error as error:
        assert error.code == "UNAVAILABLE"
        return False
    return True


def fill(address: str, idle_timeout: float = 600) -> list[str]:
    """Opens sessions until the store takes no more, and gives their ids."""
    opened: list[str] = []
    with gruve.Client(address, resume_timeout=0) as client:
        for first in itertools.count(0, 20):
            ids = [f"s{number}" for number in range(first, first + 20)]
            if first > 4000 or not try_to_open(client, ids, idle_timeout):
                break
            opened += ids
    assert 100 < len(opened) < 4000
    return opened


def close(address: str, ids: list[str]) -> None:
    command = [BIN / "gruve", "sessions", "close", "m", *ids, "--server", address]
    subprocess.run(command, check=True, timeout=TIMEOUT_SECONDS)


def await_room(address: str) -> None:
    with gruve.Client(address, resume_timeout=0) as client:
        ids = [f"later{number}" for number in range(40)]
        wait_until(lambda: try_to_open(client, ids), "room in the store")


def test_a_full_folder_starts_again_and_takes_closes(
    start_server: StartServer, small_volume: list[str], models: Path, tmp_path: Path
) -> None:
    server = start_server("--state", tmp_path / "volume/s", models=models, launcher=small_volume)
    opened = fill(server.address)
    server.wait_for_log("it is full")
    server.restart()
    with gruve.Client(server.address) as client:
        np.testing.assert_equal(client.attach_session("m", opened[-1]).get_state(), STATE)
    close(server.address, opened)
    await_room(server.address)


def test_a_full_folder_recovers_when_its_records_expire(
    start_server: StartServer, small_volume: list[str], models: Path, tmp_path: Path
) -> None:
    server = start_server("--state", tmp_path / "volume/s", models=models, launcher=small_volume)
    fill(server.address, idle_timeout=5)
    server.restart()
    await_room(server.address)


def test_a_full_redis_takes_closes_of_sessions_that_are_not_in_memory(
    start_server: StartServer, models: Path, tmp_path: Path
) -> None:
    with Redis(tmp_path, "--maxmemory", "16mb") as redis:
        server = start_server("--state", redis.url, models=models)
        opened = fill(server.address)
        redis.ask("CONFIG", "SET", "maxmemory", "12mb")
        server.restart()
        close(server.address, opened)
        await_room(server.address)


def test_expired_records_leave_the_index_of_a_busy_redis(
    start_server: StartServer, redis: Redis
) -> None:
    """At a thousand keys a second, one pass over this index would outlast the test's patience."""
    server = start_server("--state", redis.url)
    with gruve.Client(server.address) as client:
        for first in range(0, 100_000, 10_000):
            ids = [str(number) for number in range(first, first + 10_000)]
            client.open_sessions("digits", ids, keep_open=True)
        # A server that is killed leaves its records to expire in Redis, as every tenth does here.
        server.restart()
        expire = (
            "for i = 0, 99999, 10 do redis.call('PEXPIRE', 'gruve:session:0:digits:' .. i, 1) end"
        )
        redis.ask("EVAL", expire, "0")
        wait_until(lambda: redis.ask("ZCARD", "gruve:sessions") == "90000", "the index to shrink")


def test_a_redis_replica_is_never_taken_for_the_primary(
    start_server: StartServer, redis: Redis, tmp_path: Path
) -> None:
    server = start_server("--state", redis.url)
    with Redis(tmp_path) as empty, gruve.Client(server.address, resume_timeout=0) as client:
        client.open_session("digits", "live", keep_open=True)
        server.restart()
        empty.ask("CONFIG", "SET", "repl-diskless-sync-delay", "0")
        redis.ask("REPLICAOF", "127.0.0.1", str(empty.port))
        wait_until(lambda: redis.ask("DBSIZE") == "0", "the copy")
        with pytest.raises(gruve.Error, match="is a replica") as caught:
            client.attach_session("digits", "live")
        assert caught.value.code == "UNAVAILABLE"

        command = [BIN / "gruve-server", "--listen", "127.0.0.1:0", "--models", DIGITS / "models"]
        with Process([*command, "--state", redis.url]) as second:
            second.wait_for_log("is a replica")
            assert second.wait() == 1


@pytest.mark.parametrize("store", ["folder", "redis"])
def test_a_failed_open_leaves_a_tombstone_in_place(
    start_server: StartServer, redis: Redis, tmp_path: Path, store: str
) -> None:
    server = start_server("--state", redis.url if store == "redis" else tmp_path)
    with gruve.Client(server.address) as client:
        client.open_session("digits", "closed").close()
        client.open_session("digits", "open", keep_open=True)
    server.restart()
    with gruve.Client(server.address) as client:
        with pytest.raises(gruve.Error, match="already open"):
            client.open_sessions("digits", ["closed", "open"])
        with pytest.raises(gruve.Error, match="was closed"):
            client.attach_session("digits", "closed")
