"""Compares a real server with the frameworks, on generated models."""

import os
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from random import Random

import grpc
import numpy as np
import pytest
from case import Array, Case, Sample, Tensors, Traits, cut_frames, stacked
from generate import generate_all

from server import ROOT, Client, decode, encode, serve

CACHE = os.environ.get("GRUVE_MODEL_CACHE")
MODELS = Path(CACHE or ROOT / "build/frameworks").resolve()
KINDS = {1: "frames", 2: "windows", 3: "calls"}


@pytest.fixture(scope="module")
def client(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Client]:
    served = tmp_path_factory.mktemp("models")
    # Only the models of the tests that were selected are made.
    tests = [item for item in request.session.items if item.module is request.module]
    names = sorted({item.callspec.params["name"] for item in tests})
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


class Stream:
    """A session that is fed one sample, and keeps the real frames of each answer."""

    def __init__(self, name: str, client: Client, traits: Traits, sample: Sample) -> None:
        opened = client.call("OpenSessions", model=name, ids=[""])
        self.id, self.generation = opened.ids[0], opened.generations[0]
        self.sample, self.position = sample, 0
        self.frames = next(
            x.shape[traits.time_axes[k]] for k, x in sample.inputs.items() if k in traits.time_axes
        )
        self.answers: dict[str, list[Array]] = {}


def step_streams(
    name: str, client: Client, traits: Traits, streams: list[Stream], frames: int, finish: bool
) -> None:
    chunks = [cut_frames(s.sample.inputs, traits, s.position, s.position + frames) for s in streams]
    reply = client.call(
        "Step",
        model=name,
        ids=[stream.id for stream in streams],
        generations=[stream.generation for stream in streams],
        positions=[stream.position for stream in streams],
        inputs=encode(stacked(chunks)) if frames else [],
        finish=finish,
        accepts_frame_counts=True,
    )
    assert not reply.errors
    for row, stream in enumerate(streams):
        stream.position = reply.positions[row]
        for index, (output, array) in enumerate(decode(reply.outputs).items()):
            real = array[row, ...]
            if reply.frame_counts:
                counts = reply.frame_counts[index]
                if counts.HasField("axis"):
                    real = real.take(range(counts.counts[row]), counts.axis)
                elif counts.counts[row] == 0:
                    continue
            stream.answers.setdefault(output, []).append(real)


def stream_staggered(name: str, case: Case, client: Client) -> None:
    """Random sessions share each message, so its rows are at different places in their streams."""
    traits, random = case.traits, Random(name)
    streams = [Stream(name, client, traits, sample) for sample in case.streams * 2]
    while active := [stream for stream in streams if stream.position <= stream.frames]:
        rows = random.sample(active, random.randint(1, len(active)))
        left = min(stream.frames - stream.position for stream in rows)
        frames = min(left, random.choice([1, 1, 2, 3, 7, 40]))
        # A finish comes with the last frames, or on its own.
        finish = frames == 0 or (frames == left and random.random() < 0.5)
        if finish:
            rows = [stream for stream in rows if stream.frames - stream.position == frames]
        step_streams(name, client, traits, rows, frames, finish)
    for stream in streams:
        axes = dict.fromkeys(stream.answers, 0) if traits.fixed_frames else traits.time_axes
        joined = {
            output: np.concatenate(parts, axes[output]) if output in axes else parts[-1]
            for output, parts in stream.answers.items()
        }
        assert_close(
            {output: joined[output] for output in stream.sample.outputs},
            stream.sample.outputs,
            traits,
        )


def stream_calls(name: str, case: Case, client: Client) -> None:
    opened = client.call("OpenSessions", model=name, ids=[""] * len(case.streams))
    rows = {"model": name, "ids": opened.ids, "generations": opened.generations}
    inputs = stacked([sample.inputs for sample in case.streams])
    expected = stacked([sample.outputs for sample in case.streams])
    for call in range(3):
        step = encode({key: x[:, call] for key, x in inputs.items()})
        reply = client.call("Step", **rows, positions=[call] * len(opened.ids), inputs=step)
        assert_close(
            decode(reply.outputs), {key: y[:, call] for key, y in expected.items()}, case.traits
        )


def test_streamed(name: str, case: Case, client: Client, count_as: Callable[[str], None]) -> None:
    info = client.call("DescribeModel", model=name)
    assert not info.error
    if case.streams and not info.streams:
        print(info.why_not_streaming)
        assert info.why_not_streaming
        count_as("refused a session that it could have")
        return
    if case.streams:
        (stream_calls if case.traits.takes_calls else stream_staggered)(name, case, client)
        count_as("streamed as " + KINDS[info.session.kind])
        return
    if case.traits.obstacles:
        assert not info.streams, f"it streams in spite of {case.traits.obstacles}"
        assert info.why_not_streaming
        with pytest.raises(grpc.RpcError) as refusal:
            client.call("OpenSessions", model=name, ids=[""])
        assert refusal.value.code() == grpc.StatusCode.FAILED_PRECONDITION
        count_as("rightly refused a session")
        return
    if case.traits.known_gap and "Loop" in info.why_not_streaming:
        pytest.xfail(case.traits.known_gap)
    assert info.streams, info.why_not_streaming
    stream_together(name, case, client, case.singles)
    stream_together(name, case, client, [case.batch])
    count_as("streamed")
