"""The perceptron and the filter of the features `learned`."""

import numpy as np
import pytest

from sagittal_plugins.features.learned import FILTER_FRAMES, _fit_filter
from sagittal_plugins.features.perceptron import apply_perceptron, fit_perceptron


@pytest.mark.slow
def test_the_perceptron_learns_a_nonlinear_map_and_ignores_missing_targets():
    inputs = np.random.default_rng(0).normal(5, 3, (2000, 4)).astype(np.float32).repeat(8, axis=1)
    expected = np.abs(inputs[:, :1] - 5) / 3
    targets = np.where(np.arange(2000)[:, None] % 3, expected, np.nan)
    layers = fit_perceptron(inputs, targets, range(200), 200)
    assert np.corrcoef(apply_perceptron(layers, inputs, np.matmul)[:, 0], expected[:, 0])[0, 1] > 0.9


def test_the_filter_removes_noise_from_slow_movement():
    movement = np.sin(np.arange(3000) / 20)[:, None]
    noisy = movement + np.random.default_rng(0).normal(0, 0.3, movement.shape)
    weights = _fit_filter([(np.eye(1), np.zeros(1))], [noisy], [movement])
    filtered = np.lib.stride_tricks.sliding_window_view(noisy[:, 0], FILTER_FRAMES) @ weights
    assert np.std(filtered - movement[FILTER_FRAMES - 1 :]) < 0.6 * 0.3
