import pickle
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pytest

import gruve
from gruve._info import read_model
from gruve._messages import METHODS
from gruve._tensors import Converter
from pysupport.cases import Case, case_names, load_case
from pysupport.fixtures import StartServer
from pysupport.processes import Server, free_port
from python.support import refused


@pytest.fixture
def client(digits_server: Server) -> Iterator[gruve.Client]:
    with gruve.Client(digits_server.address) as client:
        yield client


class TorchLike:
    """Like a tensor that needs a gradient, it gives its array only once detached."""

    def __init__(self, array: Any, attached: bool = True) -> None:
        self.array, self.attached, self.dtype = array, attached, array.dtype

    def detach(self) -> "TorchLike":
        return TorchLike(self.array, attached=False)

    def cpu(self) -> "TorchLike":
        return self

    def __array__(self, *_: object, **__: object) -> Any:
        if self.attached:
            raise RuntimeError("detach it first")
        return self.array


@pytest.mark.parametrize("name", case_names())
def test_a_case_gives_its_expected_values(cases_server: Server, name: str) -> None:
    case = load_case(name)
    with gruve.Client(cases_server.address) as client:
        case.check(client.infer(name, case.inputs))


FORMS = {
    "float64": lambda x: x.astype(np.float64),
    "float16": lambda x: x.astype(np.float16),
    "uint8": lambda x: x.astype(np.uint8),
    "big-endian": lambda x: x.astype(">f4"),
    "fortran": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, axis=2)[:, :, ::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "ints in lists": lambda x: x.astype(int).tolist(),
    "list of arrays": list,
    "nothing masked": np.ma.array,
    "torch-like": TorchLike,
}


@pytest.mark.parametrize("form", FORMS)
def test_an_input_in_another_form_gives_the_same(
    client: gruve.Client, digits: Case, form: str
) -> None:
    reform: Any = FORMS[form]
    digits.check(client.infer("digits", reform(digits.inputs["pixels"])))


@pytest.mark.parametrize(
    ("value", "why"),
    [
        (np.full((1, 1, 8), 1e300), r"holds 1e\+300, which does not fit float32"),
        (np.ones((1, 1, 8), complex), "has type complex128"),
        ([[["1"] * 8]], "has type <U1"),
        (np.zeros((1, 1, 8), "m8[s]"), "has type timedelta64"),
        ([[[1] * 8, [1] * 7]], "is not an array of numbers|has type object"),
        ([[[None] * 8]], "has type object"),
        (np.ma.MaskedArray(np.ones((1, 1, 8)), mask=True), "has masked elements"),
        (np.ones((1, 1, 7)), r"has shape \[1,1,7\]"),
    ],
)
def test_a_bad_input_is_refused_by_name(client: gruve.Client, value: Any, why: str) -> None:
    with refused("INVALID_ARGUMENT", f'input "pixels" ({why})'):
        client.infer("digits", value)


def test_integers_and_booleans_keep_their_values() -> None:
    types = [{"name": "ids", "type": 3}, {"name": "mask", "type": 4}]
    convert = Converter(read_model(METHODS["DescribeModel"][1](inputs=types))).inputs
    arrays = convert({"ids": [2.0, -7.0], "mask": [1, 0]})
    assert arrays["ids"].tobytes() == np.array([2, -7], "<i4").tobytes()
    assert arrays["mask"].tobytes() == b"\1\0"
    for name, value in (("ids", 1.5), ("ids", 2**31), ("ids", np.nan), ("mask", 2)):
        with refused("INVALID_ARGUMENT", f'"{name}" holds {value}, which does not fit'):
            convert({name: value})
    with refused("INVALID_ARGUMENT", 'inputs are "ids", "mask"'):
        convert([1])


def test_an_error_has_the_servers_code_and_message(client: gruve.Client) -> None:
    with refused("INVALID_ARGUMENT", '"pixel"'):
        client.infer("digits", {"pixel": np.ones((1, 1, 8))})
    with pytest.raises(gruve.Error) as caught:
        client.infer("digit", [1])
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.code == "NOT_FOUND" and '"digit"' in error.message


def test_a_model_is_described(client: gruve.Client) -> None:
    (info,) = client.list_models()
    assert info == client.describe_model("digits") and info.streams
    assert info.inputs == {
        "pixels": gruve.TensorInfo(np.dtype("f4"), (None, None, 8), 1, False, False)
    }


def test_threads_share_a_client(client: gruve.Client, digits: Case) -> None:
    with ThreadPoolExecutor(4) as pool:
        rows = pool.map(lambda x: client.infer("digits", x[None]), digits.inputs["pixels"])
        digits.check({"probabilities": np.concatenate([row["probabilities"] for row in rows])})


def test_loaded_weights_give_numpys_answer(start_server: StartServer) -> None:
    random = np.random.default_rng(1)
    w_i, w_h, x = (random.normal(size=shape) for shape in ((9, 2), (9, 3), (4, 1, 2)))
    h = np.zeros((1, 3))
    for frame in x:
        (i_r, i_z, i_n), (h_r, h_z, h_n) = np.hsplit(frame @ w_i.T, 3), np.hsplit(h @ w_h.T, 3)
        r, z = 1 / (1 + np.exp(-i_r - h_r)), 1 / (1 + np.exp(-i_z - h_z))
        h = (1 - z) * np.tanh(i_n + r * h_n) + z * h

    with gruve.Client(start_server().address) as client:
        # The name is then given to a model with other inputs, which the client must notice.
        client.infer("digits", np.ones((1, 1, 8)))
        client.unload_model("digits")
        client.load_model("digits", {"weight_ih_l0": w_i, "weight_hh_l0": w_h})
        outputs, states = client.infer_with_states("digits", x)
        np.testing.assert_allclose([outputs["y"][-1:], *states.values()], [[h], [h]], atol=1e-5)
        outputs["y"] += 1  # Outputs are the caller's to change.
        client.unload_model("digits")
        with refused("NOT_FOUND", "digits"):
            client.infer("digits", x)


def test_the_address_comes_from_the_environment(
    digits_server: Server, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("GRUVE_SERVER", digits_server.address)
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    with gruve.Client() as client:
        assert client.describe_model("digits").name == "digits"
    with refused("FAILED_PRECONDITION", "the client is closed"):
        client.list_models()


@pytest.mark.parametrize("address", ["", "host", "http://host:1", "host:0", "a:1,", "dns:///a"])
def test_a_bad_address_is_refused(address: str) -> None:
    with refused("INVALID_ARGUMENT", "expected HOST:PORT"):
        gruve.Client(address)


def test_an_absent_server_is_named() -> None:
    address = f"127.0.0.1:{free_port()}"
    with gruve.Client(address) as client, refused("UNAVAILABLE", address):
        client.open_session("digits")
