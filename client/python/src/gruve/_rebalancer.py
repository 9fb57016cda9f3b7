"""Moves stored sessions to the replicas where they would open now, such as one just added."""

import logging
import time
from collections.abc import Awaitable, Callable, Sequence

from gruve._client_session import ClientSession
from gruve._errors import Error, Errors
from gruve._messages import SERVING, make_request
from gruve._router import Router, routing_header
from gruve._transport import Call

_log = logging.getLogger("gruve")

# docs/deployment.md states these.
_MOVES_AT_ONCE = 8
_PAUSE_SECONDS = 0.1
_PROBE_SECONDS = 0.05
_INTERVAL_SECONDS = 1.0
# A replica that fails its probe may have another store, or lack the model.
_CLOSED_SECONDS = 10.0


class Rebalancer:
    """It is safe from any thread without a lock: a race only moves a few more sessions at once."""

    def __init__(
        self, router: Router, checkpoint: Callable[[Sequence[ClientSession]], Awaitable[Errors]]
    ) -> None:
        self._router = router
        self._checkpoint = checkpoint
        self.may_move = bool(router.settings.names) or len(router.settings.addresses) > 1
        self._moves = 0
        self._full_until = 0.0
        self._closed_until: dict[str, float] = {}

    async def move_some(self, sessions: Sequence[ClientSession]) -> None:
        """Changes the address of a few sessions, whose next steps then take them over."""
        chosen = await self._choose(sessions)
        if not chosen:
            return
        moves = await self._probe(chosen)
        # Saving first spares the target a replay of a round trip for each step.
        unsaved = await self._checkpoint([session for session, _ in moves])
        for index, (session, target) in enumerate(moves):
            if index not in unsaved:
                session.address, session.replica = target, 0

    async def _choose(self, sessions: Sequence[ClientSession]) -> list[tuple[ClientSession, str]]:
        replicas, now = self._router.replicas, time.monotonic()
        chosen = []
        for session in sessions:
            if now < self._full_until:
                break
            if not session.stored or now - session.placed_at < _INTERVAL_SECONDS:
                continue
            session.placed_at = now
            best = replicas.rank(await replicas.addresses(), session.model, session.id)[0]
            if best != session.address and now >= self._closed_until.get(best, 0):
                chosen.append((session, best))
                self._moves += 1
                if self._moves % _MOVES_AT_ONCE == 0:
                    self._full_until = now + _PAUSE_SECONDS
        return chosen

    async def _probe(
        self, moves: list[tuple[ClientSession, str]]
    ) -> list[tuple[ClientSession, str]]:
        """Returns the moves whose targets are serving, and find the same session in their store."""
        targets = list({target for _, target in moves})
        health = make_request("Check", {})
        calls = [Call(target, "Check", health, timeout=_PROBE_SECONDS) for target in targets]
        for session, target in moves:
            request = make_request("GetSession", {"model": session.model, "id": session.id})
            header = routing_header(session.id)
            calls.append(Call(target, "GetSession", request, header, _PROBE_SECONDS))
        results = await self._router.send(calls)
        problems = {
            target: str(result) if isinstance(result, Error) else "it is not serving"
            for target, result in zip(targets, results, strict=False)
            if isinstance(result, Error) or result.value != SERVING
        }
        found = []
        for (session, target), info in zip(moves, results[len(targets) :], strict=True):
            if isinstance(info, Error):
                # That a session has ended is no fault of the target's.
                if info.reason not in ("SESSION_CLOSED", "SESSION_EXPIRED"):
                    problems.setdefault(target, str(info))
            elif info.generation != session.generation:
                problems.setdefault(target, f"it has another generation of {session}")
            else:
                found.append((session, target))
        for target in targets:
            self._note_probe(target, problems.get(target))
        return [(session, target) for session, target in found if target not in problems]

    def _note_probe(self, target: str, problem: str | None) -> None:
        if problem is None:
            self._closed_until.pop(target, None)
            return
        if target not in self._closed_until:
            _log.warning("sessions do not move to %s for now: %s", target, problem)
        self._closed_until[target] = time.monotonic() + _CLOSED_SECONDS
