"""Authenticates each connection, and runs it as a client stream, a subscription or a control channel."""

import asyncio
import gc
import logging
import socket
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

from ...core.errors import SagittalError, StageError
from ...inference.model import Model, get_phones_post
from ..broadcast.broadcast import Broadcast
from ..broadcast.sink_worker import ClientSinks
from ..broadcast.subscriber import Subscriber
from ..config import Limits, ServerConfig, list_choices
from ..metrics import ServerMetrics
from ..protocol.address import Address
from ..protocol.messages import (
    HANDSHAKE_TIMEOUT_S,
    STALL_TIMEOUT_S,
    Control,
    Message,
    ProtocolError,
    Start,
    Subscribe,
    get_extra_columns,
    parse_message,
)
from ..scheduling.batch_pool import StreamSettings
from ..scheduling.scheduler import SchedulerPool
from ..transport.connection import Connection
from ..transport.direct_reader import DirectReader
from ..transport.listener import ListenConfig
from .admission import MAX_SCHEDULERS, AdmissionController, Workload
from .client_stream import ClientStream

log = logging.getLogger("sagittal")
SHUTDOWN_TIMEOUT_S = 2.0
LINGER_S = 2.0
MIN_UNAUTHENTICATED_LIMIT = 256
MIN_CLOSED_BEFORE_GC = 8
MAX_GC_TIME_SHARE = 0.001


class ConnectionHandler:
    def __init__(self, listening: ListenConfig, limits: Limits, metrics: ServerMetrics) -> None:
        self._listening, self._limits, self._metrics = listening, limits, metrics
        self._addresses, self._access = listening.addresses, listening.access
        if any(address.scheme != "unix" for address in self._addresses):
            self._access.ensure_token()
        self._ssl_context = (
            self._access.create_ssl_context() if any(address.encrypted for address in self._addresses) else None
        )
        self.schedulers = SchedulerPool(metrics)
        self.admission = AdmissionController(self.schedulers, metrics, limits.load)
        self.streams: set[ClientStream] = set()
        self.draining = False
        self.tasks_to_drain: set[asyncio.Task[None] | None] = set()
        """The tasks of client streams, and of connections whose first message has not arrived."""
        self._reader = DirectReader()
        self._allows_control = len(metrics.rows) == 1
        self._add_post_stages = lru_cache(MAX_SCHEDULERS)(_add_post_stages)
        self._tasks: set[asyncio.Task[None]] = set()
        self._unauthenticated_counts: Counter[Address] = Counter()
        self._started, self._control_lock, self._configure_lock = asyncio.Event(), asyncio.Lock(), asyncio.Lock()
        self._stopping = False
        self._server_error: ProtocolError | None = None
        self._closed_since_gc, self._next_gc_time = 0, 0.0

    def start(self, config: ServerConfig, broadcast: Broadcast | None, sinks: ClientSinks | None) -> None:
        """Start serving, including the connections that arrived while the models were warming up."""
        self._config, self._broadcast, self._sinks = config, broadcast, sinks
        self._metrics.row["workers"] = 1
        self._started.set()

    def accept(self, address_index: int, accepted: socket.socket) -> None:
        task = asyncio.create_task(self._serve_socket(self._addresses[address_index], accepted))
        self._tasks.add(task)
        task.add_done_callback(self._on_task_done)
        if not self._addresses[address_index].reports_only:
            self.tasks_to_drain.add(task)
            task.add_done_callback(self.tasks_to_drain.discard)

    async def stop(self, error: ProtocolError | None) -> None:
        """Send each stream its last frames, and then `error` or `end`."""
        self._stopping = self.draining = True
        self._server_error = error
        if self._started.is_set() and self._broadcast:
            for subscriber in self._broadcast.subscribers:
                subscriber.finish()
        self._started.set()
        for stream in self.streams:
            stream.stop()
        await asyncio.sleep(0)  # runs the pending `accept` calls
        if self._tasks:
            _, unfinished = await asyncio.wait(self._tasks, timeout=SHUTDOWN_TIMEOUT_S)
            for task in unfinished:
                task.cancel()
            await asyncio.gather(*unfinished, return_exceptions=True)
        self._reader.close()

    def _on_task_done(self, task: asyncio.Task[None]) -> None:
        """Collect closed connections, whose reference cycles and audio Python would keep until thousands had closed.

        A collection also traverses the open connections, so it waits until as many have closed.
        """
        self._tasks.discard(task)
        self._closed_since_gc += 1
        if (
            self._closed_since_gc >= max(len(self._tasks), MIN_CLOSED_BEFORE_GC)
            and time.monotonic() >= self._next_gc_time
        ):
            start_cpu = time.thread_time()
            gc.collect()
            self._closed_since_gc = 0
            self._next_gc_time = time.monotonic() + (time.thread_time() - start_cpu) / MAX_GC_TIME_SHARE

    async def _serve_socket(self, address: Address, accepted: socket.socket) -> None:
        start_time, connection = time.monotonic(), self._create_connection(address)
        final_messages: list[Message] = []
        linger_s = LINGER_S
        try:
            if received := await self._authenticate(connection, address, accepted):
                with self._increment_gauge("connections"):
                    self._metrics.row["connections_total"] += 1
                    is_owner = self._allows_control and self._listening.is_private(address)
                    await self._dispatch_messages(connection, received, is_owner)
                if self._server_error:
                    raise self._server_error
                log.info("%s: ended after %.1f s", connection.peer, time.monotonic() - start_time)
                final_messages = [{"type": "end"}]
        except OSError as error:
            log.info("%s: lost after %.1f s (%s)", connection.peer, time.monotonic() - start_time, type(error).__name__)
        except asyncio.CancelledError:
            linger_s = 0
            raise
        except Exception as error:
            protocol_error = to_protocol_error(error, "bad_request")
            self._metrics.count_error(protocol_error.code)
            log.warning("%s: %s: %s", connection.peer, protocol_error.code, protocol_error)
            final_messages = [protocol_error.as_message()]
            if protocol_error.code == "not_reading":
                linger_s = 3 * STALL_TIMEOUT_S
        finally:
            self._metrics.row["sockets_closed"] += 1
            if connection.opened:
                await connection.close(final_messages, linger_s)
            else:
                accepted.close()

    def _create_connection(self, address: Address) -> Connection:
        if not address.websocket and not address.reports_only:
            return Connection()
        from ..transport.websocket import WebSocketConnection
        from .http_routes import route_request

        return WebSocketConnection(
            address,
            self._access,
            lambda request: route_request(request, address, self._access, self._metrics, self.draining),
        )

    async def _authenticate(self, connection: Connection, address: Address, accepted: socket.socket) -> list[Message]:
        """Return the first messages, or [] for a plain HTTP request or a probe that only connects.

        Unauthenticated connections are limited per `address`, so a flood on one cannot block another.
        """
        self._unauthenticated_counts[address] += 1
        try:
            async with asyncio.timeout(HANDSHAKE_TIMEOUT_S):
                await connection.attach_socket(accepted, self._ssl_context if address.encrypted else None)
                if self._unauthenticated_counts[address] > max(self._limits.connections, MIN_UNAUTHENTICATED_LIMIT):
                    raise ProtocolError("busy", "too many connections have yet to send their first message")
                received = await connection.receive()
        except TimeoutError:
            raise ProtocolError("timeout", f"the first message must arrive within {HANDSHAKE_TIMEOUT_S:g} s") from None
        finally:
            self._unauthenticated_counts[address] -= 1
        if not received:
            return []
        if address.scheme != "unix" and not self._access.accepts_token(received[0].get("token")):
            raise ProtocolError("unauthorized", "the token is missing or wrong; set SAGITTAL_TOKEN to the server's")
        await self._started.wait()
        self._check_running()
        if self._metrics.get_total("connections") >= self._limits.connections:
            raise ProtocolError("busy", f"the server has its limit of {self._limits.connections} connections")
        return received

    def _check_running(self) -> None:
        if self._stopping:
            raise ProtocolError("busy", "the server is stopping")

    @contextmanager
    def _increment_gauge(self, name: str) -> Iterator[None]:
        self._metrics.row[name] += 1
        try:
            yield
        finally:
            self._metrics.row[name] -= 1

    async def _dispatch_messages(self, connection: Connection, received: list[Message], is_owner: bool) -> None:
        self.tasks_to_drain.discard(asyncio.current_task())
        while received and received[0]["type"] == "control":
            await connection.send([await self._apply_control(connection, received[0], is_owner)], STALL_TIMEOUT_S)
            received = received[1:] or await connection.receive()
        if not received or received[0]["type"] == "end":
            return
        self._check_running()
        if received[0]["type"] == "start":
            self.tasks_to_drain.add(asyncio.current_task())
            await self._serve_stream(connection, parse_message(Start, received[0]), received[1:])
        elif received[0]["type"] == "subscribe":
            subscriber = Subscriber(parse_message(Subscribe, received[0]).extras, is_owner, self._metrics)
            await self._serve_subscriber(connection, subscriber, received[1:])
        else:
            raise ProtocolError("bad_order", "the first message must be `subscribe`, `start` or `control`")

    async def _serve_stream(self, connection: Connection, start: Start, received: list[Message]) -> None:
        config, sinks = self._config, self._sinks if start.sinks else None
        if (start.lookahead_ms or 0) > config.max_lookahead_ms:
            raise SagittalError(f"lookahead_ms must be at most {config.max_lookahead_ms:g}, got {start.lookahead_ms:g}")
        if (model := config.offered_models.get(start.model or config.model.name)) is None:
            raise SagittalError(f"this server does not offer that model; it has {', '.join(config.offered_models)}")
        if start.post or start.phones:
            posts = (*start.post, *(sinks.posts if sinks else ()))  # a client cannot remove what the sinks need
            posts += (get_phones_post(),) if start.phones else ()
            async with self._configure_lock:  # so that equal requests get one Model, and share its scheduler
                model = await asyncio.to_thread(self._add_post_stages, model, posts)
        settings = StreamSettings(
            start.sample_rate,
            start.encoding,
            start.audio_channels,
            start.channel,
            lookahead=config.lookahead if start.lookahead_ms is None else start.lookahead_ms,
            extras=frozenset(start.extras).intersection(get_extra_columns(model)),
            frame_rate=start.frame_rate,
            needs_tracks=bool(sinks) or not connection.uses_msgpack,
            has_phones=start.phones,
        )
        await self.admission.measure_costs(workload := Workload(model, settings))
        self._check_running()
        stream = ClientStream(connection, settings, sinks)
        stream.wants_drain_notice = "draining" in start.extras
        with self.admission.admit(stream, workload), self._increment_gauge("streams"):
            log.info("%s: started: model %s, %d Hz, %s", connection.peer, model.name, start.sample_rate, start.encoding)
            scheduler = self.schedulers.add_stream(model, stream, settings)
            self.streams.add(stream)
            try:
                await stream.run(scheduler, received, config.offered_models, self._reader)
            finally:
                self.streams.remove(stream)
                self.schedulers.remove_stream(model, stream)

    async def _serve_subscriber(self, connection: Connection, subscriber: Subscriber, received: list[Message]) -> None:
        if self._broadcast is None:
            raise ProtocolError("no_source", "this server has no source of its own; send it audio with `start`")
        log.info("%s: subscribed", connection.peer)
        self._broadcast.subscribe(subscriber)
        send_task = asyncio.create_task(subscriber.send_queued(connection))
        read_task = asyncio.create_task(self._read_subscriber(connection, subscriber, received))
        try:
            with self._increment_gauge("subscribers"):
                await asyncio.wait([send_task, read_task], return_when=asyncio.FIRST_COMPLETED)
                if read_task.done():
                    read_task.result()
                await send_task
        finally:
            self._broadcast.subscribers.discard(subscriber)
            send_task.cancel()
            read_task.cancel()
            await asyncio.gather(send_task, read_task, return_exceptions=True)

    async def _read_subscriber(self, connection: Connection, subscriber: Subscriber, received: list[Message]) -> None:
        """Handle messages until `end` or a half-close, after which the subscriber may still read."""
        while received := received or await connection.receive():
            message = received.pop(0)
            if message["type"] == "end":
                return subscriber.finish()
            if message["type"] != "control":
                raise ProtocolError("bad_order", "after `subscribe`, send only `control` and `end`")
            subscriber.put([await self._apply_control(connection, message, subscriber.is_owner)])
        if connection.closed:
            raise ConnectionResetError

    async def _apply_control(self, connection: Connection, message: Message, is_owner: bool) -> Message:
        await asyncio.sleep(0)  # a flood of refused messages must not block the event loop
        try:
            if not self._allows_control:
                raise SagittalError("a server with several workers cannot be changed while it runs; restart it")
            if not is_owner:
                raise SagittalError("only the owner may change the engine, on its private socket")
            async with self._control_lock:
                if message.get("choices"):
                    return {"type": "ack"} | await asyncio.to_thread(list_choices)
                control = parse_message(Control, message)
                config = await asyncio.to_thread(self._config.apply_control, control)
                if self._broadcast:
                    await asyncio.shield(self._broadcast.reconfigure(config))
                self._config = config
        except SagittalError as error:
            log.warning("%s: control refused: %s", connection.peer, error)
            return {"type": "refused", "message": str(error)}
        log.info("%s: changed %s", connection.peer, ", ".join(sorted(control.model_fields_set)))
        return {"type": "ack"}


def _add_post_stages(model: Model, posts: tuple[str, ...]) -> Model:
    try:
        return model.configured(post=posts)
    except (KeyError, ValueError) as error:  # a stage that must be trained with the model
        raise SagittalError(f"post: {', '.join(posts)} cannot be added to {model.name}") from error


def to_protocol_error(error: Exception, default_code: str) -> ProtocolError:
    if isinstance(error, ProtocolError):
        return error
    if isinstance(error, SagittalError):
        return ProtocolError("stage_failed" if isinstance(error, StageError) else default_code, str(error))
    log.error("unexpected failure", exc_info=error)
    return ProtocolError("internal", f"the server failed: {type(error).__name__}")
