"""How a model's estimates agree with measured movement. Nothing is fitted to these figures."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from sagittal import FRAME_RATE, SPREAD_90, Array, LookaheadLimit, Model, Utterance, at_frames

from .head import MEASURED_CHANNELS

JITTER_HZ = 10


class _Comparison(NamedTuple):
    """One utterance's speech, each as (frames, channels)."""

    estimate: Array
    measured: Array
    spread: Array


def measure_agreement(
    model: Model,
    utterances: Sequence[Utterance],
    lookahead: LookaheadLimit,
    transform: Callable[[Array], Array] = np.asarray,
) -> dict[str, float]:
    """Score `model` on one speaker's `utterances`, whose audio first passes through `transform`.

    `size` is the ratio of the standard deviations, and `covered` the share of samples inside the 90% interval once the
    speaker's offset is removed. The velum is not scored.
    """
    comparisons = [_compare(model, utterance, lookahead, transform) for utterance in utterances]
    estimate, measured, spread = map(np.concatenate, zip(*comparisons))
    deviations = np.mean([[np.nanstd(side, axis=0) for side in item[:2]] for item in comparisons], axis=0)
    error = estimate - measured
    is_covered = np.abs(error - np.nanmean(error, axis=0)) <= SPREAD_90 * spread
    figures = {
        "r_utt": np.mean([_correlate_channels(item.estimate, item.measured) for item in comparisons]),
        "size": np.mean(deviations[0] / deviations[1]),
        "covered": is_covered[np.isfinite(error)].mean(),
        "jitter": _compute_jitter([item.estimate for item in comparisons]),
        "measured jitter": _compute_jitter([item.measured for item in comparisons]),
    }
    return {name: round(float(value), 3) for name, value in figures.items()}


def _compare(
    model: Model, utterance: Utterance, lookahead: LookaheadLimit, transform: Callable[[Array], Array]
) -> _Comparison:
    (audio, sample_rate), truth = utterance.audio(), utterance.track()
    channels = [name for name in truth.channels if name in MEASURED_CHANNELS]
    columns = [model.channels.index(name) for name in channels]
    speech = slice(*(round(time * FRAME_RATE) for time in utterance.audio_summary().speech))
    track = model.invert(transform(audio), sample_rate, lookahead=lookahead)
    measured = at_frames(truth, len(track), "none")[:, [truth.channels.index(name) for name in channels]]
    return _Comparison(track.values[speech, columns], measured[speech], track["spread"][speech, columns])


def _correlate_channels(estimate: Array, measured: Array) -> list[float]:
    return [np.corrcoef(a[np.isfinite(b)], b[np.isfinite(b)])[0, 1] for a, b in zip(estimate.T, measured.T)]


def _compute_jitter(tracks: list[Array]) -> float:
    """Return the share of the velocity's power above `JITTER_HZ`, averaged over the channels."""
    velocity = np.nan_to_num(np.concatenate([np.diff(track, axis=0) for track in tracks]))
    power = np.abs(np.fft.rfft(velocity, axis=0)) ** 2
    is_high = np.fft.rfftfreq(len(velocity), 1 / FRAME_RATE) > JITTER_HZ
    return float(np.mean(power[is_high].sum(axis=0) / power.sum(axis=0)))
