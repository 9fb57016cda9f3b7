"""Reads a client's bearer token and TLS files."""

import codecs
import contextlib
import os
import re
from pathlib import Path
from typing import Any

import grpc

from gruve._errors import Error, invalid, quoted

FilePath = str | os.PathLike[str]
Metadata = tuple[tuple[str, str], ...]


def _read_file(what: str, path: FilePath) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise invalid(f"{what}: {error.strerror}") from None


def _read_pem(argument: str, path: FilePath | None, holds: str) -> bytes | None:
    if path is None:
        return None
    what = f"{argument} {quoted(os.fspath(path))}"
    pem = _read_file(what, path).removeprefix(codecs.BOM_UTF8)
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


def _read_token(path: FilePath) -> str:
    what = f"token_file {quoted(os.fspath(path))}"
    content = _read_file(what, path)
    if b"\0" in content:
        raise invalid(f"{what} is not UTF-8 text; save it as UTF-8")
    lines = content.decode("utf-8-sig", "replace").splitlines()
    tokens = [words for line in lines if (words := re.sub(r"(^|\s)#.*", "", line).split())]
    if len(tokens) != 1:
        raise invalid(f"{what} holds {len(tokens)} tokens, expected one")
    return tokens[0][-1]  # In the server's file, a name may come before it.


def _metadata(token: str | None, file: FilePath | None) -> Metadata:
    if file is not None:
        if token is not None:
            raise invalid("both token and token_file were given, expected one of them")
        token = _read_token(file)
    if token is None:
        token = os.environ.get("GRUVE_TOKEN")
        if not token:
            return ()
    if not re.fullmatch(r"[!-~]+", token.strip()):
        raise invalid('a token is one word of printable ASCII, without "Bearer" before it')
    return (("authorization", f"Bearer {token.strip()}"),)


class Token:
    """A bearer token, held as the gRPC metadata that carries it."""

    def __init__(self, token: str | None, file: FilePath | None) -> None:
        self._file = file
        self.metadata = _metadata(token, file)

    def reread(self) -> None:
        """Reads the token file again, if there is one. Keeps the old token if that fails."""
        if self._file is not None:
            with contextlib.suppress(Error):
                self.metadata = _metadata(None, self._file)
