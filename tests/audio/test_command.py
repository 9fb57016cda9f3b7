"""`gruve infer` and `gruve stream` with sound files and raw samples."""

import contextlib
import io
import json
import os
import pty
import re
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile

from audio.support import case_expected, case_file, case_input, noise
from pysupport.paths import BIN, need_program
from pysupport.processes import TIMEOUT_SECONDS
from python.support import run_command


@pytest.fixture
def command(audio_server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *words: [BIN / "gruve", *map(str, words), "--server", audio_server.address]


@pytest.fixture
def run(command):
    def run_to_end(*words, stdin=b""):
        result = subprocess.run(
            command(*words), input=stdin, capture_output=True, timeout=TIMEOUT_SECONDS
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run_to_end


def test_inspect_judges_a_precision_by_the_decisions_on_a_recording(run):
    model, wav = case_file("silero", "model.onnx"), case_file("silero", "input.wav")
    run("infer", model, "--input", wav, "--precision", "int8", "--output", "rounded.npz")
    rounded, exact = np.load("rounded.npz")["output"], case_expected("silero")["output"]
    shown = run("inspect", model, "--precision", "int8", "--input", wav).decode()
    changed = ((rounded > 0.5) != (exact > 0.5)).sum()
    assert f"{changed} of {exact.size} decisions at 0.5 changed" in shown
    error = float(re.search(r"error of ([\d.e-]+)% on this input", shown)[1]) / 100
    assert error == pytest.approx(np.abs(rounded - exact).max() / exact.max(), rel=0.05)


def test_bench_finds_a_capacity_at_the_hop_of_the_model(run):
    found = json.loads(run("bench", "gtcrn", "--capacity", "--json", "--seconds", 0.1))
    assert found["hop_seconds"] == 0.016
    kept_up = [trial for trial in found["trials"] if trial["kept_up"]]
    assert found["capacity"] == max((trial["streams"] for trial in kept_up), default=0)
    assert all(trial["p99_us"] < 16000 for trial in kept_up)


@pytest.mark.parametrize("counted", [0, 640])
def test_a_recording_that_was_never_closed_is_not_cut_short(command, run, counted):
    soundfile.write("whole.wav", noise(1, 8000)[0], 16000)
    whole = Path("whole.wav").read_bytes()
    unclosed = whole[:40] + counted.to_bytes(4, "little") + whole[44:]
    Path("unclosed.wav").write_bytes(unclosed)
    words = ("infer", "same", "--output", "out.wav", "--input")
    result = subprocess.run(command(*words, "unclosed.wav"), capture_output=True, text=True)
    assert result.returncode == 1 and "never closed" in result.stderr
    if counted == 0:  # On a pipe, that is how a writer says that it does not know the length.
        run(*words, "-", stdin=unclosed)
        assert Path("out.wav").read_bytes() == whole


def test_a_chunk_after_the_samples_is_not_taken_for_more(run):
    soundfile.write("in.wav", noise(1, 801)[0], 16000, "ULAW")
    with Path("in.wav").open("ab") as file:
        file.write(b"LIST\x04\0\0\0INFO")
    run("infer", "same", "--input", "in.wav", "--output", "out.wav")
    assert soundfile.info("out.wav").frames == 801


def test_a_bad_sample_is_named_and_leaves_the_channels_in_step(command, client):
    samples = np.zeros((4000, 2), np.float32)
    samples[2500, 1] = np.nan
    soundfile.write("in.wav", samples, 16000, "FLOAT")
    words = ("--input", "in.wav", "--output", "out.wav", "--chunk", 1000, "--session", "nan")
    result = subprocess.run(command("stream", "same", *words), capture_output=True, text=True)
    assert '"in.wav": sample 2500 of channel 2 is nan' in result.stderr
    assert [client.attach_session("same", f"nan.{n}").position for n in (1, 2)] == [2000, 2000]


def test_stream_takes_an_array_of_one_axis(run):
    np.save("in.npy", noise(1, 1000)[0])
    run("stream", "same", "--input", "in.npy", "--output", "out.npz", "--chunk", 300)
    np.testing.assert_array_equal(np.load("out.npz")["audio"], noise(1, 1000))


def read_rows(text):
    return np.loadtxt(io.BytesIO(text), delimiter=",", ndmin=2)


@pytest.mark.parametrize("case", ["gtcrn", "silero"])
def test_a_case_passes_from_its_wav_file(run, case):
    given = ("--input", case_file(case, "input.wav"), "--output")
    run("infer", case, *given, "whole.npz")
    run("stream", case, *given, "packets.npz", "--chunk", 320)
    for name, expected in case_expected(case).items():
        np.testing.assert_allclose(np.load("whole.npz")[name], expected, 0, 2e-4, strict=True)
        np.testing.assert_array_equal(np.load("packets.npz")[name], np.load("whole.npz")[name])


@pytest.mark.parametrize(
    ("given", "subtype", "taken", "written", "step"),
    [
        ("in.wav", "PCM_16", "out.wav", "PCM_16", 2**-16),
        ("in.WAV", "FLOAT", "out.wav", "FLOAT", 0),
        ("in.flac", "PCM_24", "out.wav", "PCM_24", 2**-23),
        ("in.wav", "PCM_U8", "out.flac", "PCM_16", 2**-16),
        ("in.wav", "ULAW", "out.wav", "ULAW", 2**-6),
        ("in.wav", "DOUBLE", "out.FLAC", "PCM_24", 2**-23),
    ],
)
def test_each_channel_keeps_its_place_rate_and_format(
    run, client, given, subtype, taken, written, step
):
    speech = case_input("gtcrn")[0]
    soundfile.write(given, np.stack([speech[:20001], speech[50000:70001]], 1), 22050, subtype)
    rows = read_rows(run("infer", "call", "--input", given, "--output", taken))
    clean, rate = soundfile.read(taken)
    assert (rate, soundfile.info(taken).subtype) == (22050, written)
    np.testing.assert_allclose(rows[:, 0], 0.032 * np.arange(len(rows)))
    for channel, samples in enumerate(soundfile.read(given)[0].T):
        expected = client.infer("call", samples, sample_rate=22050)
        np.testing.assert_allclose(clean[:, channel], expected["audio"][0], 0, step)
        np.testing.assert_allclose(rows[:, 1 + channel], expected["speech.output"].ravel(), 1e-6)


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "ULAW"])
def test_a_file_saturates(run, subtype):
    """Resampling makes a square wave at full scale overshoot."""
    square = np.repeat(np.tile([1.0, -1.0], 20), 100)
    soundfile.write("in.wav", square * 0.999, 48000, subtype)
    run("infer", "same", "--input", "in.wav", "--output", "out.wav")
    got = soundfile.read("out.wav")[0]
    assert got.max() > 0.97
    assert (got * square > 0).all()


def test_raw_samples_are_answered_while_the_pipe_is_open(command, client):
    samples = case_input("gtcrn", "int16")[:, :4000]
    words = command(
        "stream", "gtcrn", "--encoding", "pcm16", "--sample-rate", 8000, "--output", "-"
    )
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as child:
        child.stdin.write(samples.tobytes()[:2001])
        early = child.stdout.read(1000)
        rest, _ = child.communicate(samples.tobytes()[2001:], TIMEOUT_SECONDS)
    assert child.returncode == 0
    assert early + rest == client.infer("gtcrn", samples, sample_rate=8000)["audio"].tobytes()


def test_sox_feeds_it_a_wav_of_unknown_length_and_g711(run, client):
    source = [need_program("sox"), "-D", "-n", "-r", "8000"]
    tone = ["-", "synth", "1", "sine", "300", "vol", "0.5"]
    wav = subprocess.run([*source, "-b", "16", "-t", "wav", *tone], capture_output=True).stdout
    assert len(read_rows(run("stream", "silero", stdin=wav))) == 32
    codes = subprocess.check_output([*source, "-t", "ul", *tone])
    raw = ("--encoding", "mulaw", "--sample-rate", 8000, "--output", "-")
    expected = client.infer("gtcrn", {"mulaw": codes}, sample_rate=8000)["audio"]
    assert run("stream", "gtcrn", *raw, stdin=codes) == expected.tobytes()


def test_a_named_session_joins_two_files(run):
    stereo = noise(1, 18000).reshape(-1, 2)
    for name, part in {"all": stereo, "a": stereo[:5003], "b": stereo[5003:]}.items():
        soundfile.write(f"{name}.wav", part, 8000)
    rows = run("stream", "call", "--input", "a.wav", "--output", "1.wav", "--session", "two")
    rows += run(
        "stream", "call", "--input", "b.wav", "--output", "2.wav", "--session", "two", "--finish"
    )
    assert rows == run("infer", "call", "--input", "all.wav", "--output", "all.wav")
    joined = np.concatenate([soundfile.read(f"{part}.wav")[0] for part in (1, 2)])
    np.testing.assert_array_equal(joined, soundfile.read("all.wav")[0])


def test_ctrl_c_keeps_a_live_recording(command):
    words = command("stream", "call", "--encoding", "f32", "--sample-rate", 16000)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*words, "--output", "live.wav"], bufsize=0, **pipes) as child:
        child.stdin.write(noise(1, 1000).tobytes())
        assert child.stdout.readline().startswith(b"0.000000,")
        child.send_signal(signal.SIGTERM)
        assert b"the outputs so far were written" in child.stderr.read()
    assert soundfile.info("live.wav").frames == 512


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("gtcrn --input cut.wav --output out.wav", "truncated: it has 14978 of the 40000 samples"),
        ("gtcrn --input cut.flac --output out.wav", "truncated"),
        ("gtcrn --input text.wav --output out.wav", "not a whole WAV or FLAC file"),
        ("gtcrn --input fast.wav --output out.wav", "96000 Hz, expected 8000 to 48000"),
        ("gtcrn --input absent.wav --output out.wav", "No such file"),
        ("gtcrn --input good.wav --output out.mp3", "expected a name that ends in .wav"),
        ("gtcrn --input good.wav", "gives only audio"),
        ("silero --input good.wav --output out.wav", "gives no audio"),
        ("silero --input good.wav --sample-rate 8000", "16000 Hz, but --sample-rate is 8000"),
        ("silero --input good.wav --encoding pcm16 --sample-rate 8000", "is for raw samples"),
        ("silero --input odd.raw --encoding pcm16 --sample-rate 8000", "ends inside a sample"),
        ("silero --input odd.raw", "give --encoding"),
        ("silero --input good.wav --states s.npz", "--states is not for audio"),
    ],
)
def test_a_bad_file_names_its_cause_and_spoils_nothing(
    audio_server, command, tmp_path, words, message
):
    for name, rate in {"good.wav": 16000, "good.flac": 16000, "fast.wav": 96000}.items():
        soundfile.write(name, noise(1, 40000)[0], rate)
    for kind in ("wav", "flac"):
        (tmp_path / f"cut.{kind}").write_bytes((tmp_path / f"good.{kind}").read_bytes()[:30000])
    for name in ("text.wav", "odd.raw", "out.wav"):
        (tmp_path / name).write_text("old")
    result = run_command(audio_server, "infer", *words.split())
    assert result.returncode == 1
    assert message in result.stderr
    assert (tmp_path / "out.wav").read_text() == "old"
    assert not list(tmp_path.glob(".gruve*"))


def test_a_model_without_audio_refuses_a_wav(digits_server):
    result = run_command(
        digits_server, "infer", "digits", "--input", case_file("gtcrn", "input.wav")
    )
    assert 'under "audio" in its model.json' in result.stderr


def shown_on_terminal(words):
    terminal, its_end = pty.openpty()
    shown = b""
    with subprocess.Popen(words, stderr=its_end) as process:
        os.close(its_end)
        # A terminal holds only a few kilobytes, and reports its end as an error.
        with contextlib.suppress(OSError):
            while part := os.read(terminal, 4096):
                shown += part
    os.close(terminal)
    assert process.returncode == 0, shown
    return shown.decode()


def test_an_hour_takes_no_more_memory_than_a_minute_and_shows_progress(command):
    def run_on(minutes):
        with soundfile.SoundFile("in.wav", "w", 8000, 1, "ULAW") as file:
            for _ in range(minutes):
                file.write(noise(1, 60 * 8000)[0])
        words = command("infer", "silero", "--input", "in.wav", "--output", "out.csv")
        shown = shown_on_terminal([need_program("time"), "-f", "%M", "-o", "peak", *words])
        return int(Path("peak").read_text()), shown

    (minute, _), (hour, shown) = run_on(1), run_on(60)
    assert hour < 1.1 * minute
    assert "of 60:00" in shown
    assert "[#" in shown


def test_inspect_shows_the_rate_the_hop_and_the_delay(run):
    shown = " ".join(run("inspect", "gtcrn").decode().split())
    assert "Sample rate 16000 Hz" in shown
    assert "audio hop 16 ms delay 32 ms" in shown
