"""Tracks the replicas and their recent failures, and ranks them for a session."""

import itertools
import math
import socket
import time
from collections.abc import Sequence

from gruve._errors import Error, quoted
from gruve._settings import Settings, split_address
from gruve._transport import Transport

_MASK = (1 << 64) - 1
_RESOLVE_SECONDS = 10.0
_FIRST_COOLDOWN_SECONDS = 1.0
_MAX_COOLDOWN_SECONDS = 8.0


def score(address: str, model: str, session_id: str) -> int:
    """The C++ client's score for rendezvous hashing: FNV-1a, then SplitMix64's finaliser."""
    x = 0xCBF29CE484222325
    for byte in f"{address}\0{model}\0{session_id}".encode():
        x = (x ^ byte) * 0x100000001B3 & _MASK
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & _MASK
    x = (x ^ x >> 27) * 0x94D049BB133111EB & _MASK
    return x ^ x >> 31


class Replicas:
    """The servers of one client. One that fails is tried last during a cooldown.

    It is safe from any thread without a lock: a race only repeats a look-up or shortens a cooldown.
    """

    def __init__(self, settings: Settings, transport: Transport) -> None:
        self._settings = settings
        self._transport = transport
        self._addresses = list(dict.fromkeys(settings.addresses))
        self._resolved: dict[str, list[str]] = {}
        self._resolve_at = 0.0 if settings.names else math.inf
        # For each server whose last call failed: when its cooldown ends, and how long that is.
        self._cooldowns: dict[str, tuple[float, float]] = {}
        self._turns = itertools.count()

    async def addresses(self) -> list[str]:
        """Returns at least one address. Asks DNS again if that is due."""
        if time.monotonic() >= self._resolve_at or not self._addresses:
            await self._resolve()
        return self._addresses

    async def _resolve(self) -> None:
        self._resolve_at = time.monotonic() + _RESOLVE_SECONDS
        problem = ""
        for name in self._settings.names:
            host, port = split_address(name)
            try:
                found = await self._transport.resolve(host, port)
            except (OSError, UnicodeError) as error:  # The last answer stays in use.
                problem = f"cannot resolve {quoted(host)}: {error}"
                continue
            self._resolved[name] = [
                f"[{ip}]:{port}" if family == socket.AF_INET6 else f"{ip}:{port}"
                for family, _, _, _, (ip, *_) in found
            ]
            self._transport.names.update(dict.fromkeys(self._resolved[name], name))
        known = itertools.chain(self._settings.addresses, *self._resolved.values())
        self._addresses = list(dict.fromkeys(known))
        if not self._addresses:
            raise Error("UNAVAILABLE", problem)
        await self._transport.keep_only(self._addresses)

    def note_answer(self, address: str) -> None:
        self._cooldowns.pop(address, None)

    def note_failure(self, address: str) -> None:
        """Starts the server's cooldown, which doubles each time that it fails again after one."""
        now = time.monotonic()
        end, seconds = self._cooldowns.get(address, (0.0, 0.0))
        if now < end:
            return
        seconds = min(max(2 * seconds, _FIRST_COOLDOWN_SECONDS), _MAX_COOLDOWN_SECONDS)
        self._cooldowns[address] = (now + seconds, seconds)
        if self._settings.names:
            self._resolve_at = now

    def in_cooldown(self, address: str) -> bool:
        cooldown = self._cooldowns.get(address)
        return cooldown is not None and time.monotonic() < cooldown[0]

    def rank(self, addresses: Sequence[str], model: str, session_id: str) -> list[str]:
        """Returns the order in which to try servers for a session."""
        if len(addresses) == 1:
            return list(addresses)
        return sorted(addresses, key=lambda a: (self.in_cooldown(a), -score(a, model, session_id)))

    def round_robin(self, addresses: Sequence[str]) -> list[str]:
        """Returns the order in which to try servers for a call that any can answer."""
        first = next(self._turns) % len(addresses)
        return sorted([*addresses[first:], *addresses[:first]], key=self.in_cooldown)
