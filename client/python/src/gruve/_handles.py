"""The parts of the public classes that never wait, and so serve both kinds of client."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar, TypeVar, overload

from gruve._cursor import Cursor
from gruve._errors import Error, invalid
from gruve._files import FilePath
from gruve._models import Models
from gruve._router import Router
from gruve._sessions import Sessions
from gruve._settings import Settings, parse_servers, tls_credentials
from gruve._token import Token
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
        replay_bytes: The most that a session keeps of steps that are not yet durable.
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
        self._models = Models(router)
        self._sessions = Sessions(router, self._models)


class SessionBase:
    def __init__(self, sessions: Sessions, cursor: Cursor) -> None:
        self._sessions = sessions
        self._cursor = cursor

    @property
    def model(self) -> str:
        return self._cursor.model

    @property
    def id(self) -> str:
        return self._cursor.id

    @property
    def position(self) -> int:
        """The frames that it has taken."""
        return self._cursor.position

    @property
    def durable_position(self) -> int | None:
        """The frames that are known to be in the state store, or None if it is not stored."""
        return self._cursor.durable_position if self._cursor.stored else None

    def __repr__(self) -> str:
        return f"<{self._cursor} at position {self.position}>"


S = TypeVar("S", bound=SessionBase)


class GroupBase(Sequence[S]):
    def __init__(self, sessions: Iterable[S]) -> None:
        """Takes one or more distinct sessions, of one client and one model."""
        self._members = list(sessions)
        if not self._members:
            raise invalid("a group needs at least one session")
        first = self._members[0]
        self._sessions = first._sessions
        self._cursors = [member._cursor for member in self._members]
        ids: set[str] = set()
        for member in self._members:
            if member._sessions is not self._sessions or member.model != first.model:
                raise invalid(f"{member._cursor} has another client or model than {first._cursor}")
            if member.id in ids:
                raise invalid(f"{member._cursor} is in the group twice")
            ids.add(member.id)

    def __len__(self) -> int:
        return len(self._members)

    @overload
    def __getitem__(self, index: int) -> S: ...

    @overload
    def __getitem__(self, index: slice) -> list[S]: ...

    def __getitem__(self, index: int | slice) -> S | list[S]:
        return self._members[index]


@contextlib.contextmanager
def yielding_to(failure: BaseException | None) -> Iterator[None]:
    """At the end of a `with` block: keeps a failure to clean up from hiding the block's own."""
    try:
        yield
    except Error:
        if failure is None:
            raise
