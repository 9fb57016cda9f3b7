"""What the tests of the Python client share."""

import contextlib
import socket
import subprocess
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from numpy.typing import NDArray

import gruve
from pysupport.cases import Case
from pysupport.paths import BIN
from pysupport.processes import TIMEOUT_SECONDS, Server


@contextlib.contextmanager
def refused(code: str, pattern: str) -> Iterator[None]:
    with pytest.raises(gruve.Error, match=pattern) as caught:
        yield
    assert caught.value.code == code


def run_command(
    server: Server, *words: str | Path, stdin: str = ""
) -> subprocess.CompletedProcess[str]:
    command = [BIN / "gruve", *words, "--server", server.address]
    return subprocess.run(
        command, input=stdin, capture_output=True, text=True, timeout=TIMEOUT_SECONDS
    )


class Digits:
    """The held-out digits, end to end: session i reads image i, a row of pixels a frame."""

    def __init__(self, case: Case) -> None:
        self._case = case

    def frames(self, start: int, stop: int, sessions: int = 0) -> NDArray[Any]:
        pixels = self._case.inputs["pixels"][:, start:stop]
        return pixels[:sessions, None] if sessions else pixels[:1]

    def check(self, outputs: dict[str, NDArray[Any]], start: int, stop: int) -> None:
        got = outputs["probabilities"]
        assert got.shape[-3:] == (1, stop - start, 10)
        got = got.reshape(-1, stop - start, 10)
        expected = self._case.expected["probabilities"][: len(got), start:stop]
        np.testing.assert_allclose(got, expected, self._case.rtol, self._case.atol)

    def step(self, target: gruve.Session | gruve.SessionGroup, start: int, stop: int) -> None:
        """Steps one frame at a time, and compares each output with PyTorch's."""
        sessions = len(target) if isinstance(target, gruve.SessionGroup) else 0
        for frame in range(start, stop):
            self.check(target.step(self.frames(frame, frame + 1, sessions)), frame, frame + 1)


class Image:
    """One session's digit, with PyTorch's answers."""

    def __init__(self, digits, index):
        self._digits, self._index = digits, index

    def frame(self, row):
        return self._digits.inputs["pixels"][self._index, None, None, row]

    def check(self, outputs, row):
        expected = self._digits.expected["probabilities"][self._index, None, None, row]
        np.testing.assert_allclose(
            outputs["probabilities"], expected, self._digits.rtol, self._digits.atol, strict=True
        )

    async def step(self, session, rows):
        for row in rows:
            self.check(await session.step(self.frame(row)), row)


class Relay:
    """Passes connections on to a server, and can lose a reply on the way back."""

    def __init__(self, server: Server) -> None:
        self._port = server.port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._lose = threading.Event()
        self.lost = 0
        threading.Thread(target=self._accept, daemon=True).start()

    def lose_next_reply(self) -> None:
        """Breaks the connection when the server next starts an answer, so after it has acted."""
        self._lose.set()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                try:
                    far = socket.create_connection(("127.0.0.1", self._port))
                except ConnectionError:  # The server is down, and may come back.
                    near.close()
                    continue
                threading.Thread(target=self._requests, args=(near, far), daemon=True).start()
                threading.Thread(target=self._replies, args=(far, near), daemon=True).start()

    def _requests(self, near: socket.socket, far: socket.socket) -> None:
        with far, contextlib.suppress(OSError):
            while data := near.recv(1 << 16):
                far.sendall(data)
            far.shutdown(socket.SHUT_RDWR)

    def _replies(self, far: socket.socket, near: socket.socket) -> None:
        near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with far.makefile("rb") as frames, contextlib.suppress(OSError):
            while len(head := frames.read(9)) == 9:  # Of an HTTP/2 frame: length, type, ...
                if head[3] == 1 and self._lose.is_set():  # HEADERS
                    self._lose.clear()
                    self.lost += 1
                    break
                near.sendall(head + frames.read(int.from_bytes(head[:3], "big")))
        # A killed server resets its connections, and the client must hear of that too.
        with near, contextlib.suppress(OSError):
            near.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
