import asyncio
import socket
import subprocess
from pathlib import Path
from typing import Any

import pytest

import gruve
from pysupport.cases import Case
from pysupport.certificates import Certificates
from pysupport.fixtures import StartServer
from pysupport.paths import BIN, DIGITS
from pysupport.processes import TIMEOUT_SECONDS, wait_until
from python.support import Digits, refused


def test_tls_checks_the_server(
    start_server: StartServer, certificates: Certificates, digits: Case
) -> None:
    server = start_server(*certificates.server_flags())
    with gruve.Client(server.address, tls_ca=certificates.ca) as client:
        digits.check(client.infer("digits", digits.inputs))
    wrong: list[dict[str, Any]] = [{}, {"tls": True}, {"tls_ca": certificates.stranger_cert}]
    for options in wrong:
        with gruve.Client(server.address, **options) as client, refused("UNAVAILABLE", "server"):
            client.list_models()


def test_tls_checks_a_dns_name_and_not_its_address(
    start_server: StartServer, certificates: Certificates, monkeypatch: pytest.MonkeyPatch
) -> None:
    port = start_server(*certificates.server_flags()).port
    found = socket.getaddrinfo("127.0.0.1", port, type=socket.SOCK_STREAM)
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: found)
    with gruve.Client(f"dns:///localhost:{port}", tls_ca=certificates.ca) as client:
        assert client.list_models()
    other = gruve.Client(f"dns:///other.test:{port}", tls_ca=certificates.ca)
    with other, refused("UNAVAILABLE", "127.0.0.1"):
        other.list_models()


def test_tls_checks_the_name_that_it_is_given(
    start_server: StartServer, certificates: Certificates
) -> None:
    address = start_server(*certificates.server_flags()).address
    with gruve.Client(address, tls_ca=certificates.ca, tls_server_name="localhost") as client:
        assert client.list_models()
    other = gruve.Client(address, tls_ca=certificates.ca, tls_server_name="other.test")
    with other, refused("UNAVAILABLE", address):
        other.list_models()


def test_mutual_tls_needs_the_clients_certificate(
    start_server: StartServer, certificates: Certificates, digits: Case
) -> None:
    address = start_server(*certificates.server_flags(mutual=True)).address
    ca = certificates.ca

    async def infer(cert: Path | None, key: Path | None) -> None:
        async with gruve.AsyncClient(address, tls_ca=ca, tls_cert=cert, tls_key=key) as client:
            digits.check(await client.infer("digits", digits.inputs))

    asyncio.run(infer(certificates.client_cert, certificates.client_key))
    for pair in ((None, None), (certificates.stranger_cert, certificates.stranger_key)):
        with pytest.raises(gruve.Error, match=r"^(UNAUTHENTICATED|UNAVAILABLE)"):
            asyncio.run(infer(*pair))


def test_streams_go_on_through_a_rotation_of_their_token(
    start_server: StartServer, digits: Case, tmp_path: Path
) -> None:
    tokens = tmp_path / "tokens"
    tokens.write_text("ann first-0123456789")
    server = start_server("--token-file", tokens)
    rows = (DIGITS / "data/two.csv").read_text().splitlines(keepends=True)
    command: list[str | Path] = [BIN / "gruve", "stream", "digits", "--session", "piped"]
    command += ["--server", server.address, "--token-file", tokens]
    stream = Digits(digits)
    with (
        gruve.Client(server.address, token_file=tokens) as client,
        client.open_session("digits") as session,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as piped,
    ):
        assert piped.stdin is not None
        piped.stdin.write("".join(rows[:-2]).encode())
        piped.stdin.flush()
        stream.step(session, 0, 4)
        wait_until(lambda: sum(s.position for s in client.list_sessions()) == 4 + 6, "six rows")
        tokens.write_text("ann second-0123456789")
        server.wait_for_log("the tokens have changed")
        stream.step(session, 4, 8)
        piped.communicate("".join(rows[-2:]).encode(), TIMEOUT_SECONDS)
        assert piped.returncode == 0
        assert client.attach_session("digits", "piped").position == 8


def test_a_session_belongs_to_its_token(
    start_server: StartServer, digits: Case, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    (tmp_path / "all").write_text("ann first-0123456789\nbob second-0123456789\n")
    (tmp_path / "mine").write_bytes(
        b"\xef\xbb\xbf# Mine.\r\n\r\n ann first-0123456789 # Laptop\r\n"
    )
    address = start_server("--token-file", tmp_path / "all").address
    monkeypatch.delenv("GRUVE_TOKEN", raising=False)
    for token in (None, "third-0123456789"):
        with gruve.Client(address, token=token) as client, refused("UNAUTHENTICATED", "token"):
            client.check_health()
            client.list_models()

    monkeypatch.setenv("GRUVE_TOKEN", "second-0123456789\n")
    with gruve.Client(address, token_file=tmp_path / "mine") as one, gruve.Client(address) as two:
        Digits(digits).step(one.open_session("digits", "mic"), 0, 8)
        assert two.list_sessions() == []
        with refused("NOT_FOUND", "mic"):
            two.attach_session("digits", "mic")


def test_bad_credentials_are_named(certificates: Certificates, tmp_path: Path) -> None:
    (tmp_path / "two").write_text("ann first-0123456789\nbob second-0123456789\n")
    wrong: dict[str, dict[str, Any]] = {
        "tls_ca .*absent.*No such file": {"tls_ca": tmp_path / "absent"},
        "tls_ca .* holds no certificate": {"tls_ca": certificates.client_key},
        "go together": {"tls_cert": certificates.client_cert},
        "holds 2 tokens": {"token_file": tmp_path / "two"},
        "printable ASCII": {"token": "two words"},
    }
    for message, options in wrong.items():
        with refused("INVALID_ARGUMENT", message):
            gruve.Client("127.0.0.1:8001", **options)
