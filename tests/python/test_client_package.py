"""Builds the package and installs it with pip, away from the checkout.

The build's own requirements come from the test's environment, so nothing is downloaded.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import gruve
from pysupport.paths import BIN, DIGITS, ROOT, need_program
from pysupport.processes import Server

PROGRAM = """
import sys, numpy, tritonclient.grpc, gruve
assert gruve.__file__.startswith(sys.argv[1]), gruve.__file__
got = gruve.Client().infer("digits", numpy.load(sys.argv[2] + "/held_out.npy"))["probabilities"]
numpy.testing.assert_allclose(got, numpy.load(sys.argv[2] + "/held_out_pytorch.npy"), atol=1e-4)
"""


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_pip_installs_it(digits_server: Server, tmp_path: Path, source: str) -> None:
    clone, site = tmp_path / "clone", tmp_path / "site"
    for folder in ("proto", "client/python"):
        made = shutil.ignore_patterns("*.binpb", "__pycache__")
        shutil.copytree(ROOT / folder, clone / folder, ignore=made)
    shutil.copy(ROOT / ".gitignore", clone)

    def run(*command: str | Path, **environment: str) -> None:
        subprocess.run(command, cwd=tmp_path, env=os.environ | environment, check=True)

    if source == "wheel":  # By way of a source distribution.
        run(sys.executable, "-m", "build", "--no-isolation", "-o", ".", clone / "client/python")
        shutil.rmtree(clone)
        package = f"gruve-{gruve.__version__}-py3-none-any.whl"
    else:
        git = [need_program("git"), "-C", "clone", "-c", "user.name=test", "-c", "user.email="]
        for action in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]):
            run(*git, *action)
        package = f"git+{clone.as_uri()}#subdirectory=client/python"
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir"]
    run(sys.executable, "-m", "pip", "install", *offline, "--target", site, package)

    assert (site / "gruve/py.typed").exists() and not list(site.glob("gruve/*.so"))
    environment = {"PYTHONPATH": str(site), "GRUVE_SERVER": digits_server.address}
    run(sys.executable, "-c", PROGRAM, site, DIGITS / "data", **environment)


def test_its_version_is_the_servers() -> None:
    version = subprocess.check_output([BIN / "gruve-server", "--version"], text=True)
    assert gruve.__version__ in version.split()
