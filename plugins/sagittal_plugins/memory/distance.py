"""Acoustic distances from a sliding window of the input to every stored row."""

from collections.abc import Iterator

import numpy as np

from sagittal import Array

from ..kernels import kernel
from .store import COST_SCALE, PADDING, FrameStore

MAX_LOCAL_COST = 1 << 22
TILE_SIZE = 1024


class WindowDistances:
    """Compares each input frame with each row once, and sums those distances along diagonals.

    A channel's window extends `half_widths[channel]` frames back, and equally far ahead up to `lookahead`. The cost is
    the mean of the frames' distances if `averaged`, and otherwise the Euclidean distance over the whole window.
    The store is larger than the cache, so each tile of rows is compared with up to `block_size` frames at once.
    """

    def __init__(
        self, store: FrameStore, half_widths: list[int], lookahead: int, averaged: bool, block_size: int
    ) -> None:
        self._store, self._lookahead, self._averaged = store, lookahead, averaged
        self._half_widths, self.window_indices = np.unique(half_widths, return_inverse=True)
        self._ring = np.zeros((max(half_widths) + lookahead + block_size, store.row_count), np.float32)
        self._frame_count = 0
        self._costs = np.full((block_size, len(self._half_widths), store.row_count), MAX_LOCAL_COST, np.int32)

    def iter_costs(self, features: Array) -> Iterator[Array]:
        """Add (frames, features), and yield the (windows, rows) costs of each frame whose lookahead has now arrived.

        `window_indices` maps channels to windows. Each array is valid until the next one is requested.
        """
        store = self._store
        if features.shape[1:] != store.centre.shape:
            raise ValueError(f"features must have shape {store.centre.shape}, got {features.shape[1:]}")
        frames = ((features - store.centre) / store.scale).astype(np.float32, order="C", copy=False)
        for start in range(0, len(frames), len(self._costs)):
            block = frames[start : start + len(self._costs)]
            _compute_distances(block, store.features, self._averaged, self._ring, self._frame_count)
            first_step = max(self._frame_count - self._lookahead, 0)
            self._frame_count += len(block)
            costs = self._costs[: max(self._frame_count - self._lookahead - first_step, 0)]
            _sum_windows(self._ring, first_step, self._half_widths, self._lookahead, self._averaged, costs)
            for index in range(len(costs)):
                yield costs[index]


@kernel
def _compute_distances(frames: Array, stored: Array, take_root: bool, ring: Array, first_frame: int) -> None:
    """ring[(first_frame + t) % slots, row] = ‖frames[t] - stored[:, row]‖², or its square root if `take_root`.

    Shapes: frames (frames, features), stored (features, rows), ring (slots, rows).
    """
    for start in range(0, ring.shape[1], TILE_SIZE):
        for t in range(len(frames)):
            total = ring[(first_frame + t) % len(ring), start : start + TILE_SIZE]
            total[:] = 0
            for feature in range(len(stored)):
                value, stored_values = frames[t, feature], stored[feature, start : start + TILE_SIZE]
                for row in range(len(total)):
                    difference = stored_values[row] - value
                    total[row] += difference * difference
            if take_root:
                for row in range(len(total)):
                    total[row] = np.sqrt(total[row])


@kernel
def _sum_windows(
    ring: Array, first_step: int, half_widths: Array, lookahead: int, averaged: bool, costs: Array
) -> None:
    """costs[t, w, row] = COST_SCALE f(Σ ring[max(first_step + t + k, 0), row + k]) for -h <= k <= min(h, lookahead).

    h is half_widths[w]; f is the mean if `averaged`, else the square root.
    Shapes: ring (slots, rows) with frame t in slot t % slots, half_widths (windows,), costs (frames, windows, rows).
    """
    total = np.empty(TILE_SIZE, np.float32)
    for start in range(PADDING, ring.shape[1] - PADDING, TILE_SIZE):
        for t, window in np.ndindex(costs.shape[:2]):
            out = costs[t, window, start : min(start + TILE_SIZE, ring.shape[1] - PADDING)]
            half_width = int(half_widths[window])
            future_count = min(half_width, lookahead)
            total[:] = 0
            for k in range(-half_width, future_count + 1):
                distances = ring[max(first_step + t + k, 0) % len(ring), start + k :]
                for row in range(len(out)):
                    total[row] += distances[row]
            scale = np.float32(COST_SCALE / (half_width + 1 + future_count) if averaged else COST_SCALE)
            for row in range(len(out)):
                cost = total[row] if averaged else np.sqrt(total[row])
                out[row] = np.int32(min(cost * scale, np.float32(MAX_LOCAL_COST)))
