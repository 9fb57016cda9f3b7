"""GTCRN, Silero and FastEnhancer, from samples to answers."""

import itertools
import json
import subprocess
import sys

import numpy as np
import pytest
import sherpa_onnx
import soundfile
import tritonclient.grpc as triton

import gruve
from audio.support import (
    AUDIO_CASES,
    SHERPA_GTCRN,
    add_metadata,
    assert_same_bits,
    blocks,
    case_expected,
    case_file,
    case_input,
    join,
    link_example,
    link_examples,
    random_sizes,
    stream,
)
from pysupport.cases import case_names
from pysupport.paths import ROOT, SHARED, need_shared
from python.support import refused
from stock.onnx_text import node, port, write_onnx


@pytest.mark.parametrize("case", case_names(AUDIO_CASES))
def test_a_case_passes_whole_and_has_the_same_bits_in_any_packets(start_server, case):
    atol = json.loads(case_file(case, "case.json").read_text())["atol"]
    server = start_server("--engine", "fused", models=case_file(case, "model.onnx"))
    client, signal = gruve.Client(server.address), case_input(case)
    whole = client.infer("model", signal)
    assert whole.keys() == case_expected(case).keys()
    for name, expected in case_expected(case).items():
        np.testing.assert_allclose(whole[name], expected, 0, atol, strict=True)
    with client.open_session("model") as session:
        for sizes in (itertools.repeat(160), itertools.repeat(320), random_sizes(1)):
            assert_same_bits(stream(session, signal, sizes), whole)
        # A whole case in single samples takes a minute, so only its start is sent so.
        start = signal[:, :1500]
        assert_same_bits(stream(session, start, itertools.repeat(1)), client.infer("model", start))


@pytest.mark.parametrize("case", ["gtcrn", "silero"])
def test_the_example_settings_give_the_cases_answers(client, case):
    for name, expected in case_expected(case).items():
        np.testing.assert_allclose(client.infer(case, case_input(case))[name], expected, 0, 2e-4)


def test_a_step_gives_what_is_ready(client):
    signal = case_input("gtcrn")
    with client.open_session("gtcrn") as session:
        counts = [session.step(signal[:, :n])["audio"].shape[1] for n in (511, 1, 255, 1, 700)]
        assert counts == [0, 256, 0, 256, 512]
        assert session.finish()["audio"].shape == (1, 1468 - 1024)
    info = client.describe_model("call")
    assert info.sample_rate == 16000
    assert info.hop_seconds == pytest.approx({"audio": 0.016, "speech.output": 0.032})
    assert info.delay_seconds == pytest.approx({"audio": 0.032, "speech.output": 0.064})


def sherpa_denoise(file, signal, kind="gtcrn"):
    config = sherpa_onnx.OnlineSpeechDenoiserConfig()
    getattr(config.model, kind).model = str(file)
    denoiser = sherpa_onnx.OnlineSpeechDenoiser(config)
    parts = [denoiser.run(signal[0, at : at + 320], 16000) for at in range(0, signal.size, 320)]
    return np.concatenate([part.samples for part in [*parts, denoiser.flush()]])[None]


def test_a_file_with_sherpas_metadata_agrees_with_sherpa(serve, tmp_path):
    add_metadata(case_file("gtcrn", "model.onnx"), tmp_path / "gtcrn.onnx", SHERPA_GTCRN)
    signal = case_input("gtcrn")
    with serve().open_session("gtcrn") as session:
        got = stream(session, signal, itertools.repeat(320))["audio"]
    np.testing.assert_allclose(got, sherpa_denoise(tmp_path / "gtcrn.onnx", signal), 0, 2e-5)


def test_the_first_state_in_the_metadata_is_used_as_sherpa_uses_it(serve, tmp_path):
    """A model in the form of DPDFNet, whose gain is the sum of a state that decays."""
    nodes = [
        node("ReduceSum", "state_in", "gain"),
        node("Mul", "spec,gain", "spec_e"),
        node("Mul", "state_in,decay", "state_out"),
        f"output {port('spec_e', 1, 1, 161, 2)} output {port('state_out', 5)}",
    ]
    inputs = [port("spec", 1, 1, 161, 2), port("state_in", 5)]
    decay = {"decay": np.float32([0.99, 0.9, 0.95, 0.97, 1])}
    write_onnx(tmp_path / ".plain.onnx", inputs, [], nodes, decay)
    metadata = {"model_type": "dpdfnet", "version": 1, "profile": "dpdfnet_16khz"}
    metadata |= {"sample_rate": 16000, "n_fft": 320, "hop_length": 160, "window_length": 320}
    metadata |= {"window_type": "vorbis", "normalized": 0, "center": 1, "pad_mode": "reflect"}
    metadata |= {"freq_bins": 161, "erb_bins": 2, "spec_bins": 1, "state_size": 5}
    metadata |= {"erb_norm_state_size": 2, "spec_norm_state_size": 1}
    metadata |= {"erb_norm_init": "0.5,0.25", "spec_norm_init": "0.125"}
    add_metadata(tmp_path / ".plain.onnx", tmp_path / "net.onnx", metadata)
    signal = case_input("gtcrn")[:, :8000]
    expected = sherpa_denoise(tmp_path / "net.onnx", signal, "dpdfnet")
    np.testing.assert_allclose(serve().infer("net", signal)["audio"], expected, 0, 2e-6)


def test_stored_sessions_of_either_form_go_on_when_the_other_is_served(start_server, tmp_path):
    folder, state = tmp_path / "models/net", ("--state", tmp_path / "state")
    add_metadata(case_file("gtcrn", "model.onnx"), folder / "model.onnx", SHERPA_GTCRN)
    spectra = np.random.default_rng(1).normal(size=(2, 1, 257, 1, 2)).astype(np.float32)
    signal = case_input("gtcrn")[:, :4000]

    (folder / "model.json").write_text('{"audio": false}')
    with start_server(*state, models=folder.parent) as server, gruve.Client(server.address) as old:
        whole = old.open_session("net")
        enhanced = [whole.step(frame)["enh"] for frame in spectra]
        old.open_session("net", "spectra").step(spectra[0])

    (folder / "model.json").unlink()
    with start_server(*state, models=folder.parent) as server, gruve.Client(server.address) as new:
        rest = new.attach_session("net", "spectra").step(spectra[1])["enh"]
        np.testing.assert_allclose(rest, enhanced[1], 0, 1e-5)
        with refused("INVALID_ARGUMENT", '"audio": false'):
            new.infer("net", {"mix": spectra[0]})
        clean = new.infer("net", signal)
        first = new.open_session("net", "samples").step(signal[:, :1000])

    (folder / "model.json").write_text('{"audio": false}')
    with start_server(*state, models=folder.parent) as server, gruve.Client(server.address) as old:
        session = old.attach_session("net", "samples")
        assert_same_bits(join([first, session.step(signal[:, 1000:]), session.finish()]), clean)


@pytest.mark.parametrize("rate", [8000, 16000, 44100])
def test_a_chain_equals_its_models_run_one_after_another(client, rate):
    signal = case_input("gtcrn")[:, :30001]
    whole = client.infer("call", signal, sample_rate=rate)
    assert_same_bits({"audio": whole["audio"]}, client.infer("gtcrn", signal, sample_rate=rate))
    assert len(whole["speech.output"]) == -(-signal.size * 16000 // (rate * 512))
    with client.open_session("call", sample_rate=rate) as session:
        assert_same_bits(stream(session, signal, random_sizes(rate)), whole)
    if rate == 16000:
        speech = client.infer("silero", whole["audio"])["output"]
        np.testing.assert_array_equal(whole["speech.output"], speech)


@pytest.mark.parametrize(
    ("name", "case", "size", "fixed"),
    [
        ("silero-8k", "real-silero", 288, {"sr": 8000}),
        ("fastenhancer", "real-fastenhancer", 512, {}),
    ],
)
def test_the_other_examples_equal_calls_of_their_files(serve, tmp_path, name, case, size, fixed):
    file = need_shared(SHARED / "field-cases" / case / "model.onnx")
    link_example(tmp_path, name, {"model.onnx": file})
    (tmp_path / "plain.onnx").symlink_to(file.resolve())
    client, signal = serve(), case_input("gtcrn")[:, 20000:40000]
    ((output, got),) = client.infer(name, signal).items()
    port_name = next(iter(client.describe_model("plain").inputs))
    with client.open_session("plain") as session:
        steps = [{port_name: block[None], **fixed} for block in blocks(signal, size, 256, 80)]
        calls = np.array([next(iter(session.step(inputs).values())) for inputs in steps])
    if output == "audio":
        np.testing.assert_array_equal(got, calls.reshape(1, -1)[:, 256 : 256 + signal.size])
        likeness = np.correlate(got[0], signal[0, 600:-600])
        assert likeness.argmax() == 600, "the clean speech must not be shifted"
    else:
        np.testing.assert_array_equal(got, calls[: len(got)])


def test_tritons_client_sends_samples_whole_and_as_a_sequence(client, audio_server):
    signal = case_input("gtcrn", "int16")[:, :3000]
    expected = client.infer("gtcrn", signal, sample_rate=8000)["audio"]

    def send(samples, **sequence):
        inputs = [
            triton.InferInput("audio", samples.shape, "INT16").set_data_from_numpy(samples),
            triton.InferInput("sample_rate", [1], "INT32").set_data_from_numpy(np.int32([8000])),
        ]
        return stock.infer("gtcrn", inputs, **sequence).as_numpy("audio")

    with triton.InferenceServerClient(audio_server.address) as stock:
        np.testing.assert_array_equal(send(signal), expected, strict=True)
        parts = [
            send(part, sequence_id=7, sequence_start=index == 0, sequence_end=index == 19)
            for index, part in enumerate(np.split(signal, 20, 1))
        ]
    np.testing.assert_array_equal(np.concatenate(parts, 1), expected, strict=True)


def test_the_example_cleans_a_call_and_finds_its_speech(tmp_path):
    example, clean = ROOT / "examples/python/denoise.py", tmp_path / "clean.wav"
    environment = {"PYTHONPATH": ROOT / "client/python/src"}
    chain = link_examples(tmp_path / "voice") / "call"
    command = [sys.executable, example, chain, case_file("gtcrn", "input.wav"), clean]
    shown = subprocess.check_output(command, env=environment, text=True)
    expected = case_expected("gtcrn")["audio"][0]
    np.testing.assert_allclose(soundfile.read(clean)[0], expected, 0, 2e-4)
    spans = [line.split()[2:5:2] for line in shown.splitlines()]
    loudest = np.abs(expected).argmax() / 16000
    assert any(float(start) < loudest < float(end) for start, end in spans)
