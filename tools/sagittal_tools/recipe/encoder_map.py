"""The linear map from the encoder's features to measured movement, which the teacher and `large` blend in."""

from dataclasses import replace

import numpy as np

from sagittal import Array, Parts

from .feature_store import STRIDE, FeatureStore
from .head import CHANNELS, MEASURED_CHANNELS
from .measured_targets import MEASURED_PENALTY, MeasuredTargets
from .probe import fit_ridge, stack_context

OFFSETS = (-2, 0, 2)
SPEAKER_PENALTY = 1.0
"""The weight of the penalty on what differs between speakers' means. A model cannot subtract a new speaker's mean."""
MAP_CHANNELS = [channel for channel in MEASURED_CHANNELS if channel != "ll_x"]
"""The map does not draw the lower lip back to the teeth in f and v."""


def fit_encoder_map(store: FeatureStore, targets: MeasuredTargets) -> Parts:
    """Return the parts of a `linear` method, whose outputs are in mm about zero. The velum stays at 0."""
    moments = targets.sum_moments(store, OFFSETS)
    means: Array = np.tile(list(store.speaker_means.values()), len(OFFSETS))
    scatter = SPEAKER_PENALTY * moments.count * np.cov(means.T, bias=True)
    weights = fit_ridge(replace(moments, xx=moments.xx + scatter), MEASURED_PENALTY * len(OFFSETS))
    weights *= targets.deviations / moments.compute_deviations(weights)
    weights = np.pad(weights, ((0, 0), (0, len(CHANNELS) - weights.shape[1])))
    return {
        "offsets": STRIDE * np.array(OFFSETS),
        "weights": weights.reshape(len(OFFSETS), -1, len(CHANNELS)).astype(np.float32),
        "bias": (-means.mean(axis=0) @ weights).astype(np.float32),
    }


def apply_encoder_map(encoder_map: Parts, features: Array) -> Array:
    """Return the movement at the encoder's frames. `features` are less their speaker's mean, so they need no bias."""
    return np.asarray(stack_context(features, OFFSETS) @ encoder_map["weights"].reshape(-1, len(CHANNELS)))


def make_base_shares(base_share: float) -> Array:
    """Return each channel's share of the estimate that the map is blended with: `base_share` in MAP_CHANNELS."""
    return np.where(np.isin(CHANNELS, MAP_CHANNELS), base_share, 1.0)
