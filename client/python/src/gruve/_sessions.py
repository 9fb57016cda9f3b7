"""The operations on sessions, which the blocking and asyncio classes both wrap."""

import contextlib
import secrets
import struct
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gruve._client_session import ClientSession
from gruve._errors import Error, Errors, GroupError, invalid, quoted, raise_all, raise_first
from gruve._finalizer import save_when_dropped
from gruve._info import SessionInfo, read_model, read_session
from gruve._messages import Fields, make_request
from gruve._models import ModelApi
from gruve._router import Router
from gruve._stepper import Stepper, errors_of, has_ended
from gruve._tensors import Arrays, Converter, Inputs, State, decode, encode
from gruve._transport import Call

_ATTEMPTS = 3
_RECORDS_PER_MESSAGE = 256
# Where the names start in an exported record. docs/reliability.md describes its format.
_NAMES_OFFSET = 48


def checked_id(session_id: object) -> str:
    if not isinstance(session_id, str):
        raise invalid(f"a session's id is {session_id!r}, expected a str")
    return session_id


def checked_frames(frames: object) -> int:
    if not isinstance(frames, int | np.integer) or abs(int(frames)) >= 2**63:
        raise invalid(f"frames is {frames!r}, expected a number of frames")
    return int(frames)


def checked_record(record: object) -> bytes:
    if not isinstance(record, bytes):
        raise invalid(f"a record is of type {type(record).__name__}, expected bytes")
    return record


def wanted_ids(ids: int | Sequence[str]) -> list[str]:
    """Returns an id for each session, which is empty if it is to be random."""
    if isinstance(ids, str) or (isinstance(ids, int) and ids < 0):
        raise invalid(f"ids is {ids!r}, expected a number of sessions or a list of ids")
    return [""] * ids if isinstance(ids, int | np.integer) else list(ids)


def _or_random(session_id: object) -> str:
    return checked_id(session_id) or secrets.token_hex(16)


def _record_name(record: bytes) -> tuple[str, str]:
    """Returns a record's model and id. If it is damaged, both are empty, and a server says why."""
    names = []
    offset = _NAMES_OFFSET
    try:
        for _ in range(2):
            (size,) = struct.unpack_from("<I", record, offset)
            (name,) = struct.unpack_from(f"{size}s", record, offset + 4)
            names.append(name.decode())
            offset += 4 + size
    except (struct.error, UnicodeDecodeError):
        return "", ""
    return names[0], names[1]


class Opening(NamedTuple):
    """The options of a new session."""

    state: State | None
    idle_timeout: float | None
    keep_open: bool
    sample_rate: int | None

    def fields(self, converter: Converter) -> Fields:
        return {
            "state": encode(converter.state(self.state, self.sample_rate)),
            "idle_timeout_seconds": self.idle_timeout or 0,
        }


class SessionApi:
    """A method that returns Errors takes sessions of one model, and each can fail on its own."""

    def __init__(self, router: Router, models: ModelApi) -> None:
        self._router = router
        self._models = models
        self._stepper = Stepper(router)
        self._lock = threading.Lock()
        # The client and each of its sessions refer to this object, so it is collected last.
        self._cancel_finalizer = save_when_dropped(self, router, self._stepper)

    @contextlib.contextmanager
    def _claim(self, sessions: Sequence[ClientSession]) -> Iterator[None]:
        with self._lock:
            for session in sessions:
                if session.busy:
                    raise Error("FAILED_PRECONDITION", f"{session} is in use by another call")
            for session in sessions:
                session.busy = True
        try:
            yield
        finally:
            for session in sessions:
                session.busy = False

    async def _converter_of(self, model: str) -> Converter:
        return Converter(
            await self._router.until_reachable(lambda: self._models.describe_model(model))
        )

    async def open(
        self, model: str, ids: int | Sequence[str], opening: Opening
    ) -> list[ClientSession]:
        wanted = wanted_ids(ids)
        converter = await self._converter_of(model)
        fields = opening.fields(converter)
        for _ in range(_ATTEMPTS):
            sessions = [
                ClientSession(model, _or_random(name), converter, opening.keep_open)
                for name in wanted
            ]
            errors = await self._open(sessions, fields)
            # A random id is in use only if an earlier attempt opened it, and its reply was lost.
            if not errors or any(
                wanted[i] or e.code != "ALREADY_EXISTS" for i, e in errors.items()
            ):
                break
        raise_first(errors)
        return sessions

    async def _open(self, sessions: list[ClientSession], fields: Fields) -> Errors:
        answers = await self._router.exchange(
            "OpenSessions", sessions, lambda rows: {"ids": [sessions[i].id for i in rows], **fields}
        )
        errors = errors_of(answers)
        if errors:  # Open all or none, even across servers.
            await self.close([session for i, session in enumerate(sessions) if i not in errors])
            return errors
        for session, answer in zip(sessions, answers, strict=True):
            session.restart(answer.response.generations[answer.row], 0)
            session.stored = answer.response.stored
        return {}

    async def attach(self, model: str, session_id: str, keep_open: bool) -> ClientSession:
        session = ClientSession(model, checked_id(session_id), Converter(), keep_open)
        self._adopt(session, await self._router.find(session))
        return session

    def _adopt(self, session: ClientSession, info: Any) -> None:
        session.converter = Converter(read_model(info.model_info))
        self._stepper.adopt(session, info)

    async def attach_or_open(self, model: str, session_id: str, opening: Opening) -> ClientSession:
        session = ClientSession(model, checked_id(session_id), Converter(), opening.keep_open)
        info = None
        # Replicas that share no store do not know each other's sessions, so ask them all first. A
        # state needs the model's types, which a session that is open does not.
        if opening.state is not None or len(await self._router.replicas.addresses()) > 1:
            try:
                info = await self._router.find(session)
            except Error as error:
                if not has_ended(error):
                    raise
        if info is None:
            converter = Converter() if opening.state is None else await self._converter_of(model)
            fields = opening.fields(converter) | {"return_model": True}
            info = await self._router.ask("AttachOrOpenSession", session, fields)
        if opening.sample_rate not in (None, info.sample_rate):
            raise Error(
                "FAILED_PRECONDITION",
                f"{session} is open with a sample rate of {info.sample_rate} Hz, "
                f"not {opening.sample_rate}",
            )
        self._adopt(session, info)
        return session

    async def describe(self, session: ClientSession) -> SessionInfo:
        with self._claim([session]):
            raise_first(await self._stepper.send_unanswered([session]))
            raise_first(await self._stepper.catch_up([session]))
            return read_session(await self._router.ask("GetSession", session, {}))

    async def step(self, session: ClientSession, inputs: Inputs, finishes: bool = False) -> Arrays:
        arrays = session.converter.inputs(inputs)
        with self._claim([session]):
            return await self._stepper.step(session, arrays, finishes)

    async def step_rows(
        self, sessions: Sequence[ClientSession], inputs: Inputs, finishes: bool = False
    ) -> Arrays:
        arrays = sessions[0].converter.inputs(inputs)
        with self._claim(sessions):
            outputs, errors = await self._stepper.step_rows(sessions, arrays, finishes)
        raise_all(errors, outputs)
        return outputs

    async def forecast(
        self, session: ClientSession, inputs: Inputs, frames: int, output: str, input: str
    ) -> Arrays:
        fields = {
            "inputs": encode(session.converter.inputs(inputs)),
            "frames": checked_frames(frames),
            "feedback_output": output,
            "feedback_input": input,
        }
        with self._claim([session]):
            raise_first(await self._stepper.send_unanswered([session]))
            fields |= {"generation": session.generation, "position": session.position}
            try:
                return decode((await self._router.ask("Forecast", session, fields)).outputs)
            except Error as error:
                if error.code != "OUT_OF_RANGE":
                    raise
            raise_first(await self._stepper.catch_up([session]))
            return decode((await self._router.ask("Forecast", session, fields)).outputs)

    async def get_state(self, session: ClientSession) -> Arrays:
        with self._claim([session]):
            raise_first(await self._stepper.send_unanswered([session]))
            for _ in range(_ATTEMPTS):
                info = await self._router.ask("GetSession", session, {"return_state": True})
                if info.generation == session.generation and info.position >= session.position:
                    return decode(info.state)
                raise_first(await self._stepper.catch_up([session]))
        raise _changed_error(session, info)

    async def set_state(self, session: ClientSession, state: State) -> None:
        tensors = encode(session.converter.state(state))
        await self._restart(session, "SetSessionState", {"state": tensors})

    async def reset(self, session: ClientSession) -> None:
        await self._restart(session, "ResetSession", {})

    async def _restart(self, session: ClientSession, method: str, fields: Fields) -> None:
        """Calls `method`, which replaces the state, and adopts the session's new position."""
        with self._claim([session]):
            raise_first(await self._stepper.send_unanswered([session]))
            session.unanswered_restart = (method, fields)
            await self._stepper.send_restart(session)

    async def sync(self, session: ClientSession) -> None:
        with self._claim([session]):
            session.unanswered, session.unanswered_restart, session.unsent = None, None, []
            # Replay first, since adopting the position of a server that is behind would lose steps.
            errors = await self._stepper.catch_up([session])
            for error in errors.values():
                if error.code not in ("OUT_OF_RANGE", "ABORTED", "DATA_LOSS"):
                    raise error
            info = await self._router.ask("GetSession", session, {})
            # The server may have been lost again since the replay.
            is_behind = not errors and session.steps_between(info.position, session.position)
            if info.generation != session.generation or (
                info.position != session.position and not is_behind
            ):
                self._stepper.adopt(session, info)

    async def fork(self, session: ClientSession, new_id: str, keep_open: bool) -> ClientSession:
        fork = ClientSession(session.model, _or_random(new_id), session.converter, keep_open)
        with self._claim([session]):
            raise_first(await self._stepper.send_unanswered([session]))
            raise_first(await self._stepper.checkpoint([session]))
            raise_first(await self._stepper.catch_up([session]))
            try:
                info = await self._router.ask("ForkSession", session, {"new_id": fork.id})
                fork.address = session.address
            except Error as error:
                # A random id is in use only if an attempt whose reply was lost has opened it.
                if new_id or error.code != "ALREADY_EXISTS":
                    raise
                info = await self._router.find(fork)
        self._stepper.adopt(fork, info)
        if fork.position != session.position:
            await self.close([fork])
            raise _changed_error(session, info)
        return fork

    async def checkpoint(self, sessions: Sequence[ClientSession]) -> Errors:
        with self._claim(sessions):
            errors = await self._stepper.send_unanswered(sessions)
            return errors or await self._stepper.checkpoint(sessions)

    async def export(self, sessions: Sequence[ClientSession]) -> tuple[list[bytes], Errors]:
        with self._claim(sessions):
            for _ in range(_ATTEMPTS):
                errors = await self._stepper.send_unanswered(sessions)
                errors = errors or await self._stepper.checkpoint(sessions)
                if errors := errors or await self._stepper.catch_up(sessions):
                    return [], errors
                before = [session.address for session in sessions]
                answers = await self._router.exchange(
                    "ExportSessions", sessions, max_rows=_RECORDS_PER_MESSAGE
                )
                if errors := errors_of(answers):
                    return [], errors
                # Another server may have answered from an old copy.
                if before == [session.address for session in sessions]:
                    return [answer.response.records[answer.row] for answer in answers], {}
        raise Error("UNAVAILABLE", "the sessions kept moving between servers")

    async def import_records(self, records: Sequence[bytes]) -> None:
        if isinstance(records, bytes):
            raise invalid("expected a list of records, and got one record")
        records = [checked_record(record) for record in records]
        # Each record goes to the replica where its session will be looked for.
        answers = await self._router.exchange(
            "ImportSessions",
            [
                ClientSession(*_record_name(record), Converter(), keep_open=True)
                for record in records
            ],
            lambda rows: {"records": [records[row] for row in rows]},
            _RECORDS_PER_MESSAGE,
        )
        raise_all(errors_of(answers))

    async def import_record(self, model: str, record: bytes, keep_open: bool) -> ClientSession:
        named, session_id = _record_name(checked_record(record))
        if named not in ("", model):
            raise invalid(
                f"the record is of model {quoted(named)}, expected {quoted(model)}; "
                "in-process, gruve.load takes the name to give its records"
            )
        try:
            await self.import_records([record])
        except GroupError as failure:
            raise failure.errors[0] from None
        return await self.attach(model, session_id, keep_open)

    async def close(self, sessions: Sequence[ClientSession]) -> Errors:
        indexes = [index for index, session in enumerate(sessions) if not session.closed]
        with self._claim(sessions):
            answers = await self._router.exchange("CloseSessions", [sessions[i] for i in indexes])
        errors: Errors = {}
        for index, answer in zip(indexes, answers, strict=True):
            if answer.error and not has_ended(answer.error):
                errors[index] = answer.error
            else:
                sessions[index].closed = True
                self._stepper.forget(sessions[index])
        return errors

    async def exit_block(self, sessions: Sequence[ClientSession]) -> Errors:
        """Ends a `with` block: closes each session, or makes it durable if it is to stay open."""
        errors: Errors = {}
        for action, keep_open in ((self.checkpoint, True), (self.close, False)):
            indexes = [i for i, session in enumerate(sessions) if session.keep_open == keep_open]
            failed = await action([sessions[index] for index in indexes])
            errors |= {indexes[place]: error for place, error in failed.items()}
        return errors

    async def close_client(self) -> None:
        """Makes every session that is still open durable, and disconnects."""
        if self._router.transport.closed:
            return
        sessions = [c.snapshot() if c.busy else c for c in self._stepper.unsaved()]
        try:
            with self._claim(sessions):
                failures = await self._stepper.save_all(sessions)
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
                    # Several replicas may list a session. Keep the highest position.
                    key = (info.model, info.id)
                    found[key] = max(found.get(key, info), info, key=lambda i: i.position)
                if not page.next_page_token:
                    break
                request.page_token = page.next_page_token
        return [found[key] for key in sorted(found)]


def _changed_error(session: ClientSession, info: Any) -> Error:
    return Error(
        "OUT_OF_RANGE" if info.position != session.position else "ABORTED",
        f"{session} has changed: the server has it at position {info.position}, and this client "
        f"at {session.position}",
    )
