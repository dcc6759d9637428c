"""A client's connection over `websockets.asyncio`."""

import asyncio
import ssl
from collections.abc import Sequence
from contextlib import suppress
from typing import Self

import msgpack
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidHandshake

from ..protocol.address import Address
from ..protocol.messages import Message, ProtocolError
from ..transport.websocket import MAX_FRAME_BYTES, SILENT_LOGGER, decode_payload

MAX_QUEUED_MESSAGES = 512


class WebSocketClient:
    """The part of `Connection`'s interface that clients use: a `write` that does not wait, and a batched `receive`."""

    def __init__(self, websocket: ClientConnection) -> None:
        self.input_ended = False
        self._websocket = websocket
        self._inbox: asyncio.Queue[bytes | str | None] = asyncio.Queue(MAX_QUEUED_MESSAGES)
        self._outbox: asyncio.Queue[bytes] = asyncio.Queue()
        self._tasks = [asyncio.create_task(self._read_messages()), asyncio.create_task(self._write_messages())]

    @classmethod
    async def open(cls, address: Address, ssl_context: ssl.SSLContext | None) -> Self:
        try:
            websocket = await connect(
                str(address),
                ssl=ssl_context,
                proxy=None,
                compression=None,
                ping_interval=None,  # the server pings
                max_size=MAX_FRAME_BYTES,
                logger=SILENT_LOGGER,
            )
        except InvalidHandshake as error:
            raise ProtocolError("handshake", f"{address}: no WebSocket server answers there ({error})") from error
        return cls(websocket)

    async def receive(self) -> list[Message]:
        if self.input_ended and self._inbox.empty():
            return []
        payloads = [await self._inbox.get()]
        payloads += [self._inbox.get_nowait() for _ in range(self._inbox.qsize())]
        return [decode_payload(payload, isinstance(payload, str)) for payload in payloads if payload is not None]

    def write(self, messages: Sequence[Message]) -> None:
        for message in messages:
            self._outbox.put_nowait(msgpack.packb(message))

    async def send(self, messages: Sequence[Message]) -> None:
        if self.input_ended:
            raise ConnectionResetError("the connection is closed")
        self.write(messages)
        await self._outbox.join()

    async def close(self) -> None:
        self.input_ended = True
        for task in self._tasks:
            task.cancel()
        self._websocket.transport.abort()  # the protocol's own `end` has replaced the closing handshake
        await self._websocket.wait_closed()

    async def _read_messages(self) -> None:
        with suppress(ConnectionClosed):
            async for payload in self._websocket:
                await self._inbox.put(payload)
        self.input_ended = True
        await self._inbox.put(None)

    async def _write_messages(self) -> None:
        while True:
            payload = await self._outbox.get()
            with suppress(ConnectionClosed):  # `receive` reports it
                await self._websocket.send(payload)
            self._outbox.task_done()
