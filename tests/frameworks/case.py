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
    # Why it must not stream. If empty, it must.
    obstacles: list[str] = field(default_factory=list)
    # For each input and output that has frames.
    time_axes: dict[str, int] = field(default_factory=dict)
    # Each input that is fed back, and its output.
    state: dict[str, str] = field(default_factory=dict)
    fixed_frames: int | None = None
    fixed_batch: int | None = None
    # For a model that rounds: the further error allowed, as a share of an output's largest value.
    tolerance: float = 0

    def add(self, layer: str, *, streams: bool = True) -> None:
        self.layers.append(layer)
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


def record(subject: Subject, random: Random) -> Case:
    """Asks the framework for every answer that the tests compare."""
    traits = subject.traits
    numbers = np.random.default_rng(random.getrandbits(32))
    frames = traits.fixed_frames or random.randint(12, 24)
    cuts = [] if traits.obstacles else sorted({1, frames, *random.sample(range(2, frames), 3)})

    def sample(batch: int, frames: int, cuts: list[int]) -> Sample:
        inputs = subject.make_inputs(numbers, traits.fixed_batch or batch, frames)
        prefixes = [subject.run(cut_frames(inputs, traits, 0, end)) for end in cuts]
        return Sample(inputs, prefixes[-1] if cuts else subject.run(inputs), prefixes)

    return Case(
        traits,
        cuts,
        singles=[sample(1, frames, cuts) for _ in range(3)],
        batch=sample(random.randint(2, 9), frames, cuts),
        other_length=sample(1, traits.fixed_frames or random.randint(25, 70), []),
    )
