"""Low-pass smoothing of the estimated tracks."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sagittal import FRAME_RATE, Array, BatchStream, Columns, Lookahead, Options, Post, Request, State, Stream, option


class SmoothOptions(Options):
    cutoff: float = option(
        6.0, "Hz at which the gain is one half.", per_channel=True, grid=(2, 3, 4, 6, 10, 20, 100), ge=1
    )


class Smooth(Post):
    """A zero-phase Gaussian low-pass. The kernel is truncated at the lookahead, so with none it has no effect."""

    name = "smooth"
    Options = SmoothOptions
    options: SmoothOptions
    lookahead = Lookahead(0, 3, 30)

    def open(self, request: Request) -> Stream[Columns]:
        cutoffs = np.array([self.options.for_channel(channel).cutoff for channel in self.channels])
        sigmas = np.sqrt(2 * np.log(2)) * FRAME_RATE / (2 * np.pi * cutoffs)
        weights = np.exp(-0.5 * (np.arange(-request.lookahead, request.lookahead + 1)[:, None] / sigmas) ** 2)
        return _SmoothStream(weights / weights.sum(axis=0))


class _SmoothStream(BatchStream[Columns]):
    def __init__(self, weights: Array) -> None:
        self.weights, self.delay = weights, len(weights) // 2

    def start(self, first: Columns) -> dict[str, Any]:
        return {"recent": np.repeat(first["values"][None], 2 * self.delay, axis=0)}

    def step(self, frames: Columns, state: State) -> tuple[Array, State]:
        values = np.concatenate((state["recent"], frames["values"]), axis=1)
        windows = sliding_window_view(values, len(self.weights), axis=1)
        smoothed = np.einsum("sfcw,wc->sfc", windows, self.weights).astype(np.float32)
        return smoothed, {"recent": values[:, smoothed.shape[1] :]}

    def finish(self, state: State) -> Array:
        return self.step({"values": np.repeat(state["recent"][:, -1:], self.delay, axis=1)}, state)[0]
