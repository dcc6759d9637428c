"""The blocking client, which runs the asyncio client on a background thread."""

import asyncio
import sys
import threading
from collections.abc import AsyncGenerator, Awaitable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Self, TypeVar

from ...tracks.track import Track
from ..protocol.messages import Message
from .async_client import AsyncClient
from .session import AsyncSession, Block

T = TypeVar("T")


class Session:
    """Wraps the `AsyncSession` `session` for blocking code. Get one from `Client.session`, and use it in `with`."""

    def __init__(self, session: AsyncSession) -> None:
        self._session = session

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._loop = stack.enter_context(_start_background_loop())
            _run_on_loop(self._session.__aenter__(), self._loop)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with self._stack:
            _run_on_loop(self._session.__aexit__(), self._loop)

    @property
    def hello(self) -> Message:
        """What the server granted: `model`, `post`, `frame_rate`, `lookahead_ms`, `channels` and more."""
        return self._session.hello

    def utterance(self, audio: Block | Iterable[Block]) -> Iterator[Track]:
        """Send `audio`, one block or many, as one utterance, and yield its frames as they arrive, from time 0."""
        return _iterate_on_loop(self._session.utterance(audio), self._loop)

    def cancel(self) -> None:
        """Discard pending audio and frames in the client, the server and its sinks. Any thread may call it."""
        _run_on_loop(self._session.cancel(), self._loop)


class Client:
    """`AsyncClient` for blocking code. Each call runs on its own thread, so it also works in notebooks.

    Args:
        url: An address such as `tcp://HOST:PORT`. By default, the user's own server.
        options: `token`, `wait` and `ca_file`, as for `AsyncClient`.
    """

    def __init__(self, url: str | None = None, **options: Any) -> None:
        self._client = AsyncClient(url, **options)

    def session(self, sample_rate: int, **options: Any) -> Session:
        """Create a connection to use in `with`. `sample_rate` and `options` are those of `AsyncClient.session`."""
        return Session(self._client.session(sample_rate, **options))

    def stream(self, blocks: Block | Iterable[Block], sample_rate: int, **options: Any) -> Iterator[Track]:
        """Send `blocks` of audio at `sample_rate`, and yield frames as they arrive. `options` are those of `session`.

        An array is one block, of shape (samples,) or (samples, audio_channels).
        """
        with _start_background_loop() as loop:
            yield from _iterate_on_loop(self._client.stream(blocks, sample_rate, **options), loop)

    def invert(self, audio: Block, sample_rate: int, **options: Any) -> Track:
        """Return the track of `audio`, an array or bytes. `sample_rate` and `options` are as for `stream`."""
        with _start_background_loop() as loop:
            return _run_on_loop(self._client.invert(audio, sample_rate, **options), loop)

    def subscribe(self, extras: Iterable[str] = (), *, reconnect: bool = False) -> Iterator[Message]:
        """Yield every message about the server's own source. `extras` and `reconnect` are as for `AsyncClient`."""
        with _start_background_loop() as loop:
            yield from _iterate_on_loop(self._client.subscribe(extras, reconnect=reconnect), loop)

    def control(self, **changes: Any) -> Message:
        """Apply `changes` to the server's `model`, `source`, `lookahead_ms`, `compare` or `record`. Return `ack`."""
        with _start_background_loop() as loop:
            return _run_on_loop(self._client.control(**changes), loop)


@contextmanager
def _start_background_loop() -> Iterator[asyncio.AbstractEventLoop]:
    loop, stop_event = asyncio.new_event_loop(), asyncio.Event()

    def run_loop() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:  # its exit cancels the remaining tasks
            runner.run(stop_event.wait())

    thread = threading.Thread(target=run_loop, name="sagittal-client", daemon=True)
    thread.start()
    try:
        yield loop
    finally:
        if not sys.is_finalizing():
            loop.call_soon_threadsafe(stop_event.set)
            thread.join(1)


def _run_on_loop(awaitable: Awaitable[T], loop: asyncio.AbstractEventLoop) -> T:
    async def await_result() -> T:
        return await awaitable

    return asyncio.run_coroutine_threadsafe(await_result(), loop).result()


def _iterate_on_loop(items: AsyncGenerator[T, None], loop: asyncio.AbstractEventLoop) -> Iterator[T]:
    try:
        while (item := _run_on_loop(anext(items, None), loop)) is not None:
            yield item
    finally:
        if not sys.is_finalizing() and loop.is_running() and not items.ag_running:  # type: ignore[attr-defined]
            _run_on_loop(items.aclose(), loop)
