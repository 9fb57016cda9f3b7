"""A saved model, and what its framework answers for it."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Tensors = dict[str, Array]


@dataclass
class Traits:
    """What the generator knows of a model from how it was built. Nothing here comes from gruve."""

    layers: list[str] = field(default_factory=list)
    # Why it must have no session of frames.
    obstacles: list[str] = field(default_factory=list)
    # The layers that look ahead, change the rate or have a form that is hard to prove. With one, a
    # session may be refused. With none, and no obstacle, it must not be.
    delays: list[str] = field(default_factory=list)
    # Set for a causal model of a form that gruve does not stream yet.
    known_gap: str = ""
    # For each input and output that has frames.
    time_axes: dict[str, int] = field(default_factory=dict)
    # Each input that is fed back, and its output.
    state: dict[str, str] = field(default_factory=dict)
    fixed_frames: int | None = None
    reads_backward: bool = False
    fixed_batch: int | None = None
    # For a model that rounds: the further error allowed, as a share of an output's largest value.
    tolerance: float = 0

    @property
    def takes_calls(self) -> bool:
        return bool(self.fixed_frames and self.state and not self.reads_backward)

    def add(self, layer: str, *, streams: bool = True, delays: bool = False) -> None:
        self.layers.append(layer)
        if delays:
            self.delays.append(layer)
        if not streams:
            self.obstacles.append(layer)


@dataclass
class Subject:
    """A model that is alive in its framework."""

    traits: Traits
    # Takes a source of numbers, a batch size and a number of frames.
    make_inputs: Callable[[np.random.Generator, int, int], Tensors]
    run: Callable[[Tensors], Tensors]


@dataclass
class Sample:
    inputs: Tensors
    outputs: Tensors
    # For a model that streams: its outputs for the frames up to each of Case.cuts.
    prefix_outputs: list[Tensors]


@dataclass
class Case:
    traits: Traits
    # Where the chunks of a stream end.
    cuts: list[int]
    # Sequences of one shape.
    singles: list[Sample]
    # A batch above 1, where the model takes one.
    batch: Sample
    # Another length, where the model takes one.
    other_length: Sample
    # For a model with delays or a fixed length: streams of several lengths, and what a session
    # gives for each when it is joined. If it takes calls, the first axis counts calls.
    streams: list[Sample]

    def save(self, folder: Path) -> None:
        (folder / "case.pickle").write_bytes(pickle.dumps(self))

    @staticmethod
    def load(folder: Path) -> "Case":
        case: Case = pickle.loads((folder / "case.pickle").read_bytes())
        return case


def cut_frames(tensors: Tensors, traits: Traits, start: int, end: int) -> Tensors:
    """Frames [start, end) of the tensors that have frames, and all of the others."""
    return {
        name: array.take(range(start, end), traits.time_axes[name])
        if name in traits.time_axes
        else array
        for name, array in tensors.items()
    }


def stacked(answers: list[Tensors]) -> Tensors:
    return {name: np.stack([answer[name] for answer in answers]) for name in answers[0]}


def record_windows(subject: Subject, inputs: Tensors, window: int, frames: int) -> Sample:
    traits = subject.traits
    starts = range(frames - window + 1)
    answers = [subject.run(cut_frames(inputs, traits, at, at + window)) for at in starts]
    return Sample(inputs, stacked(answers), [])


def record_calls(subject: Subject, calls: list[Tensors]) -> Sample:
    """Starts from zero state, and feeds it back."""
    pairs = subject.traits.state
    state = {name: np.zeros_like(calls[0][name]) for name in pairs}
    answers = []
    for inputs in calls:
        answers.append(subject.run(inputs | state))
        state = {name: answers[-1].pop(output) for name, output in pairs.items()}
    data = [{name: x for name, x in inputs.items() if name not in pairs} for inputs in calls]
    return Sample(stacked(data), stacked(answers), [])


def record(subject: Subject, random: Random) -> Case:
    """Asks the framework for every answer that the tests compare."""
    traits = subject.traits
    numbers = np.random.default_rng(random.getrandbits(32))
    frames = traits.fixed_frames or random.randint(12, 24)
    at_once = not (traits.obstacles or traits.delays or traits.fixed_frames)
    # Several strides and unpadded convolutions must leave some frames.
    frames += 0 if traits.fixed_frames else 25 * len(traits.delays)
    cuts = sorted({1, frames, *random.sample(range(2, frames), 3)}) if at_once else []

    def sample(batch: int, frames: int, cuts: list[int]) -> Sample:
        inputs = subject.make_inputs(numbers, traits.fixed_batch or batch, frames)
        prefixes = [subject.run(cut_frames(inputs, traits, 0, end)) for end in cuts]
        return Sample(inputs, prefixes[-1] if cuts else subject.run(inputs), prefixes)

    def stream() -> Sample:
        batch, length = traits.fixed_batch or 1, frames + random.randint(0, 11)
        if not traits.fixed_frames:
            return sample(batch, length, [])
        if traits.takes_calls:
            return record_calls(
                subject, [subject.make_inputs(numbers, batch, frames) for _ in range(3)]
            )
        return record_windows(subject, subject.make_inputs(numbers, batch, length), frames, length)

    has_streams = traits.fixed_frames or (traits.delays and not traits.obstacles)
    return Case(
        traits,
        cuts,
        singles=[sample(1, frames, cuts) for _ in range(3)],
        batch=sample(random.randint(2, 9), frames, cuts),
        other_length=sample(1, traits.fixed_frames or frames + random.randint(13, 46), []),
        streams=[stream() for _ in range(4 if has_streams else 0)],
    )
