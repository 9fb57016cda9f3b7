"""Compiles gruve.proto into the descriptor from which the package makes its messages."""

import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CompileProto(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        protos = Path(self.root, "../../proto").resolve()
        source = protos / "gruve/v1/gruve.proto"
        descriptor = Path(self.root, "src/gruve/gruve.binpb")
        if source.exists():
            protoc = [sys.executable, "-m", "grpc_tools.protoc"]
            subprocess.run([*protoc, f"-I{protos}", f"-o{descriptor}", source], check=True)
        elif not descriptor.exists():  # A source distribution has the descriptor instead.
            raise FileNotFoundError(f"{source} is missing: build from a whole checkout")
