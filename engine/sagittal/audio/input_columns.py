"""The pipeline's input columns: each frame's window, its level, and optional measurements."""

import numpy as np

from ..core.constants import HOP, Array
from ..tracks.frames import Columns
from . import meters


class InputColumnExtractor:
    """Computes the input columns from (streams, frames, samples) of audio, with each frame's time at `window[0]`.

    With `raw`, the features stage is a graph, which subtracts the mean and measures the level itself.
    """

    def __init__(self, window: tuple[int, int], *, audio: bool, spectrum: bool, raw: bool) -> None:
        self._center_offset, self._length = window[0], sum(window)
        self._mean_weights = np.full(self._length, 1 / self._length, np.float32)
        self._audio, self._spectrum, self._raw = audio, spectrum, raw

    def measure(self, samples: Array) -> Columns:
        """Return the columns, with the windows as `values`."""
        windows = samples[:, :, : self._length]
        columns = {"values": windows}
        if self._spectrum or not self._raw:
            windows = np.subtract(windows, np.vecdot(windows, self._mean_weights)[:, :, None], order="C")
        if not self._raw:
            columns = {"values": windows, "level": meters.compute_level_db(windows)}
        if self._spectrum:
            columns |= meters.compute_spectrum(windows)
        if self._audio:
            columns["audio"] = samples[:, :, self._center_offset : self._center_offset + HOP].copy()
        return columns
