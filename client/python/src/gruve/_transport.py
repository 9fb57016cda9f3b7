"""Makes gRPC calls. This is the only part that differs between the blocking and asyncio clients.

Everything else is written once, as coroutines that await only a Transport. BlockingTransport never
suspends, so `run_blocking` runs such a coroutine to its end without an event loop.
"""

import abc
import asyncio
import socket
import threading
import time
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, NamedTuple, TypeVar

import grpc

from gruve._errors import Error
from gruve._messages import METHODS, path_of
from gruve._settings import Settings

T = TypeVar("T")


class Call(NamedTuple):
    address: str
    method: str
    request: Any
    metadata: tuple[tuple[str, str], ...] = ()


class _Connection:
    def __init__(self, channel: Any) -> None:
        self.channel = channel
        self.last_used = time.monotonic()
        self.stubs = {
            method: channel.unary_unary(
                path_of(method), request.SerializeToString, response.FromString
            )
            for method, (request, response) in METHODS.items()
            if method != "Stream"
        }


def _to_error(call: Call, failure: Any) -> Error:
    code, message = failure.code().name, failure.details() or ""
    if code in ("UNAVAILABLE", "DEADLINE_EXCEEDED"):
        message = f"server {call.address}: {message}"
    elif code == "UNIMPLEMENTED" and not message:
        message = f"server {call.address} has no {call.method}: it may not be gruve"
    elif code == "RESOURCE_EXHAUSTED" and "RST_STREAM" in message:
        # gRPC ends the call before gruve can say why.
        message = (
            f"server {call.address} had no room to receive a request of "
            f"{call.request.ByteSize()} bytes: send less, or raise its --max-queued-mib"
        )
    trailers = dict(iter(failure.trailing_metadata() or ()))
    return Error(code, message, trailers.get("gruve-reason", ""))


class Transport(abc.ABC):
    """Owns a connection to each server. gRPC connects when it is used, and again if it breaks."""

    def __init__(self, settings: Settings, channels: Any) -> None:
        self._settings = settings
        self._channels = channels
        self._lock = threading.Lock()
        self._connections: dict[str, _Connection] = {}
        # The DNS name that each numeric address came from.
        self.names: dict[str, str] = {}
        self.closed = False

    @abc.abstractmethod
    async def call(self, calls: Sequence[Call]) -> list[Any]:
        """Makes the calls at the same time. Returns a response or an Error for each."""

    @abc.abstractmethod
    async def sleep(self, seconds: float) -> None: ...

    @abc.abstractmethod
    async def resolve(self, host: str, port: str) -> Sequence[Any]:
        """Returns what getaddrinfo does."""

    @abc.abstractmethod
    async def _close_channel(self, channel: Any) -> None: ...

    async def close(self) -> None:
        self.closed = True
        await self._drop(lambda address, connection: True)

    async def keep_only(self, addresses: Sequence[str]) -> None:
        """Drops connections to other addresses, once they have been idle for twice the timeout."""
        before = time.monotonic() - 2 * self._settings.timeout
        await self._drop(lambda address, c: address not in addresses and c.last_used < before)

    async def _drop(self, unwanted: Callable[[str, _Connection], bool]) -> None:
        with self._lock:
            addresses = [
                a for a, connection in self._connections.items() if unwanted(a, connection)
            ]
            dropped = [self._connections.pop(address) for address in addresses]
        for connection in dropped:
            await self._close_channel(connection.channel)

    def _stub(self, call: Call) -> Any:
        with self._lock:
            if self.closed:
                raise Error("FAILED_PRECONDITION", "the client is closed")
            if call.address not in self._connections:
                self._connections[call.address] = _Connection(self._connect(call.address))
            connection = self._connections[call.address]
            connection.last_used = time.monotonic()
        return connection.stubs[call.method]

    def _connect(self, address: str) -> Any:
        options = self._settings.channel_options(address, self.names.get(address))
        if self._settings.credentials is None:
            return self._channels.insecure_channel(address, options)
        return self._channels.secure_channel(address, self._settings.credentials, options)

    def _start(self, stub: Any, call: Call) -> Any:
        metadata = self._settings.token.metadata + call.metadata
        return stub(call.request, timeout=self._settings.timeout, metadata=metadata)


class BlockingTransport(Transport):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, grpc)

    async def call(self, calls: Sequence[Call]) -> list[Any]:
        if len(calls) == 1:  # gRPC would start a thread for a future.
            try:
                return [self._start(self._stub(calls[0]), calls[0])]
            except grpc.RpcError as failure:
                return [_to_error(calls[0], failure)]
        futures = [self._start(self._stub(call).future, call) for call in calls]
        return [
            future.result() if future.exception() is None else _to_error(call, future)
            for call, future in zip(calls, futures, strict=True)
        ]

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def resolve(self, host: str, port: str) -> Sequence[Any]:
        return socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)

    async def _close_channel(self, channel: Any) -> None:
        channel.close()


class AsyncioTransport(Transport):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, grpc.aio)

    async def call(self, calls: Sequence[Call]) -> list[Any]:
        if len(calls) == 1:
            return [await self._call_one(calls[0])]
        return await asyncio.gather(*map(self._call_one, calls))

    async def _call_one(self, call: Call) -> Any:
        try:
            return await self._start(self._stub(call), call)
        except grpc.RpcError as failure:
            return _to_error(call, failure)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def resolve(self, host: str, port: str) -> Sequence[Any]:
        return await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)

    async def _close_channel(self, channel: Any) -> None:
        await channel.close()


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine that awaits only a BlockingTransport, and returns its result."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    raise RuntimeError("a blocking call suspended")
