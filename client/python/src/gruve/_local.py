"""The operations of ModelApi and SessionApi for a model that runs in this process.

They are coroutines only so that one set of classes can wrap either kind. None of them suspends.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

import numpy as np

from gruve._client_session import ClientSession
from gruve._errors import Error, Errors, invalid, raise_all
from gruve._info import ModelInfo, SessionInfo, read_model
from gruve._messages import METHODS
from gruve._sessions import Opening, checked_frames, checked_id, checked_record, wanted_ids
from gruve._stepper import check_rows
from gruve._tensors import Arrays, Converter, Inputs, State

if TYPE_CHECKING:
    from gruve import _engine


class _LocalSession(ClientSession):
    def __init__(self, model: str, engine: _engine.Session, converter: Converter, keep_open: bool):
        super().__init__(model, engine.id, converter, keep_open)
        self.engine = engine
        self.position = engine.position


def _engine_of(session: ClientSession) -> _engine.Session:
    return cast("_LocalSession", session).engine


def _closed_error(session: ClientSession) -> Error:
    return Error("FAILED_PRECONDITION", f"{session} was closed", "SESSION_CLOSED")


def _join_rows(rows: Sequence[Arrays | Error], counts_vary: bool) -> Arrays:
    """Returns the outputs as a server's group does, with zeros or None in the rows that failed."""
    answered = {index: row for index, row in enumerate(rows) if isinstance(row, dict)}
    outputs: Arrays = {}
    for name in dict.fromkeys(name for row in answered.values() for name in row):
        given = {index: row[name] for index, row in answered.items() if name in row}
        first = next(iter(given.values()))
        if counts_vary or any(array.shape != first.shape for array in given.values()):
            outputs[name] = np.full(len(rows), None)
        else:
            outputs[name] = np.zeros((len(rows), *first.shape), first.dtype)
        for index, array in given.items():
            outputs[name][index] = array
    return outputs


class LocalApi:
    """It serves one model, so the `model` that a method takes is only for a like signature."""

    def __init__(self, engine: _engine.Model) -> None:
        self._engine = engine
        described = METHODS["DescribeModel"][1].FromString(engine.describe())
        self.info = read_model(described)
        self._counts_vary: bool = described.session.frame_counts_vary
        self._converter = Converter(self.info)

    async def describe_model(self, model: str) -> ModelInfo:
        return self.info

    async def infer(
        self, model: str, inputs: Inputs, states: bool, sample_rate: int | None = None
    ) -> tuple[Arrays, Arrays]:
        return self._engine.infer(self._converter.inputs(inputs, sample_rate), states)

    async def open(
        self, model: str, ids: int | Sequence[str], opening: Opening
    ) -> list[ClientSession]:
        state = self._converter.state(opening.state, opening.sample_rate)
        engines = [self._engine.open_session(checked_id(name), state) for name in wanted_ids(ids)]
        return [_LocalSession(model, e, self._converter, opening.keep_open) for e in engines]

    async def import_record(self, model: str, record: bytes, keep_open: bool) -> ClientSession:
        engine = self._engine.import_session(checked_record(record))
        described = METHODS["DescribeModel"][1].FromString(engine.describe_model())
        return _LocalSession(model, engine, Converter(read_model(described)), keep_open)

    async def step(self, session: ClientSession, inputs: Inputs, finishes: bool = False) -> Arrays:
        engine = _engine_of(session)
        try:
            return engine.step(session.converter.inputs(inputs), finishes)
        finally:  # Ctrl-C is raised only after the step has happened.
            session.position = engine.position

    async def step_rows(
        self, sessions: Sequence[ClientSession], inputs: Inputs, finishes: bool = False
    ) -> Arrays:
        from gruve._engine import step_all

        arrays = sessions[0].converter.inputs(inputs)
        check_rows(sessions, arrays)
        live = [index for index, session in enumerate(sessions) if not session.closed]
        if len(live) < len(sessions):
            arrays = {name: array[live] for name, array in arrays.items()}
        answers: Sequence[Arrays | Error] = []
        try:
            if live:
                answers = step_all([_engine_of(sessions[i]) for i in live], arrays, finishes)
        except Error as error:
            if error.code != "INVALID_ARGUMENT":
                raise
            answers = [error] * len(live)
        finally:
            for session in sessions:
                session.position = _engine_of(session).position
        remaining = iter(answers)
        rows = [_closed_error(each) if each.closed else next(remaining) for each in sessions]
        outputs = _join_rows(rows, self._counts_vary)
        raise_all({i: row for i, row in enumerate(rows) if isinstance(row, Error)}, outputs)
        return outputs

    async def forecast(
        self, session: ClientSession, inputs: Inputs, frames: int, output: str, input: str
    ) -> Arrays:
        if not isinstance(output, str) or not isinstance(input, str):
            raise invalid(f"output and input are {output!r} and {input!r}, expected names")
        arrays = session.converter.inputs(inputs)
        return _engine_of(session).forecast(arrays, checked_frames(frames), output, input)

    async def describe(self, session: ClientSession) -> SessionInfo:
        return SessionInfo(
            session.model,
            session.id,
            session.position,
            durable_position=None,
            idle_seconds=0.0,
            model_version=self.info.version,
            kind=self.info.session_kind,
            sample_rate=_engine_of(session).sample_rate() or None,
        )

    async def get_state(self, session: ClientSession) -> Arrays:
        return _engine_of(session).get_state()

    async def set_state(self, session: ClientSession, state: State) -> None:
        _engine_of(session).set_state(session.converter.state(state))
        session.position = 0

    async def reset(self, session: ClientSession) -> None:
        await self.set_state(session, {})

    async def sync(self, session: ClientSession) -> None:
        """Nothing else can change the session."""

    async def fork(self, session: ClientSession, new_id: str, keep_open: bool) -> ClientSession:
        engine = _engine_of(session).fork(checked_id(new_id))
        return _LocalSession(session.model, engine, session.converter, keep_open)

    async def checkpoint(self, sessions: Sequence[ClientSession]) -> Errors:
        """There is no state store."""
        return {}

    async def export(self, sessions: Sequence[ClientSession]) -> tuple[list[bytes], Errors]:
        return [_engine_of(session).export() for session in sessions], {}

    async def close(self, sessions: Sequence[ClientSession]) -> Errors:
        for session in sessions:
            _engine_of(session).close()
            session.closed = True
        return {}

    async def exit_block(self, sessions: Sequence[ClientSession]) -> Errors:
        return await self.close([session for session in sessions if not session.keep_open])
