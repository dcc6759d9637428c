"""Interpolation of track columns in time."""

from typing import Literal

import numpy as np

from ..core.constants import Array


def interpolate_frames(
    times: Array,
    source_times: Array,
    values: Array,
    gaps: Literal["keep", "bridge", "nearest"] = "keep",
) -> Array:
    """Sample `values` at `times`, and return an array of shape (len(times), ...) with the dtype of `values`.

    Floats are interpolated linearly. Flags, integers and strings come from the nearest frame, or from the later one
    at a tie. Outside `source_times` the first or last frame is held; nothing is extrapolated.

    Args:
        times: The times to sample, in any order and in the unit of `source_times`.
        source_times: The increasing time of each frame of `values`. There must be at least one.
        values: An array of shape (len(source_times), ...).
        gaps: The rule next to a non-finite value, applied to each column separately. "keep" gives a non-finite
            value between that frame and its neighbours. "bridge" interpolates between the finite values on either
            side, so only a column without any is NaN. "nearest" takes the nearest frame, finite or not.
    """
    is_float = values.dtype.kind == "f"
    if is_float and gaps == "bridge" and not np.isfinite(values).all():
        columns = values.reshape(len(values), -1)
        bridged = np.full((len(times), columns.shape[1]), np.nan, values.dtype)
        for index, column in enumerate(columns.T):
            finite = np.isfinite(column)
            if finite.any():
                bridged[:, index] = np.interp(times, source_times[finite], column[finite])
        return bridged.reshape(len(times), *values.shape[1:])

    indices = np.interp(times, source_times, np.arange(len(values)))
    nearest: Array = values[np.floor(indices + 0.5).astype(int)]
    if not is_float:
        return nearest
    before = values[np.floor(indices).astype(int)]
    after = values[np.ceil(indices).astype(int)]
    weights = (indices % 1).astype(values.dtype).reshape(-1, *(1,) * (values.ndim - 1))
    with np.errstate(invalid="ignore"):
        result: Array = before + weights * (after - before)
    return np.where(np.isfinite(result), result, nearest) if gaps == "nearest" else result
