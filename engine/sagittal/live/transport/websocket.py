"""The server's side of WebSocket, and the plain HTTP requests that arrive on the same port.

This uses the sans-I/O layer of `websockets`. `websockets.asyncio.server` only takes a listening socket, and a worker
process is given sockets that are already accepted. Both take about the same CPU time per message.
"""

import asyncio
import base64
import json
import logging
import re
from collections.abc import Callable, Sequence
from http import HTTPStatus
from itertools import pairwise

import msgpack
from websockets.datastructures import Headers
from websockets.frames import DATA_OPCODES, CloseCode, Frame, Opcode
from websockets.http11 import Request, Response
from websockets.protocol import State
from websockets.server import ServerProtocol

from ..protocol.address import Address
from ..protocol.auth import Access
from ..protocol.messages import (
    MAX_LIST_LENGTH,
    MAX_MESSAGE_BYTES,
    Message,
    ProtocolError,
    check_message_size,
    make_decode_error,
    validate_message,
)
from .connection import READ_SIZE, Connection

# Up to this size a message gets the `too_large` error; above it the library closes with code 1009 without reading it.
MAX_FRAME_BYTES = 2 * MAX_MESSAGE_BYTES
PING_INTERVAL_S = 20  # proxies close an idle connection
SILENT_LOGGER = logging.Logger("sagittal.websocket", logging.CRITICAL + 1)  # at debug level it would print the token
REQUEST_LINE = re.compile(rb"([A-Z]+) (\S+) HTTP/1\.[01]\r\n")


class WebSocketConnection(Connection):
    """Replies in JSON if the client's first message was text, and otherwise in msgpack.

    `handle_http` returns the response to a request, or None to accept it as a WebSocket handshake.
    """

    def __init__(self, address: Address, access: Access, handle_http: Callable[[Request], Response | None]) -> None:
        super().__init__()
        self._address, self._access, self._handle_http = address, access, handle_http
        self._protocol = ServerProtocol(max_size=MAX_FRAME_BYTES, logger=SILENT_LOGGER)
        self._request_buffer = self._method = b""
        self._fragments = bytearray()
        self._is_text = self._received_data = False
        self._ping_timer: asyncio.TimerHandle | None = None

    def write(self, messages: Sequence[Message]) -> None:
        if self.uses_msgpack:
            self._send_frames(self._protocol.send_binary, [self._pack(message) for message in messages])
        else:
            self._send_frames(self._protocol.send_text, [json.dumps(message).encode() for message in messages])

    def write_packed(self, data: bytes, offsets: Sequence[int], start: int, stop: int) -> None:
        self._send_frames(self._protocol.send_binary, [data[a:b] for a, b in pairwise(offsets[start : stop + 1])])

    async def send(self, messages: Sequence[Message], timeout: float | None = None) -> None:
        if self._protocol.state is not State.OPEN:
            raise ConnectionResetError("the connection is closed")
        await super().send(messages, timeout)

    def connection_lost(self, exc: Exception | None) -> None:
        if self._ping_timer:
            self._ping_timer.cancel()
        super().connection_lost(exc)

    def _send_frames(self, send: Callable[[bytes], None], payloads: list[bytes]) -> None:
        if self._protocol.state is State.OPEN:
            for payload in payloads:
                send(payload)
            self._flush_output()

    def _flush_output(self) -> None:
        chunks = self._protocol.data_to_send()
        if not self._output_ended:
            self._write_bytes(b"".join(chunks))
            if b"" in chunks and not super()._end_output():  # with b"" the library requests a half-close
                self._transport.close()
        if self._protocol.close_expected() or self._output_ended:
            self._end_input()

    def _end_output(self) -> bool:
        if self._protocol.state is State.OPEN:
            self._protocol.send_close(CloseCode.NORMAL_CLOSURE)
            self._flush_output()
        return self._protocol.state is not State.CONNECTING or self._output_ended

    def _parse(self, data: memoryview) -> None:
        self._protocol.receive_data(bytes(data) if self._method else self._normalize_request_line(data))
        try:
            for event in self._protocol.events_received():
                if isinstance(event, Request):
                    self._answer_request(event)
                elif isinstance(event, Frame) and event.opcode in DATA_OPCODES and not self.input_ended:
                    self._add_fragment(event)
        except ProtocolError as error:
            self._end_input(error)
        if self.congested and self._transport.get_write_buffer_size() > 8 * MAX_FRAME_BYTES:
            self._transport.abort()  # the peer sends pings and reads no pongs
        self._flush_output()

    def _normalize_request_line(self, data: memoryview) -> bytes:
        """Buffer the request line and rewrite it as GET and HTTP/1.1, since websockets 15 parses nothing else.

        Load balancers send their health checks as HEAD, OPTIONS or HTTP/1.0.
        """
        self._request_buffer += data
        if b"\n" not in self._request_buffer and len(self._request_buffer) < READ_SIZE:
            return b""
        request, self._request_buffer = self._request_buffer, b""
        match = REQUEST_LINE.match(request)
        self._method = match[1] if match else b"GET"
        return b"GET %s HTTP/1.1\r\n%s" % (match[2], request[match.end() :]) if match else request

    def _answer_request(self, request: Request) -> None:
        if self._protocol.eof_sent:  # invalid frames followed the request, so the library has closed
            return
        response = self._handle_http(request) or self._perform_handshake(request)
        if self._method == b"HEAD":
            response.body = b""
        self._protocol.send_response(response)
        self._schedule_ping()

    def _perform_handshake(self, request: Request) -> Response:
        if self._method != b"GET":
            return self._protocol.reject(HTTPStatus.BAD_REQUEST, "A WebSocket handshake must use GET.\n")
        server_origin = f"{'https' if self._address.encrypted else 'http'}://{''.join(request.headers.get_all('Host'))}"
        if not all(self._access.allows_origin(origin, server_origin) for origin in request.headers.get_all("Origin")):
            self._end_input(ProtocolError("forbidden", "the page's origin may not connect; see --allow-origin"))
            return self._protocol.reject(HTTPStatus.FORBIDDEN, "This origin may not connect; see --allow-origin.\n")
        return self._protocol.accept(request)

    def _schedule_ping(self) -> None:
        def send_ping() -> None:
            self._send_frames(self._protocol.send_ping, [b""])
            self._schedule_ping()

        self._ping_timer = asyncio.get_running_loop().call_later(PING_INTERVAL_S, send_ping)

    def _add_fragment(self, frame: Frame) -> None:
        if frame.opcode is not Opcode.CONT:
            self._is_text = frame.opcode is Opcode.TEXT
        if not self._received_data:
            self._received_data, self.uses_msgpack = True, not self._is_text
        self._fragments += frame.data
        check_message_size(len(self._fragments))
        if frame.fin:
            data, self._fragments = self._fragments, bytearray()
            self._on_message(decode_payload(data, self._is_text))


def decode_payload(data: bytes | bytearray | str, is_text: bool) -> Message:
    """Decode one WebSocket message: JSON with base64 audio if `is_text`, and otherwise msgpack."""
    try:
        decoded = json.loads(data) if is_text else msgpack.unpackb(data, max_array_len=MAX_LIST_LENGTH)
        message = validate_message(decoded)
        if is_text and message["type"] == "audio":
            message["data"] = base64.b64decode(message.get("data", 0), validate=True)
    except (ValueError, TypeError, OverflowError, RecursionError, msgpack.UnpackException) as error:
        raise make_decode_error(error) from error
    return message


def make_response(status: HTTPStatus, body: str | bytes, headers: dict[str, str] | None = None) -> Response:
    """Build an HTTP response that closes the connection. The body is plain text unless `headers` gives a type."""
    data = body.encode() if isinstance(body, str) else body
    defaults = {"Connection": "close", "Content-Length": str(len(data)), "Content-Type": "text/plain; charset=utf-8"}
    return Response(status.value, status.phrase, Headers(defaults | (headers or {})), data)
