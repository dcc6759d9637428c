"""Blends a new estimate with a base network's, and preserves that network's mean, variance and contacts."""

from collections.abc import Sequence

import numpy as np

from sagittal import TONGUE, Anatomy, Array, Parts, Training

DEFAULT_BASE_SHARE = 0.5
"""The built-in model's weight in a measured channel."""
MAX_GAIN = 3.0  # a low-variance estimate is uninformative, so a higher gain would only amplify noise
CONTACT_RAMP_MM = (1.5, 4.5)
"""Below the second gap, a constriction moves toward the base's, and from the first it equals the base's.

A regression on measured tracks undershoots closures, since sensors reach no fixed position at contact."""


class Blender:
    """Mixes two estimates by the result `comparison` of `compare_estimates`. An empty `contact_ramp` is no ramp."""

    def __init__(
        self, comparison: Parts, base_shares: Array, anatomy: Anatomy, contact_ramp: Sequence[float] = CONTACT_RAMP_MM
    ) -> None:
        self.weight, self.base_weight, self.offset = compute_blend_weights(comparison, base_shares)
        self.anatomy, self.contact_ramp = anatomy, contact_ramp

    def blend_positions(self, estimate: Array, base_estimate: Array) -> Array:
        """Return the blend of two (frames, channels) arrays."""
        positions: Array = self.weight * estimate + self.base_weight * base_estimate + self.offset
        if self.contact_ramp:
            base_gaps = compute_gaps(base_estimate, self.anatomy)
            for column, gap in compute_gaps(positions, self.anatomy).items():
                nearness = np.interp(np.minimum(gap, base_gaps[column]), self.contact_ramp, [1, 0])
                positions[:, column] += nearness * (gap - base_gaps[column])
        return positions


def get_measured_channel_mask(training: Training) -> Array:
    """Return a (channels,) mask of the channels that were measured on at least one speaker."""
    return np.isin(training.channels, training.provenance["measured_channels"])


def compare_estimates(estimate: Array, base_estimate: Array) -> Parts:
    """Return the per-channel gain, means and correlation of two (frames, channels) estimates."""
    estimate, base_estimate = estimate.astype(float), base_estimate.astype(float)
    return {
        "gain": np.minimum(base_estimate.std(axis=0) / (estimate.std(axis=0) + 1e-6), MAX_GAIN),
        "own_mean": estimate.mean(axis=0),
        "mean": base_estimate.mean(axis=0),
        "agreement": (_standardize(estimate) * _standardize(base_estimate)).mean(axis=0).clip(0, 1),
    }


def compute_blend_weights(comparison: Parts, base_shares: Array) -> Array:
    """Return (3, channels): the new estimate's weight, the base estimate's weight, and an additive offset."""
    # The weighted mean of partly correlated estimates has less variance than either, so it is rescaled.
    blend_deviation = np.sqrt(1 - 2 * base_shares * (1 - base_shares) * (1 - comparison["agreement"]))
    weight, base_weight = (1 - base_shares) * comparison["gain"] / blend_deviation, base_shares / blend_deviation
    offset = (1 - base_weight) * comparison["mean"] - weight * comparison["own_mean"]
    return np.array([weight, base_weight, offset], np.float32)


def compute_gaps(positions: Array, anatomy: Anatomy) -> dict[int, Array]:
    """Map (..., channels) `positions` to each constriction's vertical gap in mm, keyed by the column that closes it."""
    gaps = {}
    if (upper := anatomy.columns("ul")) and (lower := anatomy.columns("ll")):
        gaps[lower[1]] = positions[..., upper[1]] - positions[..., lower[1]] - anatomy.lips_touch_at()
    for sensor in TONGUE:
        if (pair := anatomy.columns(sensor)) and anatomy.palate:
            palate_x, palate_y = np.array(anatomy.palate).T
            gaps[pair[1]] = np.interp(positions[..., pair[0]], palate_x, palate_y) - positions[..., pair[1]]
    return gaps


def _standardize(positions: Array) -> Array:
    return np.asarray((positions - positions.mean(axis=0)) / (positions.std(axis=0) + 1e-6))
