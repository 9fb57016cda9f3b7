"""Live streams over the WebSocket."""

import contextlib
import itertools
import json
import socket

import numpy as np
import pytest
from websockets.exceptions import InvalidStatus

import gruve
from audio.support import case_expected, case_input, noise, random_sizes
from pysupport.processes import wait_until
from stock.long_streams import WIDTH
from stock.onnx_text import assert_close, random
from stock.session_kinds import KINDS
from web.support import FINISH, ResumingStream, ask, open_stream, receive, receive_all

LAZY = ("--checkpoint-interval", "3600")


def packets_of(samples, sizes):
    ends = itertools.takewhile(lambda end: end < len(samples), itertools.accumulate(sizes))
    return [part.tobytes() for part in np.split(samples, list(ends))]


def run_stream(server, model, messages, **query):
    with open_stream(server, model, **query) as stream:
        for message in [*messages, FINISH]:
            stream.send(message)
        audio, answers = receive_all(stream)
    assert stream.close_code == 1000 and answers[-1]["finished"], answers[-1]
    return audio, answers


@pytest.mark.parametrize("named", [{}, {"session": "<b>é"}])
@pytest.mark.parametrize("encoding", ["pcm16", "f32"])
def test_audio_comes_back_clean(server, encoding, named):
    noisy = case_input("gtcrn", "int16" if encoding == "pcm16" else "float32")[0]
    packets = packets_of(noisy, random_sizes(1))
    audio, answers = run_stream(server, "gtcrn", packets, encoding=encoding, **named)
    clean = np.frombuffer(audio, noisy.dtype) / (32768 if encoding == "pcm16" else 1)
    np.testing.assert_allclose(clean, case_expected("gtcrn")["audio"][0], atol=2e-4)
    assert (answers[0]["position"], answers[-1]["position"]) == (0, len(noisy) + 1)
    assert answers[0]["session"] == named["session"] if named else len(answers) == len(packets) + 2
    assert ask(server, "/v1/status").json()["sessions"] == 0


def test_a_detector_answers_in_json(server):
    packets = packets_of(case_input("silero", "int16")[0], itertools.repeat(320))
    audio, answers = run_stream(server, "silero", packets, encoding="pcm16", sample_rate=16000)
    speech = [entry for answer in answers[1:] for entry in answer["outputs"]["output"]]
    assert audio == b""
    np.testing.assert_allclose(speech, case_expected("silero")["output"], atol=2e-4)


def test_a_telephone_call_is_as_over_grpc(server):
    mulaw = np.random.default_rng(1).integers(0, 256, 100_000, np.uint8)
    messages = [*packets_of(mulaw[:8000], itertools.repeat(160)), b"", mulaw[8000:].tobytes()]
    audio, _ = run_stream(server, "gtcrn", messages, encoding="mulaw")
    with gruve.Client(server.address) as client:
        assert audio == client.infer("gtcrn", {"mulaw": mulaw}, sample_rate=8000)["audio"].tobytes()


@pytest.mark.parametrize("name", KINDS)
def test_each_kind_of_session_takes_tensors(server, name):
    x = random(1, 1, 12, WIDTH)
    steps = [json.dumps({"inputs": {"x": x[:, at : at + 2].tolist()}}) for at in range(0, 12, 2)]
    _, answers = run_stream(server, name, steps)
    parts = [a["outputs"]["y"] for a in answers[1:] if a["outputs"].get("y")]
    assert_close(np.concatenate(parts, KINDS[name].axis), KINDS[name].answer(x))


@pytest.mark.parametrize(
    ("model", "message", "cause"),
    [
        ("same", b"odd", "not whole samples"),
        ("same", "finish", "malformed"),
        ("same", '{"finsh": true}', '"finsh"'),
        ("same", '{"finish": false}', "neither"),
        ("same", '{"inputs": {"audio": [0]}}', "binary messages"),
        ("same", bytes(17 << 20), "above the limit"),
        ("digits", b"12", "takes no audio"),
        ("digits", '{"inputs": {"pixels": [[[1, 2]]]}}', "has shape"),
        ("digits", '{"inputs": {"pixel": 1}}', '"pixel"'),
        ("digits", '{"inputs": [{"name": "pixels"}]}', "an object"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_bad_message_ends_the_stream_and_leaves_the_session(server, model, message, cause):
    good = bytes(640) if model == "same" else json.dumps({"inputs": {"pixels": [[[0] * 8]]}})
    with open_stream(server, model, session="kept") as stream:
        receive(stream)
        stream.send(good)
        position = receive(stream)[1]["position"]
        stream.send(message)
        with contextlib.suppress(Exception):  # The server may have closed already.
            stream.send(good)
        (error,) = receive_all(stream)[1]
    assert cause in error["error"] and stream.close_code == 1008
    assert run_stream(server, model, [], session="kept")[1][0]["position"] == position


@pytest.mark.parametrize(
    ("model", "query", "status", "cause"),
    [
        ("absent", {}, 404, '"absent"'),
        ("same", {"encoding": "mp3"}, 400, '"mp3"'),
        ("same", {"sample_rate": 96000}, 400, "96000"),
        ("same", {"rate": 8000}, 400, '"rate"'),
        ("same", {"session": ""}, 400, "is empty"),
        ("same", {"position": 5}, 400, "needs ?session"),
        ("digits", {"encoding": "f32"}, 400, "takes no audio"),
    ],
)
def test_a_bad_url_is_refused_before_the_upgrade(server, model, query, status, cause):
    with pytest.raises(InvalidStatus) as caught, open_stream(server, model, **query):
        pass
    assert caught.value.response.status_code == status
    assert cause in json.loads(caught.value.response.body)["error"]


def test_a_session_without_a_name_ends_with_its_socket(server):
    with open_stream(server, "same") as stream:
        receive(stream)
        assert ask(server, "/v1/status").json()["sessions"] == 1
        stream.socket.shutdown(socket.SHUT_RDWR)
    wait_until(lambda: ask(server, "/v1/status").json()["sessions"] == 0, "the session to close")


def test_a_client_learns_its_position_after_a_restart(start_server, models, tmp_path):
    server = start_server("--state", tmp_path, *LAZY, models=models, web=True)
    noisy = case_input("gtcrn", "int16")[0]
    whole, _ = run_stream(server, "gtcrn", [noisy.tobytes()])
    with open_stream(server, "gtcrn", session="call") as stream:
        receive(stream)
        stream.send(noisy[:5000].tobytes())
        first, _ = receive(stream)
        assert server.stop() == 0
        assert receive_all(stream)[1][-1]["code"] == "UNAVAILABLE" and stream.close_code == 1013
    server.restart()
    rest, answers = run_stream(server, "gtcrn", [noisy[5000:].tobytes()], session="call")
    assert (answers[0]["position"], first + rest) == (5000, whole)


def test_no_sample_is_lost_or_repeated_after_a_kill(start_server, models, tmp_path):
    server = start_server("--state", tmp_path, *LAZY, models=models, web=True)
    packets = packets_of(case_input("gtcrn", "int16")[0], itertools.repeat(320))
    with contextlib.closing(ResumingStream([server.web_address], "gtcrn", "call")) as stream:
        for start in range(0, len(packets), 40):
            stream.send(packets[start : start + 40])
            server.restart()
    assert stream.connections > 2
    assert run_stream(server, "gtcrn", packets)[0].startswith(stream.audio) and stream.audio


def test_answers_that_a_client_never_read_can_be_had_again(server):
    pcm = (noise(2, 32000)[0] * 30000).astype(np.int16)
    with open_stream(server, "same", {"max_queue": 0, "close_timeout": 0}, session="cut") as stream:
        # Its queue is full with the greeting, so it answers no ping.
        wait_until(lambda: stream.recv_messages.paused, "the greeting")
        for packet in packets_of(pcm, itertools.repeat(320)):
            stream.send(packet)
        with gruve.Client(server.address) as client:
            wait_until(lambda: client.attach_session("same", "cut").position > 0, "a step")
        stream.socket.shutdown(socket.SHUT_RDWR)
    packets = packets_of(pcm, random_sizes(3, most=100))
    audio, answers = run_stream(server, "same", packets, session="cut", position=0)
    assert (answers[0]["position"], audio) == (0, pcm.tobytes())


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (json.dumps({"inputs": {"pixels": [[[0] * 8] * 8]}}), "must end there"),
        (FINISH, "finishes at 2"),
    ],
)
def test_a_resumed_stream_neither_repeats_nor_drops_answers(digits_server, message, cause):
    with gruve.Client(digits_server.address) as client, client.open_session("digits") as session:
        session.step(np.zeros((1, 1, 8)))
        with open_stream(digits_server, "digits", session=session.id, position=3) as stream:
            stream.send(message)
            assert cause in receive_all(stream)[1][-1]["error"]
        assert (stream.close_code, session.describe().position) == (1008, 1)


def test_a_message_that_can_never_fit_ends_its_stream(start_server):
    server = start_server("--max-queued-mib", "16", web=True)
    with open_stream(server, "digits") as stream:
        stream.send(json.dumps({"inputs": {"pixels": [[[0.25] * 8] * 75_000]}}))
        assert receive_all(stream)[1][-1]["code"] == "RESOURCE_EXHAUSTED"


def test_answers_that_cannot_be_had_again_are_reported(server):
    with open_stream(server, "same", session="old") as stream:
        for _ in range(3):
            stream.send(bytes(640))
            receive(stream)
        receive(stream)
    for query, code in [
        ({"session": "old", "position": 320}, "DATA_LOSS"),
        ({"session": "old", "sample_rate": 8000}, "FAILED_PRECONDITION"),
        ({"session": "never", "position": 320}, "NOT_FOUND"),
    ]:
        with open_stream(server, "same", **query) as stream:
            assert receive_all(stream)[1][0]["code"] == code and stream.close_code == 1008
    run_stream(server, "same", [], session="old")


def test_a_client_that_does_not_read_slows_only_itself(start_server, models):
    server = start_server("--max-queued-mib", "32", models=models, web=True)
    with open_stream(server, "same", {"max_queue": 0, "close_timeout": 0}) as deaf:
        deaf.socket.settimeout(1)
        with pytest.raises(Exception, match=r"timed out|no close frame"):
            for _ in range(2000):
                deaf.send(bytes(1 << 16))
        assert run_stream(server, "same", [bytes(640)])[0] == bytes(640)


def test_overload_delays_a_stream_and_loses_nothing(start_server, models):
    server = start_server("--max-queue-seconds", "0.001", models=models, web=True)
    packets = packets_of(case_input("gtcrn", "int16")[0, :32000], itertools.repeat(2000))
    with contextlib.ExitStack() as stack:
        streams = [stack.enter_context(open_stream(server, "gtcrn")) for _ in range(40)]
        for message, stream in itertools.product([*packets, FINISH], streams):
            stream.send(message)
        (audio,) = {receive_all(stream)[0] for stream in streams}
    assert len(audio) == 2 * 32000
