"""Saves the steps of a client that is never closed, when it is collected or the program ends."""

import dataclasses
import os
import sys
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from gruve._errors import Error, printable
from gruve._router import Router
from gruve._settings import Settings
from gruve._stepper import Stepper
from gruve._transport import BlockingTransport, Call, finish

# A resume_timeout of 0 must still leave time for one try.
_MIN_SECONDS = 2.0


class _FinalTransport(BlockingTransport):
    """Has one deadline for all its calls, and starts no thread, which Python forbids at exit."""

    def __init__(self, settings: Settings, seconds: float) -> None:
        super().__init__(settings)
        self._deadline = time.monotonic() + seconds

    async def call(self, calls: Sequence[Call]) -> list[Any]:
        results: list[Any] = []
        for call in calls:
            left = self._deadline - time.monotonic()
            if left <= 0:
                raise Error("DEADLINE_EXCEEDED", "no server confirmed a checkpoint in time")
            self._settings = dataclasses.replace(self._settings, timeout=left)
            results += await super().call([call])
        return results


def _save(router: Router, stepper: Stepper, process: int) -> None:
    cursors = [cursor.snapshot() for cursor in stepper.unsaved()]
    # The child of a fork has copies of its parent's sessions, which are not its own to save.
    if not cursors or os.getpid() != process:
        return
    settings = router.settings
    # The client's own connections may belong to an event loop that has ended.
    transport = _FinalTransport(
        settings, min(max(settings.resume_timeout, _MIN_SECONDS), settings.timeout)
    )
    transport.names = dict(router.transport.names)
    try:
        failures = finish(Stepper(Router(settings, transport)).save_all(cursors))
    except Error as error:
        failures = {cursor: error for cursor in cursors if cursor.is_unsaved}
    finally:
        finish(transport.close())
    if failures:
        cursor, cause = next(iter(failures.items()))
        others = f", and {len(failures) - 1} more are unsaved" if len(failures) > 1 else ""
        print(
            f"gruve: {cursor} is at position {cursor.position}, but may be saved only up to "
            f"{cursor.durable_position}{others}: {printable(cause.message)}",
            file=sys.stderr,
        )


def save_when_dropped(owner: object, router: Router, stepper: Stepper) -> Callable[[], object]:
    """Returns a function that cancels it. Neither `router` nor `stepper` may refer to `owner`."""
    return weakref.finalize(owner, _save, router, stepper, os.getpid()).detach
