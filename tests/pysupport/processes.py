"""Real servers on loopback, for one test or several."""

import os
import re
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self

from pysupport.paths import BIN, DIGITS, need_program

TIMEOUT_SECONDS = 60

_ports_given: set[int] = set()


def free_port() -> int:
    """Never the same twice, since the last may not have been bound yet."""
    while True:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = int(listener.getsockname()[1])
        if port not in _ports_given:
            _ports_given.add(port)
            return port


def wait_until(condition: Callable[[], object], what: str) -> None:
    """Polls for something that gives no signal. Prefer Process.wait_for_log."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)


def clean_environment() -> dict[str, str]:
    """This process's environment, without settings that would reach gruve's programs."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("GRUVE_") and not name.lower().endswith("_proxy")
    }


class Process:
    """A child whose stdout and stderr are kept in `log`. Leaving a `with` block kills it."""

    def __init__(
        self,
        command: Sequence[str | Path],
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
    ) -> None:
        self.command = [str(part) for part in command]
        self._environment = clean_environment() | dict(env or {})
        self._cwd = cwd
        self._changed = threading.Condition()
        self._launch()

    def _launch(self) -> None:
        self.log = ""
        self._ended = False
        self._child = subprocess.Popen(
            self.command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=self._environment,
            cwd=self._cwd,
            errors="replace",
        )
        self.pid = self._child.pid
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self) -> None:
        assert self._child.stdout is not None
        with self._child.stdout as lines:
            for line in lines:
                with self._changed:
                    self.log += line
                    self._changed.notify_all()
        with self._changed:
            self._ended = True
            self._changed.notify_all()

    def wait_for_log(self, pattern: str) -> re.Match[str]:
        """Waits for a regular expression in the log. If it never comes, kills the process."""
        with self._changed:
            self._changed.wait_for(
                lambda: self._ended or re.search(pattern, self.log), TIMEOUT_SECONDS
            )
        if match := re.search(pattern, self.log):
            return match
        self.kill()
        raise AssertionError(f"{' '.join(self.command)} did not log {pattern!r}:\n{self.log}")

    def signal(self, number: int) -> None:
        self._child.send_signal(number)
        if number == signal.SIGSTOP:  # Its other threads run on until one has taken the signal.
            os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def wait(self) -> int:
        status = self._child.wait(TIMEOUT_SECONDS)
        self._reader.join(TIMEOUT_SECONDS)
        return status

    def stop(self) -> int:
        """Sends SIGTERM, and gives the exit status."""
        self.signal(signal.SIGTERM)
        return self.wait()

    def kill(self) -> None:
        self.signal(signal.SIGKILL)
        self.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()


class Server(Process):
    """A gruve-server at `address`. `http` and `web` add an `http_address` and a `web_address`."""

    def __init__(
        self,
        *flags: str | Path,
        models: Path = DIGITS / "models",
        http: bool = False,
        web: bool = False,
        env: Mapping[str, str] | None = None,
        launcher: Sequence[str] = (),
    ) -> None:
        command: list[str | Path] = [*launcher, BIN / "gruve-server", "--listen", "127.0.0.1:0"]
        command += ["--models", models, *flags]
        if "--threads" not in flags:
            command += ["--threads", "1"]
        if http:
            self.http_address = f"127.0.0.1:{free_port()}"
            command += ["--http-listen", self.http_address]
        if web:
            self.web_address = f"127.0.0.1:{free_port()}"
            command += ["--web-listen", self.web_address]
        super().__init__(command, env)
        self.address = self.wait_for_log(r"listening on ([\d.]+:\d+)")[1]
        self.port = int(self.address.rpartition(":")[2])
        self.command[len(launcher) + 2] = self.address

    def restart(self) -> None:
        """Starts it again at the same address, killing it first if it still runs."""
        self.kill()
        self._launch()
        self.wait_for_log(f"listening on {self.address}")


class Redis(Process):
    """A Redis, or Valkey, at `url`, whose append-only file is in `folder`."""

    def __init__(
        self, folder: Path, *options: str, program: str = "redis-server", port: int = 0
    ) -> None:
        self.port = port or free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        command = [need_program(program), "--bind", "127.0.0.1", "--port", str(self.port)]
        command += ["--dir", str(folder), "--save", "", "--appendonly", "yes"]
        super().__init__([*command, "--appendfsync", "always", *options])
        self.wait_for_log("Ready to accept connections")

    def restart(self) -> None:
        """Starts it again with its data, killing it first if it still runs."""
        self.kill()
        self._launch()
        self.wait_for_log("Ready to accept connections")

    def ask(self, *words: str) -> str:
        """What redis-cli prints for a command."""
        command = [need_program("redis-cli"), "-p", str(self.port), *words]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()
