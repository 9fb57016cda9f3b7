"""What the command leaves behind, and what it prints, when it works on named sessions."""

import os
import shutil
import stat
import subprocess
from pathlib import Path

import numpy as np
import pytest

import gruve
from pysupport.cases import Case
from pysupport.fixtures import StartServer
from pysupport.paths import BIN, DIGITS
from pysupport.processes import TIMEOUT_SECONDS
from python.support import Digits, run_command

STREAM = ["stream", "digits", "--session", "mic"]


def rows(digits: Case, start: int, stop: int) -> str:
    frames = Digits(digits).frames(start, stop)[0]
    return "".join(",".join(map(str, frame)) + "\n" for frame in frames)


def check(digits: Case, result: subprocess.CompletedProcess[str], start: int, stop: int) -> None:
    assert result.returncode == 0, result.stderr
    outputs = np.loadtxt(result.stdout.splitlines(), delimiter=",")
    Digits(digits).check({"probabilities": outputs[None]}, start, stop)


@pytest.mark.parametrize("ending", ["fails", "is killed"])
@pytest.mark.parametrize("stored", [True, False])
def test_a_stream_does_not_go_on_from_another_position_than_its_outputs(
    start_server: StartServer,
    digits: Case,
    tmp_path: Path,
    user_state: Path,
    ending: str,
    stored: bool,
) -> None:
    flags = ["--state", str(tmp_path / "state"), "--checkpoint-interval", "3600"] if stored else []
    server = start_server(*flags)
    check(digits, run_command(server, *STREAM, stdin=rows(digits, 0, 2)), 0, 2)
    command = [str(BIN / "gruve"), *STREAM, "--resume-timeout", "0.1", "--server", server.address]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as live:
        assert live.stdin and live.stdout
        print(rows(digits, 2, 5), file=live.stdin, flush=True)
        for _ in range(3):
            live.stdout.readline()
        server.kill()
        if ending == "is killed":
            live.kill()
        _, message = live.communicate(rows(digits, 5, 6), TIMEOUT_SECONDS)
    server.restart()

    for position in ([], ["--position", "5"]):
        rerun = run_command(server, *STREAM, *position, stdin=rows(digits, 5, 8))
        assert (rerun.returncode, rerun.stdout) == (1, "")
        start = 2 if stored else 0
        assert f"with --position {start}" in rerun.stderr
    assert ending == "is killed" or "with --position 5" in message
    again = run_command(server, *STREAM, "--position", str(start), stdin=rows(digits, start, 6))
    check(digits, again, start, 6)
    check(digits, run_command(server, *STREAM, stdin=rows(digits, 6, 8)), 6, 8)
    assert not list((user_state / "gruve/streams").iterdir())


def test_a_stream_goes_on_if_the_outage_lost_nothing(
    start_server: StartServer, digits: Case, tmp_path: Path
) -> None:
    server = start_server("--state", tmp_path / "state", "--durable-steps")
    command = [str(BIN / "gruve"), *STREAM, "--resume-timeout", "0.1", "--server", server.address]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as live:
        assert live.stdin and live.stdout
        print(rows(digits, 0, 1), file=live.stdin, flush=True)
        live.stdout.readline()
        server.kill()
        live.communicate(rows(digits, 1, 2), TIMEOUT_SECONDS)
        assert live.returncode == 1
    server.restart()
    check(digits, run_command(server, *STREAM, stdin=rows(digits, 1, 8)), 1, 8)


def test_frames_whose_outputs_were_never_written_are_not_passed_over(
    start_server: StartServer, digits: Case, tmp_path: Path
) -> None:
    server = start_server()
    (tmp_path / "full.csv").symlink_to("/dev/full")
    failed = run_command(
        server, *STREAM, "--output", tmp_path / "full.csv", stdin=rows(digits, 0, 4)
    )
    assert "stands at position 4, but its outputs end at position 0" in failed.stderr
    assert run_command(server, *STREAM, stdin=rows(digits, 0, 4)).returncode == 1
    assert run_command(server, "sessions", "reset", "digits", "mic").returncode == 0
    check(digits, run_command(server, *STREAM, stdin=rows(digits, 0, 4)), 0, 4)


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize("action", ["export", "state"])
def test_only_its_owner_can_read_a_saved_session(
    start_server: StartServer, digits: Case, tmp_path: Path, action: str, exists: bool
) -> None:
    server = start_server()
    run_command(server, *STREAM, stdin=rows(digits, 0, 1))
    file = tmp_path / "saved.npz"
    mask = os.umask(0o022)
    try:
        if exists:
            file.write_text("old")
        result = run_command(server, "sessions", action, "digits", "mic", "--output", file)
    finally:
        os.umask(mask)
    assert result.returncode == 0, result.stderr
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


def test_no_id_reaches_the_terminal_raw(start_server: StartServer) -> None:
    server = start_server()
    unsafe = "\x1b\x9b\u202e\u2066\u2028\u200f"
    name = f"größe{unsafe}"
    results = [
        run_command(server, "sessions", *words)
        for words in (
            ["open", "digits", name],
            ["list"],
            ["show", "digits", name],
            ["open", "digits", name],
            ["show", name, "a"],
        )
    ]
    with gruve.Client(server.address) as client:
        texts = [repr(client.attach_session("digits", name))]
    for text in texts + [result.stdout + result.stderr for result in results]:
        assert "größe" in text
        assert not set(text) & set(unsafe)


def test_no_name_of_a_file_reaches_the_log_raw(start_server: StartServer, tmp_path: Path) -> None:
    shutil.copy(DIGITS / "models/digits.onnx", tmp_path / "digits\u202e.onnx")
    log = start_server(models=tmp_path).log
    assert r"digits\xe2\x80\xae" in log
    assert "\u202e" not in log
