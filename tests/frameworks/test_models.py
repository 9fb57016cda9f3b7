"""Compares a real server with the frameworks, on generated models."""

import os
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path

import grpc
import numpy as np
import pytest
from case import Case, Sample, Tensors, Traits, cut_frames
from generate import generate_all, model_names

from server import ROOT, Client, decode, encode, serve

CACHE = os.environ.get("GRUVE_MODEL_CACHE")
MODELS = Path(CACHE or ROOT / "build/frameworks").resolve()


@pytest.fixture(scope="module")
def client(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Client]:
    served = tmp_path_factory.mktemp("models")
    names = model_names(request.config.getoption("count"))
    cached = {name for name in names if CACHE and (MODELS / name / "case.pickle").exists()}
    generate_all([name for name in names if name not in cached], MODELS)
    for name in names:
        (served / name).symlink_to(MODELS / name)
    with serve(request.config.getoption("server"), served) as client:
        yield client


@pytest.fixture
def case(name: str, client: Client) -> Case:
    case = Case.load(MODELS / name)
    print(MODELS / name, *case.traits.layers, sep="\n  ")
    return case


@pytest.fixture
def count_as(name: str, request: pytest.FixtureRequest) -> Callable[[str], None]:
    return lambda check: request.node.user_properties.append(
        ("check", (name.partition("-")[2], check))
    )


def assert_close(got: Tensors, expected: Tensors, traits: Traits) -> None:
    assert list(got) == list(expected)
    for name, array in expected.items():
        # Rounding errors come from hidden values near 1, so they do not shrink with an output.
        atol = 5e-5 + traits.tolerance * float(np.abs(array).max(initial=1))
        np.testing.assert_allclose(
            got[name], array, rtol=1e-4, atol=atol, err_msg=name, strict=True
        )


def test_whole(name: str, case: Case, client: Client, count_as: Callable[[str], None]) -> None:
    for sample in (case.singles[0], case.other_length):
        reply = client.call("Infer", model=name, inputs=encode(sample.inputs))
        assert_close(decode(reply.outputs), sample.outputs, case.traits)
    count_as("whole")


def test_batched(name: str, case: Case, client: Client, count_as: Callable[[str], None]) -> None:
    samples = [*case.singles, case.batch] * 4
    calls = [client.start("Infer", model=name, inputs=encode(s.inputs)) for s in samples]
    for call, sample in zip(calls, samples, strict=True):
        assert_close(decode(call.result().outputs), sample.outputs, case.traits)
    count_as("batched")


def stream_together(name: str, case: Case, client: Client, samples: list[Sample]) -> None:
    """Gives each sample a session, and checks every step against the framework."""
    traits = case.traits
    ids, generations = [], []
    for sample in samples:
        state = {piece: sample.inputs[piece] for piece in traits.state}
        opened = client.call("OpenSessions", model=name, ids=[""], state=encode(state))
        ids += opened.ids
        generations += opened.generations

    for step, (start, end) in enumerate(pairwise([0, *case.cuts])):
        chunks = [cut_frames(sample.inputs, traits, start, end) for sample in samples]
        rows = {k: np.stack([c[k] for c in chunks]) for k in chunks[0] if k not in traits.state}
        reply = client.call(
            "Step",
            model=name,
            ids=ids,
            generations=generations,
            positions=[start] * len(ids),
            inputs=encode(rows),
        )
        assert not reply.errors
        for row, sample in enumerate(samples):
            got = {key: array[row] for key, array in decode(reply.outputs).items()}
            expected = cut_frames(sample.prefix_outputs[step], traits, start, end)
            expected = {k: v for k, v in expected.items() if k not in traits.state.values()}
            assert_close(got, expected, traits)

    for session, sample in zip(ids, samples, strict=True):
        held = decode(client.call("GetSession", model=name, id=session, return_state=True).state)
        assert_close(
            {output: held[piece] for piece, output in traits.state.items()},
            {output: sample.outputs[output] for output in traits.state.values()},
            traits,
        )


def test_streamed(name: str, case: Case, client: Client, count_as: Callable[[str], None]) -> None:
    info = client.call("DescribeModel", model=name)
    assert not info.error
    if case.traits.obstacles:
        assert not info.streams, f"it streams in spite of {case.traits.obstacles}"
        assert info.why_not_streaming
        with pytest.raises(grpc.RpcError) as refusal:
            client.call("OpenSessions", model=name, ids=[""])
        assert refusal.value.code() == grpc.StatusCode.FAILED_PRECONDITION
        count_as("rightly refused a session")
        return
    assert info.streams, info.why_not_streaming
    stream_together(name, case, client, case.singles)
    stream_together(name, case, client, [case.batch])
    count_as("streamed")
