import os
from collections import Counter
from pathlib import Path
from typing import Any

import pytest
from generate import model_names

from server import ROOT

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ["KERAS_BACKEND"] = "tensorflow"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--count", type=int, default=200, help="how many models of each series")
    parser.addoption("--server", type=Path, default=ROOT / "build/bin/gruve-server")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "name" in metafunc.fixturenames:
        metafunc.parametrize("name", model_names(metafunc.config.getoption("count")))


def pytest_terminal_summary(terminalreporter: Any) -> None:
    """Shows how many models of each kind passed each check."""
    passed = Counter(
        value
        for report in terminalreporter.stats.get("passed", [])
        for _, value in report.user_properties
    )
    for kind in sorted({kind for kind, _ in passed}):
        counts = [f"{count} {check}" for (own, check), count in passed.items() if own == kind]
        terminalreporter.write_line(f"{kind}: {', '.join(counts)}")
