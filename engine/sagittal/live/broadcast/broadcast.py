"""The server's own source, inverted once for all subscribers and sinks."""

import asyncio
import logging
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from ...audio.framing import as_floats
from ...core.constants import FRAME_RATE, Array
from ...core.errors import SagittalError
from ...inference.model import Model
from ...plugin.endpoints import Gap, Notice, Sink, Source
from ...tracks.track import Track
from ..config import ServerConfig
from ..metrics import ServerMetrics
from ..protocol import messages
from ..protocol.messages import Message
from ..scheduling.scheduler import SchedulerPool
from .audio_clock import AudioClock, to_unix_time
from .audio_history import AudioHistory
from .sink_worker import SinkItem, SinkWorker
from .source_reader import SourceBlock, SourceReader
from .source_stream import SourceStream
from .subscriber import Subscriber

log = logging.getLogger("sagittal")
WARM_UP_FRAMES = FRAME_RATE
"""How much past audio a replacement model is given, so that its state does not start from silence."""


class Broadcast:
    """Only a gap in the audio or a new source resets the models. `seq` keeps counting through every change."""

    def __init__(
        self,
        config: ServerConfig,
        sinks: Sequence[Sink],
        repeat: bool,
        schedulers: SchedulerPool,
        metrics: ServerMetrics,
    ) -> None:
        self._config, self._repeat, self._schedulers, self._metrics = config, repeat, schedulers, metrics
        self.subscribers: set[Subscriber] = set()
        self.sink_workers = [SinkWorker(sink, metrics) for sink in sinks]
        self._reader: SourceReader | None = None
        self._start_requested = asyncio.Event()
        self._lock = asyncio.Lock()
        self._stopped = False
        self._source_first_seq = 0
        self._delay_ms = 0.0
        self._notice = ""
        self._open_streams: list[SourceStream] = []
        self._reset_streams(0)
        if sinks or self._source.live:
            self._start_requested.set()

    @property
    def _source(self) -> Source:
        assert self._config.source is not None
        return self._config.source

    def subscribe(self, subscriber: Subscriber) -> None:
        self._start_requested.set()
        self.subscribers.add(subscriber)
        subscriber.put([self._build_hello()])

    def get_status(self) -> Message:
        recorder = self._config.recorder
        return {
            "delay_ms": round(self._delay_ms, 1),
            "notice": self._notice or "; ".join(worker.failure for worker in self.sink_workers if worker.failure),
            "recording": recorder.url.partition("://")[2] if recorder else None,
            "start_time": to_unix_time(self._start_time),
        }

    def publish(self, message: Message) -> None:
        for subscriber in self.subscribers:
            subscriber.put([message])

    def stop(self) -> None:
        self._stopped = True
        self._start_requested.set()
        if self._reader:
            self._reader.stop()

    async def run(self) -> None:
        """Run until the source ends or `stop` is called, and deliver the last frames."""
        try:
            await self._start_requested.wait()
            while not self._stopped:
                source = self._source
                await self._play_source(source)
                if source is self._source:
                    break
            async with self._lock:
                await self._flush_streams()
        finally:
            self._stopped = True
            self._close_streams()

    async def reconfigure(self, config: ServerConfig) -> None:
        async with self._lock:
            if self._stopped:
                raise SagittalError("the server is shutting down")
            if config.source is not self._source:
                await self._flush_streams()
            previous, self._config = self._config, config
            old_recorder = None if config.recorder is previous.recorder else previous.recorder
            old_workers = [worker for worker in self.sink_workers if worker.sink is old_recorder]
            self.sink_workers = [worker for worker in self.sink_workers if worker not in old_workers]
            if config.recorder and config.recorder is not previous.recorder:
                self.sink_workers.append(SinkWorker(config.recorder, self._metrics))
            if config.source is previous.source:
                await self._switch_models(previous)
            else:
                self._source_first_seq, self._notice = self._main.next_seq, ""
                if self._reader:
                    self._reader.stop()
                self._reset_streams(self._main.next_seq)
                self.publish(self._build_hello())
        for worker in old_workers:
            await worker.close()

    async def _play_source(self, source: Source) -> None:
        self._reader = reader = SourceReader(source, self._repeat)
        try:
            while (item := await reader.read_item()) is not None:
                async with self._lock:
                    if source is not self._source or self._stopped:
                        break
                    if isinstance(item, Exception):
                        await self._flush_streams()
                        raise item
                    if isinstance(item, Notice):
                        self._set_notice(item.text)
                    elif isinstance(item, Gap):
                        await self._skip_frames(round(item.seconds * FRAME_RATE))
                    else:
                        await self._process_block(item)
        finally:
            await reader.close()

    def _reset_streams(self, seq: int) -> None:
        self._history = AudioHistory(self._source.sample_rate, self._source.audio_channels, seq)
        self._clock = AudioClock()
        self._open_comparison(seq)
        self._open_main(seq)
        self._close_streams(keep=(self._main, self._comparison))

    def _open_main(self, seq: int) -> None:
        model = self._config.model
        self._extra_columns = messages.get_extra_columns(model)
        self._main = self._open_stream(model, self._extra_columns, seq)
        self._reference = self._source.reference(model.channels)
        self._sink_hello = self._build_hello()

    def _open_comparison(self, seq: int) -> None:
        model = self._config.comparison_model
        self._comparison = self._open_stream(model, (), seq) if model else None

    def _open_stream(self, model: Model, extras: Iterable[str], seq: int) -> SourceStream:
        stream = SourceStream(self._schedulers, self._config, model, extras, self._get_warm_up_seq(seq), seq)
        self._open_streams.append(stream)
        return stream

    def _close_streams(self, keep: Sequence[SourceStream | None] = ()) -> None:
        for stream in set(self._open_streams).difference(keep):
            self._open_streams.remove(stream)
            stream.close()

    def _get_warm_up_seq(self, seq: int) -> int:
        return max(seq - WARM_UP_FRAMES, self._history.first_seq)

    async def _switch_models(self, previous: ServerConfig) -> None:
        """Reopen the streams whose model or lookahead differs from `previous`, and give them the recent audio."""
        config, seq = self._config, self._main.next_seq
        lookahead_changed = config.lookahead != previous.lookahead
        main_changed = lookahead_changed or config.model is not previous.model
        comparison_changed = lookahead_changed or config.comparison_model is not previous.comparison_model
        if not main_changed and not comparison_changed:
            return
        if comparison_changed:
            self._open_comparison(seq)
        if main_changed:
            self._open_main(seq)
        self._close_streams(keep=(self._main, self._comparison))
        self.publish(self._build_hello())
        recent_audio = self._history.get_samples(self._get_warm_up_seq(seq))
        if main_changed:
            await self._deliver_track(await self._main.push(recent_audio))
        if comparison_changed and self._comparison:
            self._publish_comparison(await self._comparison.push(recent_audio))

    @property
    def _start_time(self) -> float:
        """The `time.monotonic` of frame 0. Until audio arrives, its first sample is assumed to be now."""
        first_sample_time = time.monotonic() if self._clock.start_time is None else self._clock.start_time
        return first_sample_time - self._history.first_seq / FRAME_RATE

    def _build_hello(self) -> Message:
        comparison, reference = self._comparison, None
        if self._reference is not None:
            reference = "estimated" if self._source.reference_estimated else "measured"
        return messages.build_hello(self._main.model, self._main.lookahead_ms) | {
            "source": self._source.description,
            "sample_rate": self._source.sample_rate,
            "audio_channels": self._source.audio_channels,
            "start_time": to_unix_time(self._start_time),
            "seq": self._main.next_seq,
            "reference": reference,
            "comparison": messages.describe_model(comparison.model, comparison.lookahead_ms) if comparison else None,
        }

    def _set_notice(self, notice: str) -> None:
        if notice != self._notice:
            log.warning("%s", notice or f"{self._source.description} is back")
            self._notice = notice

    async def _skip_frames(self, frame_count: int) -> None:
        await self._flush_streams()
        self._reset_streams(self._main.next_seq + frame_count)
        self._metrics.row["dropped_frames_total"] += frame_count
        log.warning("%s: %d ms of audio were lost", self._source.description, frame_count * 1000 // FRAME_RATE)
        self.publish({"type": "gap", "dropped": frame_count})

    async def _process_block(self, block: SourceBlock) -> None:
        sample_rate = self._source.sample_rate
        self._clock.add_block(len(block.samples) / sample_rate, block.arrival_time - self._source.latency)
        self._history.append(block.samples)
        if (track := await self._main.push(block.samples)) is not None:
            await self._deliver_track(track)
            audio_end_s = self._history.first_seq / FRAME_RATE + self._history.sample_count / sample_rate
            self._delay_ms = 1000 * (audio_end_s - track.times[0] + time.monotonic() - block.arrival_time)
        if self._comparison:
            self._publish_comparison(await self._comparison.push(block.samples))

    async def _flush_streams(self) -> None:
        await self._deliver_track(await self._main.flush())
        if self._comparison:
            self._publish_comparison(await self._comparison.flush())
        for worker in self.sink_workers:
            worker.put(None)

    async def _deliver_track(self, track: Track | None) -> None:
        if track is None:
            return
        audio = self._history.get_samples(self._main.next_seq - len(track), self._main.next_seq)
        self._history.discard_before(self._main.next_seq - WARM_UP_FRAMES)
        self._publish_frames(track, audio)
        if self.sink_workers:
            track = messages.drop_extras(track, self._extra_columns)
            item = SinkItem(
                self, self._sink_hello, audio, track, self._start_time, self._source.bursty, time.monotonic()
            )
            for worker in self.sink_workers:
                while worker.full:
                    await asyncio.sleep(0.01)
                worker.put(item)

    def _publish_frames(self, track: Track, audio: Array) -> None:
        if self._reference is not None:
            rows = np.take(self._reference, track.seq - self._source_first_seq, axis=0, mode="wrap")
            track = replace(track, extras=track.extras | {"reference": rows})
        by_extras: dict[frozenset[str], list[Message]] = {}
        for subscriber in self.subscribers:
            if (extras := subscriber.extras) not in by_extras:
                by_extras[extras] = [self._encode_audio(float(track.times[0]), audio)] if "audio" in extras else []
                by_extras[extras] += messages.frames(messages.drop_extras(track, self._extra_columns, extras), extras)
            subscriber.put(by_extras[extras])

    def _encode_audio(self, start_s: float, audio: Array) -> Message:
        samples = as_floats(audio, self._source.audio_channels)
        channel = self._main.slot.channel if self._main.slot else None
        mono = samples[:, channel - 1] if channel else samples.mean(axis=1)
        data = np.rint(mono * 32768).clip(-32768, 32767).astype("<i2").tobytes()
        return {"type": "audio", "time": start_s, "data": data}

    def _publish_comparison(self, track: Track | None) -> None:
        if track is not None:
            for message in messages.frames(track, kind="comparison"):
                self.publish(message)
