"""The server's life cycle: listen, warm up, serve, drain and stop."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from typing import Protocol

from ...core.errors import SagittalError
from ...inference.lookahead import LookaheadLimit
from ...inference.model import Model
from ...plugin.endpoints import Sink, Source
from ..broadcast.broadcast import Broadcast
from ..broadcast.sink_worker import ClientSinks, SinkWorker
from ..config import Limits, ServerConfig
from ..metrics import ServerMetrics
from ..protocol.address import Address
from ..protocol.auth import Access
from ..transport.listener import ListenConfig, Listeners, OnConnection
from .connection_handler import ConnectionHandler, to_protocol_error

log = logging.getLogger("sagittal")
STATUS_INTERVAL_S = 0.5
DRAIN_POLL_INTERVAL_S = 0.02


class Acceptor(Protocol):
    """The source of accepted sockets: the listeners or, in a worker, the parent process."""

    addresses: list[Address]

    def refuse_streams(self) -> None: ...

    def close(self) -> None: ...


class Server:
    """Serves a model to other programs over the protocol. `await server.run()` returns when it has stopped.

    Args:
        model: The model for `source`, and for clients that send audio without naming one.
        source: Audio whose frames clients may subscribe to. Its end stops the server.
        listen: Addresses such as `tcp://HOST:PORT`. By default, one that only the same user can connect to.
        sinks: Receive the frames of `source` or, without one, those of the clients.
        posts: The names of post stages to add to every model.
        lookahead: The default maximum lookahead in ms, `"all"`, or None for the model's own.
        longest_lookahead_ms: The largest lookahead that a client may request.
        loop: Whether to repeat `source` at its end.
        access: The token, the allowed origins and the TLS certificate.
        channel: The audio channel of `source` to invert, from 1. By default, the one that holds speech.
        other_models: Further models that clients may request by name.
        limits: The limits on connections, load and draining.
    """

    def __init__(
        self,
        model: Model,
        source: Source | None = None,
        *,
        listen: Sequence[str] = (),
        sinks: Sequence[Sink] = (),
        posts: Sequence[str] = (),
        lookahead: LookaheadLimit = None,
        longest_lookahead_ms: float = 1000,
        loop: bool = False,
        access: Access | None = None,
        channel: int | None = None,
        other_models: Sequence[Model] = (),
        limits: Limits | None = None,
    ) -> None:
        if source is None and (urls := [sink.url for sink in sinks if not sink.animates]):
            raise SagittalError(f"{urls[0]} takes the frames of the server's own source; give a source, such as mic")
        if source is None and channel is not None:
            raise SagittalError(f"channel={channel} needs the server's own source; clients choose theirs in `start`")
        self.listening, self.limits = ListenConfig(listen, access or Access()), limits or Limits()
        if all(address.reports_only for address in self.listening.addresses):
            raise SagittalError("http:// has only health and metrics; listen on another address too, such as tcp://")
        posts = (*posts, *(post for sink in sinks for post in sink.posts))
        self.config = ServerConfig(model, source, lookahead, longest_lookahead_ms, posts, channel, tuple(other_models))
        self.sinks, self._repeat_source = sinks, loop
        self._broadcast: Broadcast | None = None
        self._client_sinks: ClientSinks | None = None
        self._drain_requested, self._stop_requested = asyncio.Event(), asyncio.Event()

    def stop(self) -> None:
        """Send every stream its last frames and `end` now. Call it from the event loop that runs the server."""
        self._stop_requested.set()
        if self._broadcast:
            self._broadcast.stop()
        for worker in self._sink_workers:
            worker.disable_pacing()

    def drain(self) -> None:
        """Accept no more connections, and stop when the clients' streams have ended or after `limits.drain_s`."""
        self._drain_requested.set()

    async def run(self, ready: Callable[[list[Address]], None] = lambda addresses: None) -> None:
        """Serve until stopped. `ready` is called with the bound addresses once the model is warm."""
        await self.run_behind(lambda on_connection: Listeners(self.listening, on_connection), ServerMetrics(), ready)

    async def run_behind(
        self, enter: Callable[[OnConnection], Acceptor], metrics: ServerMetrics, ready: Callable[[list[Address]], None]
    ) -> None:
        """Run in a worker. `enter` creates the acceptor, `metrics` is the pool's, and `ready` is as for `run`."""
        handler = ConnectionHandler(self.listening, self.limits, metrics)
        acceptor = enter(handler.accept)
        tasks = [
            asyncio.create_task(self._run_drain(acceptor, handler)),
            asyncio.create_task(self._report_status(handler)),
        ]
        server_error = None
        try:
            config = await asyncio.to_thread(self.config.prepare_models)
            if config.source and not self._stop_requested.is_set():
                self._broadcast = Broadcast(config, self.sinks, self._repeat_source, handler.schedulers, metrics)
            elif self.sinks:
                self._client_sinks = ClientSinks(self.sinks, metrics)
            handler.start(config, self._broadcast, self._client_sinks)
            ready(acceptor.addresses)
            await (self._broadcast.run() if self._broadcast else self._stop_requested.wait())
        except Exception as error:
            server_error = to_protocol_error(error, "source_failed")
            raise
        finally:
            acceptor.close()
            await handler.stop(server_error)
            await asyncio.gather(*(worker.close() for worker in self._sink_workers))
            for task in tasks:
                task.cancel()
        if failures := [worker.failure for worker in self._sink_workers if worker.failure]:
            raise SagittalError(failures[0])

    @property
    def _sink_workers(self) -> list[SinkWorker]:
        if self._broadcast:
            return self._broadcast.sink_workers
        return self._client_sinks.workers if self._client_sinks else []

    async def _run_drain(self, acceptor: Acceptor, handler: ConnectionHandler) -> None:
        await self._drain_requested.wait()
        handler.draining = True
        acceptor.refuse_streams()
        deadline = time.monotonic() + self.limits.drain_s
        if stream_count := len(handler.streams):
            log.info("draining: waiting up to %g s for the streams to end (%d open)", self.limits.drain_s, stream_count)
        while True:
            await asyncio.sleep(DRAIN_POLL_INTERVAL_S)  # first, so that the pending `accept` calls run
            remaining_s = deadline - time.monotonic()
            if remaining_s <= 0 or not handler.tasks_to_drain:
                return self.stop()
            for stream in handler.streams:
                stream.send_drain_notice(round(remaining_s, 1))

    async def _report_status(self, handler: ConnectionHandler) -> None:
        while True:
            await asyncio.sleep(STATUS_INTERVAL_S)
            cpu_share = handler.admission.measure_usage()
            if broadcast := self._broadcast:
                client_count = len(broadcast.subscribers) + len(handler.streams)
                status = {"type": "status", "load": round(cpu_share, 3), "clients": client_count}
                broadcast.publish(status | broadcast.get_status())
