"""The client for asyncio."""

import asyncio
import math
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...tracks.track import Track
from ..protocol.address import Address
from ..protocol.messages import Message, ProtocolError, track_of
from .connector import RETRY_INTERVAL_S, Connector, read_until_end
from .session import AsyncSession, Audio, Block


class AsyncClient:
    """Connects to a server from asyncio code. Invalid input raises `SagittalError`, and a refusal `ProtocolError`.

    Args:
        url: An address such as `tcp://HOST:PORT`. By default, the user's own server.
        token: The server's token. By default `SAGITTAL_TOKEN` or, for a loopback address, the one in `token_file()`.
        wait: How many seconds to retry if no server is listening.
        ca_file: A PEM certificate to trust for `tls` and `wss`.
    """

    def __init__(
        self, url: str | None = None, *, token: str | None = None, wait: float = 5.0, ca_file: Path | None = None
    ) -> None:
        self._connector = Connector(Address.parse(url) if url else None, token, wait, ca_file)

    def session(
        self,
        sample_rate: int,
        *,
        encoding: str | None = None,
        audio_channels: int = 1,
        channel: int | None = None,
        lookahead: float | None = None,
        model: str | None = None,
        post: Iterable[str] = (),
        frame_rate: float | None = None,
        extras: Iterable[str] = (),
        sinks: bool = True,
        phones: bool = False,
    ) -> AsyncSession:
        """Create a connection for any number of utterances, to use in `async with`.

        Args:
            sample_rate: The audio's sample rate in Hz.
            encoding: The format of raw PCM given as bytes, such as `s16le` or `mulaw`. Omit it for arrays.
            audio_channels: The number of interleaved audio channels.
            channel: The audio channel to invert, from 1. By default, the one that holds speech.
            lookahead: The maximum lookahead in ms. By default, the server's.
            model: The name of a model that the server offers. By default, its main model.
            post: The names of post stages to add.
            frame_rate: Frames per second; 100 by default.
            extras: The names of optional columns, such as `spectrum`.
            sinks: Whether the frames also go to the server's sinks.
            phones: Whether an utterance's blocks may include `Label`s, each before the audio that it describes.
        """
        start = {
            "type": "start",
            "sample_rate": sample_rate,
            "encoding": encoding,
            "audio_channels": audio_channels,
            "channel": channel,
            "lookahead_ms": lookahead,
            "model": model,
            "post": [post] if isinstance(post, str) else list(post),
            "frame_rate": frame_rate,
            "extras": [*extras, "draining"],
            "sinks": sinks,
            "phones": phones,
        }
        return AsyncSession(self._connector, start)

    async def stream(self, blocks: Audio, sample_rate: int, **options: Any) -> AsyncGenerator[Track, None]:
        """Send `blocks` of audio at `sample_rate`, and yield frames as they arrive. `options` are those of `session`.

        An array is one block, of shape (samples,) or (samples, audio_channels).
        """
        if isinstance(blocks, np.ndarray) and blocks.ndim > 1:
            options.setdefault("audio_channels", blocks.shape[1])
        async with self.session(sample_rate, **options) as session:
            yield track_of(session.hello["channels"], [], session.hello["frame_rate"])
            async with aclosing(session.speak(blocks, "end")) as tracks:
                async for track in tracks:
                    yield track

    async def invert(self, audio: Block, sample_rate: int, **options: Any) -> Track:
        """Return the track of `audio`, an array or bytes. `sample_rate` and `options` are as for `stream`."""
        if not isinstance(audio, bytes | bytearray | memoryview):
            audio = np.atleast_1d(audio)
        return Track.join([track async for track in self.stream(audio, sample_rate, **options)])

    async def subscribe(self, extras: Iterable[str] = (), *, reconnect: bool = False) -> AsyncGenerator[Message, None]:
        """Yield every message about the server's own source, from `hello` to `end`, with the optional `extras`.

        With `reconnect`, yield `{"type": "disconnected"}` when the server stops, and wait for it to return.
        """
        request, connector = {"type": "subscribe", "extras": list(extras)}, self._connector
        while True:
            connection, received = await connector.connect(request)
            try:
                async for messages in read_until_end(connection, received):
                    for message in messages:
                        yield message
            except ProtocolError as error:
                if not reconnect or error.code in ("unauthorized", "no_source", "bad_message"):
                    raise
            finally:
                await connection.close()
            if not reconnect:
                return
            yield {"type": "disconnected"}
            connector = replace(connector, timeout=math.inf)
            await asyncio.sleep(4 * RETRY_INTERVAL_S)

    async def control(self, **changes: Any) -> Message:
        """Apply `changes` to the server's `model`, `source`, `lookahead_ms`, `compare` or `record`. Return `ack`."""
        connection, received = await self._connector.connect({"type": "control", **changes})
        try:
            async with aclosing(read_until_end(connection, received)) as replies:
                reply = (await anext(replies))[0]
        finally:
            await connection.close()
        if reply["type"] != "ack":
            raise ProtocolError("refused", reply.get("message", "the server is stopping"))
        return reply
