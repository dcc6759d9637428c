"""Perceptual linear prediction (Hermansky, 1990) on a mel filter bank."""

import numpy as np

from sagittal import Array

from ..kernels import kernel


def compute_equal_loudness(frequencies_hz: Array) -> Array:
    """Return the equal-loudness weight at each of `frequencies_hz`."""
    squared = frequencies_hz**2
    return (squared / (squared + 1.6e5)) ** 2 * (squared + 1.44e6) / (squared + 9.61e6)


def make_inverse_dft(bands: int, order: int) -> Array:
    """Return the (lags, bands) map from a spectrum to its autocorrelation. The end bands repeat at 0 and Nyquist."""
    points = bands + 2
    cosines = np.cos(np.pi * np.outer(np.arange(order + 1), np.arange(points)) / (points - 1))
    cosines[:, [1, -2]] += cosines[:, [0, -1]] / 2
    return np.ascontiguousarray(cosines[:, 1:-1] / (points - 1))


@kernel
def compute_plp_cepstra(weighted: Array, compression: float, to_lags: Array) -> Array:
    """(frames, bands) of mel power weighted for equal loudness, and (order + 1, bands) -> (frames, order).

    Levinson-Durbin fits 1 / A(z) to the loudness spectrum; then c[n] = a[n] + sum over k < n of k/n c[k] a[n-k].
    """
    order = len(to_lags) - 1
    result = np.empty((len(weighted), order), np.float32)
    lags, predictor, cepstra = np.empty((3, order + 1))
    for frame in range(len(weighted)):
        loudness = weighted[frame] ** compression
        for lag in range(order + 1):
            lags[lag] = (to_lags[lag] * loudness).sum()
        error = lags[0]
        for n in range(1, order + 1):
            reflection = (lags[n] - (predictor[1:n] * lags[n - 1 : 0 : -1]).sum()) / error
            predictor[1:n] = predictor[1:n] - reflection * predictor[n - 1 : 0 : -1]
            predictor[n] = reflection
            error *= 1 - reflection**2
        for n in range(1, order + 1):
            cepstra[n] = predictor[n]
            for k in range(1, n):
                cepstra[n] += k / n * cepstra[k] * predictor[n - k]
        result[frame] = cepstra[1:]
    return result
