"""Frame rate conversion that preserves closures between output frames."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from ..core.constants import FRAME_RATE, Array
from ..core.errors import SagittalError
from .frames import map_columns
from .interpolation import interpolate_frames
from .track import Track

MIN_FRAME_RATE, MAX_FRAME_RATE = 1, 240
MIN_CLOSURE_ERROR_MM = 0.2
"""A frame is moved onto a closure only if interpolation would miss the closure by more than this."""
EPSILON = 1e-6


class Retimer:
    """Converts one stream's frames incrementally to `frame_rate` frames per second. `retime` converts a whole track.

    Frame k describes the time k / `frame_rate` and is interpolated between the model's frames. If the aperture of the
    lips, or else of the tongue tip or dorsum, has a minimum within half a frame of that time, frame k is a copy of that
    frame in every column. This adds half an output frame plus 10 ms of latency.
    """

    def __init__(self, frame_rate: float) -> None:
        if not MIN_FRAME_RATE <= frame_rate <= MAX_FRAME_RATE:
            raise SagittalError(f"frame rate must be {MIN_FRAME_RATE} to {MAX_FRAME_RATE}, got {frame_rate}")
        self.frame_rate = int(frame_rate) if frame_rate == int(frame_rate) else frame_rate
        self._step = FRAME_RATE / frame_rate
        self._buffer = Track((), np.empty(0), np.empty((0, 0)))
        self._next_seq: int | None = None

    @property
    def lookahead_ms(self) -> float:
        """The maximum latency that the conversion adds."""
        return 0 if self._step == 1 else (self._step / 2 + 1) * 1000 / FRAME_RATE

    def push(self, track: Track) -> Track:
        """Append `track`, which must continue the previous one, and return the converted frames that are final."""
        if self._step == 1:
            self._buffer = track.rows(slice(0))
            return track
        self._buffer = Track.join([self._buffer, track]) if len(self._buffer) else track
        return self._convert(ended=False)

    def flush(self) -> Track:
        """Return the remaining frames at the end of the stream."""
        return self._convert(ended=True)

    def run(self, pieces: Iterable[Track]) -> Iterator[Track]:
        """Push each of `pieces`, then flush, yielding each result."""
        for chunk in pieces:
            yield self.push(chunk)
        yield self.flush()

    def _convert(self, ended: bool) -> Track:
        buffered, step = self._buffer, self._step
        if not len(buffered):
            return replace(buffered, frame_rate=self.frame_rate)
        first = round(buffered.times[0] * FRAME_RATE)
        last = first + len(buffered) - 1
        if self._next_seq is None:
            self._next_seq = math.ceil(first / step - EPSILON)
        # A minimum can be detected only once the following frame has arrived.
        stop = math.ceil((last + 1) / step - EPSILON) if ended else math.floor(last / step - 0.5 + EPSILON) + 1
        if stop <= self._next_seq:
            return replace(buffered.rows(slice(0)), frame_rate=self.frame_rate)
        seqs = np.arange(self._next_seq, stop)
        indices = np.minimum(np.round(seqs * step, 6), last) - first
        for aperture in _compute_apertures(buffered):
            minima = np.flatnonzero((aperture[1:-1] < aperture[:-2]) & (aperture[1:-1] <= aperture[2:])) + 1
            if not len(minima):
                continue
            minima = minima[np.argsort(-aperture[minima], kind="stable")]  # the smallest in a frame is set last
            output_rows = np.floor((minima + first) / step + 0.5 + EPSILON).astype(int) - self._next_seq
            inside = (output_rows >= 0) & (output_rows < len(indices))
            minima, output_rows = minima[inside], output_rows[inside]
            missed = _sample_rows(aperture, indices[output_rows]) - aperture[minima] > MIN_CLOSURE_ERROR_MM
            indices[output_rows[missed]] = minima[missed]
        self._next_seq += len(seqs)
        self._buffer = buffered.rows(slice(max(math.floor((self._next_seq - 0.5) * step) - 1 - first, 0), None))
        return replace(
            buffered,
            times=seqs / self.frame_rate,
            values=_sample_rows(buffered.values, indices),
            extras=map_columns(lambda column: _sample_rows(column, indices), buffered.extras),
            frame_rate=self.frame_rate,
        )


def retime(track: Track, frame_rate: float) -> Track:
    """Convert a model's `track` to `frame_rate` frames per second, such as 24, 25, 30 or 60, preserving closures."""
    if np.any(abs(np.diff(track.times) * FRAME_RATE - 1) > 0.01):
        raise SagittalError(f"only a track of {FRAME_RATE} frames a second, as a model gives, can be retimed")
    return Track.join(Retimer(frame_rate).run([track]))


def _compute_apertures(track: Track) -> list[Array]:
    """Return a distance per articulator that is minimal at a closure. The lips come last, so they take priority."""
    apertures = [-track[name] for name in ("td_y", "tt_y") if name in track.channels]
    if "ll_y" in track.channels:
        apertures.append(track["ul_y"] - track["ll_y"] if "ul_y" in track.channels else -track["ll_y"])
    return apertures


def _sample_rows(column: Array, indices: Array) -> Array:
    return interpolate_frames(indices, np.arange(len(column)), column, gaps="nearest")
