"""No signal but a kill or a crash ends the server without its last checkpoint."""

import signal
from pathlib import Path

import pytest

import gruve
from pysupport.cases import Case
from pysupport.paths import BIN, DIGITS
from pysupport.processes import Process, free_port


def launch(launcher: list[str], address: str, *flags: str | Path) -> Process:
    command = [BIN / "gruve-server", "--models", DIGITS / "models", "--listen", address]
    server = Process([*launcher, *command, *flags])
    server.wait_for_log("listening on")
    return server


@pytest.mark.parametrize("name", ["SIGHUP", "SIGQUIT", "SIGXCPU", "SIGPWR"])
def test_a_signal_to_stop_keeps_every_step(digits: Case, tmp_path: Path, name: str) -> None:
    address = f"127.0.0.1:{free_port()}"
    flags: list[str | Path] = ["--state", tmp_path, "--checkpoint-interval", "3600"]
    # The tests may themselves run under nohup, or in the background.
    with launch(["env", "--default-signal"], address, *flags) as server:
        client = gruve.Client(address)
        client.open_session("digits", "s").step({"pixels": digits.inputs["pixels"][:1]})
        server.signal(signal.Signals[name])
        status = server.wait()
    # The client is closed last, since that would save the session.
    with launch([], address, *flags), client:
        assert (status, [session.position for session in client.list_sessions()]) == (0, [8])


def test_other_signals_are_ignored_and_so_is_a_hangup_under_nohup() -> None:
    address = f"127.0.0.1:{free_port()}"
    with launch(["nohup"], address) as server, gruve.Client(address) as client:
        for name in ("SIGHUP", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGIO", "SIGRTMIN"):
            server.signal(signal.Signals[name])
        assert len(client.list_models()) == 1
        assert "shutting down" not in server.log
        assert server.stop() == 0
