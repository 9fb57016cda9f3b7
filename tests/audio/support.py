"""Models, signals and NumPy references for the tests of audio."""

import json
import subprocess

import numpy as np
import soundfile

from pysupport.paths import ROOT, SHARED, need_shared
from stock.onnx_text import node, port, write_onnx

AUDIO_CASES = SHARED / "audio-cases"
EXAMPLES = ROOT / "examples/audio"
SHERPA_GTCRN = {
    "model_type": "gtcrn",
    "version": 1,
    "sample_rate": 16000,
    "n_fft": 512,
    "hop_length": 256,
    "window_length": 512,
    "window_type": "hann_sqrt",
    "conv_cache_shape": "2,1,16,16,33",
    "tra_cache_shape": "2,3,1,1,16",
    "inter_cache_shape": "2,1,33,16",
}


def case_file(case, name):
    return need_shared(AUDIO_CASES / case / name)


def case_input(case, dtype="float32"):
    return soundfile.read(case_file(case, "input.wav"), dtype=dtype)[0][None]


def case_expected(case):
    return dict(np.load(case_file(case, "expected.npz")))


def link_example(models, name, files):
    """Makes the model `name` from the settings in examples/audio, and links to published files."""
    (models / name).mkdir(parents=True)
    for settings in (EXAMPLES / name).iterdir():
        (models / name / settings.name).symlink_to(settings)
    for link, target in files.items():
        (models / name / link).symlink_to(need_shared(target).resolve())


def link_examples(models):
    gtcrn, silero = (case_file(case, "model.onnx") for case in ("gtcrn", "silero"))
    link_example(models, "gtcrn", {"model.onnx": gtcrn})
    link_example(models, "silero", {"model.onnx": silero})
    link_example(models, "call", {"gtcrn.onnx": gtcrn, "silero_vad.onnx": silero})
    return models


def add_metadata(source, target, metadata):
    text = " ".join(f'metadata_props {{ key: "{k}" value: "{v}" }}' for k, v in metadata.items())
    command = ["protoc", "--encode=onnx.ModelProto", "-I/usr/include", "onnx/onnx.proto"]
    added = subprocess.run(command, input=text.encode(), capture_output=True, check=True).stdout
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(source.read_bytes() + added)


def save_settings(folder, audio, **others):
    (folder / "model.json").write_text(json.dumps({"audio": audio, **others}))


def save_identity(folder, frame, **audio):
    """A model with a time axis, whose outputs "y" and "seen" are both its input."""
    nodes = [node("Identity", "x", "y"), node("Identity", "x", "seen")]
    write_onnx(folder / "model.onnx", [port("x", 1, "time", *frame)], ["y", "seen"], nodes)
    save_settings(folder, {"sample_rate": 16000} | audio, time_axis={"x": 1})


def noise(seed, count):
    return np.random.default_rng(seed).uniform(-0.5, 0.5, (1, count)).astype(np.float32)


def window(name, size):
    if name is None:
        return np.ones(size)
    if name == "vorbis":
        return np.sin(np.pi / 2 * np.sin(np.pi * (np.arange(size) + 0.5) / size) ** 2)
    periodic = (np.hamming if name == "hamming" else np.hanning)(size + 1)[:-1]
    return np.sqrt(periodic) if name == "sqrt_hann" else periodic


def blocks(signal, size, hop, count=None):
    count = -(-signal.size // hop) if count is None else count
    padded = np.concatenate([np.zeros(size - hop), signal.ravel(), np.zeros(count * hop)])
    return np.array([padded[k * hop : k * hop + size] for k in range(count)]).reshape(count, size)


def overlap_add(frames, weights, hop, length):
    size = len(weights)
    sums, squares = np.zeros((2, len(frames) * hop + size))
    for k, frame in enumerate(frames):
        sums[k * hop : k * hop + size] += frame * weights
        squares[k * hop : k * hop + size] += weights**2
    kept = slice(size - hop, size - hop + length)
    return (sums[kept] / squares[kept])[None]


def join(parts):
    return {
        name: np.concatenate([part[name] for part in parts], 1 if name == "audio" else 0)
        for name in parts[0]
    }


def stream(session, signal, sizes, name="audio"):
    """Sends packets whose sizes come from an iterator, finishes, and joins the outputs."""
    parts, start = [], 0
    while start < signal.shape[1]:
        end = start + next(sizes)
        parts.append(session.step({name: signal[:, start:end]}))
        start = end
    return join([*parts, session.finish()])


def random_sizes(seed, most=1500):
    generator = np.random.default_rng(seed)
    while True:
        yield int(generator.integers(1, most))


def assert_same_bits(got, expected):
    assert got.keys() == expected.keys()
    for name in expected:
        np.testing.assert_array_equal(got[name], expected[name], err_msg=name, strict=True)
