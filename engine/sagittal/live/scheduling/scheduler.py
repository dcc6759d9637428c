"""Runs each model for all its streams, in rounds that give every stream with pending audio a turn.

Much of a round's cost is fixed, so the more streams a round has, the less each costs.
"""

import asyncio
import math
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from ...inference.model import Model
from ..metrics import ServerMetrics
from .batch_pool import BatchPool, Round, RoundResult, ScheduledStream, Slot, StreamSettings

T = TypeVar("T")
MIN_TURN_S, MAX_TURN_S = 0.1, 2.0
ROUND_BUDGET_S = 0.002
MIN_PERIOD_S, MAX_PERIOD_S = 0.001, 0.008
"""The minimum time between the starts of two rounds, for two streams and for many. A longer period gives larger
batches, and the best trade of cost for delay grows with the square root of the stream count."""
BLOCKING_WAIT_S = 0.012
"""How long the event loop blocks for a round, to avoid contention for the GIL. A longer round runs concurrently."""


class Scheduler:
    """Runs `model` on its own thread, so a slow model delays only its own streams."""

    def __init__(self, model: Model, metrics: ServerMetrics) -> None:
        self.model, self._metrics = model, metrics
        self.streams: dict[ScheduledStream, Future[Slot]] = {}
        self._batch_pool = BatchPool(model)  # used only on the thread
        self._loop = asyncio.get_running_loop()
        self._ready: dict[ScheduledStream, None] = {}  # an ordered set
        self._ready_since = self._next_round_time = self._last_round_s = 0.0
        self._turn_s = MIN_TURN_S
        self._round_scheduled = False
        self._busy_s = self._cpu_s = 0.0
        self._busy_since: float | None = None
        self._jobs: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = queue.SimpleQueue()
        threading.Thread(target=self._run_jobs, name="sagittal-scheduler", daemon=True).start()

    def add_stream(self, stream: ScheduledStream, settings: StreamSettings) -> None:
        self.streams[stream] = self._submit(lambda: self._batch_pool.add_stream(stream, settings))

    async def get_slot(self, stream: ScheduledStream) -> Slot:
        """Wait until the thread has opened `stream`. Raise if its settings are invalid."""
        return await asyncio.wrap_future(self.streams[stream])

    def remove_stream(self, stream: ScheduledStream) -> None:
        slot_future = self.streams.pop(stream)
        self._ready.pop(stream, None)
        self._submit(lambda: self._batch_pool.remove_stream(slot_future.result()))

    def mark_ready(self, stream: ScheduledStream) -> None:
        """Give `stream` a turn in the next round."""
        if not self._ready:
            self._ready_since = time.monotonic()
            if not self._round_scheduled:
                self._schedule_round()
        self._ready[stream] = None

    def pop_usage(self) -> tuple[float, float]:
        """Return the wall-clock seconds and the thread's CPU seconds spent in rounds since the last call."""
        if self._busy_since is not None:
            self._update_busy_time(time.monotonic())
        usage = self._busy_s, self._cpu_s
        self._busy_s = self._cpu_s = 0.0
        return usage

    def close(self) -> None:
        self._jobs.put(None)

    def _update_busy_time(self, busy_since: float | None) -> None:
        if self._busy_since is not None:
            self._busy_s += time.monotonic() - self._busy_since
        self._busy_since = busy_since

    def _submit(self, function: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        self._jobs.put((future, function))
        return future

    def _run_jobs(self) -> None:
        # An executor's thread is joined at exit, so a stage that hangs would keep the process alive.
        while job := self._jobs.get():
            future, function = job
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function())
                except Exception as error:
                    future.set_exception(error)

    def _schedule_round(self) -> None:
        self._round_scheduled = True
        self._loop.call_later(max(self._next_round_time - time.monotonic(), 0), self._start_round)

    def _start_round(self) -> None:
        if not self._ready:  # they have been removed
            self._round_scheduled = False
            return
        start_time, round, ready_since = time.monotonic(), Round(), self._ready_since
        streams, self._ready = self._ready, {}
        backlogged = [stream for stream in streams if stream.add_turn(round, self._turn_s)]
        for stream in backlogged:
            self.mark_ready(stream)
        if live_count := len(streams) - len(backlogged):
            self._next_round_time = start_time + min(MIN_PERIOD_S * math.sqrt(len(self.streams) - 1), MAX_PERIOD_S)
        self._busy_since = start_time
        future = self._submit(lambda: self._run_round(round))

        def finish_round(_: object = None) -> None:
            self._update_busy_time(None)
            if backlogged:  # size the turns of backlogged streams so that a round takes ROUND_BUDGET_S
                turn_s = self._turn_s * ROUND_BUDGET_S / max(self._last_round_s, 1e-6)
                self._turn_s = min(max(turn_s, MIN_TURN_S), MAX_TURN_S)
            try:
                result = future.result()
                result.deliver()
                for callback in round.callbacks:
                    callback()
                self._metrics.row["frames_total"] += result.frame_count
                self._metrics.count_delay(time.monotonic() - ready_since, live_count)
            finally:
                self._round_scheduled = False
                if self._ready:
                    self._schedule_round()

        with suppress(TimeoutError):
            future.exception(BLOCKING_WAIT_S if self._last_round_s < BLOCKING_WAIT_S else 0)
        if future.done():
            finish_round()
        else:
            asyncio.wrap_future(future).add_done_callback(finish_round)

    def _run_round(self, round: Round) -> RoundResult:
        start_time, start_cpu = time.monotonic(), time.thread_time()
        result = self._batch_pool.run_round(round)
        self._cpu_s += time.thread_time() - start_cpu
        self._last_round_s = time.monotonic() - start_time
        return result


class SchedulerPool:
    """One `Scheduler` for each model that has streams."""

    def __init__(self, metrics: ServerMetrics) -> None:
        self._metrics = metrics
        self.by_model: dict[Model, Scheduler] = {}

    def add_stream(self, model: Model, stream: ScheduledStream, settings: StreamSettings) -> Scheduler:
        if model not in self.by_model:
            self.by_model[model] = Scheduler(model, self._metrics)
        self.by_model[model].add_stream(stream, settings)
        return self.by_model[model]

    def remove_stream(self, model: Model, stream: ScheduledStream) -> None:
        self.by_model[model].remove_stream(stream)
        if not self.by_model[model].streams:
            self.by_model.pop(model).close()
