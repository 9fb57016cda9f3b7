"""Gets requests answered, by whichever server can."""

import random
import time
import urllib.parse
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from gruve._cursor import Cursor
from gruve._errors import Error, from_row
from gruve._messages import SERVING, Fields, make_request
from gruve._replicas import Replicas, score
from gruve._settings import Settings
from gruve._transport import Call, Transport

# gRPC reports a broken connection in all of these ways.
_BROKEN = ("UNAVAILABLE", "CANCELLED", "UNKNOWN", "INTERNAL")
# These need no state store, so their failure says that the server itself is in trouble.
_PROBES = ("Step", "Infer", "DescribeModel", "ListModels")
_PERHAPS_OURS = "; an earlier attempt, whose answer was lost, may have opened it"
_IN_NO_STORE = "the state store has no record of it"
_MOST_ID_BYTES = 128
MOST_ROWS = 4096


class Answer(NamedTuple):
    """What became of one session's row: an error, or else its place in a response."""

    response: Any = None
    row: int = 0
    error: Error | None = None
    # With an error of the row alone, where the server says that the session is.
    position: int | None = None


class Backoff:
    """Pauses that grow, until `patience` seconds after the first."""

    def __init__(self, transport: Transport, patience: float) -> None:
        self._transport = transport
        self._patience = patience
        self._deadline: float | None = None
        self._pause = 0.02

    async def wait(self) -> bool:
        """False, at once, when the time is up."""
        if self._deadline is None:
            self._deadline = time.monotonic() + self._patience
        left = self._deadline - time.monotonic()
        if left <= 0:
            return False
        await self._transport.sleep(min(left, self._pause * random.uniform(0.5, 1)))
        self._pause = min(2 * self._pause, 1.0)
        return True


def routing_header(session_id: str) -> tuple[tuple[str, str], ...]:
    """A proxy sends calls that have the same header to the same replica."""
    # An id that is too long must reach the server, to be refused, and not break the connection.
    short = session_id[:_MOST_ID_BYTES]
    return (("gruve-session", urllib.parse.quote(short, safe="!#$&'()*+/:=?@[]")),)


def _is_busy(error: Error | None) -> bool:
    """The server is overloaded, and did nothing. Its other limits do not pass with time."""
    return bool(
        error and error.code == "RESOURCE_EXHAUSTED" and error.message.endswith("try again")
    )


def _split(response: Any, rows: int) -> Iterator[Answer]:
    failed = {error.row: error for error in getattr(response, "errors", ())}
    for row in range(rows):
        if row in failed:
            yield Answer(error=from_row(failed[row]), position=failed[row].position)
        else:
            yield Answer(response, row)


class Router:
    def __init__(self, settings: Settings, transport: Transport) -> None:
        self.settings = settings
        self.transport = transport
        self.replicas = Replicas(settings, transport)

    async def send(self, calls: Sequence[Call]) -> list[Any]:
        """One attempt at each call. Gives a response or an Error for each."""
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
            if not isinstance(result, Error):
                self.replicas.note_answer(call.address)
            elif result.code in _BROKEN and call.method in _PROBES:
                self.replicas.note_failure(call.address)
        return results

    async def ask_any(self, method: str, fields: Fields) -> Any:
        """Tries each server once, until one answers."""
        request = make_request(method, fields)
        for address in self.replicas.in_turn(await self.replicas.addresses()):
            (result,) = await self.send([Call(address, method, request)])
            if not isinstance(result, Error):
                if method != "Check" or result.value == SERVING:
                    return result
                result = Error("UNAVAILABLE", f"server {address} is not serving")
            if result.code not in _BROKEN and not _is_busy(result):
                break
        raise result

    async def ask_all(self, method: str, fields: Fields) -> list[Any]:
        """Every server's response. If one fails, so does this."""
        request = make_request(method, fields)
        addresses = await self.replicas.addresses()
        results = await self.send([Call(address, method, request) for address in addresses])
        for result in results:
            if isinstance(result, Error):
                raise result
        return results

    async def find(self, cursor: Cursor) -> Any:
        """The SessionInfo of a session whose server is not known yet."""
        fields = {"model": cursor.model, "id": cursor.id, "return_model": True}
        request = make_request("GetSession", fields)
        errors: dict[str, Error] = {}
        for address in self.replicas.rank(await self.replicas.addresses(), cursor.model, cursor.id):
            call = Call(address, "GetSession", request, routing_header(cursor.id))
            (result,) = await self.send([call])
            if not isinstance(result, Error):
                cursor.address = address
                return result
            if result.code not in (*_BROKEN, "NOT_FOUND"):
                raise result
            errors[address] = result
        # Only a shared store, or the replica where it belongs, can say that it does not exist.
        home = max(errors, key=lambda address: score(address, cursor.model, cursor.id))
        raise next((e for e in errors.values() if e.message.endswith(_IN_NO_STORE)), errors[home])

    async def ask(self, method: str, cursor: Cursor, fields: Fields) -> Any:
        """`exchange` for a method that takes one session."""
        (answer,) = await self.exchange(method, [cursor], lambda _: {"id": cursor.id, **fields})
        if answer.error:
            raise answer.error
        return answer.response

    async def exchange(
        self,
        method: str,
        cursors: Sequence[Cursor],
        build: Callable[[list[int]], Fields] | None = None,
        most_rows: int = MOST_ROWS,
        store_patience: float | None = None,
    ) -> list[Answer]:
        """Gets an answer for each session of one model, in as few messages as it can.

        `build` gives the request for some indexes into `cursors`; the default is their ids. What
        fails for a passing reason is sent again, elsewhere if need be, for resume_timeout.
        While a server says that its store is down, `store_patience` seconds replace that.
        """
        build = build or (lambda rows: {"ids": [cursors[index].id for index in rows]})
        patience = self.settings.resume_timeout
        for_server = Backoff(self.transport, patience)
        for_store = Backoff(self.transport, patience if store_patience is None else store_patience)
        answers = [Answer()] * len(cursors)
        # For each unanswered session, the servers that were tried since the last pause.
        tried: dict[int, tuple[str, ...]] = dict.fromkeys(range(len(cursors)), ())
        in_doubt: set[int] = set()
        while tried:
            batches = await self._place(cursors, tried, most_rows)
            if not batches:
                backoff = for_server
                if any(answers[index].position is not None for index in tried):
                    backoff, for_server = for_store, Backoff(self.transport, patience)
                if not await backoff.wait():
                    break
                tried = dict.fromkeys(tried, ())
                continue
            # Records name their own models.
            model = {} if method == "ImportSessions" else {"model": cursors[0].model}
            calls = [
                Call(
                    address,
                    method,
                    make_request(method, model | build(rows)),
                    routing_header(cursors[rows[0]].id),
                )
                for address, rows in batches
            ]
            for (address, rows), result in zip(batches, await self.send(calls), strict=True):
                failed = isinstance(result, Error)
                replies = (
                    [Answer(error=result)] * len(rows) if failed else _split(result, len(rows))
                )
                for index, answer in zip(rows, replies, strict=True):
                    cursor = cursors[index]
                    code = answer.error.code if answer.error else "OK"
                    if code == "NOT_FOUND" and cursor.address not in (None, address):
                        # These servers share no store, so its own may yet come back.
                        tried[index] += (address,)
                        if answers[index].error:
                            continue
                    elif failed and code in _BROKEN:
                        in_doubt.add(index)
                        tried[index] += (address,)
                    elif code == "UNAVAILABLE" or _is_busy(answer.error):
                        # The server is alive, so the session waits for it.
                        tried[index] = (address, *await self.replicas.addresses())
                    else:
                        del tried[index]
                        if code in ("OK", "OUT_OF_RANGE"):
                            cursor.address = address
                        elif failed and code == "ALREADY_EXISTS" and answers[index].error:
                            answer = Answer(error=Error(code, result.message + _PERHAPS_OURS))
                    answers[index] = answer
        for index in in_doubt:
            # This code would say that nothing has happened.
            if (error := answers[index].error) and error.code == "RESOURCE_EXHAUSTED":
                message = f"an answer was lost, and then: {error.message}"
                answers[index] = Answer(error=Error("UNAVAILABLE", message))
        return answers

    async def _place(
        self, cursors: Sequence[Cursor], tried: dict[int, tuple[str, ...]], most_rows: int
    ) -> list[tuple[str, list[int]]]:
        """Sorts the sessions that have a server left to try into messages."""
        rows_at: dict[str, list[int]] = {}
        for index, spent in tried.items():
            cursor = cursors[index]
            address = cursor.address
            if address is None or address in spent or self.replicas.is_resting(address):
                left = [a for a in await self.replicas.addresses() if a not in spent]
                if not left:
                    continue
                address = self.replicas.rank(left, cursor.model, cursor.id)[0]
            rows_at.setdefault(address, []).append(index)
        return [
            (address, rows[first : first + most_rows])
            for address, rows in rows_at.items()
            for first in range(0, len(rows), most_rows)
        ]
