"""Chooses a server for each request, and retries there or elsewhere if the request fails."""

import random
import time
import urllib.parse
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from gruve._client_session import ClientSession
from gruve._errors import Error, from_row
from gruve._messages import SERVING, Fields, make_request
from gruve._replicas import Replicas, score
from gruve._settings import Settings
from gruve._transport import Call, Transport

# gRPC reports a broken connection in all of these ways.
CONNECTION_CODES = ("UNAVAILABLE", "CANCELLED", "UNKNOWN", "INTERNAL")
# A store outage fails none of these as a whole, so a failure counts against the server.
_STORELESS_METHODS = ("Step", "Infer", "DescribeModel", "ListModels")
_OPEN_IN_DOUBT = "; an earlier attempt, whose answer was lost, may have opened it"
_MAX_ID_BYTES = 128
MAX_ROWS = 4096

T = TypeVar("T")


class Answer(NamedTuple):
    """The result for one session: an error, or else the response and the session's row in it."""

    response: Any = None
    row: int = 0
    error: Error | None = None
    # The session's position on the server. It is set only if this row failed on its own.
    position: int | None = None


class Backoff:
    """Exponential back-off with jitter. Gives up `retry_window` seconds after its first wait."""

    def __init__(self, transport: Transport, retry_window: float) -> None:
        self._transport = transport
        self._retry_window = retry_window
        self._deadline: float | None = None
        self._pause = 0.02

    async def wait(self) -> bool:
        """Sleeps and returns True, or returns False at once if the time is up."""
        if self._deadline is None:
            self._deadline = time.monotonic() + self._retry_window
        left = self._deadline - time.monotonic()
        if left <= 0:
            return False
        await self._transport.sleep(min(left, self._pause * random.uniform(0.5, 1)))
        self._pause = min(2 * self._pause, 1.0)
        return True


def routing_header(session_id: str) -> tuple[tuple[str, str], ...]:
    """Returns the header by which a proxy sends all calls of a session to the same replica."""
    # Truncate the id: a huge header would break the connection before the server could refuse it.
    short = session_id[:_MAX_ID_BYTES]
    return (("gruve-session", urllib.parse.quote(short, safe="!#$&'()*+/:=?@[]")),)


def after_lost_answer(answer: Answer) -> Answer:
    """Replaces RESOURCE_EXHAUSTED, which would promise that nothing has happened."""
    if answer.error is None or answer.error.code != "RESOURCE_EXHAUSTED":
        return answer
    message = f"an answer was lost, and then: {answer.error.message}"
    return Answer(error=Error("UNAVAILABLE", message))


def _is_transient(error: Error) -> bool:
    return error.code in CONNECTION_CODES or error.reason == "OVERLOADED"


def _split(response: Any, rows: int) -> Iterator[Answer]:
    failed = {error.row: error for error in getattr(response, "errors", ())}
    for row in range(rows):
        if row in failed:
            yield Answer(error=from_row(failed[row]), position=failed[row].position)
        else:
            yield Answer(response, row)


class Router:
    """Holds all of the client's logic for retries and failover. Safe from any thread."""

    def __init__(self, settings: Settings, transport: Transport) -> None:
        self.settings = settings
        self.transport = transport
        self.replicas = Replicas(settings, transport)

    async def send(self, calls: Sequence[Call]) -> list[Any]:
        """Makes one attempt at each call. Returns a response or an Error for each."""
        token = self.settings.token
        sent_with = token.metadata
        results = await self.transport.call(calls)
        refused = [
            index
            for index, result in enumerate(results)
            if isinstance(result, Error) and result.code == "UNAUTHENTICATED"
        ]
        if refused:
            token.reread()
        if refused and token.metadata != sent_with:
            again = await self.transport.call([calls[index] for index in refused])
            for index, result in zip(refused, again, strict=True):
                results[index] = result
        for call, result in zip(calls, results, strict=True):
            self.note_result(call, result)
        return results

    def note_result(self, call: Call, result: Any) -> None:
        if not isinstance(result, Error):
            self.replicas.note_answer(call.address)
        elif result.code in CONNECTION_CODES and call.method in _STORELESS_METHODS:
            self.replicas.note_failure(call.address)

    async def until_reachable(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Repeats a call that changes nothing, for as long as a step would wait for a server."""
        backoff = Backoff(self.transport, self.settings.resume_timeout)
        while True:
            try:
                return await attempt()
            except Error as error:
                if not _is_transient(error) or not await backoff.wait():
                    raise

    async def ask_any(self, method: str, fields: Fields) -> Any:
        """Tries each server once, until one answers."""
        request = make_request(method, fields)
        for address in self.replicas.round_robin(await self.replicas.addresses()):
            (result,) = await self.send([Call(address, method, request)])
            if not isinstance(result, Error):
                if method != "Check" or result.value == SERVING:
                    return result
                result = Error("UNAVAILABLE", f"server {address} is not serving")
            if not _is_transient(result):
                break
        raise result

    async def ask_all(self, method: str, fields: Fields) -> list[Any]:
        """Returns every server's response. Raises if any of them fails."""
        request = make_request(method, fields)
        addresses = await self.replicas.addresses()
        results = await self.send([Call(address, method, request) for address in addresses])
        for result in results:
            if isinstance(result, Error):
                raise result
        return results

    async def find(self, session: ClientSession) -> Any:
        """Returns the SessionInfo of a session whose server is not known yet."""
        return await self.until_reachable(lambda: self._find_once(session))

    async def _find_once(self, session: ClientSession) -> Any:
        fields = {"model": session.model, "id": session.id, "return_model": True}
        request = make_request("GetSession", fields)
        errors: dict[str, Error] = {}
        for address in self.replicas.rank(
            await self.replicas.addresses(), session.model, session.id
        ):
            call = Call(address, "GetSession", request, routing_header(session.id))
            (result,) = await self.send([call])
            if not isinstance(result, Error):
                session.address = address
                return result
            if result.code not in (*CONNECTION_CODES, "NOT_FOUND"):
                raise result
            errors[address] = result
        # Trust NOT_FOUND only from a shared store or the highest-scoring replica.
        home = max(errors, key=lambda address: score(address, session.model, session.id))
        raise next((e for e in errors.values() if e.reason == "UNKNOWN_TO_STORE"), errors[home])

    async def ask(self, method: str, session: ClientSession, fields: Fields) -> Any:
        """Calls `exchange` for one session. Raises on an error."""
        (answer,) = await self.exchange(method, [session], lambda _: {"id": session.id, **fields})
        if answer.error:
            raise answer.error
        return answer.response

    async def exchange(
        self,
        method: str,
        sessions: Sequence[ClientSession],
        build: Callable[[list[int]], Fields] | None = None,
        max_rows: int = MAX_ROWS,
        store_window: float | None = None,
    ) -> list[Answer]:
        """Gets an answer for each session of one model, in as few messages as it can.

        `build` returns the request for some indexes into `sessions`; the default is their ids.
        After a transient failure a row is sent again, to another server if needed, for up to
        resume_timeout. While a server says that its store is down, `store_window` is the limit.
        """
        build = build or (lambda rows: {"ids": [sessions[index].id for index in rows]})
        retry_window = self.settings.resume_timeout
        for_server = Backoff(self.transport, retry_window)
        for_store = Backoff(self.transport, retry_window if store_window is None else store_window)
        answers = [Answer()] * len(sessions)
        # For each unanswered session, the servers that were tried since the last pause.
        tried: dict[int, tuple[str, ...]] = dict.fromkeys(range(len(sessions)), ())
        in_doubt: set[int] = set()
        while tried:
            batches = await self._place(sessions, tried, max_rows)
            if not batches:
                backoff = for_server
                if any(answers[index].position is not None for index in tried):
                    backoff, for_server = for_store, Backoff(self.transport, retry_window)
                if not await backoff.wait():
                    break
                tried = dict.fromkeys(tried, ())
                continue
            # Records name their own models.
            model = {} if method == "ImportSessions" else {"model": sessions[0].model}
            calls = [
                Call(
                    address,
                    method,
                    make_request(method, model | build(rows)),
                    routing_header(sessions[rows[0]].id),
                )
                for address, rows in batches
            ]
            for (address, rows), result in zip(batches, await self.send(calls), strict=True):
                failed = isinstance(result, Error)
                replies = (
                    [Answer(error=result)] * len(rows) if failed else _split(result, len(rows))
                )
                for index, answer in zip(rows, replies, strict=True):
                    session = sessions[index]
                    code = answer.error.code if answer.error else "OK"
                    if code == "NOT_FOUND" and session.address not in (None, address):
                        # These servers share no store, so wait for the session's own server.
                        tried[index] += (address,)
                        if answers[index].error:
                            continue
                    elif failed and code in CONNECTION_CODES:
                        in_doubt.add(index)
                        tried[index] += (address,)
                    elif code == "UNAVAILABLE" or (
                        answer.error and answer.error.reason == "OVERLOADED"
                    ):
                        # The server is alive: back off, and do not fail over.
                        tried[index] = (address, *await self.replicas.addresses())
                    else:
                        del tried[index]
                        if code in ("OK", "OUT_OF_RANGE"):
                            session.address = address
                        elif failed and code == "ALREADY_EXISTS" and answers[index].error:
                            answer = Answer(error=Error(code, result.message + _OPEN_IN_DOUBT))
                    answers[index] = answer
        for index in in_doubt:
            answers[index] = after_lost_answer(answers[index])
        return answers

    async def _place(
        self, sessions: Sequence[ClientSession], tried: dict[int, tuple[str, ...]], max_rows: int
    ) -> list[tuple[str, list[int]]]:
        """Chooses a server for each session that has one left to try, and forms the messages."""
        rows_at: dict[str, list[int]] = {}
        for index, spent in tried.items():
            session = sessions[index]
            address = session.address
            if address is None or address in spent or self.replicas.in_cooldown(address):
                left = [a for a in await self.replicas.addresses() if a not in spent]
                if not left:
                    continue
                address = self.replicas.rank(left, session.model, session.id)[0]
            rows_at.setdefault(address, []).append(index)
        return [
            (address, rows[first : first + max_rows])
            for address, rows in rows_at.items()
            for first in range(0, len(rows), max_rows)
        ]
