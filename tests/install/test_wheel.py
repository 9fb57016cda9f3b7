"""The wheel with the engine, as `./dev package` makes it, installed away from the checkout."""

import os
import subprocess
import sys
import zipfile

import pytest
import tritonclient.grpc as triton

from pysupport.paths import DIGITS, ROOT
from pysupport.processes import Process
from stock.triton import as_inputs

PROGRAM = """
import sys, numpy, gruve
assert gruve.__file__.startswith(sys.prefix), gruve.__file__
digits, keras = sys.argv[1:]
got = gruve.load(digits + "/models/digits.onnx").infer(numpy.load(digits + "/data/held_out.npy"))
expected = numpy.load(digits + "/data/held_out_pytorch.npy")
numpy.testing.assert_allclose(got["probabilities"], expected, atol=1e-4)
gruve.load(keras)
libraries = [line.split()[-1] for line in open("/proc/self/maps") if "libdnnl" in line]
assert libraries and all(path.startswith(sys.prefix) for path in libraries), libraries
"""
KERAS = ROOT / "tests/import/keras_files/3.15.1/nested.h5"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    (plain,) = ROOT.glob("build-wheel/dist/*.whl")
    subprocess.run([ROOT / "scripts/bundle_wheel.sh", plain, folder], check=True)
    return next(folder.iterdir())


@pytest.fixture(scope="module")
def programs(wheel):
    """The programs of a new environment, which borrows this one's NumPy and gRPC."""
    venv = wheel.with_name("venv")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-deps"]
    subprocess.run([*pip, "--ignore-installed", "--prefix", venv, wheel], check=True)
    (site,) = venv.glob("lib/python*/site-packages")
    (site / "borrowed.pth").write_text("\n".join(p for p in sys.path if "site-packages" in p))
    return venv / "bin"


def test_it_is_small_and_has_the_licences_of_what_it_holds(wheel):
    assert wheel.stat().st_size < 60e6
    names = " ".join(name for name in zipfile.ZipFile(wheel).namelist() if "/licenses/" in name)
    for part in ("libdnnl", "libgrpc", "libsndfile", "libhdf5", "nanobind", "Apache-2.0", "LGPL"):
        assert part in names


def test_it_runs_a_model_in_process(programs, tmp_path):
    subprocess.run([programs / "python", "-c", PROGRAM, DIGITS, KERAS], cwd=tmp_path, check=True)


def test_its_programs_read_keras_files_and_serve(programs, digits):
    alone = os.environ | {"PATH": os.defpath}
    command = [programs / "python", programs / "gruve", "inspect", KERAS]
    assert "nested" in subprocess.check_output(command, env=alone, text=True)
    command = [programs / "python", programs / "gruve-server", "--listen", "127.0.0.1:0"]
    with Process([*command, "--models", DIGITS / "models"]) as server:
        client = triton.InferenceServerClient(server.wait_for_log(r"listening on (\S+)")[1])
        result = client.infer("digits", as_inputs(digits.inputs))
    digits.check({"probabilities": result.as_numpy("probabilities")})
