"""How `gruve infer` and `gruve stream` take the columns and the missing frames of a CSV."""

import csv
import io
import json
import shutil
import subprocess
from collections.abc import Iterator

import numpy as np
import pytest

import gruve
from pysupport.paths import BIN, SHARED, need_shared
from pysupport.processes import TIMEOUT_SECONDS, Server
from python.support import run_command

CASE = SHARED / "field-cases/named-columns"
NAMES = "temp,load,wind,rain"
WAYS = ["infer", "stream", "live"]


@pytest.fixture(scope="module")
def server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    need_shared(CASE)
    models = tmp_path_factory.mktemp("models")
    for name, columns in [("named", NAMES.split(",")), ("plain", []), ("short", ["temp", "load"])]:
        (models / name).mkdir()
        shutil.copy(CASE / "model.onnx", models / name)
        if columns:
            (models / name / "model.json").write_text(json.dumps({"columns": columns}))
    with Server(models=models) as started:
        yield started


def run(
    server: Server, way: str, model: str, text: str, *flags: str
) -> subprocess.CompletedProcess[str]:
    words = ["stream", model, "--chunk", "5"]
    if way != "live":
        words = [way, model, "--input", "/dev/stdin", "--output", "/dev/stdout"]
    return run_command(server, *words, *flags, stdin=text)


def rows_of(result: subprocess.CompletedProcess[str]) -> list[list[str]]:
    assert result.returncode == 0, result.stderr
    return list(csv.reader(io.StringIO(result.stdout)))


def check(rows: list[list[str]], frames: int = 12) -> None:
    expected = np.load(CASE / "expected.npz")["y"][0, :frames]
    np.testing.assert_allclose(np.array(rows, float), expected, 1e-4, 2e-5)


def text_of(name: str) -> str:
    return (CASE / name).read_text()


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("choice", [["named"], ["plain", "--columns", NAMES]])
def test_columns_are_matched_by_name_and_the_time_is_copied(
    server: Server, way: str, choice: list[str]
) -> None:
    text = text_of("reordered.csv")
    result = run(server, way, choice[0], text, *choice[1:])
    rows = rows_of(result)
    check([row[1:] for row in rows])
    assert [row[0] for row in rows] == [line.split(",")[0] for line in text.splitlines()[1:]]
    assert result.stderr == ""


@pytest.mark.parametrize("way", WAYS)
def test_other_columns_hold_any_text_and_copied_text_stays_text(server: Server, way: str) -> None:
    lines = list(csv.reader(io.StringIO(text_of("clean.csv"))))[:4]
    extras = [["tag", "Time"], ["#1", "=1+1"], ['a,"b"\nc', 'Mar 1, "26'], ["", "\x1b[2J"]]
    text = io.StringIO()
    csv.writer(text).writerows(a + b[::-1] for a, b in zip(extras, lines, strict=True))
    result = run(server, way, "named", text.getvalue())
    assert "line 2 and others like it are taken as rows" in result.stderr
    rows = rows_of(result)
    check([row[1:] for row in rows], frames=3)
    assert [row[0] for row in rows] == ["'=1+1", 'Mar 1, "26', r"\x1b[2J"]


@pytest.mark.parametrize("way", WAYS)
def test_a_header_that_is_taken_by_position_is_reported(server: Server, way: str) -> None:
    result = run(server, way, "plain", text_of("clean.csv"))
    check(rows_of(result))
    assert 'header on line 1: "temp", "load", "wind", "rain"' in result.stderr


@pytest.mark.parametrize("way", WAYS)
def test_a_missing_frame_stops_or_is_skipped_or_repeated(server: Server, way: str) -> None:
    gaps = text_of("gaps.csv")
    stopped = run(server, way, "named", gaps)
    assert stopped.returncode == 1
    assert "line 6: the row has no values" in stopped.stderr
    for choice, filler in [("skip", ""), ("repeat", gaps.splitlines(keepends=True)[4])]:
        rows = rows_of(run(server, way, "named", gaps, "--missing", choice))
        check(rows[:4], frames=4)
        assert rows == rows_of(run(server, way, "named", gaps.replace(",,,\n", filler)))


def test_a_live_row_is_answered_with_its_time_before_the_next_comes(server: Server) -> None:
    header, first, *_ = text_of("reordered.csv").splitlines(keepends=True)
    command = [
        str(BIN / "gruve"),
        "stream",
        "named",
        "--missing",
        "repeat",
        "--server",
        server.address,
    ]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, bufsize=1) as live:
        assert live.stdin and live.stdout
        for text, time in [(header + first, "2026-03-01 00:00,"), ("later,,,,\n", "later,")]:
            live.stdin.write(text)
            assert live.stdout.readline().startswith(time)
        live.stdin.close()
        assert live.wait(TIMEOUT_SECONDS) == 0


@pytest.mark.parametrize("way", ["infer", "live"])
@pytest.mark.parametrize(
    ("model", "header", "flags", "cause"),
    [
        ("named", "temp,load,wind,snow\n", [], 'no column "rain"'),
        ("short", NAMES + "\n", [], '"columns" in model.json has 2 names, but input "x"'),
        ("plain", NAMES + "\n", ["--columns", "temp"], "--columns has 1 name, but"),
        ("plain", "", ["--columns", NAMES], "no header"),
        ("plain", "a\0,\0b\0\n\0", [], "save it as UTF-8"),
    ],
)
def test_names_that_do_not_fit_are_refused(
    server: Server, way: str, model: str, header: str, flags: list[str], cause: str
) -> None:
    result = run(server, way, model, header + "1.5,2,3,4\n", *flags)
    assert (result.returncode, result.stdout) == (1, "")
    assert cause in result.stderr


def test_the_columns_are_shown(server: Server) -> None:
    assert "  3  wind\n" in run_command(server, "inspect", "named").stdout
    assert "has 2 names" in run_command(server, "inspect", "short").stdout
    with gruve.Client(server.address) as client:
        assert client.describe_model("named").columns == tuple(NAMES.split(","))
