"""Calls each sink on its own thread, at the sink's frame rate and, if it animates, in time with the audio."""

import asyncio
import logging
import math
import threading
import time
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from ...core.constants import FRAME_RATE, Array
from ...plugin.endpoints import Sink
from ...plugin.failures import describe_exception
from ...tracks.retiming import Retimer
from ...tracks.track import Track
from ..metrics import ServerMetrics
from ..protocol.messages import Message
from .audio_clock import to_unix_time

log = logging.getLogger("sagittal")
MAX_QUEUE_LENGTH = 1000
MAX_PACED_FRAMES = 600 * FRAME_RATE
REST_TIMEOUT_S = 0.25
"""How long frames may be overdue, beyond the lookahead, before the sink returns to rest."""
CATCH_UP_RATE = 0.02
"""The fraction by which playback speeds up while it lags slightly behind real-time audio."""
SWITCH_TIMEOUT_S = 1.0
CLOCK_STEP_S = 1e-4


class SinkItem(NamedTuple):
    """Frames and their audio. The sink is restarted if `hello` is not the same object as in the previous item."""

    stream: object
    hello: Message
    audio: Array
    track: Track
    start_time: float | None
    """The `time.monotonic` of frame 0, or None to start playing on arrival."""
    paced: bool
    """Whether the audio may arrive faster than real time."""
    arrival_time: float


class SinkWorker:
    """Calls a sink in order. A sink that raises is closed, and the server continues."""

    def __init__(self, sink: Sink, metrics: ServerMetrics) -> None:
        self.sink, self._metrics = sink, metrics
        self.failure = ""
        self._queue: deque[SinkItem | None] = deque()  # None marks the end of an utterance
        self._queued_frames = 0
        self._condition = threading.Condition()
        self._closing = self._pacing_disabled = self._cancelled = self._moving = False
        self._current_item: SinkItem | None = None
        self._retimer = Retimer(sink.frame_rate)
        self._playback_origin = self._playback_end = self._reported_start_time = 0.0
        self._thread = threading.Thread(target=self._run, name="sagittal-sink", daemon=True)
        self._thread.start()

    @property
    def full(self) -> bool:
        """Whether the producer should wait for this sink."""
        if self.failure or self._pacing_disabled:
            return False
        return self._queued_frames > MAX_PACED_FRAMES or (self.sink.lossless and len(self._queue) > MAX_QUEUE_LENGTH)

    def put(self, item: SinkItem | None) -> None:
        with self._condition:
            if self.failure or (item is None and self._queue and self._queue[-1] is None):
                return
            must_keep = self.sink.lossless or (self.sink.animates and (item is None or item.paced))
            if len(self._queue) >= MAX_QUEUE_LENGTH and not must_keep and (dropped := self._pop_item()):
                self._metrics.row["dropped_frames_total"] += len(dropped.track)
            self._queue.append(item)
            if item and self._needs_pacing(item):
                self._queued_frames += len(item.track)
            self._condition.notify()

    def cancel(self, stream: object) -> None:
        """Drop the queued items of `stream`, and interrupt the one that is playing."""
        with self._condition:
            queued = [self._pop_item() for _ in range(len(self._queue))]
            for item in queued:
                if item is None or item.stream is not stream:
                    self.put(item)
            self._cancelled |= self._current_item is not None and self._current_item.stream is stream
            self._condition.notify()

    def disable_pacing(self) -> None:
        """Stop waiting for playback time, because the server is stopping."""
        with self._condition:
            self._pacing_disabled = True
            self._condition.notify()

    async def close(self) -> None:
        """Close the sink after it has played the queued items."""
        with self._condition:
            self._closing = True
            self._condition.notify()
        while self._thread.is_alive():
            current = self._current_item
            duration_s = len(current.track) / FRAME_RATE if current else 0
            await asyncio.to_thread(self._thread.join, 2 + duration_s)
            if self._current_item is current and not self.sink.lossless:
                return  # the sink is blocked

    def _needs_pacing(self, item: SinkItem) -> bool:
        return item.paced and self.sink.animates

    def _pop_item(self) -> SinkItem | None:
        item = self._queue.popleft()
        if item and self._needs_pacing(item):
            self._queued_frames -= len(item.track)
        return item

    def _run(self) -> None:
        try:
            try:
                while self._process_next_item():
                    pass
                self._end_utterance()
            finally:
                self.sink.close()
        except Exception as error:
            self.failure = f"{self.sink.url}: the sink stopped: {describe_exception(error)}"
            log.error("%s", self.failure)

    def _process_next_item(self) -> bool:
        timeout = (
            REST_TIMEOUT_S + self._current_item.hello["lookahead_ms"] / 1000 if self._current_item else REST_TIMEOUT_S
        )
        with self._condition:
            stalled = not self._condition.wait_for(
                lambda: self._queue or self._closing or self._cancelled, timeout if self._moving else None
            )
            if self._closing and not self._queue:
                return False
            previous, item = self._current_item, None if stalled or self._cancelled else self._pop_item()
            self._current_item = item or previous
        if stalled:
            self._return_to_rest()
        elif item is None:
            self._end_utterance()
        else:
            self._play_item(item, previous)
        return True

    def _play_item(self, item: SinkItem, previous: SinkItem | None) -> None:
        first_seq = int(item.track.seq[0])
        is_new_stream = previous is None or item.hello is not previous.hello
        if is_new_stream or (previous and previous.track.seq[-1] + 1 != first_seq):
            self._restart_retimer()
        if self._needs_pacing(item):
            self._update_playback_clock(item, is_new_stream)
        start_time = self._playback_origin if item.start_time is None or self._needs_pacing(item) else item.start_time
        if is_new_stream:
            rate = self._retimer.frame_rate
            overrides = {
                "frame_rate": rate,
                "start_time": to_unix_time(start_time),
                "seq": math.ceil(first_seq * rate / FRAME_RATE),
            }
            self.sink.start(item.hello | overrides)
            self._reported_start_time = start_time
        elif abs(start_time - self._reported_start_time) > CLOCK_STEP_S:
            self.sink.clock(to_unix_time(start_time))
            self._reported_start_time = start_time
        self.sink.audio(item.audio)
        self._send_frames(self._retimer.push(item.track))

    def _update_playback_clock(self, item: SinkItem, is_new_stream: bool) -> None:
        """Behave like a media player: start at once, and pause on each buffer underrun."""
        first_time = float(item.track.times[0])
        lead_s = self._playback_origin + first_time - item.arrival_time
        if is_new_stream:
            self._playback_origin = max(item.arrival_time, self._playback_end) - first_time
        elif lead_s < 0:
            self._playback_origin -= lead_s
        elif lead_s < REST_TIMEOUT_S:
            self._playback_origin -= min(lead_s, CATCH_UP_RATE * min(len(item.track) / FRAME_RATE, REST_TIMEOUT_S))
        self._playback_end = self._playback_origin + first_time + len(item.track) / FRAME_RATE

    def _send_frames(self, track: Track) -> None:
        if not self.sink.animates:
            if len(track):
                self.sink.frames(track)
            return
        paced = self._current_item is not None and self._current_item.paced
        for row, frame_time in enumerate(track.times.tolist()):
            with self._condition:
                wait_s = self._playback_origin + frame_time - time.monotonic() if paced else 0
                if self._condition.wait_for(lambda: self._cancelled or self._pacing_disabled, wait_s):
                    return
            self._moving = True
            self.sink.frames(track.rows(slice(row, row + 1)))

    def _restart_retimer(self) -> None:
        self._send_frames(self._retimer.flush())
        self._retimer = Retimer(self.sink.frame_rate)

    def _end_utterance(self) -> None:
        self._restart_retimer()
        with self._condition:
            continues = self._queued_frames and not self._cancelled  # the next utterance follows without a pause
            if self._cancelled:
                self._playback_end = 0.0
            self._cancelled, self._current_item = False, None
        if not continues:
            self._return_to_rest()

    def _return_to_rest(self) -> None:
        if self._moving:
            self._moving = False
            self.sink.rest()


class ClientSinks:
    """The sinks of a server without a source. They play one client at a time, in order of arrival."""

    def __init__(self, sinks: Sequence[Sink], metrics: ServerMetrics) -> None:
        self.workers = [SinkWorker(sink, metrics) for sink in sinks]
        self.posts = [post for sink in sinks for post in sink.posts]
        self._active_stream: object = None
        self._last_frame_time = 0.0

    @property
    def full(self) -> bool:
        return any(worker.full for worker in self.workers)

    def play(self, stream: object, hello: Message, audio: Array, track: Track) -> None:
        """Queue `track`, unless another stream is in an utterance and sent frames within `SWITCH_TIMEOUT_S`."""
        now = time.monotonic()
        if stream is not self._active_stream:
            if self._active_stream is not None and now - self._last_frame_time < SWITCH_TIMEOUT_S:
                return
            self.end_utterance(self._active_stream)
        self._active_stream, self._last_frame_time = stream, now
        for worker in self.workers:
            worker.put(SinkItem(stream, hello, audio, track, None, True, now))

    def end_utterance(self, stream: object) -> None:
        if stream is not None and stream is self._active_stream:
            self._active_stream = None
            for worker in self.workers:
                worker.put(None)

    def cancel(self, stream: object) -> None:
        self.end_utterance(stream)
        for worker in self.workers:
            worker.cancel(stream)
