"""Who may use the web port, and how much."""

import base64
import contextlib
import json
import re
import signal
import ssl
import subprocess
import urllib.request

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

import gruve
from pysupport.paths import BIN, DIGITS
from pysupport.processes import free_port, wait_until
from python.support import refused, run_command
from web.support import ask, curl, open_stream, raw_socket, receive, receive_all, reply_on

TOKEN, OTHER, ADMIN = "ana-+/" + "1" * 20 + "=", "bob-" + "2" * 20, "root-" + "3" * 20
STEP = json.dumps({"inputs": {"pixels": [[[0] * 8]]}})
UPLOAD = "/v1/models/digits/infer"
TWO = (DIGITS / "data/two.csv").read_bytes()


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def status_of_upgrade(server, **options):
    try:
        with open_stream(server, "digits", options):
            return 101
    except InvalidStatus as error:
        return error.response.status_code


def metrics_of(server):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return direct.open(f"http://{server.http_address}/metrics").read().decode()


@pytest.fixture
def guarded(start_server, tmp_path):
    (tmp_path / "tokens").write_text(f"ana {TOKEN}\nbob {OTHER}\n")
    (tmp_path / "admin").write_text(f"root {ADMIN}\n")
    flags = ("--token-file", tmp_path / "tokens", "--admin-token-file", tmp_path / "admin")
    return start_server(*flags, web=True)


def test_the_port_is_off_by_default_and_logged_first(start_server):
    assert "web on" not in start_server().log
    assert re.search(r"web on 127.0.0.1:\d+\n.*listening on", start_server(web=True).log)


def test_tokens_and_roles_are_those_of_grpc(guarded):
    for path in ("/", "/page.js", "/openapi.yaml", "/v2/health/live", "/v2/health/ready"):
        assert ask(guarded, path).status == 200
    for path in ("/v2", "/v1/status", "/v1/models"):
        ask(guarded, path).check_error(401, "needs a token")
        assert ask(guarded, path, headers=bearer(TOKEN)).status == 200
    ask(guarded, UPLOAD, bytes(20 << 20), bearer("unknown-token")).check_error(401, "token")
    unload = "/v2/repository/models/digits/unload"
    ask(guarded, unload, b"", bearer(TOKEN)).check_error(403, "admin")
    assert ask(guarded, unload, b"", bearer(ADMIN)).status == 200


def test_a_socket_takes_its_token_either_way_and_keeps_to_its_owner(guarded, tmp_path):
    assert status_of_upgrade(guarded) == 401
    encoded = base64.urlsafe_b64encode(TOKEN.encode()).decode().rstrip("=")
    as_browser = {"subprotocols": ["gruve", f"bearer.{encoded}"]}
    with open_stream(guarded, "digits", as_browser, session="mic") as stream:
        assert stream.subprotocol == "gruve"
        receive(stream)
        stream.send(STEP)
        receive(stream)
        for token, position in ((TOKEN, 1), (OTHER, 0)):
            headers = {"additional_headers": bearer(token)}
            with open_stream(guarded, "digits", headers, session="mic") as again:
                assert receive(again)[1]["position"] == position
        (tmp_path / "tokens").write_text(f"bob {OTHER}\n")
        wait_until(lambda: ask(guarded, "/v2", headers=bearer(TOKEN)).status == 401, "revocation")
        stream.send(STEP)
        assert receive_all(stream)[1][0]["code"] == "UNAUTHENTICATED"


def test_mutual_tls_gives_the_owner_that_grpc_does(start_server, certificates):
    server = start_server(*certificates.server_flags(mutual=True), web=True)
    url, trust = f"https://{server.web_address}", ("--cacert", certificates.ca)
    own = ("--cert", certificates.client_cert, "--key", certificates.client_key)
    assert json.loads(curl(*trust, f"{url}/v2/health/live"))["live"]
    assert len(curl(*trust, *own, "--data-binary", "@-", url + UPLOAD, stdin=TWO).split()) == 8
    stranger = ("--cert", certificates.stranger_cert, "--key", certificates.stranger_key)
    for words in ((), stranger):
        with pytest.raises(subprocess.CalledProcessError):
            curl(*trust, *words, f"{url}/v2")
    context = ssl.create_default_context(cafile=certificates.ca)
    context.load_cert_chain(certificates.client_cert, certificates.client_key)
    stream_url = f"wss://{server.web_address}/v1/models/digits/stream?session=mic"
    with connect(stream_url, ssl=context, proxy=None) as stream:
        stream.send(STEP)
        assert [receive(stream)[1]["position"] for _ in range(2)] == [0, 1]
    files = {"tls_cert": certificates.client_cert, "tls_key": certificates.client_key}
    with gruve.Client(server.address, tls_ca=certificates.ca, **files) as client:
        assert client.attach_session("digits", "mic").position == 1


def test_another_sites_page_is_refused(start_server):
    flags = (
        "--allow-origin",
        "HTTPS://App.example:443/,http://b.example",
        "--allow-origin",
        "http://c.example:81",
    )
    server = start_server(*flags, web=True)
    port = server.web_address.rpartition(":")[2]
    for origin in ("https://evil.example", "null", "http://127.0.0.1:1", "http://app.example"):
        ask(server, UPLOAD, TWO, {"Origin": origin}).check_error(403, "--allow-origin")
        assert status_of_upgrade(server, origin=origin) == 403
    rebound = {"Host": f"evil.example:{port}"}
    for headers in (rebound, rebound | {"Origin": f"http://evil.example:{port}"}):
        ask(server, "/v1/models", headers=headers).check_error(403, "another site's name")
    for host in (server.web_address, f"localhost:{port}", f"[::1]:{port}"):
        own = ask(server, UPLOAD, TWO, {"Host": host, "Origin": f"http://{host}"})
        assert own.status == 200 and "Access-Control-Allow-Origin" not in own.headers
    for origin in ("https://app.example", "http://b.example", "http://c.example:81"):
        headers = {"Origin": origin, "Access-Control-Request-Headers": "authorization"}
        for reply in (
            ask(server, UPLOAD, None, headers, "OPTIONS"),
            ask(server, UPLOAD, TWO, headers),
        ):
            assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == (200, origin)
        assert status_of_upgrade(server, origin=origin) == 101


def test_an_origin_that_is_not_one_stops_the_server():
    command = [BIN / "gruve-server", "--models", DIGITS / "models", "--allow-origin", "*"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 2 and "not an origin" in result.stderr


@pytest.mark.parametrize(
    ("request_bytes", "status", "cause"),
    [
        (b"GET /v2 HTTP/1.1\r\nX: " + b"x" * 40_000 + b"\r\n\r\n", 431, "headers"),
        (
            b"POST /v1/models/digits/infer HTTP/1.1\r\nContent-Length: 300000000\r\n\r\n",
            413,
            "limit",
        ),
        (b"POST /v1/models/digits/infer HTTP/1.1\r\nContent-Encoding: gzip\r\n\r\n", 415, "gzip"),
        (b"GET /v1/models/digits/stream HTTP/1.1\r\n\r\n", 426, "WebSocket"),
        (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 400, "HTTP/1.1"),
        (b"\x16\x03\x01\x02\x00", 400, "no TLS"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_gets_its_status(digits_server, request_bytes, status, cause):
    with raw_socket(digits_server) as connection:
        connection.sendall(request_bytes)
        reply_on(connection).check_error(status, cause)


def test_bodies_may_be_chunked_long_or_pipelined(digits_server):
    expected = ask(digits_server, UPLOAD, TWO).body
    assert ask(digits_server, UPLOAD, iter([TWO[:5], TWO[5:]])).body == expected
    url = f"http://{digits_server.web_address}{UPLOAD}"
    long = curl("-H", "Expect: 100-continue", "--data-binary", "@-", url, stdin=TWO * 10_000)
    assert long.startswith(expected) and long.count(b"\n") == 80_000
    request = f"POST {UPLOAD} HTTP/1.1\r\nContent-Length: {len(TWO)}\r\n\r\n".encode() + TWO
    with raw_socket(digits_server) as connection:
        connection.sendall(request * 3 + b"HEAD / HTTP/1.0\r\n\r\n")
        replies = connection.makefile("rb").read()
    assert replies.count(expected) == 3 and replies.endswith(b"\r\n\r\n")


def test_slow_senders_are_dropped_and_hold_up_nobody(start_server):
    server = start_server("--max-queued-mib", "8", web=True)
    claim = f"POST {UPLOAD} HTTP/1.1\r\nContent-Length: 200000000\r\n\r\n0,".encode()
    with contextlib.ExitStack() as stack:
        slow = [stack.enter_context(raw_socket(server)) for _ in range(20)]
        for index, connection in enumerate(slow):
            connection.sendall(claim if index % 2 else b"GET /v2 HT")
        assert ask(server, UPLOAD, TWO).status == 200
        ask(server, UPLOAD, TWO * 100_000).check_error(413, "queued bytes")
        for connection in slow:
            reply_on(connection).check_error(408, "too slowly")


def test_the_limits_are_shared_with_grpc(start_server):
    server = start_server("--max-streams", "1", web=True)
    with open_stream(server, "digits") as stream, gruve.Client(server.address) as client:
        receive(stream)
        with refused("RESOURCE_EXHAUSTED", "limit of 1 open streams"):
            client.list_models()
        reply = ask(server, "/v2")
        assert (reply.status, reply.json()["reason"]) == (429, "OVERLOADED")
        assert ask(server, "/v2/health/ready").status == 200
    server = start_server("--max-connections", "1", web=True)
    with gruve.Client(server.address) as client:
        client.list_models()
        ask(server, "/v2").check_error(429, "limit of 1 connections")


def test_a_draining_server_is_unready_but_serves(start_server):
    server = start_server("--drain-delay", "60", web=True)
    with raw_socket(server), open_stream(server, "digits") as stream:
        server.signal(signal.SIGTERM)
        server.wait_for_log("shutting down")
        assert ask(server, "/v2/health/ready").status == 503
        stream.send(STEP)
        assert [receive(stream)[1]["position"] for _ in range(2)] == [0, 1]
        assert server.stop() == 0


def test_status_and_metrics_count_every_protocol(start_server, tmp_path):
    server = start_server("--state", tmp_path, web=True, http=True)
    with (
        open_stream(server, "digits", session="mic") as stream,
        gruve.Client(server.address) as client,
    ):
        client.open_session("digits", "other").reset()
        client.open_session("digits").close()
        stream.send(STEP)
        receive(stream), receive(stream)
    ask(server, UPLOAD, b"1")
    for line in (
        'gruve_model_sessions{model="digits"} 2',
        'gruve_rpc_requests_total{service="web",method="Stream",code="OK"} 1',
        'gruve_rpc_requests_total{service="web",method="InferFile",code="INVALID_ARGUMENT"} 1',
    ):
        assert line in metrics_of(server)
    status = json.loads(run_command(server, "status", "--json").stdout)
    assert status["models"] == ask(server, "/v1/status").json()["models"]
    assert [status["models"][0][count] for count in ("sessions", "rows", "errors")] == [2, 1, 1]
    assert re.search(
        r"Store +up;.*\n\n.*\ndigits +1 +2 +1 +1 ", run_command(server, "status").stdout
    )

    def listed(*words):
        return json.loads(run_command(server, *words, "--json").stdout)

    assert listed("models") == ask(server, "/v1/models").json() == [listed("inspect", "digits")]
    assert [(each["id"], each["position"]) for each in listed("sessions")] == [
        ("mic", 1),
        ("other", 0),
    ]
    assert listed("sessions", "show", "digits", "mic")["position"] == 1


def test_a_port_in_use_is_an_error(digits_server):
    command = [BIN / "gruve-server", "--models", DIGITS / "models", "--web-listen"]
    command += [digits_server.web_address, "--listen", f"127.0.0.1:{free_port()}"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1 and "in use" in result.stderr
