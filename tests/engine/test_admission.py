"""Admission control, with known stream costs and simulated clocks, and the trial that measures a cost."""

import asyncio
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import pytest

from sagittal.live import ProtocolError
from sagittal.live.metrics import ServerMetrics
from sagittal.live.scheduling.batch_pool import StreamSettings
from sagittal.live.server import admission, stream_cost
from sagittal.live.server.admission import AdmissionController, Workload
from sagittal.live.server.stream_cost import StreamCost


def make_settings(sample_rate):
    return StreamSettings(sample_rate, "s16le", 1, None, None, frozenset(), needs_tracks=False)


class StubStream:
    speed = 0.0

    def pop_processed_seconds(self):
        return self.speed


class SimulatedServer(ExitStack):
    """A stream costs 1/128 of a core per 16 kHz, so `max_load` has room for 100 at that rate."""

    def __init__(self, model, monkeypatch):
        super().__init__()
        self.model, self.time, self.cpu, self.streams = model, 0.0, 0.0, []
        monkeypatch.setattr(admission, "_read_clocks", lambda: (self.time, self.cpu, self.cpu))
        monkeypatch.setattr(
            admission, "measure_stream_cost", lambda _, s: StreamCost(*[s.sample_rate / 16000 / 128] * 2)
        )
        scheduler = SimpleNamespace(streams=self.streams, pop_usage=lambda: (0.001, 0))
        self.controller = AdmissionController(
            SimpleNamespace(by_model={model: scheduler}), ServerMetrics(), 100.5 / 128
        )

    async def add_streams(self, sample_rate=16000, limit=1000):
        """Add streams until one is refused, and return how many were admitted."""
        workload, initial_count = Workload(self.model, make_settings(sample_rate)), len(self.streams)
        with suppress(ProtocolError):
            for _ in range(limit):
                await self.controller.measure_costs(workload)
                self.enter_context(self.controller.admit(stream := StubStream(), workload))
                self.streams.append(stream)
        return len(self.streams) - initial_count

    def advance(self, seconds, cpu_share, speed):
        for stream in self.streams:
            stream.speed = speed
        for _ in range(seconds):
            self.time += 1
            self.cpu += cpu_share
            self.controller.measure_usage()


@pytest.fixture
def server(default, monkeypatch):
    with SimulatedServer(default, monkeypatch) as server:
        yield server


@pytest.mark.parametrize(("sample_rate", "expected"), [(16000, 100), (32000, 50), (8000, 201)])
async def test_the_number_admitted_follows_the_cost_at_each_sample_rate(server, sample_rate, expected):
    assert await server.add_streams(sample_rate) == expected


async def test_cpu_time_while_no_stream_sends_refuses_nobody(server):
    await server.add_streams(limit=10)
    server.advance(5, cpu_share=1, speed=0)
    assert await server.add_streams() == 90


@pytest.mark.parametrize(("seconds", "expected"), [(2, 90), (3, 60)])
async def test_only_a_lasting_excess_over_the_estimate_counts(server, seconds, expected):
    await server.add_streams(limit=10)
    server.advance(seconds, cpu_share=40 / 128, speed=1)
    assert await server.add_streams() == expected


async def test_a_stream_at_full_speed_counts_as_one_live_stream(server):
    await server.add_streams(limit=1)
    server.advance(5, cpu_share=1, speed=500)
    assert await server.add_streams() == 99


async def test_a_cost_that_was_measured_on_a_busy_machine_is_replaced(server, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(admission, "measure_stream_cost", lambda *_: StreamCost(4 / 128, 4 / 128))
        assert await server.add_streams() == 25
    server.advance(6, cpu_share=0, speed=0)
    assert await server.add_streams() == 75


@pytest.mark.parametrize("factors", [(2, 1, 1), (2, 2, 1), (1, 2, 2)])
async def test_no_stream_is_refused_because_some_trials_were_slow(server, monkeypatch, factors):
    costs = iter(StreamCost(factor / 128, factor / 128) for factor in factors)
    monkeypatch.setattr(admission, "measure_stream_cost", lambda *_: next(costs))
    assert await server.add_streams() == 100


@pytest.mark.parametrize(("seconds", "expected"), [(2, 0), (3, 33)])
async def test_a_lasting_shortfall_of_the_measured_usage_admits_more(server, seconds, expected):
    await server.add_streams()
    server.advance(seconds, cpu_share=0.75 * 100.1 / 128, speed=1)
    assert await server.add_streams() == expected


async def test_simultaneous_arrivals_cannot_exceed_the_limit(server):
    await asyncio.gather(*(server.add_streams(limit=1) for _ in range(150)))
    assert len(server.streams) == 100


def test_the_trial_uses_the_streams_sample_rate_and_ignores_wall_clock_time(default, monkeypatch):
    """The simulated CPU time is 1 ns per byte of audio, and the simulated machine is ten times overloaded."""
    cpu_times, run_round = [0.0], stream_cost.BatchPool.run_round

    def run_counted_round(pool, round):
        cpu_times.append(cpu_times[-1] + 1e-9 * sum(len(data) for _, data in round.audio))
        return run_round(pool, round)

    clocks = SimpleNamespace(thread_time=lambda: cpu_times[-1], monotonic=lambda: 10 * cpu_times[-1])
    monkeypatch.setattr(stream_cost, "time", clocks)
    monkeypatch.setattr(stream_cost, "MAX_BATCH_SIZE", 4)
    monkeypatch.setattr(stream_cost, "_measure_io_cost", lambda: 0)
    monkeypatch.setattr(stream_cost.BatchPool, "run_round", run_counted_round)
    assert stream_cost.measure_stream_cost(default, make_settings(48000)) == pytest.approx((96e-6, 96e-6))
