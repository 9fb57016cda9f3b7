"""gruve.load, against the frameworks' answers and beside a server."""

import gc
import json
import re
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gruve
from audio.support import assert_same_bits, case_expected, case_file, case_input, join
from pysupport.cases import CASES, case_names, load_case
from pysupport.paths import BIN, DIGITS, ROOT
from python.support import Digits, refused
from stock.long_streams import WIDTH
from stock.onnx_text import assert_close, random
from stock.session_kinds import KINDS, save_kinds

FILE = DIGITS / "models/digits.onnx"
KERAS_FILES = ROOT / "tests/import/keras_files/3.15.1"


@pytest.fixture(scope="module")
def local():
    return gruve.load(FILE)


@pytest.fixture
def remote(digits_server):
    with gruve.Client(digits_server.address) as client:
        yield client.model("digits")


@pytest.fixture(params=["local", "remote"])
def model(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("name", case_names())
def test_a_case_gives_its_frameworks_answers(name):
    case = load_case(name)
    if not case.expected:
        pytest.skip("it is a case of refusal")
    case.check(gruve.load(CASES / name).infer(case.inputs))


def test_one_program_runs_in_either_place(model, digits):
    stream = Digits(digits)
    digits.check(model.infer(digits.inputs))
    assert model.describe().session_kind == "frames"
    with model.open_session() as session, model.open_sessions(300) as group:
        stream.step(session, 0, 3)
        with session.fork() as fork, model.open_session(state=session.get_state()) as again:
            stream.step(fork, 3, 8)
            stream.step(again, 3, 8)
        session.checkpoint()
        session.sync()
        assert (session.position, session.durable_position) == (3, None)
        assert session.describe().position == 3
        session.reset()
        stream.step(session, 0, 8)
        stream.step(group, 0, 4)
        stream.step(gruve.SessionGroup(group[:7]), 4, 8)
        assert [each.position for each in group[6:8]] == [8, 4]
    with refused("FAILED_PRECONDITION", "was closed"):
        session.step(stream.frames(0, 1))


def test_it_describes_itself_as_a_server_does(local, remote, digits):
    assert local.describe() == remote.describe()
    for ours, theirs in zip(*(m.infer_with_states(digits.inputs) for m in (local, remote))):  # noqa: B905
        assert_same_bits(ours, theirs)


def test_a_session_moves_to_a_server_and_back(local, remote, digits):
    stream = Digits(digits)
    session = local.open_session("traveller")
    stream.step(session, 0, 3)
    with remote.import_session(session.export()) as served:
        stream.step(served, 3, 5)
        back = local.import_session(served.export())
    assert (back.id, back.position) == ("traveller", 5)
    stream.step(back, 5, 8)


def test_an_audio_session_moves_with_its_buffers(start_server):
    folder = case_file("gtcrn", "model.onnx").parent
    noisy = case_input("gtcrn")
    session = gruve.load(folder).open_session()
    parts = [session.step(noisy[:, :7001])]
    with gruve.Client(start_server(models=folder.parent).address) as client:
        served = client.model("gtcrn").import_session(session.export())
        parts += [served.step(noisy[:, 7001:]), served.finish()]
    np.testing.assert_allclose(join(parts)["audio"], case_expected("gtcrn")["audio"], atol=2e-4)


def test_a_group_may_mix_sample_rates():
    gtcrn = gruve.load(case_file("gtcrn", "model.onnx"))
    rates = [8000, 16000, 8000, 48000]
    signal = np.repeat(case_input("gtcrn")[None, :, :4000], len(rates), 0)
    group = gruve.SessionGroup(gtcrn.open_session(sample_rate=rate) for rate in rates)
    outputs = zip(group.step(signal)["audio"], group.finish()["audio"], strict=True)
    for rate, parts in zip(rates, outputs, strict=True):
        whole = gtcrn.infer(signal[0], sample_rate=rate)["audio"]
        np.testing.assert_array_equal(np.concatenate(parts, 1), whole)


@pytest.mark.parametrize("name", KINDS)
def test_each_kind_of_session_steps_in_a_group(name, tmp_path):
    x = random(1, 3, 1, 12, WIDTH)
    group = gruve.load(save_kinds(tmp_path) / f"{name}.onnx").open_sessions(3)
    steps = [group.step(x[:, :, start : start + 2]) for start in range(0, 12, 2)]
    steps.append(group.finish())
    for row in range(3):
        parts = [step["y"][row] for step in steps if "y" in step]
        assert_close(np.concatenate(parts, KINDS[name].axis), KINDS[name].answer(x[row]))


def test_a_closed_session_fails_alone_in_its_group(model):
    group = model.open_sessions(3)
    group[1].close()
    with pytest.raises(gruve.GroupError) as failure:
        group.step(np.zeros((3, 1, 1, 8), np.float32))
    assert [(i, e.reason) for i, e in failure.value.errors.items()] == [(1, "SESSION_CLOSED")]
    assert [session.position for session in group] == [1, 0, 1]


def test_a_field_of_a_record_array_is_an_array(local):
    records = np.ones((1, 2, 8), [("flag", "u1"), ("value", "f4")])
    expected = local.infer(np.ones((1, 2, 8), np.float32))["probabilities"]
    np.testing.assert_array_equal(local.infer(records["value"])["probabilities"], expected)


def test_one_bad_row_fails_alone(model, digits):
    stream = Digits(digits)
    with model.open_sessions(3) as group:
        frames = stream.frames(0, 1, 3).copy()
        frames[1, 0, 0, 0] = np.nan
        with pytest.raises(gruve.GroupError, match=r"PARTIAL.*holds NaN") as caught:
            group.step(frames)
        assert list(caught.value.errors) == [1]
        assert not caught.value.outputs["probabilities"][1].any()
        assert [session.position for session in group] == [1, 0, 1]


FRAME = np.zeros((1, 1, 8), np.float32)


@pytest.mark.parametrize(
    "call",
    [
        lambda model, session: model.infer(FRAME[..., :7]),
        lambda model, session: model.infer({"pixel": FRAME}),
        lambda model, session: model.infer(np.zeros((1,) * 12)),
        lambda model, session: model.infer("text"),
        lambda model, session: model.infer(FRAME, sample_rate=8000),
        lambda model, session: model.open_session(state={"h": FRAME}),
        lambda model, session: model.open_session("x" * 200),
        lambda model, session: model.import_session(b"GRVS"),
        lambda model, session: session.step(FRAME[0]),
        lambda model, session: session.step(FRAME + np.inf),
        lambda model, session: session.step({}),
        lambda model, session: session.forecast(FRAME, 3),
        lambda model, session: session.set_state(
            {name: piece + np.nan for name, piece in session.get_state().items()}
        ),
    ],
)
def test_bad_input_gets_the_servers_error(call, local, remote):
    errors = []
    for model in (local, remote):
        with model.open_session("mic") as session, pytest.raises(gruve.Error) as caught:
            call(model, session)
        errors.append(
            (
                caught.value.code,
                re.sub(r'^(session "mic" of )?model "digits": ', "", caught.value.message),
            )
        )
    assert errors[0] == errors[1]


def test_arrays_may_lie_anywhere_in_memory(local, digits):
    pixels = digits.inputs["pixels"]
    unaligned = np.frombuffer(b"x" + pixels.tobytes(), np.float32, offset=1).reshape(pixels.shape)
    for array in (unaligned, np.asfortranarray(pixels), pixels[::-1].copy()[::-1]):
        digits.check(local.infer(array))
    digits.check(local.infer(pixels.astype(">f4")))


def test_outputs_outlive_their_model(digits):
    session = gruve.load(FILE).open_session()
    gc.collect()
    outputs = session.step(Digits(digits).frames(0, 8))
    del session
    gc.collect()
    Digits(digits).check(outputs, 0, 8)


@pytest.mark.parametrize("suffix", [".onnx", ".keras", ".h5", ".pt", ".npz", ".safetensors"])
def test_a_bad_file_raises(suffix, tmp_path):
    file = tmp_path / f"model{suffix}"
    with refused("NOT_FOUND", "model"):
        gruve.load(file)
    for contents in (b"", b"\x89HDF\r\n\x1a\n" + bytes(range(256)), FILE.read_bytes()[:999]):
        file.write_bytes(contents)
        with pytest.raises(gruve.Error, match="model"):
            gruve.load(file)


def test_a_folder_is_read_as_a_server_reads_it(tmp_path):
    with refused("NOT_FOUND", "has no model.onnx"):
        gruve.load(tmp_path)
    for version in (2, 10):
        (tmp_path / f"vad/{version}").mkdir(parents=True)
        shutil.copy(FILE, tmp_path / f"vad/{version}/model.onnx")
    info = gruve.load(f"{tmp_path}/vad/").describe()
    assert (info.name, info.version) == ("vad", 10)
    (tmp_path / "vad/config.pbtxt").touch()
    with refused("UNIMPLEMENTED", "config.pbtxt"):
        gruve.load(tmp_path / "vad")
    with refused("INVALID_ARGUMENT", "expected a path"):
        gruve.load(None)


def test_a_record_of_other_weights_is_refused(local, tmp_path):
    other = gruve.load(save_kinds(tmp_path) / "calls.onnx")
    with refused("FAILED_PRECONDITION", "other weights"):
        other.import_session(local.open_session().export())


def test_threads_share_a_model_while_keras_files_load(local, digits):
    stopping = threading.Event()

    def stream():
        while not stopping.is_set():
            Digits(digits).step(local.open_session(), 0, 8)

    def load():
        return gruve.load(KERAS_FILES / "nested.h5").describe().fingerprint

    with ThreadPoolExecutor(8) as pool:
        streams = [pool.submit(stream) for _ in range(4)]
        try:
            assert len(set(pool.map(lambda _: load(), range(12)))) == 1
        finally:
            stopping.set()
    for each in streams:
        each.result()


def test_other_threads_run_during_a_step_but_cannot_use_its_session(local):
    session = local.open_session()
    with ThreadPoolExecutor(1) as pool:
        long_step = pool.submit(session.step, np.zeros((1, 300_000, 8), np.float32))
        with refused("FAILED_PRECONDITION", "in use by another call"):
            while not long_step.done():
                session.get_state()
        long_step.result()
    assert session.position == 300_000


def run(*words, stdin=""):
    return subprocess.run([BIN / "gruve", *words], input=stdin, capture_output=True, text=True)


def test_the_command_runs_a_file_as_a_server_would(digits_server, tmp_path):
    two, served = DIGITS / "data/two.csv", ("digits", "--server", digits_server.address)
    for words in (("infer", "--input", two), ("stream", "--input", two, "--chunk", "3")):
        assert run(*words, FILE).stdout == run(*words, *served).stdout != ""
    assert len(run("stream", FILE, stdin=two.read_text()).stdout.splitlines()) == 8
    assert "is a file" in run("stream", FILE, "--input", two, "--session", "mic").stderr
    assert "no file" in run("infer", "absent.onnx", "--input", two, *served[1:]).stderr
    assert "no file" in run("infer", *served, "--input", two, "--precision", "int8").stderr


def test_the_command_cleans_a_recording_with_no_server(tmp_path):
    folder = case_file("gtcrn", "model.onnx").parent
    result = run("infer", folder, "--input", folder / "input.wav", "--output", tmp_path / "out.npz")
    assert (result.returncode, result.stderr) == (0, "")
    atol = json.loads((folder / "case.json").read_text())["atol"]
    clean = np.load(tmp_path / "out.npz")["audio"]
    np.testing.assert_allclose(clean, case_expected("gtcrn")["audio"], atol=atol)


def test_a_program_may_end_while_a_thread_steps():
    program = f"""
import threading, numpy, gruve
session, started = gruve.load({str(FILE)!r}).open_session(), threading.Event()
def run():
    while True:
        session.step(numpy.zeros((1, 100, 8), "f"))
        started.set()
threading.Thread(target=run, daemon=True).start()
started.wait()
"""
    for _ in range(5):
        subprocess.run([sys.executable, "-c", program], cwd=ROOT / "client/python/src", check=True)


@pytest.mark.parametrize("order", [("use_protoc", "use_gruve"), ("use_gruve", "use_protoc")])
def test_it_shares_a_process_with_another_protobuf(order):
    program = f"""
def use_protoc():
    from grpc_tools import protoc
    assert protoc.main(["", "-I{ROOT}/proto", "-o/dev/null", "gruve/v1/gruve.proto"]) == 0
def use_gruve():
    import gruve
    gruve.load({str(FILE)!r})
{"(); ".join(order * 2)}()
"""
    subprocess.run([sys.executable, "-c", program], cwd=ROOT / "client/python/src", check=True)
