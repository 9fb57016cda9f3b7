"""Running gruve's own programs."""

import json
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench.compare.rounds import ALL_CORES, Figures, on_cores
from bench.compare.samples import ROOT, Arrays

BIN = ROOT / "build" / "bin"

Command = list[str | Path]


def flags(**values: object) -> Command:
    return [f"--{name.replace('_', '-')}={value}" for name, value in values.items()]


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


def run_json(command: Command) -> Figures:
    figures: Figures = json.loads(subprocess.check_output(command))
    return figures


def memory_bytes(pid: int, field: str) -> int:
    text = "".join(Path(f"/proc/{pid}/{name}").read_text() for name in ("status", "smaps_rollup"))
    return 1024 * int(text.split(f"\n{field}:")[1].split()[0])


@dataclass
class Server:
    address: str
    pid: int

    def resident_bytes(self) -> int:
        return memory_bytes(self.pid, "VmRSS")

    def is_alive(self) -> bool:
        return not os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)

    def load(self, model: str, seconds: float, **options: object) -> Figures:
        command: Command = [BIN / "gruve", "bench", model, "--json"]
        figures = run_json(command + flags(server=self.address, seconds=seconds, **options))
        if figures["errors"]:
            sys.exit(f"the server refused {figures['errors']} steps")
        return figures

    def cpu_seconds(self) -> float:
        tasks = Path(f"/proc/{self.pid}/task").glob("*/schedstat")
        return sum(int(task.read_text().split()[0]) for task in tasks) / 1e9

    def step_microseconds(self, model: str, **options: object) -> float:
        """The server's CPU time for each step, with the opening of the sessions."""
        before = self.cpu_seconds()
        steps: int = self.load(model, 1.5, **options)["steps"]
        return 1e6 * (self.cpu_seconds() - before) / steps

    def stream(self, model: str, inputs: Arrays, folder: Path, chunk: int = 1) -> Arrays:
        given, taken = folder / "in.npz", folder / "out.npz"
        np.savez(given, allow_pickle=False, **inputs)
        options = flags(server=self.address, input=given, output=taken, chunk=chunk)
        subprocess.check_call([BIN / "gruve", "stream", model, *options])
        return dict(np.load(taken))


@contextmanager
def started(command: Command, cores: slice = ALL_CORES) -> Iterator[Server]:
    with on_cores(cores):
        process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    with process:
        assert process.stderr
        try:
            log = ""
            while "listening on" not in (line := process.stderr.readline()):
                if not line:
                    sys.exit(f"{command[0]} did not start:\n{log}")
                log += line
            # A full pipe would block the server.
            threading.Thread(target=process.stderr.read, daemon=True).start()
            yield Server(line.split()[-1], process.pid)
        finally:
            process.kill()


def link_model(case: Path, folder: Path) -> Path:
    """Makes a models folder with just this case."""
    if not case.exists():
        sys.exit(f"{case} is missing")
    models = folder / f"only-{case.name}"
    models.mkdir()
    (models / case.name).symlink_to(case)
    return models


def serve_command(models: Path, **options: object) -> Command:
    defaults = {"models": models, "listen": "127.0.0.1:0", "threads": 1}
    return [BIN / "gruve-server", *flags(**defaults | options)]
