"""A file goes to a model in one line of curl, and one comes back."""

import io
import json
import subprocess

import numpy as np
import pytest
import soundfile

from audio.support import case_expected, case_file, case_input, noise
from pysupport.cases import CASES, case_names, load_case
from pysupport.paths import BIN, DIGITS
from web.support import ask, post

TWO = DIGITS / "data/two.csv"


def table(csv):
    return np.loadtxt(io.BytesIO(csv), delimiter=",", ndmin=2)


def test_a_wav_comes_back_clean(server):
    wav = post(server, "gtcrn", case_file("gtcrn", "input.wav"))
    clean, rate = soundfile.read(io.BytesIO(wav))
    assert rate == 16000
    np.testing.assert_allclose(
        clean[None], case_expected("gtcrn")["audio"], atol=2e-4, strict=False
    )


def test_a_detector_gives_rows_of_times(server):
    rows = table(post(server, "silero", case_file("silero", "input.wav")))
    np.testing.assert_allclose(rows[:, 0], 0.032 * np.arange(len(rows)), atol=1e-6)
    np.testing.assert_allclose(rows[:, 1], case_expected("silero")["output"].ravel(), atol=2e-4)


@pytest.mark.parametrize("count", [0, 1, 65536, 200_001])
def test_channels_rate_and_format_are_kept(server, tmp_path, count):
    pcm = (noise(1, 2 * count) * 30000).astype(np.int16).reshape(-1, 2)
    soundfile.write(tmp_path / "in.wav", pcm, 16000)
    flac = post(server, "same", tmp_path / "in.wav", "?format=flac")
    assert flac.startswith(b"fLaC")
    if count:
        np.testing.assert_array_equal(soundfile.read(io.BytesIO(flac), dtype="int16")[0], pcm)
    assert ask(server, "/v1/status").json()["sessions"] == 0


def test_a_chain_gives_either_output_as_the_command_does(server, tmp_path):
    soundfile.write(tmp_path / "in.flac", case_input("gtcrn")[0, ::2], 8000)
    command = [BIN / "gruve", "infer", "call", "--server", server.address, "--input", "in.flac"]
    rows = subprocess.check_output([*command, "--output", "out.flac"], cwd=tmp_path)
    assert post(server, "call", tmp_path / "in.flac", "?format=csv") == rows
    assert post(server, "call", tmp_path / "in.flac") == (tmp_path / "out.flac").read_bytes()


def test_a_csv_gives_a_row_for_each_frame(server, digits):
    csv = "\n".join(",".join(map(str, row)) for row in digits.inputs["pixels"][0])
    reply = ask(server, "/v1/models/digits/infer", csv.encode())
    assert reply.headers["Content-Type"].startswith("text/csv")
    np.testing.assert_allclose(table(reply.body), digits.expected["probabilities"][0], atol=1e-4)


def test_columns_are_found_by_name_and_times_come_back(server):
    named = b"time;h;g;f;e;d;c;b;a\r\n09:30;0;0;12;16;16;8;0;0\r\n"
    reply = ask(server, "/v1/models/digits/infer?columns=a,b,c,d,e,f,g,h", named)
    plain = ask(server, "/v1/models/digits/infer", b"0,0,8,16,16,12,0,0")
    assert reply.body == b"09:30," + plain.body
    assert reply.headers["Gruve-Time-Columns"] == "1"
    by_position = ask(server, "/v1/models/digits/infer", b"h,g,f,e,d,c,b,a\n0,0,8,16,16,12,0,0")
    assert "give ?columns" in json.loads(by_position.headers["Gruve-Notice"])


@pytest.mark.parametrize("name", case_names())
def test_a_case_gives_its_expected_npz(cases_server, name):
    load_case(name).check(np.load(io.BytesIO(post(cases_server, name, CASES / name / "input.npz"))))


def test_a_bad_upload_names_its_cause(server):
    wav, csv = case_file("gtcrn", "input.wav").read_bytes(), TWO.read_bytes()
    for path, body, cause in [
        ("gtcrn/infer", wav[:5000], "truncated"),
        ("gtcrn/infer", csv, "not a whole WAV or FLAC"),
        ("gtcrn/infer?format=csv", wav, "no output for CSV"),
        ("silero/infer?format=wav", wav, "not audio"),
        ("digits/infer", wav, "takes no audio"),
        ("digits/infer", b"", "empty"),
        ("digits/infer", b'{"inputs": []}', "/v2/models"),
        ("digits/infer", b"1,2,3\n", "expected 8"),
        ("digits/infer?format=xls", csv, '"xls"'),
        ("digits/infer?output=y", csv, 'no output "y"'),
        ("digits/infer?missing=drop", csv, '?missing is "drop"'),
        ("digits/infer?colums=a", csv, 'parameter "colums"'),
    ]:
        ask(server, f"/v1/models/{path}", body).check_error(400, cause)
    form = {"Content-Type": "multipart/form-data; boundary=x"}
    ask(server, "/v1/models/digits/infer", csv, form).check_error(400, "--data-binary")
