"""What a greedy tenant does to a server. Each action runs until its process is ended.

Usage: python -m bench.compare.abuse ACTION ADDRESS TOKEN
"""

import asyncio
import contextlib
import itertools
import resource
import socket
import sys
from typing import Any

import grpc
import numpy as np

from gruve._messages import METHODS, make_request, path_of

MODEL = "small"
INPUTS = 128


def tensor(*shape: int) -> dict[str, Any]:
    data = np.zeros(shape, np.float32).tobytes()
    return {"name": "x", "type": "DATA_TYPE_FLOAT32", "dims": shape, "data": data}


class Tenant:
    def __init__(self, address: str, token: str) -> None:
        self._address = address
        self._metadata = [("authorization", f"Bearer {token}")]
        self._channel = grpc.aio.insecure_channel(
            address, [("grpc.max_receive_message_length", -1)]
        )
        self._held: list[Any] = []

    async def _call(self, method: str, request: bytes) -> None:
        with contextlib.suppress(grpc.RpcError):
            await self._channel.unary_unary(path_of(method))(request, metadata=self._metadata)

    def _stream(self) -> Any:
        self._held.append(self._channel.stream_stream(path_of("Stream"))(metadata=self._metadata))
        return self._held[-1]

    async def sessions(self) -> None:
        fields = {"model": MODEL, "ids": [""] * 65536, "idle_timeout_seconds": 1e9}
        request = make_request("OpenSessions", fields).SerializeToString()
        while True:
            await self._call("OpenSessions", request)

    async def streams(self) -> None:
        for _ in range(20_000):
            self._stream()
            await asyncio.sleep(0)

    async def unread(self) -> None:
        async def send(number: int) -> None:
            ids = [f"{number}-{row}" for row in range(256)]
            opening = make_request("OpenSessions", {"model": MODEL, "ids": ids})
            call = self._channel.unary_unary(path_of("OpenSessions"))
            reply = await call(opening.SerializeToString(), metadata=self._metadata)
            generations = METHODS["OpenSessions"][1].FromString(reply).generations
            step = {"model": MODEL, "ids": ids, "generations": generations, "positions": [0] * 256}
            request = make_request(
                "Stream", {"step": step | {"inputs": [tensor(256, 1, 1, INPUTS)]}}
            )
            stream = self._stream()
            with contextlib.suppress(grpc.RpcError, asyncio.InvalidStateError):
                for position in itertools.count():
                    request.step.positions[:] = [position] * 256
                    await stream.write(request.SerializeToString())

        await asyncio.gather(*map(send, range(80)))

    async def connections(self) -> None:
        resource.setrlimit(
            resource.RLIMIT_NOFILE, 2 * resource.getrlimit(resource.RLIMIT_NOFILE)[1:]
        )
        host, port = self._address.split(":")
        for _ in range(10_100):
            self._held.append(socket.create_connection((host, int(port))))
            await asyncio.sleep(0.0001)

    async def requests(self) -> None:
        fields = {"model": MODEL, "inputs": [tensor(20_000, 1, INPUTS)]}
        request = make_request("Infer", fields).SerializeToString()
        while True:
            await asyncio.gather(*(self._call("Infer", request) for _ in range(100)))


async def main() -> None:
    action, address, token = sys.argv[1:]
    tenant = Tenant(address, token)
    await getattr(tenant, action)()
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main())
