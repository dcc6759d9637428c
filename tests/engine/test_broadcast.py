"""The server's own source and its sinks, with a server in this process."""

import asyncio
import queue
import time
from contextlib import asynccontextmanager

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import wait_until_async

import sagittal
from sagittal import SagittalError, Track
from sagittal.live import AsyncClient, Server, track_of
from sagittal.live.broadcast.audio_clock import AudioClock
from sagittal_models import DEMO_SPEECH


class QueueSource(sagittal.Source):
    """A source that gives what the test puts into it."""

    name, sample_rate = "card", 16000

    def __init__(self, bursty=False):
        super().__init__("")
        self.bursty, self.queue = bursty, queue.SimpleQueue()

    def blocks(self):
        while (block := self.queue.get()) is not None:
            yield block[:, None]

    def put_samples(self, samples):
        for block in np.split(samples, len(samples) // 160):
            self.queue.put(block)


class RecordingSink(sagittal.Sink):
    name = "face"

    def __init__(self, animates=True, frame_rate=100):
        super().__init__("face://")
        self.animates, self.frame_rate, self.calls = animates, frame_rate, []

    def start(self, hello):
        self.calls.append(("start", time.time(), hello))

    def frames(self, track):
        self.calls.append(("frames", time.time(), track))

    def rest(self):
        self.calls.append(("rest", time.time(), None))

    def get_calls(self, kind):
        return [(at, what) for called, at, what in self.calls if called == kind]


@asynccontextmanager
async def run_server(*arguments, **options):
    server, ready = Server(*arguments, **options), asyncio.Future()
    task = asyncio.create_task(server.run(ready.set_result))
    await asyncio.wait([ready, task], return_when=asyncio.FIRST_COMPLETED)
    try:
        yield task, ready.result()
    finally:
        server.stop()
        await task


async def collect_messages(messages, extras=(), url=None):
    async for message in AsyncClient(url).subscribe(extras):
        messages.append(message)


def filter_by_type(messages, kind):
    return [message for message in messages if message["type"] == kind]


@pytest.fixture(scope="module")
def long_speech():
    return sagittal.read_audio(DEMO_SPEECH)[0][: 5 * 16000]


async def run_with_changes(model, audio, changes):
    """A subscriber's messages, with a change after each second of the audio."""
    source, messages = QueueSource(), []
    async with run_server(model, source):
        subscription = asyncio.create_task(collect_messages(messages, ["comparison"]))
        await wait_until_async(lambda: messages)
        for second, change in enumerate(changes):
            source.put_samples(audio[16000 * second : 16000 * (second + 1)])
            await wait_until_async(lambda second=second: len(filter_by_type(messages, "frame")) >= 100 * second + 90)
            await AsyncClient().control(**change)
        source.put_samples(audio[16000 * len(changes) :])
        source.queue.put(None)
        await subscription
    return messages


async def test_recording_and_comparing_change_no_frame_and_the_recording_is_in_step(default, long_speech, tmp_path):
    changes = [{"record": str(tmp_path)}, {"compare": "default"}, {"record": None}, {"compare": None}]
    messages = await run_with_changes(default, long_speech, changes)
    expected = default.invert(long_speech, 16000, lookahead=None)
    actual = track_of(default.channels, filter_by_type(messages, "frame"))
    np.testing.assert_array_equal(actual.seq, expected.seq)
    np.testing.assert_allclose(actual.values, expected.values, atol=0.01)
    compared = track_of(default.channels, filter_by_type(messages, "comparison"))
    assert len(compared) > 150
    assert abs(compared.values - expected.values[compared.seq]).mean() < 0.3
    (recording,) = sagittal.Corpus(tmp_path).utterances.values()
    audio, track = recording.audio()[0], recording.track()
    assert len(audio) == 160 * len(track) > 160 * 150
    first = min(range(85, 101), key=lambda seq: abs(long_speech[160 * seq :][: len(audio)] - audio).max())
    np.testing.assert_allclose(audio, long_speech[160 * first :][: len(audio)], atol=1e-4)
    np.testing.assert_allclose(track.values, expected.values[first : first + len(track)], atol=0.01)


async def test_a_model_that_takes_over_has_heard_what_went_before(default, long_speech):
    changes = [{"model": "default"}, {"lookahead_ms": 45}, {"lookahead_ms": None}, {"model": "default"}]
    messages = await run_with_changes(default, long_speech, changes)
    actual = track_of(default.channels, filter_by_type(messages, "frame"))
    np.testing.assert_array_equal(actual.seq, np.arange(500))
    switch_seqs = [hello["seq"] for hello in filter_by_type(messages, "hello")[1:]]
    for switch_seq, lookahead in zip(switch_seqs, (None, 45, None, None), strict=True):
        first = max(switch_seq - 100, 0)
        warmed_up = default.invert(long_speech[160 * first :], 16000, lookahead=lookahead)
        np.testing.assert_allclose(
            actual.values[switch_seq : switch_seq + 80], warmed_up.values[switch_seq - first :][:80], atol=0.01
        )


async def test_a_sink_is_started_when_a_slow_device_has_delivered(default, speech):
    source, sink = QueueSource(), RecordingSink(animates=False)
    source.latency = 0.1
    async with run_server(default, source, sinks=[sink]):
        statuses = AsyncClient().subscribe(["status"])
        assert [(await anext(statuses))["type"] for _ in range(2)] == ["hello", "status"]  # 0.5 s without audio
        await statuses.aclose()
        assert not sink.calls
        opened = time.time()
        source.put_samples(speech[:480])
        await wait_until_async(lambda: sink.calls)
    started, hello = sink.get_calls("start")[0]
    assert opened - 0.13 <= hello["start_time"] <= started - 0.11
    assert hello["seq"] == 0


@given(st.floats(-1e-3, 1e-3), st.integers(0, 100))
def test_the_clock_follows_drift_through_jitter_and_keeps_frames_in_order(drift, seed):
    ends = np.arange(1, 3001) * 0.01
    true_times = 50 + ends * (1 + drift)
    latency = np.random.default_rng(seed).exponential(0.004, len(ends))
    latency[0], latency[1000:1015] = 0.08, np.linspace(0.15, 0.01, 15)  # buffered audio at first, and later a stall
    clock, stamps = AudioClock(), []
    for end, arrived in zip(ends, np.maximum.accumulate(true_times + latency)):
        clock.add_block(0.01, arrived)
        stamps.append(clock.start_time + end)
    assert abs(stamps - true_times)[100:].max() < 0.003
    assert np.all(np.diff(stamps) > 0)


def assert_paced(frame_calls, start_time):
    """No frame came before its sound. How late it may be depends on the machine, so that is not asked."""
    assert all(len(track) == 1 and at >= start_time + 0.98 * track.times[0] - 0.01 for at, track in frame_calls)


async def test_a_burst_from_a_pipe_is_paced_at_the_sinks_rate_and_ends_at_rest(default, speech):
    source, sink = QueueSource(bursty=True), RecordingSink(frame_rate=30)
    async with run_server(default, source, sinks=[sink]) as (server_task, _):
        start_time = time.time()
        source.queue.put(speech)
        source.queue.put(None)
        await server_task
    assert_paced(sink.get_calls("frames"), start_time)
    expected = sagittal.retime(default.invert(speech, 16000, lookahead=None), 30)
    np.testing.assert_allclose(
        Track.join(track for _, track in sink.get_calls("frames")).values, expected.values, atol=0.01
    )
    assert sink.calls[-1][0] == "rest"
    assert sink.get_calls("start")[0][1]["frame_rate"] == 30


async def test_a_clients_utterances_are_played_one_after_another(default, speech):
    async with run_server(default, sinks=[sink := RecordingSink()]):
        start_time = time.time()
        await AsyncClient().invert(speech, 16000, sinks=False)
        for _ in range(2):
            await AsyncClient().invert(speech[:8000], 16000)
        await wait_until_async(lambda: len(sink.get_calls("frames")) == 100 and sink.calls[-1][0] == "rest")
    frame_calls = sink.get_calls("frames")
    assert [track.seq[0] for _, track in frame_calls] == [*range(50), *range(50)]
    assert len(sink.get_calls("start")) == 2
    assert_paced(frame_calls[:50], start_time)
    assert_paced(frame_calls[50:], start_time + 0.48)


@pytest.mark.parametrize("ending", ["cancel", "cut off", "stall"])
async def test_the_face_returns_to_rest(default, speech, ending):
    async with run_server(default, sinks=[sink := RecordingSink()]) as (_, (address,)):
        reader, writer = await asyncio.open_unix_connection(address.host)
        reading = asyncio.create_task(reader.read())
        samples = speech[:4000] if ending == "stall" else np.tile(speech, 120)
        writer.write(msgpack.packb({"type": "start", "sample_rate": 16000, "encoding": "f32le"}))
        for block in np.array_split(samples, 20):
            writer.write(msgpack.packb({"type": "audio", "data": block.tobytes()}))
        await wait_until_async(lambda: sink.get_calls("frames"))
        if ending == "cancel":
            writer.write(msgpack.packb({"type": "cancel"}))
        elif ending == "cut off":
            writer.transport.abort()
        await wait_until_async(lambda: sink.calls[-1][0] == "rest")
        assert len(sink.get_calls("frames")) < 6000
        writer.close()
        reading.cancel()


def test_only_sinks_that_animate_take_clients(default):
    with pytest.raises(SagittalError, match="give a source"):
        Server(default, sinks=[RecordingSink(animates=False)])


async def test_only_the_owner_hears_the_audio(default, speech, private_runtime_directory):
    source, owner, guest = QueueSource(), [], []
    listen = [f"unix://{private_runtime_directory}/s", "tcp://127.0.0.1:0"]
    async with run_server(default, source, listen=listen) as (_, addresses):
        subscription = asyncio.gather(
            *(collect_messages(m, ["audio"], str(url)) for m, url in zip((owner, guest), addresses))
        )
        await wait_until_async(lambda: owner and guest)
        source.put_samples(speech)
        source.queue.put(None)
        await subscription
    received_audio = np.frombuffer(b"".join(message["data"] for message in filter_by_type(owner, "audio")), "<i2")
    np.testing.assert_allclose(received_audio / 32768, speech, atol=1e-4)
    assert len(filter_by_type(guest, "frame")) == 100
    assert not filter_by_type(guest, "audio")


@pytest.mark.parametrize("kind", ["measured", "estimated"])
async def test_a_subscriber_is_told_what_the_reference_is(default, speech, speech_file, kind):
    track = default.invert(speech, 16000)
    stored = track if kind == "estimated" else Track(track.channels, track.times, track.values)
    sagittal.write_track(speech_file.with_suffix(".csv"), stored)
    async with run_server(default, sagittal.open_source(str(speech_file))):
        messages = AsyncClient().subscribe(["reference"])
        hello, frame = await anext(messages), await anext(messages)
        await messages.aclose()
    assert hello["reference"] == kind
    np.testing.assert_allclose(frame["reference"], track.values[0], atol=0.002)
