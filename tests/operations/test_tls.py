"""Certificates that are renewed while the server runs, and TLS to the state store."""

import contextlib
import shutil
import ssl
import subprocess
import urllib.request
from pathlib import Path

import pytest

import gruve
from pysupport.cases import Case
from pysupport.certificates import Certificates
from pysupport.fixtures import StartServer
from pysupport.paths import BIN, DIGITS, need_program
from pysupport.processes import Process, Redis, Server, free_port, wait_until
from python.support import Digits, refused


def check_trusted_by(server: Server, authority: Certificates, digits: Case) -> None:
    with gruve.Client(server.address, tls_ca=authority.ca) as client:
        digits.check(client.infer("digits", digits.inputs))
    https = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=authority.ca))
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), https)
    with opener.open(f"https://{server.web_address}/v2/health/ready") as response:
        assert response.status == 200


def test_certificates_are_renewed_without_a_restart(
    start_server: StartServer, certificates: Certificates, tmp_path: Path, digits: Case
) -> None:
    renewed, cert, key = Certificates(tmp_path), tmp_path / "tls.crt", tmp_path / "tls.key"
    shutil.copy(certificates.server_cert, cert)
    shutil.copy(certificates.server_key, key)
    server = start_server("--tls-cert", cert, "--tls-key", key, web=True)
    with gruve.Client(server.address, tls_ca=certificates.ca, resume_timeout=0) as client:
        session = client.open_session("digits")
        Digits(digits).step(session, 0, 4)

        shutil.copy(renewed.server_cert, cert)
        server.wait_for_log("is not the key of .* the earlier TLS files stay in use")
        check_trusted_by(server, certificates, digits)
        shutil.copy(renewed.server_key, key)
        server.wait_for_log("the TLS files have changed")
        check_trusted_by(server, renewed, digits)
        Digits(digits).step(session, 4, 8)
    with refused("UNAVAILABLE", ""):
        check_trusted_by(server, certificates, digits)


def start_tls_redis(
    folder: Path, authority: Certificates, identity: tuple[Path, Path], *options: str, program: str
) -> tuple[Redis, int]:
    """It wants a client certificate, as Redis does by default. Returns its TLS port too."""
    folder.mkdir()
    port = free_port()
    files = zip(("ca-cert", "cert", "key"), (authority.ca, *identity), strict=True)
    tls = [word for name, path in files for word in (f"--tls-{name}-file", str(path))]
    return Redis(folder, "--tls-port", str(port), *tls, *options, program=program), port


def client_flags(certificates: Certificates) -> list[str | Path]:
    identity = ["--state-tls-cert", certificates.client_cert]
    return [*identity, "--state-tls-key", certificates.client_key]


def check_sessions_survive(server: Server, digits: Case) -> None:
    with gruve.Client(server.address) as client:
        group = client.open_sessions("digits", 40)
        Digits(digits).step(group, 0, 4)
        server.restart()
        Digits(digits).step(group, 4, 8)
        assert len(client.list_sessions()) == 40


@pytest.mark.parametrize("program", ["redis-server", "valkey-server"])
def test_the_store_is_reached_by_tls(
    start_server: StartServer,
    certificates: Certificates,
    tmp_path: Path,
    digits: Case,
    program: str,
) -> None:
    identity = certificates.issue("store", "/CN=store", "DNS:localhost")
    redis, port = start_tls_redis(tmp_path / "redis", certificates, identity, program=program)
    trust, own = ["--state-tls-ca", certificates.ca], client_flags(certificates)
    url = f"rediss://localhost:{port}"
    with redis:
        check_sessions_survive(start_server("--state", url, *trust, *own), digits)
        for flags, cause in (
            ([url, *own], "its certificate is not trusted"),
            ([f"rediss://127.0.0.1:{port}", *trust, *own], 'is not for "127.0.0.1"'),
            ([f"redis://localhost:{port}"], "if it uses TLS, write rediss"),
            ([url, *trust], "client certificate, give --state-tls-cert"),
            ([redis.url, *trust], "does not start with rediss"),
            ([url, *trust, *own[:2]], "must be given together"),
            ([url, "--state-tls-ca", tmp_path / "none"], "--state-tls-ca .* cannot be read"),
        ):
            command = [BIN / "gruve-server", "--models", DIGITS / "models"]
            with Process([*command, "--listen", "127.0.0.1:0", "--state", *flags]) as server:
                server.wait_for_log(cause)
                assert server.wait() == 1


@pytest.mark.parametrize("program", ["redis-server", "valkey-server"])
def test_a_cluster_is_reached_by_tls(
    start_server: StartServer,
    certificates: Certificates,
    tmp_path: Path,
    digits: Case,
    program: str,
) -> None:
    # The nodes announce each other by number, which their certificate does not have.
    identity = certificates.issue("node", "/CN=node", "DNS:localhost")
    with contextlib.ExitStack() as stack:
        nodes, ports = [], []
        for name in "abc":
            options = ["--cluster-enabled", "yes", "--tls-cluster", "yes"]
            options += ["--cluster-port", str(free_port())]
            node, port = start_tls_redis(
                tmp_path / name, certificates, identity, *options, program=program
            )
            nodes.append(stack.enter_context(node))
            ports.append(port)
        create = [need_program("redis-cli"), "--tls", "--cacert", certificates.ca]
        create += ["--cert", identity[0], "--key", identity[1], "--cluster", "create"]
        create += [*(f"127.0.0.1:{port}" for port in ports), "--cluster-yes"]
        subprocess.run(create, check=True, capture_output=True)
        wait_until(
            lambda: all("state:ok" in n.ask("CLUSTER", "INFO") for n in nodes), "the cluster"
        )

        url, trust = f"rediss://localhost:{ports[0]}", ["--state-tls-ca", certificates.ca]
        server = start_server("--state", url, *trust, *client_flags(certificates))
        check_sessions_survive(server, digits)
        assert all("session:" in node.ask("KEYS", "*") for node in nodes)
