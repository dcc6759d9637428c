"""Concatenation of frame blocks, and context windows around each frame."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..core.constants import Array

Columns = dict[str, Array]
"""Arrays with a row per frame. `values` is the main one; the others are extras."""


def join_columns(chunks: Sequence[Columns]) -> Columns:
    """Concatenate `chunks` column by column, skipping empty ones."""
    non_empty = [chunk for chunk in chunks if chunk]
    if len(non_empty) < 2:
        return non_empty[0] if non_empty else {}
    return {name: np.concatenate([chunk[name] for chunk in non_empty]) for name in non_empty[0]}


class Context:
    """Adds `past` earlier and `ahead` later frames to each block, repeating the first and last frames as padding."""

    def __init__(self, past: int, ahead: int) -> None:
        self.past, self.ahead = past, ahead
        self._buffer: Array | None = None
        self._last_frame: Array | None = None

    def extend(self, frames: Array) -> Array | None:
        """Append `frames`. Return the frames whose context is now complete, with that context, or None."""
        buffered = np.repeat(frames[:1], self.past, axis=0) if self._buffer is None else self._buffer
        joined = np.concatenate([buffered, frames])
        ready_count = max(len(joined) - self.past - self.ahead, 0)
        self._buffer, self._last_frame = joined[ready_count:], joined[-1:]
        return joined if ready_count else None

    def finish(self, beyond: int = 0) -> Array | None:
        """Like `extend`, for the frames still buffered at the end and for `beyond` copies of the last one."""
        if self._last_frame is None or not self.ahead + beyond:
            return None
        return self.extend(np.repeat(self._last_frame, self.ahead + beyond, axis=0))


def windows(frames: Array, past: int, ahead: int) -> Array:
    """Return the windows that `Windowed` would pass for all of `frames`: (n, ...) -> (n, `past` + 1 + `ahead`, ...)."""
    padding = [(past, ahead)] + [(0, 0)] * (frames.ndim - 1)
    return make_sliding_windows(np.pad(frames, padding, "edge"), past + 1 + ahead)


def make_sliding_windows(frames: Array, length: int) -> Array:
    return np.moveaxis(sliding_window_view(frames, length, axis=0), -1, 1)


def map_columns(function: Callable[[Array], Array], columns: Columns) -> Columns:
    """Apply `function` to each of `columns`. The float32 ones of shape (frames,) share one call, as (frames, count)."""
    scalars = {name: column for name, column in columns.items() if column.ndim == 1 and column.dtype == np.float32}
    results = dict(zip(scalars, function(np.array(list(scalars.values())).T).T)) if scalars else {}
    return {name: results[name] if name in results else function(column) for name, column in columns.items()}
