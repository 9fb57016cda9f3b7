"""All that can be done to sessions."""

import contextlib
import secrets
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gruve._cursor import Cursor
from gruve._errors import Error, GroupError, invalid
from gruve._finalizer import save_when_dropped
from gruve._info import SessionInfo, read_session
from gruve._messages import Fields, make_request
from gruve._models import Models
from gruve._records import name_of
from gruve._router import Router
from gruve._stepper import Errors, Stepper, errors_of, has_ended
from gruve._tensors import Arrays, Inputs, State, convert, decode, encode
from gruve._transport import Call

_ATTEMPTS = 3
_RECORDS_A_MESSAGE = 256


def _checked(session_id: object) -> str:
    if not isinstance(session_id, str):
        raise invalid(f"a session's id is {session_id!r}, expected a str")
    return session_id


def _or_random(session_id: object) -> str:
    return _checked(session_id) or secrets.token_hex(16)


def raise_first(errors: Errors) -> None:
    if errors:
        raise errors[min(errors)]


def raise_all(errors: Errors, outputs: Arrays | None = None) -> None:
    if errors:
        raise GroupError(errors, outputs or {})


class Sessions:
    """A method that gives Errors takes sessions of one model, which fail one by one."""

    def __init__(self, router: Router, models: Models) -> None:
        self._router = router
        self._models = models
        self._stepper = Stepper(router)
        self._lock = threading.Lock()
        # The client and each of its sessions refer to this object, so it is the last to go.
        self._cancel_finalizer = save_when_dropped(self, router, self._stepper)

    @contextlib.contextmanager
    def _claim(self, cursors: Sequence[Cursor]) -> Iterator[None]:
        with self._lock:
            for cursor in cursors:
                if cursor.busy:
                    raise Error("FAILED_PRECONDITION", f"{cursor} is in use by another call")
            for cursor in cursors:
                cursor.busy = True
        try:
            yield
        finally:
            for cursor in cursors:
                cursor.busy = False

    async def open(
        self,
        model: str,
        ids: int | Sequence[str],
        state: State | None,
        idle_timeout: float | None,
        keep_open: bool,
    ) -> list[Cursor]:
        if isinstance(ids, str) or (isinstance(ids, int) and ids < 0):
            raise invalid(f"ids is {ids!r}, expected a number of sessions or a list of ids")
        wanted = [""] * ids if isinstance(ids, int | np.integer) else list(ids)
        info = await self._models.fetch(model)
        fields = {
            "state": [] if state is None else encode(convert("state", state, info.state)),
            "idle_timeout_seconds": idle_timeout or 0,
        }
        for _ in range(_ATTEMPTS):
            cursors = [Cursor(model, _or_random(name), info, keep_open) for name in wanted]
            errors = await self._open(cursors, fields)
            # A random id is in use only if an earlier attempt opened it, and its reply was lost.
            if not errors or any(
                wanted[i] or e.code != "ALREADY_EXISTS" for i, e in errors.items()
            ):
                break
        raise_first(errors)
        return cursors

    async def _open(self, cursors: list[Cursor], fields: Fields) -> Errors:
        answers = await self._router.exchange(
            "OpenSessions", cursors, lambda rows: {"ids": [cursors[i].id for i in rows], **fields}
        )
        errors = errors_of(answers)
        if errors:  # All or none, across servers too.
            await self.close([cursor for i, cursor in enumerate(cursors) if i not in errors])
            return errors
        for cursor, answer in zip(cursors, answers, strict=True):
            cursor.restart(answer.response.generations[answer.row], 0)
            cursor.stored = answer.response.stored
        return {}

    async def attach(self, model: str, session_id: str, keep_open: bool) -> Cursor:
        cursor = Cursor(model, _checked(session_id), None, keep_open)
        info = await self._router.find(cursor)
        # An older server does not describe the session's model.
        described = info.HasField("model_info")
        cursor.model_info = info.model_info if described else await self._models.fetch(model)
        self._stepper.adopt(cursor, info)
        return cursor

    async def step(self, cursor: Cursor, inputs: Inputs) -> Arrays:
        arrays = convert("input", inputs, cursor.model_info.inputs)
        with self._claim([cursor]):
            rows = {name: array[None] for name, array in arrays.items()}
            outputs, errors = await self._stepper.step([cursor], rows)
        raise_first(errors)
        return {name: array[0, ...] for name, array in outputs.items()}

    async def step_rows(self, cursors: Sequence[Cursor], inputs: Inputs) -> Arrays:
        arrays = convert("input", inputs, cursors[0].model_info.inputs)
        with self._claim(cursors):
            outputs, errors = await self._stepper.step(cursors, arrays)
        raise_all(errors, outputs)
        return outputs

    async def get_state(self, cursor: Cursor) -> Arrays:
        with self._claim([cursor]):
            for _ in range(_ATTEMPTS):
                info = await self._router.ask("GetSession", cursor, {"return_state": True})
                if info.generation == cursor.generation and info.position >= cursor.position:
                    return decode(info.state)
                raise_first(await self._stepper.catch_up([cursor]))
        raise _moved(cursor, info)

    async def set_state(self, cursor: Cursor, state: State) -> None:
        tensors = encode(convert("state", state, cursor.model_info.state))
        await self.restart(cursor, "SetSessionState", {"state": tensors})

    async def restart(self, cursor: Cursor, method: str, fields: Fields) -> None:
        """Goes on from wherever the server says that the session is after `method`."""
        with self._claim([cursor]):
            info = await self._router.ask(method, cursor, fields)
            if (info.generation, info.position) != (cursor.generation, cursor.position):
                self._stepper.adopt(cursor, info)

    async def sync(self, cursor: Cursor) -> None:
        with self._claim([cursor]):
            # A server that is merely behind must not cost the session its kept steps.
            errors = await self._stepper.catch_up([cursor])
            for error in errors.values():
                if error.code not in ("OUT_OF_RANGE", "ABORTED", "DATA_LOSS"):
                    raise error
            info = await self._router.ask("GetSession", cursor, {})
            # It may have fallen behind again since.
            is_behind = not errors and cursor.kept_between(info.position, cursor.position)
            if info.generation != cursor.generation or (
                info.position != cursor.position and not is_behind
            ):
                self._stepper.adopt(cursor, info)

    async def fork(self, cursor: Cursor, new_id: str, keep_open: bool) -> Cursor:
        fork = Cursor(cursor.model, _or_random(new_id), cursor.model_info, keep_open)
        with self._claim([cursor]):
            raise_first(await self._stepper.checkpoint([cursor]))
            raise_first(await self._stepper.catch_up([cursor]))
            info = await self._router.ask("ForkSession", cursor, {"new_id": fork.id})
        fork.address = cursor.address
        self._stepper.adopt(fork, info)
        if fork.position != cursor.position:
            await self.close([fork])
            raise _moved(cursor, info)
        return fork

    async def checkpoint(self, cursors: Sequence[Cursor]) -> Errors:
        with self._claim(cursors):
            return await self._stepper.checkpoint(cursors)

    async def export(self, cursors: Sequence[Cursor]) -> tuple[list[bytes], Errors]:
        with self._claim(cursors):
            for _ in range(_ATTEMPTS):
                errors = await self._stepper.checkpoint(cursors)
                if errors := errors or await self._stepper.catch_up(cursors):
                    return [], errors
                before = [cursor.address for cursor in cursors]
                answers = await self._router.exchange(
                    "ExportSessions", cursors, most_rows=_RECORDS_A_MESSAGE
                )
                if errors := errors_of(answers):
                    return [], errors
                # Another server may have answered from an old copy.
                if before == [cursor.address for cursor in cursors]:
                    return [answer.response.records[answer.row] for answer in answers], {}
        raise Error("UNAVAILABLE", "the sessions kept moving between servers")

    async def import_records(self, records: Sequence[bytes]) -> None:
        if isinstance(records, bytes):
            raise invalid("expected a list of records, and got one record")
        for record in records:
            if not isinstance(record, bytes):
                raise invalid(f"a record is of type {type(record).__name__}, expected bytes")
        # Each goes to the replica where its session will be looked for.
        answers = await self._router.exchange(
            "ImportSessions",
            [Cursor(*name_of(record), None, keep_open=True) for record in records],
            lambda rows: {"records": [records[row] for row in rows]},
            _RECORDS_A_MESSAGE,
        )
        raise_all(errors_of(answers))

    async def close(self, cursors: Sequence[Cursor]) -> Errors:
        indexes = [index for index, cursor in enumerate(cursors) if not cursor.closed]
        with self._claim(cursors):
            answers = await self._router.exchange("CloseSessions", [cursors[i] for i in indexes])
        errors: Errors = {}
        for index, answer in zip(indexes, answers, strict=True):
            if answer.error and not has_ended(answer.error):
                errors[index] = answer.error
            else:
                cursors[index].closed = True
                self._stepper.forget(cursors[index])
        return errors

    async def leave(self, cursors: Sequence[Cursor]) -> Errors:
        """Ends a `with` block: closes each session, or makes it durable if it is to stay open."""
        errors: Errors = {}
        for action, keep_open in ((self.checkpoint, True), (self.close, False)):
            indexes = [i for i, cursor in enumerate(cursors) if cursor.keep_open == keep_open]
            failed = await action([cursors[index] for index in indexes])
            errors |= {indexes[place]: error for place, error in failed.items()}
        return errors

    async def leave_all(self) -> None:
        """Makes every session that is still open durable, and disconnects."""
        if self._router.transport.closed:
            return
        cursors = [c.snapshot() if c.busy else c for c in self._stepper.unsaved()]
        try:
            with self._claim(cursors):
                failures = await self._stepper.save_all(cursors)
            self._cancel_finalizer()
        finally:
            await self._router.transport.close()
        raise_first(dict(enumerate(failures.values())))

    async def list_all(self, model: str) -> list[SessionInfo]:
        found: dict[tuple[str, str], SessionInfo] = {}
        for address in await self._router.replicas.addresses():
            request = make_request("ListSessions", {"model": model})
            while True:
                (page,) = await self._router.send([Call(address, "ListSessions", request)])
                if isinstance(page, Error):
                    raise page
                for info in map(read_session, page.sessions):
                    # Replicas that share a store can each list it. Its owner is furthest on.
                    key = (info.model, info.id)
                    found[key] = max(found.get(key, info), info, key=lambda i: i.position)
                if not page.next_page_token:
                    break
                request.page_token = page.next_page_token
        return [found[key] for key in sorted(found)]


def _moved(cursor: Cursor, info: Any) -> Error:
    return Error(
        "OUT_OF_RANGE" if info.position != cursor.position else "ABORTED",
        f"{cursor} has changed: the server has it at position {info.position}, and this client "
        f"at {cursor.position}",
    )
