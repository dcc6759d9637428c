"""RMSE, correlation and their bootstrap, all from seven sums per utterance and channel."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from sagittal import Array

SUM_COUNT = 7
COUNT, SQUARED_ERROR, X, Y, XX, YY, XY = range(SUM_COUNT)
RESAMPLE_COUNT = 100_000
RESAMPLE_BATCH_SIZE = 2_000
INTERVAL_QUANTILES = (0.005, 0.995)


def compute_sums(estimate: Array, measured: Array, mask: Array | bool = True) -> Array:
    """Reduce two (samples, channels) arrays to (7, channels), over the measured samples in `mask`."""
    return np.asarray(_compute_terms(estimate, measured, mask).sum(axis=1))


def compute_sums_by_label(estimate: Array, measured: Array, labels: Array) -> dict[str, Array]:
    """Apply `compute_sums` separately for each distinct value of the (samples,) `labels`."""
    terms = _compute_terms(estimate, measured, True)
    return {label: terms[:, labels == label].sum(axis=1) for label in np.unique(labels).tolist()}


def _compute_terms(estimate: Array, measured: Array, mask: Array | bool) -> Array:
    mask = np.isfinite(measured) & mask
    x, y = np.where(mask, estimate, 0).astype(float), np.where(mask, measured, 0).astype(float)
    return np.array([mask, (x - y) ** 2, x, y, x * x, y * y, x * y])


def compute_rmse(sums: Array) -> Array:
    """Reduce (..., 7, channels) to (..., channels); NaN where the count is 0."""
    with np.errstate(invalid="ignore"):
        return np.asarray(np.sqrt(sums[..., SQUARED_ERROR, :] / sums[..., COUNT, :]))


def compute_correlation(sums: Array) -> Array:
    """Reduce (..., 7, channels) to Pearson's r, which is 0 if either signal is constant."""
    with np.errstate(invalid="ignore", divide="ignore"):
        x, y, xx, yy, xy = (sums[..., row, :] / sums[..., COUNT, :] for row in (X, Y, XX, YY, XY))
        variance_x, variance_y = xx - x * x, yy - y * y
        is_constant = np.minimum(variance_x, variance_y) < 1e-9
        return np.where(is_constant, 0, (xy - x * y) / np.sqrt(variance_x * variance_y))


def nanmean(values: Array, axis: int = -1) -> Array:
    """As `np.nanmean`, but without its warning for a slice that is all NaN."""
    with np.errstate(invalid="ignore"):
        return np.asarray(np.nansum(values, axis) / np.isfinite(values).sum(axis))


def bootstrap_utterances(sums: Array, resample_count: int = RESAMPLE_COUNT) -> tuple[Array, Array]:
    """Resample (utterances, systems, 7, channels) `sums`, and return the (resamples, systems) overall RMSE and r.

    Utterances are drawn with replacement, the same ones for every system (Bisani and Ney, 2004).
    """
    rng, count = np.random.default_rng(0), len(sums)
    errors, correlations = [], []
    for start in range(0, resample_count, RESAMPLE_BATCH_SIZE):
        size = min(RESAMPLE_BATCH_SIZE, resample_count - start)
        indices = rng.integers(count, size=(size, count)) + count * np.arange(size)[:, None]
        weights = np.bincount(indices.ravel(), minlength=size * count).reshape(size, count).astype(float)
        totals = (weights @ sums.reshape(count, -1)).reshape(size, *sums.shape[1:])
        errors.append(nanmean(compute_rmse(totals)))
        correlations.append(nanmean(compute_correlation(totals)))
    return np.concatenate(errors), np.concatenate(correlations)


def bootstrap_speakers(speaker_sums: Sequence[Array], resample_count: int = RESAMPLE_COUNT) -> tuple[Array, Array]:
    """Bootstrap the mean over speakers: draw speakers with replacement, and then each one's utterances."""
    count = len(speaker_sums)
    if count == 1:
        return bootstrap_utterances(speaker_sums[0], resample_count)
    rng, pool_size = np.random.default_rng(0), max(resample_count // count, 1)
    pools = np.array([bootstrap_utterances(sums, pool_size) for sums in speaker_sums])  # (speakers, 2, pool, systems)
    draws = (
        pools[rng.integers(count, size=resample_count), :, rng.integers(pool_size, size=resample_count)]
        for _ in range(count)
    )
    errors, correlations = np.swapaxes(reduce(np.add, draws), 0, 1) / count
    return errors, correlations


def compute_interval(resamples: Array) -> list[float]:
    """Return the bounds of the 99% interval."""
    return list(np.nanquantile(resamples, INTERVAL_QUANTILES).round(3).tolist())
