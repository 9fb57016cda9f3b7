"""The blocking client."""

from __future__ import annotations

from collections.abc import Sequence

from gruve._handles import ClientBase, GroupBase, SessionBase, yielding_to
from gruve._info import ModelInfo, SessionInfo
from gruve._sessions import raise_all, raise_first
from gruve._tensors import Arrays, Inputs, State
from gruve._transport import BlockingTransport, finish


class Session(SessionBase):
    """A live stream whose state is on the server. It takes one call at a time, from any thread.

    The end of a `with` block closes it or, if it was made with `keep_open`, checkpoints it.
    """

    def step(self, inputs: Inputs) -> Arrays:
        """Advances by any number of frames, and gives their outputs by name."""
        return finish(self._sessions.step(self._cursor, inputs))

    def get_state(self) -> Arrays:
        return finish(self._sessions.get_state(self._cursor))

    def set_state(self, state: State) -> None:
        """Starts again at position 0. A piece that is left out starts as the model starts it."""
        finish(self._sessions.set_state(self._cursor, state))

    def reset(self) -> None:
        """Starts again at position 0, from the model's initial state."""
        finish(self._sessions.restart(self._cursor, "ResetSession", {}))

    def sync(self) -> None:
        """Takes the position from the server, after another client has changed the session."""
        finish(self._sessions.sync(self._cursor))

    def fork(self, id: str = "", *, keep_open: bool = False) -> Session:
        """Opens another session with the same state and position."""
        return Session(self._sessions, finish(self._sessions.fork(self._cursor, id, keep_open)))

    def checkpoint(self) -> None:
        """Waits until its steps are in the server's state store, if there is one."""
        raise_first(finish(self._sessions.checkpoint([self._cursor])))

    def export(self) -> bytes:
        """A record for `import_sessions`. The session stays open."""
        records, errors = finish(self._sessions.export([self._cursor]))
        raise_first(errors)
        return records[0]

    def close(self) -> None:
        """Ends it on the server, unless it has ended already."""
        raise_first(finish(self._sessions.close([self._cursor])))

    def __enter__(self) -> Session:
        return self

    def __exit__(self, kind: object, failure: BaseException | None, trace: object) -> None:
        with yielding_to(failure):
            raise_first(finish(self._sessions.leave([self._cursor])))


class SessionGroup(GroupBase[Session]):
    """Sessions that act in one call. Those that fail are named by a GroupError."""

    def step(self, inputs: Inputs) -> Arrays:
        """Each input and output has an extra first axis, with a row for each session."""
        return finish(self._sessions.step_rows(self._cursors, inputs))

    def checkpoint(self) -> None:
        raise_all(finish(self._sessions.checkpoint(self._cursors)))

    def export(self) -> list[bytes]:
        records, errors = finish(self._sessions.export(self._cursors))
        raise_all(errors)
        return records

    def close(self) -> None:
        raise_all(finish(self._sessions.close(self._cursors)))

    def __enter__(self) -> SessionGroup:
        return self

    def __exit__(self, kind: object, failure: BaseException | None, trace: object) -> None:
        with yielding_to(failure):
            raise_all(finish(self._sessions.leave(self._cursors)))


class Client(ClientBase):
    """The connections to a server or its replicas. It is safe from any thread."""

    _transport_type = BlockingTransport

    def infer(self, model: str, inputs: Inputs) -> Arrays:
        """Runs whole sequences. `inputs` has arrays by name, or is the model's only input."""
        return finish(self._models.infer(model, inputs, states=False))[0]

    def infer_with_states(self, model: str, inputs: Inputs) -> tuple[Arrays, Arrays]:
        """Also gives each GRU's final state, [directions,batch,hidden]."""
        return finish(self._models.infer(model, inputs, states=True))

    def check_health(self) -> None:
        """Raises unless a server is serving. It needs no token."""
        finish(self._models.check_health())

    def list_models(self) -> list[ModelInfo]:
        return finish(self._models.list_all())

    def describe_model(self, model: str) -> ModelInfo:
        return finish(self._models.describe(model))

    def load_model(self, model: str, weights: State, *, reset_before: bool = False) -> ModelInfo:
        """Serves a GRU on every replica, from weights such as a torch.nn.GRU's state_dict."""
        return finish(self._models.load(model, weights, reset_before))

    def unload_model(self, model: str) -> None:
        finish(self._models.unload(model))

    def open_session(
        self,
        model: str,
        id: str = "",
        *,
        state: State | None = None,
        idle_timeout: float | None = None,
        keep_open: bool = False,
    ) -> Session:
        """An empty id is replaced by a random one. `idle_timeout` is in seconds."""
        cursors = finish(self._sessions.open(model, [id], state, idle_timeout, keep_open))
        return Session(self._sessions, cursors[0])

    def open_sessions(
        self,
        model: str,
        ids: int | Sequence[str],
        *,
        state: State | None = None,
        idle_timeout: float | None = None,
        keep_open: bool = False,
    ) -> SessionGroup:
        """Opens that many sessions, or one for each id: all of them, or none."""
        cursors = finish(self._sessions.open(model, ids, state, idle_timeout, keep_open))
        return SessionGroup(Session(self._sessions, cursor) for cursor in cursors)

    def attach_session(self, model: str, id: str, *, keep_open: bool = True) -> Session:
        """Continues a session that is already open."""
        return Session(self._sessions, finish(self._sessions.attach(model, id, keep_open)))

    def list_sessions(self, model: str = "") -> list[SessionInfo]:
        """Those of every replica, in order of model and id."""
        return finish(self._sessions.list_all(model))

    def import_sessions(self, records: Sequence[bytes]) -> None:
        """Opens exported sessions, for `attach_session`. A GroupError names refused records."""
        finish(self._sessions.import_records(records))

    def close(self) -> None:
        """Waits until the sessions that it leaves open are durable, and disconnects."""
        finish(self._sessions.leave_all())

    def __enter__(self) -> Client:
        return self

    def __exit__(self, kind: object, failure: BaseException | None, trace: object) -> None:
        with yielding_to(failure):
            self.close()
