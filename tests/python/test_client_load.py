"""Servers that are alive, but full or leaving."""

import asyncio
import queue
import signal

import grpc
import numpy as np
import pytest

import gruve
from gruve._transport import BlockingTransport
from pysupport.cases import Case
from pysupport.fixtures import StartServer
from python.support import Digits, refused


def test_health_needs_one_server_that_is_serving(start_server: StartServer) -> None:
    leaving, staying = start_server("--drain-delay", "1000"), start_server()
    leaving.signal(signal.SIGTERM)
    leaving.wait_for_log("shutting down")
    with gruve.Client(leaving.address) as client, refused("UNAVAILABLE", "is not serving"):
        client.check_health()

    async def check_both() -> None:
        async with gruve.AsyncClient([leaving.address, staying.address]) as client:
            for _ in range(2):
                await client.check_health()

    asyncio.run(check_both())


def test_a_request_that_is_cut_off_is_explained(start_server: StartServer) -> None:
    server = start_server("--max-queued-mib", "1")
    # The second is the server's own refusal, should all of the request arrive.
    why = "raise its --max-queued-mib|limit of 1048576 queued bytes"
    with gruve.Client(server.address) as client, refused("RESOURCE_EXHAUSTED", why):
        client.infer("digits", np.zeros((4096, 1024, 8), np.float32))


def test_a_step_waits_for_a_full_server_and_is_taken_once(
    start_server: StartServer, digits: Case, monkeypatch: pytest.MonkeyPatch
) -> None:
    server = start_server("--max-streams", "1")
    stream = Digits(digits)
    with gruve.Client(server.address) as client, grpc.insecure_channel(server.address) as channel:
        session = client.open_session("digits")
        stream.step(session, 0, 4)
        client.check_health()  # By its answer, the last step has given up its place.

        requests: queue.Queue[bytes | None] = queue.Queue()
        requests.put(b"")
        holder = channel.stream_stream("/gruve.v1.Gruve/Stream")(iter(requests.get, None))
        next(holder)
        with refused("RESOURCE_EXHAUSTED", "try again$"):
            client.infer("digits", digits.inputs)
        with pytest.raises(gruve.Error) as caught:
            client.infer("digits", digits.inputs)
        assert caught.value.reason == "OVERLOADED"

        pauses: list[float] = []

        async def pause(_: object, seconds: float) -> None:
            pauses.append(seconds)
            if len(pauses) == 3:
                requests.put(None)
                assert list(holder) == []

        monkeypatch.setattr(BlockingTransport, "sleep", pause)
        stream.step(session, 4, 8)
        assert pauses[2] > pauses[0]
        assert session.position == 8
