"""Sample rates, groups, crashes and refusals."""

import json

import numpy as np
import pytest
import soxr

import gruve
from audio.support import (
    SHERPA_GTCRN,
    add_metadata,
    assert_same_bits,
    case_file,
    case_input,
    join,
    link_examples,
    noise,
    random_sizes,
    save_identity,
    stream,
)
from pysupport.processes import wait_until
from python.support import Relay, refused


def test_one_message_carries_sessions_of_different_rates(client):
    rates, signals = [8000, 48000, 16000, 8000, 22050], noise(1, 5 * 3000).reshape(5, 1, 3000)
    group = gruve.SessionGroup(client.open_session("call", sample_rate=rate) for rate in rates)
    with group:
        parts = [*(group.step(part) for part in np.split(signals, 10, 2)), group.finish()]
    for row, rate in enumerate(rates):
        got = join([{name: rows[row] for name, rows in part.items()} for part in parts])
        assert_same_bits(got, client.infer("call", signals[row], sample_rate=rate))


def test_a_session_keeps_its_rate(client):
    signal = noise(2, 2000)
    expected = client.infer("gtcrn", signal, sample_rate=8000)
    with client.open_session("gtcrn", "rate") as session:
        session.step({"audio": signal, "sample_rate": 8000})
        for restart in (session.reset, lambda: session.set_state({}), session.finish):
            restart()
            with session.fork() as fork:
                assert_same_bits(stream(fork, signal, random_sizes(1)), expected)
        assert session.describe().sample_rate == 8000
        with refused("INVALID_ARGUMENT", "16000 Hz, but its session's is 8000"):
            session.step({"audio": signal, "sample_rate": 16000})
        with refused("FAILED_PRECONDITION", "8000 Hz, not 16000"):
            client.attach_or_open_session("gtcrn", "rate", sample_rate=16000)


@pytest.mark.parametrize(
    ("inputs", "pattern"),
    [
        (np.full((1, 9), 1200.0), "holds 1200, expected float32 samples from -1 to 1"),
        (np.full((1, 9), np.nan), "NaN"),
        (np.zeros((1, 9), np.int32), "int32, expected floats from -1 to 1, or int16"),
        (np.zeros((2, 9)), r"\[2,9\].*each channel"),
        (b"odd", "3 bytes"),
        ({"audio": np.zeros(9), "mulaw": b"123"}, "one of the inputs"),
        ({}, "one of the inputs"),
    ],
)
def test_bad_samples_leave_the_session_as_it_was(client, inputs, pattern):
    signal = noise(3, 1500)
    with client.open_session("gtcrn") as session:
        first = session.step(signal[:, :700])
        with refused("INVALID_ARGUMENT", pattern):
            session.step(inputs)
        parts = [first, session.step(signal[:, 700:]), session.finish()]
    assert_same_bits(join(parts), client.infer("gtcrn", signal))


def test_what_audio_does_not_support_is_refused(client):
    for rate in (7999, 48001, -1):
        with refused("INVALID_ARGUMENT", f"sample rate is {rate} Hz, expected 8000 to 48000"):
            client.open_session("gtcrn", sample_rate=rate)
    with refused("UNIMPLEMENTED", "no final states"):
        client.infer_with_states("gtcrn", noise(1, 9))
    with client.open_session("gtcrn") as session:
        with refused("FAILED_PRECONDITION", "no forecasts"):
            session.forecast(noise(1, 1), 3)
        session.set_state({"audio_samples": -5})
        with refused("INVALID_ARGUMENT", "is -5, expected 0"):
            session.step(noise(1, 9))


def test_settings_that_do_not_fit_are_refused_by_name(serve, tmp_path):
    good = {"features": "stft", "size": 64, "hop": 32, "window": "hann", "output": "y"}
    mel = {"features": "log_mel", "output": None}
    cases = [
        ({"size": 128}, 'does not take the "stft" of "size" 128, which is [65,2]'),
        ({"hop": 64}, '"window" of 64 samples cannot be inverted at a "hop" of 64'),
        ({"hop": 65}, '"hop" is 65'),
        ({"sample_rate": 96000}, '"sample_rate": it is "96000"'),
        ({"window": "blackman"}, '"window": it is "blackman"'),
        ({"window": None}, '"window" is missing'),
        ({"hop": None}, '"hop" is missing'),
        ({"input": "z"}, '"input" is "z", expected one of "x"'),
        ({"output": "z"}, '"output" is "z", expected one of "y", "seen"'),
        ({"mels": 40}, '"mels": it is only for "log_mel"'),
        ({"hops": 1}, '"hops": unknown key'),
        (mel | {"mels": 40}, 'does not take 40 "mels"'),
        (mel | {"max_hz": 9000}, '"max_hz" is 9000'),
        (mel | {"output": "y"}, "cannot be turned back"),
    ]
    for index, (change, _) in enumerate(cases):
        audio = {key: value for key, value in (good | change).items() if value is not None}
        save_identity(tmp_path / str(index), [33] if "features" in change else [33, 2], **audio)
    gtcrn = case_file("gtcrn", "model.onnx")
    add_metadata(gtcrn, tmp_path / "short.onnx", SHERPA_GTCRN | {"window_length": 400})
    for name, models in {
        "absent": ["none.onnx"],
        "plain": ["a.onnx"],
        "far": ["../a.onnx"],
    }.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.onnx").symlink_to(gtcrn.resolve())
        (tmp_path / name / "chain.json").write_text(json.dumps({"models": models}))
    save_identity(tmp_path / "good", [33, 2], **good)
    errors = {model.name: model.error for model in serve().list_models()}
    for index, (_, message) in enumerate(cases):
        assert message in errors[str(index)]
    assert '"window_length" is 400' in errors["short"]
    assert "none.onnx" in errors["absent"]
    assert '"audio" is missing' in errors["plain"]
    assert "expected a file beside" in errors["far"]
    assert not errors["good"]


def test_one_file_of_a_chain_can_be_replaced(serve, tmp_path):
    folder = link_examples(tmp_path) / "call"
    client = serve("--reload-interval", "0.05")
    before = client.describe_model("call").fingerprint
    add_metadata(folder / "gtcrn.onnx", folder / ".new", {"note": "retrained"})
    (folder / ".new").rename(folder / "gtcrn.onnx")
    wait_until(lambda: client.describe_model("call").fingerprint != before, "the reload")


def test_killing_the_server_in_the_middle_of_50_calls_changes_no_sample(start_server, tmp_path):
    server = start_server("--state", tmp_path / "state", models=link_examples(tmp_path / "models"))
    speech = soxr.resample(case_input("gtcrn", "int16")[0], 16000, 8000)
    calls = np.array([speech[1000 * row : 1000 * row + 9600] for row in range(50)])[:, None]
    relay = Relay(server)
    with gruve.Client(relay.address) as client:
        group, parts = client.open_sessions("call", 50, sample_rate=8000), []
        for index, packets in enumerate(np.split(calls, 60, 2)):
            if index == 11:
                group.checkpoint()
            if index in (17, 30, 52):
                assert min(session.durable_position for session in group) > 0
                server.restart()
            if index == 41:
                relay.lose_next_reply()
            parts.append(group.step(packets))
        relay.lose_next_reply()
        parts.append(group.finish())
        assert relay.lost == 2
        for row, call in enumerate(calls):
            got = join([{name: rows[row] for name, rows in part.items()} for part in parts])
            assert_same_bits(got, client.infer("call", call, sample_rate=8000))
    relay.close()
