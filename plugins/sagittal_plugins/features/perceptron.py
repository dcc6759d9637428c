"""A multilayer perceptron in NumPy, so that the learned features can be trained without torch."""

from collections.abc import Callable, Iterable
from itertools import pairwise

import numpy as np

from sagittal import Array

HIDDEN_WIDTHS, BATCH_SIZE = (192, 256), 256
MAX_STATISTICS_ROWS = 10_000
DROPOUT, MIXUP = 0.15, 0.5
LEARNING_RATE, WEIGHT_DECAY, WARM_UP_STEPS = 3e-3, 0.1, 100

Layer = tuple[Array, Array]
"""The weights and bias of `x @ weights + bias`. A ReLU follows every layer but the last."""


def apply_perceptron(layers: list[Layer], rows: Array, multiply: Callable[[Array, Array], Array]) -> Array:
    """Return the output for `rows`, with `multiply` as the matrix product."""
    for index, (weights, bias) in enumerate(layers):
        rows = multiply(np.maximum(rows, 0) if index else rows, weights) + bias
    return rows


def fit_perceptron(inputs: Array, targets: Array, steps: Iterable[int], step_count: int) -> list[Layer]:
    """Fit the layers by AdamW on squared error, ignoring NaN `targets`.

    `steps` yields the indices below `step_count`. Mixup and dropout limit overfitting on a small corpus.
    """
    rng = np.random.default_rng(0)
    sample = inputs[:: len(inputs) // MAX_STATISTICS_ROWS + 1].astype(float)
    centre, scale = sample.mean(axis=0).astype("f4"), sample.std(axis=0).astype("f4") + 1e-3
    layers = [
        (rng.standard_normal((rows, columns), "f4") / np.float32(np.sqrt(rows)), np.zeros(columns, "f4"))
        for rows, columns in pairwise((inputs.shape[1], *HIDDEN_WIDTHS, targets.shape[1]))
    ]
    layers[-1][0][:] = 0
    parameters = [parameter for layer in layers for parameter in layer]
    means, squares = ([np.zeros_like(parameter) for parameter in parameters] for _ in range(2))
    dropout_gain = np.float32(1 / (1 - DROPOUT))

    for step in steps:
        rows = rng.integers(len(inputs), size=BATCH_SIZE)
        shares = MIXUP * rng.random((BATCH_SIZE, 1), np.float32)
        batch = _mix_rows(inputs[rows].astype(np.float32), shares)
        batch -= centre
        batch *= dropout_gain / scale
        batch *= _sample_dropout_mask(rng, batch.shape)
        activations, gates = [batch], []
        for weights, bias in layers[:-1]:
            hidden = activations[-1] @ weights + bias
            gates.append(((hidden > 0) & _sample_dropout_mask(rng, hidden.shape)) * dropout_gain)
            activations.append(hidden * gates[-1])
        error = activations[-1] @ layers[-1][0] + layers[-1][1] - _mix_rows(targets[rows], shares)
        error = np.nan_to_num(error) / BATCH_SIZE
        gradients: list[Array] = []
        for weights, _ in reversed(layers):
            gradients[:0] = activations.pop().T @ error, error.sum(axis=0)
            if gates:
                error = error @ weights.T * gates.pop()
        rate = LEARNING_RATE * min(step / WARM_UP_STEPS, 1 - step / step_count)
        for parameter, mean, square, gradient in zip(parameters, means, squares, gradients):
            _apply_adamw(parameter, mean, square, gradient, rate)
    weights, bias = layers[0]
    return [(weights / scale[:, None], bias - centre / scale @ weights), *layers[1:]]


def _sample_dropout_mask(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """One random byte a unit is several times faster than a random float."""
    words = rng.bit_generator.random_raw((shape[0], shape[1] // 8 + 1))
    return np.asarray(words.view(np.uint8)[:, : shape[1]] >= round(256 * DROPOUT))


def _mix_rows(rows: Array, shares: Array) -> Array:
    """Return rows[i] + shares[i] (rows[i - 1] - rows[i])."""
    mixed = np.roll(rows, 1, axis=0)
    mixed -= rows
    mixed *= shares
    mixed += rows
    return mixed


def _apply_adamw(weight: Array, mean: Array, square: Array, gradient: Array, rate: float) -> None:
    """Update `weight` in place, and overwrite `gradient`.

    `mean` and `square` are decaying sums, so they are 10 and 100 times Adam's moments, and the factors cancel.
    """
    mean *= 0.9
    mean += gradient
    square *= 0.99
    square += np.square(gradient, out=gradient)
    update = np.sqrt(square, out=gradient)
    update += 1e-7
    np.divide(mean, update, out=update)
    update *= rate
    weight *= 1 - rate * WEIGHT_DECAY
    weight -= update
