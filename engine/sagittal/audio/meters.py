"""Model-independent audio measurements: level, peak and spectrum."""

import numpy as np

from ..core.constants import Array
from ..tracks.frames import Columns

SPECTRUM_BANDS = 64  # of 125 Hz, from 0 to 8 kHz


def compute_level_db(windows: Array) -> Array:
    """Return the power of `windows` (..., samples) in dBFS."""
    return 10 * np.log10(np.vecdot(windows, windows) / windows.shape[-1] + 1e-12)


def compute_spectrum(windows: Array) -> Columns:
    """Return the band powers of `windows` in integer dBFS, and each window's peak amplitude."""
    taper = np.hanning(windows.shape[-1])
    power = np.abs(np.fft.rfft(windows * (taper / taper.sum()), 512)[..., 1:]) ** 2
    bands = power.reshape(*windows.shape[:-1], SPECTRUM_BANDS, -1).sum(axis=-1)
    return {"spectrum": (10 * np.log10(bands + 1e-12)).astype(np.int8), "peak": np.abs(windows).max(axis=-1)}
