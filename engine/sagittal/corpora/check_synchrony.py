"""The check that tracks are in step with their audio, by cross-correlation with a model's estimate."""

import math
from collections.abc import Sequence

import numpy as np

from ..core.constants import FRAME_RATE, Array
from ..core.progress import Progress
from ..inference.model import Model
from ..tracks.preprocessing import at_frames
from .findings import FindingCollector, LoadedUtterance

SAMPLE_SIZE = 10
MAX_EXCERPT_S = 4
MAX_LAG = FRAME_RATE  # all lags are in frames
MIN_COMMON_LAG = 4  # the model itself is up to 2 frames from a speaker
MIN_SINGLE_LAG = 6
MIN_FRAME_COUNT = 100
MIN_SCORE = 5.0  # synchronous tracks of 3 s score about 9 at their lag, and under 4 elsewhere
MIN_SCORE_RATIO = 1.25
DIFFERENCE_SPAN = 4


def check_synchrony(
    items: Sequence[LoadedUtterance], model: Model, findings: FindingCollector, progress: Progress, is_sampled: bool
) -> None:
    """Report an offset that all of one speaker's `items` share, and each track that differs from the others.

    If `is_sampled`, at most `SAMPLE_SIZE` evenly spaced items are compared, which is enough for the shared offset.
    """
    items = [item for item in items if not item.track.estimated and not item.accepts("synchrony")]
    if not items:
        return
    step = math.ceil(len(items) / SAMPLE_SIZE) if is_sampled else 1
    scores = np.zeros((len(items), 2 * MAX_LAG + 1))
    scores[::step] = [_score_lags(item, model) for item in progress(items[::step], "Comparing tracks with their audio")]
    # The median ignores a few shifted tracks. Its noise falls with the square root of their number.
    common_lag = _find_lag(np.median(scores[::step], axis=0) * min(len(items), 4) ** 0.5, 0, MIN_COMMON_LAG)
    for item, item_scores in zip(items, scores):
        if difference := _find_lag(item_scores, common_lag, MIN_SINGLE_LAG):
            if abs(lag := common_lag + difference) >= MIN_COMMON_LAG:
                cause = f"the track is out of step with its audio: it is {_describe_lag(lag)}"
                findings.add_fault(item.utterance, "synchrony", cause)
        elif common_lag:
            offset = item.utterance.config.track_offset - common_lag / FRAME_RATE
            cause = f"the tracks are out of step with their audio: they are {_describe_lag(common_lag)}"
            findings.add_fault(item.utterance, "synchrony", cause, remedy=f"put offset = {offset:.3g} under [track]")


def _score_lags(item: LoadedUtterance, model: Model) -> Array:
    """Return the agreement of measured and estimated velocity for each delay of the track in ±`MAX_LAG`.

    It is the mean correlation over channels times the square root of the frame count, so that its noise does not
    depend on the duration. It is 0 if there is too little to compare.
    """
    audio, rate = item.utterance.audio()
    start, end = item.utterance.audio_summary().speech
    first_frame = int(start * FRAME_RATE)
    excerpt = audio[first_frame * rate // FRAME_RATE : round(min(end, start + MAX_EXCERPT_S) * rate)]
    channels = [name for name in item.track.channels if name in model.channels]
    if not channels or len(excerpt) < MIN_FRAME_COUNT * rate / FRAME_RATE:
        return np.zeros(2 * MAX_LAG + 1)
    estimate = model.invert(excerpt, rate)
    measured = at_frames(item.track, first_frame + len(estimate) + MAX_LAG, "none")
    measured = np.pad(measured, ((MAX_LAG, 0), (0, 0)), constant_values=np.nan)[first_frame:]
    correlations = [
        np.correlate(
            _normalize_velocity(measured[:, item.track.channels.index(name)]), _normalize_velocity(estimate[name])
        )
        for name in channels
    ]
    return np.asarray(np.mean(correlations, axis=0) / len(estimate) ** 0.5)


def _normalize_velocity(positions: Array) -> Array:
    """Return the velocity with an RMS of 1, limited to ±3 so that a glitch cannot dominate. A gap gives 0."""
    velocity = positions[DIFFERENCE_SPAN:] - positions[:-DIFFERENCE_SPAN]
    finite = velocity[np.isfinite(velocity)]
    return np.asarray(
        np.nan_to_num(velocity / np.sqrt(np.mean(finite**2)) if finite.any() else 0 * velocity).clip(-3, 3)
    )


def _find_lag(scores: Array, expected_lag: int, min_difference: int) -> int:
    """Return the best lag relative to `expected_lag`, or 0 unless it is clearly better."""
    difference = int(scores.argmax()) - MAX_LAG - expected_lag
    is_clear = scores.max() > max(MIN_SCORE, MIN_SCORE_RATIO * scores[MAX_LAG + expected_lag])
    return difference if abs(difference) >= min_difference and is_clear else 0


def _describe_lag(lag: int) -> str:
    return f"{abs(lag) * 1000 // FRAME_RATE} ms {'late' if lag > 0 else 'early'}"
