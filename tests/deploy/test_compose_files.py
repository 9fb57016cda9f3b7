"""The compose files, and their services as processes with the same settings."""

import asyncio
import contextlib
import json
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import tritonclient.grpc as triton
import yaml

import gruve
from deploy.container import DOCKER, DRAIN_SECONDS, Container
from pysupport.cases import Case
from pysupport.paths import DIGITS, need_program
from pysupport.processes import Process, Redis, clean_environment, free_port, wait_until
from python.support import Digits, Image
from web.support import open_stream, receive

SEQUENCES = range(1, 25)


def services_of(file: str) -> Any:
    return yaml.safe_load((DOCKER / file).read_text())["services"]


@pytest.mark.parametrize("file", ["compose.yaml", "compose.replicas.yaml"])
def test_docker_compose_accepts_it(file: str) -> None:
    command = [need_program("docker-compose"), "-f", str(DOCKER / file), "config", "--format=json"]
    environment = clean_environment() | {"MODELS": ""}
    for service in json.loads(subprocess.check_output(command, env=environment))[
        "services"
    ].values():
        sources = [volume["source"] for volume in service["volumes"] if volume["type"] == "bind"]
        assert all(Path(source).exists() for source in sources)
        if service["image"].startswith("gruve:"):
            assert service["image"] == f"gruve:{gruve.__version__}"
            delay = int(service["environment"].get("GRUVE_DRAIN_DELAY", 0))
            assert int(service["stop_grace_period"].removesuffix("s")) > delay + DRAIN_SECONDS


def test_promtool_accepts_its_configuration() -> None:
    subprocess.run(
        [need_program("promtool"), "check", "config", DOCKER / "prometheus.yml"], check=True
    )


def test_one_server_keeps_sessions_in_its_volume(tmp_path: Path, digits: Case) -> None:
    environment = services_of("compose.yaml")["gruve"]["environment"]
    places = {"/models": DIGITS / "models", "/state": tmp_path}
    with Container([], environment, places) as server, gruve.Client(server.address) as client:
        Digits(digits).step(client.open_session("digits", "mic"), 0, 4)
        assert server.probe("/metrics") == 200
    with Container([], environment, places) as server, gruve.Client(server.address) as client:
        Digits(digits).step(client.attach_session("digits", "mic"), 4, 8)


@dataclass
class Fleet:
    address: str
    web_address: str
    proxy: Process
    replicas: list[Container]


@pytest.fixture(params=["redis-server", "valkey-server"])
def fleet(request: pytest.FixtureRequest, tmp_path: Path) -> Iterator[Fleet]:
    services = services_of("compose.replicas.yaml")
    address, web_address = (f"127.0.0.1:{free_port()}" for _ in range(2))
    config = (DOCKER / "haproxy.cfg").read_text().replace("bind :8001", f"bind {address}")
    config = config.replace("bind :8000", f"bind {web_address}")
    # Addresses are numbers here, so it is never asked.
    config = config.replace("parse-resolv-conf", f"nameserver none 127.0.0.1:{free_port()}")
    with contextlib.ExitStack() as stack:
        options = services["valkey"]["command"][1:]
        store = stack.enter_context(Redis(tmp_path, *options, program=request.param))
        places: dict[str, str | Path] = {
            "/models": DIGITS / "models",
            "redis://valkey:6379": store.url,
        }
        replicas = []
        for name in re.findall(r"(\S+):8001 port 8002", config):
            replica = Container(["--threads=1"], services[name]["environment"], places)
            replicas.append(stack.enter_context(replica))
            checked = replica.http_address.rpartition(":")[2]
            config = config.replace(f"{name}:8001 port 8002", f"{replica.address} port {checked}")
            config = config.replace(f"{name}:8000", replica.web_address)
        (tmp_path / "haproxy.cfg").write_text(config)
        command = [need_program("haproxy"), "-db", "-f", str(tmp_path / "haproxy.cfg")]
        proxy = stack.enter_context(Process(command))
        wait_until(lambda: is_live(address), "HAProxy")
        yield Fleet(address, web_address, proxy, replicas)


def is_live(address: str) -> bool:
    with contextlib.suppress(gruve.Error), gruve.Client(address) as client:
        return bool(client.list_models())
    return False


def step_sequences(client: Any, digits: Case, frames: range) -> None:
    """As a program written for Triton would, but for the header."""
    for frame in frames:
        for sequence in SEQUENCES:
            part = np.s_[sequence : sequence + 1, frame : frame + 1]
            pixels = triton.InferInput("pixels", [1, 1, 8], "FP32")
            pixels.set_data_from_numpy(digits.inputs["pixels"][part])
            result = client.infer(
                "digits",
                [pixels],
                sequence_id=sequence,
                sequence_start=frame == 0,
                headers={"gruve-session": str(sequence)},
            )
            expected = digits.expected["probabilities"][part]
            got = result.as_numpy("probabilities")
            np.testing.assert_allclose(got, expected, digits.rtol, digits.atol)


def test_a_stock_client_outlives_a_replica(fleet: Fleet, digits: Case) -> None:
    with triton.InferenceServerClient(fleet.address) as client:
        step_sequences(client, digits, range(3))
        # Each sequence has been to one replica only, and each replica has had some.
        held = [replica.metric("gruve_sessions") for replica in fleet.replicas]
        assert sum(held) == len(SEQUENCES) and min(held) > 0

        fleet.replicas[0].kill()
        step_sequences(client, digits, range(3, 5))
        fleet.proxy.wait_for_log("gruve-1 is DOWN")
        # Its sessions return to it, and then leave again for a replica that has old copies.
        fleet.replicas[0].restart()
        fleet.proxy.wait_for_log("gruve-1 is UP")
        step_sequences(client, digits, range(5, 7))
        fleet.replicas[0].kill()
        step_sequences(client, digits, range(7, 8))


def test_the_python_client_outlives_a_replica(fleet: Fleet, digits: Case) -> None:
    with gruve.Client(fleet.address) as client, client.open_sessions("digits", 8) as group:
        Digits(digits).step(group, 0, 4)
        max(fleet.replicas, key=lambda replica: replica.metric("gruve_sessions")).kill()
        Digits(digits).step(group, 4, 8)
    fleet.proxy.wait_for_log("is DOWN.* 1 active")


def test_tasks_share_messages_through_the_proxy_and_keep_their_replicas(
    fleet: Fleet, digits: Case
) -> None:
    async def step_all(group: gruve.AsyncSessionGroup, rows: range) -> None:
        await asyncio.gather(*(Image(digits, i).step(s, rows) for i, s in enumerate(group)))

    async def main() -> None:
        async with gruve.AsyncClient(fleet.address) as client:
            sessions = [await client.open_session("digits", f"mic{i}") for i in range(40)]
            group = gruve.AsyncSessionGroup(sessions)
            await step_all(group, range(4))
            held = [replica.metric("gruve_sessions") for replica in fleet.replicas]
            assert sum(held) == len(group) and min(held) > 0
            fleet.replicas[0].kill()
            await step_all(group, range(4, 8))

    asyncio.run(main())


def test_a_web_socket_returns_to_its_replica(fleet: Fleet) -> None:
    for position in range(2):
        for index in range(12):
            with open_stream(fleet, "digits", session=f"mic{index}") as stream:
                assert receive(stream)[1]["position"] == position
                stream.send(json.dumps({"inputs": {"pixels": [[[0] * 8]]}}))
                receive(stream)
    held = [replica.metric("gruve_sessions") for replica in fleet.replicas]
    assert sum(held) == 12 and min(held) > 0
