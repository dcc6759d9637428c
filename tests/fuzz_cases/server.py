"""HTTP requests and protocol sessions, sent to a server in this process."""

import asyncio
import concurrent.futures
import logging
import math
import os
import socket
import sys
import threading
from contextlib import suppress
from functools import partial
from io import BytesIO
from itertools import takewhile

import msgpack
from support import RawClient

import sagittal
from sagittal.live import Access, Limits, Server

START_TIMEOUT_S = 60


def start_server(address):
    """Start a server on `address` and return its URL. Logged errors go to standard output, which fails the test."""
    listening = concurrent.futures.Future()
    server = Server(sagittal.load(), listen=[address], limits=Limits(load=math.inf), access=Access("secret"))
    threading.Thread(target=asyncio.run, args=[server.run(listening.set_result)], daemon=True).start()
    logging.basicConfig(stream=sys.stdout, level=logging.ERROR)
    return str(listening.result(START_TIMEOUT_S)[0])


def generate_web_cases(directory):
    """Requests for the page, for health and for metrics, and a WebSocket conversation in JSON."""
    url = start_server("ws://127.0.0.1:0")

    def send_request(path):
        with RawClient(url, path.read_bytes()).socket as connection, suppress(ConnectionResetError):
            connection.shutdown(socket.SHUT_WR)
            response = b"".join(iter(partial(connection.recv, 1 << 16), b""))
            assert not response.startswith(b"HTTP/1.1 500") and b'"code": "internal"' not in response, response
            if response.startswith((b"HTTP/1.1 200", b"HTTP/1.1 101")) and b'"type": "error"' not in response:
                return
        raise sagittal.SagittalError("refused")

    def request(path, *headers):
        return "\r\n".join([f"GET {path} HTTP/1.1", "Host: localhost", *headers, "", ""]).encode()

    upgrade = ["Upgrade: websocket", "Connection: Upgrade", "Sec-WebSocket-Version: 13", "Origin: http://localhost"]
    texts = [
        b'{"type": "start", "token": "secret", "sample_rate": 8000, "frame_rate":30, "post":["tract"], "phones":true}',
        b'{"type": "audio", "data": "AAABAAIAAwAEAAUA"}',
        b'{"type": "audio", "data": "", "phones": [[0, 0.1, "M"]]}',
        *(b'{"type": "%s"}' % kind for kind in (b"flush", b"cancel", b"end")),
    ]
    frames = b"".join(bytes([0x81, 0x80 | len(text), 0, 0, 0, 0]) + text for text in texts)  # masked with zeros
    for name, content in {
        "metrics": request("/metrics", "Authorization: Bearer secret"),
        "page": request("/sagittal.js?v=1", "Origin: http://localhost"),
        "websocket": request("/", *upgrade, "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==") + frames,
    }.items():
        (directory / name).write_bytes(content)
        yield directory / name, send_request


def generate_protocol_cases(directory):
    """Whole sessions with a real server, which must acknowledge each flush and never report an internal error."""
    os.chdir(directory)  # a Unix socket's path must be short
    url = start_server("unix://socket")

    def run_session(path):
        client = RawClient(url, path.read_bytes())
        with client.socket:
            client.socket.shutdown(socket.SHUT_WR)
            responses = list(client)
        if responses and responses[-1]["type"] == "error":
            assert responses[-1]["code"] not in ("internal", "stage_failed"), responses[-1]
            raise sagittal.SagittalError(responses[-1]["message"])
        sent = takewhile(lambda kind: kind != "end", (m["type"] for m in msgpack.Unpacker(BytesIO(path.read_bytes()))))
        assert sum(a["type"] == "flushed" for a in responses) == sum(kind in ("flush", "cancel") for kind in sent)

    start = {"type": "start", "sample_rate": 8000, "encoding": "mulaw", "audio_channels": 2, "channel": 1}
    choices = {"model": "default", "post": ["tract"], "frame_rate": 29.97, "lookahead_ms": 25.0, "sinks": False}
    audio = {"type": "audio", "data": bytes(range(200))}
    phones = [[0, 0.01, "M"], [0.01, 0.02, "ɑ"], [0.02, 0.5, "sil"]]
    sessions = {
        "phones": [
            {"type": "start", "sample_rate": 4000, "phones": True, "post": ["visemes", "blendshapes"]},
            {"type": "audio", "data": b"", "phones": phones[:1]},
            *(m for kind in ("flush", "cancel", "end") for m in (audio | {"phones": phones}, {"type": kind})),
        ],
        "choices": [start | choices | {"extras": ["spectrum", "draining"]}, audio, {"type": "end"}],
        "utterances": [
            {"type": "control", "compare": None},
            {"type": "start", "sample_rate": 4000, "encoding": "f32le"},
            *(message for kind in ("flush", "cancel", "flush", "end") for message in (audio, {"type": kind})),
        ],
    }
    for name, messages in sessions.items():
        (path := directory / f"{name}.msgpack").write_bytes(b"".join(map(msgpack.packb, messages)))
        yield path, run_session
