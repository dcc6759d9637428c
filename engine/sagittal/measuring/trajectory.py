"""The landmarks of one articulator's movement, from its tangential velocity, as Mark Tiede's MVIEW defines them."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..core.constants import FRAME_RATE, Array
from ..core.errors import require
from ..tracks.frames import Columns
from ..tracks.interpolation import interpolate_frames
from ..tracks.preprocessing import apply_low_pass
from .articulators import LIPS, Articulator

SEARCH_RATE = 500
"""Landmarks are located at this rate, on a spline through the frames."""
FILTER_ORDER = 3
MIN_EXCURSION_MM = 1.0
MIN_CLOSING_PEAK = 0.2
MIN_OPENING_PEAK = 0.15
MARGIN_S = 0.03  # labels are seldom more exact than this
CONTEXT_S = 1.0


class Gesture(NamedTuple):
    """One movement toward a constriction and away from it. Times are in seconds, and lengths in mm."""

    onset: float
    peak_velocity_time: float
    target: float
    maximum_constriction: float
    release: float
    release_peak_velocity_time: float
    offset: float
    peak_velocity: float
    amplitude: float
    stiffness: float
    release_peak_velocity: float
    release_amplitude: float
    release_stiffness: float


LANDMARKS = Gesture._fields[:7]
"""The columns of a table of gestures that hold the landmarks' times, from the onset to the offset."""


class SearchRange(NamedTuple):
    """Where one token's gesture is sought. Each pair is (before, after)."""

    phone: tuple[float, float]
    """The token's start and end, which stand in for the click of MVIEW's user."""
    selection: tuple[float, float]
    """The times between which both velocity peaks must lie, like the selection in MVIEW."""
    has_neighbour: tuple[bool, bool]
    """Whether the articulator makes another constriction so near that it need not retreat on that side."""


class _SmoothSpeed(NamedTuple):
    speed: Array
    minima: list[int]


def select_positions(signals: Columns, articulator_name: str, frames: slice = slice(None)) -> Array:
    """Return the (`frames`, axes) positions of an articulator among `signals`, with the vertical axis last."""
    names = (articulator_name, f"{articulator_name}_x", f"{articulator_name}_y")
    return np.column_stack([signals[name][frames] for name in names if name in signals]).astype(float)


class Trajectory:
    """The movement of `articulator` in the 100 Hz `signals`, from `CONTEXT_S` before `start` to as far after `end`."""

    def __init__(self, signals: Columns, articulator: Articulator, start: float, end: float) -> None:
        fit_spline = require("scipy.interpolate", "research", "finding gestures").CubicSpline
        first, stop = (max(int(time * FRAME_RATE), 0) for time in (start - CONTEXT_S, end + CONTEXT_S))
        positions = select_positions(signals, articulator.name, slice(first, stop))
        positions *= 1 if articulator.rises != (articulator.name == LIPS) else -1  # the last axis grows to constrict
        self.start = first / FRAME_RATE
        is_finite = np.isfinite(positions).all(axis=1)
        self.is_empty = is_finite.sum() < 2
        if self.is_empty:
            return
        frames = np.arange(len(positions))
        samples = np.arange((len(positions) - 1) * SEARCH_RATE // FRAME_RATE + 1)
        self.missing = interpolate_frames(samples * FRAME_RATE / SEARCH_RATE, frames, np.where(is_finite, 0.0, 1.0)) > 0
        spline = fit_spline(frames / FRAME_RATE, interpolate_frames(frames, frames[is_finite], positions[is_finite]))
        self.positions = spline(samples / SEARCH_RATE)
        self._instant_speed = np.linalg.norm(spline(samples / SEARCH_RATE, 1), axis=1)
        self.path = np.concatenate([[0], np.cumsum(np.linalg.norm(np.diff(self.positions, axis=0), axis=1))])
        # A central difference over two frames, as in MVIEW, so that the same ripples cross the thresholds.
        later, earlier = (spline(samples / SEARCH_RATE + step / FRAME_RATE) for step in (1, -1))
        self.speed = np.linalg.norm(later - earlier, axis=1) * FRAME_RATE / 2
        self._smooth_speeds: dict[float, _SmoothSpeed] = {}

    def find_gesture(self, search_range: SearchRange, threshold: float, cutoff: float) -> Gesture | str:
        """Return the gesture whose constriction lies in `search_range.phone`, or the reason for its absence.

        The minima of the speed, low-passed at `cutoff` Hz, delimit it. Its landmarks lie on the unfiltered speed.
        """
        start, end = search_range.phone
        first, last = self._to_sample(start - MARGIN_S), self._to_sample(end + MARGIN_S)
        if self._has_gap(first, last):
            return "missing samples"
        if cutoff not in self._smooth_speeds:
            self._smooth_speeds[cutoff] = _filter_speed(self.speed - self.speed.min(), cutoff)
        smooth = self._smooth_speeds[cutoff]
        head, tail = (min(max(self._to_sample(time), 0), len(self.speed) - 1) for time in search_range.selection)
        max_speed = smooth.speed[head : tail + 1].max()
        candidates = range(bisect_left(smooth.minima, max(first, head)), bisect_right(smooth.minima, min(last, tail)))
        reason = "no constriction"

        def rank_candidate(index: int) -> tuple[bool, float]:
            is_in_margin = not self._to_sample(start) <= smooth.minima[index] <= self._to_sample(end)
            return is_in_margin, -self.positions[smooth.minima[index], -1]

        for index in sorted(candidates, key=rank_candidate):
            closing = self._find_movement(smooth, index, -1, head, MIN_CLOSING_PEAK * max_speed)
            opening = self._find_movement(smooth, index, 1, tail, MIN_OPENING_PEAK * max_speed)
            if closing is None or opening is None:
                reason = "no release" if opening is None else "no onset"
                continue
            if self._has_gap(closing[0], opening[0]):
                return "missing samples"
            samples = self._locate_landmarks(*closing, *opening[::-1], threshold)
            if samples[4] >= first and samples[2] <= last and self._is_constriction(samples, search_range):
                return self.measure_gesture([self.start + sample / SEARCH_RATE for sample in samples])
        return reason

    def measure_gesture(self, times: Sequence[float]) -> Gesture:
        """Return the gesture whose `LANDMARKS` lie at `times`. Where samples are missing, its kinematics are NaN."""
        onset, closing, _, maximum, _, opening, offset = map(self._to_sample, times)
        if self._has_gap(onset, offset) or onset < 0 or offset >= len(self.speed):
            return Gesture._make([*times, *[np.nan] * 6])
        sides = self._compute_kinematics(onset, closing, maximum), self._compute_kinematics(offset, opening, maximum)
        return Gesture._make([*times, *sides[0], *sides[1]])

    def _to_sample(self, time: float) -> int:
        return round((time - self.start) * SEARCH_RATE)

    def _has_gap(self, first: int, last: int) -> bool:
        return bool(self.is_empty or self.missing[max(first, 0) : max(last, 0) + 1].any())

    def _find_movement(
        self, smooth: _SmoothSpeed, index: int, step: int, limit: int, min_range: float
    ) -> tuple[int, int] | None:
        """Return the outer minimum and the peak of the movement next to `minima[index]` in direction `step`.

        Minima are skipped, as part of the plateau, until the low-passed speed has varied by more than `min_range`.
        The result is None unless the peak lies before the sample `limit`.
        """
        origin = outer = smooth.minima[index]
        while outer != limit:
            index += step
            is_within = 0 <= index < len(smooth.minima) and (limit - smooth.minima[index]) * step > 0
            outer = smooth.minima[index] if is_within else limit
            span = slice(min(origin, outer), max(origin, outer) + 1)
            if np.ptp(smooth.speed[span]) > min_range:
                peak = span.start + int(self.speed[span].argmax())
                return (outer, peak) if peak not in (origin, outer) else None
        return None

    def _locate_landmarks(self, before: int, closing: int, opening: int, after: int, threshold: float) -> list[float]:
        """Return the fractional samples of the `LANDMARKS`, given both speed peaks and their outer minima."""
        maximum = closing + int(self.speed[closing : opening + 1].argmin())
        onset, target, release, offset = (
            self._find_threshold_crossing(minimum, peak, threshold)
            for minimum, peak in ((before, closing), (maximum, closing), (maximum, opening), (after, opening))
        )
        return [onset, closing, target, maximum, release, opening, offset]

    def _is_constriction(self, samples: Sequence[float], search_range: SearchRange) -> bool:
        """Return whether one side retreats from the constriction, and neither leads further in without cause."""
        approaches = self.positions[round(samples[3])] - self.positions[[round(samples[0]), round(samples[6])]]
        leads_in = approaches[:, -1] < -np.linalg.norm(approaches, axis=1) / 2
        return approaches[:, -1].max() >= MIN_EXCURSION_MM and not (leads_in > search_range.has_neighbour).any()

    def _find_threshold_crossing(self, minimum: int, peak: int, threshold: float) -> float:
        """Return the fractional sample at which the speed first is `threshold` of the way from `minimum` to `peak`."""
        step = 1 if peak > minimum else -1
        speed = self.speed[min(minimum, peak) : max(minimum, peak) + 1][::step]
        level = speed[0] + threshold * (speed[-1] - speed[0])
        if not (above := int((speed > level).argmax())):
            return minimum
        return float(minimum + step * (above - (speed[above] - level) / (speed[above] - speed[above - 1])))

    def _compute_kinematics(self, end: int, peak: int, maximum: int) -> tuple[float, float, float]:
        """Return the peak speed in mm/s, the amplitude in mm, and the stiffness (speed / path length) in 1/s."""
        speed, path = float(self._instant_speed[peak]), float(abs(self.path[maximum] - self.path[end]))
        distance = float(np.linalg.norm(self.positions[maximum] - self.positions[end]))
        return speed, distance, speed / path if path else np.nan


def _filter_speed(speed: Array, cutoff: float) -> _SmoothSpeed:
    smooth = apply_low_pass(speed, SEARCH_RATE, cutoff=cutoff, order=FILTER_ORDER)
    is_minimum = (smooth[1:-1] <= smooth[:-2]) & (smooth[1:-1] <= smooth[2:])
    return _SmoothSpeed(smooth, (np.flatnonzero(is_minimum) + 1).tolist())
