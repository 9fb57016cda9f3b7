"""Features, the way back to samples, the resampler and the encodings, against references."""

import io

import librosa
import numpy as np
import pytest
import soundfile
import soxr

from audio.support import (
    assert_same_bits,
    blocks,
    noise,
    overlap_add,
    random_sizes,
    save_identity,
    save_settings,
    stream,
    window,
)
from stock.onnx_text import Gru, node, port, random, write_onnx

WINDOWS = ["hann", "sqrt_hann", "hamming", "vorbis"]


def test_random_settings_match_numpy_in_both_directions(serve, tmp_path):
    """Each model scales its features by random gains, so that the way back is no identity."""
    generator, cases = np.random.default_rng(0), []
    for index in range(48):
        size = int(generator.integers(4, 1100))
        hop = int(generator.integers(max(size // 9, 1), size * 3 // 4 + 1))
        features = "stft" if index % 3 else "samples"
        name = WINDOWS[index % 4] if features == "stft" or index % 2 else None
        frame = [size // 2 + 1, 2] if features == "stft" else [size]
        gains = random(index, *frame)
        nodes = [node("Mul", "x,gains", "y"), node("Identity", "x", "seen")]
        # A free length with a time axis, or calls of a fixed shape.
        axes = [1, "time", *frame] if index % 5 else [1, 1, *frame]
        folder = tmp_path / str(index)
        write_onnx(
            folder / "model.onnx", [port("x", *axes)], ["y", "seen"], nodes, {"gains": gains}
        )
        audio = {"sample_rate": 16000, "features": features, "size": size, "hop": hop}
        audio |= {"output": "y"} | ({"window": name} if name else {})
        save_settings(folder, audio, **({"time_axis": {"x": 1}} if index % 5 else {}))
        cases.append((size, hop, features, window(name, size), gains))

    client = serve()
    for index, (size, hop, features, weights, gains) in enumerate(cases):
        signal = noise(index, int(generator.choice([1, hop, 7 * hop, generator.integers(1, 9000)])))
        seen = blocks(signal, size, hop, -(-(signal.size + size - hop) // hop)) * weights
        if features == "stft":
            spectra = np.fft.rfft(seen)
            seen = np.stack([spectra.real, spectra.imag], -1)
            frames = np.fft.irfft((seen * gains) @ [1, 1j], size)
        else:
            frames = seen * gains
        whole = client.infer(str(index), signal)
        expected = seen[: -(-signal.size // hop), None, None]
        np.testing.assert_allclose(whole["seen"], expected, 0, 2e-5)
        assert (whole["seen"].shape, whole["audio"].shape) == (expected.shape, signal.shape)
        expected = overlap_add(frames, weights, hop, signal.size)
        np.testing.assert_allclose(whole["audio"], expected, 0, 5e-6)
        with client.open_session(str(index)) as session:
            assert_same_bits(stream(session, signal, random_sizes(index, 2 * size)), whole)


def test_random_log_mel_settings_match_librosa(serve, tmp_path):
    generator, cases = np.random.default_rng(1), []
    for index in range(16):
        size = 2 * int(generator.integers(128, 512))
        audio = {"features": "log_mel", "size": size, "hop": int(generator.integers(64, size))}
        audio |= {"window": WINDOWS[index % 4], "sample_rate": [8000, 16000, 44100][index % 3]}
        if index > 1:
            audio |= {
                "fft_size": int(generator.choice([size, 1024])),
                "min_hz": int(generator.integers(0, 300)),
                "max_hz": int(generator.integers(3000, 4001)),
                "mel_scale": str(generator.choice(["slaney", "htk"])),
                "mel_norm": str(generator.choice(["slaney", "none"])),
                "power": int(generator.integers(1, 3)),
                "log": str(generator.choice(["ln", "log10", "db"])),
                "log_offset": float(generator.choice([0, 1e-3])),
                "log_floor": 1e-5,
            }
        cases.append((audio, int(generator.integers(8, 41))))
        save_identity(tmp_path / str(index), [cases[-1][1]], **audio)

    client = serve()
    for index, (audio, bands) in enumerate(cases):
        size, hop, power = audio["size"], audio["hop"], audio.get("power", 2)
        fft_size, signal = audio.get("fft_size", size), noise(index, 10 * hop)
        signal[:, 5 * hop :] = 0
        # librosa centres a short window in its transform.
        margin = (fft_size - size) // 2
        mel = librosa.feature.melspectrogram(
            y=np.pad(signal[0].astype(np.float64), (size - hop + margin, margin)),
            sr=audio["sample_rate"],
            n_fft=fft_size,
            win_length=size,
            hop_length=hop,
            window=window(audio["window"], size),
            center=False,
            power=power,
            n_mels=bands,
            fmin=audio.get("min_hz", 0),
            fmax=audio.get("max_hz"),
            htk=audio.get("mel_scale") == "htk",
            norm=None if audio.get("mel_norm") == "none" else "slaney",
        ).T
        mel = np.maximum(mel + audio.get("log_offset", 0), audio.get("log_floor", 1e-10))
        logs = {"ln": np.log(mel), "log10": np.log10(mel), "db": 20 / power * np.log10(mel)}
        got = client.infer(str(index), signal)["y"][:, 0, 0]
        np.testing.assert_allclose(got, logs[audio.get("log", "ln")], 0, 1e-3)


def test_a_model_that_looks_ahead_and_takes_another_input_is_not_shifted(serve, tmp_path):
    """Each block becomes the mean of its neighbours, times a gain that comes with the steps."""
    nodes = [node("Conv", "x,taps", "mean", pads=[2, 2], group=8), node("Mul", "mean,gain", "y")]
    inputs = [port("x", 1, 8, "time"), port("gain", 1)]
    taps = {"taps": np.full((8, 1, 5), 0.2, np.float32)}
    write_onnx(tmp_path / "m/model.onnx", inputs, ["y", "mean"], nodes, taps)
    audio = {"sample_rate": 16000, "input": "x", "features": "samples", "size": 8, "hop": 8}
    save_settings(tmp_path / "m", audio | {"output": "y"}, time_axis={"x": 2})
    client, signal = serve(), noise(1, 203)
    padded = np.pad(blocks(signal, 8, 8), ((2, 2), (0, 0)))
    mean = sum(padded[k : k + 26] for k in range(5)) / 5
    whole = client.infer("m", {"audio": signal, "gain": [3]})
    np.testing.assert_allclose(whole["audio"], 3 * mean.reshape(1, -1)[:, :203], 0, 1e-6)
    np.testing.assert_allclose(whole["mean"], mean[:, None, :, None], 0, 1e-6)
    with client.open_session("m") as session:
        parts = [session.step({"audio": p, "gain": [3]}) for p in np.array_split(signal, 29, 1)]
        got = np.concatenate([part["audio"] for part in [*parts, session.finish()]], 1)
    np.testing.assert_array_equal(got, whole["audio"])


def test_a_recurrent_layer_runs_over_blocks_over_windows_and_over_samples(serve, tmp_path):
    gru, single = Gru(6, 4), Gru(1, 4)
    for name, layer, axes, size in [
        ("frames", gru, ("batch", "time", 6), 6),
        ("windows", gru, (1, 5, 6), 6),
        ("samples", single, ("batch", "time", 1), 6),
    ]:
        nodes = layer.nodes("x", "", "y", "h")
        write_onnx(
            tmp_path / name / "model.onnx", [port("x", *axes)], ["y"], nodes, layer.constants
        )
        audio = {"sample_rate": 8000, "features": "samples", "size": size, "hop": size}
        save_settings(tmp_path / name, audio)
    client, signal = serve(), noise(2, 118)
    frames = blocks(signal, 6, 6)
    for name, expected in {
        "frames": gru.run(frames[None])[0].reshape(20, 1, 1, 4),
        "windows": np.array([gru.run(frames[None, k : k + 5])[0] for k in range(16)]),
        "samples": single.run(frames.reshape(1, -1, 1))[0].reshape(20, 1, 6, 4),
    }.items():
        with client.open_session(name) as session:
            for got in (client.infer(name, signal), stream(session, signal, random_sizes(3, 20))):
                assert got["y"].shape == expected.shape
                np.testing.assert_allclose(got["y"], expected, 0, 1e-5)


@pytest.mark.parametrize("model_rate", [8000, 16000, 48000])
def test_the_resampler_is_flat_and_rejects_aliases(serve, tmp_path, model_rate):
    """A fitted tone gives the gain. All that is left is an alias, an image or noise."""
    save_identity(tmp_path / "m", [50], sample_rate=model_rate, features="samples", size=50, hop=50)
    client = serve()
    for rate in {8000, 8001, 11025, 16000, 22050, 24000, 44100, 47999, 48000} - {model_rate}:
        nyquist = min(rate, model_rate) / 2
        passed = np.append(np.linspace(0.02, 0.88, 12), [0.89, 0.9, 0.95, 0.99]) * nyquist
        above = np.append(np.linspace(1.001, 1.04, 14) * nyquist, np.linspace(nyquist, rate / 2, 9))
        for hz in [*passed, *(hz for hz in above if nyquist < hz < rate / 2)]:
            tone = np.sin(2 * np.pi * hz * np.arange(rate // 8) / rate)
            heard = client.infer("m", tone[None], sample_rate=rate)["y"].ravel()
            inner = np.arange(model_rate // 50, model_rate // 10)
            exact, rest = np.sin(2 * np.pi * hz * inner / model_rate), heard[inner]
            if hz < nyquist:
                gain = rest @ exact / (exact @ exact)
                assert hz > 0.9 * nyquist or abs(20 * np.log10(gain)) < 0.1, (rate, hz)
                rest = rest - gain * exact
            assert 10 * np.log10(2 * np.mean(rest**2)) < -80, (rate, hz)


@pytest.mark.parametrize("rate", [8000, 11025, 12345, 22050, 44100, 48000])
def test_audio_comes_back_at_its_own_rate_and_length(client, rate):
    signal = soxr.resample(noise(rate, 3001)[0], 6000, rate)[None]
    signal *= np.hanning(signal.size).astype(np.float32)
    whole = client.infer("same", signal, sample_rate=rate)
    np.testing.assert_allclose(whole["audio"], signal, 0, 2e-4, strict=True)
    heard = soxr.resample(signal[0], rate, 16000, "VHQ")
    np.testing.assert_allclose(whole["seen"].ravel()[: len(heard)], heard, 0, 2e-4)
    with client.open_session("same", sample_rate=rate) as session:
        for most in (12, 700):
            assert_same_bits(stream(session, signal, random_sizes(rate, most)), whole)
        for length in (1, 2, 47):
            assert stream(session, signal[:, :length], iter([99]))["audio"].shape == (1, length)
        assert session.finish()["audio"].shape == (1, 0)


def g711(subtype, codes=None, samples=None):
    options = {"samplerate": 8000, "format": "RAW", "subtype": subtype}
    if samples is None:
        return soundfile.read(io.BytesIO(codes.tobytes()), dtype="int16", channels=1, **options)[0]
    file = io.BytesIO()
    soundfile.write(file, samples, **options)
    return np.frombuffer(file.getvalue(), np.uint8)


@pytest.mark.parametrize(("name", "subtype"), [("mulaw", "ULAW"), ("alaw", "ALAW")])
def test_g711_matches_libsndfile_and_saturates(serve, tmp_path, name, subtype):
    nodes = [node("Mul", "x,gain", "y"), node("Identity", "x", "seen")]
    write_onnx(
        tmp_path / "m/model.onnx", [port("x", 1, 256), port("gain", 1)], ["y", "seen"], nodes
    )
    audio = {"sample_rate": 8000, "input": "x", "features": "samples", "size": 256, "hop": 256}
    save_settings(tmp_path / "m", audio | {"output": "y"}, state={})
    client, codes = serve(), np.arange(256, dtype=np.uint8)
    linear = g711(subtype, codes)
    for gain in (0.3, 0.77, 1, 3):
        outputs = client.infer("m", {name: codes.tobytes(), "gain": [gain]})
        np.testing.assert_array_equal(outputs["seen"].ravel() * 32768, linear)
        scaled = np.rint(linear * np.float32(gain)).clip(-32768, 32767).astype(np.int16)
        pcm = client.infer("m", {"audio": linear, "gain": [gain]})["audio"]
        np.testing.assert_array_equal(pcm, scaled[None], strict=True)
        # Encoders differ by one step at the boundary between two negative codes.
        got = g711(subtype, outputs["audio"])
        nearby = [np.clip(scaled.astype(int) + d, -32767, 32767).astype(np.int16) for d in (0, 1)]
        assert np.any([got == g711(subtype, g711(subtype, samples=s)) for s in nearby], 0).all()
