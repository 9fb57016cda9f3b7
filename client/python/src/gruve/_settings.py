"""Validates a client's arguments, and turns them into gRPC's channel options."""

import ipaddress
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gruve._credentials import Token
from gruve._errors import invalid, quoted

_DNS_PREFIX = "dns:///"
_ADDRESS = re.compile(r"(\[[0-9A-Fa-f:.]+(?:%[\w.-]+)?\]|[A-Za-z0-9._-]+):([0-9]{1,5})")


@dataclass(frozen=True)
class Settings:
    # Each is HOST:PORT. A name stands for every address that it resolves to.
    addresses: list[str]
    names: list[str]
    credentials: Any
    tls_server_name: str | None
    token: Token
    timeout: float
    resume_timeout: float
    replay_bytes: int

    def __post_init__(self) -> None:
        if self.timeout is None or not 0 < self.timeout < 1e9:
            raise invalid(f"timeout is {self.timeout}, expected a positive number of seconds")
        for name in ("resume_timeout", "replay_bytes"):
            if not getattr(self, name) >= 0:
                raise invalid(f"{name} is {getattr(self, name)}, expected at least 0")

    def channel_options(self, address: str, name: str | None) -> list[tuple[str, Any]]:
        """Returns the options for `address`. `name` is the DNS name that it came from, if any."""
        # A paused server answers no ping. Give up on it quickly only if there is another one.
        silence_ms = 2_000 if self.names or len(self.addresses) > 1 else 10_000
        options: dict[str, Any] = {
            "grpc.max_receive_message_length": 256 << 20,
            "grpc.use_local_subchannel_pool": 1,
            "grpc.enable_retries": 0,
            "grpc.initial_reconnect_backoff_ms": 100,
            "grpc.max_reconnect_backoff_ms": 1_000,
            # Despite its name, this is how long an attempt to connect may take.
            "grpc.min_reconnect_backoff_ms": min(silence_ms, 5_000),
            "grpc.keepalive_time_ms": silence_ms // 2,
            "grpc.keepalive_timeout_ms": silence_ms,
            "grpc.http2.ping_timeout_ms": silence_ms,
            "grpc.http2.max_pings_without_data": 0,
        }
        if authority := self.tls_server_name or name:
            # gRPC checks the server's certificate against this name.
            options["grpc.default_authority"] = authority
        if _is_loopback(address):
            options["grpc.enable_http_proxy"] = 0
        return list(options.items())


def split_address(address: str) -> tuple[str, str]:
    """Returns the host, without brackets, and the port. Raises unless it is HOST:PORT."""
    match = _ADDRESS.fullmatch(address)
    if not match or not 1 <= int(match[2]) <= 65535:
        raise invalid(
            f"the server's address is {quoted(address)}, expected HOST:PORT, such as "
            "127.0.0.1:8001, or dns:///NAME:PORT"
        )
    return match[1].strip("[]"), match[2]


def _is_loopback(address: str) -> bool:
    host = split_address(address)[0].lower()
    try:
        ip = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return ip.is_loopback or ip.is_unspecified


def parse_servers(server: str | Sequence[str] | None) -> tuple[list[str], list[str]]:
    """Returns the plain addresses, and the names that were written as dns:///NAME:PORT."""
    if server is None:
        server = os.environ.get("GRUVE_SERVER") or "127.0.0.1:8001"
    addresses: list[str] = []
    names: list[str] = []
    for part in (server if isinstance(server, str) else ",".join(server)).split(","):
        text = part.strip()
        address = text.removeprefix(_DNS_PREFIX)
        split_address(address)
        (addresses if address == text else names).append(address)
    return addresses, names
