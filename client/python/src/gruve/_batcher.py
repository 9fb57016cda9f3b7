"""Sends the steps that tasks or threads take at the same time in one message."""

import threading
import time
from typing import Any, NamedTuple

from gruve._client_session import ClientSession, Layout, Step, step_fields
from gruve._errors import Error
from gruve._messages import make_request
from gruve._router import MAX_ROWS, Router, routing_header
from gruve._tensors import Arrays, decode_rows
from gruve._transport import Call, Event

# The longest that a step waits for others. docs/python.md states these two limits.
_MAX_WAIT_SECONDS = 0.002
_MAX_STEP_BYTES = 256 << 10
_MAX_MESSAGE_BYTES = 4 << 20
_MAX_IDLE_QUEUES = 1024


class Row(NamedTuple):
    """One session's part of a response."""

    response: Any
    row: int
    outputs: Arrays


class _Key(NamedTuple):
    """Steps can share a message only if these are equal."""

    address: str
    replica: int
    model: str
    layout: Layout


class _Batch:
    def __init__(self, max_rows: int, full: Event, done: Event) -> None:
        self.max_rows = max_rows
        self.sessions: list[ClientSession] = []
        self.steps: list[Step] = []
        self.full = full
        self.done = done
        # This stays if the task or thread that sends the batch is interrupted.
        self.error: Error | None = Error("CANCELLED", "the call was cancelled")
        self.rows: list[Row | None] = []


class _Queue:
    """The steps of one key that are waiting or in flight."""

    def __init__(self) -> None:
        self.forming: _Batch | None = None
        self.active = 0
        # The most steps that were active at once: since the last message left, and before it.
        self.peak = 0
        self.expected = 0
        self.sent_at = 0.0


class Batcher:
    """Makes one attempt at a step. Retries, replays and failover are left to the Stepper.

    The first step of a batch sends it. It waits only if other steps were recently active beside
    its predecessors, and only until as many have come again.
    """

    def __init__(self, router: Router) -> None:
        self._router = router
        self._lock = threading.Lock()
        self._queues: dict[_Key, _Queue] = {}

    async def send(self, session: ClientSession, step: Step) -> Row | Error | None:
        """Returns an Error if the whole message failed, and None if the step was not taken."""
        address, size = session.address, step.size()
        if not address or not session.replica or step.finishes or size > _MAX_STEP_BYTES:
            return None
        if self._router.replicas.in_cooldown(address):
            return None
        key = _Key(address, session.replica, session.model, step.layout)
        with self._lock:
            queue = self._queues.get(key) or self._add_queue(key)
            batch = queue.forming or self._add_batch(queue, size)
            row = len(batch.steps)
            batch.sessions.append(session)
            batch.steps.append(step)
            queue.active += 1
            queue.peak = max(queue.peak, queue.active)
            if row + 1 == batch.max_rows:
                queue.forming = None
            if row + 1 >= min(max(queue.peak, queue.expected), batch.max_rows):
                batch.full.set()
        if row == 0:
            await self._lead(key, queue, batch)
        else:
            await batch.done.wait()
        return batch.error or batch.rows[row]

    def _add_queue(self, key: _Key) -> _Queue:
        if len(self._queues) >= _MAX_IDLE_QUEUES:
            self._queues = {key: queue for key, queue in self._queues.items() if queue.active}
        return self._queues.setdefault(key, _Queue())

    def _add_batch(self, queue: _Queue, step_bytes: int) -> _Batch:
        max_rows = min(_MAX_MESSAGE_BYTES // step_bytes, MAX_ROWS)
        event = self._router.transport.new_event
        queue.forming = _Batch(max_rows, event(), event())
        return queue.forming

    async def _lead(self, key: _Key, queue: _Queue, batch: _Batch) -> None:
        try:
            try:
                await self._router.transport.let_others_run()
                left = queue.sent_at + _MAX_WAIT_SECONDS - time.monotonic()
                if left > 0:
                    await batch.full.wait(left)
            finally:
                with self._lock:
                    if queue.forming is batch:
                        queue.forming = None
                    queue.expected, queue.peak = queue.peak, queue.active
                    queue.sent_at = time.monotonic()
            await self._exchange(key, batch)
        finally:
            with self._lock:
                queue.active -= len(batch.steps)
            batch.done.set()

    async def _exchange(self, key: _Key, batch: _Batch) -> None:
        fields = step_fields(batch.sessions, batch.steps)
        request = make_request("Step", {"model": key.model, "replica": key.replica, **fields})
        call = Call(key.address, "Step", request, routing_header(batch.sessions[0].id))
        response = await self._router.transport.step(call)
        self._router.note_result(call, response)
        if isinstance(response, Error):
            batch.error = response
            return
        outputs = decode_rows(response, len(batch.steps))
        batch.rows = [Row(response, row, arrays) for row, arrays in enumerate(outputs)]
        for error in response.errors:
            batch.rows[error.row] = None
        batch.error = None
