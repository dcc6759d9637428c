"""Measures the share of a core that live streams need. It uses CPU time, which other processes do not inflate."""

import socket
import time
from dataclasses import replace
from typing import NamedTuple

import msgpack
import numpy as np

from ...inference.model import Model
from ...tracks.track import Track
from ..protocol.messages import frames
from ..scheduling.batch_pool import BatchPool, Round, StreamSettings
from ..scheduling.scheduler import MAX_PERIOD_S

BLOCK_S = 0.02
BLOCKS_PER_WINDOW = 10
WINDOW_COUNT, MAX_WINDOW_COUNT = 4, 10
MAX_BATCH_SIZE = 128
MIN_ROUND_S = 1e-6  # a coarse clock may measure 0
IO_COST_FACTOR = 10
"""The event loop's CPU time per block on a full server, in units of one send and receive on a socket pair."""


class StreamCost(NamedTuple):
    """The share of a core per stream: of the first in a batch, and of each further one."""

    single: float
    marginal: float

    def estimate_load(self, stream_count: float) -> float:
        """Each round pays the fixed cost once, and there are at most BLOCK_S / MAX_PERIOD_S rounds per block."""
        fixed_cost = max(self.single - self.marginal, 0)
        return stream_count * self.marginal + min(stream_count, BLOCK_S / MAX_PERIOD_S) * fixed_cost


class _TrialStream:
    """A `ScheduledStream` that serializes its frames, as a client's does, and discards them."""

    def add_turn(self, round: Round, max_seconds: float) -> bool:
        return False

    def pop_processed_seconds(self) -> float:
        return 0

    def on_packed_frames(self, data: bytes, offsets: list[int], start: int, stop: int) -> None:
        pass

    def on_track(self, track: Track, retimed: Track) -> None:
        msgpack.packb(frames(retimed), default=str)

    def on_utterance_end(self) -> None:
        pass

    def on_error(self, error: Exception) -> None:
        """Ignore `error`: the stage will report it to the real stream."""


def measure_stream_cost(model: Model, settings: StreamSettings) -> StreamCost:
    """Run `model` on noise, in batches that grow until a round takes as long as on a full server. This blocks."""
    batch_size = 1
    io_cost = _measure_io_cost()
    single, wall_cost = _run_trial(model, settings, batch_size)
    average = marginal = single
    while True:
        io_cost = min(io_cost, _measure_io_cost())  # spaced in time, so that one burst of contention cannot inflate it
        # `wall_cost` limits only a stage that blocks without using CPU time.
        next_size = int(min(MAX_PERIOD_S / BLOCK_S / average, 1 / wall_cost, MAX_BATCH_SIZE))
        if next_size < 2 * batch_size or settings.has_phones:  # streams with phones share no batch
            return StreamCost(single + io_cost, marginal + io_cost)
        batch_size = next_size
        average, wall_cost = _run_trial(model, settings, batch_size)
        marginal = max((batch_size * average - single) / (batch_size - 1), average / 2)


def _run_trial(model: Model, settings: StreamSettings, batch_size: int) -> tuple[float, float]:
    """Return seconds per second of one stream: CPU time in the best window, and wall-clock time in the best round."""
    encoding = "s16le" if settings.encoding == "s16le" else "f32le"
    pool, settings = BatchPool(model), replace(settings, encoding=encoding)
    slots = [pool.add_stream(_TrialStream(), settings) for _ in range(batch_size)]
    shape = (BLOCKS_PER_WINDOW, round(BLOCK_S * settings.sample_rate) * settings.audio_channels)
    noise = np.random.default_rng(0).normal(0, 0.05, shape)
    blocks = (noise * 32767).astype("<i2") if encoding == "s16le" else noise.astype("<f4")
    cpu_times, wall_times = [], []
    for _ in range(MAX_WINDOW_COUNT):
        start_cpu = time.thread_time()
        for block in blocks:
            start_time, data = time.monotonic(), block.tobytes()
            result = pool.run_round(Round([(slot, data) for slot in slots]))
            result.deliver()
            if result.frame_count:
                wall_times.append(time.monotonic() - start_time)
        cpu_s = time.thread_time() - start_cpu
        if wall_times:  # otherwise the lookahead is still filling
            cpu_times.append(cpu_s)
        if len(cpu_times) == WINDOW_COUNT:
            break
    cpu_s = min(cpu_times[1:], default=cpu_s) / BLOCKS_PER_WINDOW  # the first window may have few frames
    wall_s = min(wall_times[1:], default=BLOCK_S)
    return max(cpu_s, MIN_ROUND_S) / BLOCK_S / batch_size, max(wall_s, MIN_ROUND_S) / BLOCK_S / batch_size


def _measure_io_cost() -> float:
    sender, receiver = socket.socketpair()
    data, repeat_count, cpu_times = bytes(640), 200, []
    with sender, receiver:
        for _ in range(5):
            start_cpu = time.thread_time()
            for _ in range(repeat_count):
                sender.send(data)
                receiver.recv(len(data))
            cpu_times.append(time.thread_time() - start_cpu)
    return IO_COST_FACTOR * min(cpu_times) / repeat_count / BLOCK_S
