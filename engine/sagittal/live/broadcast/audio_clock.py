"""Maps a source's samples to the computer's clock."""

import math
import time

WINDOW_S = 1.0
MAX_SLEW = 0.005
"""The maximum change of the estimate per second of audio. Sound cards drift by a tenth of that at worst."""
SETTLING_S, SETTLING_SLEW = 1.0, 0.5  # a device may start with audio that it had buffered
MAX_OFFSET_S = 0.25


class AudioClock:
    """A block can arrive late but never early, so the minimum latency over the last two windows gives the offset."""

    def __init__(self) -> None:
        self.start_time: float | None = None
        """The `time.monotonic` of the first sample, assuming that the nominal sample rate is exact."""
        self._audio_s = self._window_end_s = 0.0
        self._window_min = self._previous_window_min = math.inf

    def add_block(self, duration_s: float, end_time: float) -> None:
        """Update `start_time` with a block of `duration_s` that ended no later than `end_time`."""
        if self._audio_s >= self._window_end_s:
            self._window_end_s = self._audio_s + WINDOW_S
            self._previous_window_min, self._window_min = self._window_min, math.inf
        self._audio_s += duration_s
        self._window_min = min(self._window_min, end_time - self._audio_s)
        measured = min(self._window_min, self._previous_window_min)
        if self.start_time is None or measured - self.start_time > MAX_OFFSET_S:  # the first block, or a paused pipe
            self.start_time = measured
        elif measured - self.start_time > -MAX_OFFSET_S:  # otherwise the audio is arriving faster than real time
            max_step = duration_s * (SETTLING_SLEW if self._audio_s < SETTLING_S else MAX_SLEW)
            self.start_time += min(max(measured - self.start_time, -max_step), max_step)


def to_unix_time(monotonic_time: float) -> float:
    while True:
        monotonic_now, unix_now = time.monotonic(), time.time()
        if time.monotonic() - monotonic_now < 1e-4:  # otherwise another thread ran between the two reads
            return unix_now + monotonic_time - monotonic_now
