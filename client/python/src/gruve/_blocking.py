"""The blocking client, and models in this process."""

from __future__ import annotations

import os
from collections.abc import Sequence

from gruve._errors import Error, invalid, raise_all, raise_first
from gruve._handles import ClientBase, GroupBase, ModelBase, SessionBase, prefer_error
from gruve._info import ModelInfo, SessionInfo
from gruve._local import LocalApi
from gruve._sessions import Opening
from gruve._tensors import Arrays, Inputs, State
from gruve._transport import BlockingTransport, run_blocking


class Session(SessionBase):
    """A live stream, on a server or in this process. It takes one call at a time, from any thread.

    The end of a `with` block closes it or, if it was made with `keep_open`, checkpoints it.
    """

    def step(self, inputs: Inputs) -> Arrays:
        """Advances by any number of frames, and returns the output frames that are now settled."""
        return run_blocking(self._api.step(self._session, inputs))

    def finish(self) -> Arrays:
        """Ends the sequence, and returns the frames that were held back. It can take another."""
        return run_blocking(self._api.step(self._session, {}, finishes=True))

    def forecast(self, inputs: Inputs, frames: int, *, output: str = "", input: str = "") -> Arrays:
        """Answers one next frame, and then each answer in turn. The session is left as it was.

        Each output has a new first axis of `frames`. If it is not plain which output feeds which
        input, name them.
        """
        return run_blocking(self._api.forecast(self._session, inputs, frames, output, input))

    def describe(self) -> SessionInfo:
        return run_blocking(self._api.describe(self._session))

    def get_state(self) -> Arrays:
        return run_blocking(self._api.get_state(self._session))

    def set_state(self, state: State) -> None:
        """Starts again at position 0. A tensor that is left out has the model's initial value."""
        run_blocking(self._api.set_state(self._session, state))

    def reset(self) -> None:
        """Starts again at position 0, from the model's initial state."""
        run_blocking(self._api.reset(self._session))

    def sync(self) -> None:
        """Takes the position from the server, after another client has changed the session."""
        run_blocking(self._api.sync(self._session))

    def fork(self, id: str = "", *, keep_open: bool = False) -> Session:
        """Opens another session with the same state and position."""
        return Session(self._api, run_blocking(self._api.fork(self._session, id, keep_open)))

    def checkpoint(self) -> None:
        """Waits until its steps are in the server's state store, if there is one."""
        raise_first(run_blocking(self._api.checkpoint([self._session])))

    def export(self) -> bytes:
        """Returns a record for `import_sessions`. The session stays open."""
        records, errors = run_blocking(self._api.export([self._session]))
        raise_first(errors)
        return records[0]

    def close(self) -> None:
        """Closes the session on the server. Idempotent."""
        raise_first(run_blocking(self._api.close([self._session])))

    def __enter__(self) -> Session:
        return self

    def __exit__(self, kind: object, failure: BaseException | None, trace: object) -> None:
        with prefer_error(failure):
            raise_first(run_blocking(self._api.exit_block([self._session])))


class SessionGroup(GroupBase[Session]):
    """Sessions that step as one batch. A GroupError names those that fail."""

    def step(self, inputs: Inputs) -> Arrays:
        """Each input and output has an extra first axis, with a row for each session.

        If the model's frame counts vary, an output's rows are arrays of their own lengths.
        """
        return run_blocking(self._api.step_rows(self._sessions, inputs))

    def finish(self) -> Arrays:
        return run_blocking(self._api.step_rows(self._sessions, {}, finishes=True))

    def checkpoint(self) -> None:
        raise_all(run_blocking(self._api.checkpoint(self._sessions)))

    def export(self) -> list[bytes]:
        records, errors = run_blocking(self._api.export(self._sessions))
        raise_all(errors)
        return records

    def close(self) -> None:
        raise_all(run_blocking(self._api.close(self._sessions)))

    def __enter__(self) -> SessionGroup:
        return self

    def __exit__(self, kind: object, failure: BaseException | None, trace: object) -> None:
        with prefer_error(failure):
            raise_all(run_blocking(self._api.exit_block(self._sessions)))


class Model(ModelBase):
    """One model: in this process, from `gruve.load`, or on a server, from `Client.model`.

    It is safe from any thread. Client documents the methods that it also has.
    """

    def describe(self) -> ModelInfo:
        return run_blocking(self._models.describe_model(self._name))

    def infer(self, inputs: Inputs, *, sample_rate: int | None = None) -> Arrays:
        return run_blocking(self._models.infer(self._name, inputs, False, sample_rate))[0]

    def infer_with_states(self, inputs: Inputs) -> tuple[Arrays, Arrays]:
        return run_blocking(self._models.infer(self._name, inputs, states=True))

    def open_session(
        self,
        id: str = "",
        *,
        state: State | None = None,
        idle_timeout: float | None = None,
        keep_open: bool = False,
        sample_rate: int | None = None,
    ) -> Session:
        opening = Opening(state, idle_timeout, keep_open, sample_rate)
        (session,) = run_blocking(self._sessions.open(self._name, [id], opening))
        return Session(self._sessions, session)

    def open_sessions(
        self,
        ids: int | Sequence[str],
        *,
        state: State | None = None,
        idle_timeout: float | None = None,
        keep_open: bool = False,
        sample_rate: int | None = None,
    ) -> SessionGroup:
        opening = Opening(state, idle_timeout, keep_open, sample_rate)
        sessions = run_blocking(self._sessions.open(self._name, ids, opening))
        return SessionGroup(Session(self._sessions, session) for session in sessions)

    def import_session(self, record: bytes, *, keep_open: bool = False) -> Session:
        """Continues a session from what its `export` gave, here or in any other process."""
        session = run_blocking(self._sessions.import_record(self._name, record, keep_open))
        return Session(self._sessions, session)


def load(
    path: str | os.PathLike[str], *, name: str = "", engine: str = "auto", precision: str = "f32"
) -> Model:
    """Loads a model's file, or a model's folder, to run in this process.

    name: For errors and exported sessions. The default is the name that a server would give it.
    engine, precision: As the server's --engine and --precision.
    """
    try:
        from gruve._engine import load as load_engine
    except ModuleNotFoundError:
        message = "this install of gruve is the client alone: install the wheel that has the engine"
        raise Error("UNIMPLEMENTED", message) from None
    try:
        api = LocalApi(load_engine(path, name, engine, precision))
    except TypeError:
        given = ", ".join(repr(value)[:100] for value in (path, name, engine, precision))
        raise invalid(f"load got {given}, expected a path and three strings") from None
    return Model(api.info.name, api, api)


class Client(ClientBase):
    """The connections to a server or its replicas. It is safe from any thread."""

    _transport_type = BlockingTransport

    def model(self, name: str) -> Model:
        """Returns a handle with the methods that `gruve.load` gives. It calls no server."""
        return Model(name, self._models, self._sessions)

    def infer(self, model: str, inputs: Inputs, *, sample_rate: int | None = None) -> Arrays:
        """Runs whole sequences. `inputs` has arrays by name, or is the model's only input."""
        return run_blocking(self._models.infer(model, inputs, False, sample_rate))[0]

    def infer_with_states(self, model: str, inputs: Inputs) -> tuple[Arrays, Arrays]:
        """Like `infer`, but also returns each layer's final states, [directions,batch,size]."""
        return run_blocking(self._models.infer(model, inputs, states=True))

    def check_health(self) -> None:
        """Raises unless a server is serving. It needs no token."""
        run_blocking(self._models.check_health())

    def list_models(self) -> list[ModelInfo]:
        return run_blocking(self._models.list_all())

    def describe_model(self, model: str) -> ModelInfo:
        return run_blocking(self._models.describe_model(model))

    def load_model(self, model: str, weights: State, *, reset_before: bool = False) -> ModelInfo:
        """Serves a GRU or an LSTM on every replica, from weights such as its state_dict."""
        return run_blocking(self._models.load(model, weights, reset_before))

    def unload_model(self, model: str) -> None:
        run_blocking(self._models.unload(model))

    def open_session(
        self,
        model: str,
        id: str = "",
        *,
        state: State | None = None,
        idle_timeout: float | None = None,
        keep_open: bool = False,
        sample_rate: int | None = None,
    ) -> Session:
        """Opens a session. An empty id gets a random one. `idle_timeout` is in seconds."""
        return self.model(model).open_session(
            id, state=state, idle_timeout=idle_timeout, keep_open=keep_open, sample_rate=sample_rate
        )

    def open_sessions(
        self,
        model: str,
        ids: int | Sequence[str],
        *,
        state: State | None = None,
        idle_timeout: float | None = None,
        keep_open: bool = False,
        sample_rate: int | None = None,
    ) -> SessionGroup:
        """Opens all of the sessions, or none. `ids` may be a count."""
        return self.model(model).open_sessions(
            ids,
            state=state,
            idle_timeout=idle_timeout,
            keep_open=keep_open,
            sample_rate=sample_rate,
        )

    def attach_session(self, model: str, id: str, *, keep_open: bool = True) -> Session:
        """Continues a session that is already open."""
        return Session(self._sessions, run_blocking(self._sessions.attach(model, id, keep_open)))

    def attach_or_open_session(
        self,
        model: str,
        id: str,
        *,
        state: State | None = None,
        idle_timeout: float | None = None,
        keep_open: bool = True,
        sample_rate: int | None = None,
    ) -> Session:
        """Continues a session, or opens it with `state` and `idle_timeout` if it is not open."""
        session = self._sessions.attach_or_open(
            model, id, Opening(state, idle_timeout, keep_open, sample_rate)
        )
        return Session(self._sessions, run_blocking(session))

    def list_sessions(self, model: str = "") -> list[SessionInfo]:
        """Lists the sessions of every replica, in order of model and id."""
        return run_blocking(self._sessions.list_all(model))

    def import_sessions(self, records: Sequence[bytes]) -> None:
        """Opens exported sessions, for `attach_session`. A GroupError names refused records."""
        run_blocking(self._sessions.import_records(records))

    def close(self) -> None:
        """Waits until the sessions that it leaves open are durable, and disconnects."""
        run_blocking(self._sessions.close_client())

    def __enter__(self) -> Client:
        return self

    def __exit__(self, kind: object, failure: BaseException | None, trace: object) -> None:
        with prefer_error(failure):
            self.close()
