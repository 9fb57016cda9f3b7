import pytest

import gruve
from audio.support import link_examples, save_identity
from pysupport.processes import Server


@pytest.fixture(scope="package")
def audio_server(tmp_path_factory):
    """The models of examples/audio, and "same", which gives back the 16 kHz audio that it hears."""
    models = link_examples(tmp_path_factory.mktemp("audio-models"))
    save_identity(models / "same", [160], features="samples", size=160, hop=160, output="y")
    with Server("--engine", "fused", models=models) as server:
        yield server


@pytest.fixture
def client(audio_server):
    with gruve.Client(audio_server.address) as connected:
        yield connected


@pytest.fixture
def serve(start_server, tmp_path):
    """Serves the test's own folder, and returns a client."""
    return lambda *flags: gruve.Client(start_server(*flags, models=tmp_path).address)
