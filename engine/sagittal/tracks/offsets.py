"""The constant offset between estimated and measured positions, which have different origins."""

from collections.abc import Iterable

import numpy as np

from ..core.constants import Array


def compute_offsets(pairs: Iterable[tuple[Array, Array]]) -> Array:
    """Return each channel's mean of estimate minus measurement, over the frames where both are finite.

    A model for any voice cannot know a speaker's origin, so this is subtracted from its estimate before a comparison.
    A channel without such frames gives NaN.

    Args:
        pairs: An estimate and its measurement for each utterance of one speaker, both (frames, channels) in mm.
    """
    total: Array = np.zeros(1)
    count: Array = np.zeros(1)
    for estimate, measured in pairs:
        errors = np.subtract(estimate, measured, dtype=float)
        valid = np.isfinite(errors)
        total = total + errors.sum(axis=0, where=valid)
        count = count + valid.sum(axis=0)
    return np.asarray(total / np.where(count, count, np.nan))
