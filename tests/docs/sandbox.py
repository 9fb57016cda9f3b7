"""A scratch folder, with servers, in which one page's examples run in order."""

import collections
import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from docs.pages import Block
from pysupport.cases import digits_case
from pysupport.certificates import Certificates
from pysupport.paths import BIN, DIGITS, ROOT, SHARED, need_program, need_shared
from pysupport.processes import TIMEOUT_SECONDS, Redis, clean_environment, free_port

_ADDRESS = re.compile(r"(127\.0\.0\.1|0\.0\.0\.0|localhost):([1-9]\d{3,4})\b")
_HOST = re.compile(r"(?:://+(?:[^/@\s]*@)?|--server[ =])([\w.-]+)")
_CHANGES_THE_MACHINE = re.compile(
    r"(?:^|[\s(])(sudo|apt|apt-get|dpkg|pip|docker|kubectl|systemctl|helm (?:install|upgrade))\s"
)


class Sandbox:
    """Each loopback port that a page names becomes a free one. `stack` ends what is started."""

    def __init__(
        self,
        folder: Path,
        certificates: Certificates,
        patch: pytest.MonkeyPatch,
        stack: contextlib.ExitStack,
    ) -> None:
        self._folder = folder
        self._stack = stack
        self._ports: dict[str, int] = collections.defaultdict(free_port)
        self._globals: dict[str, Any] = {"__name__": "__main__"}
        self._furnish(certificates)

        programs = folder / "build/bin"
        environment = {
            "PATH": f"{programs}:{Path(sys.executable).parent}:{os.environ['PATH']}",
            "PYTHONPATH": str(ROOT / "client/python/src"),
            "GRUVE_SERVER": self._localise("127.0.0.1:8001"),
            "GRUVE_LISTEN": self._localise("127.0.0.1:8001"),
            "DOCS_BIN": str(BIN),
            "DOCS_SHARED": str(SHARED),
            "DOCS_SERVERS": str(folder / ".servers"),
            "HOME": str(folder),
        }
        for name in os.environ.keys() - clean_environment().keys():
            patch.delenv(name)
        for name, value in environment.items():
            patch.setenv(name, value)
        patch.chdir(folder)
        stack.callback(self._kill_servers)
        self._shell("gruve-server --models models --http-listen 127.0.0.1:8002")

    def _furnish(self, certificates: Certificates) -> None:
        for name in ("examples", "docker", "proto"):
            shutil.copytree(ROOT / name, self._folder / name)
        for name in ("models", "build/bin", ".servers"):
            (self._folder / name).mkdir(parents=True)
        for name in ("models/digits.onnx", "models/vad.onnx", "vad.onnx"):
            shutil.copy(DIGITS / "models/digits.onnx", self._folder / name)
        for file in [*certificates.folder.iterdir(), DIGITS / "data/two.csv"]:
            shutil.copy(file, self._folder)
        for program in BIN.iterdir():
            stand_in = Path(__file__).with_name(f"{program.name}.sh")
            link = self._folder / "build/bin" / program.name
            link.symlink_to(stand_in if stand_in.exists() else program)

    def run(self, block: Block) -> None:
        for command in block.setup:
            self._shell(command)
        if block.language == "python":
            exec(compile(self._localise(block.code), block.place, "exec"), self._globals)
        else:
            self._shell(block.code)

    def _localise(self, code: str) -> str:
        if code.startswith("helm template"):  # It only prints, and reaches no host.
            return code
        for host in _HOST.findall(code):
            assert host in ("127.0.0.1", "localhost"), f"{host} is not on this machine"
        if re.search(r"redis://\S*:6379", code) and "6379" not in self._ports:
            self._stack.enter_context(Redis(self._folder / ".servers", port=self._ports["6379"]))
        return _ADDRESS.sub(
            lambda found: f"{found[1].replace('0.0.0.0', '127.0.0.1')}:{self._ports[found[2]]}",
            code,
        )

    def _shell(self, code: str) -> None:
        for tool in re.findall(r"\b(?:grpcurl|helm|jq|perf_analyzer|promtool)(?= )", code):
            need_program(tool)
        for path in re.findall(r"\$DOCS_SHARED/([\w./-]+)", code):
            need_shared(SHARED / path)
        outside = _CHANGES_THE_MACHINE.search(code)
        assert not outside, f"{outside[1]} reaches outside the test: mark the block as not run"
        for name in re.findall(r"--input (?:\w+=)?([\w-]+\.(?:npy|npz|csv))", code):
            self._supply(self._folder / name)
        # The stand-in for gruve-server goes to the background by itself, once it listens.
        script = re.sub(r"(gruve-server(?:.*\\\n)*.*?) &( *#.*)?$", r"\1", code, flags=re.MULTILINE)
        result = subprocess.run(
            ["bash", "-euo", "pipefail", "-c", self._localise(script)],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=TIMEOUT_SECONDS,
        )
        assert result.returncode == 0, f"{code}\n{result.stdout[-1000:]}{result.stderr}"

    @staticmethod
    def _supply(file: Path) -> None:
        if file.exists():
            return
        digit = digits_case().inputs["pixels"][:1]
        if file.suffix == ".npz":
            np.savez(file, pixels=digit)
        elif file.suffix == ".npy":
            np.save(file, digit)
        else:
            np.savetxt(file, digit[0], delimiter=",")

    def _kill_servers(self) -> None:
        for record in self._folder.glob(".servers/*.pid"):
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(record.read_text()), signal.SIGKILL)
