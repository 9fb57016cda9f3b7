"""A program that never closes its client must still leave its steps in the state store."""

import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gruve
from pysupport.fixtures import StartServer
from pysupport.paths import ROOT
from pysupport.processes import TIMEOUT_SECONDS, Server, clean_environment

# No checkpoint comes by itself, so what survives a kill is the client's doing.
LAZY = ("--checkpoint-interval", "3600")
START = """
import asyncio, gc, os, sys, numpy, gruve
frames = numpy.ones((1, 3, 8))
"""
BLOCKING = """
client = gruve.Client(sys.argv[1], resume_timeout=0.1)
client.open_session("digits", "mic").step(frames)
"""
ASYNCIO = """
async def main() -> None:
    client = gruve.AsyncClient(sys.argv[1], resume_timeout=0.1)
    await (await client.open_session("digits", "mic")).step(frames)
    return client
client = asyncio.run(main())
"""


def start(server: Server, program: str) -> subprocess.Popen[str]:
    pipe = subprocess.PIPE
    return subprocess.Popen(
        [sys.executable, "-c", START + program, server.address],
        env=clean_environment() | {"PYTHONPATH": str(ROOT / "client/python/src")},
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
        text=True,
    )


@pytest.mark.parametrize("program", [BLOCKING, ASYNCIO], ids=["blocking", "asyncio"])
@pytest.mark.parametrize(
    ("ending", "status"),
    [("", 0), ("sys.exit(3)", 3), ("1 / 0", 1), ("del client; gc.collect(); os._exit(4)", 4)],
)
def test_steps_are_saved_however_the_program_ends(
    start_server: StartServer, tmp_path: Path, program: str, ending: str, status: int
) -> None:
    server = start_server("--state", tmp_path, *LAZY)
    with start(server, program + ending) as child:
        _, errors = child.communicate(timeout=TIMEOUT_SECONDS)
    assert child.returncode == status
    assert "gruve" not in errors
    server.restart()
    with gruve.Client(server.address) as client:
        assert client.attach_session("digits", "mic").position == 3


@pytest.mark.parametrize("fate", ["restarted", "killed", "paused"])
def test_an_ending_program_replays_its_steps_or_says_that_it_cannot(
    start_server: StartServer, tmp_path: Path, fate: str
) -> None:
    server = start_server("--state", tmp_path, *LAZY)
    with start(server, BLOCKING + "print(flush=True); input()") as child:
        assert child.stdout
        child.stdout.readline()
        server.signal(signal.SIGSTOP if fate == "paused" else signal.SIGKILL)
        if fate == "restarted":
            server.restart()
        _, errors = child.communicate("\n", TIMEOUT_SECONDS)
    if fate == "restarted":
        server.restart()
        with gruve.Client(server.address) as client:
            assert client.attach_session("digits", "mic").position == 3
    else:
        assert '"mic" of model "digits" is at position 3, but may be saved only up to 0' in errors


def test_close_reports_steps_that_other_weights_keep_it_from_saving(
    start_server: StartServer, tmp_path: Path
) -> None:
    def random_weights(seed: int) -> dict[str, np.ndarray]:
        random = np.random.default_rng(seed)
        sizes = {"weight_ih_l0": (6, 3), "weight_hh_l0": (6, 2)}
        return {name: random.normal(size=size).astype("f4") for name, size in sizes.items()}

    server = start_server("--state", tmp_path, *LAZY)
    client = gruve.Client(server.address)
    client.load_model("gru", random_weights(1))
    client.open_session("gru", "mic").step(np.ones((2, 1, 3)))
    server.restart()
    with gruve.Client(server.address) as other:
        other.load_model("gru", random_weights(2))
    try:
        client.close()
    except gruve.Error as error:
        assert "other weights" in error.message
    else:
        # A server that has kept the old weights can take the steps.
        with gruve.Client(server.address) as other:
            assert other.attach_session("gru", "mic").position == 2
