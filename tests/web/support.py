"""Plain HTTP, curl and WebSockets, as users have them."""

import contextlib
import http.client
import json
import socket
import subprocess
import urllib.parse
from dataclasses import dataclass

import numpy as np
from websockets.exceptions import ConnectionClosed, InvalidHandshake
from websockets.sync.client import connect

from pysupport.paths import need_program
from pysupport.processes import TIMEOUT_SECONDS, clean_environment, wait_until

FINISH = json.dumps({"finish": True})


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self):
        assert self.headers["Content-Type"] == "application/json"
        return json.loads(self.body)

    def check_error(self, status, cause):
        assert (self.status, cause in self.json()["error"]) == (status, True), self.body


def read_reply(response):
    return Reply(response.status, response.headers, response.read())


def ask(server, path, body=None, headers=None, method=None):
    body = json.dumps(body).encode() if isinstance(body, dict) else body
    connection = http.client.HTTPConnection(server.web_address, timeout=TIMEOUT_SECONDS)
    with contextlib.closing(connection):
        connection.request(method or ("GET" if body is None else "POST"), path, body, headers or {})
        return read_reply(connection.getresponse())


def raw_socket(server):
    host, _, port = server.web_address.rpartition(":")
    return socket.create_connection((host, int(port)), TIMEOUT_SECONDS)


def reply_on(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return read_reply(response)


def curl(*words, stdin=None):
    command = [need_program("curl"), "--silent", "--show-error", "--fail-with-body", *words]
    return subprocess.check_output(command, input=stdin, env=clean_environment())


def post(server, model, file, query=""):
    url = f"http://{server.web_address}/v1/models/{model}/infer{query}"
    return curl("--data-binary", f"@{file}", url)


def infer_body(arrays, nested=False, **parameters):
    names = {"float32": "FP32", "int64": "INT64", "int32": "INT32", "bool": "BOOL"}
    inputs = [
        {
            "name": name,
            "datatype": names[array.dtype.name],
            "shape": array.shape,
            "data": (array if nested else array.ravel()).tolist(),
        }
        for name, array in arrays.items()
    ]
    return {"inputs": inputs, "parameters": parameters}


def outputs_in(reply):
    return {o["name"]: np.array(o["data"]).reshape(o["shape"]) for o in reply["outputs"]}


def stream_url(address, model, **query):
    return f"ws://{address}/v1/models/{model}/stream?{urllib.parse.urlencode(query)}"


def open_stream(server, model, options=None, **query):
    url = stream_url(server.web_address, model, **query)
    return connect(url, **{"proxy": None, "max_size": None, "max_queue": None} | (options or {}))


def receive(stream):
    """Returns the audio of the next answer, and its JSON."""
    first = stream.recv(TIMEOUT_SECONDS)
    if isinstance(first, str):
        return b"", json.loads(first)
    return first, json.loads(stream.recv(TIMEOUT_SECONDS))


def receive_all(stream):
    """Returns all the audio and all the JSON, up to the server's close."""
    audio, messages = b"", []
    with contextlib.suppress(ConnectionClosed):
        while True:
            samples, message = receive(stream)
            audio += samples
            messages.append(message)
    return audio, messages


class ResumingStream:
    """Sends packets of 16-bit audio without waiting, and reconnects as the manual says."""

    def __init__(self, addresses, model, session):
        self._addresses, self._model, self._session = addresses, model, session
        self._stream = None
        self._connection = contextlib.ExitStack()
        self._kept, self._kept_from = b"", 0
        self.position = 0
        self.audio = b""
        self.connections = 0

    def _connect(self):
        self.connections += 1
        address = self._addresses[self.connections % len(self._addresses)]
        url = stream_url(address, self._model, session=self._session, position=self.position)
        opening = connect(url, proxy=None, open_timeout=1, close_timeout=0, max_queue=None)
        self._stream = self._connection.enter_context(opening)
        start = self._receive_text(self._stream.recv(1))["position"]
        assert start >= self._kept_from
        self._stream.send(self._kept[2 * (start - self._kept_from) :])

    def _receive_text(self, text):
        message = json.loads(text)
        if "error" in message:
            with contextlib.suppress(ConnectionClosed):
                self._stream.recv(1)
            assert self._stream.protocol.close_rcvd is None or self._stream.close_code == 1013, text
            raise ConnectionError(text)
        return message

    def _attempt(self, packets, end):
        try:
            if self._stream is None:
                packets.clear()  # They are sent with the rest of what is kept.
                self._connect()
            while packets:
                self._stream.send(packets.pop(0))
            while self.position < end:
                message = self._stream.recv(1)
                samples = message if isinstance(message, bytes) else b""
                answer = self._receive_text(self._stream.recv(1) if samples else message)
                self.audio += samples
                done = min(self.position, answer.get("durable_position", self.position))
                self.position = answer["position"]
                if done > self._kept_from:
                    self._kept, self._kept_from = self._kept[2 * (done - self._kept_from) :], done
        except (OSError, ConnectionClosed, InvalidHandshake):
            self.close()
        return self.position >= end

    def send(self, packets):
        """Returns once all of them are answered."""
        packets = list(packets)
        self._kept += b"".join(packets)
        end = self._kept_from + len(self._kept) // 2
        wait_until(lambda: self._attempt(packets, end), f"position {end} of {self._session}")

    def close(self):
        self._stream = None
        self._connection.close()
