"""The papers' preprocessing of measured tracks: low-pass, resampling to 100 Hz, trimming and drift removal."""

from collections.abc import Sequence
from functools import lru_cache
from types import ModuleType

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..core.constants import FRAME_RATE, Array
from ..core.errors import require
from .interpolation import interpolate_frames
from .labels import SILENCE
from .track import Track

CUTOFF_HZ = 20
MAX_BRIDGED_GAP_S = 0.05
SPEECH_RANGE_DB = 30
DRIFT_WINDOW, DRIFT_ORDER = 121, 5


def at_frames(track: Track, frames: int, track_filter: str = "butterworth") -> Array:
    """Low-pass `track` and sample it at the first `frames` frame times, giving shape (frames, channels).

    `track_filter` is "butterworth", "fir" or "none". Gaps of up to 50 ms are interpolated. Longer gaps, and times
    outside the track, are NaN.
    """
    frame_times = np.arange(frames) / FRAME_RATE
    result = np.full((frames, len(track.channels)), np.nan, np.float32)
    if len(track) < 2:
        return result
    steps = np.diff(track.times)
    step = float(np.median(steps))
    if abs(steps.mean() / step - 1) < 0.25:  # rounded time stamps, rather than missing rows
        step = float(steps.mean())
    grid = np.arange(max(track.times[0], -1.0), min(track.times[-1], frames / FRAME_RATE + 1) + step / 2, step)
    groups: dict[bytes, list[int]] = {}  # channels with the same gaps are filtered in one call
    for channel, column in enumerate(track.values.T):
        groups.setdefault(np.isfinite(column).tobytes(), []).append(channel)
    for channels in groups.values():
        finite = np.isfinite(track.values[:, channels[0]])
        times, values = track.times[finite], track.values[:, channels][finite].astype(float)
        if len(times) < 2 or len(grid) < 2:
            continue
        filtered = apply_low_pass(interpolate_frames(grid, times, values), 1 / step, track_filter)
        after = np.searchsorted(times, frame_times).clip(1, len(times) - 1)
        is_near_sample = np.minimum(abs(times[after] - frame_times), abs(times[after - 1] - frame_times)) <= step / 2
        inside = (frame_times >= times[0]) & (frame_times <= times[-1])
        is_bridged = inside & (times[after] - times[after - 1] <= MAX_BRIDGED_GAP_S + step)
        is_valid = (is_near_sample | is_bridged)[:, None]
        result[:, channels] = np.where(is_valid, interpolate_frames(frame_times, grid, filtered), np.nan)
    return result


def apply_low_pass(
    samples: Array, rate: float, track_filter: str = "butterworth", cutoff: float = CUTOFF_HZ, order: int = 4
) -> Array:
    """Low-pass `samples` at `cutoff` Hz along axis 0, forward and backward. `order` is the Butterworth filter's."""
    if track_filter == "none" or rate <= 2.1 * cutoff:
        return samples
    signal = _import_signal()
    padding = min(int(rate / 10), len(samples) - 1)
    if track_filter == "fir":
        return np.asarray(signal.filtfilt(signal.firwin(11, cutoff, fs=rate), 1, samples, axis=0, padlen=padding))
    return np.asarray(signal.sosfiltfilt(_design_butterworth(order, cutoff, rate), samples, axis=0, padlen=padding))


@lru_cache(maxsize=8)
def _design_butterworth(order: int, cutoff: float, rate: float) -> Array:
    return np.asarray(_import_signal().butter(order, cutoff, fs=rate, output="sos"))


def _import_signal() -> ModuleType:
    return require("scipy.signal", "research", "filtering a track")


def speech_span(level: Array, phones: Array | None = None) -> slice:
    """Return the frames from the first to the last speech: by `phones`, or else by sustained high `level`."""
    if labelled := find_labelled_span(phones):
        return labelled
    sustained = np.median(sliding_window_view(np.pad(level, 3, constant_values=-120), 7), axis=1)
    speech_frames = np.flatnonzero(sustained > sustained.max() - SPEECH_RANGE_DB)
    return slice(int(speech_frames[0]), int(speech_frames[-1]) + 1)


def find_labelled_span(phones: Array | None) -> slice | None:
    """Return the frames from the first to the last non-silent entry of `phones`, or None."""
    speech_frames = [] if phones is None else np.flatnonzero((phones != SILENCE) & (phones != "")).tolist()
    return slice(speech_frames[0], speech_frames[-1] + 1) if speech_frames else None


def estimate_drift(tracks: Sequence[Array]) -> Array:
    """Estimate the slow drift of the means of `tracks`, given in recording order. Returns (utterances, channels).

    A Savitzky-Golay filter of order 5 over 121 utterances. With fewer, the order shrinks with the window, so
    that the filter cannot follow the phonetic content.
    """
    means = np.array([np.ma.masked_invalid(track).mean(axis=0).filled(np.nan) for track in tracks], np.float64)
    indices = np.arange(len(means))
    means = np.nan_to_num(interpolate_frames(indices, indices, means, gaps="bridge"))
    window = min(DRIFT_WINDOW, len(means) - 1 + len(means) % 2)
    order = 0 if window < 9 else max(DRIFT_ORDER * window // DRIFT_WINDOW, 1)
    return np.asarray(_import_signal().savgol_filter(means, window, order, axis=0) - means.mean(axis=0))
