"""A project outside the checkout builds the samples against an install, and by FetchContent."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from pysupport.paths import BIN, DIGITS, ROOT, need_program
from pysupport.processes import Server


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """It is moved once installed, so that no path in it can be absolute."""
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", BIN.parent, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture
def project(tmp_path: Path) -> Path:
    folder = shutil.copytree(ROOT / "tests/install/project", tmp_path / "project")
    for sample in ("infer.cc", "embed.cc", "local.cc"):
        shutil.copy(ROOT / "examples" / sample, folder)
    return folder


def build(project: Path, targets: list[str], *options: str) -> Path:
    run("cmake", "-S", project, "-B", project / "build", "-G", "Ninja", *options)
    run("cmake", "--build", project / "build", "--parallel", "2", "--target", *targets)
    return project / "build"


def embedded_states() -> list[float]:
    """What examples/embed.cc should print, from the GRU's equations."""
    state, states = 0.0, []
    for frame in np.array([[1, 2], [3, -1]]):
        r = 1 / (1 + np.exp(-(frame @ [0.1, -0.2] + 0.7 * state)))
        z = 1 / (1 + np.exp(-(frame @ [0.3, 0.4] - 0.8 * state)))
        state = (1 - z) * np.tanh(frame @ [-0.5, 0.6] + r * 0.9 * state) + z * state
        states.append(state)
    return states


def test_samples_build_against_the_install(
    prefix: Path, project: Path, digits_server: Server
) -> None:
    headers = sorted(path.relative_to(prefix / "include") for path in prefix.rglob("*.h"))
    (project / "every_header.cc").write_text("".join(f'#include "{name}"\n' for name in headers))
    built = build(project, ["infer", "embed", "local"], f"-DCMAKE_PREFIX_PATH={prefix}")

    address = digits_server.address
    assert run(built / "infer", address) == run(BIN / "example-infer", address)
    states = [float(line) for line in run(built / "embed").split()]
    np.testing.assert_allclose(states, embedded_states(), atol=1e-5)
    digits = run(built / "local", DIGITS / "models/digits.onnx", DIGITS / "data/held_out.npy")
    expected = np.load(DIGITS / "data/held_out_pytorch.npy")[0].argmax(axis=1)
    assert digits.split() == [str(digit) for digit in expected]
    assert "digits" in run(prefix / "bin/gruve", "models", "--server", address)


def test_the_sample_client_builds_through_fetch_content(
    project: Path, digits_server: Server
) -> None:
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    commit = run(need_program("git"), "-C", ROOT, "rev-parse", "HEAD").strip()
    options = [f"-DGRUVE_GIT_URL={ROOT.as_uri()}", f"-DGRUVE_GIT_TAG={commit}"]
    built = build(project, ["infer"], *options, "-DCMAKE_UNITY_BUILD=ON")

    address = digits_server.address
    assert run(built / "infer", address) == run(BIN / "example-infer", address)
