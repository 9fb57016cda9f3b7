"""The numbered series of models. A model depends only on its number."""

import multiprocessing
import shutil
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from random import Random

from case import Subject, record

# The series repeats these.
KINDS = [
    *("torchscript", "dynamo", "state_dict", "keras3-keras", "keras3-h5"),
    *("keras2-keras", "keras2-h5", "keras2-onnx", "keras3-onnx", "torch-habit"),
    *("onnx-tools", "dynamo", "torch-save", "keras3-keras", "keras-state"),
    *("dynamo", "keras2-h5", "keras2-onnx", "keras3-onnx", "torchscript"),
]
# The second series, whose models look ahead, change the rate of frames or have a fixed window.
LATE_KINDS = [
    *("late-torchscript", "late-keras3-keras", "late-dynamo", "late-torchscript"),
    *("late-keras2-h5", "late-torchscript", "late-keras3-onnx", "late-torchscript"),
]


def model_names(count: int) -> list[str]:
    return [
        f"{number:03}-{kinds[number % len(kinds)]}"
        for kinds in (KINDS, LATE_KINDS)
        for number in range(count)
    ]


def export(kind: str, random: Random, folder: Path) -> Subject:
    late, kind = kind.startswith("late-"), kind.removeprefix("late-")
    # A process imports only one framework: together, their copies of MKL can abort it.
    if kind == "keras-state":
        from keras_models import export_with_state

        return export_with_state(random, folder)
    if kind.startswith("keras"):
        from keras_models import export_keras

        version, extension = kind.removeprefix("keras").split("-")
        return export_keras(random, folder, version=int(version), extension=extension, late=late)
    import torch

    # The exporter swaps these operators' kernels for a free length, but leaves the old ones cached.
    for layer in (torch.ops.aten.lstm, torch.ops.aten.gru):
        layer.input._dispatch_cache.clear()
    if kind in ("state_dict", "torch-save"):
        from torch_state_dict import export_state_dict

        return export_state_dict(random, folder, pickled=kind == "torch-save")
    if kind == "onnx-tools":
        from onnx_tools import export_through_tools

        return export_through_tools(random, folder)
    if kind == "torch-habit":
        from torch_habits import export_habit

        return export_habit(random, folder)
    from torch_onnx import export_onnx

    return export_onnx(random, folder, dynamo=kind == "dynamo", late=late)


def generate(name: str, folder: Path) -> None:
    """Fills `folder` with the model and its Case."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    random = Random(name)
    record(export(name.partition("-")[2], random, folder), random).save(folder)


def generate_all(names: list[str], folder: Path) -> None:
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as keras, ProcessPoolExecutor(1, spawn) as torch:
        jobs = {
            name: (keras if "keras" in name else torch).submit(generate, name, folder / name)
            for name in names
        }
        for name, job in jobs.items():
            if error := job.exception():
                raise RuntimeError(f"{name} could not be generated") from error
