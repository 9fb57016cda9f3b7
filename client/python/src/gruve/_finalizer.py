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
from gruve._transport import BlockingTransport, Call, run_blocking

# A resume_timeout of 0 must still leave time for one try.
_MIN_SECONDS = 2.0


class _FinalTransport(BlockingTransport):
    """Has one deadline for all its calls. It starts no threads, since that is forbidden at exit."""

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
    sessions = [session.snapshot() for session in stepper.unsaved()]
    # The child of a fork has copies of its parent's sessions, which are not its own to save.
    if not sessions or os.getpid() != process:
        return
    settings = router.settings
    # The client's own connections may belong to an event loop that has ended.
    transport = _FinalTransport(
        settings, min(max(settings.resume_timeout, _MIN_SECONDS), settings.timeout)
    )
    transport.names = dict(router.transport.names)
    try:
        failures = run_blocking(Stepper(Router(settings, transport)).save_all(sessions))
    except Error as error:
        failures = {session: error for session in sessions if session.is_unsaved}
    finally:
        run_blocking(transport.close())
    if failures:
        session, cause = next(iter(failures.items()))
        others = f", and {len(failures) - 1} more are unsaved" if len(failures) > 1 else ""
        print(
            f"gruve: {session} is at position {session.position}, but may be saved only up to "
            f"{session.durable_position}{others}: {printable(cause.message)}",
            file=sys.stderr,
        )


def save_when_dropped(owner: object, router: Router, stepper: Stepper) -> Callable[[], object]:
    """Saves unsaved steps when `owner` is collected. Returns a function that cancels this.

    Neither `router` nor `stepper` may refer to `owner`.
    """
    return weakref.finalize(owner, _save, router, stepper, os.getpid()).detach
