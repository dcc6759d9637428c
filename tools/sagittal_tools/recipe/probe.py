"""Linear maps from the encoder's features to movement and phones, fitted from summed moments."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sagittal import Array

from .clip import EMBEDDING_SIZE
from .phones import AS_ARPABET

PHONE_PENALTY = 0.05
MIN_PHONE_FRAMES = 200


@dataclass(frozen=True)
class Moments:
    """Sums over the rows of inputs x and targets y: their count, xᵀx, xᵀy and y²."""

    count: int
    xx: Array
    xy: Array
    yy: Array

    @classmethod
    def from_rows(cls, x: Array, y: Array) -> "Moments":
        y = y.astype(np.float32)
        return cls(len(x), (x.T @ x).astype(float), (x.T @ y).astype(float), np.square(y).sum(axis=0, dtype=float))

    def compute_deviations(self, weights: Array) -> Array:
        """Return the root mean square of each column of x @ `weights`."""
        return np.asarray(np.sqrt((weights * (self.xx @ weights)).sum(axis=0) / self.count))

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(self.count + other.count, self.xx + other.xx, self.xy + other.xy, self.yy + other.yy)


def stack_context(features: Array, offsets: Sequence[int]) -> Array:
    """Return, for each row of `features`, the rows at `offsets` from it side by side."""
    indices = (np.arange(len(features))[:, None] + offsets).clip(0, len(features) - 1)
    return features[indices].reshape(len(features), -1)


def fit_ridge(moments: Moments, penalty: float) -> Array:
    """Return (inputs, targets) weights for centred rows, scaled so that each output has unit variance.

    `penalty` is a share of each input's variance.
    """
    weights = np.linalg.solve(moments.xx + penalty * np.diag(np.diag(moments.xx)), moments.xy)
    return np.asarray(weights / moments.compute_deviations(weights), np.float32)


def fit_phone_discriminants(moments: Moments) -> tuple[Array, Array]:
    """Return the weights and the bias that give each phone's log likelihood, from one-hot targets.

    A phone with too few frames takes the discriminant of the nearest English one.
    """
    centroids = moments.xy / np.maximum(moments.yy, 1e-9)
    covariance = (moments.xx - centroids * moments.yy @ centroids.T) / moments.count
    centroids = np.where(moments.yy < MIN_PHONE_FRAMES, centroids[:, AS_ARPABET], centroids)
    weights = np.linalg.solve(covariance + PHONE_PENALTY * np.diag(np.diag(covariance)), centroids)
    return weights.astype(np.float32), -(centroids * weights).sum(axis=0) / 2


def fit_principal_axes(moments: Moments) -> Array:
    """Return (inputs, EMBEDDING_SIZE) weights for the strongest components, with a mean variance of 1."""
    deviations = np.sqrt(np.diag(moments.xx) / moments.count)
    variances, axes = np.linalg.eigh(moments.xx / moments.count / np.outer(deviations, deviations))
    strongest = slice(None, -EMBEDDING_SIZE - 1, -1)
    return np.asarray(axes[:, strongest] / deviations[:, None] / np.sqrt(variances[strongest].mean()), np.float32)
