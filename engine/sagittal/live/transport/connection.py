"""A socket as a sequence of messages. The server and the clients use the same class."""

import asyncio
import socket
import ssl
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import cast

import msgpack

from ..protocol.messages import (
    MAX_LIST_LENGTH,
    MAX_MESSAGE_BYTES,
    STALL_TIMEOUT_S,
    Message,
    ProtocolError,
    check_message_size,
    make_decode_error,
    validate_message,
)

READ_SIZE = 1 << 16  # parsed in one call, so it bounds how long one client can block the event loop


class _ReadBuffer(threading.local):
    """Data is parsed as soon as it is read, so all connections of a thread share one buffer."""

    def __init__(self) -> None:
        self.view = memoryview(bytearray(READ_SIZE))


_READ_BUFFER = _ReadBuffer()


class Connection(asyncio.BufferedProtocol):
    """Carries concatenated msgpack maps.

    Messages are queued for `receive` until `set_handlers` passes them to a callback, which avoids a task switch each.
    """

    uses_msgpack = True

    def __init__(self) -> None:
        self.peer = "a local program"
        self.opened = False
        self.congested = False
        """Whether the write buffer is above its high-water mark."""
        self.on_backpressure_released: Callable[[], None] = lambda: None
        self.input_error: ProtocolError | None = None
        """Why the input ended; None after a clean end of file."""
        self.input_ended = self.has_partial_message = False
        self._set_external_reading: Callable[[bool], None] | None = None
        self._inbox: list[Message] = []
        self._on_message: Callable[[Message], None] = self._inbox.append
        self._on_input_end: Callable[[], None] | None = None
        self._state_changed = asyncio.Event()
        self._buffer = _READ_BUFFER.view
        self._pack = msgpack.Packer(buf_size=1024).pack
        self._unpacker = msgpack.Unpacker(
            read_size=4096,
            max_buffer_size=2 * MAX_MESSAGE_BYTES,
            max_array_len=MAX_LIST_LENGTH,
            max_map_len=MAX_LIST_LENGTH,
        )
        self._fed_bytes = self._parsed_bytes = self._inbox_bytes = 0
        self._stall_timer: asyncio.TimerHandle | None = None
        self._reading_paused = self._peer_closed = self._lost = self._output_ended = False

    async def attach_socket(self, accepted: socket.socket, ssl_context: ssl.SSLContext | None) -> None:
        """Take ownership of a socket that a listener has accepted."""
        if accepted.family in (socket.AF_INET, socket.AF_INET6):
            accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            accepted.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)  # detects a peer that never closes
            self.peer = "{}:{}".format(*accepted.getpeername())
        await asyncio.get_running_loop().connect_accepted_socket(lambda: self, accepted, ssl=ssl_context)

    async def receive(self) -> list[Message]:
        """Wait for at least one message and return all that are queued, or [] once the peer has closed."""
        await self._wait_until(lambda: self._inbox or self.input_ended)
        if not self._inbox and self.input_error:
            raise self.input_error
        return self._drain_inbox()

    def set_handlers(
        self, on_message: Callable[[Message], None], on_input_end: Callable[[], None], received: list[Message]
    ) -> None:
        """Call `on_message` for `received` and each later message, until it raises `ProtocolError` or input ends."""
        self._on_message = on_message
        try:
            for message in received + self._drain_inbox():
                on_message(message)
        except ProtocolError as error:
            self.input_error, self.input_ended = error, True
        self._on_input_end = on_input_end
        if self.input_ended:
            on_input_end()

    def set_reading_paused(self, paused: bool) -> None:
        """Pause or resume reading. A pause applies backpressure to the peer."""
        if paused != self._reading_paused and not self.closed:
            self._reading_paused = paused
            self._set_reading(not paused)
            self._reset_stall_timer()

    @property
    def plain_descriptor(self) -> int | None:
        """The socket's file descriptor, if its input is open and has no TLS or WebSocket framing."""
        framed = type(self) is not Connection or self._transport.get_extra_info("sslcontext")
        if framed or self.input_ended or self.closed:
            return None
        return int(self._transport.get_extra_info("socket").fileno())

    def set_external_reader(self, set_reading: Callable[[bool], None] | None) -> None:
        """Let another object read the socket and call `feed`; `set_reading` starts and stops it. None undoes this."""
        self._set_reading(False)
        self._set_external_reading = set_reading
        if not self._reading_paused and not self.closed:
            self._set_reading(True)

    def feed(self, data: memoryview) -> None:
        try:
            self._parse(data)
        except ProtocolError as error:
            self._end_input(error)

    def write(self, messages: Sequence[Message]) -> None:
        """Send without waiting. The caller must check `congested`."""
        self._write_bytes(b"".join(map(self._pack, messages)))

    def write_packed(self, data: bytes, offsets: Sequence[int], start: int, stop: int) -> None:
        """Send messages `start` to `stop` of the msgpack `data`, in which message i begins at `offsets[i]`."""
        self._write_bytes(data[offsets[start] : offsets[stop]])

    async def send(self, messages: Sequence[Message], timeout: float | None = None) -> None:
        """Write, then wait while `congested`. Raise `TimeoutError` after `timeout` seconds."""
        if self.closed or self._output_ended:
            raise ConnectionResetError("the connection is closed")
        self.write(messages)
        if self.congested:
            async with asyncio.timeout(timeout):
                await self._wait_until(lambda: not self.congested or self._lost)

    @property
    def closed(self) -> bool:
        return self._transport.is_closing()

    async def close(self, final_messages: Sequence[Message] = (), linger_s: float = 0) -> None:
        """Send `final_messages` and close. Input is discarded for up to `linger_s`, since a reset would lose them."""
        try:
            self._end_input()
            self.set_reading_paused(False)
            if not self.closed:
                with suppress(OSError):
                    self.write(final_messages)
                    awaits_peer = self._end_output()
                    async with asyncio.timeout(linger_s):
                        await self._wait_until(lambda: self._peer_closed or not awaits_peer)
                        self._transport.close()
                        await self._wait_until(lambda: self._lost)
        finally:
            self.abort()

    def abort(self) -> None:
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.opened = True

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        self.feed(self._buffer[:nbytes])
        if self._inbox:
            self._state_changed.set()
            self._inbox_bytes += nbytes
            if self._inbox_bytes > 2 * READ_SIZE and not self.input_ended:
                self.set_reading_paused(True)

    def eof_received(self) -> bool:
        """Keep the output open: the peer may have half-closed."""
        self._peer_closed = True
        truncated = ProtocolError("bad_message", "the connection ended in the middle of a message")
        self._end_input(truncated if self.has_partial_message else None)
        return self._transport.can_write_eof()

    def connection_lost(self, exc: Exception | None) -> None:
        self._peer_closed = self._lost = True
        self._end_input()
        self.on_backpressure_released()

    def pause_writing(self) -> None:
        self.congested = True

    def resume_writing(self) -> None:
        self.congested = False
        self._state_changed.set()
        self.on_backpressure_released()

    def _parse(self, data: memoryview) -> None:
        if self.input_ended:
            return
        unpacker = self._unpacker
        self._fed_bytes += len(data)
        try:
            unpacker.feed(data)
            while self._parsed_bytes < self._fed_bytes:
                message, start = unpacker.unpack(), self._parsed_bytes
                self._parsed_bytes = unpacker.tell()
                check_message_size(self._parsed_bytes - start)
                self._on_message(validate_message(message))
        except msgpack.OutOfData:
            check_message_size(self._fed_bytes - self._parsed_bytes)
        except (ValueError, TypeError, OverflowError, msgpack.UnpackException) as error:
            raise make_decode_error(error) from error
        self.has_partial_message = self._fed_bytes > self._parsed_bytes
        if self._stall_timer or self.has_partial_message:
            self._reset_stall_timer()

    def _set_reading(self, enabled: bool) -> None:
        if self._set_external_reading:
            self._set_external_reading(enabled)
        elif enabled:
            self._transport.resume_reading()
        else:
            self._transport.pause_reading()

    def _reset_stall_timer(self) -> None:
        if self._stall_timer:
            self._stall_timer.cancel()
            self._stall_timer = None
        if self.has_partial_message and not self._reading_paused and not self.input_ended:
            error = ProtocolError("timeout", f"the rest of a message did not arrive within {STALL_TIMEOUT_S:g} s")
            self._stall_timer = asyncio.get_running_loop().call_later(STALL_TIMEOUT_S, self._end_input, error)

    def _end_input(self, error: ProtocolError | None = None) -> None:
        self._state_changed.set()
        if not self.input_ended:
            self.input_ended, self.input_error = True, error
            if self._set_external_reading:
                self.set_external_reader(None)
            self._reset_stall_timer()
            if self._on_input_end:
                self._on_input_end()

    def _end_output(self) -> bool:
        """Half-close the socket, and return whether to wait for the peer to close."""
        self._output_ended = True
        if self._transport.can_write_eof():
            with suppress(OSError):  # the peer has already closed
                self._transport.write_eof()
        return self._transport.can_write_eof()

    def _write_bytes(self, data: bytes) -> None:
        if not self._output_ended and not self._transport.is_closing():
            self._transport.write(data)

    def _drain_inbox(self) -> list[Message]:
        messages = self._inbox.copy()
        self._inbox.clear()
        self._inbox_bytes = 0
        self.set_reading_paused(False)
        return messages

    async def _wait_until(self, condition: Callable[[], object]) -> None:
        while not condition():
            self._state_changed.clear()
            await self._state_changed.wait()
