"""The non-blocking members that the blocking and asyncio classes share."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar, TypeVar, overload

from gruve._client_session import ClientSession
from gruve._credentials import FilePath, Token, tls_credentials
from gruve._errors import Error, invalid, quoted
from gruve._local import LocalApi
from gruve._models import ModelApi
from gruve._router import Router
from gruve._sessions import SessionApi
from gruve._settings import Settings, parse_servers
from gruve._transport import AsyncioTransport, BlockingTransport


class ClientBase:
    _transport_type: ClassVar[type[BlockingTransport | AsyncioTransport]]

    def __init__(
        self,
        server: str | Sequence[str] | None = None,
        *,
        token: str | None = None,
        token_file: FilePath | None = None,
        tls: bool = False,
        tls_ca: FilePath | None = None,
        tls_cert: FilePath | None = None,
        tls_key: FilePath | None = None,
        tls_server_name: str | None = None,
        timeout: float = 60.0,
        resume_timeout: float = 10.0,
        replay_bytes: int = 1 << 20,
    ) -> None:
        """Connects when it is first used.

        server: HOST:PORT, several in a list or with commas, or dns:///NAME:PORT for every
            address of a name. The default is $GRUVE_SERVER, or else 127.0.0.1:8001.
        token, token_file: A bearer token, or a file that holds one. The default is $GRUVE_TOKEN.
        tls: Use TLS with gRPC's own roots. Any of the next four also turns it on.
        tls_ca: A PEM file of the authorities to trust instead.
        tls_cert, tls_key: PEM files for mutual TLS.
        tls_server_name: The name in the server's certificate, if it is not the host.
        timeout: Seconds that one call to a server may take.
        resume_timeout: Seconds for which a session's calls wait for a server to return.
        replay_bytes: The size of each session's replay buffer.
        """
        addresses, names = parse_servers(server)
        credentials = tls_credentials(tls or bool(tls_server_name), tls_ca, tls_cert, tls_key)
        settings = Settings(
            addresses,
            names,
            credentials,
            tls_server_name,
            Token(token, token_file),
            timeout,
            resume_timeout,
            replay_bytes,
        )
        router = Router(settings, self._transport_type(settings))
        self._models = ModelApi(router)
        self._sessions = SessionApi(router, self._models)


class ModelBase:
    def __init__(
        self, name: str, models: ModelApi | LocalApi, sessions: SessionApi | LocalApi
    ) -> None:
        self._name = name
        self._models = models
        self._sessions = sessions

    @property
    def name(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f"<model {quoted(self._name)}>"


class SessionBase:
    def __init__(self, api: SessionApi | LocalApi, session: ClientSession) -> None:
        self._api = api
        self._session = session

    @property
    def model(self) -> str:
        return self._session.model

    @property
    def id(self) -> str:
        return self._session.id

    @property
    def position(self) -> int:
        """The number of frames that the session has taken. A finish counts as one."""
        return self._session.position

    @property
    def durable_position(self) -> int | None:
        """How many frames are known to be in the state store, or None if it is not stored."""
        return self._session.durable_position if self._session.stored else None

    def __repr__(self) -> str:
        return f"<{self._session} at position {self.position}>"


S = TypeVar("S", bound=SessionBase)


class GroupBase(Sequence[S]):
    def __init__(self, sessions: Iterable[S]) -> None:
        """Takes one or more distinct sessions, of one client and one model."""
        self._members = list(sessions)
        if not self._members:
            raise invalid("a group needs at least one session")
        first = self._members[0]
        self._api = first._api
        self._sessions = [member._session for member in self._members]
        seen: set[object] = set()
        for member in self._members:
            if member._api is not self._api or member.model != first.model:
                raise invalid(
                    f"{member._session} and {first._session} must have the same client and model"
                )
            # In-process, two sessions may have one id.
            identity = member._session if isinstance(self._api, LocalApi) else member.id
            if identity in seen:
                raise invalid(f"{member._session} is in the group twice")
            seen.add(identity)

    def __len__(self) -> int:
        return len(self._members)

    @overload
    def __getitem__(self, index: int) -> S: ...

    @overload
    def __getitem__(self, index: slice) -> list[S]: ...

    def __getitem__(self, index: int | slice) -> S | list[S]:
        return self._members[index]


@contextlib.contextmanager
def prefer_error(failure: BaseException | None) -> Iterator[None]:
    """Suppresses an Error that would mask `failure`, a `with` block's exception."""
    try:
        yield
    except Error:
        if failure is None:
            raise
