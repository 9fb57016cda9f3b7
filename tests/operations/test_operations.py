"""Flags, logs, probes, metrics and shutdown, as an operator meets them."""

import contextlib
import http.client
import json
import os
import re
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from pysupport.fixtures import StartServer
from pysupport.paths import BIN, DIGITS, ROOT, need_program
from pysupport.processes import Process, Redis, Server, clean_environment, wait_until

SERVER = BIN / "gruve-server"
MODEL = DIGITS / "models/digits.onnx"
SAMPLE = DIGITS / "data/two.csv"
ODD_NAMES = ['say "hi"', "back\\slash", "a} 1 #{b=", "größe 語", "%s%n"]


def get(address: str, path: str, method: str = "GET") -> tuple[int, str]:
    connection = http.client.HTTPConnection(address, timeout=60)
    try:
        connection.request(method, path)
        reply = connection.getresponse()
        return reply.status, reply.read().decode()
    finally:
        connection.close()


def metrics(server: Server) -> dict[str, float]:
    lines = get(server.http_address, "/metrics")[1].splitlines()
    samples = (line.rpartition(" ") for line in lines if not line.startswith("#"))
    return {name: float(value) for name, _, value in samples}


def run(*command: str | Path, **variables: str) -> subprocess.CompletedProcess[str]:
    env = clean_environment() | variables
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=60, check=False)


def gruve(server: Server, *arguments: str) -> int:
    return run(BIN / "gruve", *arguments, "--server", server.address, "--input", SAMPLE).returncode


@pytest.fixture
def odd_models(tmp_path: Path) -> Path:
    for name in [*ODD_NAMES, "digits", "two\nlines", os.fsdecode(b"\xff")]:
        shutil.copy(MODEL, tmp_path / f"{name}.onnx")
    (tmp_path / "bad.onnx").write_text("junk")
    return tmp_path


def test_promtool_accepts_the_metrics_and_the_manual_has_them_all(
    start_server: StartServer, odd_models: Path
) -> None:
    server = start_server("--state", odd_models / ".state", models=odd_models, http=True)
    assert gruve(server, "stream", "digits") == 0
    text = get(server.http_address, "/metrics")[1]
    for name in ODD_NAMES:
        assert f"gruve_model_ready{{model={json.dumps(name, ensure_ascii=False)}}} 1" in text
    manual = (ROOT / "docs/operations.md").read_text()
    assert [name for name in re.findall(r"# TYPE (\w+)", text) if name not in manual] == []
    command = [need_program("promtool"), "check", "metrics"]
    checked = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")


def test_metrics_count_what_happened_across_a_reload(
    start_server: StartServer, tmp_path: Path
) -> None:
    shutil.copy(MODEL, tmp_path / "m.onnx")
    server = start_server("--reload-interval", "0.01", models=tmp_path, http=True)
    assert gruve(server, "stream", "m", "--session", "s") == 0
    before = metrics(server)
    assert gruve(server, "infer", "m") == 0
    assert gruve(server, "stream", "m", "--session", "s", "--chunk", "4") == 0
    assert gruve(server, "infer", "absent") != 0
    # Whole at once, since a pause within the copy would count as a failure to load.
    (tmp_path / "m/.2").mkdir(parents=True)
    shutil.copy(MODEL, tmp_path / "m/.2/model.onnx")
    (tmp_path / "m/.2").rename(tmp_path / "m/2")
    server.wait_for_log('loaded model "m", version 2')
    (tmp_path / "junk").write_text("junk")
    (tmp_path / "junk").rename(tmp_path / "m/2/model.onnx")
    wait_until(lambda: metrics(server)['gruve_model_stale{model="m"}'], "the failure")

    found = metrics(server)
    rpc = 'gruve_rpc_requests_total{service="gruve.v1.Gruve",method="%s",code="%s"}'
    growth = {
        rpc % ("Infer", "OK"): 1,
        rpc % ("DescribeModel", "NOT_FOUND"): 1,
        'gruve_model_requests_total{model="m"}': 3,
        'gruve_model_errors_total{model="m"}': 0,
        'gruve_model_queue_seconds_count{model="m"}': 3,
        'gruve_model_compute_seconds_bucket{model="m",le="+Inf"}': 3,
        'gruve_model_batch_rows_bucket{model="m",le="1"}': 3,
        'gruve_model_versions{model="m"}': 1,
        "gruve_model_loads_total": 1,
        "gruve_model_load_failures_total": 1,
    }
    assert {name: found[name] - before.get(name, 0) for name in growth} == growth
    assert found["gruve_sessions"] == found["gruve_ready"] == 1
    assert found["gruve_state_bytes"] > 0
    assert found["process_resident_memory_bytes"] > 1 << 20


def test_it_is_live_but_unready_while_loading_and_stops_then_too(tmp_path: Path) -> None:
    shutil.copy(MODEL, tmp_path / "m.onnx")
    # Nobody writes to this pipe, so the load never ends.
    os.mkfifo(tmp_path / "model.json")
    addresses = ["--listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0"]
    with Process([SERVER, "--models", tmp_path, *addresses]) as server:
        address = server.wait_for_log(r"http on (\S+)")[1]
        assert get(address, "/livez") == (200, "live\n")
        assert get(address, "/readyz") == (503, "loading\n")
        assert "\ngruve_ready 0" in get(address, "/metrics")[1]
        assert server.stop() == 0
        assert "listening on" not in server.log


def test_it_serves_on_unready_for_the_drain_delay(start_server: StartServer) -> None:
    server = start_server("--drain-delay", "1000", http=True)
    assert get(server.http_address, "/readyz") == (200, "ready\n")
    server.signal(signal.SIGTERM)
    server.wait_for_log("shutting down")
    assert get(server.http_address, "/readyz") == (503, "draining\n")
    assert get(server.http_address, "/livez")[0] == 200
    assert gruve(server, "infer", "digits") == 0
    assert server.stop() == 0


def test_a_folder_that_cannot_be_read_is_named(tmp_path: Path) -> None:
    (tmp_path / "vad/1").mkdir(parents=True)
    (tmp_path / "vad/1").chmod(0)
    # Root reads any folder, unless it gives up the right to.
    drop = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    command: list[str | Path] = [*drop, SERVER, "--models", tmp_path, "--listen", "127.0.0.1:0"]
    with Process(command) as server:
        server.wait_for_log('cannot read ".*/vad/1": Permission denied')


def test_a_store_that_is_down_shows_in_metrics_and_in_the_last_log_line(
    start_server: StartServer, redis: Redis
) -> None:
    server = start_server("--state", redis.url, "--checkpoint-interval", "0.05", http=True)
    assert gruve(server, "stream", "digits", "--session", "s") == 0
    assert metrics(server)["gruve_store_up"] == 1
    redis.kill()
    stream = ["stream", "digits", "--session", "s", "--server", server.address]
    with Process([BIN / "gruve", *stream, "--input", SAMPLE]):
        wait_until(lambda: metrics(server)["gruve_store_unsaved_sessions"], "a step")
        wait_until(lambda: not metrics(server)["gruve_store_up"], "a failed checkpoint")
    assert metrics(server)["gruve_store_durable_lag_seconds"] > 0
    assert get(server.http_address, "/readyz")[0] == 200
    assert server.stop() == 1
    assert "the last checkpoint failed" in server.log


def test_http_serves_nothing_else_and_outlasts_a_silent_client(start_server: StartServer) -> None:
    server = start_server(http=True)
    host, _, port = server.http_address.partition(":")
    with socket.create_connection((host, int(port))):
        assert get(server.http_address, "/livez?verbose", "HEAD") == (200, "")
    assert get(server.http_address, "/README.md")[0] == 404
    assert get(server.http_address, "/metrics", "PUT")[0] == 405
    second = run(SERVER, "--models", MODEL, "--http-listen", server.http_address)
    assert second.returncode == 1
    assert "--http-listen: cannot listen" in second.stderr


def test_idle_http_connections_are_capped_and_keep_no_probe_out(start_server: StartServer) -> None:
    server = start_server(http=True)
    host, _, port = server.http_address.partition(":")
    files = Path(f"/proc/{server.pid}/fd")
    before = len(list(files.iterdir()))
    with contextlib.ExitStack() as stack:
        for _ in range(200):
            stack.enter_context(socket.create_connection((host, int(port))))
        # The second comes after the server has closed what the first made it end.
        assert [get(server.http_address, "/readyz")[0] for _ in range(2)] == [200, 200]
        assert len(list(files.iterdir())) <= before + 65


def test_http_listens_on_ipv6(start_server: StartServer) -> None:
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6")
    server = start_server("--http-listen", "[::1]:0")
    assert get(server.wait_for_log(r"http on (\S+)")[1], "/readyz")[0] == 200


def test_every_json_line_parses_and_names_stay_text(
    start_server: StartServer, odd_models: Path
) -> None:
    server = start_server("--log-format", "json", "--precision", "int8", models=odd_models)
    assert server.stop() == 0
    lines = [json.loads(line) for line in server.log.splitlines()]
    assert {line["model"] for line in lines if "fingerprint" in line} == {*ODD_NAMES, "digits"}
    assert [line["model"] for line in lines if line["level"] == "error"] == ["bad"]
    assert [line["address"] for line in lines if "address" in line] == [server.address]
    assert 0 < max(line.get("precision_error", 0) for line in lines) < 0.1
    failed = run(SERVER, "--models", odd_models / "bad.onnx", "--log-format", "json")
    assert "failed to load" in json.loads(failed.stderr)["message"]


def test_variables_stand_for_flags(start_server: StartServer) -> None:
    variables = {
        "GRUVE_MAX_SESSIONS": "7",
        "GRUVE_MAX_STATE_MIB": "3",
        "GRUVE_DURABLE_STEPS": "false",
        "GRUVE_STATE": "",
        "GRUVE_TOKEN_FLIE": "tokens",
        "GRUVE_TOKEN": "guards nothing",
        "GRUVE_PORT": "tcp://127.0.0.1:1",
        "GRUVE_PORT_8001_TCP_ADDR": "127.0.0.1",
        "GRUVE_SERVICE_HOST": "127.0.0.1",
    }
    server = start_server("--max-state-mib", "2", http=True, env=variables)
    assert metrics(server)["gruve_sessions_limit"] == 7
    assert metrics(server)["gruve_state_limit_bytes"] == 2 << 20
    assert sorted(re.findall(r"GRUVE_\w+", server.log)) == ["GRUVE_TOKEN", "GRUVE_TOKEN_FLIE"]


@pytest.mark.parametrize(
    ("flags", "variables", "cause"),
    [
        ([], {"GRUVE_THREADS": "many"}, "(from GRUVE_THREADS)"),
        ([], {"GRUVE_DURABLE_STEPS": "true"}, "requires --state"),
        ([], {"GRUVE_ALLOW_REMOTE_LOAD": "perhaps"}, "(from GRUVE_ALLOW_REMOTE_LOAD)"),
        (["--park-after", "1"], {}, "requires --state"),
        (["--drain-delay", "5s"], {}, "without a unit"),
        (["--idle-timeout", "nan"], {}, "--idle-timeout"),
        (["--token-file", ""], {}, "--token-file"),
        (["--stat", "redis://:secret@127.0.0.1:1"], {}, "--stat"),
    ],
)
def test_a_bad_setting_is_named(flags: list[str], variables: dict[str, str], cause: str) -> None:
    result = run(SERVER, "--models", MODEL, "--listen", "127.0.0.1:0", *flags, **variables)
    assert result.returncode == 2
    assert cause in result.stderr
    assert result.stderr.count("\n") == 1
    assert "secret" not in result.stderr


def test_the_help_and_the_manual_have_the_same_flags() -> None:
    in_help = re.findall(r"^  (?:-h,)?(--[a-z-]+)", run(SERVER, "--help").stdout, re.MULTILINE)
    manual = (ROOT / "docs/server.md").read_text()
    assert sorted(in_help) == sorted(re.findall(r"^\| `(--[a-z-]+)", manual, re.MULTILINE))
    assert re.fullmatch(r"gruve-server \d+\.\d+\.\d+\n", run(SERVER, "--version").stdout)
