"""Movement from aligned phones: the smoothest curve that follows each phone's weighted targets."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from scipy.linalg import solveh_banded

from sagittal import Array

from .gestures import DIPHTHONGS, FREEDOMS, GESTURES, NASALIZED_VELUM, TO_CHANNELS
from .head import CHANNELS, MEAN_VOWEL
from .phones import FOREIGN_VOWELS, NASAL_VOWELS, NASALS, VOWELS, Segment

ASPIRATED = ("P", "T", "K")
VOWEL_LIKE = (*VOWELS, "W", "Y", "R", "DARK_L")
STIFFNESS = 20
MIN_WEIGHT = 0.01
VOWEL_OVERSHOOT = 1.7
"""A smooth curve undershoots a vowel in running speech, so the target is this many times as far from the mean."""
CONSTRICTION_WEIGHT = 3
"""The weight in the table of a degree of freedom that makes a phone's constriction."""
CORRECTION_STRENGTH = 0.6
FOREIGN_VOWEL_WEIGHT = 1.8
"""Scales the weights of the vowels that English lacks. The probes draw them toward English, whose [u] is fronted."""
SUNG_VOWEL_WEIGHT = 4.0
"""Scales the weights of sung vowels. The probes give nearly one posture for every sustained note."""

COUPLINGS = {  # the tongue is one body, and it and the lower lip ride on the jaw
    "protrusion": {"protrusion": 0.95, "ll_y": 0.07, "jaw": 0.07},
    "tuck": {"tuck": 0.65, "jaw": -0.17},
    "ll_y": {"ll_y": 0.95, "jaw": 0.1, "protrusion": 0.15},
    "front": {"front": 0.93, "jaw": 0.17, "tb_y": 0.05},
    "tt_y": {"tt_y": 0.85, "jaw": 0.17, "tb_y": 0.15},
    "tb_y": {"tb_y": 0.9, "jaw": 0.07, "front": 0.07},
    "td_y": {"td_y": 0.72, "tb_y": 0.28, "front": 0.09},
}
"""Each freedom as a mix of the probes' estimates. It generalizes better to other placements of the sensors."""

STRETCH_GAIN = 2.6
"""Scales the movement of `td_x` against `tb_x`. A probe shrinks it, which would make the tongue rigid."""

_STRETCH = np.array([{"tb_x": -0.87, "td_x": 1}.get(channel, 0) for channel in CHANNELS])
_TO_FREEDOMS = np.linalg.pinv(TO_CHANNELS)
_COUPLING_MATRIX = np.array([[COUPLINGS.get(b, {b: 1}).get(a, 0) for b in FREEDOMS] for a in FREEDOMS])


def model_tracks(segments: Sequence[Segment], frame_count: int) -> Array:
    """Return the (frames, CHANNELS) in mm that the gesture table alone gives for `segments`."""
    targets, weights = _rasterize(segments, frame_count)
    return np.asarray(_solve_smoothest(targets, weights) @ TO_CHANNELS + MEAN_VOWEL, np.float32)


def couple_channels(movement: Array) -> Array:
    """Apply `COUPLINGS` to (frames, CHANNELS) of `movement` about the mean, and `STRETCH_GAIN`."""
    coupling = movement @ _TO_FREEDOMS @ (_COUPLING_MATRIX - np.eye(len(FREEDOMS))) @ TO_CHANNELS
    stretch = np.outer(movement @ _STRETCH, _STRETCH) / (_STRETCH @ _STRETCH)
    return np.asarray(movement + coupling + (STRETCH_GAIN - 1) * stretch)


def correct_tracks(tracks: Array, segments: Sequence[Segment], is_sung: bool = False) -> Array:
    """Draw `tracks` toward the table in constrictions, in sung and foreign vowels, and at the velum."""
    vowel_weights = (
        dict.fromkeys(VOWELS, SUNG_VOWEL_WEIGHT) if is_sung else dict.fromkeys(FOREIGN_VOWELS, FOREIGN_VOWEL_WEIGHT)
    )
    targets, weights = _rasterize(segments, len(tracks), vowel_weights)
    weights = CORRECTION_STRENGTH * weights**2
    errors = targets - (tracks - MEAN_VOWEL) @ _TO_FREEDOMS
    return np.asarray(tracks + _solve_smoothest(errors * weights / (weights + 1), weights + 1) @ TO_CHANNELS)


def _rasterize(
    segments: Sequence[Segment], frame_count: int, vowel_weights: Mapping[str, float] | None = None
) -> tuple[Array, Array]:
    """Return the targets and the weights, each (frames, FREEDOMS). A phone's weight peaks at its middle.

    `vowel_weights` selects a correction, in which only those vowels, the constrictions and the velum have weight.
    """
    targets = np.zeros((frame_count, len(FREEDOMS)))
    weights = np.full_like(targets, MIN_WEIGHT)
    for segment, next_phone in zip(segments, [*(segment.phone for segment in segments[1:]), "SIL"]):
        for name, start, stop in _split_gestures(segment, next_phone):
            gesture = GESTURES[name].copy()
            if segment.phone in VOWELS and segment.phone not in NASAL_VOWELS and next_phone in NASALS:
                gesture[:, -1] = NASALIZED_VELUM
            if vowel_weights:
                gesture[1, :-1] *= vowel_weights.get(segment.phone, gesture[1, :-1] >= CONSTRICTION_WEIGHT)
            elif name in VOWEL_LIKE:
                gesture[0, :-1] *= VOWEL_OVERSHOOT
            targets[start:stop] = gesture[0]
            weights[start:stop] += np.hanning(stop - start + 2)[1:-1, None][: len(weights[start:stop])] * gesture[1]
    return targets, weights


def _solve_smoothest(targets: Array, weights: Array) -> Array:
    """For each column, minimize Σ weight (x - target)² + Σ (Δx)² + STIFFNESS Σ (Δ²x)²."""
    bands = np.outer([STIFFNESS, -4 * STIFFNESS - 1, 6 * STIFFNESS + 2], np.ones(len(targets)))
    pairs = zip(weights.T, targets.T)
    return np.column_stack([solveh_banded(bands + np.outer([0, 0, 1], w), w * target) for w, target in pairs])


def _split_gestures(segment: Segment, next_phone: str) -> Iterator[tuple[str, int, int]]:
    """Yield the table's rows for `segment`, each with its start and stop frame."""
    phone, start, stop = segment.phone, segment.start, segment.start + segment.length
    if phone in DIPHTHONGS:
        middle = start + int(0.6 * segment.length)
        yield DIPHTHONGS[phone][0], start, middle
        yield DIPHTHONGS[phone][1], middle, stop
    elif phone in ASPIRATED and next_phone in VOWELS:  # the closure is already open during the aspiration
        yield phone, start, start + round(0.75 * segment.length)
    else:
        yield "DARK_L" if phone == "L" and next_phone not in VOWELS else phone, start, stop
