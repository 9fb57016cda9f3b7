"""A client's arguments, checked, and what they mean for gRPC."""

import codecs
import ipaddress
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import grpc

from gruve._errors import invalid, quoted
from gruve._files import FilePath, read_file
from gruve._token import Token

_DNS_PREFIX = "dns:///"
_ADDRESS = re.compile(r"(\[[0-9A-Fa-f:.]+(%\w+)?\]|[A-Za-z0-9._-]+):(?P<port>[0-9]{1,5})")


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
        """For a connection to `address`, which DNS gave for `name` if that is not None."""
        # A paused server answers no ping. Giving up on it soon pays only if there is another.
        patience_ms = 2_000 if self.names or len(self.addresses) > 1 else 10_000
        options: dict[str, Any] = {
            "grpc.max_receive_message_length": 256 << 20,
            "grpc.use_local_subchannel_pool": 1,
            "grpc.enable_retries": 0,
            "grpc.initial_reconnect_backoff_ms": 100,
            "grpc.max_reconnect_backoff_ms": 1_000,
            # Despite its name, this is how long an attempt to connect may take.
            "grpc.min_reconnect_backoff_ms": min(patience_ms, 5_000),
            "grpc.keepalive_time_ms": patience_ms // 2,
            "grpc.keepalive_timeout_ms": patience_ms,
            "grpc.http2.ping_timeout_ms": patience_ms,
            "grpc.http2.max_pings_without_data": 0,
        }
        if authority := self.tls_server_name or name:
            # What the certificate is checked against.
            options["grpc.default_authority"] = authority
        if _is_loopback(address):
            options["grpc.enable_http_proxy"] = 0
        return list(options.items())


def _is_loopback(address: str) -> bool:
    host = address.rpartition(":")[0].strip("[]").lower()
    try:
        ip = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return ip.is_loopback or ip.is_unspecified


def parse_servers(server: str | Sequence[str] | None) -> tuple[list[str], list[str]]:
    """Gives the plain addresses, and the names that were written as dns:///NAME:PORT."""
    if server is None:
        server = os.environ.get("GRUVE_SERVER") or "127.0.0.1:8001"
    addresses: list[str] = []
    names: list[str] = []
    for part in (server if isinstance(server, str) else ",".join(server)).split(","):
        text = part.strip()
        match = _ADDRESS.fullmatch(text.removeprefix(_DNS_PREFIX))
        if not match or not 1 <= int(match["port"]) <= 65535:
            raise invalid(
                f"the server's address is {quoted(text)}, expected HOST:PORT, such as "
                "127.0.0.1:8001, or dns:///NAME:PORT"
            )
        (names if text.startswith(_DNS_PREFIX) else addresses).append(match[0])
    return addresses, names


def _read_pem(argument: str, path: FilePath | None, holds: str) -> bytes | None:
    if path is None:
        return None
    what = f"{argument} {quoted(os.fspath(path))}"
    pem = read_file(what, path).removeprefix(codecs.BOM_UTF8)
    if f"{holds}-----".encode() not in pem:
        raise invalid(f"{what} holds no {holds.lower()} in PEM form")
    if b"ENCRYPTED PRIVATE KEY" in pem or b"4,ENCRYPTED" in pem:
        raise invalid(f"{what} is encrypted, expected a key without a passphrase")
    return pem


def tls_credentials(
    tls: bool, ca: FilePath | None, cert: FilePath | None, key: FilePath | None
) -> Any:
    if (cert is None) != (key is None):
        raise invalid("tls_cert and tls_key go together, and only one was given")
    if not tls and ca is None and cert is None:
        return None
    return grpc.ssl_channel_credentials(
        root_certificates=_read_pem("tls_ca", ca, "CERTIFICATE"),
        certificate_chain=_read_pem("tls_cert", cert, "CERTIFICATE"),
        private_key=_read_pem("tls_key", key, "PRIVATE KEY"),
    )
