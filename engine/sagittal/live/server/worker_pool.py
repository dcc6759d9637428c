"""One server on several cores: the parent process listens, and passes each socket to the least loaded worker."""

import asyncio
import ctypes
import gc
import logging
import multiprocessing
import signal
import socket
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from ...core.errors import SagittalError
from ..metrics import ServerMetrics
from ..protocol.address import Address
from ..transport.listener import Listeners, OnConnection
from .server import Server

log = logging.getLogger("sagittal")
DRAIN_COMMAND = b"\xff"
"""Any other byte sent to a worker is an address index. It carries a socket, which the worker acknowledges."""
POLL_INTERVAL_S = 0.05
RESTART_INTERVAL_S = 1.0
STOP_TIMEOUT_S = 10.0


class WorkerPool:
    """Runs several servers behind the same addresses, each in its own process. Use it as a `Server`.

    A worker that dies ends only its own streams, and is replaced.

    Args:
        make_server: Creates the `Server`, here and in every worker. It must be picklable, as a module's function is.
        count: The number of worker processes.
    """

    def __init__(self, make_server: Callable[[], Server], count: int) -> None:
        if not hasattr(socket, "send_fds"):
            raise SagittalError("several workers need Linux or macOS; here, put several servers behind a balancer")
        server = make_server()
        if server.config.source or server.sinks:
            raise SagittalError("several workers serve clients' audio only; omit the source and the sinks")
        server.config.prepare_models()  # reports an invalid configuration once, instead of in every worker
        self._listening, self._limits = server.listening, server.limits
        memory = ServerMetrics.allocate_shared_memory(count)
        self._workers = [_WorkerHandle(make_server, memory, index) for index in range(count)]
        self._draining = self._stopping = False

    def stop(self) -> None:
        """Send every stream its last frames and `end` now."""
        self._stopping = True

    def drain(self) -> None:
        """Accept no more connections, and stop when every worker has drained."""
        self._draining = True

    async def run(self, ready: Callable[[list[Address]], None] = lambda addresses: None) -> None:
        """Serve until stopped. `ready` is called with the bound addresses once every worker is warm."""
        listeners = Listeners(self._listening, self._dispatch_socket)
        try:
            for worker in self._workers:
                worker.start()
            await self._supervise_workers(partial(ready, listeners.addresses))
            if not self._stopping:
                await self._drain_workers(listeners)
        finally:
            listeners.close()
            await asyncio.gather(*(worker.stop() for worker in self._workers))

    async def _drain_workers(self, listeners: Listeners) -> None:
        listeners.refuse_streams()
        await asyncio.sleep(0)  # runs the pending `_dispatch_socket` calls
        for worker in self._workers:
            worker.send(DRAIN_COMMAND)
        while not self._stopping and any(worker.alive for worker in self._workers):
            await asyncio.sleep(POLL_INTERVAL_S)
            for worker in self._workers:
                if not worker.alive:
                    worker.reset()

    async def _supervise_workers(self, on_ready: Callable[[], None]) -> None:
        is_ready, get_time = False, asyncio.get_running_loop().time
        next_restart_times = dict.fromkeys(self._workers, 0.0)
        while not self._draining and not self._stopping:
            if not is_ready and all(worker.metrics.row["workers"] for worker in self._workers):
                is_ready = True
                on_ready()
            for worker in self._workers:
                if worker.alive:
                    continue
                if not is_ready:
                    raise SagittalError(f"a worker could not start (status {worker.exit_code})")
                worker.reset()
                if get_time() >= next_restart_times[worker]:  # a crash loop must not occupy a core
                    log.error("worker %d died (status %s); starting another", worker.index, worker.exit_code)
                    next_restart_times[worker] = get_time() + RESTART_INTERVAL_S
                    worker.metrics.row["worker_restarts_total"] += 1
                    worker.start()
            await asyncio.sleep(POLL_INTERVAL_S)

    def _dispatch_socket(self, address_index: int, accepted: socket.socket) -> None:
        def rank_worker(worker: _WorkerHandle) -> tuple[bool, bool, float]:
            row = worker.metrics.row
            return not row["workers"], row["load"] >= self._limits.load, worker.sent_count - row["sockets_closed"]

        if not any(worker.send(bytes([address_index]), accepted) for worker in sorted(self._workers, key=rank_worker)):
            log.error("a connection was dropped, since no worker could take it")
            accepted.close()


class _WorkerHandle:
    """The parent's side of one worker. It persists when the process is restarted."""

    def __init__(self, make_server: Callable[[], Server], memory: ctypes.Array, index: int) -> None:
        self._arguments, self.index = (make_server, memory, index), index
        self.metrics = ServerMetrics(memory, index)
        self.sent_count = 0
        self._process: multiprocessing.process.BaseProcess | None = None
        self._channel: socket.socket | None = None
        # macOS may invalidate a socket that is closed while its descriptor is in transit.
        self._unacknowledged: deque[socket.socket] = deque()

    @property
    def alive(self) -> bool:
        return self._process is not None and self._process.is_alive()

    @property
    def exit_code(self) -> int | None:
        return self._process.exitcode if self._process else None

    def start(self) -> None:
        self._channel, worker_channel = socket.socketpair()
        self._channel.setblocking(False)
        asyncio.get_running_loop().add_reader(self._channel, self._read_acknowledgements, self._channel)
        with worker_channel:  # a fork would inherit the listeners and the locks of other threads
            context = multiprocessing.get_context("spawn")
            self._process = context.Process(target=_run_worker, args=(worker_channel, *self._arguments))
            self._process.start()

    def send(self, command: bytes, accepted: socket.socket | None = None) -> bool:
        """Return whether `command` was sent. If so, this object closes `accepted` once the worker has it."""
        if self._channel:
            with suppress(OSError):
                socket.send_fds(self._channel, [command], [accepted.fileno()] if accepted else [])
                if accepted:
                    self._unacknowledged.append(accepted)
                    self.sent_count += 1
                return True
        return False

    def reset(self) -> None:
        """Release the resources of a process that has exited."""
        if self._channel:
            asyncio.get_running_loop().remove_reader(self._channel)
            self._channel.close()
            self._channel = None
        while self._unacknowledged:
            self._unacknowledged.popleft().close()
        self.metrics.reset_gauges()
        self.sent_count = 0

    async def stop(self) -> None:
        if self._channel:
            with suppress(OSError):
                self._channel.shutdown(socket.SHUT_WR)
        if self._process:
            await asyncio.to_thread(self._process.join, STOP_TIMEOUT_S)
            self._process.kill()
        self.reset()

    def _read_acknowledgements(self, channel: socket.socket) -> None:
        acknowledgements = b""
        with suppress(ConnectionError):
            acknowledgements = channel.recv(4096)
        if not acknowledgements:
            asyncio.get_running_loop().remove_reader(channel)
        for _ in acknowledgements:
            self._unacknowledged.popleft().close()


class _ParentChannel:
    """A worker's `Acceptor`. Its end of file stops the server, so no worker outlives the parent."""

    def __init__(self, channel: socket.socket, server: Server, on_connection: OnConnection) -> None:
        self.addresses: list[Address] = []
        self._channel, self._server, self._on_connection = channel, server, on_connection
        asyncio.get_running_loop().add_reader(channel, self._read_command)

    def refuse_streams(self) -> None:
        """Do nothing: the parent closes the listeners before it sends `DRAIN_COMMAND`."""

    def close(self) -> None:
        if self._channel.fileno() >= 0:
            asyncio.get_running_loop().remove_reader(self._channel)
            self._channel.close()

    def _read_command(self) -> None:
        try:
            command, descriptors, _, _ = socket.recv_fds(self._channel, 1, 1)
        except ConnectionError:
            command, descriptors = b"", []
        if not command:
            self.close()
            self._server.stop()
        elif command == DRAIN_COMMAND:
            self._server.drain()
        else:
            with suppress(ConnectionError):
                self._channel.send(command)
            if descriptors:
                self._on_connection(command[0], socket.socket(fileno=descriptors[0]))
            else:
                log.error("a connection was dropped, since this worker has too many open files")


def _run_worker(channel: socket.socket, make_server: Callable[[], Server], memory: ctypes.Array, index: int) -> None:
    # A terminal or systemd signals the whole process group. The parent alone decides how to stop.
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.SIG_IGN)
    server = make_server()
    create_acceptor = partial(_ParentChannel, channel, server)
    asyncio.run(server.run_behind(create_acceptor, ServerMetrics(memory, index), lambda _: gc.freeze()))
