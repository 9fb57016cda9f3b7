"""The client for asyncio. _blocking.py documents each method."""

from __future__ import annotations

from collections.abc import Sequence

from gruve._errors import raise_all, raise_first
from gruve._handles import ClientBase, GroupBase, ModelBase, SessionBase, prefer_error
from gruve._info import ModelInfo, SessionInfo
from gruve._sessions import Opening
from gruve._tensors import Arrays, Inputs, State
from gruve._transport import AsyncioTransport


class AsyncSession(SessionBase):
    """The asyncio version of Session."""

    async def step(self, inputs: Inputs) -> Arrays:
        return await self._api.step(self._session, inputs)

    async def finish(self) -> Arrays:
        return await self._api.step(self._session, {}, finishes=True)

    async def forecast(
        self, inputs: Inputs, frames: int, *, output: str = "", input: str = ""
    ) -> Arrays:
        return await self._api.forecast(self._session, inputs, frames, output, input)

    async def describe(self) -> SessionInfo:
        return await self._api.describe(self._session)

    async def get_state(self) -> Arrays:
        return await self._api.get_state(self._session)

    async def set_state(self, state: State) -> None:
        await self._api.set_state(self._session, state)

    async def reset(self) -> None:
        await self._api.reset(self._session)

    async def sync(self) -> None:
        await self._api.sync(self._session)

    async def fork(self, id: str = "", *, keep_open: bool = False) -> AsyncSession:
        return AsyncSession(self._api, await self._api.fork(self._session, id, keep_open))

    async def checkpoint(self) -> None:
        raise_first(await self._api.checkpoint([self._session]))

    async def export(self) -> bytes:
        records, errors = await self._api.export([self._session])
        raise_first(errors)
        return records[0]

    async def close(self) -> None:
        raise_first(await self._api.close([self._session]))

    async def __aenter__(self) -> AsyncSession:
        return self

    async def __aexit__(self, kind: object, failure: BaseException | None, trace: object) -> None:
        with prefer_error(failure):
            raise_first(await self._api.exit_block([self._session]))


class AsyncSessionGroup(GroupBase[AsyncSession]):
    """The asyncio version of SessionGroup."""

    async def step(self, inputs: Inputs) -> Arrays:
        return await self._api.step_rows(self._sessions, inputs)

    async def finish(self) -> Arrays:
        return await self._api.step_rows(self._sessions, {}, finishes=True)

    async def checkpoint(self) -> None:
        raise_all(await self._api.checkpoint(self._sessions))

    async def export(self) -> list[bytes]:
        records, errors = await self._api.export(self._sessions)
        raise_all(errors)
        return records

    async def close(self) -> None:
        raise_all(await self._api.close(self._sessions))

    async def __aenter__(self) -> AsyncSessionGroup:
        return self

    async def __aexit__(self, kind: object, failure: BaseException | None, trace: object) -> None:
        with prefer_error(failure):
            raise_all(await self._api.exit_block(self._sessions))


class AsyncModel(ModelBase):
    """The asyncio version of Model, from `AsyncClient.model`."""

    async def describe(self) -> ModelInfo:
        return await self._models.describe_model(self._name)

    async def infer(self, inputs: Inputs, *, sample_rate: int | None = None) -> Arrays:
        return (await self._models.infer(self._name, inputs, False, sample_rate))[0]

    async def infer_with_states(self, inputs: Inputs) -> tuple[Arrays, Arrays]:
        return await self._models.infer(self._name, inputs, states=True)

    async def open_session(
        self,
        id: str = "",
        *,
        state: State | None = None,
        idle_timeout: float | None = None,
        keep_open: bool = False,
        sample_rate: int | None = None,
    ) -> AsyncSession:
        opening = Opening(state, idle_timeout, keep_open, sample_rate)
        (session,) = await self._sessions.open(self._name, [id], opening)
        return AsyncSession(self._sessions, session)

    async def open_sessions(
        self,
        ids: int | Sequence[str],
        *,
        state: State | None = None,
        idle_timeout: float | None = None,
        keep_open: bool = False,
        sample_rate: int | None = None,
    ) -> AsyncSessionGroup:
        opening = Opening(state, idle_timeout, keep_open, sample_rate)
        sessions = await self._sessions.open(self._name, ids, opening)
        return AsyncSessionGroup(AsyncSession(self._sessions, session) for session in sessions)

    async def import_session(self, record: bytes, *, keep_open: bool = False) -> AsyncSession:
        session = await self._sessions.import_record(self._name, record, keep_open)
        return AsyncSession(self._sessions, session)


class AsyncClient(ClientBase):
    """The asyncio version of Client. It belongs to the event loop that first uses it."""

    _transport_type = AsyncioTransport

    def model(self, name: str) -> AsyncModel:
        return AsyncModel(name, self._models, self._sessions)

    async def infer(self, model: str, inputs: Inputs, *, sample_rate: int | None = None) -> Arrays:
        return (await self._models.infer(model, inputs, False, sample_rate))[0]

    async def infer_with_states(self, model: str, inputs: Inputs) -> tuple[Arrays, Arrays]:
        return await self._models.infer(model, inputs, states=True)

    async def check_health(self) -> None:
        await self._models.check_health()

    async def list_models(self) -> list[ModelInfo]:
        return await self._models.list_all()

    async def describe_model(self, model: str) -> ModelInfo:
        return await self._models.describe_model(model)

    async def load_model(
        self, model: str, weights: State, *, reset_before: bool = False
    ) -> ModelInfo:
        return await self._models.load(model, weights, reset_before)

    async def unload_model(self, model: str) -> None:
        await self._models.unload(model)

    async def open_session(
        self,
        model: str,
        id: str = "",
        *,
        state: State | None = None,
        idle_timeout: float | None = None,
        keep_open: bool = False,
        sample_rate: int | None = None,
    ) -> AsyncSession:
        return await self.model(model).open_session(
            id, state=state, idle_timeout=idle_timeout, keep_open=keep_open, sample_rate=sample_rate
        )

    async def open_sessions(
        self,
        model: str,
        ids: int | Sequence[str],
        *,
        state: State | None = None,
        idle_timeout: float | None = None,
        keep_open: bool = False,
        sample_rate: int | None = None,
    ) -> AsyncSessionGroup:
        return await self.model(model).open_sessions(
            ids,
            state=state,
            idle_timeout=idle_timeout,
            keep_open=keep_open,
            sample_rate=sample_rate,
        )

    async def attach_session(self, model: str, id: str, *, keep_open: bool = True) -> AsyncSession:
        return AsyncSession(self._sessions, await self._sessions.attach(model, id, keep_open))

    async def attach_or_open_session(
        self,
        model: str,
        id: str,
        *,
        state: State | None = None,
        idle_timeout: float | None = None,
        keep_open: bool = True,
        sample_rate: int | None = None,
    ) -> AsyncSession:
        session = await self._sessions.attach_or_open(
            model, id, Opening(state, idle_timeout, keep_open, sample_rate)
        )
        return AsyncSession(self._sessions, session)

    async def list_sessions(self, model: str = "") -> list[SessionInfo]:
        return await self._sessions.list_all(model)

    async def import_sessions(self, records: Sequence[bytes]) -> None:
        await self._sessions.import_records(records)

    async def close(self) -> None:
        await self._sessions.close_client()

    async def __aenter__(self) -> AsyncClient:
        return self

    async def __aexit__(self, kind: object, failure: BaseException | None, trace: object) -> None:
        with prefer_error(failure):
            await self.close()
