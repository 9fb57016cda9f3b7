"""Fixtures for every Python test. What they start is killed when its scope ends."""

import contextlib
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest

from pysupport.cases import CASES, Case, digits_case
from pysupport.certificates import Certificates
from pysupport.paths import ROOT, need_shared
from pysupport.processes import Redis, Server

# Takes the arguments of Server.
StartServer = Callable[..., Server]


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests() -> None:
    """Does for the Python client in the checkout what building its wheel would."""
    source = ROOT / "proto/gruve/v1/gruve.proto"
    descriptor = ROOT / "client/python/src/gruve/gruve.binpb"
    if not descriptor.exists() or descriptor.stat().st_mtime < source.stat().st_mtime:
        subprocess.run(["protoc", f"-I{ROOT / 'proto'}", f"-o{descriptor}", source], check=True)


@pytest.fixture(autouse=True)
def user_state(tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch) -> Path:
    """Where a `gruve stream` that fails leaves its note, which must not reach the next test."""
    folder = tmp_path_factory.mktemp("user-state")
    monkeypatch.setenv("XDG_STATE_HOME", str(folder))
    return folder


@pytest.fixture
def start_server() -> Iterator[StartServer]:
    with contextlib.ExitStack() as stack:

        def start(*flags: Any, **options: Any) -> Server:
            return stack.enter_context(Server(*flags, **options))

        yield start


@pytest.fixture(scope="session")
def digits_server() -> Iterator[Server]:
    """The sample model on a server that tests share, and so leave as they found it."""
    with Server(web=True) as server:
        yield server


@pytest.fixture(scope="session")
def cases_server() -> Iterator[Server]:
    """A shared server with every conformance case."""
    with Server(models=need_shared(CASES), web=True) as server:
        yield server


@pytest.fixture
def redis(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Redis]:
    with Redis(tmp_path_factory.mktemp("redis")) as store:
        yield store


@pytest.fixture(scope="session")
def certificates(tmp_path_factory: pytest.TempPathFactory) -> Certificates:
    return Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="session")
def digits() -> Case:
    return digits_case()
