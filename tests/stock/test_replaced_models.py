"""Stored sessions finish on their own weights, whatever becomes of the model's files."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException

import gruve
from pysupport.fixtures import StartServer
from pysupport.paths import BIN
from pysupport.processes import TIMEOUT_SECONDS, Redis, Server, wait_until
from stock.long_streams import WIDTH, StreamModel, request
from stock.onnx_text import assert_close, random

OLD, NEW = StreamModel(0), StreamModel(10)
X = random(5, 1, 20, WIDTH)
FAST_LOOKS = ("--reload-interval", "0.02")


def begin(server: Server) -> np.ndarray:
    with gruve.Client(server.address) as client:
        return client.open_session("m", "s", keep_open=True).step(X[:, :10])["y"]


def finish(server: Server) -> np.ndarray:
    with gruve.Client(server.address) as client, client.attach_session("m", "s") as session:
        y = session.step(X[:, 10:])["y"]
        session.close()
        return y


def serves(server: Server, model: StreamModel) -> bool:
    with gruve.Client(server.address) as client:
        return np.allclose(client.infer("m", X)["y"], model.gru.run(X)[0], atol=1e-4)


@pytest.mark.parametrize("store", ["folder", "redis"])
@pytest.mark.parametrize("change", ["overwrite", "delete the version", "delete the model"])
def test_a_session_finishes_after_its_files_have_gone(
    start_server: StartServer, redis: Redis, tmp_path: Path, store: str, change: str
) -> None:
    models, temporary = tmp_path / "models", tmp_path / "tmp"
    temporary.mkdir()
    OLD.save(models / "m/1/model.onnx")
    state = redis.url if store == "redis" else tmp_path / "state"
    server = start_server("--state", state, models=models, env={"TMPDIR": str(temporary)})
    first = begin(server)
    shutil.rmtree(models / "m")
    if change != "delete the model":
        NEW.save(models / f"m/{1 if change == 'overwrite' else 2}/model.onnx")
    server.restart()
    OLD.check(X, [first, finish(server)])
    assert change == "delete the model" or serves(server, NEW)
    assert not list(temporary.iterdir())


def test_a_session_of_uploaded_weights_finishes_after_a_restart(
    start_server: StartServer, tmp_path: Path
) -> None:
    (tmp_path / "models").mkdir()
    server = start_server("--state", tmp_path / "state", models=tmp_path / "models")
    gates = zip("zrn", *(np.split(OLD.gru.constants[name][0], 3) for name in "WR"), strict=True)
    weights = {}
    for gate, w, r in gates:
        weights |= {f"W_i{gate}_l0": w.T, f"W_h{gate}_l0": r.T}
    x = X.transpose(1, 0, 2)
    with gruve.Client(server.address) as client:
        client.load_model("m", weights, reset_before=True)
        client.open_session("m", "s", keep_open=True).step({"x": x[:10]})
    server.restart()
    with gruve.Client(server.address) as client:
        y = client.attach_session("m", "s").step({"x": x[10:]})["y"]
    assert_close(y.transpose(1, 0, 2), OLD.gru.run(X)[0][:, 10:])


def test_a_copy_lasts_as_long_as_the_longest_record_and_is_put_back_if_lost(
    start_server: StartServer, redis: Redis, tmp_path: Path
) -> None:
    server = start_server("--state", redis.url, models=OLD.save(tmp_path / "m.onnx"))
    with gruve.Client(server.address) as client:
        key = f"gruve:model:{client.describe_model('m').fingerprint}:m"
        client.open_session("m", idle_timeout=10)
        assert 10 < int(redis.ask("TTL", key)) < 60
        client.open_session("m", idle_timeout=5000)
        assert 5000 < int(redis.ask("TTL", key)) < 5060
        redis.ask("DEL", key)
        session = client.open_session("m")
        wait_until(lambda: session.step(X) and redis.ask("EXISTS", key) == "1", "the copy")
        assert int(redis.ask("TTL", key)) > 4900


def test_a_copy_is_made_once_a_full_store_has_room(
    start_server: StartServer, redis: Redis, tmp_path: Path
) -> None:
    server = start_server("--state", redis.url, models=OLD.save(tmp_path / "m.onnx"))
    redis.ask("CONFIG", "SET", "maxmemory", "1")
    with gruve.Client(server.address) as client, pytest.raises(gruve.Error, match="it is full"):
        client.open_session("m")
    redis.ask("CONFIG", "SET", "maxmemory", "0")
    first = begin(server)
    NEW.save(tmp_path / "m.onnx")
    server.restart()
    OLD.check(X, [first, finish(server)])


def test_idle_sessions_that_have_no_copy_get_one_at_the_start(
    start_server: StartServer, redis: Redis, tmp_path: Path
) -> None:
    server = start_server("--state", redis.url, models=OLD.save(tmp_path / "m.onnx"))
    first = begin(server)
    key = redis.ask("KEYS", "gruve:model:*")
    server.kill()
    redis.ask("DEL", key)
    server.restart()
    wait_until(lambda: redis.ask("EXISTS", key) == "1", "the copy")
    NEW.save(tmp_path / "m.onnx")
    server.restart()
    OLD.check(X, [first, finish(server)])


def test_a_sequence_whose_weights_are_gone_is_not_told_to_start_again(
    start_server: StartServer, redis: Redis, tmp_path: Path
) -> None:
    server = start_server("--state", redis.url, models=OLD.save(tmp_path / "m.onnx"))
    with triton.InferenceServerClient(server.address) as client:
        client.infer(**request(X, 0))
    server.kill()
    redis.ask("DEL", redis.ask("KEYS", "gruve:model:*"))
    NEW.save(tmp_path / "m.onnx")
    server.restart()
    refused = pytest.raises(InferenceServerException, match=r"FAILED_PRECONDITION.*other weights")
    with triton.InferenceServerClient(server.address) as client, refused:
        client.infer(**request(X, 1))


def save_large(model: StreamModel, file: Path) -> None:
    """Appends a doc_string, field 6 of a ModelProto, of 64 MiB."""
    small = model.save(file.with_name(".small")).read_bytes()
    file.with_name(".large").write_bytes(small + b"\x32\x80\x80\x80\x20" + b"." * (64 << 20))
    file.with_name(".large").rename(file)


def test_a_model_too_large_to_keep_is_replaced_only_after_its_sessions(
    start_server: StartServer, tmp_path: Path
) -> None:
    file = tmp_path / "m.onnx"
    save_large(OLD, file)
    flags = ["--state", tmp_path / "state", *FAST_LOOKS]
    server = start_server(*flags, models=file)
    first = begin(server)
    NEW.save(file)
    server.wait_for_log("stored sessions need .* over 64 MiB")
    assert serves(server, OLD)

    server.kill()
    command = [BIN / "gruve-server", "--listen", "127.0.0.1:0", "--models", file, *flags]
    refused = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    assert refused.returncode == 1
    assert "put them back" in refused.stderr

    save_large(OLD, file)
    server.restart()
    NEW.save(file)
    server.wait_for_log("stored sessions need")
    OLD.check(X, [first, finish(server)])
    wait_until(lambda: serves(server, NEW), "the new weights")


def test_a_model_too_large_to_keep_takes_a_new_version(
    start_server: StartServer, tmp_path: Path
) -> None:
    models = tmp_path / "models"
    save_large(OLD, models / "m/1/model.onnx")
    server = start_server("--state", tmp_path / "state", *FAST_LOOKS, models=models)
    first = begin(server)
    NEW.save(models / "m/2/model.onnx")
    wait_until(lambda: serves(server, NEW), "the new weights")
    server.restart()
    assert serves(server, NEW)
    OLD.check(X, [first, finish(server)])
