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
from functools import partial
from typing import Any, NamedTuple, TypeVar

import grpc

from gruve._errors import Error
from gruve._messages import METHODS, path_of
from gruve._settings import Settings
from gruve._step_stream import StepStream

T = TypeVar("T")


class Call(NamedTuple):
    address: str
    method: str
    request: Any
    metadata: tuple[tuple[str, str], ...] = ()
    # None stands for the client's own timeout.
    timeout: float | None = None


class Event(abc.ABC):
    @abc.abstractmethod
    def set(self) -> None: ...

    @abc.abstractmethod
    async def wait(self, seconds: float | None = None) -> None: ...


class _ThreadEvent(Event):
    def __init__(self) -> None:
        self._event = threading.Event()

    def set(self) -> None:
        self._event.set()

    async def wait(self, seconds: float | None = None) -> None:
        self._event.wait(seconds)


class _TaskEvent(Event):
    def __init__(self) -> None:
        self._event = asyncio.Event()

    def set(self) -> None:
        self._event.set()

    async def wait(self, seconds: float | None = None) -> None:
        if seconds is None or self._event.is_set():
            await self._event.wait()
            return
        timer = asyncio.get_running_loop().call_later(seconds, self._event.set)
        try:
            await self._event.wait()
        finally:
            timer.cancel()


class _Connection:
    def __init__(self, channel: Any) -> None:
        self.channel = channel
        self.last_used = time.monotonic()
        self.stubs = {
            method: (channel.stream_stream if method == "Stream" else channel.unary_unary)(
                path_of(method), request.SerializeToString, response.FromString
            )
            for method, (request, response) in METHODS.items()
        }


def _to_error(call: Call, failure: Any) -> Error:
    trailers = dict(iter(failure.trailing_metadata() or ()))
    reason = trailers.get("gruve-reason", "")
    return _explain(call, Error(failure.code().name, failure.details() or "", reason))


def _explain(call: Call, error: Error) -> Error:
    code, message = error.code, error.message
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
    return Error(code, message, error.reason)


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
    async def step(self, call: Call) -> Any:
        """Works like `call` for one step that names its replica, in the cheapest way there is."""

    @abc.abstractmethod
    def new_event(self) -> Event: ...

    @abc.abstractmethod
    async def let_others_run(self) -> None:
        """Lets the tasks that are ready take their turn."""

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
        timeout = call.timeout or self._settings.timeout
        return stub(call.request, timeout=timeout, metadata=metadata)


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

    async def step(self, call: Call) -> Any:
        # A blocking stream needs threads of gRPC's, which cost more than a call does.
        return (await self.call([call]))[0]

    def new_event(self) -> Event:
        return _ThreadEvent()

    async def let_others_run(self) -> None:
        pass

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def resolve(self, host: str, port: str) -> Sequence[Any]:
        return socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)

    async def _close_channel(self, channel: Any) -> None:
        channel.close()


class AsyncioTransport(Transport):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, grpc.aio)
        # The streams that carry no message now, by address and replica.
        self._idle_streams: dict[tuple[str, int], list[StepStream]] = {}
        self._streams: set[StepStream] = set()

    async def close(self) -> None:
        # Otherwise gRPC would raise CancelledError in the task that awaits an answer.
        for stream in list(self._streams):
            stream.abandon(Error("CANCELLED", "the client is closed"))
        await super().close()

    async def call(self, calls: Sequence[Call]) -> list[Any]:
        if len(calls) == 1:
            return [await self._call_one(calls[0])]
        return await asyncio.gather(*map(self._call_one, calls))

    async def _call_one(self, call: Call) -> Any:
        try:
            return await self._start(self._stub(call), call)
        except grpc.RpcError as failure:
            return _to_error(call, failure)

    async def step(self, call: Call) -> Any:
        key = (call.address, call.request.replica)
        idle = self._idle_streams.get(key)
        stream = idle.pop() if idle else None
        if stream is None or not stream.is_open:
            stub = self._stub(call._replace(method="Stream"))
            started = stub(metadata=self._settings.token.metadata + call.metadata)
            stream = StepStream(started, self._settings.timeout, partial(self._forget, key))
            self._streams.add(stream)
        response = await stream.exchange(call.request)
        if isinstance(response, Error):
            return _explain(call, response)
        if connection := self._connections.get(call.address):
            connection.last_used = time.monotonic()
        self._idle_streams.setdefault(key, []).append(stream)
        return response

    def _forget(self, key: tuple[str, int], stream: StepStream) -> None:
        self._streams.discard(stream)
        if others := [idle for idle in self._idle_streams.pop(key, ()) if idle is not stream]:
            self._idle_streams[key] = others

    def new_event(self) -> Event:
        return _TaskEvent()

    async def let_others_run(self) -> None:
        await asyncio.sleep(0)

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
