"""Loads a server in another process: live streams in real time, and one long stream at full speed."""

import gc
import selectors
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field

import msgpack
import numpy as np

import sagittal
from sagittal import FRAME_MS, SAMPLE_RATE, SagittalError
from sagittal.live import Address, Client
from sagittal.testing import cost

from .inputs import iterate_speech_minutes, make_speech
from .processes import BenchRow, BenchServer, get_cpu_seconds, start_server

FRAME_TIMEOUT_S, HELLO_TIMEOUT_S = 5, 30
ON_TIME_MS = 30
MAX_SEARCH_STEPS = 7
TICK_S = 0.0005
SOCKET_COST = 0.0007  # only for the initial stream count
FRAME_MARKER = msgpack.packb("frame")
"""Occurs once in each frame. Counting it is many times cheaper than unpacking, so one core can load another."""


@dataclass
class _LoadClient:
    connection: socket.socket
    frame_count: int = 0
    arrivals: list[tuple[int, float]] = field(default_factory=list)
    """The frame count and time of each read."""
    tail: bytes = b""

    def read_frames(self) -> None:
        if not (data := self.connection.recv(1 << 16)):
            raise SagittalError("the server ended a stream of the benchmark")
        data = self.tail + data
        self.frame_count += (count := data.count(FRAME_MARKER))
        self.arrivals.append((count, time.perf_counter()))
        self.tail = data[1 - len(FRAME_MARKER) :]


def measure_live_streams(server: BenchServer, streams: int, block_ms: int, seconds: float) -> BenchRow:
    """Compute is the time from when the last sample that a frame needs was due to be sent, to that frame's arrival."""
    pcm = (make_speech(seconds) * 32767).astype("<i2").reshape(-1, SAMPLE_RATE * block_ms // 1000)
    blocks = [msgpack.packb({"type": "audio", "data": block.tobytes()}) for block in pcm]
    step = block_ms / 1000 / streams  # the clients' blocks are evenly spaced in time
    is_large = streams > 8
    # Unlike epoll's, select's timeouts are finer than a millisecond; but it is slow for many sockets.
    with ExitStack() as stack, selectors.DefaultSelector() if is_large else selectors.SelectSelector() as selector:
        connections = [stack.enter_context(_connect_client(server)) for _ in range(streams)]
        clients, lookahead_ms = [client for client, _ in connections], connections[0][1]
        for client in clients:
            selector.register(client.connection, selectors.EVENT_READ, client)

        def read_frames(seconds: float) -> None:
            if is_large:  # a wakeup per frame would cost the server CPU time that a remote client does not
                time.sleep(TICK_S)
            for key, _ in selector.select(0 if is_large else max(seconds, 0)):
                key.data.read_frames()

        gc.disable()  # its pauses would count as the server's
        stack.callback(gc.enable)
        start_time, cpu = time.perf_counter(), get_cpu_seconds(server.process)
        sent_count, total_count = 0, len(blocks) * streams
        while sent_count < total_count:
            due_count = min(int((time.perf_counter() - start_time) / step) + 1, total_count, sent_count + streams)
            for block, client_index in (divmod(index, streams) for index in range(sent_count, due_count)):
                clients[client_index].connection.sendall(blocks[(block + 7 * client_index) % len(blocks)])
            sent_count = due_count
            read_frames(start_time + sent_count * step - time.perf_counter())
        expected = int((len(blocks) * block_ms - lookahead_ms) // FRAME_MS) + 1
        deadline = time.perf_counter() + FRAME_TIMEOUT_S
        while any(client.frame_count < expected for client in clients) and time.perf_counter() < deadline:
            read_frames(0.05)
        cpu = get_cpu_seconds(server.process) - cpu
    delays = []
    for client_index, client in enumerate(clients):
        counts, times = np.array(client.arrivals).reshape(-1, 2).T
        arrived = np.repeat(times, counts.astype(int))
        last_block = (
            np.minimum(np.ceil((np.arange(len(arrived)) * FRAME_MS + lookahead_ms) / block_ms), len(blocks)) - 1
        )
        delays.append(1000 * (arrived - start_time - (last_block * streams + client_index) * step))
    all_delays = np.concatenate(delays)  # below 0 are a chunk's later frames, which do not use all of the lookahead
    median, percentile_99 = np.percentile(all_delays[all_delays >= 0], [50, 99]).round(2).tolist()
    return {
        "streams": streams,
        "block ms": block_ms,
        "lookahead ms": lookahead_ms,
        "compute ms, median": median,
        "compute ms, 99%": percentile_99,
        "whole delay ms": round(block_ms + lookahead_ms + percentile_99, 1),
        "frames lost": sum(max(expected - client.frame_count, 0) for client in clients),
        "server CPU": round(cpu / seconds, 2),
    }


def search_capacity(model: str, seconds: float) -> Iterator[BenchRow]:
    """Search for the most streams of 20 ms blocks that get 99% of their frames on time, and yield every trial.

    A late trial is repeated once, since one pause of a virtual machine makes any trial late.
    """
    offline_cost = cost(sagittal.load(model), make_speech(10), 5000, None)
    max_on_time, min_late, streams = 0, 0, max(int(0.9 / (offline_cost + SOCKET_COST)), 1)
    with start_server("-m", model) as server:
        for _ in range(MAX_SEARCH_STEPS):
            for _ in range(2):
                while server.process.cpu_percent(0.2) > 20:  # until it has closed the previous trial's streams
                    pass
                row = measure_live_streams(server, streams, 20, seconds)
                on_time = row["compute ms, 99%"] <= ON_TIME_MS and not row["frames lost"]
                yield row | {"on time": on_time}
                if on_time:
                    break
            max_on_time, min_late = (streams, min_late) if on_time else (max_on_time, streams)
            if min_late and min_late - max_on_time <= max(max_on_time // 50, 1):
                return
            streams = (
                max((max_on_time + min_late) // 2, 3 * min_late // 4)
                if min_late
                else max_on_time + max(max_on_time // 4, 1)
            )


def count_admitted_streams(server: BenchServer) -> int:
    """Open streams until `server` refuses one, and return their number. They send no audio."""
    stream_count = 0
    with ExitStack() as stack, suppress(SagittalError):
        while True:
            stack.enter_context(_connect_client(server))
            stream_count += 1
    return stream_count


@contextmanager
def _connect_client(server: BenchServer) -> Iterator[tuple[_LoadClient, float]]:
    """Yield a client and its granted lookahead in ms."""
    address, unpacker = Address.parse(server.url), msgpack.Unpacker(read_size=1 << 14)
    with socket.create_connection((address.host, address.port), HELLO_TIMEOUT_S) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.sendall(msgpack.packb({"type": "start", "sample_rate": SAMPLE_RATE, "token": server.token}))
        while not (hello := next(unpacker, None)) and (data := connection.recv(1 << 16)):
            unpacker.feed(data)
        if not hello or hello["type"] != "hello":
            raise SagittalError(f"the server refused a stream of the benchmark: {hello}")
        connection.settimeout(None)  # or each call would poll first
        yield _LoadClient(connection), hello["lookahead_ms"]


def measure_full_speed(server: BenchServer, minutes: int) -> BenchRow:
    """Return the server's memory and CPU cost after a tenth of `minutes` of audio, and at the end."""
    start_time, cpu, frames = time.perf_counter(), get_cpu_seconds(server.process), 0
    samples: list[tuple[int, float]] = []
    for track in Client(server.url, token=server.token).stream(iterate_speech_minutes(minutes), SAMPLE_RATE):
        frames += len(track)
        while frames >= (len(samples) + 1) * minutes * 600:
            samples.append((server.process.memory_info().rss >> 20, get_cpu_seconds(server.process)))
    return {
        "minutes": minutes,
        "times real time": round(minutes * 60 / (time.perf_counter() - start_time)),
        "MB at 10%": samples[0][0],
        "MB at the end": samples[-1][0],
        "CPU s/s, first 10%": round((samples[0][1] - cpu) / (6 * minutes), 4),
        "last 10%": round((samples[-1][1] - samples[-2][1]) / (6 * minutes), 4),
    }
