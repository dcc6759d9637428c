"""Linear interpolation in the form that a graph computes."""

import numpy as np

from sagittal import Array


def fit_ramps(xs: Array, ys: Array) -> Array:
    """Return the `slopes` for which `np.interp(x, xs, ys)` is `ys[0] + np.maximum(x - xs, 0) @ slopes`."""
    return np.diff(np.diff(ys) / np.maximum(np.diff(xs), 1e-3), prepend=0, append=0)
