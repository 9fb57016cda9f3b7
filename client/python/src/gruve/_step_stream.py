"""The asyncio client's streams of steps, on which a message costs less than a call does."""

import asyncio
from collections.abc import Callable
from typing import Any

import grpc

from gruve._errors import Error, from_row
from gruve._messages import make_request

# A proxy may drop a stream that stays idle, which would look like a failed server.
_IDLE_SECONDS = 1.0


class StepStream:
    """Carries one message at a time. It ends when a message fails or is late, or when it idles."""

    def __init__(self, call: Any, timeout: float, on_end: Callable[["StepStream"], None]) -> None:
        self._call = call
        self._timeout = timeout
        self._on_end = on_end
        self._loop = asyncio.get_running_loop()
        self._busy = False
        # Why this client has cancelled the call, if it has.
        self._abandoned: Error | None = None
        self._changed_at = self._loop.time()
        # One timer for the stream costs less than one for each message.
        self._timer = self._loop.call_later(min(timeout, _IDLE_SECONDS), self._check_time)

    @property
    def is_open(self) -> bool:
        return not self._call.done()

    async def exchange(self, request: Any) -> Any:
        """Returns the StepResponse, or an Error."""
        self._busy, self._changed_at = True, self._loop.time()
        try:
            await self._call.write(make_request("Stream", {"step": request}))
            response = await self._call.read()
        except (grpc.RpcError, asyncio.InvalidStateError):
            response = grpc.aio.EOF
        except asyncio.CancelledError:
            # gRPC raises this also when the call is cancelled, and the task is not.
            self.end()
            if self._abandoned is None:
                raise
            return self._abandoned
        if response is grpc.aio.EOF:
            code, details = await self._call.code(), await self._call.details()
            self.end()
            return Error("UNAVAILABLE" if code == grpc.StatusCode.OK else code.name, details)
        if response.HasField("error"):
            # The cause may be that the stream leads to the wrong replica.
            self.end()
            return from_row(response.error)
        self._busy, self._changed_at = False, self._loop.time()
        return response.step

    def abandon(self, why: Error) -> None:
        """Ends the stream. A message in flight gets `why` for its answer."""
        self._abandoned = why
        self.end()

    def end(self) -> None:
        self._timer.cancel()
        self._call.cancel()
        self._on_end(self)

    def _check_time(self) -> None:
        left = self._changed_at + (self._timeout if self._busy else _IDLE_SECONDS)
        left -= self._loop.time()
        if left > 0:
            pause = min(left, self._timeout, _IDLE_SECONDS)
            self._timer = self._loop.call_later(pause, self._check_time)
        else:
            self.abandon(Error("DEADLINE_EXCEEDED", "Deadline Exceeded"))
