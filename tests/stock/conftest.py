from collections.abc import Iterator
from typing import Any

import pytest
import tritonclient.grpc as triton

from pysupport.cases import Case
from pysupport.processes import Server
from stock.triton import one_image


@pytest.fixture
def client(digits_server: Server) -> Iterator[Any]:
    with triton.InferenceServerClient(digits_server.address) as connected:
        yield connected


@pytest.fixture
def cases_client(cases_server: Server) -> Iterator[Any]:
    with triton.InferenceServerClient(cases_server.address) as connected:
        yield connected


@pytest.fixture(scope="session")
def image(digits: Case) -> Case:
    return one_image(digits, 0)
