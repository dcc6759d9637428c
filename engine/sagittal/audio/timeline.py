"""Placement of decoded audio on the media's timeline, by its container timestamps."""

import math
from dataclasses import dataclass

from ..core.errors import SagittalError

MIN_START_DELAY_S = 0.01  # a smaller delay is the encoder's, or rounding
JITTER_TOLERANCE_S = 0.05  # recorders take timestamps from a wall clock, and Matroska rounds them
BASE_SILENCE_S, MAX_SILENCE_RATIO = 3600, 20  # all gaps together may last an hour plus 20 times the decoded audio


@dataclass
class MediaTimeline:
    """Keeps the output sample index within `tolerance_s` of the timestamps, by inserting silence or dropping samples.

    A timestamp that goes back, or forward by over `max_jump_s`, starts a concatenated file, which follows directly.
    """

    sample_rate: int
    origin_s: float | None = None
    """The timestamp of output sample 0. If None, the first frame's."""
    tolerance_s: float = JITTER_TOLERANCE_S
    max_jump_s: float = math.inf
    position: int = 0
    """The index of the next output sample."""
    silence_count: int = 0
    has_restarted: bool = False
    _previous_s: float = -math.inf

    def align_frame(self, time_s: float | None, sample_count: int) -> int:
        """Advance past a frame. Return the samples of silence to insert before it or, if negative, to drop from it."""
        shift = 0
        if time_s is not None and time_s != self._previous_s:
            if offset_s := self._measure_offset(time_s):
                shift = max(round(offset_s * self.sample_rate), -sample_count)
            self._previous_s = time_s
        if shift > 0:
            decoded_count = self.position - self.silence_count
            self.silence_count += shift
            if self.silence_count > BASE_SILENCE_S * self.sample_rate + MAX_SILENCE_RATIO * decoded_count:
                raise SagittalError(
                    f"the timestamps have gaps of {self.silence_count / self.sample_rate:.0f} s in "
                    f"{decoded_count / self.sample_rate:.2f} s of audio, so they are probably damaged; export it again"
                )
        self.position += shift + sample_count
        return shift

    def _measure_offset(self, time_s: float) -> float:
        """Return the seconds by which a frame at `time_s` must move, and reset the origin where a file starts."""
        position_s = self.position / self.sample_rate
        offset_s = 0.0 if self.origin_s is None else time_s - self.origin_s - position_s
        if self.origin_s is None or not self.position:
            if offset_s >= MIN_START_DELAY_S:
                return offset_s
        elif abs(offset_s) <= self.tolerance_s:
            return 0
        elif time_s > self._previous_s and offset_s <= self.max_jump_s:
            return offset_s
        else:
            self.has_restarted = True
        self.origin_s = time_s - position_s
        return 0
