import pytest

from audio.support import link_examples, save_identity
from pysupport.cases import link_models
from pysupport.processes import Server
from stock.session_kinds import save_kinds


@pytest.fixture(scope="package")
def models(tmp_path_factory):
    """The audio examples, a model for each kind of session, "digits", and "same", which echoes."""
    folder = save_kinds(link_examples(link_models(tmp_path_factory.mktemp("models"), "digits")))
    save_identity(folder / "same", [160], features="samples", size=160, hop=160, output="y")
    return folder


@pytest.fixture(scope="package")
def server(models):
    with Server(models=models, web=True, http=True) as started:
        yield started
