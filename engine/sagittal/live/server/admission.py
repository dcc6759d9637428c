"""Admission control: refuses a stream that the server could not serve in real time."""

import asyncio
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple
from weakref import WeakKeyDictionary

from ...inference.model import Model
from ..metrics import ServerMetrics
from ..protocol.messages import ProtocolError
from ..scheduling.batch_pool import ScheduledStream, StreamSettings
from ..scheduling.scheduler import SchedulerPool
from .stream_cost import StreamCost, measure_stream_cost

MAX_SCHEDULERS = 16
MAX_CACHED_COSTS = 256
OTHER_TRIAL_TIMEOUT_S = 3.0  # a stage that hangs must not block the streams of other models
TRIAL_COUNT = 3
"""Contention for the caches inflates even CPU time, so a cost is the lowest of this many trials."""
COST_LIFETIME_S, MAX_USAGE_FOR_TRIAL = 5.0, 0.5
HISTORY_LENGTH = 3
MAX_LIVE_SPEED = 1.25
"""Seconds of audio per second up to which a stream counts as real time, to allow for network jitter."""


class Workload(NamedTuple):
    """Streams with equal workloads cost the same, and share a batch."""

    model: Model
    settings: StreamSettings


class _CachedCost(NamedTuple):
    trial_costs: list[StreamCost]
    expiry_time: float


class AdmissionController:
    """Estimates the load: the share of a core that the process would use if every stream sent audio in real time.

    It is the sum of the streams' `StreamCost`, corrected by the measured usage of the streams that are sending: an
    excess is added, and a shortfall on a half-full server scales the sum down. Only a difference that lasts
    `HISTORY_LENGTH` measurements counts, and an idle server has none. A stream that sends faster than real time counts
    as one live stream, since it is slowed down.
    """

    def __init__(self, schedulers: SchedulerPool, metrics: ServerMetrics, max_load: float) -> None:
        self._schedulers, self._metrics, self._max_load = schedulers, metrics, max_load
        self._workloads: dict[ScheduledStream, Workload] = {}
        self._stream_counts: Counter[Workload] = Counter()
        self._costs: WeakKeyDictionary[Model, dict[StreamSettings, _CachedCost]] = WeakKeyDictionary()
        self._trials: dict[Workload, asyncio.Task[None]] = {}
        self._excess_history: deque[dict[Model | None, float]] = deque([{}] * HISTORY_LENGTH, HISTORY_LENGTH)
        """The excess wall-clock time of each model's thread and, under None, the excess CPU time of the server."""
        self._usage_ratios = deque([1.0], HISTORY_LENGTH)
        """The server's measured CPU time over the cost of the streams that are sending, up to 1."""
        self._last_clocks, self._usage = _read_clocks(), 0.0

    async def measure_costs(self, workload: Workload) -> None:
        """Run the trials that `admit` needs for `workload`. The first stream is always admitted, and needs none."""
        if not self._workloads:
            return
        for _ in range(TRIAL_COUNT):
            is_full = self._usage < MAX_USAGE_FOR_TRIAL and self._estimate_next_load(workload) > self._max_load
            trials = {
                each: self._trials.get(each) or asyncio.create_task(self._run_trial(each))
                for each in {workload, *self._stream_counts}
                if self._needs_trial(each, is_full)
            }
            if not trials:
                return
            self._trials |= trials
            if not self._get_cost(workload):
                await asyncio.shield(trials[workload])
            if (await asyncio.wait(trials.values(), timeout=OTHER_TRIAL_TIMEOUT_S))[1]:
                return

    @contextmanager
    def admit(self, stream: ScheduledStream, workload: Workload) -> Iterator[None]:
        """Count `stream` for the duration of the context, or raise `ProtocolError` with the code `busy`."""
        if workload.model not in self._schedulers.by_model and len(self._schedulers.by_model) >= MAX_SCHEDULERS:
            raise ProtocolError("busy", f"the server is running {MAX_SCHEDULERS} combinations of model and post stages")
        load = self._estimate_next_load(workload)
        if load > self._max_load and self._workloads:
            raise ProtocolError(
                "busy", f"another stream would raise the load to {load:.3f}, above --max-load {self._max_load:g}"
            )
        self._workloads[stream] = workload
        self._stream_counts[workload] += 1
        try:
            yield
        finally:
            del self._workloads[stream]
            self._stream_counts -= Counter([workload])

    def measure_usage(self) -> float:
        """Update the load, and return the process's share of a core since the last call. Call it periodically."""
        previous_clocks, self._last_clocks = self._last_clocks, _read_clocks()
        elapsed_s, process_cpu_s, cpu_s = (now - then for now, then in zip(self._last_clocks, previous_clocks))
        elapsed_s = max(elapsed_s, 1e-3)
        sending_counts: defaultdict[Workload, float] = defaultdict(float)
        excess: dict[Model | None, float] = {}
        total_busy_s = live_busy_s = 0.0
        is_idle = True
        for model, scheduler in self._schedulers.by_model.items():
            speeds = {stream: stream.pop_processed_seconds() / elapsed_s for stream in scheduler.streams}
            for stream in speeds.keys() & self._workloads.keys():
                sending_counts[self._workloads[stream]] += min(speeds[stream], 1)
            total_speed = sum(speeds.values())
            is_idle &= not total_speed
            live_share = sum(min(s, MAX_LIVE_SPEED) for s in speeds.values()) / total_speed if total_speed else 1
            busy_s, scheduler_cpu_s = scheduler.pop_usage()
            cpu_s += scheduler_cpu_s
            total_busy_s += busy_s
            live_busy_s += busy_s * live_share
            excess[model] = busy_s * live_share / elapsed_s - self._sum_costs(sending_counts, model)
        sending_cost = self._sum_costs(sending_counts, None)
        if total_busy_s and not is_idle:
            excess[None] = cpu_s * live_busy_s / total_busy_s / elapsed_s - sending_cost
        self._usage_ratios.append(min(cpu_s / elapsed_s / sending_cost, 1) if sending_cost > self._max_load / 2 else 1)
        self._excess_history.append(excess)
        self._metrics.row["load"] = self._estimate_load(self._stream_counts, None)
        self._usage = 0 if is_idle else cpu_s / elapsed_s  # without the trials
        return process_cpu_s / elapsed_s

    async def _run_trial(self, workload: Workload) -> None:
        try:
            cost = await asyncio.to_thread(measure_stream_cost, *workload)
        finally:
            del self._trials[workload]
        costs = self._costs.setdefault(workload.model, {})
        if len(costs) >= MAX_CACHED_COSTS:
            for settings in [settings for settings in costs if (workload.model, settings) not in self._stream_counts]:
                del costs[settings]
        earlier_costs = costs[workload.settings].trial_costs[1 - TRIAL_COUNT :] if workload.settings in costs else []
        costs[workload.settings] = _CachedCost([*earlier_costs, cost], self._last_clocks[0] + COST_LIFETIME_S)
        if earlier_costs:  # the ratios refer to them
            self._usage_ratios.append(1)

    def _get_cost(self, workload: Workload) -> StreamCost | None:
        cached = self._costs.get(workload.model, {}).get(workload.settings)
        return StreamCost(*map(min, zip(*cached.trial_costs))) if cached else None

    def _needs_trial(self, workload: Workload, is_full: bool) -> bool:
        """A first trial suffices until its result would refuse a stream while the CPU has time for another."""
        cached = self._costs.get(workload.model, {}).get(workload.settings)
        if not cached:
            return True
        return is_full and (len(cached.trial_costs) < TRIAL_COUNT or self._last_clocks[0] > cached.expiry_time)

    def _estimate_next_load(self, workload: Workload) -> float:
        counts = self._stream_counts + Counter([workload])
        return max(self._estimate_load(counts, None), self._estimate_load(counts, workload.model))

    def _sum_costs(self, counts: Mapping[Workload, float], model: Model | None) -> float:
        return sum(
            cost.estimate_load(count)
            for workload, count in counts.items()
            if model in (None, workload.model) and (cost := self._get_cost(workload))
        )

    def _estimate_load(self, counts: Mapping[Workload, float], model: Model | None) -> float:
        """Return the load of `model`'s thread, which a blocking stage fills without using CPU, or of the server."""
        lasting_excess = max(min(excess.get(model, 0) for excess in self._excess_history), 0)
        return self._sum_costs(counts, model) * max(self._usage_ratios) + lasting_excess


def _read_clocks() -> tuple[float, float, float]:
    """Return wall-clock time, the process's CPU time, and the CPU time of the calling thread: the event loop."""
    return time.monotonic(), time.process_time(), time.thread_time()
