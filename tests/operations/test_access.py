"""Whose sessions are whose, and which tokens are accepted, as files and certificates change."""

import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

from pysupport.certificates import Certificates
from pysupport.fixtures import StartServer
from pysupport.paths import BIN, DIGITS, ROOT
from pysupport.processes import TIMEOUT_SECONDS, Process, Server, clean_environment, wait_until

SAMPLE = DIGITS / "data/two.csv"
LONG_NAME = "speech-enhancement-team-2024"
FIRST, SECOND, THIRD = (digit * 64 for digit in "abc")


def gruve(
    server: Server, *arguments: str | Path, token: str = ""
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [BIN / "gruve", *arguments, "--server", server.address],
        env=clean_environment() | ({"GRUVE_TOKEN": token} if token else {}),
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
        check=False,
    )


def accepts(server: Server, token: str) -> bool:
    result = gruve(server, "models", token=token)
    assert result.returncode == 0 or "token" in result.stderr
    return result.returncode == 0


def holding(certificates: Certificates, *issued: str) -> list[str | Path]:
    """The command's flags for a new certificate."""
    cert, key = certificates.issue(*issued)
    return ["--tls-ca", certificates.ca, "--tls-cert", cert, "--tls-key", key]


@pytest.mark.parametrize(
    "text",
    [
        f"{LONG_NAME} \n",
        f"{LONG_NAME} Bearer \n",
        f"ana {FIRST}\n{LONG_NAME}\n",
        f"ana {FIRST}\n1b4e28ba-2fa1-11d2-883f-0016d3cca427\n",
    ],
)
def test_a_name_without_its_token_stops_the_start(tmp_path: Path, text: str) -> None:
    (tmp_path / "tokens").write_text(text)
    command = [BIN / "gruve-server", "--models", DIGITS / "models"]
    with Process([*command, "--listen", "127.0.0.1:0", "--token-file", tmp_path / "tokens"]) as run:
        assert run.wait_for_log(r"--token-file .*: line \d|listening")[0] != "listening"
        assert run.wait() == 1


def test_what_is_no_longer_validly_in_the_file_is_revoked(
    start_server: StartServer, tmp_path: Path
) -> None:
    # Each file has a server of its own, so that they all wait at once.
    changes = {
        "emptied": "",
        "deleted": None,
        "lost": f"{LONG_NAME}\n",
        "malformed": f"a line of prose\nben {SECOND}\ncleo {THIRD}\n",
    }
    servers = {}
    for name, text in changes.items():
        file = tmp_path / name
        file.write_text(f"{LONG_NAME} {FIRST}\nben {SECOND}\n")
        servers[name] = start_server("--token-file", file)
        assert accepts(servers[name], FIRST)
        file.unlink() if text is None else file.write_text(text)
    for name, server in servers.items():
        server.wait_for_log("the tokens have changed")
        accepted = [token for token in (FIRST, SECOND, THIRD, LONG_NAME) if accepts(server, token)]
        assert accepted == ([SECOND, THIRD] if name == "malformed" else [])
        assert f'{name}"' in server.log

    (tmp_path / "deleted").write_text(f"ben {SECOND}\n")
    wait_until(lambda: accepts(servers["deleted"], SECOND), "the file to be read again")


def test_a_token_is_revoked_during_a_drain(start_server: StartServer, tmp_path: Path) -> None:
    file = tmp_path / "tokens"
    file.write_text(f"ana {FIRST}\nben {SECOND}\n")
    server = start_server("--token-file", file, "--drain-delay", "1000")
    server.signal(signal.SIGTERM)
    server.wait_for_log("shutting down")
    file.write_text(f"ben {SECOND}\n")
    server.wait_for_log("the tokens have changed")
    assert [accepts(server, token) for token in (FIRST, SECOND)] == [False, True]


@pytest.mark.parametrize("with_admin", [False, True])
def test_sessions_belong_to_the_certificates_name(
    start_server: StartServer, certificates: Certificates, tmp_path: Path, with_admin: bool
) -> None:
    (tmp_path / "admin").write_text(FIRST)
    admin = ["--admin-token-file", tmp_path / "admin"] if with_admin else []
    server = start_server(*certificates.server_flags(mutual=True), *admin)
    names = [
        ("/O=Acme/CN=ana", ""),
        ("/O=Acme/CN=ben", ""),
        ("/O=Other/CN=ana", ""),
        ("/O=Acme/CN=ana", "DNS:one.example,DNS:two.example"),
        ("/", "URI:spiffe://acme/ana"),
        ("/", "URI:spiffe://acme/ben"),
        ("/", "otherName:msUPN;UTF8:ana@acme"),
        ("/", "otherName:msUPN;UTF8:ben@acme"),
    ]
    for index, name in enumerate(names):
        flags = holding(certificates, "first", *name)
        opened = gruve(
            server, "stream", "digits", "--session", f"own{index}", "--input", SAMPLE, *flags
        )
        assert opened.returncode == 0, opened.stderr
    for index, (subject, alternatives) in enumerate(names):
        reordered = ",".join(reversed(alternatives.split(",")))
        renewed = holding(certificates, "renewed", subject, reordered)
        listed = gruve(server, "sessions", "list", *renewed, token=FIRST).stdout
        assert [word for word in listed.split() if word.startswith("own")] == [f"own{index}"]
        shown = gruve(server, "sessions", "show", "digits", "own0", *renewed)
        assert (shown.returncode == 0) == (index == 0)
    assert "names nobody" in gruve(server, "models", *holding(certificates, "none", "/")).stderr


@pytest.mark.parametrize("credential", ["certificate", "token"])
def test_sessions_without_an_owner_are_given_one_by_export_and_import(
    start_server: StartServer, certificates: Certificates, tmp_path: Path, credential: str
) -> None:
    stored = ROOT / "tests/durability/version_1"
    (tmp_path / "state").mkdir()
    shutil.copy(stored / "sessions.db", tmp_path / "state")
    state, file = ["--state", tmp_path / "state"], tmp_path / "all.sessions"
    unguarded = start_server(*state, models=stored / "gru.npz")
    assert gruve(unguarded, "sessions", "export", "--output", file).returncode == 0
    assert unguarded.stop() == 0

    if credential == "certificate":
        guard = certificates.server_flags(mutual=True)
        flags = holding(certificates, "ana", "/CN=ana")
    else:
        (tmp_path / "tokens").write_text(f"ana {FIRST}")
        guard = flags = ["--token-file", tmp_path / "tokens"]
    server = start_server(*state, *guard, models=stored / "gru.npz")
    assert gruve(server, "sessions", "show", "gru", "state", *flags).returncode == 1
    assert gruve(server, "sessions", "import", file, *flags).returncode == 0
    server.restart()

    arrays = np.load(stored / "stream.npz")
    np.save(tmp_path / "x.npy", arrays["x"][10:20])
    for session in ("outputs", "state"):
        stream = ["stream", "gru", "--session", session, "--input", str(tmp_path / "x.npy")]
        assert gruve(server, *stream, "--output", tmp_path / "y.npz", *flags).returncode == 0
        np.testing.assert_allclose(np.load(tmp_path / "y.npz")["y"], arrays["y"][10:20], atol=1e-5)
