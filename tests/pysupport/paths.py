"""Where the tests find programs and data."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("GRUVE_BIN", ROOT / "build/bin")).resolve()
SHARED = Path(os.environ.get("GRUVE_SHARED_DIR", ROOT.parent / "shared"))
DIGITS = ROOT / "examples/digits"


def need_shared(path: Path) -> Path:
    """Returns `path` if it exists. Otherwise skips the test or, if CI is set, fails it."""
    if not path.exists():
        if os.environ.get("CI"):
            pytest.fail(f"{path} is absent, and CI must not skip a case")
        pytest.skip(f"{path} is absent")
    return path


def need_program(*names: str) -> str:
    """Returns the first of these programs that is on PATH, or skips the test."""
    # Debian leaves sbin, where HAProxy is, off a user's PATH.
    path = os.pathsep.join([*os.get_exec_path(), "/usr/sbin"])
    for name in names:
        if found := shutil.which(name, path=path):
            return found
    pytest.skip(f"{' or '.join(names)} is not on PATH")
