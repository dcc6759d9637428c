"""A client's stream of its own audio: consecutive utterances on one connection."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ...audio.framing import as_floats
from ...audio.pcm import ENCODINGS
from ...core.errors import SagittalError
from ...tracks.labels import Label
from ...tracks.track import Track
from ..protocol.messages import Message, ProtocolError, track_of
from .connector import ClientTransport, Connector, read_until_end

AUDIO_MESSAGE_BYTES = 1 << 17
MAX_QUEUED_TRACKS = 16
CLOSE_TIMEOUT_S = 2.0

Block = ArrayLike | bytes | bytearray | memoryview | Label
Audio = Block | Iterable[Block] | AsyncIterable[Block]
"""One block or an iterable of blocks. A block is an array of samples, raw PCM as bytes, or a timed phone."""


@dataclass(eq=False)
class _PendingUtterance:
    results: asyncio.Queue[Track | Exception | None] = field(default_factory=lambda: asyncio.Queue(MAX_QUEUED_TRACKS))
    """Tracks, followed by None or an exception."""
    send_task: asyncio.Task[None] | None = None
    fully_sent: bool = False
    discarded: bool = False
    sent_bytes: int = 0

    def discard(self, error: Exception | None = None) -> None:
        """Stop sending, and replace the unread and future results with `error`."""
        if self.discarded:
            return
        self.discarded = True
        if self.send_task and self.send_task is not asyncio.current_task():
            self.send_task.cancel()
        while not self.results.empty():
            self.results.get_nowait()
        self.results.put_nowait(error)

    async def put(self, result: Track | Exception | None) -> None:
        if not self.discarded:
            await self.results.put(result)


class AsyncSession:
    """Any number of utterances over one connection. Get one from `AsyncClient.session`, and use it in `async with`.

    If the server drains or disconnects between two utterances, the next one reconnects with `connector` and sends the
    `start` message again.
    """

    def __init__(self, connector: Connector, start: Message) -> None:
        self.hello: Message = {}
        """What the server granted: `model`, `post`, `frame_rate`, `lookahead_ms`, `channels` and more."""
        self._connector, self._accepts_bytes = connector, start["encoding"] is not None
        self._start: Message = start | {"encoding": start["encoding"] or "f32le"}
        self._connection: ClientTransport | None = None
        self._read_task: asyncio.Task[None] | None = None
        self._pending: deque[_PendingUtterance] = deque()  # one for each expected `flushed`
        self._current: _PendingUtterance | None = None
        self._server_draining = False

    async def __aenter__(self) -> Self:
        await self._ensure_connection()
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._pending:
            self._cancel_utterance()
        await self._disconnect()

    def utterance(self, audio: Audio) -> AsyncGenerator[Track, None]:
        """Send one utterance and yield its frames as they arrive, from time 0.

        `audio` is one block, or an iterable of blocks that may be asynchronous. Leaving the loop early cancels the
        utterance, and so does starting another.
        """
        return self.speak(audio, "flush")

    async def cancel(self) -> None:
        """Discard pending audio and frames in the client, the server and its sinks. The utterance's loop ends."""
        self._cancel_utterance()

    async def speak(self, audio: Audio, ending: str) -> AsyncGenerator[Track, None]:
        """Like `utterance`, with `ending` as the message after `audio`: "flush", or "end" to close the stream."""
        if self._pending:
            self._cancel_utterance()
        connection = await self._ensure_connection()
        self._current = utterance = _PendingUtterance()
        self._pending.append(utterance)
        utterance.send_task = asyncio.create_task(self._send_audio(connection, utterance, audio, ending))
        frame_count, completed = 0, False
        try:
            while (result := await utterance.results.get()) is not None:
                if isinstance(result, Exception):
                    raise result
                if utterance.discarded:
                    break
                frame_count += len(result)
                yield result
            completed = True
        finally:
            if not completed and self._current is utterance:
                self._cancel_utterance()
        byte_rate = ENCODINGS[self._start["encoding"]] * self._start["audio_channels"] * self._start["sample_rate"]
        expected_count = int(utterance.sent_bytes / byte_rate * self.hello["frame_rate"]) - 1
        if not utterance.discarded and (not utterance.fully_sent or frame_count < expected_count):
            raise ProtocolError("disconnected", "the server stopped before it had inverted all the audio")

    def _cancel_utterance(self) -> None:
        current, self._current = self._current, None
        if self._connection and not self._connection.input_ended and not self._drained:
            # `cancel` either ends an utterance that is still being sent, or gets a `flushed` of its own.
            if current is None or current.fully_sent or current not in self._pending:
                self._pending.append(_PendingUtterance(discarded=True))
            self._connection.write([{"type": "cancel"}])
        if current:
            current.discard()

    @property
    def _drained(self) -> bool:
        return self._server_draining and not self._pending

    async def _ensure_connection(self) -> ClientTransport:
        if self._connection and self._read_task and not self._read_task.done() and not self._server_draining:
            return self._connection
        await self._disconnect()
        connection, received = await self._connector.connect(self._start)
        replies = read_until_end(connection, received)
        try:
            self.hello, *following = await anext(replies)
            if self.hello["type"] != "hello":
                raise ProtocolError("disconnected", "the server is stopping")
        except BaseException:
            await connection.close()
            raise
        self._connection, self._server_draining, self._pending = connection, False, deque()
        self._read_task = asyncio.create_task(self._read_replies(connection, following, replies))
        return connection

    async def _disconnect(self) -> None:
        if self._connection and self._read_task:
            connection, read_task, self._connection = self._connection, self._read_task, None
            try:
                if not read_task.done():
                    connection.write([{"type": "end"}])
                    await asyncio.wait([read_task], timeout=CLOSE_TIMEOUT_S)
            finally:
                read_task.cancel()
                await connection.close()

    async def _read_replies(
        self, connection: ClientTransport, received: list[Message], replies: AsyncIterator[list[Message]]
    ) -> None:
        failure = None
        try:
            await self._dispatch_messages(connection, received)
            async for messages in replies:
                await self._dispatch_messages(connection, messages)
        except Exception as error:
            failure = error
        while self._pending:
            utterance = self._pending.popleft()
            if utterance.send_task:
                utterance.send_task.cancel()
            await utterance.put(failure)
        await connection.close()

    async def _dispatch_messages(self, connection: ClientTransport, messages: list[Message]) -> None:
        for message_type, group in groupby(messages, lambda message: message["type"]):
            if message_type == "frame" and self._pending:
                await self._pending[0].put(track_of(self.hello["channels"], list(group), self.hello["frame_rate"]))
            elif message_type == "flushed":
                for _ in group:
                    await self._pending.popleft().put(None)
            elif message_type == "draining":
                self._server_draining = True
            if message_type in ("flushed", "draining") and self._drained:
                connection.write([{"type": "end"}])

    async def _send_audio(
        self, connection: ClientTransport, utterance: _PendingUtterance, audio: Audio, ending: str
    ) -> None:
        try:
            async for block in _iterate_blocks(audio):
                if isinstance(block, Label):
                    phones = [[float(block.start), float(block.end), str(block.phone)]]
                    with suppress(ConnectionResetError):
                        await connection.send([{"type": "audio", "data": b"", "phones": phones}])
                    continue
                for data in self._encode_block(block):
                    with suppress(ConnectionResetError):  # `_read_replies` reports the cause
                        await connection.send([{"type": "audio", "data": data}])
                    utterance.sent_bytes += len(data)
                    await asyncio.sleep(0)  # lets `_read_replies` run
            connection.write([{"type": ending}])
            utterance.fully_sent = True
        except Exception as error:
            utterance.discard(error)

    def _encode_block(self, block: Block) -> Iterator[bytes]:
        audio_channels, encoding = self._start["audio_channels"], self._start["encoding"]
        if isinstance(block, bytes | bytearray | memoryview):
            if not self._accepts_bytes:
                raise SagittalError(f"raw PCM needs its `encoding`, which is one of {', '.join(ENCODINGS)}")
            data = bytes(block)
            yield from (data[start : start + AUDIO_MESSAGE_BYTES] for start in range(0, len(data), AUDIO_MESSAGE_BYTES))
            return
        if encoding != "f32le":
            raise SagittalError(f"with encoding={encoding!r}, give bytes; for arrays, omit `encoding`")
        samples, step = np.atleast_1d(block), max(AUDIO_MESSAGE_BYTES // (4 * audio_channels), 1)
        for start in range(0, len(samples), step):
            yield as_floats(samples[start : start + step], audio_channels).astype("<f4").tobytes()


async def _iterate_blocks(audio: Audio) -> AsyncIterator[Block]:
    if isinstance(audio, AsyncIterable):
        async for block in audio:
            yield block
    elif isinstance(audio, np.ndarray | bytes | bytearray | memoryview) or not isinstance(audio, Iterable):
        yield audio
    elif isinstance(audio, list | tuple):
        for item in audio:
            yield item
    else:
        blocks: Iterator[Any] = iter(audio)
        while (item := await asyncio.to_thread(next, blocks, None)) is not None:  # it may block, as a microphone does
            yield item
