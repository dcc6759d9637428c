"""Audio output through miniaudio, and the playback clock that drives the display."""

import queue
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from sagittal import Array, SagittalError

PERIOD_MS = 40
PERIOD_COUNT = 2
DEVICE_DELAY_S = PERIOD_MS * (PERIOD_COUNT - 1) / 1000  # from submitting a period until its first sample plays
PREFETCH_BLOCK_COUNT = 10
IDLE_TIMEOUT_S = 3.0


class SilentPlayback:
    """A playback clock without audio."""

    def __init__(self) -> None:
        self._start_time = time.monotonic()

    def get_position(self) -> float:
        """Return the seconds played."""
        return time.monotonic() - self._start_time

    def stop(self) -> None:
        """Do nothing: there is no thread to stop."""


class Playback:
    """Plays one audio segment. A thread prefetches `blocks`, and the clock advances as the device reads samples."""

    def __init__(self, blocks: Iterator[Array], sample_rate: int) -> None:
        self._sample_rate = sample_rate
        self._queue: queue.Queue[Array | None] = queue.Queue(PREFETCH_BLOCK_COUNT)
        self._buffer = np.zeros(0, np.float32)
        self._stopped = self._ended = False
        self._consumed_count = 0
        self._start_time = np.inf
        self._position = 0.0
        threading.Thread(target=self._prefetch, args=[blocks], name="sagittal-sound", daemon=True).start()

    def get_position(self) -> float:
        """Return the seconds played. The clock keeps running after the last sample."""
        consumed_s = np.inf if self._ended else self._consumed_count / self._sample_rate
        self._position = max(self._position, min(time.monotonic() - self._start_time, consumed_s))
        return self._position

    def stop(self) -> None:
        self._stopped = True
        with suppress(queue.Empty):  # draining the queue unblocks the prefetch thread
            while True:
                self._queue.get_nowait()

    def read_samples(self, count: int) -> Array:
        """Return the next `count` samples for the device, or fewer on an underrun."""
        with suppress(queue.Empty):
            while len(self._buffer) < count and not self._ended:
                block = self._queue.get_nowait()
                self._ended = block is None
                self._buffer = self._buffer if block is None else np.concatenate([self._buffer, block])
        samples, self._buffer = self._buffer[: 0 if self._stopped else count], self._buffer[count:]
        if len(samples) or (self._ended and not self._consumed_count):
            self._start_time = time.monotonic() + DEVICE_DELAY_S - self._consumed_count / self._sample_rate
            self._consumed_count += max(len(samples), 1)
        return samples

    def _prefetch(self, blocks: Iterator[Array]) -> None:
        with suppress(SagittalError):  # the inversion thread reads the same file and reports its errors
            for block in blocks:
                self._queue.put(block)
                if self._stopped:
                    return
        self._queue.put(None)


def list_backends() -> list[Any]:
    """Return the enabled backends, without the null backend."""
    import miniaudio

    enabled = miniaudio.get_enabled_backends() - {miniaudio.Backend.NULL, miniaudio.Backend.CUSTOM}
    return [backend for backend in miniaudio.Backend if backend in enabled]


class AudioOutput:
    """The default output device, opened on first use and closed after `IDLE_TIMEOUT_S` without audio."""

    def __init__(self) -> None:
        self.unavailable = False
        """Whether the last attempt to open the device failed."""
        self._device: Any = None
        self._playback: Playback | None = None
        self._last_output_time = 0.0

    def play(self, blocks: Iterator[Array], sample_rate: int) -> Playback | SilentPlayback:
        if not self._device or self._device.sample_rate != sample_rate:
            self._open_device(sample_rate)
        if self.unavailable:
            return SilentPlayback()
        self._last_output_time = time.monotonic()
        self._playback = Playback(blocks, sample_rate)
        return self._playback

    def release_if_idle(self) -> bool:
        """Close an idle or disconnected device. Return True if it was closed, so the caller can restart playback."""
        if self._device and time.monotonic() - self._last_output_time > IDLE_TIMEOUT_S:
            self.close()
            return True
        return False

    def close(self) -> None:
        if self._device:
            self._device.close()
        self._device = self._playback = None

    def _open_device(self, sample_rate: int) -> None:
        import miniaudio

        self.close()
        next(generator := self._generate_blocks())
        try:
            self._device = miniaudio.PlaybackDevice(
                miniaudio.SampleFormat.FLOAT32,
                nchannels=1,
                sample_rate=sample_rate,
                buffersize_msec=PERIOD_MS,
                callback_periods=PERIOD_COUNT,
                backends=list_backends(),
                app_name="Sagittal",
            )
            self._device.start(generator)
        except miniaudio.MiniaudioError:
            self.close()
        self.unavailable = not self._device

    def _generate_blocks(self) -> Generator[bytes, int, None]:
        """Yield the number of samples that miniaudio sends in. It pads a short block with silence."""
        count = yield b""
        while True:
            playback = self._playback
            samples = playback.read_samples(count) if playback else np.zeros(0, np.float32)
            if len(samples):
                self._last_output_time = time.monotonic()
            count = yield samples.clip(-1, 1).tobytes()
